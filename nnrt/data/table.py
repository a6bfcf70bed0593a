"""A dataset's CSV: a header of variables, then one sample a row."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.data.arrays import ARRAY_READERS
from nnrt.data.images import IMAGE_EXTENSIONS
from nnrt.data.text import DELIMITERS, Numbers, Row, decode_text, rows_of

_HEADER_SEARCH = 20  # rows; a title may stand above the header
_MOST_PROBLEMS = 10


@dataclass
class Table:
    """For each variable, either its numbers or its files, as (rows, columns)."""

    path: Path
    lines: Sequence[int]  # where each row stands in the file
    numbers: dict[str, Array]
    files: dict[str, list[list[Path]]]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """Read the variables in `wanted` that the header has. All bad rows are reported together."""
    with located(path):
        text = decode_text(path.read_bytes())
        delimiter, header, columns = _find_header(text, wanted)
        rows = [row for row in rows_of(text, delimiter) if row.line > header.line]
        require(rows, "expected rows of samples below the header, found none")
        reader = _RowReader(path.parent, header, columns, Numbers(delimiter))
        problems = []
        for row in rows:
            try:
                reader.add(row)
            except NnrtError as error:
                problems.append(f"line {row.line}: {error}")
        more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
        require(not problems, "\n  ".join(problems[:_MOST_PROBLEMS] + more))
        reader.parser.finish()
    with np.errstate(over="ignore"):
        numbers = {name: np.array(values, np.float32) for name, values in reader.numbers.items()}
    return Table(path, [row.line for row in rows], numbers, reader.files)


def variable_of(heading: str) -> str:
    """The name in `name[__index][:label]`."""
    return re.split("__|:", heading, maxsplit=1)[0].strip()


def _find_header(text: str, wanted: Collection[str]) -> tuple[str, Row, dict[str, list[int]]]:
    """The delimiter and the row that name the most wanted columns."""

    def columns_in(row: Row) -> dict[str, list[int]]:
        names = [variable_of(cell) for cell in row.cells]
        found = {
            name: [i for i, other in enumerate(names) if other == name]
            or [
                i
                for i, other in enumerate(names)
                if other.lower() == name.lower() and other not in wanted
            ]
            for name in wanted
        }
        return {name: indices for name, indices in found.items() if indices}

    head = "".join(text.splitlines(keepends=True)[: 10 * _HEADER_SEARCH])
    options = [
        (delimiter, row, columns_in(row))
        for delimiter in DELIMITERS
        for row in itertools.islice(rows_of(head, delimiter), _HEADER_SEARCH)
    ]
    require(options, "expected a header and rows of samples, found an empty file")
    best = max(options, key=lambda option: sum(map(len, option[2].values())))
    require(
        best[2] or not wanted,
        f"expected a header with the variables {listing(wanted)}, "
        f"found {listing(options[0][1].cells)}",
    )
    return best


class _RowReader:
    def __init__(
        self, folder: Path, header: Row, columns: dict[str, list[int]], parser: Numbers
    ) -> None:
        self._folder, self._columns, self.parser = folder, columns, parser
        self._headings = header.cells
        self._width = max(i for i, cell in enumerate(header.cells) if cell) + 1
        self._least = max((max(indices) + 1 for indices in columns.values()), default=0)
        self.numbers: dict[str, list[list[float]]] = {}
        self.files: dict[str, list[list[Path]]] = {}

    def add(self, row: Row) -> None:
        line, cells = row
        if len(cells) < self._least or any(cells[len(self._headings) :]):
            raise NnrtError(f"expected {self._width} cells, found {len(cells)}")
        for name, indices in self._columns.items():
            values = [self.parser.read(cells[i], line) for i in indices]
            numbers = [value for value in values if value is not None]
            if len(numbers) == len(values) and name not in self.files:
                self.numbers.setdefault(name, []).append(numbers)
            elif (numbers[:1] and name not in self.files) or name in self.numbers:
                index = indices[values.index(None)]
                raise NnrtError(
                    f"column {self._headings[index]!r}: expected a number, found {cells[index]!r}"
                )
            else:
                paths = [
                    self._file(cells[i], self._headings[i], name in self.files) for i in indices
                ]
                self.files.setdefault(name, []).append(paths)

    def _file(self, cell: str, heading: str, after_files: bool) -> Path:
        path = self._folder / cell.replace("\\", "/")
        with located(f"column {heading!r}"):
            require(
                path.suffix.lower() in (*IMAGE_EXTENSIONS, *ARRAY_READERS),
                f"expected {'' if after_files else 'a number or '}the path of an image, .npy, .csv "
                f"or .wav file, found {cell!r}",
            )
            require(path.is_file(), f"there is no file {cell!r} (looked for {path})")
        return path
