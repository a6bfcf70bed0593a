"""Vector forms of the elementwise primitives. LLVM would call libm one element at a time.

The transcendental ones are good to a few units in the last place, and keep NaN and infinity.
"""

import math
from collections.abc import Callable, Sequence

from nnrt.backends.cpu.ir import Var
from nnrt.base.arrays import DType
from nnrt.graph.elementwise import Elementwise

ELEMENTS = {"float32": "float", "int32": "i32", "uint32": "i32", "bool": "i1"}

_LN2_HIGH = 355 / 512  # so few bits that its products with exponents are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_SQRT_HALF_BITS = 0x3F3504F3


def has_vector_form(op: Elementwise) -> bool:
    return op.name == "cast" or op.name in _ORDERED or op.name in _OPERATIONS


def apply(op: Elementwise, operands: Sequence[Var], operand_type: DType) -> Var:
    """`operand_type` is that of the last operand."""
    if op.name == "cast":
        return _cast(operands[0], operand_type, op.dtype)
    if op.name in _ORDERED:
        return _ORDERED[op.name]("s" if operand_type.kind == "i" else "u", *operands)
    return _OPERATIONS[op.name](*operands)


def _cast(x: Var, source: DType, target: DType) -> Var:
    if target.kind == "b":
        return x.compare("ne", "une", 0)
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", "float")
    if source.kind == "f":
        name = f"fpto{'s' if target.kind == 'i' else 'u'}i.sat"
        result = x.type.of("i32")
        return x.code.intrinsic(f"{name}.{result.suffix}.{x.type.suffix}", result, x)
    return x.convert("zext", "i32") if source.kind == "b" else x


def _call(name: str, *operands: Var) -> Var:
    kind = operands[0].type
    return operands[0].code.intrinsic(f"{name}.{kind.suffix}", kind, *operands)


def _polynomial(x: Var, coefficients: Sequence[float]) -> Var:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split_exponential(x: Var) -> tuple[Var, Var]:
    """n and p such that exp(x) = 2**n * (1 + p)."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(1, 8)])
    return shifted.convert("bitcast", "i32") - _ROUNDER_BITS, rest * series


def _power_of_two(n: Var) -> Var:
    return ((n + 127) << 23).convert("bitcast", "float")


def _clamp(x: Var, low: float, high: float) -> Var:
    """A NaN passes."""
    return x.like(high).at_most(x.like(low).at_least(x))


def exp(x: Var) -> Var:
    n, p = _split_exponential(_clamp(x, -104, 89))
    half = n >> 1  # two factors reach both infinity and the subnormal numbers
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def sigmoid(x: Var) -> Var:
    return 1 / (exp(-x) + 1)


def tanh(x: Var) -> Var:
    n, p = _split_exponential(_clamp(_call("fabs", x) * 2, 0, 20))
    scale = _power_of_two(n)
    expm1 = scale * p + (scale - 1)
    return _call("copysign", expm1 / (expm1 + 2), x)


def log(x: Var) -> Var:
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).convert("bitcast", "i32") - _SQRT_HALF_BITS
    n = (bits >> 23).convert("sitofp", "float") - subnormal.select(x.like(23), 0)
    m = ((bits & 0x7FFFFF) + _SQRT_HALF_BITS).convert("bitcast", "float")
    s = (m - 1) / (m + 1)  # log(m) = 2 atanh(s)
    result = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)]) + n * _LN2_LOW + n * _LN2_HIGH
    outside = x.equals(0).select(x.like(-math.inf), (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(result, outside)


_OPERATIONS: dict[str, Callable[..., Var]] = {
    "add": Var.__add__,
    "subtract": Var.__sub__,
    "multiply": Var.__mul__,
    "divide": Var.__truediv__,
    "negative": Var.__neg__,
    "where": Var.select,
    "equal": Var.equals,
    "xor": Var.__xor__,
    "sqrt": lambda x: _call("sqrt", x),
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "sigmoid": sigmoid,
}
# These take "s" or "u" first, for signed or unsigned integers.
_ORDERED: dict[str, Callable[..., Var]] = {
    "less": lambda sign, a, b: a.compare(f"{sign}lt", "olt", b),
    "less_equal": lambda sign, a, b: a.compare(f"{sign}le", "ole", b),
    "maximum": lambda sign, a, b: a.compare(f"{sign}gt", "ogt", b).select(a, b),
    "minimum": lambda sign, a, b: a.compare(f"{sign}lt", "olt", b).select(a, b),
    "shift_right": lambda sign, a, b: a.binary("ashr" if sign == "s" else "lshr", "", b),
}
