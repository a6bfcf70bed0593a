"""Elementwise arithmetic."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, finite, not_nan, same_rank
from nnrt.functions.registry import function
from nnrt.graph import elementwise as ops
from nnrt.graph.autodiff import straight_through
from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import elementwise

# Far cheaper than the general power, and as accurate.
_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: ops.sqrt,
    -0.5: lambda x: 1 / ops.sqrt(x),
    -1: lambda x: 1 / x,
}


@function("Add2", "BcAdd2", any_type=True)
def add2(x0: Value, x1: Value) -> Value:
    """`x0 + x1`."""
    return x0 + same_rank(x0, x1)


@function("Sub2", any_type=True)
def sub2(x0: Value, x1: Value) -> Value:
    """`x0 - x1`."""
    return x0 - same_rank(x0, x1)


@function("Mul2", any_type=True)
def mul2(x0: Value, x1: Value) -> Value:
    """`x0 * x1`."""
    return x0 * same_rank(x0, x1)


@function("Div2")
def div2(x0: Value, x1: Value) -> Value:
    """`x0 / x1`."""
    return x0 / same_rank(x0, x1)


@function("AddScalar")
def add_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`x + val`."""
    return x + not_nan(val)


@function("MulScalar")
def mul_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`x * val`."""
    return x * not_nan(val)


@function("RSubScalar")
def r_sub_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`val - x`."""
    return not_nan(val) - x


@function("RDivScalar")
def r_div_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`val / x`."""
    return not_nan(val) / x


@function("Abs", any_type=True)
def absolute(x: Value) -> Value:
    """The absolute value."""
    return ops.absolute(x)


@function("Exp")
def exp(x: Value) -> Value:
    """The exponential."""
    return ops.exp(x)


@function("Log")
def log(x: Value) -> Value:
    """The natural logarithm."""
    return ops.log(x)


@function("AddN")
def add_n(*x: Value) -> Value:
    """The sum of any number of inputs of one shape."""
    return reduce(operator.add, _alike(x))


@function("MulN")
def mul_n(*x: Value) -> Value:
    """The product of any number of inputs of one shape."""
    return reduce(operator.mul, _alike(x))


@function("Pow2")
def pow2(x0: Value, x1: Value) -> Value:
    """`x0 ** x1`."""
    return ops.power(x0, same_rank(x0, x1))


@function("PowScalar")
def pow_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`x ** val`."""
    return _SIMPLE_POWERS[val](x) if val in _SIMPLE_POWERS else ops.power(x, finite(val, "val"))


@function("RPowScalar")
def r_pow_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`val ** x`."""
    return ops.power(finite(val, "val"), x)


@function("Maximum2", any_type=True)
def maximum2(x0: Value, x1: Value) -> Value:
    """The larger input; `x1` on a tie or a NaN."""
    return ops.maximum(x0, same_rank(x0, x1))


@function("Minimum2", any_type=True)
def minimum2(x0: Value, x1: Value) -> Value:
    """The smaller input; `x1` on a tie or a NaN."""
    return ops.minimum(x0, same_rank(x0, x1))


@function("MaximumScalar")
def maximum_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`x` where it is over `val`, else `val`."""
    return ops.maximum(x, not_nan(val))


@function("MinimumScalar")
def minimum_scalar(x: Value, *, val: float = 1.0) -> Value:
    """`x` where it is under `val`, else `val`."""
    return ops.minimum(x, not_nan(val))


@function("Sign", any_type=True)
def sign(x: Value, *, alpha: float = 1.0) -> Value:
    """1 for a positive `x`, -1 for a negative one, else `alpha`. The gradient passes unchanged."""
    at_zero = constant(finite(alpha, "alpha"), x.dtype)
    return straight_through(ops.where(x > 0, 1, ops.where(x < 0, -1, at_zero)), x)


@function("Round")
def round_half_away(x: Value) -> Value:
    """The nearest integer, with halves going away from zero. The gradient passes unchanged."""
    return straight_through(ops.round_half_away(x), x)


@function("Ceil")
def ceil(x: Value) -> Value:
    """`x`, rounded up. The gradient passes unchanged."""
    return straight_through(ops.ceil(x), x)


@function("Floor")
def floor(x: Value) -> Value:
    """`x`, rounded down. The gradient passes unchanged."""
    return straight_through(ops.floor(x), x)


def _alike(inputs: Sequence[Value]) -> list[Value]:
    require(inputs, "expected at least 1 input, found 0")
    return [expect_shape(x, inputs[0].shape, "every input") for x in inputs]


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
