"""Commit 0136efc stopped a run of `stateful`, and then finished it. Both results are kept."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from descriptions import write
from graphs import assert_close
from released_noise import draw_as_released
from training_runs import LABELS, X, stateful, write_rows

import nnrt

KEPT = Path(__file__).parent / "checkpoints"


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), stateful(update_interval=2))
    write_rows(X, LABELS)


def resumed(folder, ctx):
    Path(folder).mkdir()
    shutil.copy(KEPT / "released_stopped.nnp", f"{folder}/results_current_1.nnp")
    result = nnrt.train("model.nntxt", folder, ctx=ctx, epochs=3, resume=True)
    return nnrt.load(result.latest).parameters


def test_it_resumes_alike_on_each_context():
    cpu, reference = (resumed(ctx, ctx) for ctx in ("cpu", "numpy"))
    for name, array in reference.items():
        assert_close(cpu[name], array)


def test_with_the_same_noise_it_resumes_to_the_weights_that_the_release_reached(monkeypatch):
    draw_as_released(monkeypatch)
    found, expected = resumed("old", "numpy"), np.load(KEPT / "released_finished.npz")
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-6)  # processors round differently
