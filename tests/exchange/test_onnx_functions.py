"""Which operators functions become, and that they compute the same at any batch size."""

import numpy as np
import onnx
import pytest
from descriptions import description, function, load, network
from exporting import axes, exported, kinds, model_of, run, session
from graphs import assert_close, normal

import nnrt
from nnrt.builder import functions as F
from nnrt.functions import FUNCTIONS

IMAGE = (-1, 4, 6, 6)
WINDOW = {"base_axis": 1, "pad": (1, 1), "stride": (2, 2), "dilation": (1, 1)}
POOL = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "ignore_border": True}
CHANNELS = (1, 4, 1, 1)
NORM = {"batch_axis": [0], "eps": 1e-3}


def single(folder, kind, shape, parameters=(), /, **arguments):
    values = {f"p{i}": np.abs(normal(*s, seed=i)) + 0.1 for i, s in enumerate(parameters)}
    call = function(kind, ["x", *values], "y", **arguments)
    return model_of(folder, [call], {"x": shape}, values)


@pytest.mark.parametrize(
    ("kind", "parameters", "arguments", "expected"),
    [
        ("Convolution", [(6, 2, 3, 3), (6,)], WINDOW | {"group": 2}, "Conv"),
        ("DepthwiseConvolution", [(8, 3, 3), (8,)], WINDOW | {"multiplier": 2}, "Conv"),
        ("Deconvolution", [(4, 3, 3, 3), (3,)], WINDOW | {"group": 1}, "ConvTranspose"),
        ("Affine", [(144, 3), (3,)], {"base_axis": 1}, "Reshape Gemm"),
        ("MaxPooling", [], POOL, "MaxPool"),
        ("MaxPooling", [], POOL | {"ignore_border": False}, "MaxPool"),
        ("AveragePooling", [], POOL | {"including_pad": True}, "AveragePool"),
        ("GlobalAveragePooling", [], {}, "GlobalAveragePool"),
        ("BatchNormalization", [CHANNELS] * 4, {"axes": [1], "eps": 1e-3}, "BatchNormalization"),
        ("LayerNormalization", [(1, 4, 6, 6)] * 2, NORM, "LayerNormalization"),
        (
            "InstanceNormalization",
            [CHANNELS] * 2,
            NORM | {"channel_axis": 1},
            "InstanceNormalization",
        ),
        ("PReLU", [(4,)], {"base_axis": 1}, "PRelu"),
        ("ReLU6", [], {}, "Clip"),
        ("GELU", [], {}, "Gelu"),
        ("Swish", [], {}, "Sigmoid Mul"),
        ("Softmax", [], {"axis": 1}, "Softmax"),
        ("Mean", [], {"axes": [0, 2]}, "ReduceMean"),
        ("Unpooling", [], {"kernel": (2, 3)}, "Resize"),
        ("Interpolate", [], {"output_size": [12, 9], "mode": "linear"}, "Resize"),
        ("Pad", [], {"pad_width": [1, 2], "mode": "reflect"}, "Pad"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_function_is_written_as_its_operator(tmp_path, kind, parameters, arguments, expected):
    graph = exported(tmp_path, single(tmp_path, kind, IMAGE, parameters, **arguments))
    assert kinds(graph) == expected.split()
    assert {f"p{i}" for i in range(len(parameters))} <= {x.name for x in graph.initializer}


@pytest.mark.parametrize("opset", [13, 17, 18, 21, 23])
def test_each_opset_gets_operators_that_it_has(tmp_path, opset):
    calls = [
        function("GroupNormalization", "x b g", "a", num_groups=2, channel_axis=1, **NORM),
        function("GELU", "a", "c"),
        function("LayerNormalization", "c", "d", no_scale=True, no_bias=True, **NORM),
        function("Interpolate", "d", "e", output_size=[12], mode="linear"),
        function("Max", "e", "y", axes=[2]),
    ]
    values = {"b": normal(*CHANNELS), "g": normal(*CHANNELS, seed=1)}
    graph = exported(tmp_path, model_of(tmp_path, calls, {"x": IMAGE}, values), opset=opset)
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == opset
    for kind, since in {"LayerNormalization": 17, "Gelu": 20, "GroupNormalization": 21}.items():
        assert (kind in kinds(graph)) == (opset >= since)


@pytest.mark.parametrize(
    ("kind", "gates", "biases"), [("RNN", (), ()), ("GRU", (3,), (4,)), ("LSTM", (4,), (4,))]
)
def test_recurrent_layers_have_their_batch_on_an_inner_axis(tmp_path, kind, gates, biases):
    states = dict.fromkeys("hc" if kind == "LSTM" else "h", (2, 2, -1, 3))
    values = {
        "w0": normal(2, *gates, 3, 7),
        "w": normal(1, 2, *gates, 3, 9),
        "b": normal(2, 2, *biases, 3),
    }
    extra = {"nonlinearity": "tanh"} if kind == "RNN" else {}
    outputs = ["y", *(f"last_{name}" for name in states)]
    call = function(
        kind, ["x", *states, *values], outputs, num_layers=2, bidirectional=True, **extra
    )
    graph = exported(tmp_path, model_of(tmp_path, [call], {"x": (6, -1, 4)} | states, values))
    assert axes(graph.output[0]) == [6, "batch", 6]
    stored = {x.name for x in graph.initializer}
    layers = [node for node in graph.node if node.op_type == kind]
    assert len(layers) == 2 and all(stored.issuperset(node.input[1:4]) for node in layers)


@pytest.mark.parametrize(
    ("kind", "parameters", "arguments"),
    [
        ("Flip", [], {"axes": [0]}),
        ("ReduceMean", [], {}),
        ("Sort", [], {"axis": 0}),
        ("Max", [], {"axes": [0, 1], "only_index": True}),
        ("Interpolate", [], {"output_size": [7, 5], "mode": "linear", "align_corners": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numbers_that_follow_the_batch_size_are_computed(tmp_path, kind, parameters, arguments):
    model = single(tmp_path, kind, IMAGE, parameters, **arguments)
    assert "Shape" in kinds(exported(tmp_path, model, sizes=(1, 2, 4, 7, 33)))


def test_a_size_that_equals_the_batch_size_stays_fixed(tmp_path):
    graph = exported(tmp_path, single(tmp_path, "Reshape", (-1, 2, 7, 22), shape=(-1, 7, 2, 22)))
    assert axes(graph.output[0]) == ["batch", 7, 2, 22]


def test_the_saved_size_overrules_a_batch_axis_that_only_other_sizes_show(tmp_path):
    model = model_of(
        tmp_path, [function("Broadcast", "x", "y", shape=(7, 8))], {"x": (1, 1)}, (), 1
    )
    assert axes(exported(tmp_path, model, sizes=[1]).output[0]) == [7, 8]


@pytest.mark.parametrize("kind", ["BatchInv", "BatchLogdet"])
def test_elimination_finds_its_pivots(tmp_path, kind):
    model = single(tmp_path, kind, (-1, 3, 3))
    exported(tmp_path, model)
    x = np.float32([[[0, 2, 0], [0, 0, 3], [4, 0, 0]], [[1, 2, 3], [2, 4, 6], [1, 0, 1]]])
    expected = model.executor(ctx="numpy").forward({"x": x})["y"]
    assert_close(run(session(tmp_path / "model.onnx"), {"x": x})["y"], expected)


def test_a_users_function_is_its_primitives(tmp_path, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "Squash", None)  # so that it is forgotten afterwards
    monkeypatch.delitem(FUNCTIONS, "Squash")
    nnrt.function("Squash")(lambda x: 3 * F.tanh(F.max_pooling(x, kernel=(2, 2)) / 3))
    graph = exported(tmp_path, single(tmp_path, "Squash", IMAGE))
    assert "Tanh" in kinds(graph) and axes(graph.output[0]) == ["batch", 4, 3, 3]


def test_a_shape_that_depends_on_data_is_left_open(tmp_path):
    graph = exported(tmp_path, single(tmp_path, "NonZero", (-1, 3)))
    assert axes(graph.output[0]) == [None, None]
    found = run(session(tmp_path / "model.onnx"), {"x": np.float32([[0, 2, 0], [1, 0, 0]])})
    assert found["y"].tolist() == [[0, 1], [1, 0]]


def test_dropout_drops_only_if_the_file_asks_for_several_evaluations(tmp_path):
    message = description(network([function("Dropout", "x", "y", p=0.25)], {"x": (-1, 100)}))
    ports = {"data_variable": [{"variable_name": "x"}], "output_variable": [{"variable_name": "y"}]}
    executor = message.executor.add(name="run", network_name="net", **ports)

    def two_runs():
        load(tmp_path, message).save(tmp_path / "model.onnx")
        loaded = session(tmp_path / "model.onnx")
        return [run(loaded, {"x": np.ones((100, 100))})["y"] for _ in range(2)]

    assert np.all(np.equal(two_runs(), 1))
    executor.num_evaluations, executor.repeat_evaluation_type = 2, "last"
    first, second = two_runs()
    assert_close(np.unique(first), [0, 4 / 3])
    assert 0.22 < (first == 0).mean() < 0.28 and (first != second).any()


def test_running_statistics_are_exported_as_they_stand(tmp_path):
    arguments = {"base_axis": 1, "update_running_mean": True}
    model = single(tmp_path, "MeanSubtraction", (-1, 3), [(3,), (1,)], **arguments)
    model.save(tmp_path / "model.onnx")
    found = run(session(tmp_path / "model.onnx"), {"x": (x := normal(4, 3))})["y"]
    assert_close(found, x - model.parameters["p0"])


def test_state_that_results_depend_on_is_refused(tmp_path):
    calls = [function("Add2", "x total", "sum"), function("Assign", "total sum", "y")]
    model = model_of(tmp_path, calls, {"x": (1, 3)}, {"total": np.zeros((1, 3))})
    with pytest.raises(nnrt.NnrtError, match="'total'"):
        model.save(tmp_path / "model.onnx")
