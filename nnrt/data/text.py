"""Rows and numbers of CSV files, as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from charset_normalizer import CharsetMatch, from_bytes

from nnrt.base.errors import NnrtError, require

DELIMITERS = (",", ";", "\t", "|")
_ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]
_BLOCK = 2**16
_NUMBER = re.compile(r"[-+]((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode_text(content: bytes) -> str:
    return str(_reading(content))


def _reading(content: bytes) -> CharsetMatch:
    # Judged by its statistics, valid UTF-8 with a few non-ASCII names is often taken for another
    # encoding. With no sample to judge, what counts is only that all of it decodes.
    match = from_bytes(content, steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise NnrtError("expected text in UTF-8, UTF-16, Shift-JIS or Windows-1252")
    return match


def encoding_of(path: Path) -> str:
    """For reading a file of any size as a stream. Plain ASCII says nothing, so it is passed by."""
    with path.open("rb") as file:
        block = first = _block(file)
        while block and block.isascii():
            block = _block(file)
    return _reading(block or first).encoding


def _block(file: BinaryIO) -> bytes:
    """Ends between two characters: at an even length, after a byte that is no part of another."""
    block = bytearray(file.read(_BLOCK))
    while block and block[-1] >= ord("0") and (more := file.read(2)):
        block += more
    return bytes(block)


def rows_of(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells trimmed."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(trimmed := list(map(str.strip, cells))):
                yield Row(reader.line_num, trimmed)
    except csv.Error as error:
        raise NnrtError(f"line {reader.line_num}: {error}") from error


def inert(cell: str) -> str:
    """A cell for a CSV that we write, which a spreadsheet will not take for a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


class Numbers:
    """Reads the numbers of one file, whose decimal mark may be a point or a comma."""

    def __init__(self, delimiter: str) -> None:
        self._commas_expected = delimiter == ";"
        self._has_decimal: set[str] = set()
        # By mark: the first number where it may group thousands.
        self._doubtful: dict[str, str] = {}

    def read_all(self, cells: Sequence[str], line: int) -> Sequence[float | None]:
        """`read` for each cell, but quick for the usual ones."""
        if "." in self._has_decimal or "." not in "".join(cells):
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        return [self.read(cell, line) for cell in cells]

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
