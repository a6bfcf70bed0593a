"""Small networks through `nnrt quantize`: what it writes, trains and refuses."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from descriptions import classifier, description, function, network, write
from graphs import assert_close, normal
from PIL import Image
from quantizing import nnrt_command, quantize, write_data

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F
from nnrt.data.recipe import Recipe
from nnrt.exchange.reading import read_to_run

RECORDERS = ("abs-max", "min-max", "moving-average")
X = normal(32, 2, 6, 6)
Y = (X[:, 0].mean((1, 2)) > 0).astype(np.float32)[:, None]
WINDOW = {"base_axis": 1, "pad": (1, 1), "stride": (1, 1), "dilation": (1, 1)}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    """A residual network with batch normalization and dropout, trained a little."""
    monkeypatch.chdir(tmp_path)
    write_data("data.csv", x=X, y=Y)
    x, label = data("x", (-1, 2, 6, 6)), data("y", (-1, 1))
    h = F.relu(layers.batch_norm(layers.convolution(x, 4, 3, name="first")))
    h = F.relu(h + layers.batch_norm(layers.depthwise_convolution(h, 3, name="second")))
    scores = layers.dense(layers.dropout(h, 0.1), 2, name="last")
    builder = Builder(8)
    builder.dataset("rows", "data.csv")
    builder.training(2, 4)
    builder.optimizer(F.softmax_cross_entropy(scores, label), Solver("Adam", 1e-2), dataset="rows")
    builder.monitor("valid_error", F.top_n_error(scores, label), dataset="rows")
    builder.executor({"y": F.softmax(scores)})
    trainer = (model := builder.model()).trainer(ctx="numpy", seed=0)
    trainer.step({"x": X[:8], "y": Y[:8]})
    model.save("model.nnp")


def outputs(path, x=X):
    return nnrt.load(path).executor(ctx="numpy").forward({"x": x})["y"]


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def kinds(path):
    return {
        f.type for each in read_to_run([path]).description.networks.values() for f in each.functions
    }


@pytest.mark.parametrize("recorder", RECORDERS)
def test_the_report_describes_the_file(recorder):
    report = quantize("model.nnp", "small.nnp", "--recorder", recorder)
    before, after, (score,) = outputs("model.nnp"), outputs("small.nnp"), report["outputs"]
    assert 0 < score["relative_error"] < 0.05
    assert score["relative_error"] == pytest.approx(relative_error(after, before), rel=1e-2)
    assert score["accuracy_after"] == (after.argmax(1) == Y.ravel()).mean()
    assert report["details"]["folded_normalizations"] == 2
    assert "BatchNormalization" not in kinds("small.nnp")
    zero_point = nnrt.load("small.nnp").parameters["x_zero_point"]
    assert zero_point == 0 if recorder == "abs-max" else 100 < zero_point < 155


def test_the_table():
    shown = nnrt_command("quantize", "model.nnp", "a.nnp", "-d", "data.csv", "--ctx", "numpy")
    assert all(word in shown.stdout for word in ("bytes", "y: accuracy", "points", "same class"))
    assert "Calibrated on 32 rows with min-max" in shown.stderr


@pytest.mark.parametrize(
    ("kind", "shape", "axis", "given"),
    [
        ("Affine", (72, 3), 1, {"base_axis": 1}),
        ("Affine", (72, 2, 3), 2, {"base_axis": 1}),
        ("Convolution", (3, 2, 3, 3), 0, WINDOW | {"group": 1}),
        ("Convolution", (3, 3, 3, 6), 0, WINDOW | {"group": 1, "channel_last": True}),
        ("DepthwiseConvolution", (4, 3, 3), 0, WINDOW | {"multiplier": 2}),
        ("Deconvolution", (2, 3, 3, 3), 1, WINDOW | {"group": 1}),
        ("Deconvolution", (2, 1, 3, 3), 0, WINDOW | {"group": 2}),
        ("DepthwiseDeconvolution", (2, 3, 3), 0, WINDOW | {"divisor": 1}),
    ],
)
def test_each_channel_has_its_scale_and_onnx_reads_the_levels_directly(kind, shape, axis, given):
    sizes = np.logspace(-3, 0, shape[axis]).reshape(-1, *(1,) * (len(shape) - axis - 1))
    weight, layer = normal(*shape) * sizes, function(kind, "x W", "y", **given)
    net = network([layer], {"x": (-1, 2, 6, 6)}, {"W": shape}, batch_size=8)
    write(Path("layer.nntxt"), description(net, values={"W": weight}))
    quantize("layer.nntxt", "small.nnp")
    stored = nnrt.load("small.nnp").parameters
    levels, scale = stored["W_levels"] - stored["W_zero_point"], stored["W_scale"]
    assert (np.moveaxis(abs(levels), axis, 0).reshape(shape[axis], -1).max(1) == 127).all()
    assert (abs(levels * scale - weight) <= 0.5001 * scale).all()

    assert quantize("layer.nntxt", "small.onnx")["verification"]
    nodes = onnx.load("small.onnx").graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    (product,) = (node for node in nodes if node.op_type in ("Gemm", "Conv", "ConvTranspose"))
    # Two axes of outputs become one, along which the scales repeat.
    assert makers[product.input[1]] == ("Reshape" if axis == 2 else "DequantizeLinear")


def test_an_embedding_keeps_its_indices():
    write_data("words.csv", x=np.arange(1000, dtype=np.float32).reshape(4, -1))
    net = network([function("Embed", "x W", "y")], {"x": (-1, 250)}, {"W": (1000, 8)})
    write(Path("table.nntxt"), description(net, values={"W": normal(1000, 8)}))
    report = quantize("table.nntxt", "small.onnx", data="words.csv")
    assert report["outputs"][0]["relative_error"] < 0.01


def test_a_dead_channel_leaves_its_bias_within_32_bits():
    model = nnrt.load(write(Path("dense.nntxt"), classifier((2, 6, 6), trained=True)))
    model.parameters["W"] = model.parameters["W"] * [0, 1e-12, 1]
    model.save("dense.nnp")
    quantize("dense.nnp", "small.nnp")
    stored = nnrt.load("small.nnp").parameters
    assert (abs(stored["b"]) / (stored["W_scale"] * stored["in_scale"].item()) < 2**31).all()


def test_an_onnx_model():
    nnrt.load("model.nnp").save("float.onnx", verify=False)
    assert quantize("float.onnx", "small.nnp")["details"]["int8_weights"] == 3
    assert relative_error(outputs("small.nnp"), outputs("model.nnp")) < 0.05


@pytest.mark.parametrize("out", ["small.nnp", "small.onnx"])
def test_image_flags_are_used_and_saved(out):
    write(Path("dense.nntxt"), classifier((1, 2, 2), trained=True))
    Path("pictures").mkdir()
    Image.new("L", (2, 2), 200).save("pictures/grey.png")
    quantize("dense.nntxt", out, "--scale", "1", "--mean", "98", data="pictures")
    contents = read_to_run([out])
    assert Recipe.saved_in(contents.attachments)[:3] == (1, [98], None)
    if out.endswith(".nnp"):
        assert contents.parameters["in_scale"] == pytest.approx(102 / 255)


@pytest.mark.sampled
@pytest.mark.parametrize("recorder", RECORDERS)
def test_training_with_the_rounding_in_place(recorder):
    Path("elsewhere").mkdir()
    quantize("model.nnp", "elsewhere/qat.nnp", "--qat", "--recorder", recorder, "--samples", 1)
    assert "BatchNormalization" not in kinds("elsewhere/qat.nnp")
    assert read_to_run(["elsewhere/qat.nnp"]).description.datasets["rows"].uri == "../data.csv"
    nnrt_command("train", "elsewhere/qat.nnp", "-o", "run", "--ctx", "numpy", "--epochs", 4)
    trained = "run/results_current_4.nnp"

    def loss(path):
        return -np.log(outputs(path)[np.arange(len(Y)), Y.ravel().astype(int)]).mean()

    assert loss(trained) < 0.5 * loss("elsewhere/qat.nnp")
    start, end = (nnrt.load(path).parameters for path in ("elsewhere/qat.nnp", trained))
    still = [name for name in start if np.array_equal(start[name], end[name])]
    assert all(name.startswith("nnrt_qat/") for name in still)
    most = "nnrt_qat/first/W.input_most"
    assert end[most] > start[most]
    if recorder != "moving-average":
        assert end[most] == (abs(X) if recorder == "abs-max" else X).max()

    write_data("other.csv", x=X[:4] / 100)  # which would give other ranges
    assert quantize(trained, "small.nnp", data="other.csv")["calibration_rows"] == 0
    assert not {"MinMaxQuantize", "Unlink"} & kinds("small.nnp")
    assert relative_error(outputs("small.nnp"), outputs(trained)) < 1e-3


def test_a_dataset_that_is_not_found_becomes_the_given_one():
    Path("data.csv").rename("moved.csv")
    assert "'rows'" in "".join(quantize("model.nnp", "qat.nnp", "--qat", data="moved.csv")["notes"])
    assert read_to_run(["qat.nnp"]).description.datasets["rows"].uri == "moved.csv"


def test_an_executor_that_shares_the_training_network_records_nothing():
    message = classifier((2, 6, 6), trained=True)
    message.executor[0].network_name = "fit"
    message.executor[0].output_variable[0].variable_name = "dense"
    quantize(write(Path("shared.nntxt"), message), "qat.nnp", "--qat")
    executor = (model := nnrt.load("qat.nnp")).executor(ctx="numpy")
    before = model.parameters["nnrt_qat/W.input_most"]
    executor.forward({"x": 10 * X})
    assert_close(model.parameters["nnrt_qat/W.input_most"], before)
    model.trainer(ctx="numpy").step({"x": 10 * X[:4], "y": Y[:4]})
    assert model.parameters["nnrt_qat/W.input_most"] > before


def test_a_model_with_no_optimizer_is_fine_tuned():
    nnrt.load("model.nnp").save("bare.nnp", inference_only=True)
    assert "--data" in "".join(quantize("bare.nnp", "qat.nnp", "--qat")["notes"])
    nnrt_command("train", "qat.nnp", "--data", "data.csv", "--ctx", "numpy", "--lr", 0.01)
    quantize("results/results.nnp", "small.nnp")
    assert relative_error(outputs("small.nnp"), outputs("results/results.nnp")) < 1e-3
    assert relative_error(outputs("small.nnp"), outputs("model.nnp")) > 0.1


def test_fixed_point():
    coarse, fine = (quantize("model.nnp", "a.nnb", "-T", kind) for kind in ("FIXED8", "fixed16"))
    assert 2 <= abs(X).max() < 4
    assert coarse["details"]["input_types"] == "x FIXED8_5"
    assert fine["details"]["input_types"] == "x FIXED16_13"
    errors = [report["outputs"][0]["relative_error"] for report in (coarse, fine)]
    assert 0 < 20 * errors[1] < errors[0] < 0.3


def test_what_fixed_point_cannot_hold_stays_a_float():
    write_data("wide.csv", x=100 * X[:4])
    report = quantize("model.nnp", "a.nnb", data="wide.csv")
    assert report["details"]["input_types"] == "x FLOAT32"
    assert "stay FLOAT32" in "".join(report["notes"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model.nnp old.c -d data.csv", "expected a file ending in .nnp, .onnx, .nnb"),
        ("model.nnp old.onnx -d data.csv --qat", "--qat writes an .nnp"),
        ("model.nnp old.nnp -d data.csv -T FIXED8", "--default-variable-type applies only"),
        ("model.nnp old.nnp -d data.csv --opset 17", "old.nnp: opset does not apply"),
        ("model.nnp old.nnb -d data.csv --api 99", "old.nnb: the API level"),
        ("model.nnp ./model.nnp -d data.csv", "is an input of this command"),
        ("model.nnp nowhere/a.nnp -d data.csv", "no folder nowhere"),
        ("model.nnp old.nnp -d absent.csv", "absent.csv"),
        ("model.nnp old.nnp -d huge.csv", "has no range"),
        ("untrained.nntxt old.nnp -d data.csv", "no trained weights"),
        ("small.nnp old.nnp -d data.csv", "no layer with float weights"),
    ],
)
def test_a_refusal_changes_no_file(arguments, words):
    write_data("huge.csv", x=np.sign(X[:2]) * np.float32(3e38))
    write(Path("untrained.nntxt"), classifier((2, 6, 6)))
    if arguments.startswith("small"):
        quantize("model.nnp", "small.nnp")
    for extension in ("nnp", "onnx", "nnb"):
        Path(f"old.{extension}").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    refusal = nnrt_command("quantize", *arguments.split(), "--ctx", "numpy", status=1)
    assert words in refusal.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
