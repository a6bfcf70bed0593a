"""ImageAugmentation: a random change of geometry and tone for each image."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import following_batch, per_axis, require_finite, require_positive
from nnrt.functions.defaults import INPUT_SHAPE
from nnrt.functions.image_sampling import counting, sample_linear
from nnrt.functions.registry import function
from nnrt.functions.sliding import as_images
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cos, exp, sin, where
from nnrt.graph.random import RandomStream
from nnrt.graph.views import reshape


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
        y = y + uniform(
            "brightness", -brightness, brightness, (channels if brightness_each else 1,)
        )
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
        len(shape) <= x.ndim and result[:-2] == x.shape[:-2] and min(result) >= 1,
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
