"""`inference_only`, `fold` and a new batch size, in nnabla's own formats."""

import numpy as np
import pytest
from descriptions import classifier, description, function, load, message_of, network, write
from exporting import model_of
from graphs import assert_close, normal

import nnrt
from nnrt.data.class_names import with_class_names
from nnrt.network.description import first_of
from nnrt.runtime.model_data import ModelData

WINDOW = {"base_axis": 1, "pad": (1, 1), "stride": (1, 1), "dilation": (1, 1)}
IMAGE = {"x": (-1, 4, 4, 4)}


def statistics(shape, name="bn"):
    parts = ("beta", "gamma", "mean", "var")
    return {f"{name}/{p}": np.abs(normal(*shape, seed=i + len(name))) for i, p in enumerate(parts)}


def norm(x, y, values, axis=1, **arguments):
    return function("BatchNormalization", [x, *values], y, axes=[axis], eps=1e-2, **arguments)


def convolution(x, y):
    return function("Convolution", [x, "W"], y, group=1, **WINDOW)


def folded(folder, model):
    """The folded file's contents, having checked that the results and the model are the same."""
    before = dict(model.parameters)
    model.save(folder / "folded.nnp", fold=True)
    assert all((model.parameters[name] == array).all() for name, array in before.items())
    old, new = (m.executor(ctx="numpy") for m in (model, nnrt.load(folder / "folded.nnp")))
    data = {name: normal(*shape) for name, shape in old.inputs.items()}
    found, expected = new.forward(data), old.forward(data)
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert_close(found[name], array)
    return ModelData.read([folder / "folded.nnp"])


def kinds(contents):
    return [f.type for f in first_of(contents.description.networks).functions]


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize(
    ("kind", "weight", "channels", "arguments"),
    [
        ("Affine", (64, 6), (1, 6), {"base_axis": 1}),
        ("Affine", (64, 6, 6), (1, 6, 1), {"base_axis": 1}),
        ("Convolution", (6, 2, 3, 3), (1, 6, 1, 1), WINDOW | {"group": 2}),
        ("Convolution", (6, 3, 3, 4), (1, 1, 1, 6), WINDOW | {"group": 1, "channel_last": True}),
        ("DepthwiseConvolution", (8, 3, 3), (1, 8, 1, 1), WINDOW | {"multiplier": 2}),
        ("Deconvolution", (4, 3, 3, 3), (1, 6, 1, 1), WINDOW | {"group": 2}),
        ("Deconvolution", (4, 3, 3, 3), (1, 1, 1, 6), WINDOW | {"group": 2, "channel_last": True}),
        ("DepthwiseDeconvolution", (4, 3, 3), (1, 2, 1, 1), WINDOW | {"divisor": 2}),
    ],
)
def test_each_kind_of_layer(tmp_path, kind, weight, channels, arguments, with_bias):
    own = {"layer/W": normal(*weight)}
    if with_bias:
        own["layer/b"] = normal(*(weight[1:] if kind == "Affine" else [max(channels)]))
    values = statistics(channels)
    calls = [
        function(kind, ["x", *own], "h", **arguments),
        norm("h", "y", values, int(np.argmax(channels))),
    ]
    contents = folded(tmp_path, model_of(tmp_path, calls, IMAGE, own | values))
    assert kinds(contents) == [kind] and set(contents.parameters) == {"layer/W", "layer/b"}


def test_fused_normalization_leaves_its_sum_and_activation(tmp_path):
    values = statistics((1, 4, 1, 1))
    fused = function(
        "FusedBatchNormalization", ["h", *values, "x"], "y", axes=[1], eps=1e-2, nonlinearity="relu"
    )
    values["W"] = normal(4, 4, 3, 3)
    model = model_of(tmp_path, [convolution("x", "h"), fused], IMAGE, values)
    contents = folded(tmp_path, model)
    assert kinds(contents) == ["Convolution", "Add2", "ReLU"]
    assert set(contents.parameters) == {"W", "W_b"}  # nnabla could not load "W/b" beside "W"


def test_a_shared_weight_gets_a_copy_for_each_use(tmp_path):
    first, second = statistics((1, 4, 1, 1), "bn"), statistics((1, 4, 1, 1), "other")
    del second["other/gamma"]
    calls = [
        *(convolution("x", "a"), norm("a", "b", first)),
        *(convolution("b", "c"), norm("c", "d", second, no_scale=True)),
        convolution("d", "y"),
    ]
    model = model_of(tmp_path, calls, IMAGE, first | second | {"W": normal(4, 4, 3, 3)})
    assert kinds(folded(tmp_path, model)) == ["Convolution"] * 3


@pytest.mark.parametrize("obstacle", ["batch statistics", "another reader", "another axis"])
def test_what_cannot_be_folded_stays(tmp_path, obstacle):
    axis = 2 if obstacle == "another axis" else 1
    values = statistics([4 if i == axis else 1 for i in range(4)])
    calls = [convolution("x", "h"), norm("h", "y", values, axis, batch_stat="batch" in obstacle)]
    calls += [function("Exp", "h", "z")] * (obstacle == "another reader")
    model = model_of(tmp_path, calls, IMAGE, values | {"W": normal(4, 4, 3, 3) / 9})
    assert "BatchNormalization" in kinds(folded(tmp_path, model))


@pytest.mark.parametrize("extension", ["nnp", "nntxt", "protobuf", "h5", "npz", "safetensors"])
def test_inference_only_drops_what_training_alone_needs(tmp_path, extension):
    message = classifier(trained=True)
    message.parameter.add(variable_name="auxiliary", shape={"dim": [1]}, data=[1])
    load(tmp_path, message).save(path := tmp_path / f"out.{extension}", inference_only=True)
    contents = ModelData.read([path])
    assert set(contents.parameters) == {"W", "b"}
    if extension in ("nnp", "nntxt", "protobuf"):
        assert [field.name for field, _ in message_of(contents.description).ListFields()] == [
            "network",
            "executor",
        ]
        assert list(contents.description.networks) == ["run"]


def test_inference_only_keeps_class_names_and_drops_solver_state(tmp_path):
    contents = ModelData.read([str(write(tmp_path / "model.nntxt", classifier(trained=True)))])
    names = with_class_names({}, ["cat", "dog", "eel"])
    contents.attachments = names | {"optimizer_Sgd_optimizer.h5.optimizer": b"state"}
    nnrt.Model(contents).save(tmp_path / "out.nnp", fold=True)
    assert ModelData.read([tmp_path / "out.nnp"]).attachments == names


def test_a_new_batch_size_is_saved_unless_shapes_pin_the_old_one(tmp_path):
    load(tmp_path, classifier(trained=True)).save(tmp_path / "out.nnp", batch_size=9)
    assert nnrt.load(tmp_path / "out.nnp").executor(ctx="numpy").inputs == {"x": (9, 4)}
    pinned = network([function("Reshape", "x", "y", shape=(2, 6))], {"x": (2, 2, 3)}, batch_size=2)
    with pytest.raises(nnrt.NnrtError, match="batch size 9 cannot be saved"):
        load(tmp_path, description(pinned)).save(tmp_path / "out.nnp", batch_size=9)
