"""Batches from a dataset's CSV or cache folder."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtWarning, located, require
from nnrt.data.cache import ORIGINAL, Cache, is_cache
from nnrt.data.columns import Column, NumberColumn
from nnrt.data.sample_reader import Fitting, SampleReader
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget
from nnrt.data.table import Table
from nnrt.data.text import ANY_STYLE, CsvStyle

_NUMBERS_AT_ONCE = 2**16


class Source(Protocol):
    """Where a dataset's rows come from."""

    path: Path

    def __len__(self) -> int: ...

    def place(self, row: int) -> str:
        """How messages name a row."""


@dataclass
class Dataset:
    """Decodes each file when it is first needed."""

    table: Source
    columns: Mapping[str, Column]
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by variable
    has_images: bool = False  # among the inputs, in its first row

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def batch(self, rows: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """`shapes` has the shape of one sample of each variable."""
        return {name: self.columns[name].read(rows, shape) for name, shape in shapes.items()}

    def prefetch(self, rows: Array, shapes: Mapping[str, Shape]) -> None:
        """Start decoding for a later `batch`, which gives the same results and errors without."""
        for name, shape in shapes.items():
            self.columns[name].prefetch(rows, shape)

    def numbers(self, name: str) -> Iterator[tuple[Array, Array]]:
        """All rows and their values, a block at a time, if the CSV itself holds the variable."""
        if isinstance(column := self.columns[name], NumberColumn):
            shape = column.sample_shape()
            step = max(1, _NUMBERS_AT_ONCE // shape[0])
            for start in range(0, len(self), step):
                rows = np.arange(start, min(start + step, len(self)))
                yield rows, column.read(rows, shape)


def places_of(uri: str, model_paths: Sequence[str]) -> list[Path]:
    """Where a model's dataset may be: beside the model, then in the working folder."""
    on_windows_drive = PureWindowsPath(uri).drive and not uri.startswith("/")
    if not uri or "\0" in uri or "://" in uri or (on_windows_drive and os.name != "nt"):
        return []
    relative = uri.replace("\\", "/")
    beside = [Path(path).parent / relative for path in model_paths[:1]]
    return list(dict.fromkeys([*beside, Path(relative)]))


def open_dataset(
    path: Path,
    wanted: Collection[str],
    normalize_images: bool,
    budget: Budget,
    style: CsvStyle = ANY_STYLE,
    fitting: Fitting | None = None,
) -> Dataset:
    """The variables in `wanted` that the CSV or cache folder at `path` has.

    Without `fitting`, images come as they are stored.
    """
    readers = {name: SampleReader(name, normalize_images, style, fitting) for name in wanted}
    if path.is_dir():
        cache = _open_cache(path)
        names = [name for name in wanted if name in cache.variables]
        dataset = Dataset(cache, {n: cache.column(n, readers[n], budget) for n in names})
    else:
        sheet = Sheet(path, wanted, style)
        table = Table(sheet, budget)
        columns = {name: table.column(name, readers[name]) for name in sheet.columns}
        dataset = Dataset(table, columns, {name: sheet.class_names(name) for name in columns})
    dataset.has_images = any(reader.gave_input_image for reader in readers.values())
    if fitting and fitting.choices.change_values and not dataset.has_images:
        message = f"the image options were not applied to {path}: no input there is an image"
        warnings.warn(message, NnrtWarning, stacklevel=2)
    return dataset


class Overview(NamedTuple):
    path: Path
    rows: int
    variables: list[str]  # all of them, spelled as the caller expects where only the case differs
    class_names: dict[str, list[str]]
    widths: dict[str, int]  # the columns of each variable or, in a cache, its elements
    style: CsvStyle


def overview(path: Path, expected: Collection[str], style: CsvStyle = ANY_STYLE) -> Overview:
    """What a dataset holds, without checking its rows. `expected` helps to find the header."""
    if path.is_dir():
        cache = _open_cache(path)
        has_copy = (path / ORIGINAL).is_file()
        names = overview(path / ORIGINAL, cache.variables, style).class_names if has_copy else {}
        return Overview(path, len(cache), cache.variables, names, cache.widths, style)
    sheet = Sheet(path, expected, style)
    spelled = {name.lower(): name for name in sheet.columns}
    sheet = Sheet(
        path,
        [n if n in sheet.columns else spelled.get(n.lower(), n) for n in sheet.variables],
        style,
    )
    with located(path):
        rows = sum(1 for _ in sheet.rows())
        require(rows, "expected rows of samples below the header, found none")
    names = {name: sheet.class_names(name) for name in sheet.columns}
    widths = {name: len(indices) for name, indices in sheet.columns.items()}
    return Overview(path, rows, list(sheet.columns), names, widths, style)


def _open_cache(folder: Path) -> Cache:
    require(
        is_cache(folder),
        f"{folder}: expected a CSV file or a cache folder, found another folder; "
        "`nnrt dataset FOLDER -o DIR` makes CSVs from class folders",
    )
    return Cache(folder)


class RowOrder:
    """An endless walk through the rows. A batch that passes the end goes on from the start."""

    def __init__(self, count: int, shuffle: bool, seed: tuple[int, ...]) -> None:
        self._count, self._shuffle, self._seed = count, shuffle, seed
        self.position = 0
        self._passes: dict[int, Array] = {}  # the latest two, since `peek` looks into the next

    def take(self, count: int) -> Array:
        rows = self.peek(count)
        self.position += count
        return rows

    def peek(self, count: int) -> Array:
        """The rows that `take` would give."""
        parts, position, end = [np.arange(0)], self.position, self.position + count
        while position < end:
            number, start = divmod(position, self._count)
            parts.append(self._order(number)[start : start + end - position])
            position += len(parts[-1])
        return np.concatenate(parts)

    def _order(self, number: int) -> Array:
        if number not in self._passes:
            rows = np.arange(self._count)
            if self._shuffle:
                np.random.default_rng([*self._seed, number]).shuffle(rows)
            self._passes = {n: r for n, r in self._passes.items() if n == number - 1}
            self._passes[number] = rows
        return self._passes[number]
