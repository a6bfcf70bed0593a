"""Writing CSV files that a spreadsheet can open safely."""

import contextlib
import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nnrt.data.text import inert


@contextlib.contextmanager
def csv_writer(path: Path) -> Iterator[Callable[[Iterable[str], Iterable[str]], None]]:
    """Yield a function that writes one row: cells of text, then cells that we made ourselves."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        # A lone carriage return would not be quoted, and would start a row in a spreadsheet.
        yield lambda texts, own: writer.writerow(
            [*(inert(text.replace("\r\n", "\n").replace("\r", "\n")) for text in texts), *own]
        )
