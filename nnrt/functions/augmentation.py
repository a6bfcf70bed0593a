"""Random crops, flips, shifts and erasures, drawn anew for each sample.

A sample is one index into the axes before `base_axis`.
"""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import (
    axes_of,
    axis_of,
    following_batch,
    not_nan,
    per_axis,
    require_finite,
    require_mode,
    require_positive,
)
from nnrt.functions.defaults import INPUT_SHAPE, LAST_AXIS, ZEROS
from nnrt.functions.image_sampling import counting, sample_linear
from nnrt.functions.padding import flip
from nnrt.functions.registry import function
from nnrt.functions.sliding import as_images
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.contraction import contract
from nnrt.graph.core import INT32, Value
from nnrt.graph.elementwise import (
    cast,
    clip,
    cos,
    exp,
    floor,
    logical_and,
    minimum,
    sin,
    sqrt,
    where,
)
from nnrt.graph.gathering import gather
from nnrt.graph.random import RandomStream
from nnrt.graph.views import move_axis, reshape

MAX_ERASURES = 2**12
_MAX_SHIFT = 2**31


@function("RandomCrop", augments=True)
def random_crop(
    x: Value,
    *,
    shape: Shape = INPUT_SHAPE,
    base_axis: int = 1,
    seed: int = -1,
    random: RandomStream,
    declared: Sequence[Shape] = (),
) -> Value:
    """Cut the last axes down to `shape`, at a random place for each sample."""
    base_axis, shape = axis_of(x, base_axis, "base_axis"), following_batch(shape, x, declared)
    first = x.ndim - len(shape)
    require(
        first >= 0 and all(1 <= n <= size for n, size in zip(shape, x.shape[first:], strict=True)),
        f"expected a crop that fits the last axes of shape {x.shape}, found {shape}",
    )
    for axis, count in enumerate(shape, first):
        if (slack := x.shape[axis] - count) != 0:
            start = random.branch(str(axis)).below(slack + 1, _samples(x, base_axis, axis), seed)
            x = gather(x, cast(start, INT32) + _cells(x, axis, count), axis)
    return x


@function("RandomFlip", augments=True)
def random_flip(
    x: Value, *, axes: Shape = LAST_AXIS, base_axis: int = 1, seed: int = -1, random: RandomStream
) -> Value:
    """Reverse each of `axes` with probability 0.5, for each sample."""
    base_axis = axis_of(x, base_axis, "base_axis")
    for axis in axes_of(x, axes):
        coin = random.branch(str(axis)).uniform(_samples(x, base_axis, axis), x.dtype, seed)
        x = where(coin < 0.5, flip(x, axes=(axis,)), x)
    return x


@function("RandomShift", augments=True)
def random_shift(
    x: Value,
    *,
    shifts: Shape = ZEROS,
    border_mode: str = "nearest",
    constant_value: float = 0.0,
    base_axis: int = 1,
    seed: int = -1,
    random: RandomStream,
) -> Value:
    """Move each sample along the last axes by up to `shifts` cells either way."""
    require_mode(border_mode, ("nearest", "reflect", "constant"), "border_mode")
    not_nan(constant_value, "constant_value")
    base_axis = axis_of(x, base_axis, "base_axis")
    require(
        len(shifts) <= x.ndim and all(0 <= reach <= _MAX_SHIFT for reach in shifts),
        f"expected at most {x.ndim} shifts from 0 to {_MAX_SHIFT}, found {shifts}",
    )
    for axis, reach in enumerate(shifts, x.ndim - len(shifts)):
        if reach:
            samples = _samples(x, base_axis, axis)
            distance = random.branch(str(axis)).below(2 * reach + 1, samples, seed) - reach
            x = _shifted(x, axis, distance, border_mode, constant_value)
    return x


def _shifted(x: Value, axis: int, distance: Value, border_mode: str, fill: float) -> Value:
    size = x.shape[axis]
    cells = _cells(x, axis, size)
    if border_mode == "reflect":
        source = cells - cast(distance - floor(distance / (2 * size)) * (2 * size), INT32)
        source = where(source < 0, -1 - source, source)
        return gather(x, where(source < size, source, 2 * size - 1 - source), axis)
    source = cells - cast(clip(distance, -size, size), INT32)
    y = gather(x, clip(source, 0, size - 1), axis)
    inside = logical_and(source >= 0, source < size)
    return where(inside, y, fill) if border_mode == "constant" else y


def _samples(x: Value, base_axis: int, axis: int) -> Shape:
    """The shape of the draws that move `axis`. The samples along a batch axis move together."""
    count = min(base_axis, axis)
    return x.shape[:count] + (1,) * (x.ndim - count)


def _cells(x: Value, axis: int, count: int) -> Value:
    require(x.shape[axis] < 2**30, f"cannot index an axis of size {x.shape[axis]}")
    return counting(count, axis, x.ndim)


@function("RandomErase", augments=True)
def random_erase(
    x: Value,
    *,
    prob: float = 0.5,
    area_ratios: tuple[float, ...] = (0.02, 0.4),
    aspect_ratios: tuple[float, ...] = (0.3, 3.3333),
    replacements: tuple[float, ...] = (0.0, 255.0),
    n: int = 1,
    share: bool = True,
    base_axis: int = 1,
    seed: int = -1,
    channel_last: bool = False,
    ste_fine_grained: bool = True,
    random: RandomStream,
) -> Value:
    """Fill up to `n` random boxes of each image with uniform noise."""
    require(
        x.ndim - axis_of(x, base_axis, "base_axis") == 3,
        f"expected channels and 2 spatial axes from base_axis {base_axis}, found shape {x.shape}",
    )
    require(0 <= prob <= 1, f"prob must be from 0 to 1, found {prob}")
    require(1 <= n <= MAX_ERASURES, f"n must be from 1 to {MAX_ERASURES}, found {n}")
    ranges = {
        "area_ratios": area_ratios,
        "aspect_ratios": aspect_ratios,
        "replacements": replacements,
    }
    require_finite(**ranges)
    for name, bounds in ranges.items():
        require(len(bounds) == 2, f"{name} must be (low, high), found {bounds}")
    require(
        min(area_ratios) >= 0 and min(aspect_ratios) > 0,
        f"expected positive ratios, found area_ratios {area_ratios} and aspect_ratios "
        f"{aspect_ratios}",
    )
    *batch, channels, height, width = (move_axis(x, -1, -3) if channel_last else x).shape
    planes = (*batch, 1 if share else channels)

    def draw(name: str, bounds: Sequence[float], shape: Shape = (*planes, n, 1)) -> Value:
        low, high = bounds
        return low + random.branch(name).uniform(shape, x.dtype, seed) * (high - low)

    def covered(name: str, extent: Value, size: int) -> Value:
        """1 at the cells of one axis that each box covers."""
        extent = minimum(floor(extent), size)
        start = floor(draw(name, (0, 1)) * (size - extent + 1))
        cells = counting(size, x.ndim - 1, x.ndim, x.dtype)
        return cast(logical_and(cells >= start, cells <= start + extent), x.dtype)

    area, aspect = draw("area", area_ratios) * (height * width), draw("aspect", aspect_ratios)
    rows = where(draw("made", (0, 1)) < prob, covered("top", sqrt(area * aspect), height), 0)
    columns = covered("left", sqrt(area / aspect), width)
    *outer, box, row, column = range(x.ndim + 1)
    hits = contract(rows, [*outer, box, row], columns, [*outer, box, column], [*outer, row, column])
    erased = (move_axis(hits, -3, -1) if channel_last else hits) > 0
    y = where(erased, draw("noise", replacements, x.shape), x)
    return y if ste_fine_grained else with_gradient(y, [x], lambda dy, y, x: [dy])


@function("ImageAugmentation", augments=True)
def image_augmentation(
    x: Value,
    *,
    shape: Shape = INPUT_SHAPE,
    pad: Shape = (0, 0),
    min_scale: float = 1.0,
    max_scale: float = 1.0,
    angle: float = 0.0,
    aspect_ratio: float = 1.0,
    distortion: float = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: float = 0.0,
    brightness_each: bool = False,
    contrast: float = 1.0,
    contrast_center: float = 0.0,
    contrast_each: bool = False,
    noise: float = 0.0,
    seed: int = -1,
    random: RandomStream,
    declared: Sequence[Shape] = (),
) -> Value:
    """Scale, crop, distort, rotate and flip each image at random, then vary its tone."""
    require_positive(
        min_scale=min_scale, max_scale=max_scale, aspect_ratio=aspect_ratio, contrast=contrast
    )
    require_finite(angle=angle, distortion=distortion, noise=noise)
    require_finite(brightness=brightness, contrast_center=contrast_center)
    per_axis(pad, 2, "pad", 0)
    result = _result_shape(x, following_batch(shape, x, declared) if x.ndim > 3 else shape)
    images, restore = as_images(reshape(x, (1, *x.shape)), 2, channel_last=False)
    count, channels = images.shape[0], images.shape[-1]

    def uniform(name: str, low: float, high: float, last: Shape = ()) -> Value:
        return low + random.branch(name).uniform((count, 1, 1, *last), x.dtype, seed) * (high - low)

    scale = exp(uniform("scale", math.log(min_scale), math.log(max_scale)))
    stretch = exp(uniform("aspect", -0.5, 0.5) * math.log(aspect_ratio))
    scales = (scale / stretch, scale * stretch)
    down, across = _from_centre(result[-2:], exp(uniform("lens", -distortion, distortion)) - 1)
    down, across, turn = down / scales[0], across / scales[1], uniform("angle", -angle, angle)
    moves = (across * sin(turn) + down * cos(turn), across * cos(turn) - down * sin(turn))
    coordinates = []
    for axis, (move, flips) in enumerate(zip(moves, (flip_ud, flip_lr), strict=True)):
        if flips:
            move = where(uniform(f"flip {axis}", 0, 1) < 0.5, -move, move)
        span = (x.shape[axis - 2] + 2 * pad[axis]) * scales[axis]
        centre = _centre(uniform(f"crop {axis}", 0, 1), span, result[axis - 2]) / scales[axis]
        coordinates.append(centre - pad[axis] + move)
    y = sample_linear(images, counting(count, 0, 3), coordinates, "edge")

    if brightness:
        draws = channels if brightness_each else 1
        y = y + uniform("brightness", -brightness, brightness, (draws,))
    if contrast != 1:
        power = uniform("contrast", -1, 1, (channels if contrast_each else 1,))
        y = (y - contrast_center) * exp(power * math.log(contrast)) + contrast_center
    if noise:
        y = y + uniform("sigma", 0, noise, (1,)) * random.normal(y.shape, x.dtype, seed)
    return stop_gradient(reshape(restore(y), result))


def _result_shape(x: Value, shape: Shape) -> Shape:
    require(x.ndim >= 2, f"expected images with a height and a width, found shape {x.shape}")
    result = x.shape[: x.ndim - len(shape)] + shape
    require(
        len(shape) <= x.ndim and result[:-2] == x.shape[:-2] and all(n >= 1 for n in result),
        f"shape may change only the height and width of shape {x.shape}, found {shape}",
    )
    return result


def _centre(share: Value, span: Value, count: int) -> Value:
    """The middle of `count` cells that lie `share` of the way through `span`."""
    return share * (span - count) + (count - 1) / 2


def _from_centre(size: Shape, distortion: Value) -> list[Value]:
    """How far down and across from the output's centre each cell lies, seen through the lens."""
    offsets = [counting(n, 1 + i, 3, distortion.dtype) - n / 2 for i, n in enumerate(size)]
    down, across = (offset * (2 / n) for offset, n in zip(offsets, size, strict=True))
    factor = (1 + distortion * (down * down + across * across)) / (1 + distortion)
    return [offset * factor + 0.5 for offset in offsets]
