"""Streaming, prefetching, cache folders and finding a model's datasets."""

import io
import os
import tracemalloc
import unicodedata

import h5py
import numpy as np
import pytest
from graphs import assert_close
from PIL import Image

import nnrt
from nnrt.base.errors import NnrtWarning
from nnrt.data.dataset import RowOrder, open_dataset, overview
from nnrt.data.images import as_stored, decode
from nnrt.data.png import read_plain_png
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.format import model_pb2 as pb
from nnrt.training.feeding import locate_dataset

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 1, 2, 3), np.uint8)
LABELS = np.arange(12, dtype=np.float64).reshape(12, 1) % 3
SHAPES = {"x": (1, 2, 3), "y": (1,)}
ROWS = np.array([11, 0, 5, 5, 6, 3])


def opened(path, budget=2**20, **reading):
    return open_dataset(path, ["x", "y"], Reading(**reading), Budget(budget))


@pytest.fixture
def pictures(tmp_path):
    for row, pixels in enumerate(PIXELS):
        Image.fromarray(pixels[0]).save(tmp_path / f"{row}.png")
    lines = [f"{row}.png,{label:g}\n" for row, (label,) in enumerate(LABELS)]
    (path := tmp_path / "data.csv").write_text("x:image,y:label;a;b;c\n" + "".join(lines))
    return path


@pytest.mark.parametrize("budget", [0, 40, 150, 2**20])
@pytest.mark.parametrize("ahead", [False, True])
def test_batches_depend_on_neither_budget_nor_prefetching(pictures, budget, ahead):
    dataset = opened(pictures, budget)
    for rows in (ROWS, ROWS[::-1], np.arange(12), ROWS):
        for other in [rows + 0, *(np.array([n]) for n in range(ahead * rows[0]))][: 6 * ahead]:
            dataset.prefetch(other, SHAPES)
        batch = dataset.batch(rows, SHAPES)
        assert np.array_equal(batch["x"], PIXELS[rows] / np.float32(255))
        assert np.array_equal(batch["y"], LABELS[rows])


def test_decoded_rows_are_kept_only_within_the_budget(pictures):
    roomy, tight = opened(pictures), opened(pictures, budget=0)
    for dataset in (roomy, tight):
        dataset.batch(ROWS, SHAPES)
    (pictures.parent / "5.png").write_bytes(b"broken")
    assert_close(roomy.batch(ROWS, SHAPES)["x"], PIXELS[ROWS] / 255)
    tight.prefetch(ROWS, SHAPES)
    with pytest.raises(nnrt.NnrtError, match=r"line 7: .*5\.png: expected an image"):
        tight.batch(ROWS, SHAPES)


def test_images_of_two_depths_share_a_column(pictures):
    Image.fromarray(np.full((2, 3), 13107, np.uint16)).save(pictures.parent / "1.png")
    dataset = opened(pictures)
    for _ in range(2):
        batch = dataset.batch(np.arange(2), SHAPES)["x"]
        assert_close(batch, [PIXELS[0] / 255, np.full((1, 2, 3), 0.2)])


def test_a_picture_is_never_reshaped_into_another(pictures):
    dataset = opened(pictures)
    assert dataset.batch(ROWS, {"x": (6,)})["x"].shape == (6, 6)
    with pytest.raises(nnrt.NnrtError, match=r"expects shape \(1, 3, 2\), found \(1, 2, 3\)"):
        dataset.batch(ROWS, {"x": (1, 3, 2)})


def test_files_of_one_variable_are_stacked(pictures):
    pictures.write_text("x__0,y,x__1\n3.png,0,4.png\n")
    batch = opened(pictures, scales_targets=False).batch(np.arange(1), {"x": (2, 1, 2, 3)})
    assert np.array_equal(batch["x"][0], PIXELS[3:5])


@pytest.mark.slow
@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_memory_grows_by_a_few_bytes_a_row(tmp_path, encoding):
    """Finding the encoding takes the whole file, for a moment. Otherwise the peak counts too."""

    def used(count):
        header = ",".join(f"x__{i}" for i in range(20))
        (path := tmp_path / "wide.csv").write_text(f"{header},y\n" + ("0.25," * 20 + "1\n") * count)
        tracemalloc.start()
        try:
            dataset = opened(path, budget=1000, style=CsvStyle(encoding))
            last = dataset.batch(np.array([count - 1]), {"x": (20,)})
            assert last["x"].tolist() == [[0.25] * 20]
            return tracemalloc.get_traced_memory()[1 if encoding else 0]
        finally:
            tracemalloc.stop()

    small = used(6000)
    assert used(18000) - small < 20 * 12000  # the text has 102 bytes a row, and the numbers 84


@pytest.mark.parametrize("encoding", ["utf-8", "cp932", "utf-16"])
def test_the_encoding_may_show_late_in_a_large_file(tmp_path, encoding):
    np.save(tmp_path / "a.npy", [1.0])
    np.save(tmp_path / "猫の写真.npy", [2.0])
    text = "x,#note\n" + f"a.npy,{'z' * 999}\n" * 300 + f"猫の写真.npy,{'あ' * 999}\n" * 200
    (path := tmp_path / "data.csv").write_text(text, encoding)
    assert opened(path).batch(np.array([0, 499]), {"x": (1,)})["x"].tolist() == [[1], [2]]


def test_a_name_in_another_unicode_form_is_found(tmp_path):
    np.save(tmp_path / "café.npy", [3.0])
    text = unicodedata.normalize("NFD", "x\ncafé.npy\n")
    (path := tmp_path / "data.csv").write_text(text, "utf-8")
    assert opened(path).batch(np.arange(1), {"x": (1,)})["x"].tolist() == [[3]]


def test_columns_go_by_their_index(tmp_path):
    (path := tmp_path / "data.csv").write_text("x__10,x__2,y,x__0\n3,2,0,1\n")
    assert opened(path).batch(np.arange(1), {"x": (3,)})["x"].tolist() == [[1, 2, 3]]
    path.write_text("x__0,x__0\n1,2\n")
    with pytest.raises(nnrt.NnrtError, match="another index on each column of 'x'"):
        opened(path)


@pytest.mark.parametrize("cell", ["nan", "-inf", "1e39"])
def test_a_cell_that_is_not_finite_needs_a_network_that_handles_it(tmp_path, cell):
    (path := tmp_path / "data.csv").write_text(f"x\n1\n{cell}\n")
    with pytest.raises(nnrt.NnrtError, match=f"line 3: column 'x': '{cell}' is not finite"):
        opened(path, takes_nan=False)
    assert not np.isfinite(opened(path, takes_nan=True).batch(np.array([1]), {"x": (1,)})["x"])


def test_all_faults_are_counted(tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y\n" + "gone.png,one\n" * 8)
    with pytest.raises(nnrt.NnrtError, match=r"(?s)line 2: .*gone.*line 2: .*'one'.*and 6 more"):
        opened(path)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_the_short_way_to_a_png_agrees_with_the_long_one(mode):
    noise = np.random.default_rng(1).integers(0, 256, (150, 170, 4), np.uint8).cumsum(1, np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), "PNG")
    content = file.getvalue()
    assert np.array_equal(read_plain_png(content), as_stored(decode(io.BytesIO(content))))
    assert read_plain_png(content[: len(content) // 2]) is None


def test_peek_does_not_move():
    order = RowOrder(5, True, (1,))
    order.position = 3
    assert order.peek(13).tolist() == [*order.take(4), *order.take(9)]
    assert order.position == 16


def write_cache(folder, kind, labels=LABELS):
    folder.mkdir()
    index = ""
    for start, stop in ((0, 5), (5, 12)):
        name = f"cache_{start:08d}_{stop - 1:08d}.{kind.split()[0]}"
        index += f"{name},{stop - start}\n"
        arrays = {"x": PIXELS[start:stop], "y": labels[start:stop]}
        if kind == "npy":
            with (folder / name).open("wb") as file:
                for array in arrays.values():
                    np.save(file, array)
            (folder / "cache_info.csv").write_text("x\ny\n")
        else:
            with h5py.File(folder / name, "w") as file:
                for variable, array in arrays.items():
                    file.create_dataset(variable, data=array, compression=kind[3:] or None)
    (folder / "cache_index.csv").write_text(index)
    return folder


@pytest.mark.parametrize("kind", ["npy", "h5", "h5 gzip"])
def test_cache_folders(tmp_path, kind):
    cache = write_cache(tmp_path / "data.cache", kind)
    batch = opened(cache, budget=20).batch(ROWS, SHAPES)
    assert_close(batch["x"], PIXELS[ROWS] / 255)
    assert np.array_equal(batch["y"], LABELS[ROWS])
    assert np.array_equal(
        opened(cache, scales_targets=False).batch(ROWS, SHAPES)["x"], PIXELS[ROWS]
    )
    assert overview(cache, ["x"]).rows == 12

    chunk = sorted(cache.glob("cache_0*"))[-1]
    chunk.write_bytes(chunk.read_bytes()[:-30])
    with pytest.raises(nnrt.NnrtError, match=f"{chunk.name}: .*truncated"):
        opened(cache)


def test_a_cache_is_never_unpickled(tmp_path):
    cache = write_cache(tmp_path / "data.cache", "npy", LABELS.astype(object))
    with pytest.raises(nnrt.NnrtError, match="expected numbers, found objects"):
        opened(cache)


def test_a_cache_is_used_only_while_its_csv_is_unchanged(pictures):
    cache = write_cache(pictures.parent / "data.cache", "npy")
    (cache / "original.csv").write_bytes(pictures.read_bytes())
    entry, model = pb.Dataset(uri="data.csv", cache_dir="data.cache"), [str(cache.parent / "m.nnp")]
    assert locate_dataset(entry, model, ANY_STYLE) == cache
    pictures.write_text("x,y\n0.png,1\n")
    with pytest.warns(NnrtWarning, match="not used"):
        assert locate_dataset(entry, model, ANY_STYLE) == pictures
    pictures.unlink()
    assert locate_dataset(entry, model, ANY_STYLE) == cache


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        pytest.param(
            "D:\\work\\train.csv",
            r"'D:\\work\\train.csv' is a path on another machine",
            marks=pytest.mark.skipif(os.name == "nt", reason="there it may be on this machine"),
        ),
        ("s3://bucket/index.csv", "nothing is downloaded"),
        ("gone.csv", "there is no CSV file 'gone.csv'"),
        ("x" * 5000, "there is no CSV file"),
        ("", "names no file"),
    ],
    ids=["windows", "url", "missing", "too long", "empty"],
)
def test_a_dataset_that_is_not_here_shows_the_cure(tmp_path, uri, cause):
    with pytest.raises(nnrt.NnrtError, match=f"{cause}.*datasets=.'Training': 'FILE'.*data='FILE'"):
        locate_dataset(
            pb.Dataset(name="Training", uri=uri), [str(tmp_path / "model.nnp")], ANY_STYLE
        )
