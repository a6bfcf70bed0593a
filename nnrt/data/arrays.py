"""Files that hold arrays of numbers: `.npy`, `.npz`, and text such as `.csv`."""

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, DType
from nnrt.base.errors import NnrtError, SampleError, require
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.base.npy import read_array
from nnrt.base.unpacking import members, opened_archive
from nnrt.data.text import CsvStyle, Numbers, lines_in, rows_of

NUMPY_EXTENSIONS, TEXT_EXTENSIONS = (".npy", ".npz"), (".csv", ".tsv", ".txt")
_SPACED = re.compile(r"(?<=[\d.]) +(?=[-+.\d])")
_SPLIT_DECIMAL = re.compile(r"[-+]?\d+,\d+")


def is_numpy_file(path: Path) -> bool:
    return path.suffix.lower() in NUMPY_EXTENSIONS and not path.is_dir()


def read_numpy(content: bytes) -> dict[str, Array]:
    """The arrays of an `.npz` by name, or that of an `.npy` under "". Nothing is unpickled."""
    refuse_lookalike(content)
    file = io.BytesIO(content)
    if not content.startswith(b"PK"):
        return {"": read_array(file)}
    with opened_archive(file) as archive:
        return {
            m.filename.removesuffix(".npy"): read_array(archive.open(m)) for m in members(archive)
        }


def read_matrix(content: bytes, style: CsvStyle) -> Array:
    """A CSV of numbers with no header, as (rows, columns)."""
    refuse_lookalike(content)
    lines = lines_in(content, style)
    delimiter = style.delimiter or _delimiter_of([line.strip() for line in lines], style)
    lines = [line.strip() + "\n" for line in lines] if delimiter == " " else lines
    numbers, matrix = Numbers(delimiter, style.decimal), list[Sequence[float | None]]()
    for line, cells in rows_of(lines, delimiter):
        while not cells[-1]:
            cells.pop()
        matrix.append(row := numbers.read_all(cells, line))
        if None in row:
            column = row.index(None)
            require(cell := cells[column], f"line {line}: cell {column + 1} is empty")
            is_header = len(matrix) == 1 and set(row) == {None}
            advice = numbers.advice(cell) or "; this kind of CSV has no header" * is_header
            raise NnrtError(f"line {line}: expected a number, found {cell!r}{advice}")
        require(
            len(row) == len(matrix[0]),
            f"line {line}: expected {len(matrix[0])} numbers, found {len(row)}",
        )
    numbers.finish()
    require(matrix, "expected numbers, found an empty file")
    return np.array(matrix, np.float64)


def _delimiter_of(lines: Sequence[str], style: CsvStyle) -> str:
    text = "\n".join(lines)
    for mark in reversed(style.delimiters):
        if mark in text and mark != style.decimal:
            return mark
    if style.decimal != "," and _SPACED.search(text):  # as NumPy writes it
        return " "
    # Decimal commas in quotes show that the bare commas do separate cells.
    return ";" if style.decimal == "," and '"' not in text else ","


def may_be_one_column(content: bytes, style: CsvStyle) -> bool:
    """Whether text that was read as pairs of whole numbers may have decimal commas."""
    lines = (line.strip() for line in lines_in(content, style))
    return not style.decimal and all(_SPLIT_DECIMAL.fullmatch(line) for line in lines if line)


def same_but_for_ones(found: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Axes of size 1 cannot change what a sample means, so they may differ."""
    return [size for size in found if size != 1] == [size for size in expected if size != 1]


def write_npz(path: PathLike, arrays: Mapping[str, Array], guard: Guard) -> None:
    # Not `np.savez`: it takes names as keywords, and an output may be called "file".
    with guard.writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def require_valid(valid: Array, values: Array, problem: Callable[[float], str]) -> None:
    """Refuse the first of a batch's `values` that is not `valid`, with its row."""
    if not valid.all():
        position = np.unravel_index(np.argmin(valid), valid.shape)
        error = SampleError(problem(values[position]))
        error.row = int(position[0]) if position else 0
        raise error


def require_exact(numbers: ArrayLike, dtype: DType) -> None:
    """Text is read as float64."""
    require(
        dtype.kind == "f" or not (np.abs(numbers) >= 2**53).any(),
        "whole numbers from 2^53 on cannot be read exactly from text; give them in an .npy file",
    )


def require_unsigned_labels(name: str, blocks: Iterable[Array]) -> None:
    """Two classes are often marked -1 and 1, which here would leave out the whole first one."""
    found = set[float]()
    for block in blocks:
        found.update(np.unique(block).tolist())
        if not found <= {-1, 1}:
            return
    require(
        len(found) < 2,
        f"the labels in {name!r} are -1 and 1, but a negative label means that a row has none; "
        "write 0 in place of -1",
    )
