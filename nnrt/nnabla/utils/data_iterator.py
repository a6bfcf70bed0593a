"""Batches from a data source, in the order that nnabla gives them."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from nnrt.base.arrays import Array, ceil_div
from nnrt.base.files import PathLike
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils._chunks import Sample, stacked
from nnrt.nnabla.utils.data_source import DataSource, Rng
from nnrt.nnabla.utils.data_source import DataSourceWithFileCache as DataSourceWithFileCache
from nnrt.nnabla.utils.data_source import DataSourceWithMemoryCache as DataSourceWithMemoryCache
from nnrt.nnabla.utils.data_source import SlicedDataSource as SlicedDataSource
from nnrt.nnabla.utils.data_source_implements import CacheDataSource as CacheDataSource
from nnrt.nnabla.utils.data_source_implements import ConcatDataSource as ConcatDataSource
from nnrt.nnabla.utils.data_source_implements import CsvDataSource as CsvDataSource
from nnrt.nnabla.utils.data_source_implements import SimpleDataSource as SimpleDataSource

EpochCallback = Callable[[int], object]


class _Batch(NamedTuple):
    arrays: tuple[Array, ...]
    epochs_ended: int
    position: int  # of the source, afterwards
    seconds: float


class _ReadAhead:
    """Reads a batch at once or in a thread. An error waits until the batch is asked for."""

    def __init__(self, read: Callable[[], _Batch], in_thread: bool) -> None:
        self._outcome: _Batch | BaseException
        self._thread = None
        if in_thread:
            self._thread = threading.Thread(target=self._run, args=(read, BaseException))
            self._thread.start()
        else:
            self._run(read, Exception)

    def _run(self, read: Callable[[], _Batch], deferred: type[BaseException]) -> None:
        try:
            self._outcome = read()
        except deferred as error:
            self._outcome = error

    def wait(self, seconds: float | None = None) -> None:
        if self._thread:
            self._thread.join(seconds)

    def result(self) -> _Batch:
        self.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class DataIterator:
    """Gives an array for each variable. A batch that passes the end goes on from the start.

    With `stop_exhausted` it stops before that batch instead. The source does the shuffling, so
    nothing is drawn from `rng`.

    With `use_thread` the source is read one batch ahead, which decides the order in which sources
    draw from a generator that they share. Only a slow source really gets a thread: while a thread
    runs Python, the caller may have to wait a whole switch interval for its own turn.
    """

    def __init__(
        self,
        data_source: DataSource,
        batch_size: int,
        rng: Rng = None,
        use_thread: bool = True,
        epoch_begin_callbacks: Iterable[EpochCallback] = (),
        epoch_end_callbacks: Iterable[EpochCallback] = (),
        stop_exhausted: bool = False,
    ) -> None:
        if batch_size < 1:
            raise UsageError(f"`batch_size` must be at least 1, found {batch_size}")
        if not len(data_source.variables):
            raise UsageError(f"{type(data_source).__name__} must name its `_variables`")
        self._data_source, self._batch_size = data_source, batch_size
        self._size, self._variables = data_source.size, data_source.variables
        self._shuffle = data_source.shuffle
        self._use_thread, self._stop_exhausted = use_thread, stop_exhausted
        self._epoch_begin_callbacks = list(epoch_begin_callbacks)
        self._epoch_end_callbacks = list(epoch_end_callbacks)
        self._current_epoch = 0
        self._closed = False
        self._lock = threading.Lock()  # shared with slices, which read the same source
        self._ahead: _ReadAhead | None = None
        self._reset()

    def _reset(self) -> None:
        """Rewind. Programs call this, in spite of its name."""
        self._wait()
        with self._lock:
            self._data_source.reset()
        self._position = self._data_source.position
        self._start()

    def _start(self) -> None:
        if self._use_thread:
            self._ahead = _ReadAhead(self._read, in_thread=True)  # its speed is not yet known
            self._ahead.wait(sys.getswitchinterval())

    def _wait(self) -> None:
        if self._ahead:
            self._ahead.wait()

    def _read(self) -> _Batch:
        source, size, wanted = self._data_source, self._size, self._batch_size
        samples: list[Sample] = []
        epochs_ended = skipped = 0
        with self._lock:
            began = time.perf_counter()
            while len(samples) < wanted:
                if self._stop_exhausted and source.position + wanted - len(samples) > size:
                    raise StopIteration
                if skipped >= size:
                    raise UsageError("the data source is empty, or all of its samples are None")
                sample: Sample | None = source.next()
                if sample is None:
                    skipped += 1
                else:
                    samples.append(sample)
                    skipped = 0
                if source.position >= size and not self._stop_exhausted:
                    epochs_ended += 1
                    source.reset()
            if epochs_ended:
                source.apply_order()
            position = source.position
        arrays = tuple(self._column(samples, number) for number in range(len(self._variables)))
        return _Batch(arrays, epochs_ended, position, time.perf_counter() - began)

    def _column(self, samples: Sequence[Sample], number: int) -> Array:
        try:
            values = [sample[number] for sample in samples]
        except (LookupError, TypeError) as error:
            raise UsageError(
                f"each sample must be a tuple with a value for each of {list(self._variables)}"
            ) from error
        return stacked(values, self._variables[number])

    def next(self) -> tuple[Array, ...]:
        self._wait()  # an interrupt here loses no batch
        ahead, self._ahead = self._ahead, None
        batch = ahead.result() if ahead else self._read()
        self._position = batch.position
        if self._use_thread:
            self._ahead = _ReadAhead(self._read, batch.seconds > sys.getswitchinterval())
        for _ in range(batch.epochs_ended):
            for callback in self._epoch_end_callbacks:
                callback(self._current_epoch)
            self._current_epoch += 1
            for callback in self._epoch_begin_callbacks:
                callback(self._current_epoch)
        return batch.arrays

    def slice(
        self,
        rng: Rng,
        num_of_slices: int | None = None,
        slice_pos: int | None = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        cache_dir: PathLike | None = None,
        use_cache: bool = False,
        drop_last: bool = False,
    ) -> "DataIterator":
        """An endless iterator over one of `num_of_slices` equal parts, or over a range.

        If the parts do not come out even, the last ones overlap, or `drop_last` leaves out the
        rest. With `use_cache` the part keeps its first samples, and `rng` shuffles those.
        """
        if (slice_start, slice_end) == (None, None) and num_of_slices and slice_pos is not None:
            if not 0 <= slice_pos < num_of_slices:
                raise UsageError(f"there is no slice {slice_pos} among {num_of_slices}")
            size = self._size
            length = size // num_of_slices if drop_last else ceil_div(size, num_of_slices)
            slice_start = min(length * slice_pos % max(1, size), size - length)
            slice_end = slice_start + length
        elif None in (slice_start, slice_end) or (num_of_slices, slice_pos) != (None, None):
            raise UsageError(
                "give either `num_of_slices` and `slice_pos`, or `slice_start` and `slice_end`"
            )
        self._wait()
        whole, shuffle = self._data_source, self._shuffle
        part: DataSource = SlicedDataSource(whole, whole.shuffle, None, slice_start, slice_end)
        with self._lock:
            if use_cache and (cache_dir is not None or _has_file_cache(whole)):
                prefix = f"cache_sliced_{slice_start:08}_{slice_end:08}"
                part = DataSourceWithFileCache(part, cache_dir, prefix, shuffle, rng)
            if use_cache:
                part = DataSourceWithMemoryCache(part, shuffle, rng)
            sliced = DataIterator(part, self._batch_size, use_thread=False)
        sliced._lock, sliced._use_thread = self._lock, True
        sliced._start()
        return sliced

    def register_epoch_begin_callback(self, callback: EpochCallback) -> None:
        self._epoch_begin_callbacks.append(callback)

    def register_epoch_end_callback(self, callback: EpochCallback) -> None:
        self._epoch_end_callbacks.append(callback)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._wait()
            self._data_source.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Array, ...]:
        return self.next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """How many have ended."""
        return self._current_epoch

    @property
    def position(self) -> int:
        """Where in its epoch the next batch starts."""
        return self._position

    @property
    def size(self) -> int:
        return self._size

    @property
    def variables(self) -> Sequence[str]:
        return self._variables

    @property
    def batch_size(self) -> int:
        return self._batch_size


def _has_file_cache(source: object) -> bool:
    inner = getattr(source, "_data_source", None)
    return inner is not None and (hasattr(source, "_cache_dir") or _has_file_cache(inner))


def data_iterator(
    data_source: DataSource,
    batch_size: int,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: PathLike | None = None,
    epoch_begin_callbacks: Iterable[EpochCallback] = (),
    epoch_end_callbacks: Iterable[EpochCallback] = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """`rng` shuffles the caches. A cache reads each sample once, with its augmentation."""
    source, shuffle = data_source, data_source.shuffle
    if with_file_cache:
        source = DataSourceWithFileCache(source, cache_dir, shuffle=shuffle, rng=rng)
    if with_memory_cache:
        source = DataSourceWithMemoryCache(source, shuffle, rng)
    callbacks = epoch_begin_callbacks, epoch_end_callbacks
    return DataIterator(source, batch_size, None, use_thread, *callbacks, stop_exhausted)


def data_iterator_simple(
    load_func: Callable[[Any], Sample],
    num_examples: int,
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = False,
    with_file_cache: bool = False,
    cache_dir: PathLike | None = None,
    epoch_begin_callbacks: Iterable[EpochCallback] = (),
    epoch_end_callbacks: Iterable[EpochCallback] = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches of the tuples that `load_func(index)` returns."""
    source = SimpleDataSource(load_func, num_examples, shuffle, rng)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


def data_iterator_csv_dataset(
    uri: PathLike,
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = True,
    cache_dir: PathLike | None = None,
    epoch_begin_callbacks: Iterable[EpochCallback] = (),
    epoch_end_callbacks: Iterable[EpochCallback] = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from a CSV dataset."""
    source = CsvDataSource(uri, shuffle, rng, normalize)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


def data_iterator_cache(
    uri: PathLike,
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    epoch_begin_callbacks: Iterable[EpochCallback] = (),
    epoch_end_callbacks: Iterable[EpochCallback] = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from a cache folder."""
    source = CacheDataSource(uri, shuffle, rng, normalize)
    caches = with_memory_cache, False, None
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


def data_iterator_concat_datasets(
    data_source_list: Sequence[DataSource],
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: PathLike | None = None,
    epoch_begin_callbacks: Iterable[EpochCallback] = (),
    epoch_end_callbacks: Iterable[EpochCallback] = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from several sources, taken as one."""
    source = ConcatDataSource(data_source_list, shuffle, rng)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


__getattr__ = missing_names(__name__)
