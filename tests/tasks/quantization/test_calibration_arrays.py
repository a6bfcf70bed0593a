"""Calibrating on an `.npz` or `.npy` of a model's inputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import normal
from quantizing import nnrt_command, write_data

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F
from nnrt.exchange.reading import read_to_run

X = normal(20, 4)
IDS = np.arange(60).reshape(12, 5) % 9
TOKENS = """<ir_version: 10, opset_import: ["": 18]>
net (int64[batch, length] ids, float[batch, length, 4] extra) => (float[batch, length, 3] y)
{ rows = Gather (table, ids) sum = Add (rows, extra) scores = MatMul (sum, w) y = Softmax (scores) }
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = layers.dense(data("x", (-1, 4)), 3, name="last")
    builder = Builder(8)
    builder.dataset("rows", "gone.csv")
    loss = F.softmax_cross_entropy(scores, data("y", (-1, 1)))
    builder.optimizer(loss, Solver("Adam", 1e-2), dataset="rows")
    builder.executor({"y": F.softmax(scores)})
    model = builder.model()
    model.trainer(ctx="numpy", seed=0).step({"x": X[:8], "y": np.zeros((8, 1))})
    model.save("dense.nnp")
    tokens = onnx.parser.parse_model(TOKENS)
    weights = {"table": normal(9, 4), "w": normal(4, 3)}
    tokens.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    onnx.save(tokens, "tokens.onnx")


@pytest.mark.parametrize("source", ["named.npz", "other.npz", "lone.npy"])
def test_arrays_calibrate_as_the_same_rows_of_a_csv(source):
    write_data("rows.csv", x=X)
    np.savez("named.npz", x=X, unused=X[:3])
    np.savez_compressed("other.npz", X.astype(np.float64))
    np.save("lone.npy", X)
    expected = nnrt.quantize("dense.nnp", "a.onnx", "rows.csv", ctx="numpy", samples=11)
    found = nnrt.quantize("dense.nnp", "b.onnx", source, ctx="numpy", samples=11)
    assert (found.calibration_rows, found.rows, found.outputs) == (11, 20, expected.outputs)
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_several_inputs_keep_their_types_and_lengths():
    np.savez("short.npz", ids=IDS, extra=normal(12, 5, 4))
    np.savez("long.npz", ids=IDS.reshape(3, 20), extra=normal(12, 5, 4).reshape(3, 20, 4))
    result = nnrt.quantize("tokens.onnx", "out.onnx", "short.npz", test="long.npz", ctx="numpy")
    assert (result.calibration_rows, result.rows) == (12, 3)
    assert 0 < result.outputs[0].relative_error < 0.05


def test_the_command_takes_arrays():
    np.savez("rows.npz", x=X)
    result = nnrt_command("quantize", "dense.nnp", "out.nnp", "-d", "rows.npz")
    assert "Calibrated on 20 rows" in result.stderr


def test_arrays_do_not_become_the_dataset_to_train_on():
    np.savez("rows.npz", x=X)
    nnrt.quantize("dense.nnp", "out.nnp", "rows.npz", qat=True, ctx="numpy")
    assert read_to_run(["out.nnp"]).description.datasets["rows"].uri == "gone.csv"


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": IDS}, "an array for each of the inputs 'ids', 'extra', found 'ids'"),
        ({"ids": IDS, "extra": normal(7, 5, 4)}, "as many for each input"),
        ({"ids": IDS[:0], "extra": normal(0, 5, 4)}, "one or more samples"),
        ({"ids": IDS, "extra": normal(12, 5, 6)}, "input 'extra'"),
        ({"ids": IDS, "extra": normal(12, 5, 4) * np.nan}, "found NaN"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, words):
    np.savez("rows.npz", **arrays)
    with pytest.raises(nnrt.NnrtError, match=words):
        nnrt.quantize("tokens.onnx", "out.onnx", "rows.npz", ctx="numpy")
    assert not Path("out.onnx").exists()
