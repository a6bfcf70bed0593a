"""Functions that read images where a grid, a flow or a box says."""

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, per_axis, require_finite, require_mode
from nnrt.functions.image_sampling import Outside, counting, sample_cells, sample_linear
from nnrt.functions.registry import function
from nnrt.functions.sliding import as_images
from nnrt.graph.boxes import MAX_SAMPLES, BoxAverage
from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import absolute, clip, floor, round_half_away, where
from nnrt.graph.indices import checked
from nnrt.graph.sizes import agree, is_symbolic, larger
from nnrt.graph.views import broadcast, move_axis, narrow, pick, reshape


@function("AffineGrid")
def affine_grid(theta: Value, *, size: Shape, align_corners: bool = False) -> Value:
    """The grid for `warp_by_grid` that the affine maps `theta` give an output of `size`."""
    rank = len(size)
    require(rank in (2, 3), f"size must hold 2 or 3 numbers, found {size}")
    per_axis(size, rank, "size", 1)
    expect_shape(theta, (*(theta.shape[:1] or (1,)), rank, rank + 1), "theta")
    spread = (theta.shape[0], *(1,) * rank, rank)
    grid = reshape(pick(theta, rank, axis=2), spread)
    for axis, count in enumerate(size):
        centred = 2 * counting(count, 1 + axis, rank + 2, theta.dtype) - (count - 1)
        column = reshape(pick(theta, rank - 1 - axis, axis=2), spread)  # x comes first
        grid = grid + column * (centred / larger(1, count - align_corners))
    return broadcast(grid, (theta.shape[0], *size, rank))


@function("WarpByGrid")
def warp_by_grid(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zero",
    align_corners: bool = False,
    channel_last: bool = False,
) -> Value:
    """Read `x` at the points of `grid`, whose coordinates span the image from -1 to 1, x first."""
    require_mode(mode, ("linear", "nearest"))
    require_mode(padding_mode, ("zero", "repeat", "reflect"), "padding_mode")
    rank = x.ndim - 2
    require(rank in (2, 3), f"expected x of rank 4 or 5, found shape {x.shape}")
    require(
        grid.ndim == x.ndim and agree((grid.shape[0], grid.shape[-1]), (x.shape[0], rank)),
        f"expected a grid of shape ({x.shape[0]}, {rank} sizes, {rank}), found {grid.shape}",
    )
    images, restore = as_images(x, rank, channel_last)
    coordinates = [
        _in_cells(pick(grid, rank - 1 - axis, axis=rank + 1), size, padding_mode, align_corners)
        for axis, size in enumerate(images.shape[1:-1])
    ]
    image = counting(x.shape[0], 0, rank + 1)
    outside: Outside = "zero" if padding_mode == "zero" else "edge"
    if mode == "linear":
        return restore(sample_linear(images, image, coordinates, outside))
    return restore(sample_cells(images, image, list(map(round_half_away, coordinates)), outside))


def _in_cells(coordinate: Value, size: int, padding_mode: str, align_corners: bool) -> Value:
    span, start = (size - 1, 0.0) if align_corners else (size, -0.5)
    offset = (coordinate + 1) * (
        constant(span, coordinate.dtype) * 0.5 if is_symbolic(span) else span / 2
    )
    if padding_mode == "zero":
        return offset + start
    if padding_mode == "reflect" and span != 0:
        offset, period = absolute(offset), larger(1, 2 * span)
        offset = offset - floor(offset / period) * period
        offset = where(offset > span, 2 * span - offset, offset)
    return clip(offset + start, 0, size - 1)


@function("WarpByFlow")
def warp_by_flow(data: Value, flow: Value) -> Value:
    """Read `data` at each pixel plus its `flow`, x first: bilinear, clamped to the edge."""
    require(data.ndim == 4, f"expected data of rank 4, found shape {data.shape}")
    batch, _, height, width = data.shape
    expect_shape(flow, (batch, 2, height, width), "a flow")
    images, restore = as_images(data, 2, channel_last=False)
    rows = counting(height, 1, 3, flow.dtype) + pick(flow, 1, axis=1)
    columns = counting(width, 2, 3, flow.dtype) + pick(flow, 0, axis=1)
    return restore(sample_linear(images, counting(batch, 0, 3), [rows, columns], "edge"))


@function("RoiAlign")
def roi_align(
    input: Value,
    boxes: Value,
    *,
    output_size: Shape,
    spatial_scale: tuple[float, ...] = (1.0, 1.0),
    sampling_ratio: int = -1,
    channel_last: bool = False,
) -> Value:
    """Average each box (image index, x1, y1, x2, y2) into a map of `output_size`."""
    require(input.ndim == 4, f"expected an input of rank 4, found shape {input.shape}")
    require(boxes.shape[1:] == (5,), f"expected boxes of shape (count, 5), found {boxes.shape}")
    per_axis(output_size, 2, "output_size", 1)
    require(len(spatial_scale) == 2, f"spatial_scale must be (y, x), found {spatial_scale}")
    require_finite(spatial_scale=spatial_scale)
    require(
        max(output_size) * max(1, sampling_ratio) <= MAX_SAMPLES,
        f"a box may take {MAX_SAMPLES} samples along a side, found output_size {output_size} "
        f"and sampling_ratio {sampling_ratio}",
    )
    images = input if channel_last else move_axis(input, 1, -1)
    indices = checked(pick(boxes, 0, axis=1), input.shape[0], noun="a box's image index")
    corners = narrow(boxes, 1, 1, 5) * constant([spatial_scale[::-1] * 2], boxes.dtype) - 0.5
    y = BoxAverage(images.shape, output_size, max(0, sampling_ratio))(images, indices, corners)
    return y if channel_last else move_axis(y, -1, 1)
