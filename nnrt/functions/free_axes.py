"""Reading along an axis whose size is symbolic. The tables are computed when the graph runs.

Each form reads the same cells as its numeric one, in `resampling` or `padding`.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import DType
from nnrt.graph.core import FLOAT32, INT32, Value, constant
from nnrt.graph.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    floor,
    maximum,
    minimum,
    where,
)
from nnrt.graph.gathering import gather
from nnrt.graph.indices import Arange, quotient
from nnrt.graph.sizes import is_symbolic, larger
from nnrt.graph.views import concatenate, move_axis, narrow, reshape, stack

_WIDE_ENOUGH = 4  # channels, from which reading them together pays for a transpose


class Tap(NamedTuple):
    """A cell for each output, and its weight unless that is 1."""

    cells: Value
    weights: Value | None = None


def spread(table: Value, x: Value, axis: int) -> Value:
    """A vector with an entry for each cell of `axis`, ready to combine with `x`."""
    return reshape(table, (table.size if i == axis else 1 for i in range(x.ndim)))


def read(x: Value, axis: int, taps: Sequence[Tap], channel_last: bool = False) -> Value:
    """The weighted sum of the taps. As in `resample`, a weight of 0 hides a NaN."""
    if not channel_last and _has_channels(x, axis):
        return move_axis(read(move_axis(x, 1, -1), axis - 1, taps, True), -1, 1)
    terms = []
    for tap in taps:
        term = gather(x, spread(tap.cells, x, axis), axis)
        if tap.weights is not None:
            weights = spread(cast(tap.weights, x.dtype), x, axis)
            term = where(equal(weights, 0), 0, term * weights)
        terms.append(term)
    return functools.reduce(operator.add, terms)


def doubled(x: Value, axis: int, channel_last: bool = False) -> Value:
    """Linear doubling between the cells' centres. It reads through slices, which fuse."""
    if not channel_last and _has_channels(x, axis):
        return move_axis(doubled(move_axis(x, 1, -1), axis - 1, True), -1, 1)
    size = x.shape[axis]
    padded = concatenate([narrow(x, axis, 0, 1), x, narrow(x, axis, size - 1, size)], axis)
    before, own, after = (narrow(padded, axis, start, start + size) for start in range(3))
    pairs = stack([0.25 * before + 0.75 * own, 0.75 * own + 0.25 * after], axis + 1)
    return reshape(pairs, (*x.shape[:axis], 2 * size, *x.shape[axis + 1 :]))


def _has_channels(x: Value, axis: int) -> bool:
    """Then they go last, which is also the layout of the convolutions on either side."""
    return axis >= 2 and not is_symbolic(x.shape[1]) and x.shape[1] >= _WIDE_ENOUGH


def edged(size: int, start: int, count: int) -> list[Tap]:
    """`count` cells from `start`, of an axis whose edges are drawn out."""
    return [Tap(clip(Arange(count, INT32)() + start, 0, size - 1))]


def reflected(size: int, start: int, count: int) -> list[Tap]:
    """The same for an axis that is mirrored about its first and its last cell."""
    period = larger(1, 2 * size - 2)
    distance = absolute(Arange(count, INT32)() + start)
    phase = distance - quotient(distance, period, count + period) * period
    return [Tap(minimum(phase, period - phase))]


def mirrored(size: int, start: int) -> list[Tap]:
    """`size` cells from `start`, of an axis that is followed by its reverse, without end."""
    period = larger(1, 2 * size)
    cells = Arange(size, INT32)() + start % period
    phase = where(cells < period, cells, cells - period)
    return [Tap(minimum(phase, (period - 1) - phase))]


def interpolated_positions(placing: str, size: int, count: int) -> Value:
    """Where in the input each output of `Interpolate` lies."""
    outputs = Arange(count, FLOAT32)()
    if placing == "align_corners":
        return outputs * _ratio(size - 1, larger(1, count - 1))
    if placing == "asymmetric":
        return outputs * _ratio(size, count)
    centres = (outputs + 0.5) * _ratio(size, count)
    return centres if placing == "centres" else where(_is_one(count), outputs, centres - 0.5)


def source_positions(
    transform: str, size: int, count: int, scale: float | None, roi: Sequence[float]
) -> Value:
    """The same for `ONNXResize`. With no `scale`, it is that of the sizes."""
    outputs, gaps = Arange(count, FLOAT32)(), larger(1, count - 1)
    factor = _ratio(count, size) if scale is None else constant(scale, FLOAT32)
    if transform == "tf_crop_and_resize":
        start, end = (constant(number, FLOAT32) for number in roi)
        position = start * (size - 1) + outputs * (end - start) * (size - 1) / gaps
        position = where(_is_one(count), 0.5 * (start + end) * (size - 1), position)
    elif transform == "align_corners":
        position = outputs * (size - 1) / gaps
    elif transform == "asymmetric":
        position = outputs / factor
    elif transform == "tf_half_pixel_for_nn":
        position = (outputs + 0.5) / factor
    else:
        position = (outputs + 0.5) / factor - 0.5
        if transform == "pytorch_half_pixel":
            position = where(_is_one(count), outputs, position)
    if scale is None:  # an axis that keeps its size is left alone
        position = where(equal(factor, 1), outputs, position)
    return minimum(maximum(position, -1), size)  # a NaN becomes -1


def nearest(position: Value, size: int, rounding: str) -> list[Tap]:
    low, share = _split(clip(position, 0, size - 1))
    if rounding == "floor":
        return [Tap(low)]
    goes_up = {
        "ceil": share > 0,
        "round_prefer_floor": share > 0.5,
        "round_prefer_ceil": share >= 0.5,
    }
    return [Tap(low + cast(goes_up[rounding], INT32))]


def linear(position: Value, size: int, dtype: DType) -> list[Tap]:
    low, share = _split(_widened(clip(position, 0, size - 1), dtype))
    return [Tap(low, 1 - share), Tap(minimum(low + 1, size - 1), share)]


def cubic(position: Value, size: int, dtype: DType, a: float, exclude_outside: bool) -> list[Tap]:
    low, share = _split(_widened(position, dtype))
    cells = [low + offset for offset in range(-1, 3)]
    near = [(d - 1) * ((a + 2) * d * d - d - 1) for d in (share, 1 - share)]
    far = [a * d * (d - 1) * (d - 1) for d in (share, 1 - share)]
    weights, inside = [far[0], *near, far[1]], [clip(each, 0, size - 1) for each in cells]
    if exclude_outside:
        inner = [where(equal(c, i), w, 0) for c, i, w in zip(cells, inside, weights, strict=True)]
        total = functools.reduce(operator.add, inner)
        empty = equal(total, 0)
        weights = [where(empty, w, i / total) for w, i in zip(weights, inner, strict=True)]
    return list(map(Tap, inside, weights))


def _ratio(dividend: int, divisor: int) -> Value:
    return constant(dividend, FLOAT32) / constant(divisor, FLOAT32)


def _is_one(size: int) -> Value:
    return equal(constant(size, INT32), 1)


def _widened(position: Value, dtype: DType) -> Value:
    return cast(position, np.promote_types(dtype, FLOAT32))


def _split(position: Value) -> tuple[Value, Value]:
    """The cell at or before each position, and the distance from it."""
    low = floor(position)
    return cast(low, INT32), position - low
