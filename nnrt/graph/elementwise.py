"""Primitives that work on each element alone. Axes of size 1 stretch; scalars fit anything."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnrt.base.arrays import Array, DType
from nnrt.base.errors import NnrtError
from nnrt.graph.core import BOOL, Node, Operand, Primitive, Type, Value, constant
from nnrt.graph.sizes import joint_size


class Rule(NamedTuple):
    evaluate: Callable[..., Any]
    # One for each input: (dy, y, *inputs) -> its gradient. Comparisons have none.
    gradients: tuple[Callable[..., Value] | None, ...] = ()


def _unary(name: str) -> Callable[[Value], Value]:
    def apply(x: Value) -> Value:
        return elementwise(name, x)

    return apply


floor = _unary("floor")
ceil = _unary("ceil")
sqrt = _unary("sqrt")
exp = _unary("exp")
log = _unary("log")
tanh = _unary("tanh")
sigmoid = _unary("sigmoid")
erf = _unary("erf")
sin = _unary("sin")
cos = _unary("cos")


def _erf(x: Array) -> Array:
    """NumPy has none."""
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def _power_by_base(dy: Value, y: Value, a: Value, b: Value) -> Value:
    # At 0 ** 0 the slope is 0, not 0 times infinity.
    return dy * b * power(where(logical_and(equal(a, 0), equal(b, 0)), 1, a), b - 1)


def _power_by_exponent(dy: Value, y: Value, a: Value, b: Value) -> Value:
    return dy * y * log(where(equal(a, 0), 1, a))


# `maximum` and `minimum` give the second input on a tie or a NaN. Their gradients test the result,
# not the first input, so that training need not keep what went into a ReLU.
RULES: dict[str, Rule] = {
    "add": Rule(np.add, (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy)),
    "subtract": Rule(np.subtract, (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy)),
    "multiply": Rule(np.multiply, (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a)),
    "divide": Rule(np.divide, (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b)),
    "negative": Rule(np.negative, (lambda dy, y, x: -dy,)),
    "maximum": Rule(
        lambda a, b: np.where(a > b, a, b),
        (lambda dy, y, a, b: where(y > b, dy, 0), lambda dy, y, a, b: where(y > b, 0, dy)),
    ),
    "minimum": Rule(
        lambda a, b: np.where(a < b, a, b),
        (lambda dy, y, a, b: where(y < b, dy, 0), lambda dy, y, a, b: where(y < b, 0, dy)),
    ),
    "sqrt": Rule(np.sqrt, (lambda dy, y, x: 0.5 * dy / y,)),
    "exp": Rule(np.exp, (lambda dy, y, x: dy * y,)),
    "log": Rule(np.log, (lambda dy, y, x: dy / x,)),
    "tanh": Rule(np.tanh, (lambda dy, y, x: dy * (1 - y * y),)),
    "sigmoid": Rule(lambda x: 1 / (1 + np.exp(-x)), (lambda dy, y, x: dy * y * (1 - y),)),
    "power": Rule(np.power, (_power_by_base, _power_by_exponent)),
    "erf": Rule(_erf, (lambda dy, y, x: dy * (2 / math.sqrt(math.pi)) * exp(-x * x),)),
    "floor": Rule(np.floor, (None,)),
    "ceil": Rule(np.ceil, (None,)),
    "rint": Rule(np.rint, (None,)),
    "fmod": Rule(np.fmod, (None, None)),
    "sin": Rule(np.sin, (lambda dy, y, x: dy * cos(x),)),
    "cos": Rule(np.cos, (lambda dy, y, x: -dy * sin(x),)),
    "tan": Rule(np.tan, (lambda dy, y, x: dy * (1 + y * y),)),
    "sinh": Rule(np.sinh, (lambda dy, y, x: dy * elementwise("cosh", x),)),
    "cosh": Rule(np.cosh, (lambda dy, y, x: dy * elementwise("sinh", x),)),
    "arcsin": Rule(np.arcsin, (lambda dy, y, x: dy / sqrt((1 - x) * (1 + x)),)),
    "arccos": Rule(np.arccos, (lambda dy, y, x: -dy / sqrt((1 - x) * (1 + x)),)),
    "arctan": Rule(np.arctan, (lambda dy, y, x: dy / (1 + x * x),)),
    "arctan2": Rule(
        np.arctan2,
        (
            lambda dy, y, a, b: dy * b / (a * a + b * b),
            lambda dy, y, a, b: -dy * a / (a * a + b * b),
        ),
    ),
    "arcsinh": Rule(np.arcsinh, (lambda dy, y, x: dy / sqrt(x * x + 1),)),
    "arccosh": Rule(np.arccosh, (lambda dy, y, x: dy / sqrt((x - 1) * (x + 1)),)),
    "arctanh": Rule(np.arctanh, (lambda dy, y, x: dy / ((1 - x) * (1 + x)),)),
    "where": Rule(
        np.where,
        (None, lambda dy, y, c, a, b: where(c, dy, 0), lambda dy, y, c, a, b: where(c, 0, dy)),
    ),
    "less": Rule(np.less),
    "less_equal": Rule(np.less_equal),
    "equal": Rule(np.equal),
    "xor": Rule(np.bitwise_xor),
    "shift_left": Rule(np.left_shift),
    "shift_right": Rule(np.right_shift),
}
COMPARISONS = frozenset({"less", "less_equal", "equal"})


@dataclass(frozen=True)
class Elementwise(Primitive):
    """One of `RULES`, or "cast". `dtype` is the result's."""

    name: str
    dtype: DType

    def infer(self, *inputs: Value) -> Type:
        shapes = [value.shape for value in inputs if value.shape]
        shape: Any = shapes[0] if shapes else ()
        if any(other != shape for other in shapes):
            shape = tuple(map(joint_size, *shapes))
            if None in shape or any(len(other) != len(shape) for other in shapes):
                raise NnrtError(
                    "inputs must have the same rank and, on each axis, the same size or 1; "
                    f"found shapes {' and '.join(map(str, shapes))}"
                )
        return shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        if self.name == "cast":
            return arrays[0].astype(self.dtype)
        return np.asarray(RULES[self.name].evaluate(*arrays))

    def gradient(self, node: Node, dy: Value, index: int) -> Value | None:
        if self.name == "cast":
            return cast(dy, node.inputs[0].dtype)
        rule = RULES[self.name].gradients[index]
        return rule(dy, node.output, *node.inputs) if rule else None


def elementwise(name: str, *operands: Operand) -> Value:
    """Apply a rule. Python numbers take the type of the values beside them."""
    typed = operands[1:] if name == "where" else operands
    (dtype,) = {operand.dtype for operand in typed if isinstance(operand, Value)}
    inputs = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    return Elementwise(name, BOOL if name in COMPARISONS else dtype)(*inputs)


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else Elementwise("cast", np.dtype(dtype))(x)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return elementwise("where", condition, if_true, if_false)


def equal(a: Value, b: Operand) -> Value:
    return elementwise("equal", a, b)


def logical_and(a: Value, b: Value) -> Value:
    return where(a, b, a)


def logical_or(a: Value, b: Value) -> Value:
    return where(a, a, b)


def logical_not(x: Value) -> Value:
    return x ^ True


def is_nan(x: Value) -> Value:
    return logical_not(equal(x, x))


def maximum(a: Operand, b: Operand) -> Value:
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return elementwise("minimum", a, b)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    """A NaN stays. At either end, `x` still takes the gradient."""
    return minimum(high, maximum(low, x))


def rint(x: Value) -> Value:
    """The nearest integer; halves go to the even one."""
    return elementwise("rint", x)


def round_half_away(x: Value) -> Value:
    """The nearest integer; halves go away from zero. Adding 0.5 first would round twice."""
    size = absolute(x)
    whole = floor(size)
    nearest = where(size - whole >= 0.5, whole + 1, whole)
    return where(x < 0, -nearest, nearest)


def absolute(x: Value) -> Value:
    return where(x < 0, -x, x)


def power(a: Operand, b: Operand) -> Value:
    return elementwise("power", a, b)


Value.operate = staticmethod(elementwise)
