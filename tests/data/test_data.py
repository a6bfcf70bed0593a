"""CSV datasets, images and arrays."""

import io
import wave

import numpy as np
import pytest
from descriptions import classifier, load
from graphs import assert_close
from PIL import Image

import nnrt
from nnrt.data.dataset import RowOrder, open_dataset
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget

CLEAN = "x__0,#note,x__1:width,y:label;cat;dog\n0.5,first,-2,1\n1.25,猫の写真です,3,0\n"
SEMICOLONS = 'x__0;#note;x__1;"y:label;cat;dog"\n0,5;a;-2;1\n1,25;b;3;0\n'


def opened(path, budget=2**20, normalize=True):
    return open_dataset(path, ["x", "y"], Reading(scales_targets=normalize), Budget(budget))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("shift_jis"),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", " , ").upper().encode(),
        ("My data\n,,,\n" + CLEAN.replace("\n", ",\n\n")).encode(),
        SEMICOLONS.encode(),
        b'x__0,x__1,y\n"0,5",-2,1\n"1,25","3",0',
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content):
    (path := tmp_path / "data.csv").write_bytes(content)
    numbers = opened(path).batch(np.arange(2), {"x": (2,), "y": (1,)})
    assert numbers["x"].tolist() == [[0.5, -2], [1.25, 3]]
    assert numbers["y"].tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "x,y\n1,2\n\n3\n4,five\n",
            "line 4: expected 2 cells, found 1\n.*line 5: column 'y': .*'five'",
        ),
        ("x,y\n1,2,3\n", "line 2: expected 2 cells, found 3"),
        ("x,y\ngone.png,1\n", "line 2: column 'x': there is no file 'gone.png'"),
        ("x,y\n,1\n", "line 2: column 'x': expected a number or"),
        ('x,y\n"1,234",1\n', "line 2: '1,234' may have a decimal mark or a thousands separator"),
        ("x;y\n1.234;0,5\n", "line 2: '1.234' may have"),
        ("a,b\n1,2\n", "expected a header with the variables 'x', 'y', found 'a', 'b'"),
        ("x,y\n", "found none"),
        ("", "empty file"),
    ],
)
def test_bad_rows_are_named(tmp_path, text, message):
    (path := tmp_path / "data.csv").write_text(text)
    with pytest.raises(nnrt.NnrtError, match=f"data.csv: .*{message}"):
        opened(path)


def test_cells_that_name_files(tmp_path):
    (folder := tmp_path / "データ").mkdir()
    Image.new("RGB", (3, 2), (255, 0, 51)).save(folder / "a.PNG")
    Image.fromarray(np.full((2, 3), 13107, np.uint16)).save(folder / "deep.png")
    Image.new("1", (3, 2), 1).save(folder / "bit.png")
    np.save(folder / "a.npy", np.array([200, 1], np.uint8))
    (folder / "a.csv").write_text("1,2\n\n3,4\n")
    with wave.open(str(folder / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.array([-32768, 5], "<i2").tobytes())
    expected = {
        "a.PNG": np.ones((3, 2, 3)) * [[[1]], [[0]], [[0.2]]],
        "deep.png": np.full((1, 2, 3), 0.2),
        "bit.png": np.ones((1, 2, 3)),
        "a.npy": np.array([200, 1]),
        "a.csv": np.array([[1, 2], [3, 4]]),
        "a.wav": np.array([[-32768], [5]]),
    }
    for name, values in expected.items():
        (path := tmp_path / "data.csv").write_text(f"x\n.\\データ\\{name}\n", encoding="utf-8")
        dataset = opened(path)
        assert_close(dataset.batch(np.arange(1), {"x": values.shape})["x"], [values])
        with pytest.raises(nnrt.NnrtError, match=f"line 2: .*{name}: .*expects shape \\(5, 5\\)"):
            dataset.batch(np.arange(1), {"x": (5, 5)})


def test_rows_run_on_across_passes():
    assert RowOrder(3, False, (0,)).take(7).tolist() == [0, 1, 2, 0, 1, 2, 0]
    order = RowOrder(20, True, (0,))
    first, second = np.concatenate([order.take(8) for _ in range(5)]).reshape(2, 20).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def encoded(image, **options):
    image.save(buffer := io.BytesIO(), **{"format": "PNG"} | options)
    return buffer.getvalue()


def executor_for(tmp_path, shape, raw=False):
    message = classifier(shape, trained=True)
    message.executor[0].no_image_normalization = raw
    return load(tmp_path, message).executor(ctx="numpy")


def test_prepare_scales_and_orders_channels(tmp_path):
    picture = encoded(Image.new("RGB", (5, 5), (255, 102, 0)))
    (path := tmp_path / "p.png").write_bytes(picture)
    executor = executor_for(tmp_path, (3, 5, 5))
    assert np.array_equal(executor.prepare(path), executor.prepare(picture))
    assert_close(executor.prepare(picture)[:, :, 0, 0], [[1, 0.4, 0]])
    prepared = executor.prepare(picture, scale=1, mean=[1, 2, 5], std=2, bgr=True)
    assert_close(prepared[0, :, 0, 0], [-0.5, 50, 125])
    assert executor_for(tmp_path, (5, 5, 3), raw=True).prepare(picture)[0, 0, 0].tolist() == [
        255,
        102,
        0,
    ]


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("channels", [1, 3])
def test_prepare_converts_any_mode(tmp_path, mode, channels):
    grey = Image.new("L", (9, 9), 51)
    image = (
        Image.fromarray(np.full((9, 9), 13107, np.uint16)) if mode == "I;16" else grey.convert(mode)
    )
    prepared = executor_for(tmp_path, (channels, 6, 6)).prepare(encoded(image, format="TIFF"))
    assert_close(prepared, np.full((1, channels, 6, 6), 0.2))


@pytest.mark.parametrize(
    ("how", "corner", "side"), [("crop", 1, 1), ("pad", 0, 0.2), ("stretch", 0.2, 0.2)]
)
def test_prepare_resizes(tmp_path, how, corner, side):
    wide = Image.new("L", (80, 20), 51)
    wide.paste(255, (20, 0, 60, 20))
    prepared = executor_for(tmp_path, (1, 12, 12)).prepare(encoded(wide), resize=how)[0, 0]
    assert_close(prepared[[0, 5, 5], [0, 0, 6]], [corner, side, 1])


def test_prepare_turns_photographs_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 3
    picture = encoded(Image.fromarray(np.array([[255, 0]], np.uint8)), exif=exif)
    assert executor_for(tmp_path, (1, 1, 2)).prepare(picture).ravel().tolist() == [0, 1]


def test_prepare_refuses_what_it_cannot_read(tmp_path):
    executor = executor_for(tmp_path, (1, 40, 40))
    picture = encoded(Image.effect_noise((40, 40), 50))
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    for content, message in (
        (picture[:300], "damaged"),
        (b"text", "expected an image"),
        (pickled.getvalue(), "objects"),
    ):
        with pytest.raises(nnrt.NnrtError, match=message):
            executor.prepare(content)
