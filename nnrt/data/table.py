"""Checking a dataset's CSV and storing its cells, with no Python object for each row."""

import math
import re
import warnings
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from nnrt.base.errors import NnrtError, NnrtWarning, located, require
from nnrt.data.cell_files import FILE_EXTENSIONS, CellFiles
from nnrt.data.columns import Column, DecodedColumn, NumberColumn, Sample
from nnrt.data.sample_reader import SampleReader
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget, Spool
from nnrt.data.text import Numbers, Row, warn_of_other_encodings

_MOST_PROBLEMS = 10
_UNSPLIT = "the header was read as one cell; if it has several, give --delimiter"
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
        self._files = CellFiles(sheet.path.parent, sheet.encodings[0])
        self._cells = {name: _Cells(indices, budget) for name, indices in sheet.columns.items()}
        self._numbers = Numbers(sheet.delimiter, sheet.style.decimal)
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
            more += [_UNSPLIT] * (self._width == 1 and bool(_INDEX.match(sheet.headings[0])))
            require(not problems, "\n  ".join(problems + more))
            self._numbers.finish()
        warn_of_other_encodings(self.path, sheet.encodings)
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

    def column(self, name: str, reader: SampleReader) -> Column:
        cells = self._cells[name]
        if not cells.are_files:
            label = f"{self.path}: variable {name!r}"
            return NumberColumn(label, cells.content, len(cells.indices))

        def sample(row: int) -> Sample:
            try:
                return reader.files(self._paths(cells, row))
            except NnrtError as error:
                error.within(self.place(row))
                raise

        def describe(row: int) -> str:
            return f"{self.place(row)}: {Path(self._paths(cells, row)[0])}: variable {name!r}"

        return DecodedColumn(len(self), sample, describe, self._budget)

    def _paths(self, cells: _Cells, row: int) -> list[str]:
        return [self._files.resolved(cell) for cell in cells.paths(row)]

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
                    + self._numbers.advice(texts[index])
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
                    f".npy, .csv or .wav file, found {cell!r}{self._numbers.advice(cell)}"
                )
            else:
                cells.are_files = True
                try:
                    found.append(self._files.checked(cell))
                    continue
                except NnrtError as error:
                    problem = str(error)
            return [f"column {self._headings[index]!r}: {problem}"]
        cells.content.append("\0".join(found).encode())
        cells.ends.append(cells.content.size)
        return []
