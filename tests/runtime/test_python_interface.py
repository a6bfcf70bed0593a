"""Loading from bytes, an executor's types and axes, gradients of layers, and edits of weights."""

import numpy as np
import pytest
from descriptions import classifier, load, softmax
from graphs import assert_close, normal

import nnrt
from nnrt import NnrtError

X = normal(5, 4)


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier(trained=True))


def expected(model):
    return softmax(X @ model.parameters["W"] + model.parameters["b"])


@pytest.mark.parametrize("names", [["a.nnp"], ["a.onnx"], ["a.nntxt"], ["a.nntxt", "b.h5"]])
def test_bytes_load_as_their_files_do(model, tmp_path, names):
    contents = []
    for name in names:
        model.parameters["b"] += [1, 0, -1]
        model.save(tmp_path / name)
        contents.append((tmp_path / name).read_bytes())
    assert_close(nnrt.load(*contents).executor().forward({"x": X})["y"], expected(model))


@pytest.mark.parametrize("content", [b"", b"PK\3\4", b"\x08\xff", b"<!DOCTYPE html><html>"])
def test_other_bytes_are_refused(content):
    with pytest.raises(NnrtError, match="<bytes 1>"):
        nnrt.load(content)


def test_a_file_of_nnablas_has_floats_and_a_free_batch(model):
    executor = model.executor()
    assert (executor.inputs, executor.input_axes) == ({"x": (4, 4)}, {"x": ("batch", 4)})
    assert (executor.input_types, executor.output_types) == ({"x": "float32"}, {"y": "float32"})


def test_gradients_can_be_taken_for_a_layer(model, ctx):
    executor, dy = model.executor(ctx=ctx, wrt=["dense", "x", "y"]), normal(5, 3)
    y = executor.forward({"x": X})["y"]
    found, of_scores = executor.backward({"y": dy}), y * (dy - (y * dy).sum(1, keepdims=True))
    assert_close(found["dense"], of_scores)
    assert_close(found["x"], of_scores @ model.parameters["W"].T)
    assert_close(found["y"], dy)


def test_backward_refuses_parameters_that_forward_did_not_see(model, ctx):
    executor = model.executor(ctx=ctx, wrt=["x"])
    executor.forward({"x": X})
    model.parameters["W"] *= 2
    with pytest.raises(NnrtError, match="changed since forward"):
        executor.backward({"y": normal(5, 3)})


def test_an_edit_in_place_takes_effect(model, ctx):
    executor, weights = model.executor(ctx=ctx), np.array(model.parameters["W"])
    executor.forward({"x": X})
    model.parameters["W"][0] = 0
    model.parameters["W"] *= 3
    weights[0] = 0
    assert np.array_equal(model.parameters["W"], 3 * weights)
    assert_close(executor.forward({"x": X})["y"], expected(model))


@pytest.mark.parametrize(
    "edit",
    [
        lambda w: w.fill(0),
        lambda w: w[0].__setitem__(0, 0),
        lambda w: w[:, 1].__iadd__(1),
        lambda w: np.copyto(w, 0),
        lambda w: np.negative(w, out=w),
    ],
)
def test_an_edit_that_would_be_lost_raises(model, edit):
    with pytest.raises(ValueError, match="read-only"):
        edit(model.parameters["W"])
