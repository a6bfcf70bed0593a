"""Reading, resizing and saving pictures, with the results that nnabla gets from Pillow.

A picture is (height, width) or (height, width, channels), but a `size` is (width, height).
"""

import io
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from nnrt.base.arrays import Array
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils import _files
from nnrt.nnabla.utils._checks import reading, require_choice
from nnrt.nnabla.utils.image_utils import backend_events as backend_events
from nnrt.nnabla.utils.image_utils.backend_events.common import (
    rescale_pixel_intensity as rescale_pixel_intensity,
)

if TYPE_CHECKING:
    from PIL import Image

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def get_backend() -> str:
    return "PilBackend"


def get_available_backends() -> list[str]:
    return [get_backend()]


def set_backend(backend: str | None) -> None:
    """nnabla's other back ends resize differently, so they are refused."""
    require_choice("backend", backend or get_backend(), get_available_backends())


def minmax_auto_scale(img: Array, as_uint16: bool) -> Array:
    """Stretch the values over all levels of 8 or 16 bits."""
    levels = np.iinfo(np.uint16 if as_uint16 else np.uint8)
    return rescale_pixel_intensity(img, img.min(), img.max(), 0, levels.max, levels.dtype)


def imread(
    path: _files.File,
    grayscale: bool = False,
    size: Sequence[int] | None = None,
    interpolate: str = "bilinear",
    channel_first: bool = False,
    as_uint16: bool = False,
    num_channels: int = -1,
    *,
    return_palette_indices: bool = False,
) -> Array:
    """`num_channels` of -1 keeps the file's channels, and 0 gives a grey picture with two axes.

    Pixels are uint8, or uint16 from a grey file of 16 bits.
    """
    from nnrt.data import images, png

    require_choice("num_channels", num_channels, (-1, 0, 1, 3, 4))
    if num_channels in (0, 1) and not grayscale:
        raise UsageError(f"`num_channels={num_channels}` needs `grayscale=True`")
    content = _files.content_of(path)
    with reading(_files.name_of(path)):
        is_unchanged = num_channels == -1 and not grayscale
        if is_unchanged and (plain := png.read_plain_png(content)) is not None:
            pixels = np.array(plain[0] if len(plain) == 1 else plain.transpose(1, 2, 0))
        else:
            image = images.decode(io.BytesIO(content))
            pixels = _pixels_of(image, grayscale, num_channels, return_palette_indices)
        if as_uint16 and pixels.dtype != np.uint16:
            raise UsageError("`as_uint16=True` reads only grey pictures of 16 bits; leave it out")
    if size is not None:
        pixels = imresize(pixels, size, interpolate)
    return np.moveaxis(pixels, 2, 0) if channel_first and pixels.ndim == 3 else pixels


def _pixels_of(image: "Image.Image", grayscale: bool, channels: int, keeps_indices: bool) -> Array:
    from nnrt.data import images

    if images.is_deep(image):
        pixels = images.as_stored(image)[0]
        if pixels.dtype != np.uint16:
            raise UsageError("expected pixels of 8 or 16 bits, found floats or deeper ones")
    else:
        if grayscale or channels > 0:
            mode = "L" if grayscale else images.MODES[channels]
        elif image.mode in images.MODES.values() or (image.mode == "P" and keeps_indices):
            mode = image.mode
        else:
            mode = "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"
        pixels = np.array(image if image.mode == mode else images.converted(image, mode))
    if pixels.ndim == 2 and channels > 0:
        pixels = np.dstack([pixels] * channels)
        pixels[..., 3:] = np.iinfo(pixels.dtype).max
    return np.asarray(pixels)


def imsave(
    path: _files.File,
    img: Array,
    channel_first: bool = False,
    as_uint16: bool = False,
    auto_scale: bool = True,
) -> None:
    """Save uint8 pixels, or others from 0 to 1, in the format that the extension names."""
    from PIL import Image

    pixels = _channels_last(img, channel_first)
    if as_uint16 or pixels.dtype == np.uint16:
        raise UsageError("pictures are saved with 8 bits; give uint8 pixels and no `as_uint16`")
    if pixels.shape[2] not in (1, 2, 3, 4):
        raise UsageError(
            f"expected 1 to 4 channels, found {pixels.shape[2]} in shape {img.shape}; "
            "`channel_first` says where they are"
        )
    if pixels.dtype != np.uint8:
        if not auto_scale:
            raise UsageError(f"pixels of type {pixels.dtype} need `auto_scale=True`")
        if (outside := pixels[(pixels < 0) | (pixels > 1)]).size:
            raise UsageError(
                f"expected pixels of type {pixels.dtype} to be from 0 to 1, found {outside[0]}; "
                "clip them, or convert levels of 0 to 255 to uint8"
            )
        # NaN is black: a picture of a run that has diverged must not end that run.
        pixels = (np.nan_to_num(pixels.astype(np.float32)) * 255).astype(np.uint8)
    encoded = io.BytesIO()
    encoded.name = _files.name_of(path)  # from which Pillow chooses the format
    try:
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(encoded)
    except (ValueError, KeyError, OSError) as error:
        raise UsageError(f"cannot save {encoded.name!r}: {error}; .png always works") from error
    _files.write(path, encoded.getvalue())


def imresize(
    img: Array, size: Sequence[int], interpolate: str = "bilinear", channel_first: bool = False
) -> Array:
    """uint8 and uint16 keep their type, and all others become float32."""
    from PIL import Image

    pixels = _channels_last(img, channel_first)
    require_choice("interpolate", interpolate, _INTERPOLATIONS)
    if np.shape(size) != (2,):
        raise UsageError(f"`size` must be (width, height), found {size!r}")

    def resized(values: Array) -> Array:
        method = Image.Resampling[interpolate.upper()]
        return np.array(Image.fromarray(values).resize((size[0], size[1]), method))

    if pixels.dtype == np.uint8 and 2 <= pixels.shape[2] <= 4:
        result = resized(pixels)
    else:
        planes = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
        result = np.dstack([resized(plane) for plane in np.moveaxis(planes, 2, 0)])
        if pixels.dtype == np.uint16:
            result = result.clip(0, 2**16 - 1).astype(np.uint16)
    if img.ndim == 2:
        return result[..., 0]
    return np.moveaxis(result, 2, 0) if channel_first else result


def _channels_last(img: Array, channel_first: bool) -> Array:
    if not isinstance(img, np.ndarray) or img.ndim not in (2, 3):
        found = f"shape {img.shape}" if isinstance(img, np.ndarray) else type(img).__name__
        raise UsageError(f"expected a picture as a NumPy array of 2 or 3 axes, found {found}")
    if img.ndim == 2:
        return img[..., None]
    return np.moveaxis(img, 0, 2) if channel_first else img


imload, imwrite = imread, imsave
backend_manager = SimpleNamespace(
    get_backend=get_backend, get_available_backends=get_available_backends, set_backend=set_backend
)

__getattr__ = missing_names(__name__)
