"""One file gives one tensor through every command, and the recipe goes wherever the model goes."""

import json
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from descriptions import classifier, description, function, network, write
from graphs import assert_close
from PIL import Image
from training_runs import run

import nnrt
from nnrt.data.recipe import Recipe
from nnrt.exchange.reading import read_to_run
from nnrt.tasks.evaluation.runner import Runner
from nnrt.training.feeding import Feed

KINDS = [
    *(("png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
    *(("jpg", mode) for mode in ("L", "RGB", "CMYK")),
    *[("tif", "F"), ("tif", "I;16"), ("pgm", "L"), ("ppm", "RGB"), ("gif", "P"), ("bmp", "RGB")],
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nnrt_on_numpy(line, status=0):
    return run(f"{line} --ctx numpy", status)


def write_copying_model(shape):
    """A classifier with one score for each element of its input, which is that element."""
    size = int(np.prod(shape))
    message = classifier(shape, size, trained=True, batch_size=1)
    message.parameter[0].data[:], message.parameter[1].data[:] = np.eye(size).flat, [0] * size
    message.executor[0].output_variable[0].variable_name = "dense"
    write(Path("m.nntxt"), message)


def inferred(model, path, flags=""):
    nnrt_on_numpy(f"infer {model} {path} -o out.npz {flags}")
    with np.load("out.npz") as arrays:
        return arrays["y"]


def first_batch(owner, method, line, monkeypatch):
    """The first input that a command hands to its network."""
    seen, real = [], getattr(owner, method)

    def watched(self, *arguments):
        result = real(self, *arguments)
        seen.append((result if owner is Feed else arguments[0])["x"])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, watched)
        nnrt_on_numpy(line)
    return seen[0]


def random_picture(random, extension, mode):
    height, width = random.integers(3, 10, 2)
    if mode in ("F", "I;16"):
        values = random.uniform(0, 255, (height, width)).astype(np.float32)
        picture = Image.fromarray(values if mode == "F" else (values * 257).astype(np.uint16))
    else:
        pixels = random.integers(0, 256, (height, width, 4), np.uint8)
        picture = Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)
    (exif := Image.Exif())[0x0112] = int(random.integers(1, 9))
    picture.save(name := f"a.{extension}", **({"exif": exif} if extension == "jpg" else {}))
    return name


def random_settings(random, channels):
    choices = {
        "scale": float(random.choice([1, 0.5, 0.25])),
        "mean": random.integers(0, 9, channels).tolist(),
        "std": random.integers(1, 5, channels).tolist(),
        "bgr": True,
        "resize": str(random.choice(["crop", "pad", "stretch"])),
        "background": "black",
    }
    return {name: value for name, value in choices.items() if random.random() < 0.5}


def as_flags(settings):
    return " ".join(
        f"--{name}" if value is True else f"--{name} {','.join(map(str, np.ravel(value)))}"
        for name, value in settings.items()
    )


def assert_one_tensor(path, shape, settings, monkeypatch):
    flags = as_flags({name.replace("_", "-"): value for name, value in settings.items()})
    write_copying_model(shape)
    Path("data.csv").write_text(f"x,y\n{path},0\n")
    expected = nnrt.load("m.nntxt").executor(ctx="numpy").prepare(path, **settings)
    assert expected.shape == (1, *shape) and expected.std() > 0

    found = {"infer": inferred("m.nntxt", path, flags)}
    for owner, method, line in (
        (Runner, "run", "forward m.nntxt -d data.csv -o out"),
        (Runner, "run", "quantize m.nntxt small.nnp -d data.csv"),
        (Feed, "batch", "train m.nntxt --epochs 1"),
    ):
        found[line] = first_batch(owner, method, f"{line} {flags}", monkeypatch)
    run(f"export m.nntxt told.onnx --no-verify {flags}")
    for model in ("small.nnp", "results/results.nnp", "told.onnx"):
        found[model] = nnrt.load(model).executor(ctx="numpy").prepare(Path(path).read_bytes())
    for way, tensor in found.items():
        assert np.array_equal(tensor.ravel(), expected.ravel()), way
    return expected


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_one_picture_gives_one_tensor_through_every_command(seed, monkeypatch):
    random = np.random.default_rng(seed)
    path = random_picture(random, *KINDS[seed % len(KINDS)])
    shape = [(1, 5, 6), (3, 6, 5), (5, 6, 3), (4, 5, 5)][random.integers(4)]
    settings = random_settings(random, min(shape))
    expected = assert_one_tensor(path, shape, settings, monkeypatch)

    for name in "ab":
        Path("photos", name).mkdir(parents=True)
        shutil.copy(path, f"photos/{name}")
    fitting = {name: settings[name] for name in ("resize", "background") if name in settings}
    run(f"dataset photos -o made --model m.nntxt {as_flags(fitting)}")
    (copy,) = Path("made/images/a").iterdir()
    assert np.array_equal(inferred("m.nntxt", copy, as_flags(settings)).ravel(), expected.ravel())


def write_sound(path, samples, rate, width=2):
    """`samples` go from -1 to 1."""
    levels = np.floor(np.asarray(samples) * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
    with wave.open(path, "wb") as file:
        file.setparams((1, width, rate, 0, "NONE", ""))
        file.writeframes(levels.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())


def tone(count):
    return np.cos(np.arange(count) * 2 * np.pi / count) / 2


@pytest.mark.sampled
@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("rate", [8000, 16000, 44000])
def test_one_sound_gives_one_tensor_through_every_command(width, rate, monkeypatch):
    write_sound("a.wav", tone(rate // 200), rate, width)
    found = assert_one_tensor("a.wav", (80, 1), {"sample_rate": 16000}, monkeypatch)
    assert np.abs(found.ravel() / 2**15 - tone(80)).max() < 0.015  # 8 bits have steps of 0.008


def test_training_saves_the_sample_rate_and_refuses_a_mixture():
    write_copying_model((40, 1))
    write_sound("slow.wav", tone(40), 8000)
    write_sound("fast.wav", tone(80), 16000)
    Path("data.csv").write_text("x,y\nslow.wav,0\nfast.wav,0\n")
    assert "--sample-rate" in nnrt_on_numpy("train m.nntxt", status=1).stderr
    Path("data.csv").write_text("x,y\nslow.wav,0\n")
    nnrt_on_numpy("train m.nntxt")
    executor = nnrt.load("results/results.nnp").executor(ctx="numpy")
    assert executor.prepare("fast.wav").shape == (1, 40, 1)


def prepared(picture, shape=(1, 2, 2), name="a.png", **settings):
    picture.save(name)
    write_copying_model(shape)
    return nnrt.load("m.nntxt").executor(ctx="numpy").prepare(name, **settings)[0]


def test_a_transparent_picture_is_read_as_it_is_shown():
    ink = np.zeros((2, 2, 4), np.uint8)
    ink[0, :, 3] = 255, 51
    assert_close(prepared(Image.fromarray(ink)), [[[0, 0.8], [1, 1]]])
    ink[..., :3] = 255
    with pytest.raises(nnrt.NnrtError, match="background='black'"):
        prepared(Image.fromarray(ink))
    assert_close(prepared(Image.fromarray(ink), background="black"), [[[1, 0.2], [0, 0]]])


def test_deep_pictures_keep_their_depth_when_they_are_resized():
    deep = Image.fromarray(np.full((4, 4), 300, np.uint16))
    assert_close(prepared(deep, (3, 2, 2)) * 65535, np.full((3, 2, 2), 300))
    floats = Image.fromarray(np.full((4, 4), -0.25, np.float32))
    assert_close(prepared(floats, name="a.tif"), np.full((1, 2, 2), -0.25))


def test_a_picture_is_not_cropped_for_a_network_that_locates():
    pixels = np.zeros((2, 6), np.uint8)
    pixels[:, 0] = 255
    Image.fromarray(pixels).save("a.png")
    write(Path("m.nntxt"), description(network([function("ReLU", "x", "y")], {"x": (-1, 1, 2, 2)})))
    assert inferred("m.nntxt", "a.png")[0, 0, 0, 0] > 0.2
    assert not prepared(Image.fromarray(pixels)).any()  # a classifier gets the middle


def test_a_classifier_that_learns_positions_stops_cropping():
    write(Path("m.nntxt"), classifier((1, 2, 2), trained=True))
    Image.new("L", (6, 2), 9).save("a.png")
    Path("data.csv").write_text("x,y\na.png,0\n")
    Path("points.csv").write_text("x,y__0,y__1\na.png,0.1,0.9\n")
    assert "(crop)" in nnrt_on_numpy("train m.nntxt -o classes").stderr
    line = "train classes/results.nnp --data points.csv --loss squared-error --classes 2"
    assert "(stretch)" in nnrt_on_numpy(f"{line} -o points").stderr
    assert "(stretch)" in nnrt_on_numpy("infer points/results.nnp a.png").stderr
    assert "(crop)" in nnrt_on_numpy(f"{line} -o told --resize crop").stderr


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"Image.NominalPixelRange": "NominalRange_0_255"}, [255, 51, 0]),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, [1, -0.6, -1]),
        (
            {"Image.NominalPixelRange": "Normalized_0_1", "Image.BitmapPixelFormat": "Bgr8"},
            [0, 0.2, 1],
        ),
    ],
)
def test_onnx_s_own_metadata_give_the_recipe(facts, expected):
    write_copying_model((3, 1, 1))
    nnrt.load("m.nntxt").save("m.onnx")
    onnx.helper.set_model_props(model := onnx.load("m.onnx"), facts)
    onnx.save(model, "m.onnx")
    Image.new("RGB", (1, 1), (255, 51, 0)).save("a.png")
    assert_close(inferred("m.onnx", "a.png"), [expected])


@pytest.fixture
def trained():
    """Its recipe and its classes, which are in results/results.nnp."""
    names = ["cat", 'd"o\\g??/', "猫"]
    write(Path("m.nntxt"), classifier((3, 2, 2), trained=True))
    Image.new("RGB", (2, 2), (9, 99, 199)).save("a.png")
    Path("data.csv").write_text(f"x,y:label;{';'.join(names)}\na.png,0\na.png,2\n", "utf-8")
    nnrt_on_numpy("train m.nntxt --preset imagenet --bgr --resize pad")
    return Recipe.of("imagenet", bgr=True, resize="pad"), names


@pytest.mark.sampled
@pytest.mark.parametrize(
    "steps",
    [
        ["export {} 0.nntxt", "export {} 1.protobuf", "export {} 2.nnp --inference-only --fold"],
        ["export {} 0.onnx", "export {} 1.nnp", "export {} 2.onnx"],
        ["export {} 0.onnx", "train {} --data data.csv --epochs 1 -o 1"],
        ["train {} --data data.csv --classes 3 --epochs 1 -o 0", "quantize {} 1.onnx -d data.csv"],
        ["quantize {} 0.nnp -d data.csv --qat", "train {} -o 1", "quantize {} 2.nnp -d data.csv"],
    ],
)
def test_the_recipe_and_the_classes_survive(trained, steps):
    recipe, names = trained
    model = "results/results.nnp"
    for number, step in enumerate(steps):
        run(step.format(model) + " --ctx numpy" * (not step.startswith("export")))
        (model,) = [*Path().glob(f"{number}.*"), *Path().glob(f"{number}/results.nnp")]
        assert (
            Recipe.saved_in(read_to_run([str(model)]).attachments)._replace(pixels=None) == recipe
        )
        (result,) = json.loads(nnrt_on_numpy(f"infer {model} a.png --json").stdout)["results"]
        assert {each["class"]: each["name"] for each in result["top"]} == dict(enumerate(names))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_header_has_the_recipe_and_the_classes(trained):
    run("export results/results.nnp net.c --no-verify")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n'
        "int main(void) {\n"
        "  const char *names[NET_CLASS_COUNT] = NET_CLASS_NAMES;\n"
        "  const float mean[] = NET_IN_X_MEAN, std[] = NET_IN_X_STD;\n"
        '  printf("%s %s %s %d ", names[1], names[2], NET_IN_X_RESIZE, NET_IN_X_BLUE_FIRST);\n'
        '  printf("%.4f", (199 * NET_IN_X_SCALE - mean[0]) / std[0]);\n'
        "}\n"
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"], check=True)
    printed = subprocess.run(["./main"], capture_output=True, check=True).stdout.decode().split()
    first = nnrt.load("results/results.nnp").executor(ctx="numpy").prepare("a.png").flat[0]
    assert printed == [*trained[1][1:], "pad", "1", f"{first:.4f}"]


def test_nan_and_skipped_files_are_named():
    write_copying_model((2,))
    Path("rows").mkdir()
    np.save("rows/a.npy", [1.0, 2.0])
    Path("rows/b.heic").touch()
    assert "1 of its 2 files are left out" in nnrt_on_numpy("infer m.nntxt rows").stderr
    np.save("rows/a.npy", [1.0, np.nan])
    assert "found NaN at index (1,)" in nnrt_on_numpy("infer m.nntxt rows", status=1).stderr
    filling = network([function("ResetNaN", "x", "y", val=7)], {"x": (-1, 2)})
    write(Path("m.nntxt"), description(filling))
    assert inferred("m.nntxt", "rows/a.npy").tolist() == [[1, 7]]
