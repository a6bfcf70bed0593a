"""Every solver against its formula, written out in float64."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from descriptions import description, function, load, network
from graphs import normal
from numpy import sqrt
from numpy.linalg import norm

import nnrt
from nnrt.format.old_releases import SOLVER_FIELDS
from nnrt.training.solver_rules import RULES

RATE, MU, RHO, B1, B2, EPS, WD, FINAL, GAMMA = 0.1, 0.8, 0.7, 0.6, 0.8, 0.01, 0.03, 0.2, 0.5
MOMENTS = {"beta1": B1, "beta2": B2, "eps": EPS}
BOUNDS = {"final_lr": FINAL, "gamma": GAMMA}


def belief(w, g, s, at, flags):
    if flags.get("weight_decouple"):
        w = w * (1 - (at.decay or WD) * (1 if flags.get("fixed_decay") else at.rate))
    else:
        g = g + at.decay * w
    s["m"] = B1 * s["m"] + (1 - B1) * g
    s["v"] = B2 * s["v"] + (1 - B2) * (g - s["m"]) ** 2
    kept = "h" if flags.get("amsgrad") else "v"
    s[kept] = np.maximum(s[kept], s["v"]) + EPS
    k, limit = 1, 2 / (1 - B2) - 1
    if flags.get("rectify"):
        if (p := limit - 2 * at.t * B2**at.t / at.c2) <= 4:
            return w - at.rate * s["m"]
        k = sqrt((p - 4) * (p - 2) * limit / ((limit - 4) * (limit - 2) * p))
    return w - k * at.rate / at.c1 * s["m"] / (sqrt(s[kept] / at.c2) + EPS)


def expected(kind, w, g, s, at, flags):
    """The next weight. `s` holds the slots."""
    if kind == "AdaBelief":
        return belief(w, g, s, at, flags)
    r, shrink = at.rate, 0
    if kind in ("SgdW", "AdamW"):
        shrink = r / RATE * (at.decay or WD) * w
    elif kind not in ("Lars", "Lamb", "Lion"):
        g = g + at.decay * w
    before = s["m"]
    m = s["m"] = B1 * s["m"] + (1 - B1) * g
    v = s["v"] = B2 * s["v"] + (1 - B2) * g * g
    h = s["h"] = np.maximum(s["h"], v)
    n = s["n"] = RHO * s["n"] + (1 - RHO) * g * g
    c1, c2 = (at.c1, at.c2) if flags.get("bias_correction", True) else (1, 1)
    rates = r * sqrt(c2) / c1 / (sqrt(h if kind.startswith("AMS") else v) + EPS)
    match kind:
        case "Sgd":
            return w - r * g
        case "Momentum" | "SgdW":
            s["d"] = MU * s["d"] + r * g
            return w - s["d"] - shrink
        case "Nesterov":
            earlier, s["d"] = s["d"], MU * s["d"] - r * g
            return w - MU * earlier + (1 + MU) * s["d"]
        case "Lars":
            k = r * 0.4 * norm(w) / (norm(g) + at.decay * norm(w))
            s["d"] = MU * s["d"] + k * (g + at.decay * w)
            return w - s["d"]
        case "Adagrad":
            s["d"] = s["d"] + g * g
            return w - r * g / (sqrt(s["d"]) + EPS)
        case "Adadelta":
            u = g * sqrt((s["d"] + EPS) / (n + EPS))
            s["d"] = RHO * s["d"] + (1 - RHO) * u * u
            return w - r * u
        case "RMSprop":
            return w - r * g / (sqrt(n) + EPS)
        case "RMSpropGraves":
            s["g"] = RHO * s["g"] + (1 - RHO) * g
            s["d"] = MU * s["d"] - r * g / sqrt(n - s["g"] ** 2 + EPS)
            return w + s["d"]
        case "Adam" | "AdamW" | "AMSGRAD":
            return w - rates * m - shrink
        case "AdaBound" | "AMSBound":
            f, pace = FINAL * r / RATE, GAMMA * at.t
            return w - m * np.clip(rates, f * (1 - 1 / (pace + 1)), f * (1 + 1 / pace))
        case "Adamax":
            s["u"] = np.maximum(B2 * s["u"], abs(g))
            return w - r / c1 * m / (s["u"] + EPS)
        case "Lamb":
            u = m / c1 / (sqrt(v / c2) + EPS) + at.decay * w
            return w - r * np.clip(norm(w), 0.5, flags["gamma_u"]) / norm(u) * u
        case "Lion":
            s["m"] = B2 * before + (1 - B2) * g
            return w - r * (np.sign(m) + at.decay * w)


CASES = [
    ("Sgd", {}),
    ("Momentum", {"momentum": MU}),
    ("SgdW", {"momentum": MU, "wd": WD}),
    ("Nesterov", {"momentum": MU}),
    ("Lars", {"momentum": MU, "coefficient": 0.4, "eps": EPS}),
    ("Adagrad", {"eps": EPS}),
    ("Adadelta", {"decay": RHO, "eps": EPS}),
    ("RMSprop", {"decay": RHO, "eps": EPS}),
    ("RMSpropGraves", {"decay": RHO, "momentum": MU, "eps": EPS}),
    ("Adam", MOMENTS),
    ("AdamW", {**MOMENTS, "wd": WD}),
    ("Adamax", MOMENTS),
    ("AMSGRAD", {**MOMENTS, "bias_correction": False}),
    ("AMSGRAD", {**MOMENTS, "bias_correction": True}),
    ("AdaBound", MOMENTS | BOUNDS),
    ("AMSBound", {**MOMENTS, **BOUNDS, "bias_correction": False}),
    ("AMSBound", {**MOMENTS, **BOUNDS, "bias_correction": True}),
    ("AdaBelief", {**MOMENTS, "wd": WD}),
    ("AdaBelief", {**MOMENTS, "wd": WD, "weight_decouple": True, "amsgrad": True}),
    ("AdaBelief", {**MOMENTS, "wd": WD, "weight_decouple": True, "fixed_decay": True}),
    ("AdaBelief", {**MOMENTS, "rectify": True}),
    ("Lamb", {**MOMENTS, "gamma_l": 0.5, "gamma_u": 1, "bias_correction": False}),
    ("Lamb", {**MOMENTS, "gamma_l": 0.5, "gamma_u": 10, "bias_correction": True}),
    ("Lion", {"beta1": B1, "beta2": B2}),
]


def model_whose_gradient_is_its_input(folder, kind, settings, decay, start):
    shape = start.shape
    net = network([function("Mul2", "g w", "loss")], {"g": shape}, {"w": shape})
    message = description(net, values={"w": start})
    message.optimizer.add(
        network_name="net",
        solver={
            "type": kind,
            SOLVER_FIELDS[kind.lower()]: {RULES[kind].rate_argument: RATE, **settings},
            "weight_decay": decay,
            "lr_decay": 0.9,
        },
        loss_variable=[{"variable_name": "loss"}],
        parameter_variable=[{"variable_name": "w", "learning_rate_multiplier": 1}],
    )
    return load(folder, message)


@pytest.mark.parametrize(("ctx", "decay"), [("numpy", 0), ("numpy", 0.2), ("cpu", 0.2)])
@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_solver(tmp_path, ctx, kind, settings, decay):
    w, *gradients = normal(9, 2, 3).astype(np.float64)
    model = model_whose_gradient_is_its_input(tmp_path, kind, settings, decay, w)
    trainer, slots = model.trainer(ctx=ctx), defaultdict(float)
    for t, g in enumerate(gradients, 1):
        trainer.step({"g": g * g.size})
        rate = RATE * 0.9 ** (t - 1)
        at = SimpleNamespace(t=t, rate=rate, decay=decay, c1=1 - B1**t, c2=1 - B2**t)
        w = expected(kind, w, g, slots, at, settings)
        np.testing.assert_allclose(model.parameters["w"], w, atol=2e-6)


def test_every_solver_has_a_case():
    assert {kind for kind, _ in CASES} == {rule.type for rule in RULES.values()}


@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_zero_weights_and_gradients_stay_zero(tmp_path, kind, settings):
    model = model_whose_gradient_is_its_input(tmp_path, kind, settings, 0.2, np.zeros((1, 2)))
    model.trainer(ctx="numpy").step({"g": np.zeros((1, 2))})
    assert model.parameters["w"].tolist() == [[0, 0]]


def test_a_beta_of_one_is_refused(tmp_path):
    model = model_whose_gradient_is_its_input(tmp_path, "Lamb", {"beta2": 1}, 0, np.zeros((1, 2)))
    with pytest.raises(nnrt.NnrtError, match="beta2 must be at least 0 and below 1, found 1"):
        model.trainer()
