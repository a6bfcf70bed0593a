"""Resizing images, and reading them at other places."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.limits import check_memory
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, matmul, move_axis, retyped
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, constant
from nnrt.functions.checks import MAX_TABLE, require_mode, require_tables
from nnrt.functions.resampling import (
    ROUNDINGS,
    TRANSFORMS,
    cubic_weights,
    scaled_size,
    source_positions,
)
from nnrt.graph.core import FLOAT32, FLOAT64
from nnrt.graph.sizes import hint_of, is_equal, is_symbolic

_BY_SIZES = ("align_corners", "tf_crop_and_resize")  # these take no notice of the scales
_TIE = 1e-6  # ONNX Runtime takes a position this near to a half for that half


@rule("Upsample")
def upsample(
    x: Tensor,
    factors: Tensor | None = None,
    *,
    mode: str,
    scales: Sequence[float] = (),
    scope: Scope,
) -> Tensor:
    mode = "linear" if mode == "bilinear" else mode
    return _asymmetric(x, scope.numbers(factors or scales), mode, "floor")


def _asymmetric(x: Tensor, scales: Sequence[float], mode: str, rounding: str) -> Tensor:
    return _resized(
        x, scales, [], mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )


@rule("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str = "",
    scope: Scope,
) -> Tensor:
    if scope.opset < 11:
        return _early_resize(x, scope.numbers(roi), mode, scope)
    transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    placing = transform.removesuffix("_symmetric")
    require_mode(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    chosen = [axis_in(x.ndim, axis) for axis in axes or range(x.ndim)]

    def spread(numbers: Sequence[float], otherwise: Sequence[float]) -> list[Any]:
        given = dict(zip(chosen, numbers, strict=True))
        return [given.get(axis, each) for axis, each in enumerate(otherwise)]

    counts, factors, box, kept = scope.sizes(sizes), [], [], []
    if counts and policy != "stretch":
        ratios = [count / x.shape[axis] for axis, count in zip(chosen, counts, strict=True)]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        counts = [int(ratio * x.shape[axis] + 0.5) for axis in chosen]
        if transform not in _BY_SIZES:  # the one ratio places the cells, not the rounded sizes
            kept, counts = spread(counts, x.shape), []
            factors = spread([ratio] * len(chosen), [1.0] * x.ndim)
    if counts:
        counts = spread(counts, x.shape)
    else:
        factors = factors or spread(scope.numbers(scales), [1.0] * x.ndim)
        # With the second, the standard and ONNX Runtime disagree on the resized length.
        if transform in ("half_pixel_symmetric", "tf_crop_and_resize"):
            pairs = ((size, f) for size, f in zip(x.shape, factors, strict=True) if f % 1)
            is_whole = all(float(size * np.float32(f)).is_integer() for size, f in pairs)
            support(is_whole, f"{transform} to a fractional size")
    if antialias and mode != "nearest":
        support(transform != "tf_crop_and_resize", "antialias with cropping")
        cubic = cubic_coeff_a if mode == "cubic" else None
        for axis, size in enumerate(x.shape):
            count = (counts or kept or list(map(scaled_size, x.shape, factors)))[axis]
            if count != size or (factors and factors[axis] != 1):
                scale = np.float32(factors[axis] if factors else count / size)
                places = source_positions(placing, int(size), int(count), scale, ())
                shrinking = min(1.0, float(scale))
                weights = _smoothing(places, int(size), shrinking, cubic, exclude_outside)
                smoothed = matmul(move_axis(x, axis, -1), constant(weights.T, x.dtype))
                x = move_axis(smoothed, -1, axis)
        return x
    if transform == "tf_crop_and_resize":
        ends = scope.numbers(roi)
        box = spread(ends[: len(chosen)], [0] * x.ndim) + spread(ends[len(chosen) :], [1] * x.ndim)
        for axis, size in enumerate(x.shape):
            is_same = is_equal(counts[axis], size) if counts else factors[axis] == 1
            is_cropped = box[axis :: x.ndim] != [0, 1]
            support(not (is_same and is_cropped), "cropping an axis to its own size")
    for axis, count in enumerate(kept):
        size, factor = x.shape[axis], np.float32(factors[axis])
        if math.floor(size * factor) < count:  # scales round down, so the edge is drawn out
            support(not exclude_outside, "exclude_outside with a size that is rounded up")
            cells = np.arange(size + math.ceil(1 / factor)).clip(max=size - 1)
            x = algebra.take(x, constant(cells, INT64), axis)
    y = _resized(
        x,
        factors,
        counts,
        roi=box,
        mode=mode,
        coordinate_transformation_mode=placing,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        extrapolation_value=extrapolation_value,
        nearest_mode=nearest_mode,
    )
    return algebra.crop(y, {axis: slice(count) for axis, count in enumerate(kept)})


def _smoothing(places: Array, size: int, scale: float, cubic: float | None, excludes: int) -> Array:
    """Each output's weights for all cells, from a filter that widens as the axis shrinks."""
    reach = math.ceil((1 if cubic is None else 2) / scale) + 1
    check_memory(32 * len(places) * (size + 2 * reach))
    cells = np.arange(-reach, size + reach)
    d = abs(cells - places[:, None].astype(np.float64)) * scale
    weights = np.maximum(0, 1 - d) if cubic is None else cubic_weights(d.clip(max=2), cubic)
    inner = weights[:, reach:-reach].copy()
    if not excludes:  # the edges are drawn out
        inner[:, 0] += weights[:, :reach].sum(axis=1)
        inner[:, -1] += weights[:, -reach:].sum(axis=1)
    return np.asarray(inner / inner.sum(axis=1, keepdims=True))


def _ratio(new: int, old: int) -> float | None:
    """A scale that gives `new`, whatever a symbolic `old` is."""
    if is_symbolic((new, old)):
        times = hint_of(new) // max(1, hint_of(old))
        return float(times) if new == times * old else None
    ratio = np.float32(new) / np.float32(old)
    return float(ratio) if math.floor(old * ratio) == new else None


def _early_resize(x: Tensor, scales: Sequence[float], mode: str, scope: Scope) -> Tensor:
    """Before opset 11, the nearest cell of an axis that shrinks is the one above."""
    if mode == "nearest" and any(scale < 1 for scale in scales):
        x = _asymmetric(x, [min(1.0, scale) for scale in scales], mode, "ceil")
        scales = [max(1.0, scale) for scale in scales]
    return upsample(x, mode=mode, scales=scales, scope=scope)


def _tied_cells(
    size: int, count: int, scale: np.float32, transform: str, rounding: str
) -> Array | None:
    """The nearest cells, if `ONNXResize` would miss that one lies halfway between two."""
    if transform in _BY_SIZES or rounding not in ROUNDINGS:
        return None
    places = source_positions(transform, size, count, scale, ()).astype(np.float64)
    halves = np.floor(places) + 0.5
    plain, tied = (
        ROUNDINGS[rounding](each).clip(0, size - 1)
        for each in (places, np.where(abs(places - halves) <= _TIE, halves, places))
    )
    return None if np.array_equal(plain, tied) else tied


def _free_tied_cells(
    size: int, count: int, scale: float | None, transform: str, rounding: str
) -> Tensor:
    """The nearest cells along a free axis, where only a run shows whether any is tied."""
    require_mode(transform, TRANSFORMS, "coordinate_transformation_mode")
    require_tables((count,), "the output size")
    outputs = algebra.counting(count, 0, 1, FLOAT32)
    old, new = constant(size, FLOAT32), constant(count, FLOAT32)
    factor = new / old if scale is None else constant(scale, FLOAT32)
    places = (outputs if transform == "asymmetric" else outputs + 0.5) / factor
    places = places - 0.5 if transform.endswith("half_pixel") else places
    if transform == "pytorch_half_pixel":
        places = algebra.where(algebra.equal(new, 1), outputs, places)
    places = algebra.clip(algebra.where(algebra.equal(factor, 1), outputs, places), 0, size - 1)
    low = apply("Floor", places)
    goes_up = places - low - 0.5 > (_TIE if rounding == "round_prefer_floor" else -_TIE)
    return retyped(low, INT64) + retyped(goes_up, INT64)


def _resized(x: Tensor, scales: Sequence[float], sizes: Sequence[int], **settings: Any) -> Tensor:
    require(len(scales or sizes) == x.ndim, f"expected a scale or size for each axis of {x.shape}")
    if x.is_empty:
        return Tensor(tuple(sizes or map(scaled_size, x.shape, scales)), x.dtype)
    if sizes:  # scales that mean the same also hold for another batch size
        ratios = list(filter(None, map(_ratio, sizes, x.shape)))
        scales, sizes = (ratios, []) if len(ratios) == x.ndim else ([], sizes)
    is_nearest = settings["mode"] == "nearest"
    rounding = settings["coordinate_transformation_mode"], settings["nearest_mode"]
    repeats = is_nearest and scales and all(f >= 1 and f == int(f) for f in scales)
    is_unpooling = repeats and rounding == ("asymmetric", "floor")
    if is_unpooling and x.ndim in (4, 5) and max(scales[:2]) == 1:
        return apply("Unpooling", x, kernel=[int(f) for f in scales[2:]])
    support(x.dtype.kind == "f" or is_nearest, "blending integers")
    scales, sizes = list(scales), list(sizes)
    for axis, size in enumerate(x.shape if is_nearest and rounding[1].startswith("round") else ()):
        if math.frexp(scales[axis])[0] == 0.5 if scales else sizes[axis] == size:
            continue  # a power of two rounds nothing
        if is_symbolic((size, *sizes[axis : axis + 1])):
            is_whole = bool(scales) and scales[axis] % 1 == 0 and rounding[0].endswith("half_pixel")
            if not is_whole and rounding[0] not in _BY_SIZES and rounding[1] in ROUNDINGS:
                count = sizes[axis] if sizes else scaled_size(size, np.float32(scales[axis]))
                free = _free_tied_cells(size, count, scales[axis] if scales else None, *rounding)
                x = algebra.take(x, free, axis)
                scales[axis : axis + 1] = [1.0] * bool(scales)
            continue
        scale = np.float32(scales[axis] if scales else sizes[axis] / size)
        if not 0 < size * scale <= MAX_TABLE:
            continue  # for the function to refuse
        count = sizes[axis] if sizes else math.floor(size * scale)
        if (cells := _tied_cells(size, count, scale, *rounding)) is not None:
            x = algebra.take(x, constant(cells, INT64), axis)
            scales[axis : axis + 1] = [1.0] * bool(scales)
    wide = retyped(x, FLOAT64) if x.dtype.kind != "f" and x.dtype.itemsize > 2 else x
    return apply("ONNXResize", wide, dtype=x.dtype, scales=scales, sizes=sizes, **settings)


@rule("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    support(mode in ("linear", "bilinear", "nearest"), f"mode={mode!r}")
    support(x.ndim in (4, 5), "an input that is not 2-D or 3-D")
    outside = {"zeros": "zero", "border": "repeat", "reflection": "reflect"}
    require_mode(padding_mode, outside, "padding_mode")
    if mode == "nearest":  # halves go to the even cell, so the points are moved onto cells first
        sizes = constant(np.array(x.shape[:1:-1], object), grid.dtype)
        span, start = (sizes - 1, 0) if align_corners else (sizes, -0.5)
        cells = algebra.round_to_even((grid + 1) * (span * 0.5) + start)
        grid = (cells - start) * (2 / algebra.clip(span, 1, None)) - 1
    return apply(
        "WarpByGrid",
        x,
        grid,
        mode=mode.removeprefix("bi"),
        padding_mode=outside[padding_mode],
        align_corners=bool(align_corners),
    )


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    if boxes.is_empty:
        return Tensor((0, x.shape[1], output_height, output_width), x.dtype)
    boxes = boxes * spatial_scale
    if coordinate_transformation_mode != "half_pixel":  # no shift, and at least one cell
        low = algebra.narrow(boxes, 1, 0, 2)
        high = algebra.clip(algebra.narrow(boxes, 1, 2, 4), low + 1, None)
        boxes = algebra.concatenate([low, high], 1) + 0.5
    rows = algebra.concatenate([algebra.unsqueeze(retyped(images, boxes.dtype), 1), boxes], 1)
    size = output_height, output_width
    return apply("RoiAlign", x, rows, output_size=size, sampling_ratio=sampling_ratio or -1)
