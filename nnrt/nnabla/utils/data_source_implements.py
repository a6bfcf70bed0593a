"""Data sources for a function, a CSV dataset, a cache folder, and several sources in a row."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.files import PathLike
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils import _files
from nnrt.nnabla.utils._checks import reading
from nnrt.nnabla.utils._chunks import Chunk, Sample
from nnrt.nnabla.utils.data_source import DataSource as DataSource
from nnrt.nnabla.utils.data_source import Rng, _ChunkedSource
from nnrt.nnabla.utils.data_source_loader import load

_ORDERS_KEPT = 15  # for slices that are some epochs behind the others


def _epoch_order(source: DataSource) -> Array:
    return source._rng.permutation(source.size) if source.shuffle else np.arange(source.size)


class SimpleDataSource(DataSource):
    """`load_func(index)` gives a sample. The variables are called x0, x1 and so on."""

    def __init__(
        self,
        load_func: Callable[[Any], Sample],
        num_examples: int,
        shuffle: bool = False,
        rng: Rng = None,
    ) -> None:
        super().__init__(shuffle, rng)
        self._load_func, self._size, self._generation = load_func, num_examples, 0
        self._variables = [f"x{number}" for number in range(len(load_func(0)))]
        self._orders: dict[int, Array] = {}
        self._generate_order(0)

    def _get_data(self, position: int) -> Sample:
        return self._get_data_of_generation(position, self._generation)

    def _get_data_of_generation(self, position: int, generation: int) -> Sample:
        if generation not in self._orders:  # its reader is too far behind the others
            self._generate_order(generation)
        return self._load_func(self._orders[generation][position])

    def _generate_order(self, generation: int) -> None:
        if generation not in self._orders:
            if len(self._orders) == _ORDERS_KEPT:
                del self._orders[next(iter(self._orders))]
            self._orders[generation] = _epoch_order(self)

    def apply_order(self) -> None:
        self._generation += 1
        self._generate_order(self._generation)


class CacheDataSource(_ChunkedSource):
    """A cache folder. `normalize` scales uint8 and uint16 to the range from 0 to 1."""

    def __init__(
        self, cachedir: PathLike, shuffle: bool = False, rng: Rng = None, normalize: bool = False
    ) -> None:
        from nnrt.data.cache import Cache

        super().__init__(shuffle, rng)
        with reading(""):
            cache = Cache(_files.local_path(cachedir).absolute())
        self._cachedir, self._normalize, self._variables = cachedir, normalize, cache.variables
        self._use(list(map(Chunk, map(Path, cache.files()), cache.counts)))
        self.reset()

    def _get_data(self, position: int) -> Sample:
        sample = super()._get_data(position)
        return list(map(_normalized, sample)) if self._normalize else sample

    def reset(self) -> None:
        self._order = self._original_order
        if self._shuffle:
            self._order = np.concatenate(
                [
                    self._starts[number] + self._rng.permutation(self._chunks[number].rows)
                    for number in self._rng.permutation(len(self._chunks))
                ]
            )
        self._generation += 1
        super().reset()


def _normalized(values: Array) -> Array:
    if values.dtype not in (np.uint8, np.uint16):
        return values
    return values.astype(np.float32) * np.float32(1 / np.iinfo(values.dtype).max)


class CsvDataSource(DataSource):
    """A CSV of numbers and of paths to files. `normalize` scales pictures to 0 to 1."""

    def __init__(
        self, filename: PathLike, shuffle: bool = False, rng: Rng = None, normalize: bool = False
    ) -> None:
        from nnrt.data.cell_files import CellFiles
        from nnrt.data.sheet import Sheet, variable_of
        from nnrt.data.text import ANY_STYLE

        super().__init__(shuffle, rng)
        self._filename = self._original_source_uri = filename
        self._normalize = normalize
        (path := _files.local_path(filename).absolute()).stat()  # raises FileNotFoundError
        with reading(""):
            sheet = Sheet(path, (), ANY_STYLE)
        self._cell_files = CellFiles(path.parent, sheet.encodings[0])
        names, self._variables = list(map(variable_of, sheet.headings)), tuple(sheet.variables)
        kept = [column for column, name in enumerate(names) if name in self._variables]
        self._columns = [
            [place for place, column in enumerate(kept) if names[column] == name]
            for name in self._variables
        ]
        self._is_list = [
            "__" in sheet.headings[names.index(name)].partition(":")[0] or names.count(name) > 1
            for name in self._variables
        ]
        self._rows: list[list[str]] = []
        self._lines: list[int] = []
        with reading(filename):
            if not kept:
                raise UsageError("expected a header that names variables, found only comments")
            for line, cells in sheet.rows():
                if len(cells) <= kept[-1] or any(cells[len(names) :]):
                    raise UsageError(
                        f"line {line}: expected {len(names)} cells, found {len(cells)}"
                    )
                self._rows.append([cells[column] for column in kept])
                self._lines.append(line)
        self._size = len(self._rows)
        self._order, self._original_order = list(range(self._size)), list(range(self._size))
        self.reset()

    def _get_data(self, position: int) -> Sample:
        row = self._order[position]
        try:
            return self._process_row(self._rows[row])
        except UsageError as error:
            error.within(f"{self._filename}, line {self._lines[row]}")
            raise

    def _process_row(self, row: Sequence[str]) -> Sample:
        return tuple(
            [self._get_value(row[column]) for column in columns]
            if is_list
            else self._get_value(row[columns[0]], is_vector=True)
            for columns, is_list in zip(self._columns, self._is_list, strict=True)
        )

    def _get_value(self, value: str, is_vector: bool = False) -> Any:
        try:
            return [float(value)] if is_vector else float(value)
        except ValueError:
            pass
        if not (path := self._cell_files.found(value)):
            raise UsageError(f"expected a number or the path of a local file, found {value!r}")
        with open(path, "rb") as file:  # noqa: PTH123 - pathlib is slow for every cell
            return load(_files.extension_of(path))(file, normalize=self._normalize)

    def reset(self) -> None:
        if self._shuffle:
            self._order = _epoch_order(self).tolist()
        self._generation += 1
        super().reset()


class ConcatDataSource(DataSource):
    """The samples of several sources that have the same variables."""

    def __init__(
        self, data_source_list: Sequence[DataSource], shuffle: bool = True, rng: Rng = None
    ) -> None:
        super().__init__(shuffle, rng)
        if not data_source_list:
            raise UsageError("`data_source_list` is empty")
        self._data_sources, self._variables = data_source_list, data_source_list[0].variables
        self._starts = [0, *itertools.accumulate(source.size for source in data_source_list)]
        self._size = self._starts[-1]
        self.reset()

    def _get_data(self, position: int) -> Sample:
        index = int(self._indexes[position])
        number = bisect.bisect_right(self._starts, index) - 1
        return self._data_sources[number]._get_data(index - self._starts[number])

    def reset(self) -> None:
        self._indexes = _epoch_order(self)
        super().reset()


__getattr__ = missing_names(__name__)
