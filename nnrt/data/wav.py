"""WAV files. The standard library reads neither float samples nor, before 3.12, 24-bit headers."""

import struct
import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.limits import check_memory
from nnrt.base.lookalikes import refuse_lookalike

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHI4xH")  # the kind of sample, channels, rate and bytes in a frame
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SUBFORMAT = slice(24, 26)
_TYPES = {
    (_PCM, 1): "u1",
    (_PCM, 2): "<i2",
    (_PCM, 3): "<i4",
    (_PCM, 4): "<i4",
    (_FLOAT, 4): "<f4",
    (_FLOAT, 8): "<f8",
}
_LOUDEST_FLOAT = 256  # recorders have some headroom above 1, but not 48 dB
_TO_THE_END = (2**32 - 1, 2**31 - 1)  # the size that a recorder gives when it writes to a pipe


def read_wav(content: bytes) -> tuple[Array, int]:
    """(samples, channels) in the range of 16 bits, whatever the file's depth, and the rate."""
    samples, rate = stored_samples(content)
    if samples.itemsize == 1:
        return (samples.astype(np.int16) - 128) * 256, rate
    if samples.dtype.kind == "f":
        peak = np.abs(samples[np.isfinite(samples)]).max(initial=0)
        require(
            peak <= _LOUDEST_FLOAT,
            f"expected float samples from -1 to 1, found {peak:,.0f}; scale them to that range, or "
            "save them as integers",
        )
    if samples.itemsize > 2:
        scale = 2.0**15 if samples.dtype.kind == "f" else 2.0**-16
        with np.errstate(over="ignore", invalid="ignore"):
            samples = (samples * scale).astype(np.float32)
    return samples, rate


def stored_samples(content: bytes) -> tuple[Array, int]:
    """Likewise, in the file's own type. Samples of 24 bits fill the top of an int32."""
    refuse_lookalike(content)
    chunks = _chunks(content) if content[:4] + content[8:12] == b"RIFFWAVE" else {}
    header = chunks.get(b"fmt ", b"")
    require(
        len(header) >= _FORMAT.size and b"data" in chunks, "expected a WAV file, found other data"
    )
    kind, channels, rate, frame = _FORMAT.unpack_from(header)
    if kind == _EXTENSIBLE:
        kind = int.from_bytes(header[_SUBFORMAT], "little")
    width = frame // max(1, channels)
    require(
        (kind, width) in _TYPES and frame == width * channels,
        "expected PCM samples of 8 to 32 bits or float samples, found a compressed WAV file",
    )
    require(rate, "expected a WAV file with a sample rate, found a rate of 0")
    data = np.frombuffer(chunks[b"data"], np.uint8)
    require(len(data) % frame == 0, "the WAV file is truncated")
    if width == 3:
        data = np.pad(data.reshape(-1, 3), ((0, 0), (1, 0)))
    return data.view(_TYPES[kind, width]).reshape(-1, channels), rate


def _chunks(content: bytes) -> dict[bytes, bytes]:
    chunks: dict[bytes, bytes] = {}
    position = 12
    while position + _CHUNK.size <= len(content) and b"data" not in chunks:
        name, size = _CHUNK.unpack_from(content, position)
        position += _CHUNK.size
        chunks[name] = content[position : position + size]
        require(len(chunks[name]) == size or size in _TO_THE_END, "the WAV file is truncated")
        position += size + size % 2
    return chunks


def resampled(samples: Array, rate: int, wanted: int) -> Array:
    """Frequencies that the lower of the two rates cannot hold are dropped."""
    if rate == wanted or not len(samples):
        return samples
    count = max(1, round(len(samples) * wanted / rate))
    check_memory(32 * count * samples.shape[1])
    # With its mirror image behind it, the sound has no jump where it repeats.
    spectrum = np.fft.rfft(np.concatenate([samples, samples[::-1]]), axis=0)[:count]
    both = np.fft.irfft(spectrum, 2 * count, axis=0)
    return np.asarray(both[:count] * (count / len(samples)), np.float32)


def clips_of(samples: Array, shape: Sequence[int]) -> Array:
    """The sound in pieces of `shape`. The last is padded with silence, or dropped if brief."""
    length, channels = shape
    require(len(samples), "expected a sound, found no samples")
    if samples.shape[1] != channels:
        require(
            1 in (channels, samples.shape[1]),
            f"expected {channels} channels or 1, found {samples.shape[1]}",
        )
        samples = samples.mean(axis=1, keepdims=True, dtype=np.float32)
    count = max(1, (len(samples) + length // 2) // length)
    check_memory(4 * count * length * channels)
    clips = np.zeros((count * length, channels), samples.dtype)
    clips[: len(samples)] = samples[: len(clips)]
    return clips.reshape(count, length, channels)


def in_16_bits(samples: Array) -> Array:
    return np.asarray(samples.round().clip(-(2**15), 2**15 - 1), np.int16)


def write_wav(path: Path, samples: Array, rate: int) -> None:
    """`samples` has the shape and the range that `read_wav` gives."""
    with path.open("wb") as file, wave.open(file, "wb") as sound:
        sound.setparams((samples.shape[1], 2, rate, len(samples), "NONE", ""))
        sound.writeframes(in_16_bits(samples).tobytes())
