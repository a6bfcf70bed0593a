"""Decoding images, and fitting them to a network's input."""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, require

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MODE_NAMES = {"L": "grey", "LA": "grey with alpha", "1": "1-bit", "P": "palette"}
_ORIENTATION_TAG = 0x0112
_FILTERS = threading.Lock()  # warning filters belong to the whole process


def default_scale(no_image_normalization: bool) -> float:
    return 1.0 if no_image_normalization else 1 / 255


@dataclass(frozen=True)
class ImageSettings:
    """Pixels from 0 to 255 become (pixel * scale - mean) / std, in the network's channel order."""

    scale: float
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    bgr: bool = False
    resize: Literal["crop", "pad", "stretch", "none"] = "crop"

    def __post_init__(self) -> None:
        require(
            self.resize in ("crop", "pad", "stretch", "none"),
            f"resize must be crop, pad, stretch or none, found {self.resize!r}",
        )
        numbers = np.hstack([self.scale, self.mean, self.std])
        require(np.isfinite(numbers).all(), "scale, mean and std must be finite")
        require(np.all(self.std), "std must not be 0")

    def __str__(self) -> str:
        def listed(numbers: float | Sequence[float]) -> str:
            return ",".join(f"{number:g}" for number in np.atleast_1d(numbers))

        scale = "1/255" if math.isclose(self.scale, 1 / 255) else f"{self.scale:g}"
        order = "BGR" if self.bgr else "RGB"
        return (
            f"scale {scale}, mean {listed(self.mean)}, std {listed(self.std)}, colour order {order}"
        )


class Fitted(NamedTuple):
    array: Array
    changes: list[str]  # what was done to make it fit


def decode(file: BinaryIO) -> Image.Image:
    with opened(file) as image:
        image.load()
    return image


@contextmanager
def opened(file: BinaryIO) -> Iterator[Image.Image]:
    """An image of which only the header has been read."""
    try:
        with (
            _FILTERS,
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(file, formats=_FORMATS)
        yield image
    except UnidentifiedImageError as error:
        raise NnrtError(f"expected an image ({', '.join(_FORMATS)}), found other data") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise NnrtError(
            f"the image is past the limit of {Image.MAX_IMAGE_PIXELS} pixels"
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise NnrtError(f"the image is damaged: {error}") from error


def is_upright(image: Image.Image) -> bool:
    return bool(image.getexif().get(_ORIENTATION_TAG, 1) == 1)


def _dataset_mode(image: Image.Image) -> str:
    if image.mode.startswith("I") or image.mode in (*_MODES.values(), "F"):
        return image.mode
    return "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"


def channels_of(image: Image.Image) -> int:
    """As `as_stored` gives them."""
    return Image.getmodebands(_dataset_mode(image))


def as_stored(image: Image.Image) -> Array:
    """(channels, height, width) in the image's own depth, as a dataset gives it."""
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)[None]
    if image.mode != (mode := _dataset_mode(image)):
        image = image.convert(mode)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def fit(image: Image.Image, shape: Shape, settings: ImageSettings) -> Fitted:
    """Convert, resize and scale `image` to one sample of `shape`."""
    changes = []
    if not is_upright(image):
        image = ImageOps.exif_transpose(image) or image
        changes.append("turned upright")
    channels, height, width, channel_last = _layout(shape, image)
    if image.mode != (mode := _MODES[channels]):
        changes.append(f"converted from {_mode_name(image.mode)} to {_mode_name(mode)}")
    deep = image.mode.startswith(("I", "F"))
    if deep:  # Pillow would clip these to 8 bits
        image = Image.fromarray(np.asarray(image, np.float32) / (1 if image.mode == "F" else 257))
    else:
        image = image.convert("RGBA").convert(mode) if image.mode == "P" else image.convert(mode)
    if settings.resize == "none":
        if len(shape) > 1:
            start = int(len(shape) == 3 and not channel_last)
            shape = (*shape[:start], image.height, image.width, *shape[start + 2 :])
    elif image.size != (width, height):
        changes.append(
            f"resized from {image.width}x{image.height} to {width}x{height} ({settings.resize})"
        )
        image = _resized(image, (width, height), settings.resize)

    pixels = np.atleast_3d(np.asarray(image, np.float64))
    if deep:
        pixels = np.dstack([np.full_like(pixels, 255) if band == "A" else pixels for band in mode])
    if settings.bgr and channels >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, channels)]]
    for name, numbers in (("mean", settings.mean), ("std", settings.std)):
        require(
            np.size(numbers) in (1, channels),
            f"{name} must be 1 or {channels} numbers, found {np.size(numbers)}",
        )
    pixels = (pixels * settings.scale - settings.mean) / settings.std
    ordered = pixels if channel_last else pixels.transpose(2, 0, 1)
    return Fitted(ordered.astype(np.float32, order="C").reshape(shape), changes)


def _layout(shape: Shape, image: Image.Image) -> tuple[int, int, int, bool]:
    """Channels, height, width, and whether the channels come last."""
    match shape:
        case (channels, height, width) if channels in _MODES:
            return channels, height, width, False
        case (height, width, channels) if channels in _MODES:
            return channels, height, width, True
        case (height, width):
            return 1, height, width, False
        case (size,) if size / (image.width * image.height) in _MODES:
            return size // (image.width * image.height), image.height, image.width, False
    raise NnrtError(f"a {image.width}x{image.height} image does not fit an input of shape {shape}")


def _resized(image: Image.Image, size: tuple[int, int], how: str) -> Image.Image:
    method = Image.Resampling.BILINEAR
    if how == "crop":
        return ImageOps.fit(image, size, method)
    if how == "stretch":
        return image.resize(size, method)
    ratio = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * ratio)) for side in image.size)
    canvas = Image.new(image.mode, size)
    canvas.paste(
        image.resize((width, height), method), ((size[0] - width) // 2, (size[1] - height) // 2)
    )
    return canvas


def _mode_name(mode: str) -> str:
    return "16-bit grey" if mode.startswith("I") else _MODE_NAMES.get(mode, mode)
