"""CSVs, images and sound as people have them, through `nnrt forward` and `Executor.prepare`."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from descriptions import description, function, network, write
from graphs import assert_close
from PIL import Image, ImageOps
from training_runs import run

import nnrt
from nnrt.data.dataset import open_dataset
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(shape, *functions, values=()):
    """By default its output is its input, flat."""
    functions = functions or [function("Reshape", "x", "out", shape=(-1, int(np.prod(shape))))]
    shapes = {name: np.shape(array) for name, array in dict(values).items()}
    built = network(functions, {"x": (-1, *shape)}, shapes, batch_size=2)
    return write(Path("m.nntxt"), description(built, values=values))


def forward(content, flags="", status=0):
    Path("data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run(f"forward m.nntxt -d data.csv -o out --ctx numpy {flags}", status)


def fed(shape):
    """What the model of `model_of` was given."""
    lines = Path("out/output_result.csv").read_text("utf-8").splitlines()[1:]
    return np.float32([line.split(",")[-np.prod(shape) :] for line in lines]).reshape(-1, *shape)


def prepare(shape, source, **options):
    return nnrt.load(model_of(shape)).executor(ctx="numpy").prepare(source, **options)[0]


@pytest.mark.parametrize(
    ("text", "flags", "values"),
    [
        ('x__0,x__1\n"1,234",5\n', "--decimal comma", [1.234, 5]),
        ('x__0,x__1\n"1,234","-1,234,567.5"\n', "--decimal point", [1234, -1234567.5]),
        ("x__0;x__1\n1.234;-1.234,5\n", "--decimal comma", [1234, -1234.5]),
        ("x__0;x__1\n1 234,5;1'234\n", "--decimal comma", [1234.5, 1234]),
        ("x__0~x__1\n1~2\n", "--delimiter ~", [1, 2]),
    ],
)
def test_a_flag_settles_what_the_file_leaves_open(text, flags, values):
    model_of((2,))
    assert flags.split()[0] in forward(text, status=1).stderr
    forward(text, flags)
    assert_close(fed((2,)), [values])


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nx__0;x__1\n0,5;\N{MINUS SIGN}2\n",
        "x__0,x__1\r0.5,-2\r",
        'Results, 2024\n\n"x__0" , "x__1",#note\n" 0.5" ,-2,"two\nlines"\n,,\n',
        "x__0\tx__1\n5e-1\t\N{NO-BREAK SPACE}-2\t\n",
    ],
)
def test_more_ways_to_save_a_csv(text):
    Path("data.csv").write_bytes(text.encode())
    dataset = open_dataset(Path("data.csv"), ["x"], Reading(), Budget())
    assert len(dataset) == 1
    assert dataset.batch(np.arange(1), {"x": (2,)})["x"].tolist() == [[0.5, -2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,#note\n1,"5 inch\n2,b\n', "line 2: a quotation mark is never closed"),
        ("1,a\n2,b\nx,#note\n3,c\n", "line 1 looks like a sample, but the header is on line 3"),
        (LFS, "Git LFS pointer"),
        ("\n<!DOCTYPE html>\n<p>x</p>", "saved web page"),
    ],
)
def test_no_row_is_lost_in_silence(content, message):
    model_of((1,))
    assert message in forward(content, status=1).stderr


@pytest.mark.parametrize(
    ("encoding", "name", "status"),
    [("koi8-r", "кошка", None), ("utf-16-le", "猫", 1), ("cp1252", "Größe", 0)],
)
def test_encoding_overrides_the_guess(encoding, name, status):
    model_of((2,), function("Softmax", "x", "y", axis=1))
    content = f"x__0,x__1,y:label;{name};b\n1,0,0\n".encode(encoding)
    if status is not None:
        assert "--encoding" in forward(content, status=status).stderr
    result = forward(content, f"--encoding {encoding} --json")
    assert json.loads(result.stdout)["outputs"][0]["classes"][0]["name"] == name
    assert "Warning" not in result.stderr
    assert "expected text in utf-8" in forward(content + b"\xff", "--encoding utf-8", 1).stderr
    forward(content, "--encoding hex", status=2)


def test_paths_from_a_system_that_ignores_letter_case():
    Path("Données").mkdir()
    np.save("Données/a.npy", [7.0])
    model_of((1,))
    forward("x\n.\\DONNÉES\\A.NPY\n")
    assert fed((1,)).tolist() == [[7]]


def test_the_style_reaches_files_of_numbers():
    Path("a.csv").write_text("0,5\n1,5\n")
    model_of((2, 1))
    forward("x\na.csv\n", "--decimal comma")
    assert fed((2,)).tolist() == [[0.5, 1.5]]
    Path("a.csv").write_bytes("0,5;\r\n1,5;\r\n".encode("utf-16"))
    assert prepare((2, 1), "a.csv").tolist() == [[0.5], [1.5]]


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 4, 4), (5, 5, 3), (16,)])
def test_a_dataset_of_mixed_images_is_converted_and_says_so(shape):
    grey = Image.new("L", (4, 4), 51)
    modes = ["L", "LA", "P", "RGB", "RGBA", "CMYK"]
    pictures = [
        *(grey.convert(m) for m in modes),
        Image.fromarray(np.full((4, 4), 13107, np.uint16)),
    ]
    pictures += [grey.resize((9, 6))] * (len(shape) > 1)
    for number, picture in enumerate(pictures):
        picture.save(f"{number}.tif")
    model_of(shape)
    result = forward("x\n" + "".join(f"{number}.tif\n" for number in range(len(pictures))))
    assert_close(fed(shape), np.full((len(pictures), *shape), 0.2))
    assert " converted from " in result.stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_upright_everywhere(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(np.arange(9, dtype=np.uint8).reshape(3, 3)).save("a.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open("a.png")))[None]
    assert np.array_equal(prepare((1, 3, 3), "a.png", scale=1), expected)
    result = forward("x\na.png\na.png\n", "--scale 1")
    assert np.array_equal(fed((1, 3, 3))[1], expected)
    assert ("\n1 turned upright" in result.stderr) == (orientation > 1)


@pytest.mark.parametrize("shape", [(3, 6, 6), (6, 6, 3)])
def test_forward_takes_the_image_flags(shape):
    Path("pictures").mkdir()
    for name, size in (("a", (6, 6)), ("b", (12, 4))):
        Image.new("RGB", size, (255, 102, 0)).save(f"pictures/{name}.png")
    model_of(shape)
    flags = "--scale 1 --mean 1,2,5 --std 2 --bgr --resize pad"
    for data in ("data.csv", "pictures"):
        result = forward("x\npictures/a.png\npictures/b.png\n", f"{flags} -d {data}")
        pixels = fed(shape) if shape[0] == 6 else fed(shape).transpose(0, 2, 3, 1)
        assert pixels[:, 3, 3].tolist() == [[-0.5, 50, 125]] * 2
        assert pixels[1, 0, 0].tolist() == [-0.5, -1, -2.5]
        assert "1 resized from 12x4 to 6x6 (pad)" in result.stderr
    refusal = forward("x\npictures/b.png\n", "--resize none", status=1).stderr
    assert "b.png" in refusal and f"expects shape {shape}" in refusal


def test_image_flags_that_do_not_apply_are_not_ignored():
    model_of((1,))
    assert "apply to pictures" in forward("x\n1\n", "--mean 3", status=1).stderr


def test_a_mask_is_resized_without_mixing_or_scaling():
    pixels = np.zeros((12, 12, 3), np.uint8)
    pixels[:, :5, 0] = pixels[:, 5:, 2] = 255
    Image.fromarray(pixels).save("a.png")
    Image.fromarray(pixels.argmax(2).astype(np.uint8)).save("mask.png")
    model_of((3, 3, 3), function("Softmax", "x", "y", axis=1))
    result = forward("x,y\na.png,mask.png\n", "--mean 0.5 --std 0.1 --json")
    (report,) = json.loads(result.stdout)["outputs"]
    assert report["confusion_matrix"] == [[3, 0, 0], [0, 0, 0], [0, 0, 6]]


@pytest.mark.parametrize(
    ("functions", "scales_itself"),
    [
        ([function("MulScalar", "x", "y", val=1 / 255)], True),
        (
            [
                function("AddScalar", "x", "a", val=-128),
                function("MulScalar", "a", "y", val=1 / 128),
            ],
            True,
        ),
        ([function("Flip", "x", "a", axes=[3]), function("Div2", "a k", "y")], True),
        (
            [
                function("Constant", [], "c", val=1 / 256, shape=(1, 1, 1, 1)),
                function("Mul2", "c x", "y"),
            ],
            True,
        ),
        ([function("MulScalar", "x", "y", "divide_by_255", val=2)], False),
        ([function("Div2", "k x", "y")], False),
        ([function("Exp", "x", "a"), function("MulScalar", "a", "y", val=1 / 255)], False),
    ],
)
def test_a_network_that_scales_its_own_input_gets_raw_pixels(functions, scales_itself):
    Image.new("L", (2, 2), 51).save("a.png")
    path = model_of((1, 2, 2), *functions, values={"k": np.full((1, 1, 1, 1), 255)})
    executor = nnrt.load(path).executor(ctx="numpy")
    assert_close(executor.prepare("a.png").max(), 51 if scales_itself else 0.2)
    assert executor.prepare("a.png", scale=2).max() == 102
    assert f"scale {1 if scales_itself else '1/255'}," in forward("x\na.png\n").stderr


@pytest.mark.parametrize("labels", ["names.txt", "tabby,=dog"])
def test_labels_name_the_classes(labels):
    Path("names.txt").write_bytes("tabby\r\n=dog\r\n\r\n".encode("utf-8-sig"))
    model_of((2,), function("Softmax", "x", "y", axis=1))
    table = "x__0,x__1,y:label;a;b\n1,0,0\n"
    assert "tabby" in forward(table, f"--labels {labels}").stdout
    assert Path("out/confusion_matrix.csv").read_text().split("\n")[0].endswith(",tabby,'=dog")
    assert "3 names" in forward(table, "--labels a,b,c", status=1).stderr
    assert "No such file" in forward(table, "--labels gone.txt", status=1).stderr


def test_damaged_images_are_named_before_any_is_used():
    for name in ("a.png", "a.jpg"):
        Image.effect_noise((20, 20), 50).save(name)
        Path(f"cut_{name}").write_bytes(Path(name).read_bytes()[:-200])
        Path(f"longer_{name}").write_bytes(Path(name).read_bytes() + b"a camera's own data")
    Path("empty.png").touch()
    Path("pointer.png").write_bytes(LFS)
    cells = ["longer_a.png", "longer_a.jpg", "cut_a.jpg", *["a.png"] * 300]
    Path("data.csv").write_text("\n".join(["x", *cells, "cut_a.png", "pointer.png", "empty.png"]))
    with pytest.raises(nnrt.NnrtError) as refusal:
        open_dataset(Path("data.csv"), ["x"], Reading(), Budget())
    causes = ["cut_a.jpg: the image is damaged", "cut_a.png: the image is", "LFS", "is empty"]
    for line, cause in zip(str(refusal.value).split("\n"), causes, strict=True):
        assert cause in line


def wav(kind, bits, data, extensible=False):
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else kind, 2, 8000, 0, bits // 4, bits)
    header += struct.pack("<HHIH14x", 22, bits, 3, kind) * extensible
    chunks = {b"JUNK": b"odd", b"fmt ": header, b"data": data}
    body = b"".join(
        name + struct.pack("<I", len(x)) + x + bytes(len(x) % 2) for name, x in chunks.items()
    )
    return b"RIFF" + struct.pack("<I", len(body) + 4) + b"WAVE" + body


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits", "data", "values"),
    [
        (1, 8, b"\0\xff", [-32768, 32512]),
        (1, 24, b"\xfe\xff\xff\x03\x00\x01", [-2 / 256, 65539 / 256]),
        (1, 32, struct.pack("<2i", -(2**31), 5), [-32768, 5 / 65536]),
        (3, 32, struct.pack("<2f", -0.5, 1), [-16384, 32768]),
        (3, 64, struct.pack("<2d", -0.5, 1), [-16384, 32768]),
    ],
)
def test_sound_of_any_depth(kind, bits, data, values, extensible):
    content = wav(kind, bits, data, extensible)
    usual = wav(1, 16, struct.pack("<2h", -32768, 5), extensible)
    assert prepare((1, 2), usual).tolist() == [[-32768, 5]]
    assert prepare((1, 2), content).tolist() == [values]
    Path("a.wav").write_bytes(usual)
    Path("b.WAV").write_bytes(content)
    forward("x\na.wav\nb.WAV\n")
    assert fed((2,)).tolist() == [[-32768, 5], values]


def test_sound_that_cannot_be_read():
    for content, cause in (
        (wav(7, 8, b"ab"), "compressed"),
        (wav(1, 8, b"abcd")[:-2], "truncated"),
    ):
        with pytest.raises(nnrt.NnrtError, match=cause):
            prepare((1, 2), content)


@pytest.mark.parametrize(
    ("kind", "levels"), [("MONOCHROME2", [0, 127, 255]), ("MONOCHROME1", [255, 128, 0])]
)
def test_dicom_cells(kind, levels, monkeypatch):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.set_pixel_data(np.array([[0, 520, 2000]], np.uint16), kind, 12)
    scan.RescaleSlope, scan.RescaleIntercept = 2, -1000
    scan.WindowCenter, scan.WindowWidth = [40, 500], [400, 2000]
    scan.save_as("a.dcm", enforce_file_format=True)
    model_of((3, 1, 3))
    forward("x\na.dcm\n")
    assert_close(fed((3, 3)), np.array([[levels] * 3]) / 255)
    Path("cut.dcm").write_bytes(Path("a.dcm").read_bytes()[:-3])
    assert "cut.dcm: expected a DICOM image" in forward("x\ncut.dcm\n", status=1).stderr
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert ".[dicom]" in forward("x\na.dcm\n", status=1).stderr
