"""A table or a sensor log as its author wrote it: columns with any names, and any text in them."""

import bisect
import contextlib
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, located, require, suggestion
from nnrt.base.limits import check_memory
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.class_names import Classes
from nnrt.data.text import (
    CsvStyle,
    Numbers,
    Row,
    encodings_of,
    lines_of,
    rows_of,
    warn_of_other_encodings,
)

# What R, pandas, databases and spreadsheets write where a value is missing.
MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-", "--"])
_HEADER_SEARCH = 50  # rows; a title, or a logger's settings, may stand above the header
_BYTES_PER_BYTE = 16  # of memory, for cells as Python strings
_LIKE_A_NUMBER = re.compile(r"[-+\N{MINUS SIGN}.,]*\d")
_WHOLE = re.compile(r"^(-?\d+)[.,]00?$")
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean|合計|総計|平均):?", re.IGNORECASE)
_TELLING_TERMS = 8
_CURRENCY = "[$£¥￥円\u20a0-\u20c0]"
_MONEY = re.compile(rf"([-+\N{{MINUS SIGN}}]?){_CURRENCY}\s*(.*\d)|(.*\d)\s*{_CURRENCY}")
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LARGEST = float(np.finfo(np.float32).max)


class MissingColumnsError(NnrtError):
    """The file may be a sound table, but not the one that was expected."""


class _Header(NamedTuple):
    merit: tuple[int, bool, int]
    delimiter: str
    row: Row


class _File(NamedTuple):
    label: object  # for messages; empty if the caller names it
    rows: range


class Records:
    """The rows of files that have the same columns, one file after the other.

    The header is the row that has the `wanted` columns.
    """

    def __init__(self, wanted: Collection[str], style: CsvStyle) -> None:
        self._wanted, self._style = wanted, style
        self.names: list[str] = []
        self.files: list[_File] = []
        self.lines: list[int] = []
        self._columns: list[list[str]] = []
        self._numbers: list[Numbers] = []
        self._places = Classes(())
        self._read: dict[str, tuple[Array, Array]] = {}

    def add(self, content: bytes, label: object = "") -> None:
        with located(label):
            refuse_lookalike(content)
            encodings = encodings_of(content, self._style)
            head = itertools.islice(lines_of(io.BytesIO(content), encodings[0]), 5 * _HEADER_SEARCH)
            _, delimiter, header = _find_header(list(head), self._wanted, self._style)
            check_memory(_BYTES_PER_BYTE * len(content) + 64 * len(self) * len(self.names))
            every = rows_of(lines_of(io.BytesIO(content), encodings[0]), delimiter)
            rows = [row for row in every if row.line > header.line]
            self._append(_columns_of(header, rows))
        self.files.append(_File(label, range(len(self), len(self) + len(rows))))
        self._numbers.append(Numbers(delimiter, self._style.decimal))
        self.lines += (row.line for row in rows)
        warn_of_other_encodings(label or "the table", encodings)

    def _append(self, columns: dict[str, list[str]]) -> None:
        if not self.files:
            self.names, self._columns = list(columns), list(columns.values())
            self._places = Classes(self.names)
            return
        places = list(map(self._places.number_of, columns))
        require(
            len(places) == len(self.names) and set(places) == set(range(len(self.names))),
            f"expected the columns of {self.files[0].label}, which are {listing(self.names)}; "
            f"found {listing(columns)}",
        )
        for place, cells in zip(places, columns.values(), strict=True):
            self._columns[place or 0] += cells

    def __len__(self) -> int:
        return len(self.lines)

    def spelling(self, name: str) -> str | None:
        """The header's own spelling of a column's name, if it has the column."""
        place = self._places.number_of(name) if name else None
        return None if place is None else self.names[place]

    def place(self, row: int) -> str:
        label = self.files[bisect.bisect(self.files, row, key=lambda file: file.rows.stop)].label
        return f"{label}, line {self.lines[row]}" if label else f"line {self.lines[row]}"

    def cells(self, name: str) -> list[str]:
        if (place := self._places.number_of(name)) is None:
            raise MissingColumnsError(f"there is no column {name!r}")
        return self._columns[place]

    def categories(self, name: str) -> list[str]:
        """Its cells, with one spelling of accents, and none of the `.0` that pandas may add."""
        cells = self.cells(name)
        plain = {x: _WHOLE.sub(r"\1", unicodedata.normalize("NFC", x)) for x in set(cells)}
        return [plain[cell] for cell in cells]

    def read_numbers(self, name: str) -> tuple[Array, Array]:
        """Its values, with NaN for all others, and the rows of those that are not just missing."""
        if name in self._read:
            return self._read[name]
        found: list[float | None] = []
        cells, are_percentages = _without_signs(self.cells(name))
        for file, numbers in zip(self.files, self._numbers, strict=True):
            found += (numbers.read(cells[row], self.lines[row]) for row in file.rows)
        if are_percentages:  # rounded, so that 12.3% is the very number that 0.123 is
            found = [x and float(f"{x / 100:.15g}") for x in found]
        values = np.array(found, float)
        values[np.abs(values) > _LARGEST] = np.nan
        absent = np.flatnonzero(np.isnan(values)).tolist()
        bad = [row for row in absent if cells[row].casefold() not in MISSING]
        for file in self.files:
            require(
                not _ends_in_sum(values[file.rows.start : file.rows.stop]),
                f"{self.place(file.rows[-1])} has the sum of the rows above it in column {name!r}, "
                "so it is no sample; remove it",
            )
        return self._read.setdefault(name, (values, np.array(bad, int)))

    def numbers(self, name: str) -> Array:
        """NaN stands for a missing cell."""
        values, bad = self.read_numbers(name)
        if len(bad):
            raise NnrtError(self.not_a_number(name, int(bad[0])))
        return values

    def not_a_number(self, name: str, row: int) -> str:
        cell = self.cells(name)[row]
        problem = f"{self.place(row)}: column {name!r}: expected a finite number, found {cell!r}"
        return problem + self.advice(name, row)

    def advice(self, name: str, row: int) -> str:
        """How a cell that is no number could be read as one, if that is known."""
        cells = self.cells(name)
        cell = _without_signs(cells)[0][row]
        if _MONEY.fullmatch(cell) and len(found := _currencies("".join(cells))) > 1:
            return f"; the column mixes {listing(sorted(found))}, so convert it to one currency"
        return self._numbers[0].advice(cell)

    def finish(self) -> None:
        """Refuse any number that was read and that its file leaves ambiguous."""
        for file, numbers in zip(self.files, self._numbers, strict=True):
            with located(file.label):
                numbers.finish()


def _without_signs(cells: list[str]) -> tuple[list[str], bool]:
    """Without the sign of one currency, or of percentages. Also says whether they were such."""
    if not (joined := "".join(cells)).isascii():  # Japanese keyboards give digits of full width
        cells = [cell.translate(_NARROW) for cell in cells]
    if {"%", "\N{FULLWIDTH PERCENT SIGN}"}.intersection(joined) and all(
        cell.endswith("%") or cell.casefold() in MISSING for cell in cells
    ):
        return [cell.removesuffix("%").rstrip() or cell for cell in cells], True
    if len(_currencies(joined)) == 1:
        matches = zip(cells, map(_MONEY.fullmatch, cells), strict=True)
        cells = ["".join(match.groups("")) if match else cell for cell, match in matches]
    return cells, False


def _currencies(text: str) -> set[str]:
    return {
        sign.replace("円", "¥")
        for sign in re.findall(_CURRENCY, unicodedata.normalize("NFKC", text))
    }


def _ends_in_sum(values: Array) -> bool:
    """Cells may be rounded for display. A sum that is no larger than its terms may be chance."""
    terms = values[:-1][~np.isnan(values[:-1])]
    if np.count_nonzero(terms) < _TELLING_TERMS or not abs(values[-1]) > 2 * abs(terms).max():
        return False
    return bool(np.isclose(terms.sum(), values[-1], rtol=1e-3, atol=0))


def _find_header(lines: Sequence[str], wanted: Collection[str], style: CsvStyle) -> _Header:
    options = [header for mark in style.delimiters for header in _headers(lines, mark, wanted)]
    best = max(options, key=lambda header: header.merit, default=None)
    if best is None:
        raise MissingColumnsError("expected a header that names the columns, and rows below it")
    names = Classes(best.row.cells)
    if absent := [name for name in wanted if names.number_of(name) is None]:
        raise MissingColumnsError(
            f"expected a header with {listing(absent)}, found "
            f"{listing((cell[:60] for cell in best.row.cells), most=20)}"
            + (
                suggestion(absent[0], best.row.cells)
                or "; if that is garbled or not split, give `encoding` or `delimiter`"
            )
        )
    for line, cells in rows_of(lines[: best.row.line - 1], best.delimiter):
        # Sorting a sheet moves its header down. The rows above it must not pass for a title.
        require(
            sum(map(bool, cells)) < best.merit[2] or _are_names(cells),
            f"line {line} looks like a row of data, but the header is on line {best.row.line}; "
            "move the header up, or remove the line",
        )
    return best


def _headers(lines: Sequence[str], delimiter: str, wanted: Collection[str]) -> Iterator[_Header]:
    rows: list[Row] = []
    with contextlib.suppress(NnrtError):  # which the wrong delimiter may cause
        rows.extend(itertools.islice(rows_of(lines, delimiter), _HEADER_SEARCH))
    for row, below in itertools.zip_longest(rows, rows[1:]):
        names = Classes(row.cells)
        matches = sum(names.number_of(name) is not None for name in wanted)
        if matches or _are_names(row.cells):
            filled = sum(map(bool, row.cells))
            fits = below is not None and 1 < filled <= len(below.cells) <= len(row.cells) + 1
            yield _Header((matches, fits, filled), delimiter, row)


def _are_names(cells: Sequence[str]) -> bool:
    filled = list(filter(None, cells))
    return 2 * sum(bool(_LIKE_A_NUMBER.match(cell)) for cell in filled) < len(filled)


def _columns_of(header: Row, rows: Sequence[Row]) -> dict[str, list[str]]:
    """A column with no heading is called by its number, or passed over if it is empty."""
    require(rows, "expected rows below the header, found none")
    width, least = len(header.cells), max(i for i, cell in enumerate(header.cells) if cell) + 1
    for line, cells in rows:
        if len(cells) < least or any(cells[width:]):
            raise NnrtError(f"line {line}: expected {least} cells, found {len(cells)}")
        if cells == header.cells:
            raise NnrtError(f"line {line} repeats the header; remove it, or split the file there")
    place, label = next((i, cell) for i, cell in enumerate(rows[-1].cells) if cell)
    require(
        not _TOTAL.fullmatch(label) or any(label in row.cells[place:][:1] for row in rows[:-1]),
        f"line {rows[-1].line} is called {label!r}, so it is no sample; remove it",
    )
    columns = itertools.zip_longest(*(row.cells for row in rows), fillvalue="")
    pairs = [
        (name or f"column {number}", list(cells))
        for number, (name, cells) in enumerate(zip(header.cells, columns, strict=False), 1)
        if name or any(cells)
    ]
    repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
    require(not repeated, f"line {header.line}: several columns are called {listing(repeated)}")
    return dict(pairs)
