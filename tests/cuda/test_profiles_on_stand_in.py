"""`nnrt profile` for the GPU contexts."""

import json
from pathlib import Path

import fake_cupy
import pytest
from descriptions import classifier, write
from training_runs import run, stateful


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))


@pytest.mark.parametrize("flags", ["", "--train"])
def test_each_call_is_timed(fresh_gpu, monkeypatch, flags):
    monkeypatch.setattr(fake_cupy.machine, "time_of", lambda kind: 0.5)
    found = json.loads(run(f"profile model.nntxt --ctx cudnn --json {flags}").stdout)
    assert (found["ctx"], found["device"]) == ("cudnn", "Stand-in")
    assert [call["seconds"] for call in found["calls"]] == pytest.approx(
        [5e-4] * len(found["calls"])
    )
    assert found["device_seconds"] == pytest.approx(5e-4 * len(found["calls"]))
    shown = run(f"profile model.nntxt --ctx cudnn --trace trace.json {flags}").stdout
    assert "of it on the Stand-in" in shown and "0.5000" in shown
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_a_plan_lists_the_launches_of_a_step_that_updates(fresh_gpu, monkeypatch):
    write(Path("model.nntxt"), stateful(update_interval=2))
    line = "profile model.nntxt --ctx cuda --train --json"
    planned, timed = (json.loads(run(line + more).stdout)["calls"] for more in (" --plan", ""))
    assert [call | {"seconds": None, "engine": None} for call in timed] == planned
