"""The base class of data sources, and the sources that wrap another.

Programs subclass these and use their underscored names, so those are part of the interface.
Each source draws from its generator when and as nnabla's does, which gives the same order.
"""

import atexit
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.files import PathLike
from nnrt.nnabla.config import nnabla_config
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils._chunks import Chunk, Sample, read_chunk, write_cache

Rng = np.random.RandomState | None

_NNABLA_SEED = 313
_unclosed = weakref.WeakValueDictionary[int, "DataSource"]()


@atexit.register
def _close_all() -> None:
    """Programs count on this to stop the workers of their own sources."""
    while _unclosed:
        _unclosed.popitem()[1].close()


class DataSource:
    """A subclass sets `_size` and `_variables`, and defines `_get_data`.

    One that shuffles also extends `reset`, which is called before each epoch.
    """

    def __init__(self, shuffle: bool = False, rng: Rng = None) -> None:
        self._shuffle, self._rng = shuffle, rng or np.random.RandomState(_NNABLA_SEED)
        self._variables: Sequence[str] = ()
        self._size = self._position = 0
        self._generation = -1
        self._closed = False
        # A cache records these, so that its rows can be traced to those of a CSV.
        self._order: Any = None
        self._original_order: Any = None
        self._original_source_uri: PathLike | None = None
        _unclosed[id(self)] = self

    def _get_data(self, position: int) -> Sample:
        """The sample at this place in the epoch, with a value for each variable."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_data(position)")

    def _get_data_of_generation(self, position: int, generation: int) -> Sample:
        """Slices of one source may be in different epochs."""
        return self._get_data(position)

    def _generate_order(self, generation: int) -> None:
        """Get ready for `_get_data_of_generation`."""

    def apply_order(self) -> None:
        """Called after the batch in which an epoch ended."""

    def reset(self) -> None:
        self._position = 0

    def next(self) -> Sample:
        sample = self._get_data(self._position)
        self._position += 1
        return sample

    def close(self) -> None:
        self._closed = True
        _unclosed.pop(id(self), None)

    def __next__(self) -> Sample:
        return self.next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def variables(self) -> Sequence[str]:
        return self._variables

    @property
    def size(self) -> int:
        return self._size

    @property
    def position(self) -> int:
        return self._position

    @property
    def order(self) -> Any:
        return self._order

    @property
    def shuffle(self) -> bool:
        return self._shuffle

    @shuffle.setter
    def shuffle(self, value: bool) -> None:
        self._shuffle = value


class _ChunkedSource(DataSource):
    """The rows of a cache folder. An epoch takes one chunk after another, and reads each once."""

    def _use(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self._starts = np.cumsum([0, *(chunk.rows for chunk in chunks)])
        self._chunk_of = np.repeat(np.arange(len(chunks)), [chunk.rows for chunk in chunks])
        self._size = len(self._chunk_of)
        self._order, self._original_order = np.arange(self._size), np.arange(self._size)
        self._loaded: tuple[int, list[Array]] = -1, []

    def _get_data(self, position: int) -> Sample:
        number = self._chunk_of[row := self._order[position]]
        loaded, arrays = self._loaded  # one attribute, since threads that fill a cache share it
        if loaded != number:
            arrays = read_chunk(self._chunks[number].path, self._variables)
            self._loaded = number, arrays
        return [array[row - self._starts[number]] for array in arrays]


class DataSourceWithFileCache(_ChunkedSource):
    """Writes all samples to `cache_dir`, or to a temporary folder, and serves them from there."""

    def __init__(
        self,
        data_source: DataSource,
        cache_dir: PathLike | None = None,
        cache_file_name_prefix: str = "cache",
        shuffle: bool = False,
        rng: Rng = None,
    ) -> None:
        import tempfile

        super().__init__(shuffle, rng)
        self._data_source, self._variables = data_source, data_source.variables
        self._temporary = None
        if cache_dir is None:
            parent = nnabla_config["DATA_ITERATOR"]["data_source_file_cache_location"]
            self._temporary = tempfile.TemporaryDirectory(prefix="nnrt-", dir=parent or None)
            cache_dir = self._temporary.name
        self._cache_dir = cache_dir
        self._use(write_cache(data_source, Path(cache_dir).absolute(), cache_file_name_prefix))
        self._chunk_order = np.arange(len(self._chunks))
        self._rows_by_chunk = np.split(np.arange(self._size), self._starts[1:-1])

    def reset(self) -> None:
        """Each epoch shuffles the order of the one before."""
        if self._shuffle and self._size:
            for order in (self._chunk_order, *self._rows_by_chunk):
                self._rng.shuffle(order)
            self._order = np.concatenate([self._rows_by_chunk[n] for n in self._chunk_order])
        self._data_source.reset()
        self._generation += 1
        super().reset()

    def close(self) -> None:
        if not self._closed:
            super().close()
            if self._temporary:
                self._temporary.cleanup()
            self._data_source.close()


class DataSourceWithMemoryCache(DataSource):
    """Keeps the samples of the first epoch, if they fit `data_source_buffer_max_size`.

    As in nnabla, the second epoch repeats their order, and later ones are shuffled.
    """

    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Rng = None) -> None:
        super().__init__(shuffle, rng)
        self._data_source, self._variables = data_source, data_source.variables
        self._size, self._order = data_source.size, range(data_source.size)
        self._cache: dict[int, Sample] = {}
        first = data_source._get_data(0) if self._size else ()
        most = int(nnabla_config["DATA_ITERATOR"]["data_source_buffer_max_size"])
        self._on_memory = self._size * sum(map(_bytes_of, first)) < most

    def _get_data(self, position: int) -> Sample:
        self._position = position  # which tells `reset` that a slice has been reading
        if not self._on_memory:
            return self._data_source._get_data(position)
        index = int(self._order[position])
        if (sample := self._cache.get(index)) is None:
            sample = self._cache[index] = self._data_source._get_data(index)
        return sample

    def reset(self) -> None:
        if not self._on_memory:
            self._data_source.reset()
        else:
            shuffles = self._shuffle and self._generation >= 0
            self._order = self._rng.permutation(self._size) if shuffles else range(self._size)
            self._generation = self._generation + 1 if self._position else -1
            # While samples are missing, as under a slice, the source must keep its order.
            if self._position and len(self._cache) == self._size:
                self._data_source._position = self._position
                self._data_source.reset()
        super().reset()

    def apply_order(self) -> None:
        if not self._on_memory:
            self._data_source.apply_order()

    def close(self) -> None:
        if not self._closed:
            super().close()
            self._data_source.close()


def _bytes_of(value: Any) -> int:
    """Lists count as float32, because the total decides the order of samples, as in nnabla."""
    array = np.asarray(value, object if isinstance(value, list) else None)
    return array.size * (4 if isinstance(value, list) else array.itemsize)


class SlicedDataSource(DataSource):
    """The positions from `slice_start` up to `slice_end` of each epoch of `data_source`.

    That source decides the order, so processes that seed it alike share out each epoch.
    """

    def __init__(
        self,
        data_source: DataSource,
        shuffle: bool = False,
        rng: Rng = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
    ) -> None:
        super().__init__(shuffle, rng)
        start, end = slice_start or 0, data_source.size if slice_end is None else slice_end
        if not 0 <= start <= end <= data_source.size:
            raise UsageError(f"cannot slice from {start} to {end} of {data_source.size} samples")
        self._data_source, self._variables = data_source, data_source.variables
        self._slice_start, self._slice_end, self._size = start, end, end - start
        self._generation = 0

    def _get_data(self, position: int) -> Sample:
        place = self._slice_start + position
        return self._data_source._get_data_of_generation(place, self._generation)

    def reset(self) -> None:
        self._data_source.reset()
        self._data_source._position = self._slice_start
        super().reset()

    def apply_order(self) -> None:
        self._generation += 1
        self._data_source._generate_order(self._generation)


__getattr__ = missing_names(__name__)
