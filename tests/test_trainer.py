"""The training step, against the formulas in NumPy."""

import numpy as np
import pytest
from descriptions import classifier, load, softmax
from graphs import assert_close, normal

import nnrt
from nnrt.format import model_pb2 as pb
from nnrt.training.schedules import schedule_of

X, LABELS = normal(4, 4), np.array([[0], [2], [1], [2]])
BATCH = {"x": X, "y": LABELS}


def loss_and_gradient(w, b):
    p = softmax(X @ w + b)
    return -np.log(p[range(4), LABELS[:, 0]]).mean(), X.T @ (p - np.eye(3)[LABELS[:, 0]]) / 4


def sgd(g, t, state):
    return 0.1 * g


def momentum(g, t, state):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    return state["m"]


def adam(g, t, state):
    state["m"] = 0.8 * state.get("m", 0) + 0.2 * g
    state["v"] = 0.9 * state.get("v", 0) + 0.1 * g * g
    return 0.1 * np.sqrt(1 - 0.9**t) / (1 - 0.8**t) * state["m"] / (np.sqrt(state["v"]) + 1e-3)


@pytest.mark.parametrize("interval", [1, 2])
@pytest.mark.parametrize(
    ("solver", "settings", "change"),
    [
        ("Sgd", {"lr": 0.1}, sgd),
        ("Momentum", {"lr": 0.1, "momentum": 0.9}, momentum),
        ("Adam", {"alpha": 0.1, "beta1": 0.8, "beta2": 0.9, "eps": 1e-3}, adam),
    ],
)
def test_solvers_with_weight_decay_and_a_frozen_bias(
    tmp_path, ctx, solver, settings, change, interval
):
    message = classifier(solver=solver, trained=True, **settings)
    message.optimizer[0].solver.weight_decay = 0.05
    message.optimizer[0].update_interval = interval
    message.optimizer[0].parameter_variable[1].learning_rate_multiplier = 0
    model = load(tmp_path, message)
    trainer, executor = model.trainer(ctx=ctx), model.executor(ctx=ctx)
    w, b, state = model.parameters["W"], model.parameters["b"], {}
    for t in range(1, 5):
        loss, gradient = loss_and_gradient(w, b)
        assert [trainer.step(BATCH) for _ in range(interval)] == pytest.approx(
            [loss] * interval, rel=1e-4
        )
        w = w - change(interval * gradient + 0.05 * w, t, state)
        assert_close(executor.forward({"x": X})["y"], softmax(X @ w + b))
    model.save(tmp_path / "trained.nnp")
    saved = nnrt.load(tmp_path / "trained.nnp").parameters
    assert_close(saved["W"], w)
    assert np.array_equal(saved["b"], b)


def test_a_refused_batch_changes_nothing(tmp_path, ctx):
    message = classifier(solver="Adam", trained=True, alpha=0.1, beta1=0.9, beta2=0.99, eps=1e-8)
    models = [load(tmp_path, message) for _ in range(2)]
    clean, troubled = (model.trainer(ctx=ctx) for model in models)
    with pytest.raises(nnrt.NnrtError, match=r"'loss' .SoftmaxCrossEntropy.: .* 0 to 2, found 3"):
        troubled.step({"x": X, "y": LABELS + 1})
    assert [clean.step(BATCH) for _ in range(3)] == [troubled.step(BATCH) for _ in range(3)]


def test_optimizers_run_in_order_within_their_iterations(tmp_path):
    message = classifier(trained=True)
    message.optimizer.add().CopyFrom(message.optimizer[0])
    message.optimizer[1].MergeFrom(pb.Optimizer(name="second", start_iter=2, end_iter=2))
    trainer = load(tmp_path, message).trainer()
    single = load(tmp_path, classifier(trained=True)).trainer()
    a, b, c, d = (single.step(BATCH) for _ in range(4))
    assert [trainer.step(BATCH) for _ in range(3)] == pytest.approx([a, b + c, d])


@pytest.mark.parametrize(
    ("kind", "settings", "factors"),
    [
        ("", {"lr_decay": 0.5, "lr_decay_interval": 2}, [1, 1, 0.5, 0.5]),
        ("", {}, [1, 1, 1, 1]),
        ("Exponential", {"exponential_scheduler_param": {"gamma": 0.5}}, [1, 0.5, 0.25, 0.125]),
        (
            "Step",
            {"step_scheduler_param": {"gamma": 0.5, "iter_steps": [1, 3]}},
            [1, 0.5, 0.5, 0.25],
        ),
        (
            "Polynomial",
            {"polynomial_scheduler_param": {"max_iter": 2, "power": 2}},
            [1, 0.25, 0, 0],
        ),
        ("Cosine", {"cosine_scheduler_param": {"max_iter": 2}}, [1, 0.5, 0, 0]),
        (
            "",
            {
                "lr_warmup_scheduler_type": "Linear",
                "linear_warmup_scheduler_param": {"warmup_iter": 2},
            },
            [0.5, 1, 1, 1],
        ),
    ],
)
def test_schedules(kind, settings, factors):
    schedule = schedule_of(pb.Solver(lr_scheduler_type=kind, **settings))
    assert [schedule(i) for i in range(4)] == pytest.approx(factors)


def test_what_cannot_be_trained_is_refused(tmp_path):
    message = classifier()
    message.optimizer[0].solver.type = "Newton"
    with pytest.raises(nnrt.NnrtError, match="optimizer 'optimizer': solver 'Newton'"):
        load(tmp_path, message).trainer()
    message.ClearField("optimizer")
    with pytest.raises(nnrt.NnrtError, match="expected an optimizer"):
        load(tmp_path, message).trainer()
