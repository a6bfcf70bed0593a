"""Decoding images, and fitting them to a network's input."""

import math
import struct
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
from nnrt.base.limits import PIXELS
from nnrt.base.lookalikes import HEAD, refuse_lookalike
from nnrt.data.dicom import is_dicom, read_dicom

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".dcm")
Resize = Literal["crop", "pad", "stretch", "none"]

TURNED = "turned upright"
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MODE_NAMES = {"L": "grey", "LA": "grey with alpha", "1": "1-bit", "P": "palette"}
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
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
    resize: Resize = "crop"

    def __post_init__(self) -> None:
        require(
            self.resize in ("crop", "pad", "stretch", "none"),
            f"resize must be crop, pad, stretch or none, found {self.resize!r}",
        )
        numbers = np.hstack([self.scale, self.mean, self.std])
        require(np.isfinite(numbers).all(), "scale, mean and std must be finite")
        require(np.all(self.std), "std must not be 0")

    def applied(self, pixels: Array, channel_last: bool) -> Array:
        """`pixels` has one image on its last three axes, or many."""
        pixels = pixels if channel_last else np.moveaxis(pixels, -3, -1)
        channels = pixels.shape[-1]
        if self.bgr and channels >= 3:
            pixels = pixels[..., [2, 1, 0, *range(3, channels)]]
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            require(
                np.size(numbers) in (1, channels),
                f"{name} must be 1 or {channels} numbers, found {np.size(numbers)}",
            )
        scaled = (pixels * np.float64(self.scale) - self.mean) / self.std
        ordered = scaled if channel_last else np.moveaxis(scaled, -1, -3)
        with np.errstate(over="ignore"):
            return np.asarray(ordered, np.float32, order="C")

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


class Layout(NamedTuple):
    channels: int
    height: int
    width: int
    channel_last: bool = False


def decode(file: BinaryIO) -> Image.Image:
    with opened(file) as image:
        image.load()
    return image


@contextmanager
def opened(file: BinaryIO) -> Iterator[Image.Image]:
    """An image of which only the header has been read."""
    head = file.read(HEAD)
    file.seek(0)
    if is_dicom(head):
        yield Image.fromarray(read_dicom(file))
        return
    if (PIXELS.chosen() or 0) > (Image.MAX_IMAGE_PIXELS or math.inf):
        Image.MAX_IMAGE_PIXELS = PIXELS.most  # Pillow has one limit for the whole process
    try:
        with (
            _FILTERS,
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(file, formats=_FORMATS)
        PIXELS.check(image.width * image.height, "the image has")
        yield image
    except UnidentifiedImageError as error:
        refuse_lookalike(head)
        raise NnrtError(f"expected an image ({', '.join(_FORMATS)}), found other data") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        limit = PIXELS._replace(default=Image.MAX_IMAGE_PIXELS or 0)
        raise limit.refusal("the image is") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise NnrtError(f"the image is damaged: {error}") from error


def is_upright(image: Image.Image) -> bool:
    try:
        return image.getexif().get(_ORIENTATION_TAG) not in _TURNS
    except (OSError, ValueError, SyntaxError, struct.error):  # the pixels are sound all the same
        return True


def upright(image: Image.Image) -> Image.Image:
    """The same object if it needs no turning."""
    if is_upright(image):
        return image
    # Not `exif_transpose`, which also rewrites the other tags and fails on odd ones.
    return image.transpose(_TURNS[int(image.getexif()[_ORIENTATION_TAG])])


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
        image = _converted(image, mode)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def fit(image: Image.Image, shape: Shape, settings: ImageSettings) -> Fitted:
    """Convert, resize and scale `image` to one sample of `shape`."""
    turned = upright(image)
    if (layout := layout_of(shape, turned.size)) is None:
        raise NnrtError(
            f"a {turned.width}x{turned.height} image does not fit an input of shape {shape}"
        )
    pixels, changes = conformed(turned, layout, settings.resize)
    if len(shape) > 1:
        start = int(len(shape) == 3 and not layout.channel_last)
        shape = (*shape[:start], *pixels.shape[1:], *shape[start + 2 :])
    ordered = pixels.transpose(1, 2, 0) if layout.channel_last else pixels
    scaled = settings.applied(ordered / levels_per_step(pixels), layout.channel_last)
    return Fitted(scaled.reshape(shape), [TURNED] * (turned is not image) + changes)


def levels_per_step(pixels: Array) -> int:
    """What takes pixels of their own depth to the range from 0 to 255."""
    return 257 if pixels.dtype == np.uint16 else 1


def conformed(image: Image.Image, layout: Layout, resize: Resize, smooth: bool = True) -> Fitted:
    """As `as_stored`, with the channels and size of `layout`. `smooth` mixes neighbours."""
    changes = []
    if image.mode != (mode := _MODES[layout.channels]):
        changes.append(f"converted from {_mode_name(image.mode)} to {_mode_name(mode)}")
    is_deep, is_float = image.mode.startswith(("I", "F")), image.mode == "F"
    # Pillow would clip deep images to 8 bits.
    image = Image.fromarray(np.asarray(image, np.float32)) if is_deep else _converted(image, mode)
    size = layout.width, layout.height
    if resize != "none" and image.size != size:
        PIXELS.check(math.prod(size), "the input has")
        changes.append(
            f"resized from {image.width}x{image.height} to {size[0]}x{size[1]} ({resize})"
        )
        method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
        image = _resized(image, size, resize, method)
    if not is_deep:
        return Fitted(as_stored(image), changes)
    grey = np.asarray(image)
    grey = grey if is_float else grey.round().clip(0, 2**16 - 1).astype(np.uint16)
    opaque = np.full_like(grey, 255 * levels_per_step(grey))
    return Fitted(np.stack([opaque if band == "A" else grey for band in mode]), changes)


def layout_of(shape: Shape, size: tuple[int, int]) -> Layout | None:
    """How a sample of `shape` holds an image. A flat one takes the image's own `size`."""
    match shape:
        case (channels, height, width) if channels in _MODES:
            return Layout(channels, height, width)
        case (height, width, channels) if channels in _MODES:
            return Layout(channels, height, width, channel_last=True)
        case (height, width):
            return Layout(1, height, width)
        case (length,) if length / math.prod(size) in _MODES:
            return Layout(length // math.prod(size), size[1], size[0])
    return None


def _converted(image: Image.Image, mode: str) -> Image.Image:
    try:
        return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)
    except ValueError as error:
        raise NnrtError(f"cannot convert {image.mode} to {mode}; save it as RGB") from error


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
    canvas.paste(
        image.resize((width, height), method), ((size[0] - width) // 2, (size[1] - height) // 2)
    )
    return canvas


def _mode_name(mode: str) -> str:
    return "16-bit grey" if mode.startswith("I") else _MODE_NAMES.get(mode, mode)
