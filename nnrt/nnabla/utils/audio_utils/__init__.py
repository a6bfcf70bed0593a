"""Reading, resizing and saving sounds, which are (samples, channels)."""

import io
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from nnrt.base.arrays import Array, DType, limits
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils import _files
from nnrt.nnabla.utils._checks import reading, require_choice
from nnrt.nnabla.utils.audio_utils import common as common
from nnrt.nnabla.utils.audio_utils.common import rescale_intensity as rescale_intensity

_WAV_TYPES = ("uint8", "int16", "int32")
_RATE = 48000


def get_backend() -> str:
    """The name of nnabla's only back end. nnrt does its work without that package."""
    return "pydub"


def get_available_backends() -> list[str]:
    return [get_backend()]


def set_backend(backend: str) -> None:
    require_choice("backend", backend, get_available_backends())


def minmax_auto_scale(audio_arr: Array, out_datatype: DTypeLike) -> Array:
    """Stretch the samples over the whole range of `out_datatype`."""
    dtype: DType = np.dtype(out_datatype)
    if dtype.itemsize > 4 or dtype.kind not in "fiu":
        raise UsageError(f"`out_datatype` must be a number of at most 32 bits, found {dtype}")
    low, high = (np.finfo(dtype).min, np.finfo(dtype).max) if dtype.kind == "f" else limits(dtype)
    return rescale_intensity(audio_arr, audio_arr.min(), audio_arr.max(), low, high, dtype)


def auread(
    path: _files.File,
    channel_first: bool = False,
    raw_format_param: Mapping[str, int] | None = None,
) -> Array:
    """The samples of a WAV file as they are stored. Those of 24 bits fill the top of an int32.

    A `.raw` file needs `raw_format_param`, with its `sample_width` in bytes and its `channels`.
    """
    from nnrt.data.wav import stored_samples

    content = _files.content_of(path)
    with reading(_files.name_of(path)):
        is_raw = _files.extension_of(path) == ".raw" or (
            raw_format_param and content[:4] != b"RIFF"
        )
        samples = _raw(content, raw_format_param or {}) if is_raw else stored_samples(content)[0]
    return np.array(samples.T if channel_first else samples)


def _raw(content: bytes, layout: Mapping[str, int]) -> Array:
    width, channels = layout.get("sample_width"), layout.get("channels", 0)
    if width not in (1, 2, 4) or channels < 1 or len(content) % (width * channels):
        raise UsageError(
            "`raw_format_param` must have a `sample_width` of 1, 2 or 4 and a number of `channels` "
            f"that fit the file's {len(content):,} bytes, found {layout}"
        )
    return np.frombuffer(content, f"<i{width}").reshape(-1, channels)


def ausave(
    path: _files.File, audio_arr: Array, channel_first: bool = False, frame_rate: int = _RATE
) -> None:
    """Save whole-number samples as a WAV file."""
    samples = _samples_first(audio_arr, channel_first)
    require_choice("audio_arr.dtype", samples.dtype.name, _WAV_TYPES)
    if name := _files.name_of(path):
        if _files.extension_of(path) != ".wav":
            raise UsageError(f"sounds are saved as .wav files, found {name!r}")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    encoded = io.BytesIO()
    with wave.open(encoded, "wb") as file:
        file.setnchannels(samples.shape[1])
        file.setsampwidth(samples.itemsize)
        file.setframerate(frame_rate)
        file.writeframes(samples.astype(samples.dtype.name).tobytes())
    _files.write(path, encoded.getvalue())


def auresize(audio_arr: Array, size: Sequence[int], channel_first: bool = False) -> Array:
    """Interpolate linearly. `size` and the result are (samples, channels), whatever the input is.

    uint8 and int16 keep their type, and all others become float32.
    """
    samples = _samples_first(audio_arr, channel_first)
    if np.shape(size) != (2,) or min(size) < 1 or not samples.size:
        raise UsageError(f"cannot resize a sound of shape {samples.shape} to {size!r}")
    (old_count, old_channels), (count, channels) = samples.shape, size
    if channels != old_channels and 1 not in (channels, old_channels):
        raise UsageError(f"cannot mix {old_channels} channels into {channels}; one side must be 1")
    # nnabla resamples to a whole number of hertz, rounded up.
    places = np.arange(count) * (_RATE / (_RATE * count // old_count + 1))
    tracks = samples.T if channels == old_channels else [samples.mean(axis=1)] * channels
    resized = np.column_stack([np.interp(places, np.arange(old_count), each) for each in tracks])
    if samples.dtype in (np.uint8, np.int16):
        return np.asarray(resized.round(), samples.dtype)
    return resized.astype(np.float32)


def _samples_first(sound: Array, channel_first: bool) -> Array:
    if not isinstance(sound, np.ndarray) or sound.ndim != 2:
        found = f"shape {sound.shape}" if isinstance(sound, np.ndarray) else type(sound).__name__
        raise UsageError(f"expected a NumPy array of (samples, channels), found {found}")
    return sound.T if channel_first else sound


auload, auwrite = auread, ausave

__getattr__ = missing_names(__name__)
