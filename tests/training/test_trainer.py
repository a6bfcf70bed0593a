"""The training step, against the formulas in NumPy."""

import numpy as np
import pytest
from descriptions import classifier, load, plain, softmax
from graphs import assert_close, normal
from training_runs import stateful

import nnrt
from nnrt.format import model_pb2 as pb
from nnrt.training.schedules import schedule_of

X, LABELS = normal(4, 4), np.array([[0], [2], [1], [2]])
BATCH = {"x": X, "y": LABELS}


def loss_and_gradient(w, b):
    p = softmax(X @ w + b)
    return -np.log(p[range(4), LABELS[:, 0]]).mean(), X.T @ (p - np.eye(3)[LABELS[:, 0]]) / 4


@pytest.mark.parametrize("interval", [1, 2])
def test_steps_with_weight_decay_and_a_frozen_bias(tmp_path, ctx, interval):
    message = classifier(solver="Momentum", trained=True, lr=0.1, momentum=0.9)
    message.optimizer[0].solver.weight_decay = 0.05
    message.optimizer[0].update_interval = interval
    message.optimizer[0].parameter_variable[1].learning_rate_multiplier = 0
    model = load(tmp_path, message)
    trainer, executor = model.trainer(ctx=ctx), model.executor(ctx=ctx)
    w, b, velocity = model.parameters["W"], model.parameters["b"], 0
    for _ in range(4):
        loss, gradient = loss_and_gradient(w, b)
        assert [trainer.step(BATCH) for _ in range(interval)] == pytest.approx(
            [loss] * interval, rel=1e-4
        )
        velocity = 0.9 * velocity + 0.1 * (interval * gradient + 0.05 * w)
        w = w - velocity
        assert_close(executor.forward({"x": X})["y"], softmax(X @ w + b))
    model.save(tmp_path / "trained.nnp")
    saved = nnrt.load(tmp_path / "trained.nnp").parameters
    assert_close(saved["W"], w)
    assert np.array_equal(saved["b"], b)


def changes(model, batch=BATCH, **controls):
    """What one step does to each parameter."""
    before = dict(model.parameters)
    model.trainer(**controls).step(batch)
    return {name: model.parameters[name] - array for name, array in before.items()}


def test_the_learning_rate_replaces_the_files(tmp_path):
    given = changes(load(tmp_path, classifier(trained=True)), learning_rate=0.3)
    stated = changes(load(tmp_path, classifier(trained=True, lr=0.3)))
    assert given["W"].any() and np.array_equal(given["W"], stated["W"])


@pytest.mark.parametrize("limit", [0.01, 100])
def test_clipping_scales_all_gradients_together(tmp_path, ctx, limit):
    plain = changes(load(tmp_path, classifier(trained=True, lr=1)), ctx=ctx)
    clipped = changes(load(tmp_path, classifier(trained=True, lr=1)), ctx=ctx, clip_norm=limit)
    scale = min(1, limit / np.sqrt(sum((change**2).sum() for change in plain.values())))
    assert (scale < 1) == (limit < 1)
    for name, change in plain.items():
        np.testing.assert_allclose(clipped[name], scale * change, atol=1e-6)


def test_learning_rate_dropout_leaves_out_a_new_share_each_step(tmp_path, ctx):
    message, batch = classifier((400,), trained=True), {"x": normal(4, 400) / 20, "y": LABELS}
    plain, model = changes(load(tmp_path, message), batch, ctx=ctx)["W"], load(tmp_path, message)
    trainer, weights = model.trainer(ctx=ctx, seed=1, lr_dropout=0.25), [model.parameters["W"]]
    for _ in range(2):
        trainer.step(batch)
        weights.append(model.parameters["W"])
    first, second = np.diff(weights, axis=0)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.03)
    np.testing.assert_allclose(first[first != 0], plain[first != 0], atol=1e-6)


@pytest.mark.parametrize(
    ("freeze", "still"),
    [
        ("W", {"W"}),
        (["?"], {"W", "b"}),
        ("norm[0]", {"norm[0]/beta", "norm[0]/gamma", "norm[0]/mean", "norm[0]/var"}),
        (["*/gamma", "b"], {"norm[0]/gamma", "b"}),
    ],
)
def test_freezing_by_pattern_holds_running_statistics_too(tmp_path, freeze, still):
    model = load(tmp_path, stateful())
    model.trainer(ctx="numpy")  # initializes the parameters
    moved = changes(model, ctx="numpy", seed=0, freeze=freeze)
    assert {name for name, change in moved.items() if not change.any()} == still


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"freeze": ["W", "conv*"]}, r"'conv\*' matches none of 'W', 'b'"),
        ({"learning_rate": float("nan")}, "learning rate must be finite"),
        ({"learning_rate": 1e60}, "learning rate must be finite"),
        ({"clip_norm": 0}, "above 0, found 0"),
        ({"lr_dropout": 1}, "below 1, found 1"),
    ],
)
def test_bad_controls_are_refused(tmp_path, controls, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        load(tmp_path, classifier()).trainer(**controls)


def test_a_loss_that_is_not_finite_changes_nothing(tmp_path, ctx):
    message = classifier(solver="Adam", trained=True, alpha=0.1, beta1=0.9, beta2=0.99, eps=1e-8)
    clean, troubled = (load(tmp_path, message).trainer(ctx=ctx) for _ in range(2))
    assert np.isnan(troubled.step({"x": X * np.nan, "y": LABELS}))
    assert [clean.step(BATCH) for _ in range(3)] == [troubled.step(BATCH) for _ in range(3)]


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
    solver = pb.Solver(lr_scheduler_type=kind, **settings)
    described = plain(pb.NNablaProtoBuf(optimizer=[{"name": "o", "solver": solver}]))
    schedule = schedule_of(described.optimizers["o"].solver)
    assert [schedule(i) for i in range(4)] == pytest.approx(factors)


def test_what_cannot_be_trained_is_refused(tmp_path):
    message = classifier()
    message.optimizer[0].solver.type = "Newton"
    with pytest.raises(nnrt.NnrtError, match="optimizer 'optimizer': solver 'Newton'"):
        load(tmp_path, message).trainer()
    message.ClearField("optimizer")
    with pytest.raises(nnrt.NnrtError, match="expected an optimizer"):
        load(tmp_path, message).trainer()
