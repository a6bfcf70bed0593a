"""`Trainer.fit`, against the steps that it stands for."""

import itertools

import numpy as np
import pytest
from descriptions import classifier, load, softmax
from training_runs import LABELS, X, rows_as_arrays, stateful

import nnrt
from nnrt.builder import Builder, Solver, data, layers, parameter
from nnrt.builder import functions as F

DATA = rows_as_arrays()


def batch(rows):
    return {name: array[rows] for name, array in DATA.items()}


BATCHES = [batch(np.arange(start, start + 4) % 10) for start in range(0, 24, 4)]


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier(trained=True))


@pytest.mark.parametrize(
    ("given", "arguments", "order"),
    [
        (lambda: DATA, {"shuffle": False}, [[0, 1, 2], [3, 4, 5]]),
        (lambda: DATA, {"shuffle": False, "steps_per_epoch": 2}, [[0, 1], [2, 3]]),
        (lambda: BATCHES[:2], {}, [[0, 1], [0, 1]]),
        (lambda: BATCHES[:2], {"steps_per_epoch": 3}, [[0, 1, 0], [1, 0, 1]]),
        (lambda: itertools.cycle(BATCHES), {"steps_per_epoch": 2}, [[0, 1], [2, 3]]),
        (lambda: iter(BATCHES[:3]), {"steps_per_epoch": 2, "epochs": 9}, [[0, 1], [2]]),
        (lambda: iter(BATCHES[:3]), {"epochs": 1}, [[0, 1, 2]]),
        (lambda: itertools.cycle(BATCHES), {"epochs": 1, "time_limit": 1e-9}, [[0]]),
    ],
)
def test_fit_takes_these_batches(tmp_path, model, given, arguments, order):
    history = model.trainer(ctx="numpy").fit(given(), **{"epochs": 2} | arguments)
    other = load(tmp_path, classifier(trained=True))
    trainer = other.trainer(ctx="numpy")
    costs = [np.mean([trainer.step(BATCHES[i]) for i in epoch]) for epoch in order]
    assert history == [{"cost": pytest.approx(cost)} for cost in costs]
    assert np.array_equal(model.parameters["W"], other.parameters["W"])


def test_shuffling_follows_the_seed(tmp_path):
    trainers = (load(tmp_path, classifier(trained=True)).trainer(seed=seed) for seed in (1, 1, 2))
    first, again, other = (trainer.fit(DATA, epochs=2) for trainer in trainers)
    assert first == again != other


@pytest.mark.parametrize("valid", [DATA, [batch(slice(7)), batch(slice(7, 10))]])
@pytest.mark.parametrize("has_monitor", [True, False])
def test_validation_counts_each_row_once(tmp_path, valid, has_monitor):
    message = classifier(trained=True)
    if not has_monitor:
        message.ClearField("monitor")
    model = load(tmp_path, message)
    (epoch,) = model.trainer(ctx="numpy", seed=0).fit(DATA, valid=valid)
    scores = softmax(X @ model.parameters["W"] + model.parameters["b"])
    errors = scores.argmax(1) != LABELS if has_monitor else -np.log(scores[range(10), LABELS])
    assert 0 < epoch["valid_error"] == pytest.approx(errors.mean())


def test_validation_data_do_not_reach_running_statistics(tmp_path):
    plain, validated = (load(tmp_path, stateful()) for _ in range(2))
    plain.trainer(ctx="numpy", seed=0).fit(DATA, epochs=2)
    validated.trainer(ctx="numpy", seed=0).fit(DATA, epochs=2, valid=DATA | {"x": X + 9})
    for name, array in plain.parameters.items():
        assert np.array_equal(validated.parameters[name], array)


def test_patience_ends_with_the_best_parameters(tmp_path):
    message = classifier(trained=True, lr=-0.5)  # each step makes it worse
    message.ClearField("monitor")
    model, first = load(tmp_path, message), load(tmp_path, message)
    history = model.trainer(seed=0).fit(DATA, valid=DATA, epochs=50, patience=2)
    assert history[:1] == first.trainer(seed=0).fit(DATA, valid=DATA) and len(history) == 3
    assert np.array_equal(model.parameters["W"], first.parameters["W"])


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (DATA | {"x": X[:3]}, {}, r"same number of rows.*\(3, 4\) in 'x', \(10, 1\) in 'y'"),
        ({"x": X}, {}, "expected the inputs 'x', 'y', found 'x'"),
        ({"images": X}, {}, "expected the inputs 'x', 'y', found 'images'"),
        ([], {}, "at least one batch"),
        ([], {"steps_per_epoch": 1}, "at least one batch"),
        ((X, LABELS), {}, "map input names to arrays, found ndarray"),
        (None, {}, "found NoneType"),
        (iter(BATCHES), {"epochs": 2}, "only once"),
        (DATA, {"valid": iter(BATCHES), "epochs": 2}, "valid: an iterator"),
        (DATA, {"batch_size": 0}, "batch_size must be at least 1"),
        (DATA | {"x": X * np.nan}, {}, r"function 'dense' \(Affine\), whose input 'x' holds NaN"),
    ],
)
def test_a_refusal_leaves_the_model_alone(model, data, arguments, message):
    before = model.parameters["W"]
    with pytest.raises(nnrt.NnrtError, match=message):
        model.trainer(ctx="numpy").fit(data, **arguments)
    assert np.array_equal(model.parameters["W"], before)


@pytest.mark.parametrize("layer", [layers.batch_norm, lambda h: layers.dropout(h, 0.5)])
def test_validation_without_a_monitor_judges_what_the_executor_gives(layer):
    output, builder = layers.dense(layer(layers.dense(data("x", (-1, 4)), 6)), 1), Builder(4)
    builder.optimizer(F.squared_error(output, data("y", (-1, 1))), Solver("Sgd", 0.01))
    builder.executor({"y": output})
    model, valid = builder.model(), {"x": X + 3, "y": LABELS}  # labels need no second axis
    networks = set(model._data.description.networks)
    history = model.trainer(ctx="numpy", seed=0).fit(DATA, valid=valid, epochs=2)
    errors = np.square(model.executor(ctx="numpy").forward({"x": X + 3})["y"][:, 0] - LABELS)
    assert history[-1]["valid_error"] == pytest.approx(errors.mean(), rel=1e-5)
    description = model._data.description
    assert set(description.networks) == networks and not description.monitors


def test_labels_of_minus_one_and_one_are_refused(model, tmp_path):
    signs = LABELS % 2 * 2 - 1
    with pytest.raises(nnrt.NnrtError, match="write 0 in place of -1"):
        model.trainer(ctx="numpy").fit({"x": X, "y": signs})
    header = "x__0,x__1,x__2,x__3,y"
    np.savetxt(path := tmp_path / "a.csv", np.c_[X, signs], "%g", ",", header=header, comments="")
    with pytest.raises(nnrt.NnrtError, match=r"a\.csv: .*write 0 in place of -1"):
        nnrt.train(model, tmp_path / "out", data=path, ctx="numpy")


def test_validation_keeps_a_layer_normalization_that_is_written_as_one_of_batches():
    x, builder = data("x", (1, 4)), Builder(1)
    fixed = [
        parameter(n, (1, 1), [[v]], trainable=False)
        for n, v in zip("bgmv", [0, 1, 0, 1], strict=True)
    ]
    normalized = F.batch_normalization(x, *fixed, axes=(0,), batch_stat=True)
    builder.optimizer(
        F.pow_scalar(normalized * parameter("w", (1, 1), [[1]]), val=2), Solver("Sgd", 1e-9)
    )
    (epoch,) = builder.model().trainer(ctx="numpy").fit({"x": X}, valid={"x": 100 * X})
    assert epoch["valid_error"] == pytest.approx(1, rel=1e-4)
