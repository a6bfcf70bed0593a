"""A trainer whose rate, outputs and gradients are in the caller's hands."""

import gc
import weakref

import numpy as np
import pytest
from descriptions import classifier, load, softmax
from graphs import assert_close
from training_runs import LABELS, X, rows_as_arrays

from nnrt import NnrtError

BATCH = rows_as_arrays()


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier(trained=True))


def scores_of(model):
    return X @ model.parameters["W"] + model.parameters["b"]


def test_the_learning_rate_can_change_between_steps(model, ctx):
    trainer = model.trainer(ctx=ctx)
    assert trainer.learning_rate == pytest.approx(0.1)
    for rate in (0.5, 0.01):
        trainer.learning_rate, before = rate, model.parameters["W"]
        gradient = X.T @ (softmax(scores_of(model)) - np.eye(3)[LABELS]) / len(X)
        trainer.step(BATCH)
        assert_close(before - model.parameters["W"], rate * gradient)
    with pytest.raises(NnrtError, match="learning"):
        trainer.learning_rate = -1
    assert trainer.learning_rate == pytest.approx(0.01)


def test_a_step_returns_the_outputs_of_its_own_pass(model, ctx):
    expected = scores_of(model)
    loss, outputs = model.trainer(ctx=ctx).step(BATCH, ["dense"])
    assert_close(outputs["dense"], expected)
    assert_close(loss, -np.log(softmax(expected)[range(len(X)), LABELS]).mean())


def test_the_callers_gradients_make_a_step(model, ctx):
    trainer, before = model.trainer(ctx=ctx), model.parameters["W"]
    scores = trainer.forward({"x": X}, ["dense"])["dense"]
    assert np.array_equal(model.parameters["W"], before)
    trainer.update({"dense": 2 * scores})
    assert_close(before - model.parameters["W"], 0.1 * X.T @ (2 * scores))


def test_an_update_needs_the_forward_pass_of_these_parameters(model):
    trainer, gradients = model.trainer(ctx="numpy"), {"dense": np.ones((len(X), 3))}
    with pytest.raises(NnrtError, match="must follow forward"):
        trainer.update(gradients)
    for change in (lambda: trainer.update(gradients), lambda: model.parameters.update(b=[1, 2, 3])):
        trainer.forward(BATCH, ["dense"])
        change()
        with pytest.raises(NnrtError, match="must follow forward"):
            trainer.update(gradients)
    trainer.forward(BATCH, ["dense"])
    with pytest.raises(NnrtError, match="expected shape"):
        trainer.update({"dense": np.ones((2, 3))})


def test_dropping_a_model_frees_its_weights_without_the_cycle_collector(tmp_path, ctx):
    gc.disable()
    try:
        model = load(tmp_path, classifier(trained=True))
        model.trainer(ctx=ctx).step(BATCH)
        model.executor(ctx=ctx, wrt=["x"]).forward({"x": X})
        weights = weakref.ref(model.parameters.stored["W"].array)
        del model
        assert weights() is None
    finally:
        gc.enable()
