"""Files that hold arrays of numbers: `.npy`, `.npz`, `.csv` and `.wav`."""

import io
import wave
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError, require
from nnrt.base.files import PathLike, atomic_write
from nnrt.data.text import DELIMITERS, Numbers, decode_text, rows_of


def read_numpy(file: BinaryIO) -> dict[str, Array]:
    """The arrays of an `.npz` by name, or that of an `.npy` under "". Nothing is unpickled."""
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, SyntaxError, TokenError) as error:
        raise NnrtError(
            "expected a NumPy file of numbers, found a truncated file, objects or other data"
        ) from error
    return {name: as_numbers(array, "the array") for name, array in arrays.items()}


def read_npy(file: BinaryIO) -> Array:
    arrays = read_numpy(file)
    require(len(arrays) == 1, f"expected one array, found {len(arrays)}")
    return next(iter(arrays.values()))


def read_matrix(file: BinaryIO) -> Array:
    """A CSV of numbers with no header, as (rows, columns)."""
    text = decode_text(file.read())
    delimiter = next((mark for mark in reversed(DELIMITERS) if mark in text), ",")
    numbers, matrix = Numbers(delimiter), list[Sequence[float | None]]()
    for line, cells in rows_of(io.StringIO(text, newline=""), delimiter):
        matrix.append(row := numbers.read_all(cells, line))
        if None in row:
            raise NnrtError(f"line {line}: expected a number, found {cells[row.index(None)]!r}")
        require(
            len(row) == len(matrix[0]),
            f"line {line}: expected {len(matrix[0])} numbers, found {len(row)}",
        )
    numbers.finish()
    require(matrix, "expected numbers, found an empty file")
    return np.array(matrix, np.float32)


def read_wav(file: BinaryIO) -> Array:
    """The raw samples, as (samples, channels)."""
    try:
        with wave.open(file, "rb") as sound:
            width, channels, count = sound.getsampwidth(), sound.getnchannels(), sound.getnframes()
            data = sound.readframes(count)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise NnrtError(f"expected a PCM WAV file, found other data ({error})") from error
    require(width in (1, 2, 4), f"expected 8, 16 or 32 bits a sample, found {8 * width}")
    require(len(data) == count * channels * width, "the WAV file is truncated")
    return np.frombuffer(data, "u1" if width == 1 else f"i{width}").reshape(count, channels)


ARRAY_READERS: dict[str, Callable[[BinaryIO], Array]] = {
    ".npy": read_npy,
    ".npz": read_npy,
    ".csv": read_matrix,
    ".wav": read_wav,
}


def same_but_for_ones(found: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Axes of size 1 cannot change what a sample means, so they may differ."""
    return [size for size in found if size != 1] == [size for size in expected if size != 1]


def write_npz(path: PathLike, arrays: Mapping[str, Array]) -> None:
    # Not `np.savez`: it takes names as keywords, and an output may be called "file".
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
