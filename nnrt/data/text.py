"""Rows and numbers of CSV files, as spreadsheets and people write them."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from nnrt.base import text as decoding
from nnrt.base.errors import (
    ArgumentError,
    NnrtError,
    NnrtWarning,
    require,
    require_argument,
    require_one_of,
)
from nnrt.data.binary_files import refuse_binary

_DELIMITERS = (",", ";", "\t", "|")
_NUMBER = re.compile(r"[-+]((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_NAME_THE_MARK = "give `decimal='point'` or `decimal='comma'`"


class CsvStyle(NamedTuple):
    """What the user says of their CSV files. None leaves it to be found from each file."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None

    @classmethod
    def of(cls, encoding: str | None, delimiter: str | None, decimal: str | None) -> Self:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError) as error:
            raise ArgumentError(
                f"`encoding`: expected an encoding such as utf-8 or cp932, found {encoding!r}"
            ) from error
        mark = "\t" if delimiter in ("tab", "\\t") else delimiter
        require_argument(
            mark is None or (len(mark) == 1 and mark not in '"\r\n'),
            f"`delimiter`: expected one character or 'tab', found {delimiter!r}",
        )
        require_one_of((None, "point", "comma"), decimal=decimal)
        return cls(encoding, mark, None if decimal is None else "." if decimal == "point" else ",")

    @property
    def delimiters(self) -> Sequence[str]:
        return [self.delimiter] if self.delimiter else _DELIMITERS


ANY_STYLE = CsvStyle()
Line = tuple[Iterable[str], Iterable[object]]  # cells of text, then cells that we made ourselves


class Row(NamedTuple):
    line: int
    cells: list[str]


def encodings_of(content: bytes, style: CsvStyle) -> list[str]:
    """Those that it may be in, the likeliest first."""
    refuse_binary(content, style.encoding, style.delimiter)
    if style.encoding:
        return [style.encoding]
    try:
        return decoding.encodings_of(content)
    except NnrtError as error:
        raise NnrtError(f"{error}; `encoding` names another") from error


def warn_of_other_encodings(name: object, encodings: Sequence[str]) -> None:
    if len(encodings) > 1:
        message = f"{name} was read as {encodings[0]}, but may be {encodings[1]}"
        warnings.warn(f"{message}; `encoding` settles it", NnrtWarning, stacklevel=3)


def lines_of(file: io.BufferedIOBase, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(file, encoding, newline="") as text:  # type: ignore[type-var]
            yield text.readline().removeprefix("\N{BYTE ORDER MARK}")
            yield from text
    except UnicodeError as error:
        raise NnrtError(
            f"expected text in {encoding}, found other bytes; `encoding` names the file's"
        ) from error


def lines_in(content: bytes, style: CsvStyle = ANY_STYLE) -> list[str]:
    return list(lines_of(io.BytesIO(content), encodings_of(content, style)[0]))


def rows_of(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells trimmed."""
    is_past_the_end, start = False, 1

    def watched() -> Iterator[str]:
        nonlocal is_past_the_end
        yield from lines
        is_past_the_end = True

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if is_past_the_end:  # all later rows have become part of this one
                raise NnrtError(f"line {start}: a quotation mark is never closed")
            if any(trimmed := list(map(str.strip, cells))):
                yield Row(start, trimmed)
            start = reader.line_num + 1
    except csv.Error as error:
        raise NnrtError(f"line {start}: {error}; is a quotation mark never closed?") from error


def write_csv(path: Path, headings: Sequence[str], lines: Iterable[Line]) -> None:
    """A file that a spreadsheet can open safely. With no `headings` it has no header."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if headings:
            writer.writerow(map(_inert, headings))
        writer.writerows([*map(_inert, texts), *own] for texts, own in lines)


def _inert(cell: str) -> str:
    """A cell for a CSV that we write, which a spreadsheet will not take for a formula."""
    # A lone carriage return would not be quoted, and would start a row in a spreadsheet.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    has_sign = cell.startswith("\t") or cell.lstrip().startswith(("=", "+", "-", "@"))
    is_formula = has_sign and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


class Numbers:
    """Reads the numbers of one file, whose decimal mark may be a point or a comma."""

    def __init__(self, delimiter: str, decimal: str | None = None) -> None:
        self._decimal = decimal
        self._usual_mark = "," if delimiter == ";" else "."
        self._has_decimal: set[str] = set()
        # By mark: the first number where it may group thousands.
        self._doubtful: dict[str, str] = {}

    def read_all(self, cells: Sequence[str], line: int) -> Sequence[float | None]:
        """`read` for each cell, but quick for the usual ones."""
        if self._decimal == "." or "." in self._has_decimal or "." not in "".join(cells):
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        return [self.read(cell, line) for cell in cells]

    def read(self, cell: str, line: int) -> float | None:
        """None if the cell is not a number."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        if self._decimal:
            return _with_mark(cell, self._decimal)
        mark = "," if "," in cell and _DECIMAL_COMMA.fullmatch(cell) else "."
        number = _with_mark(cell, mark, may_be_grouped=False)
        if number is not None and mark in cell and mark not in self._has_decimal:
            if _MAYBE_THOUSANDS.fullmatch(cell):
                self._doubtful.setdefault(mark, f"line {line}: {cell!r}")
            else:
                self._has_decimal.add(mark)
        return number

    def advice(self, cell: str) -> str:
        """To follow the refusal of a cell that `read` gave None for."""
        if self._decimal or not _GROUPED.fullmatch(cell.lstrip("\N{MINUS SIGN}")):
            return ""
        return f"; to read thousands separators, {_NAME_THE_MARK}"

    def finish(self) -> None:
        """Refuse a number that reads in two ways, unless the rest of the file settles it."""
        for mark, place in self._doubtful.items():
            other = "," if mark == "." else "."
            contested = other in self._has_decimal or other in self._doubtful
            require(
                mark in self._has_decimal or not (contested or mark != self._usual_mark),
                f"{place} may have a decimal mark or a thousands separator; {_NAME_THE_MARK}",
            )


def _with_mark(cell: str, decimal: str, may_be_grouped: bool = True) -> float | None:
    if may_be_grouped and (match := _GROUPED.fullmatch(cell)) and match[1] != decimal:
        cell = cell.replace(match[1], "")
    try:
        return None if decimal == "," and "." in cell else float(cell.replace(decimal, "."))
    except ValueError:
        return None
