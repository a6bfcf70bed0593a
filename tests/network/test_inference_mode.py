"""In the commands, a row's result comes from trained weights, and from that row alone."""

from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, network, write
from graphs import assert_close, normal
from training_runs import run

import nnrt

X = normal(4, 2, 4, 4)
STATISTICS = {
    name: np.full((1, 2, 1, 1), value)
    for name, value in (("beta", 1), ("gamma", 4), ("mean", 3), ("var", 4))
}
NORMALIZATION = function(
    "BatchNormalization", ["x", *STATISTICS], "y", axes=[1], eps=1e-9, batch_stat=True
)
DROPOUT = function("Dropout", "x", "y", p=0.5, seed=-1)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    for row, values in enumerate(X):
        np.save(f"{row}.npy", values)
    Path("data.csv").write_text("x\n0.npy\n1.npy\n2.npy\n3.npy\n")


def write_model(call, values=STATISTICS, **executor):
    values = {name: array for name, array in values.items() if name in call.input}
    shapes = {name: array.shape for name, array in values.items()}
    calls = [call, function("Reshape", "y", "flat", shape=(-1, 8 if "Crop" in call.type else 32))]
    message = description(network(calls, {"x": (-1, 2, 4, 4)}, shapes, batch_size=4), values=values)
    message.executor.add(
        name="run",
        network_name="net",
        data_variable=[{"variable_name": "x"}],
        output_variable=[{"variable_name": "flat"}],
        **executor,
    )
    write(Path("m.nntxt"), message)


def inferred(flags=""):
    run(f"infer m.nntxt x.npy -o out.npz --ctx numpy {flags}")
    with np.load("out.npz") as arrays:
        return arrays["flat"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (DROPOUT, X),
        (NORMALIZATION, 2 * (X - 3) + 1),
        (function("RandomFlip", "x", "y", axes=[2, 3], base_axis=1, seed=-1), X),
        (function("RandomCrop", "x", "y", shape=(2, 2, 2), base_axis=1, seed=-1), X[..., 1:3, 1:3]),
    ],
    ids=["dropout", "batch statistics", "flip", "crop"],
)
def test_a_network_saved_for_training_runs_as_at_inference(call, expected):
    write_model(call)
    expected = expected.reshape(4, -1)
    assert_close(inferred(), expected)
    assert_close(inferred("-b 1 --seed 5"), expected)
    run("forward m.nntxt -d data.csv -o out --ctx numpy")
    columns = range(1, 1 + expected.shape[1])
    assert_close(
        np.loadtxt("out/output_result.csv", "f4", delimiter=",", skiprows=1, usecols=columns),
        expected,
    )
    run("export m.nntxt m.onnx")
    assert_close(nnrt.load("m.onnx").executor(ctx="numpy").forward({"x": X})["flat"], expected)

    as_written = nnrt.load("m.nntxt").executor(ctx="numpy").forward({"x": X})["flat"]
    assert np.abs(as_written - expected).max() > 0.1


def test_several_evaluations_ask_for_chance():
    write_model(DROPOUT, num_evaluations=2, repeat_evaluation_type="last")
    assert 0.3 < (inferred() == 0).mean() < 0.7


def test_batch_statistics_with_nothing_to_replace_them_are_refused():
    write_model(NORMALIZATION, STATISTICS | {"var": np.zeros((1, 2, 1, 1))})
    assert "no running statistics" in run("infer m.nntxt x.npy", status=1).stderr


@pytest.mark.parametrize(
    "line",
    [
        "infer m.nntxt x.npy",
        "forward m.nntxt -d data.csv -o out",
        *(f"export m.nntxt out.{extension}" for extension in ("onnx", "c", "nnb", "nnp", "h5")),
    ],
)
def test_weights_are_never_made_up(line):
    write(Path("m.nntxt"), classifier((2, 4, 4)))
    np.savez("other.npz", weight=np.zeros((32, 3)), bias=np.zeros(3))
    assert "no trained weights" in run(line, status=1).stderr
    assert "other.npz" in run(f"{line} -p other.npz", status=1).stderr
    assert not list(Path().glob("out*"))
