"""Checking a dataset's CSV and storing its cells, with no Python object for each row."""

import io
import math
import os
import re
import unicodedata
import warnings
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from nnrt.base.errors import NnrtError, NnrtWarning, located, require
from nnrt.data.arrays import ARRAY_READERS
from nnrt.data.columns import Column, DecodedColumn, NumberColumn, Sample
from nnrt.data.images import IMAGE_EXTENSIONS, as_stored, decode
from nnrt.data.png import read_plain_png
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget, Spool
from nnrt.data.text import Numbers, Row

FILE_EXTENSIONS = (*IMAGE_EXTENSIONS, *ARRAY_READERS)
_MOST_PROBLEMS = 10
_INDEX = re.compile(r"[^:]*__(\d{1,9})")


class _Cells:
    """One variable's cells: float32 numbers, or paths with `ends` to tell the rows apart."""

    def __init__(self, indices: list[int], budget: Budget) -> None:
        self.indices = indices
        self.content = Spool(budget)
        self.ends = array("q", [0])
        self.are_files: bool | None = None  # the first sound row decides

    def paths(self, row: int) -> list[str]:
        return self.content.read(self.ends[row], self.ends[row + 1]).decode().split("\0")


class Table:
    """The wanted variables of a sheet. All bad rows are reported together."""

    def __init__(self, sheet: Sheet, budget: Budget) -> None:
        self.path, self._headings, self._budget = sheet.path, sheet.headings, budget
        self._folder = os.path.join(sheet.path.parent, "")  # noqa: PTH118 - pathlib is too slow here
        self._cells = {name: _Cells(indices, budget) for name, indices in sheet.columns.items()}
        self._numbers = Numbers(sheet.delimiter)
        self._width = max(i for i, cell in enumerate(sheet.headings) if cell) + 1
        self._least = max((max(indices) + 1 for indices in sheet.columns.values()), default=0)
        self._lines = array("q")  # where each row stands in the file
        self._not_finite = 0  # the first line with such a number
        problems, count = [], 0
        with located(sheet.path):
            for row in sheet.rows():
                for problem in self._add(row):
                    if (count := count + 1) <= _MOST_PROBLEMS:
                        problems.append(f"line {row.line}: {problem}")
            require(self._lines, "expected rows of samples below the header, found none")
            more = [f"and {count - _MOST_PROBLEMS} more"] * (count > _MOST_PROBLEMS)
            require(not problems, "\n  ".join(problems + more))
            self._numbers.finish()
        for doubt in self._doubts():
            warnings.warn(f"{self.path}: {doubt}", NnrtWarning, stacklevel=2)

    def _doubts(self) -> Iterator[str]:
        """What the format allows, but a user is unlikely to mean."""
        if self._not_finite:
            yield f"line {self._not_finite} is the first that holds a NaN or an infinity"
        for name, cells in self._cells.items():
            matches = [_INDEX.match(self._headings[index]) for index in cells.indices]
            indices = [int(match[1]) for match in matches if match]
            if indices != sorted(indices):
                yield f"the elements of {name!r} are read in column order, not by their indices"

    def __len__(self) -> int:
        return len(self._lines)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self._lines[row]}"

    def column(self, name: str, normalize_images: bool) -> Column:
        cells = self._cells[name]
        if not cells.are_files:
            label = f"{self.path}: variable {name!r}"
            return NumberColumn(label, cells.content, len(cells.indices))

        def sample(row: int) -> Sample:
            try:
                return _stacked([_read(path, normalize_images) for path in self._paths(cells, row)])
            except NnrtError as error:
                error.within(self.place(row))
                raise

        def describe(row: int) -> str:
            return f"{self.place(row)}: {Path(self._paths(cells, row)[0])}: variable {name!r}"

        return DecodedColumn(len(self), sample, describe, self._budget)

    def _paths(self, cells: _Cells, row: int) -> list[str]:
        return [self._resolved(cell) for cell in cells.paths(row)]

    def _resolved(self, cell: str) -> str:
        path = cell.replace("\\", "/")
        return path if os.path.isabs(path) else self._folder + path  # noqa: PTH117

    def _spelling_on_disk(self, cell: str) -> str | None:
        """macOS writes an accented letter as two characters, and other systems as one."""
        for form in (None, "NFC", "NFD"):
            spelling = unicodedata.normalize(form, cell) if form else cell
            if os.path.isfile(self._resolved(spelling)):  # noqa: PTH113
                return spelling
        return None

    def _add(self, row: Row) -> list[str]:
        """Store a row, and say what is wrong with it."""
        line, texts = row
        self._lines.append(line)
        if len(texts) < self._least or any(texts[len(self._headings) :]):
            return [f"expected {self._width} cells, found {len(texts)}"]
        problems = []
        for cells in self._cells.values():
            own = [texts[i] for i in cells.indices]
            values = () if cells.are_files else self._numbers.read_all(own, line)
            if values and None not in values:
                cells.are_files = False
                numbers = cast(Sequence[float], values)
                cells.content.append(array("f", numbers).tobytes())
                if not math.isfinite(sum(numbers)):
                    self._not_finite = self._not_finite or line
            elif cells.are_files is False or values.count(None) < len(values):
                index = cells.indices[values.index(None)]
                problems.append(
                    f"column {self._headings[index]!r}: expected a number, found {texts[index]!r}"
                )
            else:
                problems += self._add_files(cells, own)
        return problems

    def _add_files(self, cells: _Cells, own: Sequence[str]) -> list[str]:
        found = []
        for index, cell in zip(cells.indices, own, strict=True):
            if not cell.lower().endswith(FILE_EXTENSIONS):
                problem = (
                    f"expected {'' if cells.are_files else 'a number or '}the path of an image, "
                    f".npy, .csv or .wav file, found {cell!r}"
                )
            else:
                cells.are_files = True
                if "://" in cell:
                    problem = f"expected a local file, found {cell!r}; nothing is downloaded"
                elif spelling := self._spelling_on_disk(cell):
                    found.append(spelling)
                    continue
                else:
                    problem = f"there is no file {cell!r} (looked for {Path(self._resolved(cell))})"
            return [f"column {self._headings[index]!r}: {problem}"]
        cells.content.append("\0".join(found).encode())
        cells.ends.append(cells.content.size)
        return []


def _read(path: str, normalize_images: bool) -> Sample:
    with located(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.readall()
        if reader := ARRAY_READERS.get(path[path.rfind(".") :].lower()):
            return Sample(reader(io.BytesIO(content)))
        pixels = read_plain_png(content)
        if pixels is None:
            pixels = as_stored(decode(io.BytesIO(content)))
    scaled = normalize_images and pixels.dtype.kind == "u"
    return Sample(pixels, 256**pixels.itemsize - 1 if scaled else 1)


def _stacked(parts: Sequence[Sample]) -> Sample:
    """The files of `x__0`, `x__1`, ... on a new first axis."""
    if len(parts) == 1:
        return parts[0]
    shapes = list(dict.fromkeys(part.values.shape for part in parts))
    require(len(shapes) == 1, f"expected files of one shape, found {shapes[0]} and {shapes[-1]}")
    if len({part.divisor for part in parts}) == 1:
        return Sample(np.stack([part.values for part in parts]), parts[0].divisor)
    return Sample(np.stack([part.values / np.float32(part.divisor) for part in parts]))
