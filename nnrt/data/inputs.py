"""A file as the rows of one input of a network."""

import math
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape, as_float32
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import PathLike
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.arrays import TEXT_EXTENSIONS, read_matrix, read_numpy, same_but_for_ones
from nnrt.data.cell_files import FILE_EXTENSIONS, NUMBER_EXTENSIONS
from nnrt.data.columns import fits
from nnrt.data.encoding import Encoding
from nnrt.data.fitting import layout_of
from nnrt.data.images import IMAGE_EXTENSIONS
from nnrt.data.listing import files_below, tell_of_unread
from nnrt.data.raw_rows import samples_in
from nnrt.data.records import MissingColumnsError
from nnrt.data.sample_reader import Reading, SampleReader
from nnrt.data.text import CsvStyle

# Text in a folder of samples is more often a note than one of them.
_IN_FOLDERS = (*(extension for extension in FILE_EXTENSIONS if extension != ".txt"), ".bin")
_SIGNATURES = {b"\x93NUMPY": ".npy", b"PK\x03\x04": ".npz", b"WAVE": ".wav"}


def read_batch(source: PathLike | bytes, name: str, shape: Shape, reading: Reading) -> Array:
    """`shape` is that of input `name`. A file that holds a single sample gains the batch axis."""
    reader = SampleReader(name, reading)
    if isinstance(source, bytes | bytearray | memoryview):
        head = bytes(source[:16])
        extension = next((e for signature, e in _SIGNATURES.items() if signature in head), "")
        extension = extension or ".csv" * bool(reading.encoding_of(name))
        return _read(bytes(source), extension, "the picture", name, shape, reader)
    path = Path(source)
    with located(path):
        return _read(path.read_bytes(), path.suffix.lower(), str(path), name, shape, reader)


def files_in(folder: Path) -> list[Path]:
    """The input files below `folder`, by name. Any others are named in a warning."""
    every = files_below(folder)
    found = [path for path in every if path.suffix.lower() in _IN_FOLDERS]
    require(found, f"{folder}: expected files ending in {', '.join(_IN_FOLDERS)}; found none")
    # A folder of pictures often holds its own list of them.
    found = [path for path in found if path.suffix.lower() in IMAGE_EXTENSIONS] or found
    tell_of_unread(folder, every, found)
    return found


def _read(
    content: bytes, extension: str, path: str, name: str, shape: Shape, reader: SampleReader
) -> Array:
    each = shape[1:]
    if extension == ".bin":
        refuse_lookalike(content)
        size = 4 * math.prod(each)
        require(
            content and len(content) % size == 0,
            f"input {name!r}: expected float32 rows of {size} bytes, found {len(content)} bytes",
        )
        rows = np.frombuffer(content, "<f4").reshape((-1, *each) if shape else ())
        return reader.numbers(rows).values
    if extension == ".wav" and name in reader.reading.recipes:
        clips = reader.clips(content)
        return np.concatenate([_with_rows(x, name, shape, reader.reading, True) for x in clips])
    if extension in TEXT_EXTENSIONS and (encoding := reader.reading.encoding_of(name)):
        samples = _table(content, encoding, reader.reading.style)
        if fits(samples.shape[1:], each):
            samples = samples.reshape(-1, *each)
        return _with_rows(reader.numbers(samples).values, name, shape, reader.reading)
    if extension == ".npz":
        arrays = read_numpy(content)
        require(
            name in arrays or len(arrays) == 1,
            f"expected an array {name!r}, found {listing(arrays)}",
        )
        sample = reader.numbers(arrays[name if name in arrays else next(iter(arrays))])
    else:
        sample = reader.content(content, extension, path, each)
    if extension not in NUMBER_EXTENSIONS:
        return _as_row(sample.scaled(sample.values), each)
    return _with_rows(sample.values, name, shape, reader.reading, extension == ".wav")


def _table(content: bytes, encoding: Encoding, style: CsvStyle) -> Array:
    """Columns are found by name. A file with no header has the network's numbers in their order."""
    try:
        return samples_in(content, encoding, style)
    except MissingColumnsError as refusal:
        try:
            matrix = read_matrix(content, style)
        except NnrtError:
            raise refusal from None
    is_one = fits(matrix.shape, encoding.shape)
    require(
        is_one or matrix.shape[1:] == encoding.shape,
        f"expected a header with {listing(x.name for x in encoding.inputs)}, or else numbers of "
        f"shape {encoding.shape}; found shape {matrix.shape}",
    )
    return matrix.reshape(-1, *encoding.shape)


def as_batch(array: Array, name: str, shape: Shape, reading: Reading) -> Array:
    """As `read_batch`, for an array from a file that has been read."""
    return _with_rows(SampleReader(name, reading).numbers(array).values, name, shape, reading)


def _with_rows(
    array: Array, name: str, shape: Shape, reading: Reading, is_sound: bool = False
) -> Array:
    each = shape[1:]
    array = as_float32(array) if array.dtype.kind == "f" and name not in reading.wide else array
    if free := reading.free_axes.get(name):
        if array.ndim == len(shape) and not is_sound:
            return array
        if len(free) == 1 and math.prod(shape[1:]) == shape[free[0]] and array.size in array.shape:
            return array.reshape([-1 if axis in free else 1 for axis in range(len(shape))])
        if array.ndim == len(each):
            return array[None]
    if same_but_for_ones(array.shape, each):
        return array.reshape((1, *each) if shape else ())
    if array.size and same_but_for_ones(array.shape[1:], each):
        return array.reshape(-1, *each)
    return array  # the executor knows which other shapes can run


def _as_row(picture: Array, shape: Shape) -> Array:
    """A picture that was not resized keeps its own size."""
    if fits(picture.shape, shape):
        return picture.reshape(1, *shape)
    height, width = picture.shape[1:]
    require(
        len(shape) > 1 and layout_of(shape, (width, height)),
        f"a {width}x{height} image does not fit an input of shape {shape}",
    )
    return picture if len(shape) == 2 else picture[None]
