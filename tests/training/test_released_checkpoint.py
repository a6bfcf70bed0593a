"""Commit 0136efc stopped a run of `stateful`, and then finished it. Both results are kept."""

import shutil
from pathlib import Path

import numpy as np
from descriptions import write
from training_runs import LABELS, X, stateful, write_rows

import nnrt

KEPT = Path(__file__).parent / "checkpoints"


def test_it_resumes_to_the_weights_that_the_release_reached(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), stateful(update_interval=2))
    write_rows(X, LABELS)
    Path("old").mkdir()
    shutil.copy(KEPT / "released_stopped.nnp", "old/results_current_1.nnp")
    result = nnrt.train("model.nntxt", "old", ctx="numpy", epochs=3, resume=True)
    found, expected = nnrt.load(result.latest).parameters, np.load(KEPT / "released_finished.npz")
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-6)  # processors round differently
