"""nnabla's cache folders: chunks of rows as `.npy` or `.h5` files."""

import bisect
import filecmp
import io
import itertools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.folders import is_half_replaced
from nnrt.base.limits import check_growth, check_memory
from nnrt.base.npy import reading_npy
from nnrt.base.unpacking import offset_of, unpacked_size
from nnrt.data.cell_files import FILE_EXTENSIONS, CellFiles
from nnrt.data.columns import Column, DecodedColumn, Sample
from nnrt.data.images import IMAGE_EXTENSIONS
from nnrt.data.sample_reader import SampleReader
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget
from nnrt.data.text import CsvStyle, Row, lines_in, rows_of

INDEX, NAMES, ORIGINAL = "cache_index.csv", "cache_info.csv", "original.csv"
ORDER = "order.csv"
_PIXEL_TYPES = (np.uint8, np.uint16)


def is_cache(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in (INDEX, "cache_*.npy", "cache_*.h5"))


def is_made_from(folder: Path, csv: Path, style: CsvStyle) -> bool:
    """Whether the CSV, and the files that it names, are still what the cache was made from."""
    with located(folder):
        made = min(file.stat().st_mtime_ns for file in folder.glob("cache_*"))
        if (folder / ORIGINAL).is_file():
            is_same = filecmp.cmp(folder / ORIGINAL, csv, shallow=False)
        else:
            is_same = csv.stat().st_mtime_ns <= made
    if not is_same:
        return False
    files = CellFiles(csv.parent, "")
    cells = (cell for row in Sheet(csv, (), style).rows() for cell in row.cells)
    paths = (files.found(cell) for cell in cells if cell.lower().endswith(FILE_EXTENSIONS))
    # Copying over a file may keep an old time of writing, but not of the last change.
    statuses = (Path(path).stat() for path in paths if path)
    return all(max(x.st_mtime_ns, x.st_ctime_ns) <= made for x in statuses)


class _Block(NamedTuple):
    """The rows of one variable in one chunk."""

    shape: Shape
    dtype: DType
    offset: int | None  # in the file; None where only h5py can find the values


class Cache:
    def __init__(self, folder: Path) -> None:
        self.path = folder
        require(
            is_cache(folder),
            f"{folder}: expected a CSV file or a cache folder, found another folder; "
            "`nnrt dataset FOLDER -o DIR` makes CSVs from class folders",
        )
        require(
            not is_half_replaced(folder),
            f"{folder}: conv_dataset was stopped while it replaced this cache; run it again",
        )
        self._lock = threading.Lock()
        names = self._listed(NAMES)
        self._names = [row.cells[0] for row in names]
        files = [PureWindowsPath(row.cells[0]).name for row in self._listed(INDEX)]
        impossible = [name for name in files if "\0" in name]
        require(not impossible, f"{folder / INDEX}: no file can be called {listing(impossible)}")
        pattern = "cache_*.npy" if names else "cache_*.h5"
        self._files = files or sorted(path.name for path in folder.glob(pattern))
        require(self._files, f"{folder}: expected the chunks of a cache, found none")
        self._blocks = [self._survey(folder / name) for name in self._files]
        self.variables = list(self._blocks[0])
        self.widths = {name: math.prod(b.shape[1:]) for name, b in self._blocks[0].items()}
        self.counts: list[int] = []  # the rows of each chunk
        for name, blocks in zip(self._files, self._blocks, strict=True):
            sizes = {block.shape[0] for block in blocks.values()}
            require(
                len(sizes) == 1 and set(blocks) == set(self.variables),
                f"{folder / name}: expected as many rows for each of {listing(self.variables)}, "
                f"found { {variable: block.shape[0] for variable, block in blocks.items()} }",
            )
            self.counts.append(sizes.pop())
        self._starts = [0, *itertools.accumulate(self.counts)]
        require(len(self), f"{folder}: expected rows of samples, found none")

    def __len__(self) -> int:
        return self._starts[-1]

    def place(self, row: int) -> str:
        chunk, within = self._find(row)
        return f"{self.path / self._files[chunk]}, row {within}"

    def original_order(self) -> Array | None:
        """For each row of the copied CSV, its row here. None if the cache does not say."""
        cells = [row.cells[:2][-1] for row in self._listed(ORDER)]
        origins = [float(cell) if cell.isdecimal() else -1 for cell in cells]  # of any length
        complete = sorted(origins) == list(range(len(self)))
        return np.argsort(origins) if complete and (self.path / ORIGINAL).is_file() else None

    def files(self) -> Iterator[str]:
        return (str(self.path / name) for name in self._files)

    def column(self, name: str, reader: SampleReader, budget: Budget, source: str) -> Column:
        """`source` is a cell that the variable was read from, if that is known."""

        def sample(row: int) -> Sample:
            values = self._read(name, row)
            with located(self.place(row)):
                if source.lower().endswith(".wav"):
                    return reader.samples(values)
                if source.lower().endswith(IMAGE_EXTENSIONS):
                    values = _as_pixels(values)
                is_pixels = values.dtype in _PIXEL_TYPES
                return reader.pixels(values) if is_pixels else reader.numbers(values)

        return DecodedColumn(
            len(self), sample, lambda row: f"{self.place(row)}: variable {name!r}", budget
        )

    def _find(self, row: int) -> tuple[int, int]:
        chunk = bisect.bisect_right(self._starts, row) - 1
        return chunk, row - self._starts[chunk]

    def _listed(self, name: str) -> list[Row]:
        with located(path := self.path / name):
            return list(rows_of(lines_in(path.read_bytes()), ",")) if path.is_file() else []

    def _read(self, name: str, row: int) -> Array:
        chunk, within = self._find(row)
        path, (shape, dtype, offset) = self.path / self._files[chunk], self._blocks[chunk][name]
        with located(path):
            if offset is None:
                with self._lock, _opened_h5(path) as chunk_file:
                    return np.asarray(chunk_file[name][within])
            size = math.prod(shape[1:]) * dtype.itemsize
            with path.open("rb") as file:
                file.seek(offset + within * size)
                content = file.read(size)
            require(len(content) == size, "the chunk is truncated")
            return np.frombuffer(content, dtype).reshape(shape[1:])

    def _survey(self, path: Path) -> dict[str, _Block]:
        with located(path):
            blocks = _survey_h5(path) if path.suffix == ".h5" else self._survey_npy(path)
            require(blocks, f"expected variables, named in {NAMES} for .npy chunks; found none")
            for name, (shape, dtype, offset) in blocks.items():
                require(
                    dtype.kind in "fiub" and shape and min(shape) >= 0,
                    f"variable {name!r}: expected rows of numbers, found {dtype} of shape {shape}",
                )
                check_memory(math.prod(shape[1:]) * dtype.itemsize)
                end = 0 if offset is None else offset + math.prod(shape) * dtype.itemsize
                require(end <= path.stat().st_size, "the chunk is truncated")
        return blocks

    def _survey_npy(self, path: Path) -> dict[str, _Block]:
        """The arrays stand one after another in the file. Only their headers are read."""
        blocks, npy = {}, np.lib.format
        with path.open("rb") as file:
            for name in self._names:
                with located(f"variable {name!r}"), reading_npy():
                    old = npy.read_magic(file) == (1, 0)
                    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                    shape, fortran_order, dtype = read_header(file)
                    blocks[name] = _Block(shape, dtype, file.tell())
                    file.seek(math.prod(shape) * dtype.itemsize, io.SEEK_CUR)
                require(not dtype.hasobject, f"variable {name!r}: expected numbers, found objects")
                require(not fortran_order, f"variable {name!r}: expected C order, found Fortran's")
        return blocks


def _as_pixels(values: Array) -> Array:
    """A cache may hold pictures as floats from 0 to 1, but a recipe starts from their levels."""
    if values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
        for kind in _PIXEL_TYPES:
            levels = values.astype(np.float64) * np.iinfo(kind).max
            if np.abs(levels - levels.round()).max() < 0.01:
                return levels.round().astype(kind)
    return values


@contextmanager
def _opened_h5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with path.open("rb") as file, h5py.File(file, "r") as chunk:
            yield chunk
    except (KeyError, ValueError, RuntimeError, TypeError) as error:
        raise NnrtError(f"expected an HDF5 chunk, found damaged data ({error})") from error


def _survey_h5(path: Path) -> dict[str, _Block]:
    import h5py

    blocks = {}
    with _opened_h5(path) as chunk:
        for name in chunk:
            # Links and external storage would make us read other files than the one named.
            own = isinstance(chunk.get(name, getlink=True), h5py.HardLink)
            entry: Any = chunk[name] if own else None
            require(
                isinstance(entry, h5py.Dataset) and not entry.external and not entry.is_virtual,
                f"expected {name!r} to be an array in the file itself, found a link or a group",
            )
            check_growth(unpacked_size(entry) - path.stat().st_size)
            blocks[name] = _Block(entry.shape or (), entry.dtype, offset_of(entry))
    return blocks
