"""The builder's margin softmax, against its formulas."""

import numpy as np
import pytest

from nnrt import NnrtError
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F

ANGLES = np.linspace(0, np.pi, 41)
FEATURES = 3 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)
WEIGHTS = np.array(
    [[2.0, 0.0], [0.0, 0.5]]
)  # class 0 lies at angle 0, and class 1 at a right angle


def sphereface(t, m):
    turns = np.minimum(np.floor(m * t / np.pi), np.ceil(m) - 1)
    return (-1) ** turns * np.cos(m * t) - 2 * turns


@pytest.mark.parametrize(
    ("kind", "margin", "formula"),
    [
        (
            "arcface",
            0.5,
            lambda t, m: np.where(t + m < np.pi, np.cos(t + m), np.cos(t) + np.cos(m) - 1),
        ),
        ("cosface", 0.35, lambda t, m: np.cos(t) - m),
        ("sphereface", 1.35, sphereface),
        ("sphereface", 4, sphereface),
    ],
)
def test_the_margin_applies_to_the_label_in_training_only(kind, margin, formula):
    x, label = data("x", (-1, 2)), data("y", (-1, 1))
    scores = layers.margin_softmax(x, label, 2, kind=kind, margin=margin, scale=2, init=WEIGHTS)
    builder = Builder(len(ANGLES))
    builder.optimizer(F.softmax_cross_entropy(scores.named("scores"), label), Solver("Sgd", 0.1))
    builder.executor({"scores": scores})
    model, batch = builder.model(), {"x": FEATURES, "y": np.zeros((len(ANGLES), 1))}

    cosines = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)
    found = model.executor(ctx="numpy").forward({"x": FEATURES})["scores"]
    np.testing.assert_allclose(found, 2 * cosines, atol=1e-5)
    cosines[:, 0] = formula(ANGLES, margin)
    training = model.executor(network="optimizer", outputs=["scores"], ctx="numpy")
    found = training.forward(batch)["scores"]
    np.testing.assert_allclose(found[1:-1], 2 * cosines[1:-1], atol=1e-4)
    assert (np.diff(found[:, 0]) < 0).all()
    # At angles of 0 and pi too, the gradient is finite.
    model.trainer(ctx="numpy").step(batch)
    assert all(np.isfinite(weights).all() for weights in model.parameters.values())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "roundface"}, "kind must be"),
        ({"kind": "sphereface", "margin": 0.5}, "from 1 to 8"),
        ({"scale": 0}, "scale must be above 0"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(NnrtError, match=cause):
        layers.margin_softmax(data("x", (-1, 2)), data("y", (-1, 1)), 3, **settings)
