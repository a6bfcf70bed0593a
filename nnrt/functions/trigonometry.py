"""Trigonometric and hyperbolic functions, and the error function. Angles are in radians."""

from nnrt.functions.checks import same_rank
from nnrt.functions.registry import function
from nnrt.graph.core import Value
from nnrt.graph.elementwise import elementwise


@function("Sin")
def sin(x: Value) -> Value:
    """The sine."""
    return elementwise("sin", x)


@function("Cos")
def cos(x: Value) -> Value:
    """The cosine."""
    return elementwise("cos", x)


@function("Tan")
def tan(x: Value) -> Value:
    """The tangent."""
    return elementwise("tan", x)


@function("Sinh")
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    return elementwise("sinh", x)


@function("Cosh")
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    return elementwise("cosh", x)


@function("ASin")
def asin(x: Value) -> Value:
    """The inverse sine."""
    return elementwise("arcsin", x)


@function("ACos")
def acos(x: Value) -> Value:
    """The inverse cosine."""
    return elementwise("arccos", x)


@function("ATan")
def atan(x: Value) -> Value:
    """The inverse tangent."""
    return elementwise("arctan", x)


@function("ATan2")
def atan2(x0: Value, x1: Value) -> Value:
    """The angle of the point at height `x0` and horizontal position `x1`, from -pi to pi."""
    return elementwise("arctan2", x0, same_rank(x0, x1))


@function("ASinh")
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    return elementwise("arcsinh", x)


@function("ACosh")
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    return elementwise("arccosh", x)


@function("ATanh")
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return elementwise("arctanh", x)


@function("Erf")
def erf(x: Value) -> Value:
    """The error function."""
    return elementwise("erf", x)
