"""Giving a picture the channels and the size of a network's input."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require
from nnrt.base.limits import PIXELS
from nnrt.data.images import MODES, as_stored, converted, is_deep, levels_per_step
from nnrt.data.recipe import Background, Recipe, Resize

TURNED, CROPPED = "turned upright", "cut at the edges"
_MODE_NAMES = {"L": "grey", "LA": "grey with alpha", "1": "1-bit", "P": "palette"}
_LEAST_CONTRAST = 32  # of 255, below which a drawing is lost in its background


class Layout(NamedTuple):
    channels: int
    height: int
    width: int
    channel_last: bool = False


def layout_of(shape: Shape, size: tuple[int, int]) -> Layout | None:
    """How a sample of `shape` holds a picture. A flat one takes the picture's own `size`."""
    match shape:
        case (channels, height, width) if channels in MODES:
            return Layout(channels, height, width)
        case (height, width, channels) if channels in MODES:
            return Layout(channels, height, width, channel_last=True)
        case (height, width):
            return Layout(1, height, width)
        case (length,) if length / math.prod(size) in MODES:
            return Layout(length // math.prod(size), size[1], size[0])
    return None


def conformed(
    image: Image.Image, layout: Layout, recipe: Recipe, smooth: bool = True
) -> tuple[Array, list[str]]:
    """As `as_stored`, fitted to `layout`, and what was done to it. `smooth` mixes neighbours."""
    changes, resize, depth = [], recipe.resize or "crop", None
    if image.mode != (mode := MODES[layout.channels]):
        changes.append(f"converted from {_mode_name(image.mode)} to {_mode_name(mode)}")
    if is_deep(image):  # Pillow would clip it to 8 bits
        (grey,) = as_stored(image)
        image, depth = Image.fromarray(grey.astype(np.float32)), grey.dtype
    else:
        if image.has_transparency_data and not mode.endswith("A"):
            image = _flattened(image, recipe.background)
        image = converted(image, mode)
    size = layout.width, layout.height
    if resize != "none" and image.size != size:
        PIXELS.check(math.prod(size), "the input has")
        width, height = image.size
        changes.append(f"resized from {width}x{height} to {size[0]}x{size[1]} ({resize})")
        if resize == "crop" and width * size[1] != height * size[0]:
            changes.append(CROPPED)
        method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
        # Pillow would weigh the colours by the last band, which may be a depth or a mask.
        bands = image.split() if image.mode.endswith("A") else [image]
        parts = [_resized(band, size, resize, method) for band in bands]
        image = Image.merge(mode, parts) if parts[1:] else parts[0]
    if depth is None:
        return as_stored(image), changes
    grey = np.asarray(image)
    grey = grey if depth.kind == "f" else grey.round().clip(0, 2**16 - 1).astype(depth)
    opaque = np.full_like(grey, 255 * levels_per_step(grey))
    return np.stack([opaque if band == "A" else grey for band in mode]), changes


def _flattened(image: Image.Image, background: Background | None) -> Image.Image:
    """As a viewer shows it, which is on white unless the user says otherwise."""
    image = converted(image, "RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, background or "white"), image)
    if background is None and np.asarray(image)[..., 3].min() < 255 - _LEAST_CONTRAST:
        require(
            np.asarray(flat).min() < 255 - _LEAST_CONTRAST,
            "it is transparent, and nothing of it would show on white; give `background='black'`, "
            "or `background='white'` to take it as blank",
        )
    return flat


def _resized(
    image: Image.Image, size: tuple[int, int], how: Resize, method: Image.Resampling
) -> Image.Image:
    if how == "crop":
        return ImageOps.fit(image, size, method)
    if how == "stretch":
        return image.resize(size, method)
    ratio = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * ratio)) for side in image.size)
    canvas = Image.new(image.mode, size)
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    canvas.paste(image.resize((width, height), method), corner)
    return canvas


def _mode_name(mode: str) -> str:
    return "16-bit grey" if mode.startswith("I") else _MODE_NAMES.get(mode, mode)
