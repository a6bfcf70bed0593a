"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import operator

import numpy as np

from nnrt.base.arrays import working_type
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import (
    counting,
    equal,
    narrow,
    pick,
    retyped,
    unsqueeze,
    where,
)
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import element_type
from nnrt.exchange.onnx_import.tensors import Tensor, apply, binary, constant, reshape
from nnrt.functions.checks import require_mode
from nnrt.graph.core import BOOL, FLOAT64

_ANGULAR = ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")
_SAME_NAME = ("Abs", "Exp", "Log", "Erf", "Sigmoid", "Mish", *_ANGULAR)
_UNARY = {
    **{name: name for name in _SAME_NAME},
    **{f"A{name.lower()}": f"A{name}" for name in _ANGULAR},
    "Softplus": "SoftPlus",
    "Softsign": "SoftSign",
    "Not": "LogicalNot",
}
_BINARY = {
    "Mul": "Mul2",
    "Equal": "Equal",
    "Less": "Less",
    "Greater": "Greater",
    "LessOrEqual": "LessEqual",
    "GreaterOrEqual": "GreaterEqual",
    **{name: f"Logical{name}" for name in ("And", "Or", "Xor")},
}


@rule(*_UNARY)
def unary(x: Tensor, *, scope: Scope) -> Tensor:
    return apply(_UNARY[scope.operator], x)


@rule("Add", "Sub", "Div", "Pow", *_BINARY)
def combine(
    a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None, scope: Scope
) -> Tensor:
    if broadcast and axis is not None:  # before opset 7
        b = reshape(b, b.shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
    if scope.operator in _BINARY:
        return binary(_BINARY[scope.operator], a, b)
    return {"Add": add, "Sub": _subtract, "Div": divide, "Pow": _power}[scope.operator](a, b)


def add(a: Tensor, b: Tensor) -> Tensor:
    """A vector of weights that is added to a dense layer is its bias."""
    for product, bias in ((a, b), (b, a)):
        made = product.made_by("Affine")
        is_bias = bias.weight and bias.shape == product.shape[-1:] and bias.dtype == product.dtype
        if is_bias and made and len(made.inputs) == 2:
            return apply("Affine", *made.inputs, bias, **made.arguments)
    return a + b


def _subtract(a: Tensor, b: Tensor) -> Tensor:
    """`a - log(sum(exp(a)))` is LogSoftmax, which exporters write out."""
    log = b.made_by("Log")
    total = log and log.inputs[0].made_by("Sum")
    powers = total and total.inputs[0].made_by("Exp")
    if total and powers and powers.inputs[0] is a and b.ndim == a.ndim:
        axis, *others = total.arguments["axes"]
        if not others:
            return apply("LogSoftmax", a, axis=axis)
    return a - b


def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - binary("Mod2", a, b, fmod=True)) / b


def _power(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f" and b.dtype.kind == "f":
        return algebra.cast(retyped(a, FLOAT64) ** retyped(b, FLOAT64), a.dtype)
    return a ** retyped(b, a.dtype)


@rule("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(a: Tensor, b: Tensor, *, scope: Scope) -> Tensor:
    """nnabla has no such function, so the bits are spread along a new axis."""
    kind, rank = scope.operator.replace("Bitwise", "Logical"), max(a.ndim, b.ndim)
    places = counting(8 * a.dtype.itemsize, rank, rank + 1, a.dtype)
    shifted = (binary("BitShift", unsqueeze(x, -1), places, direction="RIGHT") for x in (a, b))
    first, second = (binary("Mod2", x, 2) for x in shifted)
    bits = binary("BitShift", binary(kind, first, second), places, direction="LEFT")
    while half := bits.shape[rank] // 2:  # ONNX Runtime's sums would round an export's integers
        bits = narrow(bits, rank, 0, half) + narrow(bits, rank, half, 2 * half)
    return pick(bits, 0, rank)


@rule("BitwiseNot")
def bitwise_not(x: Tensor) -> Tensor:
    return int(~np.zeros((), x.dtype)) - x


@rule("BitShift")
def bit_shift(x: Tensor, distance: Tensor, *, direction: str) -> Tensor:
    require_mode(direction, ("LEFT", "RIGHT"), "direction")
    return binary("BitShift", x, distance, direction=direction)


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod and a.has_sizes and b.array is not None and all(n > 0 for n in b.array.flat):
        return constant(np.mod(np.asarray(a.array), b.array.astype(object)), a.dtype)
    rest = binary("Mod2", a, b, fmod=True)
    if fmod or a.dtype.kind == "u":
        return rest
    wrapped = where(binary("LogicalXor", rest < 0, b < 0), rest + b, rest)
    return where(equal(rest, 0), where(b < 0, apply("Abs", rest) * -1, apply("Abs", rest)), wrapped)


@rule("Neg")
def negative(x: Tensor) -> Tensor:
    return x * -1


@rule("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@rule("Sqrt")
def sqrt(x: Tensor) -> Tensor:
    return apply("PowScalar", x, val=0.5)


@rule("Log1p")
def log1p(x: Tensor) -> Tensor:
    """Near 0, the quotient restores what the sum rounded away."""
    rounded = x + 1
    plain = apply("Log", rounded)
    is_small = apply("Abs", x) < 0.5
    return where(is_small, where(equal(x, 0), x, plain + (x - (rounded - 1)) / rounded), plain)


@rule("Expm1")
def expm1(x: Tensor) -> Tensor:
    is_small = apply("Abs", x) < 1
    half = apply("Tanh", where(is_small, x, 0) * 0.5)
    return where(is_small, half * 2 / (1 - half), apply("Exp", x) - 1)


# nnabla's steps pass a gradient on, where ONNX's have none.
@rule("Floor", "Ceil", "Round")
def whole_number(x: Tensor, *, scope: Scope) -> Tensor:
    y = algebra.round_to_even(x) if scope.operator == "Round" else apply(scope.operator, x)
    return apply("Unlink", y)


@rule("Sign")
def sign(x: Tensor) -> Tensor:
    y = retyped(x > 0, x.dtype) - retyped(x < 0, x.dtype)
    return where(is_nan(x), x, y) if x.dtype.kind == "f" else y


@rule("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return apply("IsNaN", x, dtype=BOOL)


@rule("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    ends = [equal(x, -np.inf)] * bool(detect_negative) + [equal(x, np.inf)] * bool(detect_positive)
    return functools.reduce(functools.partial(binary, "LogicalOr"), ends or [x < x])


@rule("Sum")
def total(first: Tensor, *rest: Tensor) -> Tensor:
    return functools.reduce(operator.add, rest, first)


@rule("Mean")
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    return total(first, *rest) / (1 + len(rest))


@rule("Max", "Min")
def extreme(first: Tensor, *rest: Tensor, scope: Scope) -> Tensor:
    """A NaN wins, which nnabla's functions see to only for their second input."""
    kind = "Maximum2" if scope.operator == "Max" else "Minimum2"
    for x in rest:
        a, b = (x, first) if x.array is not None else (first, x)
        is_known = a.has_sizes or (a.array is not None and not np.isnan(a.array).any())
        has_no_nan = a.dtype.kind != "f" or is_known
        first = binary(kind, a, b) if has_no_nan else where(is_nan(a), a, binary(kind, a, b))
    return first


rule("Where")(where)


@rule("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats."""
    dtype = element_type(to)
    return retyped(algebra.cast(x, dtype), working_type(dtype))


@rule("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return algebra.cast(x, like.dtype)
