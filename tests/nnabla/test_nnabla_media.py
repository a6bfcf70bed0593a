import io
import wave

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.utils import audio_utils, image_utils
from nnrt.nnabla.utils.data_source_loader import ResourceFileReader, load, load_image
from nnrt.nnabla.utils.image_utils import imread, imresize, imsave

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 4), np.uint8)


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file


@pytest.mark.parametrize("channels", [0, slice(2), slice(3), slice(4)])
def test_a_picture_comes_back_writable_and_unchanged(tmp_path, channels):
    imsave(tmp_path / "a.png", PIXELS[..., channels])
    assert_array_equal(found := imread(tmp_path / "a.png"), PIXELS[..., channels], strict=True)
    assert found.flags.writeable


def test_floats_are_scaled_and_cut_off(tmp_path):
    imsave(tmp_path / "a.bmp", np.array([[[0, 0.5, 1, np.nan]]]), channel_first=True)
    assert imread(tmp_path / "a.bmp").tolist() == [[0, 127, 255, 0]]


@pytest.mark.parametrize(
    ("name", "picture", "problem"),
    [
        ("a.png", PIXELS * 1.0, "from 0 to 1"),
        ("a.png", PIXELS.astype(np.uint16), "8 bits"),
        ("a.png", PIXELS.transpose(2, 0, 1), "channel_first"),
        ("a.jpg", PIXELS, "cannot save"),
        ("a.what", PIXELS, "cannot save"),
    ],
)
def test_a_refused_picture_leaves_the_old_file(tmp_path, name, picture, problem):
    (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match=problem):
        imsave(tmp_path / name, picture)
    assert (tmp_path / name).read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({"size": (3, 2), "channel_first": True}, (4, 2, 3)),
        ({"num_channels": 3}, (4, 6, 3)),
        ({"grayscale": True, "channel_first": True}, (4, 6)),
        ({"grayscale": True, "num_channels": 1}, (4, 6, 1)),
    ],
)
def test_the_shapes_of_imread(arguments, shape):
    assert imread(png(Image.fromarray(PIXELS)), **arguments).shape == shape


def test_a_palette_gives_colours_or_indices():
    image = Image.new("P", (1, 1), 1)
    image.putpalette([0, 0, 0, 9, 8, 7])
    assert imread(png(image)).tolist() == [[[9, 8, 7]]]
    assert imread(png(image), return_palette_indices=True).tolist() == [[1]]


@pytest.mark.parametrize("white", [np.uint16(65535), np.uint8(255), True])
def test_white_is_one_at_any_depth(white):
    file = png(Image.fromarray(np.full((1, 2), white)))
    assert load_image(file, normalize=True).tolist() == [[[1, 1]]]


def test_load_image_takes_the_height_before_the_width():
    stripes = np.repeat(np.uint8([[0], [200]]), 2, axis=1)
    found = load_image(png(Image.fromarray(stripes)), (1, 2, 4))
    assert found.tolist() == [[[0] * 4, [200] * 4]]


def test_bad_files_are_told_from_missing_ones(tmp_path):
    with pytest.raises(FileNotFoundError):
        imread(tmp_path / "a.png")
    (tmp_path / "a.png").write_text("words")
    with pytest.raises(UsageError, match=r"a\.png: expected an image"):
        imread(tmp_path / "a.png")


@pytest.mark.parametrize(("given", "found"), [("u1", "u1"), ("u2", "u2"), ("f8", "f4")])
def test_resizing_takes_any_number_of_channels(given, found):
    planes = np.arange(10, dtype=given).reshape(5, 1, 2)
    resized = imresize(planes, (4, 1), "nearest", channel_first=True)
    assert_array_equal(resized, planes.repeat(2, axis=2).astype(found), strict=True)


def test_deep_pixels_do_not_wrap_round_at_an_edge():
    row = imresize(np.uint16([[0, 0, 65535, 65535]]), (16, 1), "bicubic")[0]
    assert row[:5].max() == 0 and row[-5:].min() > 65000


def test_minmax_auto_scale():
    assert image_utils.minmax_auto_scale(np.int8([-100, 0, 100]), False).tolist() == [0, 127, 255]
    found = audio_utils.minmax_auto_scale(np.float32([-1, 1]), np.int32)
    assert found.tolist() == [-(2**31), 2**31 - 1]


def test_another_back_end_is_refused():
    with pytest.raises(UsageError, match="PilBackend"):
        image_utils.backend_manager.set_backend("Cv2Backend")


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_a_sound_comes_back_exactly(tmp_path, dtype):
    sound = np.array([[np.iinfo(dtype).min, 1, 2], [np.iinfo(dtype).max, 3, 4]], dtype)
    audio_utils.ausave(path := tmp_path / "new" / "a.wav", sound, True, frame_rate=8000)
    with wave.open(str(path)) as file:
        assert file.getparams()[:4] == (2, sound.itemsize, 8000, 3)
    in_memory = io.BytesIO(path.read_bytes())
    assert ResourceFileReader(in_memory).ext == ".wav"
    assert_array_equal(audio_utils.auread(in_memory, channel_first=True), sound, strict=True)
    assert_array_equal(load(".wav")(path), sound.T, strict=True)


def test_a_raw_sound_needs_its_layout(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(np.array([1, -2, 3, 4], "<i2").tobytes())
    layout = {"sample_width": 2, "channels": 2, "frame_rate": 8000}
    assert audio_utils.auread(path, raw_format_param=layout).tolist() == [[1, -2], [3, 4]]
    with pytest.raises(UsageError, match="raw_format_param"):
        audio_utils.auread(path)


def test_a_sound_is_interpolated_and_mixed():
    sound = np.int16([[0, 20], [100, 120]])
    assert audio_utils.auresize(sound, (4, 1)).ravel().tolist() == [10, 60, 110, 110]


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(UsageError, match="expected a NumPy file of numbers"):
        load(".npy")(tmp_path / "a.npy")
