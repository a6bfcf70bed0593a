"""Files that hold arrays of numbers: `.npy`, `.npz`, `.csv` and `.wav`."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from nnrt.base.arrays import Array, as_float32
from nnrt.base.errors import NnrtError, require
from nnrt.base.files import PathLike, atomic_write
from nnrt.base.lookalikes import HEAD, refuse_lookalike
from nnrt.base.npy import read_array
from nnrt.base.unpacking import members, opened_archive
from nnrt.data.text import CsvStyle, Numbers, lines_in, rows_of
from nnrt.data.wav import read_wav


def read_numpy(file: BinaryIO) -> dict[str, Array]:
    """The arrays of an `.npz` by name, or that of an `.npy` under "". Nothing is unpickled."""
    refuse_lookalike(head := file.read(HEAD))
    file.seek(0)
    if not head.startswith(b"PK"):
        return {"": read_array(file)}
    with opened_archive(file) as archive:
        return {
            m.filename.removesuffix(".npy"): read_array(archive.open(m)) for m in members(archive)
        }


def read_npy(file: BinaryIO) -> Array:
    arrays = read_numpy(file)
    require(len(arrays) == 1, f"expected one array, found {len(arrays)}")
    return next(iter(arrays.values()))


def read_matrix(file: BinaryIO, style: CsvStyle) -> Array:
    """A CSV of numbers with no header, as (rows, columns)."""
    refuse_lookalike(content := file.read())
    lines = lines_in(content, style)
    text = "\n".join(line.strip() for line in lines)
    marks = (mark for mark in reversed(style.delimiters) if mark in text and mark != style.decimal)
    # Decimal commas in quotes show that the bare commas do separate cells.
    is_column = style.decimal == "," and '"' not in text
    delimiter = style.delimiter or next(marks, ";" if is_column else ",")
    numbers, matrix = Numbers(delimiter, style.decimal), list[Sequence[float | None]]()
    for line, cells in rows_of(lines, delimiter):
        while not cells[-1]:
            cells.pop()
        matrix.append(row := numbers.read_all(cells, line))
        if None in row:
            cell = cells[row.index(None)]
            advice = numbers.advice(cell) or "; this kind of CSV has no header" * (len(matrix) == 1)
            raise NnrtError(f"line {line}: expected a number, found {cell!r}{advice}")
        require(
            len(row) == len(matrix[0]),
            f"line {line}: expected {len(matrix[0])} numbers, found {len(row)}",
        )
    numbers.finish()
    require(matrix, "expected numbers, found an empty file")
    return as_float32(np.array(matrix))


ARRAY_READERS: dict[str, Callable[[BinaryIO, CsvStyle], Array]] = {
    ".npy": lambda file, _: read_npy(file),
    ".npz": lambda file, _: read_npy(file),
    ".csv": read_matrix,
    ".wav": lambda file, _: read_wav(file.read()),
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
