"""Functions that round values to a few levels and pass gradients straight through."""

import math

import numpy as np

from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, finite, require_mode, require_positive
from nnrt.functions.registry import Stateful, function
from nnrt.graph.autodiff import stop_gradient, straight_through, with_gradient
from nnrt.graph.core import FLOAT32, INT32, Value, constant
from nnrt.graph.elementwise import (
    absolute,
    cast,
    clip,
    log,
    logical_or,
    maximum,
    minimum,
    power,
    rint,
    round_half_away,
    where,
)
from nnrt.graph.gathering import argsort, take
from nnrt.graph.reductions import reduce
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import pick, reshape, zeros_like

_MOST_BITS = 64
_ROUNDINGS = {"HALF_AWAY_FROM_ZERO": round_half_away, "HALF_TO_EVEN": rint}
_INTEGER_RANGES = {1: (-128, 127), 2: (0, 255)}


@function("BinarySigmoid")
def binary_sigmoid(x: Value) -> Value:
    """1 where `x` is positive, else 0. Half of the gradient passes between -1 and 1."""
    return _blocked_where(absolute(x) >= 1, cast(x > 0, x.dtype), 0.5 * x)


@function("BinaryTanh")
def binary_tanh(x: Value) -> Value:
    """1 where `x` is positive, else -1. The gradient passes between -1 and 1."""
    return _blocked_where(absolute(x) >= 1, 2 * cast(x > 0, x.dtype) - 1, x)


@function("FixedPointQuantize")
def fixed_point_quantize(
    x: Value, *, sign: bool = True, n: int = 8, delta: float = 0.0625, ste_fine_grained: bool = True
) -> Value:
    """Round to the multiples of `delta` that `n` bits can hold."""
    require_positive(delta=delta)
    steps = 2.0 ** free_bits(n, sign, "n") - 1
    low, high = -steps * delta if sign else 0, steps * delta
    y = clip(round_half_away(x / delta), -steps if sign else 0, steps) * delta
    return _blocked_where(logical_or(x < low, x > high) if ste_fine_grained else None, y, x)


@function("Pow2Quantize")
def pow2_quantize(
    x: Value,
    *,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    ste_fine_grained: bool = True,
) -> Value:
    """Round to the powers of two, up to `2 ** m`, that `n` bits can hold."""
    require(-126 <= m <= 127, f"m must be from -126 to 127, found {m}")
    lowest = m + 1 - 2.0 ** free_bits(n, sign + with_zero, "n")
    exponent = nearest_exponent(absolute(x))
    magnitude = power(2, clip(exponent, lowest, m))
    if with_zero:
        magnitude = where(exponent < lowest, 0, magnitude)
    y = where(x < 0, -magnitude if sign else 0 if with_zero else 2.0**lowest, magnitude)
    clipped = exponent > m if sign else logical_or(exponent > m, x < 0)
    return _blocked_where(clipped if ste_fine_grained else None, y, x)


@function("MinMaxQuantize", at_inference=lambda given: {"x_min_max": False} if given["ema"] else {})
def min_max_quantize(
    x: Value,
    qr_min: Value,
    qr_max: Value,
    ql_min: Value,
    ql_max: Value,
    *,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
) -> Stateful:
    """Round to the levels `ql_min` to `ql_max`, spread over the range `qr_min` to `qr_max`."""
    _require_stretchable(x, qr_min=qr_min, ql_min=ql_min, ql_max=ql_max)
    expect_shape(qr_max, qr_min.shape, "qr_max")
    finite(decay, "decay")
    finite(eps, "eps")
    least, most = qr_min, qr_max
    if x_min_max:
        axes = [axis for axis, size in enumerate(qr_min.shape) if size == 1]
        least, most = reduce("min", x, axes), reduce("max", x, axes)
        if ema:
            least, most = decay * qr_min + (1 - decay) * least, decay * qr_max + (1 - decay) * most
    most = maximum(least + eps, most)

    step = (most - least) / (ql_max - ql_min)
    zero = clip(round_half_away(ql_min - least / step), ql_min, ql_max)
    low, high = (ql_min - zero) * step, (ql_max - zero) * step
    y = round_half_away((clip(x, low, high) - low) / step) * step + low

    def gradient(dy: Value, y: Value, *inputs: Value) -> list[Value | None]:
        under, over = inputs[3:]
        dx = where(logical_or(under, over), 0, dy) if ste_fine_grained else dy
        if x_min_max or ema:
            return [dx, None, None, None, None]
        return [dx, where(under, dy, 0), where(over, dy, 0), None, None]

    y = with_gradient(y, [x, qr_min, qr_max, x < low, x > high], gradient)
    changes = ((qr_min, least), (qr_max, most))
    writes = {old: straight_through(new, old) for old, new in changes if new is not old}
    return Stateful([y], writes)


@function("Prune")
def prune(x: Value, *, rate: float = 0.9) -> Value:
    """Zero the share `rate` of the cells, those of the smallest magnitude."""
    require(0 <= rate <= 1, f"rate must be from 0 to 1, found {rate}")
    if rate == 1 or not x.size:
        return straight_through(zeros_like(x), x)
    magnitudes = reshape(absolute(x), (x.size,))
    # In float32, where a rate of 0.9 takes 9 of 10, although it is stored as a little less.
    order, last = argsort(magnitudes, 0), x.size - 1
    if is_symbolic(last):
        cell = take(order, minimum(cast(constant(last, FLOAT32) * rate, INT32), last))
    else:
        cell = pick(order, min(int(np.float32(last) * np.float32(rate)), last))
    threshold = take(magnitudes, cell)
    return straight_through(where(absolute(x) < threshold, 0, x), x)


@function("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value,
    *,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: int = 1,
) -> Value:
    """`round(x / scale) + zero_point`, clipped to int8 (`dtype` 1) or uint8 (`dtype` 2)."""
    _require_stretchable(x, scale=scale, zero_point=zero_point)
    require_mode(round_mode, _ROUNDINGS, "round_mode")
    require(dtype in _INTEGER_RANGES, f"dtype must be 1 (int8) or 2 (uint8), found {dtype}")
    rounded, (low, high) = _ROUNDINGS[round_mode], _INTEGER_RANGES[dtype]
    low += narrow_range
    scaled = x / stop_gradient(scale)
    y = clip(rounded(scaled) + clip(rounded(zero_point), low, high), low, high)
    return straight_through(y, scaled)


@function("DequantizeLinear")
def dequantize_linear(x: Value, scale: Value, zero_point: Value) -> Value:
    """`(x - zero_point) * scale`, with a gradient for `x` alone."""
    _require_stretchable(x, scale=scale, zero_point=zero_point)
    return (x - stop_gradient(zero_point)) * stop_gradient(scale)


def nearest_exponent(magnitude: Value) -> Value:
    return rint(log(magnitude) / math.log(2))


def free_bits(bits: int, reserved: int, name: str) -> int:
    """The bits that are left beside those for the sign and for zero."""
    require(
        reserved < bits <= _MOST_BITS,
        f"{name} must be from {reserved + 1} to {_MOST_BITS}, found {bits}",
    )
    return bits - reserved


def _blocked_where(blocked: Value | None, y: Value, x: Value) -> Value:
    """`y`, whose gradient goes straight to `x`, except in the `blocked` cells."""
    return straight_through(y, x if blocked is None else where(blocked, 0, x))


def _require_stretchable(x: Value, **inputs: Value) -> None:
    for name, value in inputs.items():
        require(
            value.ndim == x.ndim
            and all(n in (1, size) for n, size in zip(value.shape, x.shape, strict=True)),
            f"expected {name} with 1 or the size of {x.shape} on each axis, found {value.shape}",
        )
