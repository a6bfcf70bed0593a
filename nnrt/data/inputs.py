"""A file as the rows of one input of a network."""

import io
import math
import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape, as_float32
from nnrt.base.errors import NnrtWarning, listing, located, require
from nnrt.base.files import PathLike
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.arrays import ARRAY_READERS, read_numpy, same_but_for_ones
from nnrt.data.images import IMAGE_EXTENSIONS, ImageSettings, decode, fit
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.data.wav import range_of

INPUT_EXTENSIONS = (*IMAGE_EXTENSIONS, *ARRAY_READERS, ".bin")
_SIGNATURES = {b"\x93NUMPY": ".npy", b"PK\x03\x04": ".npz", b"WAVE": ".wav"}


class Batch(NamedTuple):
    array: Array
    image_changes: list[str] | None = None  # None unless it came from an image


def read_batch(
    source: PathLike | bytes,
    name: str,
    shape: Shape,
    settings: ImageSettings,
    style: CsvStyle = ANY_STYLE,
) -> Batch:
    """`shape` is that of input `name`. A file that holds a single sample gains the batch axis."""
    if isinstance(source, bytes | bytearray | memoryview):
        head = bytes(source[:16])
        extension = next((e for signature, e in _SIGNATURES.items() if signature in head), "")
        return _read(io.BytesIO(source), extension, name, shape, settings, style)
    path = Path(source)
    with located(path), path.open("rb") as file:
        return _read(file, path.suffix.lower(), name, shape, settings, style)


def files_in(folder: Path) -> list[Path]:
    """The input files below `folder`, by name, without hidden ones."""
    with located(folder):
        found = sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in INPUT_EXTENSIONS
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
            and path.is_file()
        )
        require(found, f"expected files ending in {', '.join(INPUT_EXTENSIONS)}; found none")
    # A folder of pictures often holds its own list of them.
    return [path for path in found if path.suffix.lower() in IMAGE_EXTENSIONS] or found


def _read(
    file: BinaryIO,
    extension: str,
    name: str,
    shape: Shape,
    settings: ImageSettings,
    style: CsvStyle,
) -> Batch:
    sample = shape[1:]
    if extension == ".bin":
        content, size = file.read(), 4 * math.prod(sample)
        refuse_lookalike(content)
        require(
            content and len(content) % size == 0,
            f"input {name!r}: expected float32 rows of {size} bytes, found {len(content)} bytes",
        )
        return Batch(np.frombuffer(content, "<f4").reshape((-1, *sample) if shape else ()))
    if extension == ".npz":
        arrays = read_numpy(file)
        require(
            name in arrays or len(arrays) == 1,
            f"expected an array {name!r}, found {listing(arrays)}",
        )
        array = arrays[name if name in arrays else next(iter(arrays))]
    elif extension in ARRAY_READERS:
        array = ARRAY_READERS[extension](file, style)
        if extension == ".wav" and array.dtype != np.int16:
            warnings.warn(
                f"input {name!r} gets sound as it is stored, with {range_of(array)}. "
                "For a model that was trained on 16-bit sound, convert the file",
                NnrtWarning,
                stacklevel=2,
            )
    else:
        pixels, changes = fit(decode(file), sample, settings)
        return Batch(pixels[None], changes)

    if array.dtype.kind == "f":
        array = as_float32(array)
    if same_but_for_ones(array.shape, sample):
        return Batch(array.reshape((1, *sample) if shape else ()))
    if array.size and same_but_for_ones(array.shape[1:], sample):
        return Batch(array.reshape(-1, *sample))
    return Batch(array)  # the executor knows which other shapes can run
