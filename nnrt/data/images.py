"""Decoding images."""

import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, import_extra, require
from nnrt.base.limits import PIXELS
from nnrt.base.lookalikes import HEAD, refuse_lookalike

IMAGE_EXTENSIONS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".dcm"),
)
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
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


def decode(file: BinaryIO) -> Image.Image:
    with opened(file) as image:
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            size = image.size
            image.seek(1)  # a smaller page is a preview
            require(image.size != size, "expected one picture, found a TIFF of several pages")
            image.seek(0)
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


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey, with more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def _has_grey_palette(image: Image.Image) -> bool:
    colours = np.reshape(image.getpalette() or (), (-1, 3))
    return bool((colours == colours[:, :1]).all())


def _dataset_mode(image: Image.Image) -> str:
    if is_deep(image) or image.mode in MODES.values():
        return image.mode
    if image.has_transparency_data:
        return "RGBA"
    return "L" if image.mode == "1" or (image.mode == "P" and _has_grey_palette(image)) else "RGB"


def channels_of(image: Image.Image) -> int:
    """As `as_stored` gives them."""
    return Image.getmodebands(_dataset_mode(image))


def as_stored(image: Image.Image) -> Array:
    """(channels, height, width) in the image's own depth, as a dataset gives it."""
    if image.mode.startswith("I"):
        grey = np.asarray(image)[None]
        return grey.astype(np.uint16 if 0 <= grey.min() <= grey.max() < 2**16 else np.float32)
    if image.mode != (mode := _dataset_mode(image)):
        image = converted(image, mode)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def as_mask(image: Image.Image) -> Image.Image:
    """In one channel, if that loses nothing. A palette of colours only shows class numbers."""
    if image.mode == "P":
        if _has_grey_palette(image):
            return converted(image, "L")
        return Image.fromarray(np.asarray(image))
    if image.mode in ("LA", "RGB", "RGBA"):
        pixels = np.asarray(converted(image, "RGBA"))
        if (pixels[..., :3] == pixels[..., :1]).all() and pixels[..., 3].min() == 255:
            return Image.fromarray(pixels[..., 0])
    return image


def levels_per_step(pixels: Array) -> int:
    """What takes pixels of their own depth to the range from 0 to 255."""
    return 257 if pixels.dtype == np.uint16 else 1


def converted(image: Image.Image, mode: str) -> Image.Image:
    try:
        return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)
    except ValueError as error:
        raise NnrtError(f"cannot convert {image.mode} to {mode}; save it as RGB") from error


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def read_dicom(file: BinaryIO) -> Array:
    """(height, width, 3), with the file's window mapped to 0 to 255."""
    pydicom = import_extra("pydicom", "dicom")
    try:
        return _windowed(pydicom.dcmread(file))
    except (NnrtError, MemoryError):
        raise
    except Exception as error:  # pydicom and its decoders share no base class
        raise NnrtError(
            f"expected a DICOM image, found one that cannot be read: {error}"
        ) from error


def _windowed(scan: Any) -> Array:
    def number(name: str, default: float) -> float:
        """Of several windows, the first."""
        return default if (value := scan.get(name)) is None else float(np.ravel(value)[0])

    frames = number("NumberOfFrames", 1)
    require(frames <= 1, f"expected one image, found {frames:g} frames")
    PIXELS.check(scan.Rows * scan.Columns, "the image has")
    values = scan.pixel_array * number("RescaleSlope", 1) + number("RescaleIntercept", 0)
    levels = 2**scan.BitsAllocated
    width = number("WindowWidth", levels)
    # nnabla's window, which is a little wider than the standard's.
    top = number("WindowCenter", levels / 2) + width / 2 - 0.5
    span = max(1, width + 0.5)
    require(np.isfinite(values).all() and np.isfinite(top), "expected finite values and window")
    pixels = ((values - (top - span)) * (255 / span)).clip(0, 255).astype(np.uint8)
    if scan.PhotometricInterpretation == "MONOCHROME1":
        pixels = 255 - pixels
    return np.asarray(np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels)
