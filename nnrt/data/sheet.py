"""A dataset's CSV as text: a header of variables, then one sample a row."""

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.lookalikes import HEAD, refuse_lookalike
from nnrt.data import boxes
from nnrt.data.cell_files import FILE_EXTENSIONS
from nnrt.data.text import CsvStyle, Numbers, Row, encodings_of, lines_of, rows_of

INDEX = re.compile(r"[^:]*__(\d{1,9})")
_HEADER_SEARCH = 20  # rows; a title may stand above the header


def variable_of(heading: str) -> str:
    """The name in `name[__index][:label[;class0;class1...]]`."""
    return re.split("__|:", heading, maxsplit=1)[0].strip()


class _Header(NamedTuple):
    delimiter: str
    row: Row
    columns: dict[str, list[int]]
    next_width: int  # of the row below

    def merit(self) -> tuple[int, bool, int]:
        width = len(self.row.cells)
        return sum(map(len, self.columns.values())), width == self.next_width, width


class Sheet:
    """Finds the header that names the most of the `wanted` variables. Rows are read as a stream."""

    def __init__(self, path: Path, wanted: Collection[str], style: CsvStyle) -> None:
        self.path, self.style = path, style
        with located(path):
            status = path.stat()
            self.encodings = _encodings(path.resolve(), status.st_ctime_ns, status.st_size, style)
            head = list(itertools.islice(self._lines(), 5 * _HEADER_SEARCH))
            options = [
                header for mark in style.delimiters for header in _headers(head, mark, wanted)
            ]
            require(options, "expected a header and rows of samples, found an empty file")
            best = max(options, key=_Header.merit) if wanted else options[0]
            require(
                best.columns or not wanted,
                f"expected a header with the variables {listing(wanted)}, "
                f"found {listing(cell[:60] for cell in options[0].row.cells)}; "
                "if it is a plain table, make a dataset of it with `nnrt dataset`, and if that is "
                "garbled or not split, give `encoding` or `delimiter`",
            )
            _require_no_samples_above(head, best)
            self.delimiter, (self._header_line, self.headings), columns, _ = best
            self.columns = {name: self._by_index(name, each) for name, each in columns.items()}

    @property
    def variables(self) -> list[str]:
        """All that the header names, wanted or not."""
        names = dict.fromkeys(map(variable_of, self.headings))
        return [name for name in names if name and not name.startswith("#")]

    def class_names(self, variable: str) -> list[str]:
        """The names in `y:label;cat;dog`."""
        label = self.headings[min(self.columns[variable])].partition(":")[2]
        return [name.strip() for name in label.rstrip("; ").split(";")[1:]]

    def holds_boxes(self, variable: str) -> bool:
        label = self.headings[min(self.columns[variable])].partition(":")[2]
        return len(self.columns[variable]) == 1 and label.partition(";")[0].strip() == boxes.LABEL

    def headings_of(self, variable: str) -> list[str]:
        return [self.headings[column] for column in self.columns.get(variable, ())]

    def rows(self) -> Generator[Row, None, None]:
        # An error's traceback would hold the file open, and Windows then lets nobody mend it.
        with contextlib.closing(self._lines()) as lines:
            yield from (
                row for row in rows_of(lines, self.delimiter) if row.line > self._header_line
            )

    def _by_index(self, variable: str, columns: list[int]) -> list[int]:
        """`x__10` is element 10, wherever its column stands."""
        matches = [INDEX.match(self.headings[column]) for column in columns]
        if len(columns) == 1 or not any(matches):
            return columns
        places = {int(m[1]): column for m, column in zip(matches, columns, strict=True) if m}
        require(
            len(places) == len(columns),
            f"expected another index on each column of {variable!r}, to give their order; "
            f"found {listing(self.headings[column] for column in columns)}",
        )
        return [places[index] for index in sorted(places)]

    def _lines(self) -> Generator[str, None, None]:
        with self.path.open("rb") as file:
            yield from lines_of(file, self.encodings[0])


@functools.lru_cache(maxsize=8)
def _encodings(path: Path, changed: int, size: int, style: CsvStyle) -> Sequence[str]:
    """A command looks at one sheet several times, and this may have to read all of it."""
    with path.open("rb") as file:
        refuse_lookalike(content := file.read(HEAD if style.encoding else -1))
    return encodings_of(content, style)


def _require_no_samples_above(lines: Sequence[str], header: _Header) -> None:
    """Sorting a sheet moves its header down. The rows above it must not pass for a title."""
    used = [index for indices in header.columns.values() for index in indices]
    numbers = Numbers(header.delimiter)
    for line, cells in rows_of(lines[: header.row.line - 1], header.delimiter):
        is_sample = len(cells) > max(used, default=len(cells)) and all(
            numbers.read(cells[i], line) is not None or cells[i].lower().endswith(FILE_EXTENSIONS)
            for i in used
        )
        require(
            not is_sample,
            f"line {line} looks like a sample, but the header is on line {header.row.line}; "
            "move the header up, or remove the line",
        )


def _headers(lines: Sequence[str], delimiter: str, wanted: Collection[str]) -> Iterator[_Header]:
    rows: list[Row] = []
    # With the wrong delimiter, a wide row is one cell that is too long.
    with contextlib.suppress(NnrtError):
        rows.extend(itertools.islice(rows_of(lines, delimiter), _HEADER_SEARCH))
    for row, below in itertools.zip_longest(rows, rows[1:]):
        yield _Header(delimiter, row, _columns(row.cells, wanted), len(below.cells) if below else 0)


def _columns(headings: Sequence[str], wanted: Collection[str]) -> dict[str, list[int]]:
    """A name in other letter case counts only where the exact one is absent."""
    names = [variable_of(heading) for heading in headings]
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
