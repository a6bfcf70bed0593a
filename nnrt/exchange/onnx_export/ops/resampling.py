"""Resizing and warping, in the layouts that runtimes implement."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import integers, operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.functions.resampling import doublings
from nnrt.functions.sliding import as_images
from nnrt.graph.core import FLOAT32, Value, constant
from nnrt.graph.sizes import hints, is_symbolic
from nnrt.graph.views import move_axis

_REPEAT = {
    "mode": "nearest",
    "nearest_mode": "floor",
    "coordinate_transformation_mode": "asymmetric",
}
_MODE_ATTRIBUTES = {"nearest": ["nearest_mode"], "cubic": ["cubic_coeff_a", "exclude_outside"]}
_OUTSIDE = {"zero": "zeros", "repeat": "border", "reflect": "reflection"}


def _resize(x: Value, shape: Shape, **attributes: Any) -> Value:
    """By scales where they are exact, because they leave the batch size out."""
    scales = np.divide(hints(shape), hints(x.shape)).astype(FLOAT32)
    ratios = zip(x.shape, shape, (float(scale).as_integer_ratio() for scale in scales), strict=True)
    if all(old * numerator == new * denominator for old, new, (numerator, denominator) in ratios):
        return operator("Resize", x, None, constant(scales, FLOAT32), shape=shape, **attributes)
    return operator("Resize", x, None, None, integers(shape), shape=shape, **attributes)


@op_for("Unpooling")
def unpooling(x: Value, *, shapes: Sequence[Shape]) -> Value:
    return _resize(x, shapes[0], **_REPEAT)


@op_for("Interpolate")
def interpolate(
    x: Value,
    *,
    output_size: Shape,
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
    channel_last: bool,
    shapes: Sequence[Shape],
) -> Value:
    (shape,), rank = shapes, len(output_size)
    if mode == "nearest":  # elsewhere, runtimes round a position on a boundary differently
        only_if(half_pixel_for_nn or not (align_corners or half_pixel))
        pairs = zip(x.shape, shape, strict=True)
        only_if(all(_repeats(size, count, half_pixel_for_nn) for size, count in pairs))
        return _resize(x, shape, **_REPEAT)
    only_if(rank in (2, 3) and x.ndim > rank)
    images, restore = as_images(x, rank, channel_last)
    images, end = move_axis(images, -1, 1), x.ndim - channel_last
    transform = "pytorch_half_pixel" if half_pixel else "asymmetric"
    y = _resize(
        images,
        images.shape[:2] + shape[end - rank : end],
        mode="linear",
        coordinate_transformation_mode="align_corners" if align_corners else transform,
    )
    return restore(move_axis(y, 1, -1))


def _repeats(size: int, count: int, centred: bool) -> bool:
    """Whether nnabla's positions, in float32, take each cell equally often."""
    if size == count:
        return True
    if is_symbolic((size, count)):
        return bool(doublings(size, count))
    outputs = np.arange(count)
    positions = (outputs + 0.5 * centred).astype(FLOAT32) * (np.float32(size) / np.float32(count))
    return count % size == 0 and np.array_equal(np.floor(positions), outputs * size // count)


@op_for("ONNXResize")
def onnx_resize(x: Value, *, arguments: dict[str, Any], shapes: Sequence[Shape]) -> Value:
    (shape,), scales = shapes, arguments["scales"]
    only_if(x.dtype == FLOAT32)
    if arguments["mode"] != "nearest":  # runtimes blend only along the sides of images
        only_if(x.ndim == 4 or (x.ndim in (3, 5) and arguments["mode"] != "cubic"))
        only_if(shape[:2] == x.shape[:2] and set(scales[:2]) <= {1})
    only_if(not arguments["coordinate_transformation_mode"].startswith("tf_"))
    names = ["mode", "coordinate_transformation_mode", *_MODE_ATTRIBUTES.get(arguments["mode"], [])]
    attributes = {name: arguments[name] for name in names}
    if scales:
        return operator("Resize", x, None, constant(scales, FLOAT32), shape=shape, **attributes)
    return _resize(x, shape, **attributes)


@op_for("WarpByGrid")
def warp_by_grid(
    x: Value,
    grid: Value,
    *,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    channel_last: bool,
    opset: int,
) -> Value:
    only_if(opset >= 16 and x.ndim == 4 and mode == "linear")  # ONNX rounds halves to even
    x = move_axis(x, -1, 1) if channel_last else x
    y = operator(
        "GridSample",
        x,
        grid,
        shape=x.shape[:2] + grid.shape[1:3],
        padding_mode=_OUTSIDE[padding_mode],
        align_corners=align_corners,
    )
    return move_axis(y, 1, -1) if channel_last else y
