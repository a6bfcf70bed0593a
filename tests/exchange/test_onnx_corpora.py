"""The conformance corpora, exported to ONNX and run in ONNX Runtime.

The corpora's own runners judge the results: they get a stand-in for `nnrt.load`.
"""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from exporting import run, session
from test_corpora import cases, pytestmark  # noqa: F401

import nnrt
from nnrt.exchange import export

MANUAL = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
REFUSED = re.findall(r"`(\w+)`", MANUAL.split("| never exported |")[1].split("\n\n")[0])


@pytest.fixture(autouse=True)
def _through_onnx(tmp_path, monkeypatch):
    load, sessions = nnrt.load, {}

    def executor(model, name=None, network=None, **_):
        """One file serves every batch size."""
        if (name, network) not in sessions:
            model.save(tmp_path / "model.onnx", executor=name, network=network, verify=False)
            sessions[name, network] = session(tmp_path / "model.onnx")
        return SimpleNamespace(forward=lambda data: run(sessions[name, network], data))

    def stand_in(*paths):
        model = load(*paths)
        return SimpleNamespace(executor=lambda **chosen: executor(model, **chosen))

    monkeypatch.setattr(nnrt, "load", stand_in)


@pytest.mark.filterwarnings("ignore:TopKData .* has no `largest`")
@pytest.mark.parametrize(("check", "case"), cases("functions"))
def test_function(check, case, monkeypatch):
    """Each function is translated as its case has it, even in training mode."""
    monkeypatch.setattr(export, "with_inference_mode", lambda model, executor: model)
    forward = replace(case, spec=case.spec | {"wrt": []})
    if case.function in REFUSED:
        with pytest.raises(nnrt.NnrtError, match=f"express these functions:\n  {case.function}"):
            check(forward)
    elif case.function == "Mod2" and case.spec.get("note") == "integer inputs":
        pytest.skip("an exported model's inputs are float32")
    else:
        check(forward)


@pytest.mark.parametrize(("check", "case"), cases("models"))
def test_model(check, case):
    if case.spec["files"][0].endswith(".onnx"):
        pytest.skip("is an ONNX file already")
    runs = [{k: v for k, v in each.items() if k != "output_grads"} for each in case.spec["runs"]]
    spec = {key: value for key, value in case.spec.items() if key != "save_as"}
    check(replace(case, spec=spec | {"runs": runs}))
