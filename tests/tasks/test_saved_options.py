"""What `nnrt train` is told about the data goes with the model, to every later use."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from descriptions import classifier, description, function, network, softmax, write
from graphs import assert_close
from PIL import Image
from training_runs import assert_same_bits, run

import nnrt

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 2, 2), np.uint8)
FLAGS = "--scale 1 --mean 64,128,192 --std 64 --bgr"
DATA = "--dataset rows=data.csv"
PREPARED = (PIXELS[:, ::-1] - np.reshape([64.0, 128, 192], (3, 1, 1))) / 64


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("m.nntxt"), classifier((3, 2, 2), trained=True))
    for row, pixels in enumerate(PIXELS):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(f"{row}.png")
        np.save(f"{row}.npy", PREPARED[row])
    for name, extension in (("data", "png"), ("arrays", "npy")):
        rows = "".join(f"{row}.{extension},{row % 3}\n" for row in range(6))
        Path(f"{name}.csv").write_text(f"x,y:label;cat;dog;bird\n{rows}")


def nnrt_on_numpy(line, status=0):
    return run(f"{line} --ctx numpy", status)


def test_training_applies_the_image_flags_and_every_use_inherits_them():
    assert "saved with the model" in nnrt_on_numpy(f"train m.nntxt -o a {DATA} {FLAGS}").stderr
    nnrt_on_numpy("train m.nntxt -o b --dataset rows=arrays.csv")
    assert_same_bits("a/results.nnp", "b/results.nnp")

    model = nnrt.load("a/results.nnp")
    expected = softmax(PREPARED.reshape(6, -1) @ model.parameters["W"] + model.parameters["b"])
    (result,) = json.loads(nnrt_on_numpy("infer a/results.nnp 0.png --json").stdout)["results"]
    assert_close(np.float32(result["values"]), expected[0])
    assert result["top"][0]["name"] == ["cat", "dog", "bird"][expected[0].argmax()]
    nnrt_on_numpy("forward a/results.nnp -d data.csv -o out")
    table = np.loadtxt("out/output_result.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4))
    assert_close(table, expected)

    model.save("copy.nnp", inference_only=True)
    executor = nnrt.load("copy.nnp").executor(ctx="numpy")
    assert np.array_equal(executor.prepare("0.png"), PREPARED[:1])
    assert np.array_equal(executor.prepare("0.png", mean=0, bgr=False), PIXELS[:1] / 64)
    assert "std 64, colour order RGB" in nnrt_on_numpy("infer copy.nnp 0.png --rgb").stderr
    assert "std 64" in nnrt_on_numpy("train m.nntxt -p copy.nnp -o c").stderr


def test_a_resumed_run_keeps_its_image_flags():
    nnrt_on_numpy(f"train m.nntxt -o whole {FLAGS}")
    nnrt_on_numpy(f"train m.nntxt -o parts --epochs 1 {FLAGS}")
    assert "Changed" not in nnrt_on_numpy("train m.nntxt -o parts --resume --std 64").stderr
    assert_same_bits("whole/results.nnp", "parts/results.nnp")
    changed = nnrt_on_numpy("train m.nntxt -o parts --resume --epochs 3 --std 2").stderr
    assert "Changed since the checkpoint: std" in changed


def test_training_tells_once_that_it_converts():
    for row in (2, 4):
        Image.new("L", (5, 3)).save(f"{row}.png")
    told = nnrt_on_numpy("train m.nntxt").stderr
    assert told.count("was converted from grey to RGB and resized from 5x3 to 2x2 (crop)") == 1


def test_the_csv_flags_reach_every_dataset():
    rows = "".join(f"{row}.png~{row % 3}\n" for row in range(6))
    Path("odd.csv").write_text(f"x~y:label;кот;пёс;чиж\n{rows}", "koi8-r")
    nnrt_on_numpy("train m.nntxt --data odd.csv --valid odd.csv --encoding koi8-r --delimiter ~")
    assert "чиж" in nnrt_on_numpy("infer results/results.nnp 0.png").stdout
    Path("one.csv").write_text("1.000;2,5\n")
    write(Path("n.nntxt"), description(network([function("ReLU", "x", "y")], {"x": (-1, 2)})))
    assert "1000 2.5" in nnrt_on_numpy("infer n.nntxt one.csv --decimal comma").stdout


def test_labels_name_the_classes_of_infer():
    assert "lark" in nnrt_on_numpy("infer m.nntxt 0.png --labels owl,lark,tit").stdout
    refusal = nnrt_on_numpy("infer m.nntxt 0.png --labels owl,lark -o out.npz", status=1).stderr
    assert "2 names" in refusal and "3 classes" in refusal
    assert not Path("out.npz").exists()


def test_a_model_that_shows_two_scales_must_be_told_which():
    message = classifier((3, 2, 2), trained=True)
    for each in message.network:
        each.function[0].input[0] = "small"
        each.function.append(function("MulScalar", "in", "small", val=1 / 255))
        each.variable.add(name="small", type="Buffer")
    write(Path("m.nntxt"), message)
    for line in ("infer m.nntxt 0.png", "train m.nntxt --overwrite"):
        assert "otherwise --scale 1" in nnrt_on_numpy(line, status=1).stderr
        assert "Warning" not in nnrt_on_numpy(f"{line} --scale 1").stderr
    assert "scale 1," in nnrt_on_numpy("infer results/results.nnp 0.png").stderr
    assert "Warning" not in nnrt_on_numpy("infer m.nntxt 0.npy").stderr


def test_an_onnx_file_that_does_not_state_the_scale_is_refused_pictures():
    nnrt.load("m.nntxt").save("m.onnx")
    assert "scale 1/255" in nnrt_on_numpy("infer m.onnx 0.png").stderr
    del (foreign := onnx.load("m.onnx")).metadata_props[:]
    onnx.save(foreign, "m.onnx")
    for line in (
        "infer m.onnx 0.png",
        "forward m.onnx -d data.csv -o out",
        "train m.onnx --data data.csv --epochs 1",
    ):
        assert "--preset imagenet, unit or raw" in nnrt_on_numpy(line, status=1).stderr
        assert "mean 0.485,0.456,0.406" in nnrt_on_numpy(f"{line} --preset imagenet").stderr
    nnrt_on_numpy("infer m.onnx 0.npy")
    executor = nnrt.load("m.onnx").executor(ctx="numpy")
    with pytest.raises(nnrt.NnrtError, match="does not say how to scale"):
        executor.prepare("0.png")
    assert np.array_equal(executor.prepare("0.png", preset="raw"), PIXELS[:1])


def save_with_recipe(content):
    nnrt.load("m.nntxt").save("m.nnp")
    with zipfile.ZipFile("m.nnp", "a") as archive:
        archive.writestr("image_options.json", content)


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_recipe_of_format_version_1_gives_the_tensor_that_it_gave(is_raw):
    message = classifier((3, 2, 2), trained=True)
    message.executor[0].no_image_normalization = is_raw
    write(Path("m.nntxt"), message)
    save_with_recipe('{"mean": [128.0], "std": [64.0], "bgr": true}')
    expected = (PIXELS[:1, ::-1] / (1 if is_raw else 255) - 128) / 64
    nnrt_on_numpy("train m.nnp")
    run("export m.nnp m.onnx")
    for path in ("m.nnp", "results/results.nnp", "m.onnx"):
        assert_close(nnrt.load(path).executor(ctx="numpy").prepare("0.png"), expected)


def test_a_new_large_mean_needs_a_scale():
    assert "give --scale too" in nnrt_on_numpy("train m.nntxt --mean 128", status=1).stderr


def test_a_newer_recipe_is_refused():
    save_with_recipe('{"format_version": 4, "gamma": 2}')
    assert "upgrade nnrt" in nnrt_on_numpy("infer m.nnp 0.png", status=1).stderr


@pytest.mark.parametrize("content", ["[", '{"std": 0}', '{"scale": "big"}', '{"mean": [[1], [2]]}'])
def test_damaged_options_are_not_taken_for_none(content):
    save_with_recipe(content)
    assert "image_options.json is damaged" in nnrt_on_numpy("infer m.nnp 0.png", status=1).stderr


@pytest.mark.parametrize("name", ["null", "a: [b]\n1: c", "!!python/name:os.system", "\x1b[2J"])
def test_a_monitor_s_name_stays_text(name):
    message = classifier((3, 2, 2))
    message.monitor[0].name = name
    write(Path("m.nntxt"), message)
    assert "\x1b" not in nnrt_on_numpy("train m.nntxt").output
    report = yaml.safe_load(Path("results/monitoring_report.yml").read_bytes())
    assert [list(values) for values in report.values()] == [["cost", name]] * 2
