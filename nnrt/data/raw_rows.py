"""The rows of a table or a sensor log, as the numbers that an `Encoding` makes of them."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, NnrtWarning, counted, listing, located
from nnrt.base.limits import check_memory
from nnrt.data.class_names import Classes
from nnrt.data.encoding import Encoding, Field
from nnrt.data.records import MISSING, Records
from nnrt.data.text import CsvStyle
from nnrt.data.windows import held, windows_in

UNLABELLED = -1


def records_for(encoding: Encoding, content: bytes, style: CsvStyle) -> Records:
    records = Records([field.name for field in encoding.inputs], style)
    records.add(content)
    return records


def inputs_of(records: Records, encoding: Encoding) -> Array:
    """The numbers of each row, with missing ones filled in."""
    check_memory(24 * len(records) * len(encoding.features))
    values = np.hstack([_numbers_of(records, field) for field in encoding.inputs])
    values = held(values, records, encoding) if encoding.window else values
    fills = [field.fill for field in encoding.inputs for _ in field.features]
    return np.where(np.isnan(values), fills, values)


def _numbers_of(records: Records, field: Field) -> Array:
    if not field.categories:
        return records.numbers(field.name)[:, None]
    numbers, unknown = _category_numbers(records, field)
    if unknown:
        names = dict.fromkeys(records.cells(field.name)[row] for row in unknown)
        warnings.warn(
            f"column {field.name!r} has {listing(names, most=3)} in {counted(len(unknown), 'row')} "
            f"({records.place(unknown[0])}). No training row does, so that counts as missing",
            NnrtWarning,
            stacklevel=2,
        )
    return np.equal(numbers[:, None], np.arange(len(field.categories))).astype(float)


def _category_numbers(records: Records, field: Field) -> tuple[Array, list[int]]:
    """The number of each row's category, and the rows whose category is unknown."""
    cells, known = records.categories(field.name), Classes(field.categories)
    found = {cell: n for cell in set(cells) if (n := known.number_of(cell)) is not None}
    unknown = [i for i, x in enumerate(cells) if x not in found and x.casefold() not in MISSING]
    return np.array([found.get(cell, UNLABELLED) for cell in cells]), unknown


def targets_of(records: Records, targets: Sequence[Field]) -> Array:
    """A row's class or amounts. A missing class is `UNLABELLED`, and a missing amount NaN."""
    if not (first := targets[0]).categories:
        return np.column_stack([records.numbers(field.name) for field in targets])
    numbers, unknown = _category_numbers(records, first)
    if unknown:
        raise NnrtError(
            f"{records.place(unknown[0])}: column {first.name!r}: expected one of the classes "
            f"{listing(first.categories)}, found {records.cells(first.name)[unknown[0]]!r}"
        )
    return numbers[:, None].astype(float)


def samples_in(content: bytes, encoding: Encoding, style: CsvStyle) -> Array:
    """A sample for each row of a table, or for each window of a log."""
    records = records_for(encoding, content, style)
    values = inputs_of(records, encoding)
    if encoding.window:
        values = values[windows_in(records, encoding, None)[0]]
    records.finish()
    return values


class RawRows:
    """A table or a log that stands for a dataset. `targets` is None if it has none."""

    def __init__(self, path: Path, encoding: Encoding, style: CsvStyle) -> None:
        self.path, self._is_log = path, bool(encoding.window)
        with located(path):
            self._records = records = records_for(encoding, path.read_bytes(), style)
            self.inputs, self.targets = inputs_of(records, encoding), None
            if encoding.targets and all(records.spelling(y.name) for y in encoding.targets):
                self.targets = targets_of(records, encoding.targets)
            self._spans = np.arange(len(records))[:, None]
            if encoding.window:
                labels = self.targets[:, 0] if self.targets is not None else None
                self._spans, _ = windows_in(records, encoding, labels if encoding.classes else None)
                self.inputs = self.inputs[self._spans]
            records.finish()
            if self.targets is not None:
                targets = self.targets[self._spans[:, -1]]
                self.targets = None if np.isnan(targets).all() else targets
        self.headings = ["#first line"] * self._is_log + records.names

    def __len__(self) -> int:
        return len(self._spans)

    def place(self, row: int) -> str:
        return f"{self.path}, {self._records.place(int(self._spans[row, 0]))}"

    def files(self) -> Iterator[str]:
        yield str(self.path)

    def cells(self) -> Generator[list[str], None, None]:
        """Those under `headings`. A window shows its last row."""
        records = self._records
        columns = [records.cells(name) for name in records.names]
        for first, last in self._spans[:, [0, -1]].tolist():
            yield [str(records.lines[first])] * self._is_log + [cells[last] for cells in columns]
