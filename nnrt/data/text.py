"""Rows and numbers of CSV files, as spreadsheets and people write them."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from charset_normalizer import from_bytes

from nnrt.base.errors import NnrtError, require

DELIMITERS = (",", ";", "\t", "|")
_ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode_text(content: bytes) -> str:
    # Judged by its statistics, valid UTF-8 with a few non-ASCII names is often taken for another
    # encoding. With no sample to judge, what counts is only that the whole file decodes.
    match = from_bytes(content, steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    require(match is not None, "expected text in UTF-8, UTF-16, Shift-JIS or Windows-1252")
    return str(match)


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells trimmed."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(trimmed := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, trimmed)
    except csv.Error as error:
        raise NnrtError(f"line {reader.line_num}: {error}") from error


class Numbers:
    """Reads the numbers of one file, whose decimal mark may be a point or a comma."""

    def __init__(self, delimiter: str) -> None:
        self._commas_expected = delimiter == ";"
        self._has_decimal: set[str] = set()
        self._doubtful: dict[
            str, str
        ] = {}  # by mark: the first number where it may group thousands

    def read(self, cell: str, line: int) -> float | None:
        """None if the cell is not a number."""
        mark = "," if "," in cell and _DECIMAL_COMMA.fullmatch(cell) else "."
        try:
            number = float(cell.replace(mark, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return None
        if mark in cell and mark not in self._has_decimal:
            if _MAYBE_THOUSANDS.fullmatch(cell):
                self._doubtful.setdefault(mark, f"line {line}: {cell!r}")
            else:
                self._has_decimal.add(mark)
        return number

    def finish(self) -> None:
        """Refuse a number that reads in two ways, unless the rest of the file settles it."""
        for mark, place in self._doubtful.items():
            other = "," if mark == "." else "."
            contested = other in self._has_decimal or other in self._doubtful
            require(
                mark in self._has_decimal
                or not (contested or (mark == "," and not self._commas_expected)),
                f"{place} may have a decimal mark or a thousands separator; "
                "write numbers with a decimal point and no separators",
            )
