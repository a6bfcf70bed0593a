"""Random changes to training pictures, which their masks and boxes follow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.data import boxes

Flip = Literal["horizontal", "vertical", "both"]

# The most, in either direction.
_SHIFT, _ZOOM, _DEGREES, _CONTRAST, _BRIGHTNESS = 0.1, 1.15, 10, 0.2, 0.1
_DRAWS, _DRAWS_PER_COUNT = 8, 4  # for a sample, and from a step of Philox's counter


class Picture(NamedTuple):
    shape: Shape  # of one, which the network may take flattened
    channel_last: bool
    is_input: bool


@dataclass(frozen=True)
class Augmenter:
    """A sample's changes follow from the seed and from how many samples came before it."""

    seed: int
    pictures: Mapping[str, Picture]
    boxes: Collection[str]
    moves: bool
    relights: bool
    flip: Flip | None
    smooth: bool  # whether an input's pixels are interpolated; a mask's never are

    def describe(self) -> str:
        changes = [f"shifted by up to {_SHIFT:.0%}", f"zoomed by up to {_ZOOM - 1:.0%}"]
        changes += [f"turned by up to {_DEGREES} degrees"] * (not self.boxes)
        changes *= self.moves
        changes += ["changed in brightness and contrast"] * self.relights
        return ", ".join(changes + [f"flipped ({self.flip})"] * bool(self.flip))

    def apply(self, batch: Mapping[str, Array], position: int) -> dict[str, Array]:
        """`position` counts the samples before this batch."""
        rows, result = len(batch[next(iter(self.pictures))]), dict(batch)
        bits = np.random.Philox(self.seed, counter=position * _DRAWS // _DRAWS_PER_COUNT)
        draws = np.random.Generator(bits).uniform(-1, 1, (rows, _DRAWS))
        shift, zoom, angle, mirror, light = np.split(draws, [2, 3, 4, 6], axis=1)
        may_flip = [self.flip in (axis, "both") for axis in ("horizontal", "vertical")]
        zoom = _ZOOM ** (zoom * self.moves) * np.where((mirror < 0) & may_flip, -1, 1)
        shift = shift * _SHIFT * self.moves
        # A box that is turned would have to grow.
        angle = np.radians(angle[:, 0] * _DEGREES) * (self.moves and not self.boxes)
        for name, (shape, channel_last, is_input) in self.pictures.items():
            stored = batch[name].reshape(rows, *shape)
            stored = np.moveaxis(stored, -1, -3) if channel_last else stored
            planes = stored.reshape(rows, -1, *stored.shape[-2:])
            if self.moves or self.flip:
                smooth = is_input and self.smooth and self.moves
                planes = _warped(planes, zoom, shift, angle, smooth, repeats_edge=not self.boxes)
            planes = _relit(planes, light) if is_input and self.relights else planes
            stored = planes.reshape(stored.shape).astype(stored.dtype, copy=False)
            stored = np.moveaxis(stored, -3, -1) if channel_last else stored
            result[name] = stored.reshape(batch[name].shape)
        for name in self.boxes if self.moves or self.flip else ():
            each = zip(batch[name].reshape(rows, -1, boxes.WIDTH), zoom, shift, strict=True)
            result[name] = np.stack([boxes.moved(*x) for x in each]).reshape(batch[name].shape)
        return result


def _warped(
    planes: Array, zoom: Array, shift: Array, angle: Array, smooth: bool, repeats_edge: bool
) -> Array:
    """What comes in from outside repeats the edge, or is the picture's mean colour."""
    height, width = planes.shape[-2:]
    across, down = np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2
    result = np.empty_like(planes)
    for row, picture in enumerate(planes):
        u = (across - shift[row, 0] * width).astype(np.float32)
        v = (down - shift[row, 1] * height).astype(np.float32)[:, None]
        cos, sin = float(np.cos(angle[row])), float(np.sin(angle[row]))
        x = (u * cos + v * sin) / float(zoom[row, 0]) + (width - 1) / 2
        y = (v * cos - u * sin) / float(zoom[row, 1]) + (height - 1) / 2
        result[row] = _sampled(picture, x.clip(0, width - 1), y.clip(0, height - 1), smooth)
        if not repeats_edge:  # which would draw an object out past its box
            is_outside = (x < -0.5) | (x > width - 0.5) | (y < -0.5) | (y > height - 0.5)
            result[row][:, is_outside] = picture.mean(axis=(1, 2))[:, None]
    return result


def _sampled(picture: Array, x: Array, y: Array, smooth: bool) -> Array:
    height, width = picture.shape[1:]
    cells = picture.reshape(len(picture), -1)
    if not smooth:
        nearest = y.round().astype(np.intp) * width + x.round().astype(np.intp)
        return np.asarray(cells.take(nearest, axis=1))
    (rightward, left), (downward, top) = np.modf(x), np.modf(y)
    corner = top.astype(np.intp) * width + left.astype(np.intp)
    right, below = left < width - 1, (top < height - 1) * width
    a, b, c, d = (cells.take(corner + step, axis=1) for step in (0, right, below, below + right))
    upper, lower = a + (b - a) * rightward, c + (d - c) * rightward
    return np.asarray(upper + (lower - upper) * downward)


def _relit(planes: Array, light: Array) -> Array:
    """Relative to each picture's own range, so that it suits any recipe."""
    contrast, brightness = light.astype(np.float32).T[..., None, None, None]
    low, high = (f(planes, axis=(1, 2, 3), keepdims=True) for f in (np.min, np.max))
    mean = planes.mean(axis=(1, 2, 3), keepdims=True)
    offset = mean + _BRIGHTNESS * brightness * (high - low)
    return np.asarray(((planes - mean) * (1 + _CONTRAST * contrast) + offset).clip(low, high))
