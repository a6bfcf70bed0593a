"""Batches from a dataset's CSV or cache folder."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import located, require
from nnrt.data.cache import ORIGINAL, Cache, is_cache
from nnrt.data.columns import Column, NumberColumn
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget
from nnrt.data.table import Table

_NUMBERS_AT_ONCE = 2**16


class Source(Protocol):
    """Where a dataset's rows come from."""

    path: Path

    def __len__(self) -> int: ...

    def place(self, row: int) -> str:
        """How messages name a row."""


@dataclass
class Dataset:
    """Decodes each file when it is first needed. Nothing is resized and no channel is converted."""

    table: Source
    columns: Mapping[str, Column]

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
    path: Path, wanted: Collection[str], normalize_images: bool, budget: Budget
) -> Dataset:
    """The variables in `wanted` that the CSV or cache folder at `path` has."""
    if path.is_dir():
        cache = _open_cache(path)
        names = [name for name in wanted if name in cache.variables]
        columns = {name: cache.column(name, normalize_images, budget) for name in names}
        return Dataset(cache, columns)
    sheet = Sheet(path, wanted)
    table = Table(sheet, budget)
    columns = {name: table.column(name, normalize_images) for name in sheet.columns}
    return Dataset(table, columns)


class Overview(NamedTuple):
    path: Path
    rows: int
    variables: list[str]  # all of them, spelled as the caller expects where only the case differs
    class_names: dict[str, list[str]]
    widths: dict[str, int]  # the columns of each variable or, in a cache, its elements


def overview(path: Path, expected: Collection[str]) -> Overview:
    """What a dataset holds, without checking its rows. `expected` helps to find the header."""
    if path.is_dir():
        cache = _open_cache(path)
        has_copy = (path / ORIGINAL).is_file()
        names = overview(path / ORIGINAL, cache.variables).class_names if has_copy else {}
        return Overview(path, len(cache), cache.variables, names, cache.widths)
    sheet = Sheet(path, expected)
    spelled = {name.lower(): name for name in sheet.columns}
    sheet = Sheet(
        path,
        [n if n in sheet.columns else spelled.get(n.lower(), n) for n in sheet.variables],
    )
    with located(path):
        rows = sum(1 for _ in sheet.rows())
        require(rows, "expected rows of samples below the header, found none")
    names = {name: sheet.class_names(name) for name in sheet.columns}
    widths = {name: len(indices) for name, indices in sheet.columns.items()}
    return Overview(path, rows, list(sheet.columns), names, widths)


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
