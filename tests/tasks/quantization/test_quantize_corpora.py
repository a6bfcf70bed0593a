"""The corpus's trained models, on the seeded inputs of their first run."""

import sys

import numpy as np
import pytest
from quantizing import quantize, write_data
from test_corpora import cases, pytestmark  # noqa: F401

import nnrt

TRAINED = [case for case in cases("models") if case.id.startswith("trained_")]


@pytest.mark.parametrize(("check", "case"), TRAINED)
def test_model(check, case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = sys.modules[check.__module__].make_arrays(case.spec["runs"][0]["inputs"])
    inputs = {name: x[:8] for name, x in inputs.items()}
    write_data("data.csv", **inputs)
    model, *others = case.paths(tmp_path)
    flags = ["-b", 8, *(word for path in others for word in ("-p", path))]

    report = quantize(model, "small.onnx", *flags)
    assert report["verification"]
    # The pendulum's action is a tanh of values up to 17, so it magnifies their error to 5.5%.
    most = 0.06 if "pendulum" in str(case) else 0.05
    assert all(score["relative_error"] < most for score in report["outputs"])
    report = quantize(model, "small.nnb", "-T", "FIXED16", *flags)
    assert all(score["relative_error"] < 0.05 for score in report["outputs"])

    quantize(model, "qat.nnp", "--qat", *flags)
    quantize("qat.nnp", "small.nnp", "-b", 8)
    trainable, final = (
        nnrt.load(path).executor(ctx="numpy", seed=0).forward(inputs)
        for path in ("qat.nnp", "small.nnp")
    )
    for name, y in final.items():
        assert np.linalg.norm(trainable[name] - y) < 0.01 * np.linalg.norm(y)
