"""The orders written out here are those that nnabla 1.39 gives."""

import threading
import time

import numpy as np
import pytest
from numpy.random import RandomState
from PIL import Image

from nnrt.nnabla.config import nnabla_config
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.utils.create_cache import CreateCache
from nnrt.nnabla.utils.data_iterator import (
    DataIterator,
    data_iterator,
    data_iterator_cache,
    data_iterator_concat_datasets,
    data_iterator_csv_dataset,
    data_iterator_simple,
)
from nnrt.nnabla.utils.data_source import DataSource

SIZE = 11


class Numbers(DataSource):
    def __init__(self, shuffle=False, rng=None):
        super().__init__(shuffle, rng)
        self._size, self._variables = SIZE, ("x",)
        self.reset()

    def reset(self):
        self.indices = self._rng.permutation(SIZE) if self._shuffle else np.arange(SIZE)
        super().reset()

    def _get_data(self, position):
        return (self.indices[position],)


def first(count, iterator, variable=0):
    batches = [iterator.next()[variable] for _ in range(-(-count // iterator.batch_size))]
    return np.concatenate(batches, axis=None)[:count].tolist()


def alone(index):
    return (index,)


@pytest.fixture(autouse=True)
def settings():
    section = nnabla_config["DATA_ITERATOR"]
    before = dict(section)
    section["data_source_file_cache_size"] = "4"
    yield section
    section.update(before)


@pytest.fixture
def dataset(tmp_path):
    lines = ["x:picture,#note,y,v__0,v__1,m"]
    for n in range(SIZE):
        Image.new("RGB", (4, 3), (n, 255, 0)).save(tmp_path / f"{n}.png")
        (tmp_path / f"{n}.csv").write_text(f"{n},1\n2,3\n")
        lines.append(f"{n}.png,any text,{n},{n / 2},7,{n}.csv")
    (path := tmp_path / "all.csv").write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("use_thread", [False, True])
@pytest.mark.parametrize(
    ("in_memory", "in_files", "order"),
    [
        (False, False, [1, 7, 3, 0, 8, 5, 10, 4, 2, 9, 6, 9, 3, 5, 10, 0, 6, 1, 8, 7, 4, 2, 3, 2]),
        (False, True, [3, 9, 2, 4, 7, 1, 0, 6, 8, 5, 10, 2, 3, 9, 4, 10, 5, 8, 0, 7, 6, 1, 3, 9]),
        (True, False, [2, 3, 4, 9, 1, 6, 0, 7, 10, 8, 5] * 2 + [8, 9, 6, 5, 2, 0, 3, 10, 7, 1, 4]),
        (True, True, [2, 3, 4, 9, 1, 6, 0, 7, 10, 8, 5] * 2 + [9, 4, 6, 10, 1, 2, 5, 3, 0, 7, 8]),
    ],
)
def test_a_source_and_its_caches_share_a_generator(use_thread, in_memory, in_files, order):
    rng = RandomState(1)
    with data_iterator(Numbers(True, rng), 3, rng, use_thread, in_memory, in_files) as iterator:
        assert first(len(order), iterator) == order


def test_the_order_of_a_function():
    iterator = data_iterator_simple(alone, SIZE, 3, True, RandomState(2))
    assert first(18, iterator) == [4, 1, 9, 5, 0, 7, 2, 3, 6, 10, 8, 4, 0, 7, 6, 2, 8, 3]


def test_the_order_of_joined_sources():
    iterator = data_iterator_concat_datasets(
        [Numbers(True), Numbers()], 3, True, RandomState(2), with_memory_cache=False
    )
    assert first(14, iterator) == [8, 6, 9, 5, 1, 0, 10, 2, 8, 1, 7, 6, 3, 7]


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_a_cache_is_written_and_read_in_nnablas_order(dataset, tmp_path, settings, suffix):
    settings["cache_file_format"] = suffix
    CreateCache(dataset, shuffle=True).create(folder := tmp_path / "cache", normalize=False)
    index = (folder / "cache_index.csv").read_text().split()
    assert index[::2] == [
        f"cache_00000000_00000003{suffix},4",
        f"cache_00000008_00000010{suffix},3",
    ]
    assert (folder / "original.csv").read_bytes() == dataset.read_bytes()
    iterator = data_iterator_cache(folder, 3, True, RandomState(3), with_memory_cache=False)
    order = first(15, iterator, iterator.variables.index("y"))
    assert order == [6, 2, 4, 3, 7, 9, 8, 10, 0, 1, 5, 1, 5, 0, 10]
    pictures = iterator.next()[iterator.variables.index("x")]
    assert pictures.dtype == np.float32 and (pictures[:, 1] == 1).all()


def test_a_csv_gives_pictures_numbers_and_tables(dataset):
    with data_iterator_csv_dataset(dataset, 2) as iterator:
        x, y, v, m = iterator.next()
    assert iterator.variables == ("x", "y", "v", "m")
    assert x.shape == (2, 3, 3, 4) and x[1, :, 0, 0].tolist() == [1 / 255, 1, 0]
    assert (y.tolist(), v.tolist()) == ([[0], [1]], [[0, 7], [0.5, 7]])
    assert m[1].tolist() == [[1, 1], [2, 3]]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("absent.png,,1,2,3,0.csv", "line 13: expected a number or the path .* 'absent.png'"),
        ("0.png,,1", "line 13: expected 6 cells, found 3"),
        ("0.png,,1,2,3,0.png", "variable 'm' must have one shape"),
    ],
)
def test_a_bad_row_is_named(dataset, row, problem):
    dataset.write_text(f"{dataset.read_text()}\n{row}\n")
    with pytest.raises(UsageError, match=problem):
        data_iterator_csv_dataset(dataset, 2)


def test_a_dataset_is_never_downloaded():
    with pytest.raises(UsageError, match="download the data first"):
        data_iterator_csv_dataset("s3://bucket/all.csv", 2)


def test_a_temporary_cache_goes_on_closing(tmp_path, settings):
    settings["data_source_file_cache_location"] = str(tmp_path)
    with data_iterator(Numbers(), 3, with_file_cache=True):
        assert list(tmp_path.glob("*/cache_index.csv"))
    assert not list(tmp_path.iterdir())


def test_callbacks_come_for_each_epoch_that_ends_in_a_batch():
    calls = []
    iterator = DataIterator(Numbers(), 25, epoch_end_callbacks=[lambda n: calls.append(-n)])
    iterator.register_epoch_begin_callback(calls.append)
    assert (calls, iterator.position) == ([], 0)
    iterator.next()
    assert (calls, iterator.epoch, iterator.position) == ([0, 1, -1, 2], 2, 3)


@pytest.mark.parametrize("use_thread", [False, True])
def test_an_exhausted_iterator_stays_so_until_it_is_rewound(use_thread):
    iterator = DataIterator(Numbers(), 4, use_thread=use_thread, stop_exhausted=True)
    whole = [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [x.tolist() for (x,) in iterator] == whole
    assert list(iterator) == []
    iterator._reset()
    assert [x.tolist() for (x,) in iterator] == whole


def test_rewinding_drops_the_batch_that_was_read_ahead():
    iterator = DataIterator(Numbers(), 2)
    iterator.next()
    iterator._reset()
    assert first(4, iterator) == [0, 1, 2, 3]


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_an_error_of_the_source_comes_with_its_batch(seconds):
    def load(index):
        time.sleep(seconds)
        return (1 // (2 - int(index)),)

    iterator = data_iterator_simple(load, SIZE, 1)
    assert first(2, iterator) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        iterator.next()


def test_a_slow_source_is_read_while_the_caller_works():
    may_go_on, readers = threading.Event(), set()

    def load(index):
        if index:
            readers.add(threading.current_thread())
            time.sleep(0.01)
        return (index if index < 2 or may_go_on.wait(30) else -1,)

    iterator = data_iterator_simple(load, SIZE, 2)
    assert first(2, iterator) == [0, 1]
    may_go_on.set()
    assert first(4, iterator) == [2, 3, 4, 5]
    assert threading.current_thread() not in readers


def test_a_quick_source_gets_no_thread(monkeypatch):
    monkeypatch.setattr("sys.getswitchinterval", lambda: 30)
    iterator = data_iterator_simple(lambda _: (threading.get_ident(),), SIZE, 1)
    assert set(first(5, iterator)[1:]) == {threading.get_ident()}


def test_samples_that_are_none_are_skipped():
    iterator = data_iterator_simple(lambda n: None if n % 2 else (n,), SIZE, 4)
    assert first(8, iterator) == [0, 2, 4, 6, 8, 10, 0, 2]


def test_an_empty_source_is_refused():
    with pytest.raises(UsageError, match="is empty"):
        data_iterator_simple(alone, 0, 4).next()


def test_data_too_large_for_the_memory_cache_are_still_shuffled(settings):
    settings["data_source_buffer_max_size"] = "1"
    iterator = data_iterator_simple(alone, SIZE, SIZE, True, with_memory_cache=True)
    assert first(SIZE, iterator) != first(SIZE, iterator)


@pytest.mark.parametrize(
    ("drop_last", "parts"),
    [
        (False, [[0, 1, 2, 3], [4, 5, 6, 7], [7, 8, 9, 10]]),
        (True, [[0, 1, 2, 0], [3, 4, 5, 3], [6, 7, 8, 6]]),
    ],
)
@pytest.mark.parametrize("use_cache", [False, True])
def test_slices_have_one_size(drop_last, parts, use_cache):
    whole = data_iterator(Numbers(), 2, with_file_cache=True)
    slices = [whole.slice(None, 3, n, use_cache=use_cache, drop_last=drop_last) for n in range(3)]
    assert [first(4, each) for each in slices] == parts


@pytest.mark.parametrize("use_thread", [False, True])
@pytest.mark.parametrize("in_memory", [False, True])
def test_processes_share_out_each_shuffled_epoch(use_thread, in_memory):
    def part(rank):
        whole = data_iterator(Numbers(True), 5, None, use_thread, in_memory)
        return whole.slice(None, 2, rank, drop_last=True)

    ranks = part(0), part(1)
    epochs = [(*first(5, ranks[0]), *first(5, ranks[1])) for _ in range(5)]
    assert all(len(set(epoch)) == 10 for epoch in epochs)
    assert len(set(epochs)) >= 4


@pytest.mark.parametrize(
    "arguments",
    [{}, {"num_of_slices": 2}, {"num_of_slices": 2, "slice_pos": 2}]
    + [{"slice_start": 5, "slice_end": end} for end in (None, 4, 12)],
)
def test_a_senseless_slice_is_refused(arguments):
    with pytest.raises(UsageError, match="slice"):
        DataIterator(Numbers(), 2).slice(None, **arguments)
