"""The commands, as people run them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, network, softmax, write
from graphs import assert_close, normal
from PIL import Image
from training_runs import run, write_rows

import nnrt

X = normal(10, 4)
LABELS = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier((1, 2, 2), trained=True))
    write_rows(X, LABELS)


def scores(x, path="model.nntxt"):
    parameters = nnrt.load(path).parameters
    return softmax(x.reshape(-1, 4) @ parameters["W"] + parameters["b"])


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_infer_prints_classes_and_what_it_applied():
    Path("pictures/more").mkdir(parents=True)
    for name, level in (("a.png", 0), ("more/b.BMP", 255), (".hidden.png", 9)):
        Image.new("RGB", (8, 6), (level,) * 3).save(f"pictures/{name}")
    result = run("infer model.nntxt pictures --top 1 --mean 0.5 --std 1/4")
    dark, light = scores(np.repeat([-2, 2], 4))
    assert result.stdout.split() == [
        *(f"{Path('pictures/a.png')}:", "class", str(dark.argmax()), f"{dark.max():.4f}"),
        *(f"{Path('pictures/more/b.BMP')}:", "class", str(light.argmax()), f"{light.max():.4f}"),
    ]
    for words in ("on cpu", "scale 1/255, mean 0.5, std 0.25", "RGB to grey", "8x6 to 2x2 (crop)"):
        assert words in result.stderr


@pytest.mark.parametrize("pinned", [False, True])
def test_infer_runs_every_row_of_every_file(pinned, ctx):
    message = classifier((1, 2, 2), trained=True)
    message.network[0].variable[0].shape.dim[0] = 4 if pinned else -1
    write(Path("model.nntxt"), message)
    np.save("one.npy", X[0].reshape(2, 2))
    np.savez("many.npz", other=[1], x=X[1:8].reshape(-1, 1, 2, 2))
    X[8:].tofile("raw.bin")
    result = run(f"infer model.nntxt one.npy x=many.npz raw.bin -o out.npz --json --ctx {ctx}")
    assert_close(np.load("out.npz")["y"], scores(X))
    results = json.loads(result.stdout)["results"]
    assert [r["input"] for r in results[:2]] == ["one.npy", "many.npz[0]"]
    assert [r["top"][0]["class"] for r in results] == scores(X).argmax(1).tolist()


def test_infer_with_several_inputs_and_an_awkward_output_name():
    write(
        Path("sub.nntxt"),
        description(network([function("Sub2", "a b", "file")], {"a": (2,), "b": (2,)})),
    )
    np.save("a.npy", [5, 7])
    np.save("b.npy", [1, 2])
    np.savez("both.npz", a=[5, 7], b=[1, 2])
    for inputs in ("b=b.npy a=a.npy", "a.npy b.npy", "both.npz"):
        run(f"infer sub.nntxt {inputs} -o out.npz")
        assert np.load("out.npz")["file"].tolist() == [4, 5]
    assert "give each as NAME=FILE" in run("infer sub.nntxt a.npy", status=1).stderr


def test_features_are_not_printed_as_classes():
    message = classifier((1, 2, 2), trained=True)
    message.network[0].function[1].type = "Tanh"
    write(Path("model.nntxt"), message)
    assert "class" in run("infer model.nntxt -b 1").stdout
    (line,) = run("infer model.nntxt -b 1 --output dense").stdout.splitlines()
    assert len([float(word) for word in line.split()[1:]]) == 3


def test_an_embedding_of_unit_length_is_not_printed_as_classes():
    message = classifier((1, 2, 2), trained=True)
    last = message.network[0].function[1]
    last.type = "NormNormalization"
    last.norm_normalization_param.p = 2
    last.norm_normalization_param.axes.append(1)
    write(Path("model.nntxt"), message)
    (line,) = run("infer model.nntxt -b 1").stdout.splitlines()
    assert sum(float(word) ** 2 for word in line.split()[1:]) == pytest.approx(1, abs=1e-3)


def test_infer_says_what_it_made_up():
    assert "random data" in run("infer model.nntxt").stderr


def test_infer_makes_up_no_weights():
    write(Path("untrained.nntxt"), classifier())
    assert "no trained weights" in run("infer untrained.nntxt", status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer gone.nnp -o out.npz", "gone.nnp: No such file"),
        ("infer data.csv -o out.npz", "data.csv: expected a model file"),
        (
            "infer model.nntxt wrong.npy -o out.npz",
            "wrong.npy: input 'x': expected shape (1, 2, 2)",
        ),
        ("infer model.nntxt z=wrong.npy", "there is no input 'z'"),
        ("infer model.nntxt gone.png", "gone.png: No such file"),
        ("infer model.nntxt --ctx tpu", "context 'tpu' is not available"),
        ("infer model.nntxt -o nowhere/out.npz", "cannot write nowhere/out.npz"),
        ("info wrong.npy", "expected a model file"),
        ("train model.nntxt -o data.csv", "expected a folder"),
    ],
)
def test_a_refusal_is_one_message_and_changes_no_file(line, message):
    np.save("wrong.npy", np.zeros((3, 3)))
    Path("out.npz").write_text("earlier")
    before = snapshot()
    result = run(line, status=1)
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert snapshot() == before


@pytest.mark.parametrize(
    "line",
    [
        "infer",
        "infer model.nntxt --scale x",
        "train model.nntxt -b 0",
        "infer model.nntxt -o out.txt",
    ],
)
def test_wrong_usage(line):
    run(line, status=2)


def test_info_counts_without_allocating():
    dense = function("Affine", "x W", "y", "\x1b[2J", base_axis=1)
    write(
        Path("huge.nntxt"),
        description(network([dense], {"x": (-1, 500_000)}, {"W": (500_000, 400_000)})),
    )
    (summary,) = json.loads(run("info huge.nntxt -b 3 --json").stdout)["networks"]
    assert (summary["parameters"], summary["flops"]) == (2 * 10**11, 12 * 10**11)
    assert summary["outputs"] == {"y": [3, 400_000]}
    assert 4 * 3 * 900_000 <= summary["arena_bytes"] < 8 * 3 * 900_000
    assert "\\x1b[2J" in run("info huge.nntxt").stdout


def test_info_shows_what_it_can_of_a_broken_model():
    message = classifier(trained=True)
    message.network[0].function[1].type = "Hardmax"
    write(Path("broken.nntxt"), message)
    result = run("info broken.nntxt", status=1)
    assert "Network 'fit', batch size 4" in result.stdout
    assert "'Hardmax'" in result.stderr


def test_the_module_is_the_same_command():
    done = subprocess.run(
        [sys.executable, "-m", "nnrt", "info", "gone.nnp"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "Error: gone.nnp: No such file or directory\n")
