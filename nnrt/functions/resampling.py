"""Resizing. Positions are computed in float32, as nnabla does, because they are then rounded."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, SupportsFloat

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require
from nnrt.functions import free_axes
from nnrt.functions.checks import (
    following_batch,
    last_axes,
    not_nan,
    per_axis,
    require_finite,
    require_mode,
    require_tables,
)
from nnrt.functions.registry import function
from nnrt.graph.core import INT32, Value, constant
from nnrt.graph.elementwise import logical_or, where
from nnrt.graph.gathering import gather
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import Place, broadcast, crop, reshape, slab

# A table that splits into this many regular runs is read through slices, which fuse.
_MAX_RUNS = 16
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)


class Taps(NamedTuple):
    """Output `i` is the sum over `t` of `weights[t, i] * x[cells[t, i]]`."""

    cells: Array
    weights: Array


def along(table: Array, x: Value, axis: int) -> Value:
    """A table with one entry for each cell of `axis`, ready to combine with `x`."""
    dtype = {"f": x.dtype, "b": table.dtype}.get(table.dtype.kind, INT32)
    return constant(table.reshape([-1 if i == axis else 1 for i in range(x.ndim)]), dtype)


def repeated(x: Value, axis: int, count: int) -> Value:
    """Each cell of `axis`, `count` times over."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    if count == 1:
        return x
    copies = broadcast(reshape(x, (*before, 1, *after)), (*before, count, *after))
    return reshape(copies, (*before[:-1], before[-1] * count, *after))


def resample(x: Value, axis: int, taps: Taps) -> Value:
    """A cell whose weight is 0 is not read, so its NaN or infinity does not spread."""
    used = taps.weights.any(axis=1)
    cells, weights = taps.cells[used], taps.weights[used]
    size, count = x.shape[axis], cells.shape[1]
    copies = max(1, count // size)
    if (weights == 1).all() and np.array_equal(cells, [np.arange(size * copies) // copies]):
        return repeated(x, axis, copies)

    runs = _runs(cells)
    if runs is None:
        return _blend([gather(x, along(row, x, axis), axis) for row in cells], weights, axis)
    parts = []
    for run in runs:
        outputs = slice(run.start, run.stop, run.step)
        terms = [_strided(x, axis, row[outputs]) for row in cells]
        parts.append(_blend(terms, weights[:, outputs], axis))
    if len(parts) == 1:
        return parts[0]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return Place(shape, tuple(slab(x.shape, axis, run) for run in runs))(*parts)


def _strided(x: Value, axis: int, cells: Array) -> Value:
    """The evenly spaced `cells` of `axis`."""
    first, last = int(cells[0]), int(cells[-1])
    step = (last - first) // max(1, len(cells) - 1) or 1
    part = crop(x, slab(x.shape, axis, range(first, last + step, step)))
    return broadcast(part, (*x.shape[:axis], len(cells), *x.shape[axis + 1 :]))


def _blend(terms: list[Value], weights: Array, axis: int) -> Value:
    products = []
    for term, row in zip(terms, weights, strict=True):
        if (row == 1).all():
            products.append(term)
        elif row.any():
            product = term * (float(row[0]) if np.ptp(row) == 0 else along(row, term, axis))
            if not row.all():
                product = where(along(row != 0, term, axis), product, 0)
            products.append(product)
    return functools.reduce(operator.add, products)


def _runs(cells: Array) -> list[range] | None:
    """The fewest runs of outputs in which every tap's cells are evenly spaced, if they are few."""
    best = None
    for period in range(1, min(cells.shape[1], _MAX_RUNS) + 1):
        limit = _MAX_RUNS if best is None else len(best) - 1
        if period <= limit:
            best = _runs_with_period(cells, period, limit) or best
    return best


def _runs_with_period(cells: Array, period: int, limit: int) -> list[range] | None:
    runs: list[range] = []
    for phase in range(period):
        outputs = range(phase, cells.shape[1], period)
        steps = np.diff(cells[:, phase::period])
        while outputs:
            if len(runs) == limit:
                return None
            changed = (steps != steps[:, :1]).any(axis=0)
            length = 1 + int(changed.argmax()) if changed.any() else len(outputs)
            runs.append(outputs[:length])
            outputs, steps = outputs[length:], steps[:, length:]
    return runs


@function("Unpooling", any_type=True)
def unpooling(x: Value, *, kernel: Shape, channel_last: bool = False) -> Value:
    """Repeat each cell `kernel` times along the last axes."""
    axes = last_axes(x, per_axis(kernel, len(kernel), "kernel", 1), channel_last, "kernel")
    for axis, count in zip(axes, kernel, strict=True):
        x = repeated(x, axis, count)
    return x


@function("Interpolate")
def interpolate(
    x: Value,
    *,
    output_size: Shape,
    mode: str,
    align_corners: bool = True,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Value:
    """Resize the last axes to `output_size`; `mode` is "linear" or "nearest"."""
    require_mode(mode, ("linear", "nearest"))
    require(not (align_corners and half_pixel), "align_corners and half_pixel exclude each other")
    require_tables(output_size, "output_size")
    axes = last_axes(x, output_size, channel_last, "output_size")
    placing = "half_pixel" if half_pixel else "align_corners" if align_corners else "asymmetric"
    placing = "centres" if mode == "nearest" and half_pixel_for_nn else placing
    for axis, count in reversed(list(zip(axes, output_size, strict=True))):
        if is_symbolic((size := x.shape[axis], count)):
            x = _interpolate_free(x, axis, count, mode, placing, channel_last)
            continue
        outputs = np.arange(count, dtype=np.float32)
        if mode == "nearest" and half_pixel_for_nn:
            position = (outputs + 0.5) * _ratio(size, count)
        elif count == 1:
            position = outputs
        elif half_pixel:
            position = (outputs + 0.5) * _ratio(size, count) - 0.5
        else:
            position = outputs * _ratio(size - align_corners, count - align_corners)
        taps = _linear(position, size) if mode == "linear" else _nearest(np.floor(position), size)
        x = resample(x, axis, taps)
    return x


def _interpolate_free(
    x: Value, axis: int, count: int, mode: str, placing: str, channel_last: bool
) -> Value:
    size = x.shape[axis]
    times = doublings(size, count)
    if times == 1 or (times and mode == "nearest" and placing in ("centres", "asymmetric")):
        return repeated(x, axis, times)
    if (times, mode, placing) == (2, "linear", "half_pixel"):
        return free_axes.doubled(x, axis, channel_last)
    places = free_axes.interpolated_positions(placing, size, count)
    if mode == "linear":
        return free_axes.read(x, axis, free_axes.linear(places, size, x.dtype), channel_last)
    return free_axes.read(x, axis, free_axes.nearest(places, size, "floor"), channel_last)


@function("ONNXResize")
def onnx_resize(
    x: Value,
    *,
    roi: tuple[float, ...] = (),
    scales: tuple[float, ...] = (),
    sizes: Shape = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    nearest_mode: str = "round_prefer_floor",
    declared: Sequence[Shape] = (),
) -> Value:
    """ONNX's Resize, to `sizes` or by `scales`, which have an entry for each axis."""
    transform = coordinate_transformation_mode
    require_mode(mode, ("nearest", "linear", "cubic"))
    require_mode(transform, TRANSFORMS, "coordinate_transformation_mode")
    if mode == "nearest" or nearest_mode:
        require_mode(nearest_mode, ROUNDINGS, "nearest_mode")
    require_finite(roi=roi, scales=scales, cubic_coeff_a=cubic_coeff_a)
    not_nan(extrapolation_value, "extrapolation_value")
    crops = transform == "tf_crop_and_resize"
    require(
        not crops or len(roi) == 2 * x.ndim,
        f"roi must be {x.ndim} starts and then {x.ndim} ends, found {roi}",
    )
    targets = _targets(x, scales, following_batch(sizes, x, declared))
    beyond = []
    for axis, (count, scale) in reversed(list(enumerate(targets))):
        size = x.shape[axis]
        if scale == 1:
            continue
        if is_symbolic((size, count)):
            if mode == "nearest" and _repeats(size, count, scale, transform, nearest_mode):
                x = repeated(x, axis, doublings(size, count))
                continue
            factor = float(scale) if scales else None
            is_double = count == 2 * size and factor in (2, None)
            if is_double and mode == "linear" and transform.endswith("half_pixel"):
                x = free_axes.doubled(x, axis)
                continue
            places = free_axes.source_positions(transform, size, count, factor, roi[axis :: x.ndim])
            if mode == "nearest":
                free_taps = free_axes.nearest(places, size, nearest_mode)
            elif mode == "linear":
                free_taps = free_axes.linear(places, size, x.dtype)
            else:
                excludes = bool(exclude_outside)
                free_taps = free_axes.cubic(places, size, x.dtype, cubic_coeff_a, excludes)
            x = free_axes.read(x, axis, free_taps)
            if crops:
                beyond.append(free_axes.spread(logical_or(places < 0, places > size - 1), x, axis))
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            position = source_positions(transform, size, count, scale, roi[axis :: x.ndim])
        position = np.clip(np.nan_to_num(position.astype(np.float64), nan=-1), -1, size)
        if mode == "nearest":
            taps = _nearest(ROUNDINGS[nearest_mode](position), size)
        elif mode == "linear":
            taps = _linear(position, size)
        else:
            taps = _cubic(position, size, cubic_coeff_a, bool(exclude_outside))
        x = resample(x, axis, taps)
        if crops and (outside := (position < 0) | (position > size - 1)).any():
            beyond.append(along(outside, x, axis))
    for mask in beyond:
        x = where(mask, extrapolation_value, x)
    return x


def doublings(size: int, count: int) -> int:
    """The power of two that `count` always is times `size`, or 0. With it, positions are exact."""
    return next((2**n for n in range(8) if count == size * 2**n), 0)


def _repeats(size: int, count: int, scale: np.float32, transform: str, rounding: str) -> bool:
    """Whether the nearest cells are each cell equally often, at any size."""
    times = doublings(size, count)
    if not times or transform in ("align_corners", "tf_crop_and_resize"):
        return False
    # The pattern has the period of one cell, so three show its middle and both its ends.
    cells = ROUNDINGS[rounding](source_positions(transform, 3, 3 * times, np.float32(times), ()))
    is_scale = np.isnan(scale) or scale == times
    return is_scale and np.array_equal(cells.clip(0, 2), np.arange(3 * times) // times)


def _ratio(dividend: float, divisor: float) -> np.float32:
    if is_symbolic((dividend, divisor)):
        return np.float32(1 if dividend == divisor else np.nan)
    return np.float32(dividend) / np.float32(divisor)


def _targets(x: Value, scales: tuple[float, ...], sizes: Shape) -> list[tuple[int, np.float32]]:
    """The output size and the scale of each axis."""
    require(
        sorted((len(scales), len(sizes))) == [0, x.ndim],
        f"expected either {x.ndim} scales or {x.ndim} sizes, found {scales} and {sizes}",
    )
    if scales:
        require(all(0 < s < 2**40 for s in scales), f"scales must be positive, found {scales}")
        factors = [np.float32(scale) for scale in scales]
        sizes = tuple(map(scaled_size, x.shape, factors))
    else:
        factors = [_ratio(count, size) for count, size in zip(sizes, x.shape, strict=True)]
    # A free axis that is left alone may be empty, as the count of some boxes is.
    pairs = zip(sizes, x.shape, strict=True)
    require_tables(
        tuple(n for n, old in pairs if n != old or not is_symbolic(n)), "the output size"
    )
    return list(zip(sizes, factors, strict=True))


def scaled_size(size: int, factor: SupportsFloat) -> int:
    """A symbolic size stays so where float32 rounds as a fraction does, as with 0.75 or 0.3."""
    if is_symbolic(size) and (near := Fraction(float(factor)).limit_denominator(256)):
        error = Fraction(float(factor)) / near - 1
        # Such an error takes no product below a whole number, nor a small one up to the next.
        if not error or (-(2**-25) < error < 2**-23 and size * near.numerator < 2**22):
            return size * near.numerator // near.denominator
    return math.floor(int(size) * np.float32(float(factor)))


def source_positions(
    transform: str, size: int, count: int, scale: np.float32, roi: Sequence[float]
) -> Array:
    """Where in the input each output lies."""
    outputs: Array = np.arange(count, dtype=np.float32)
    if transform == "tf_crop_and_resize":
        start, end = map(np.float32, roi)
        if count == 1:
            return np.full(1, 0.5 * (start + end) * (size - 1))
        return np.asarray(start * (size - 1) + outputs * (end - start) * (size - 1) / (count - 1))
    if transform == "align_corners":
        return np.asarray(outputs * (size - 1) / max(1, count - 1))
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and count == 1):
        return np.asarray(outputs / scale)
    centres: Array = (outputs + 0.5) / scale
    return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _nearest(whole: Array, size: int) -> Taps:
    return Taps(np.clip(whole.astype(np.int64), 0, size - 1)[None], np.ones((1, len(whole))))


def _linear(position: Array, size: int) -> Taps:
    position = np.clip(position.astype(np.float64), 0, size - 1)
    low = position.astype(np.int64)
    share = position - low
    return Taps(np.stack([low, np.minimum(low + 1, size - 1)]), np.stack([1 - share, share]))


def cubic_weights(d: Array, a: float) -> Array:
    """Of cells at distances `d`, up to 2."""
    near, far = (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2
    return np.asarray(np.where(d <= 1, near, far))


def _cubic(position: Array, size: int, a: float, exclude_outside: bool) -> Taps:
    cells = np.floor(position).astype(np.int64) + np.arange(-1, 3)[:, None]
    weights = cubic_weights(np.abs(cells - position), a)
    if exclude_outside:
        inner = np.where((cells >= 0) & (cells < size), weights, 0)
        sums = inner.sum(axis=0)
        weights = np.divide(inner, sums, out=weights, where=sums != 0)
    return Taps(np.clip(cells, 0, size - 1), weights)
