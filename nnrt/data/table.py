"""Checking a dataset's CSV and storing its cells, with no Python object for each row."""

import math
import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from nnrt.base.arrays import DType
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.data.arrays import require_exact
from nnrt.data.cell_files import FILE_EXTENSIONS, CellFiles
from nnrt.data.class_names import Classes
from nnrt.data.columns import Column, DecodedColumn, NumberColumn, Sample
from nnrt.data.sample_reader import NO_NAN, Reading, SampleReader
from nnrt.data.sheet import INDEX, Sheet
from nnrt.data.storage import Budget, Spool
from nnrt.data.text import Numbers, Row, warn_of_other_encodings

_MOST_PROBLEMS = 10
_UNSPLIT = "the header was read as one cell; if it has several, give `delimiter`"
_BLOCK = 2**20


class _Cells:
    """One variable's cells: float32 numbers, or paths with `ends` to tell the rows apart."""

    def __init__(self, indices: list[int], classes: Sequence[str], budget: Budget) -> None:
        self.indices, self.classes = indices, Classes(classes if len(indices) == 1 else ())
        self.wide: DType | None = None  # the type that they are for, if float32 will not do
        self.has_names = False  # in place of class numbers
        self.doubtful = ""  # a number that is also the name of another class
        self.content = Spool(budget)
        self.ends = array("q", [0])
        self.are_files: bool | None = None  # the first sound row decides

    def paths(self, row: int) -> list[str]:
        return self.content.read(self.ends[row], self.ends[row + 1]).decode().split("\0")


class Table:
    """The wanted variables of a sheet. All bad rows are reported together."""

    def __init__(self, sheet: Sheet, reading: Reading, budget: Budget) -> None:
        self.path, self._headings, self._budget = sheet.path, sheet.headings, budget
        self._files = CellFiles(sheet.path.parent, sheet.encodings[0])
        self._takes_nan, self._cells = reading.takes_nan, dict[str, _Cells]()
        for name, indices in sheet.columns.items():
            otherwise = () if name in reading.recipes else reading.classes
            self._cells[name] = _Cells(indices, sheet.class_names(name) or otherwise, budget)
            self._cells[name].wide = reading.wide.get(name)
        self._numbers = Numbers(sheet.delimiter, sheet.style.decimal)
        self._width = max(i for i, cell in enumerate(sheet.headings) if cell) + 1
        self._least = max((max(indices) + 1 for indices in sheet.columns.values()), default=0)
        self._lines = array("q")  # where each row stands in the file
        problems, count = [], 0
        with located(sheet.path):
            for row in sheet.rows():
                for problem in self._add(row):
                    if (count := count + 1) <= _MOST_PROBLEMS:
                        problems.append(f"line {row.line}: {problem}")
            require(self._lines, "expected rows of samples below the header, found none")
            more = [f"and {count - _MOST_PROBLEMS} more"] * (count > _MOST_PROBLEMS)
            more += [_UNSPLIT] * (self._width == 1 and bool(INDEX.match(sheet.headings[0])))
            require(not problems, "\n  ".join(problems + more))
            self._numbers.finish()
            for cells in self._cells.values():
                require(
                    not (cells.has_names and cells.doubtful),
                    f"{cells.doubtful} may be a class's name or its number; write numbers in "
                    "the whole column",
                )
        warn_of_other_encodings(self.path, sheet.encodings)

    def __len__(self) -> int:
        return len(self._lines)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self._lines[row]}"

    def has_names(self, variable: str) -> bool:
        """Whether its cells name their classes."""
        return self._cells[variable].has_names

    def has_files(self, variable: str) -> bool:
        return bool(self._cells[variable].are_files)

    def files(self) -> Iterator[str]:
        """Those that the cells name."""
        for cells in self._cells.values():
            for row in range(len(self) if cells.are_files else 0):
                yield from self._paths(cells, row)

    def checksum(self) -> int:
        """Of the numbers in the cells, however they are written."""
        total = 0
        for content in (x.content for _, x in sorted(self._cells.items()) if not x.are_files):
            for start in range(0, content.size, _BLOCK):
                total = zlib.crc32(content.read(start, min(content.size, start + _BLOCK)), total)
        return total

    def column(self, name: str, reader: SampleReader) -> Column:
        cells = self._cells[name]
        if not cells.are_files:
            label = f"{self.path}: variable {name!r}"
            return NumberColumn(label, cells.content, len(cells.indices), cells.wide is not None)

        def sample(row: int) -> Sample:
            try:
                return reader.files(self._paths(cells, row))
            except NnrtError as error:
                error.within(self.place(row))
                raise

        def describe(row: int) -> str:
            return f"{self.place(row)}: {Path(self._paths(cells, row)[0])}: variable {name!r}"

        return DecodedColumn(len(self), sample, describe, self._budget, cells.wide)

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
            if values and cells.classes.names:
                values = [self._class_number(cells, own[0], values[0], line)]
            if values and None not in values:
                cells.are_files = False
                numbers = array("f" if cells.wide is None else "d", cast(Sequence[float], values))
                if cells.wide is not None:
                    require_exact(numbers, cells.wide)
                cells.content.append(numbers.tobytes())
                if not (self._takes_nan or math.isfinite(sum(numbers))):
                    index = cells.indices[list(map(math.isfinite, numbers)).index(False)]
                    problems.append(
                        f"column {self._headings[index]!r}: {texts[index]!r} is not finite in "
                        f"float32, and {NO_NAN}"
                    )
            elif cells.are_files is False or values.count(None) < len(values):
                index = cells.indices[values.index(None)]
                problems.append(
                    f"column {self._headings[index]!r}: expected a number, found {texts[index]!r}"
                    + self._advice(cells, texts[index])
                )
            else:
                problems += self._add_files(cells, own)
        return problems

    def _class_number(
        self, cells: _Cells, cell: str, number: float | None, line: int
    ) -> float | None:
        named = cells.classes.number_of(cell)
        if named is None or named == number:
            return number
        if number is None or not math.isfinite(number):  # a class may be called "nan"
            cells.has_names = True
            return named
        cells.doubtful = cells.doubtful or f"line {line}: {cell!r}"
        return number

    def _advice(self, cells: _Cells, cell: str) -> str:
        if advice := self._numbers.advice(cell):
            return advice
        if cells.classes.names and not cells.are_files:
            return f"; the classes are {listing(cells.classes.names)}"
        if cells.are_files or len(cells.indices) > 1 or not cell[:1].isalpha() or "." in cell:
            return ""
        return "; to use names of classes, list them in the header, as in y:label;cat;dog"

    def _add_files(self, cells: _Cells, own: Sequence[str]) -> list[str]:
        found = []
        for index, cell in zip(cells.indices, own, strict=True):
            if not cell.lower().endswith(FILE_EXTENSIONS):
                problem = (
                    f"expected {'' if cells.are_files else 'a number or '}the path of an image, "
                    f".npy, .csv or .wav file, found {cell!r}{self._advice(cells, cell)}"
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
