"""Vector forms of the elementwise primitives. LLVM would call libm one element at a time.

The transcendental ones are good to a few units in the last place, and keep NaN and infinity.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from nnrt.backends.cpu.ir import Var
from nnrt.base.arrays import DType
from nnrt.graph.elementwise import Elementwise

_ELEMENTS = {"float32": "float", "int64": "i64", "bool": "i1"} | {
    f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32)
}
ELEMENTS = {np.dtype(name): element for name, element in _ELEMENTS.items()}

_LN2_HIGH = 355 / 512  # so few bits that its products with exponents are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_SQRT_HALF_BITS = 0x3F3504F3
LEAST_EXPONENT = -87
_ERF_END = 3.92  # from there on the result rounds to 1
_ERF_ABOVE, _ERF_BELOW = 8, 5  # degrees


def has_vector_form(op: Elementwise) -> bool:
    if op.name in _FOR_FLOATS:
        return op.dtype.kind == "f"
    if op.name == "fmod":
        return op.dtype.kind == "u"
    if op.dtype.itemsize == 8 and op.name in ("divide", "shift_left", "shift_right"):
        return False
    return op.name == "cast" or op.name in _ORDERED or op.name in _OPERATIONS


def apply(op: Elementwise, operands: Sequence[Var], operand_type: DType) -> Var:
    """`operand_type` is that of the last operand."""
    if op.name == "cast":
        return _cast(operands[0], operand_type, op.dtype)
    if op.name in _ORDERED:
        return _ORDERED[op.name]("s" if operand_type.kind == "i" else "u", *operands)
    return (_OPERATIONS | _FOR_FLOATS)[op.name](*operands)


def _cast(x: Var, source: DType, target: DType) -> Var:
    if target.kind == "b":
        return x.compare("ne", "une", 0)
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", "float")
    if source.kind == "f" and (target.itemsize < 4 or target == np.int32):
        # LLVM's saturating form takes a lane at a time.
        wide = x.convert("fptosi", "i32")
        wide = x.code.emit(wide.type, f"freeze {wide}")
        if target.itemsize < 4:
            return wide.convert("trunc", ELEMENTS[target])
        beyond = (x > 0).select(wide.like(2**31 - 1), (x < 0).select(wide.like(-(2**31)), 0))
        return (absolute(x) < 2.0**31).select(wide, beyond)
    if source.kind == "f":
        name = f"fpto{'s' if target.kind == 'i' else 'u'}i.sat"
        result = x.type.of(ELEMENTS[target])
        return x.code.intrinsic(f"{name}.{result.suffix}.{x.type.suffix}", result, x)
    if source.kind == "b":
        return x.convert("zext", ELEMENTS[target])
    if source.itemsize == target.itemsize:
        return x
    wider = "sext" if source.kind == "i" else "zext"
    return x.convert(wider if source.itemsize < target.itemsize else "trunc", ELEMENTS[target])


def _call(name: str, *operands: Var) -> Var:
    kind = operands[0].type
    return operands[0].code.intrinsic(f"{name}.{kind.suffix}", kind, *operands)


def absolute(x: Var) -> Var:
    return _call("fabs", x)


def square_root(x: Var) -> Var:
    return _call("sqrt", x)


def _polynomial(x: Var, coefficients: Sequence[float]) -> Var:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split_exponential(x: Var, extra: Var | None = None) -> tuple[Var, Var]:
    """n and p such that exp(x + extra) = 2**n * (1 + p). `extra` holds bits that `x` cannot."""
    shifted = (x if extra is None else x + extra) * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    rest = rest if extra is None else rest + extra
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(1, 8)])
    return shifted.convert("bitcast", "i32") - _ROUNDER_BITS, rest * series


def _power_of_two(n: Var) -> Var:
    return ((n + 127) << 23).convert("bitcast", "float")


def _clamp(x: Var, low: float, high: float) -> Var:
    """A NaN passes."""
    return x.like(high).at_most(x.like(low).at_least(x))


def exp(x: Var) -> Var:
    return _join_exponential(*_split_exponential(_clamp(x, -104, 89)))


def exp_up_to_one(x: Var) -> Var:
    """For no positive `x`. It gives 0 in place of subnormal numbers, which slow products down."""
    n, p = _split_exponential(x)
    scale = _power_of_two(n)
    return (x < LEAST_EXPONENT).select(x.like(0), scale * p + scale)


def _join_exponential(n: Var, p: Var) -> Var:
    half = n >> 1  # two factors reach both infinity and the subnormal numbers
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def sigmoid(x: Var) -> Var:
    return 1 / (exp(-x) + 1)


def tanh(x: Var) -> Var:
    n, p = _split_exponential(_clamp(absolute(x) * 2, 0, 20))
    scale = _power_of_two(n)
    expm1 = scale * p + (scale - 1)
    return _call("copysign", expm1 / (expm1 + 2), x)


def _split_logarithm(x: Var) -> tuple[Var, Var]:
    """n and m such that x = 2**n * m, with m within a factor of sqrt(2) of 1."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).convert("bitcast", "i32") - _SQRT_HALF_BITS
    n = (bits >> 23).convert("sitofp", "float") - subnormal.select(x.like(23), 0)
    return n, ((bits & 0x7FFFFF) + _SQRT_HALF_BITS).convert("bitcast", "float")


def log(x: Var) -> Var:
    n, m = _split_logarithm(x)
    s = (m - 1) / (m + 1)  # log(m) = 2 atanh(s)
    result = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)]) + n * _LN2_LOW + n * _LN2_HIGH
    outside = x.equals(0).select(x.like(-math.inf), (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(result, outside)


def _leading_bits(x: Var) -> Var:
    """The first 12 significant bits. A product of two such numbers is exact."""
    return (x.convert("bitcast", "i32") & -(2**12)).convert("bitcast", "float")


def _precise_log(x: Var) -> tuple[Var, Var]:
    """The leading bits of the logarithm of a positive, finite `x`, and the remainder."""
    n, m = _split_logarithm(x)
    f, inverse = m - 1, 1 / (m + 1)
    s_high, f_high = _leading_bits(f * inverse), _leading_bits(f)
    s_low = (f - s_high * 2 - s_high * f_high - s_high * (f - f_high)) * inverse
    s = s_high + s_low
    square = s * s
    tail = s * square * _polynomial(square, [2 / k for k in (3, 5, 7, 9, 11)])
    small = tail + (s_low * 2 + n * _LN2_LOW)
    high = _leading_bits(n * _LN2_HIGH + s_high * 2 + small)
    return high, n * _LN2_HIGH - high + s_high * 2 + small


def power(a: Var, b: Var) -> Var:
    """exp(b * log(a)). The exponential magnifies errors, so the product is kept in two parts."""
    size = absolute(a)
    high, low = _precise_log(size)
    b_high = _leading_bits(b)
    y = _join_exponential(*_split_exponential(b_high * high, (b - b_high) * high + b * low))

    ordinary = (size > 0) & (size < math.inf)
    rough = b * ordinary.select(high + low, (size - 1) * math.inf)
    beyond = (rough < 0).select(a.like(0), rough * math.inf)
    y = (absolute(rough) < 104).select(y, beyond)
    y = (size.equals(1) & b.equals(b)).select(a.like(1), y)

    whole, half = _call("floor", b).equals(b), b * 0.5
    y = (whole & (_call("floor", half) < half)).select(_call("copysign", y, a), y)
    y = whole.select(y, ((a < 0) & ordinary).select(a.like(math.nan), y))
    return (a.equals(1) | b.equals(0)).select(a.like(1), y)


@cache
def _erf_odds() -> tuple[list[float], list[float]]:
    """P and Q such that erf(x) / erfc(x) is x P(x) / Q(x), in which form rounding does least harm.

    Each round of the fit weights its errors by the last round's result.
    """
    x = (1 - np.cos(np.linspace(0.01, math.pi, 400))) / 2
    wanted = np.array([[math.erfc(each) / math.erf(each)] for each in x * _ERF_END])
    powers, weights = np.vander(x, _ERF_ABOVE + 1, increasing=True), np.ones_like(wanted)
    above, below = powers[:, 1:], powers[:, : _ERF_BELOW + 1]
    for _ in range(12):
        system = np.hstack([above * wanted, -below[:, 1:]]) / weights
        found = np.linalg.lstsq(system, 1 / weights[:, 0])[0]
        p, q = found[:_ERF_ABOVE], np.r_[1, found[_ERF_ABOVE:]]
        weights = (above @ p + below @ q)[:, None]
    units = _ERF_END ** np.arange(_ERF_ABOVE + 1)
    return (p / units[1:]).tolist(), (q / units[: len(q)]).tolist()


def erf(x: Var) -> Var:
    (p, q), size = _erf_odds(), x.like(_ERF_END).at_most(absolute(x))
    above = size.rounded("", "fmul", _polynomial(size, p))
    return _call("copysign", above / (above + _polynomial(size, q).at_least(0)), x)


def _to_bfloat16(x: Var) -> Var:
    bits = x.seen_as("i32")
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return x.equals(x).select(nearest, 0x7FC0).convert("trunc", "i16")


_OPERATIONS: dict[str, Callable[..., Var]] = {
    # Each is rounded, so that a value does not depend on what it happens to be fused with.
    "add": lambda a, b: a.rounded("add", "fadd", b),
    "subtract": lambda a, b: a.rounded("sub", "fsub", b),
    "multiply": lambda a, b: a.rounded("mul", "fmul", b),
    "divide": Var.__truediv__,
    "fmod": lambda a, b: a % b.equals(0).select(b.like(1), b),  # a check refuses 0, maybe later
    "negative": Var.__neg__,
    "where": Var.select,
    "equal": Var.equals,
    "xor": Var.__xor__,
    "shift_left": Var.__lshift__,
    "bfloat16": _to_bfloat16,
}
_FOR_FLOATS: dict[str, Callable[..., Var]] = {
    "floor": lambda x: _call("floor", x),
    "ceil": lambda x: _call("ceil", x),
    "rint": lambda x: _call("rint", x),
    "power": power,
    "erf": erf,
    "sqrt": square_root,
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
