"""A model with several optimizers shows the loss of each."""

import json
from pathlib import Path

import numpy as np
import pytest
from made_data import write_table
from nnrt_cli.live_table import LiveTable
from training_runs import run

import nnrt
from nnrt.builder import Builder, Solver, data, parameter


@pytest.fixture(autouse=True)
def _two_optimizers(tmp_path, monkeypatch):
    """Each loss is its own weight, which a step lowers by 1."""
    monkeypatch.chdir(tmp_path)
    builder, x = Builder(1), data("x", (-1, 1))
    builder.dataset("ones", write_table("ones.csv", x=[1, 1]))
    builder.training(epochs=2, steps_per_epoch=2)
    for name, start in (("critic", 10), ("artist", 100)):
        loss = x * parameter(name, (1, 1), np.full((1, 1), start))
        builder.optimizer(loss, Solver("Sgd", 1), dataset="ones", name=name)
    builder.save("model.nnp")


def test_the_losses_are_shown_and_recorded_and_survive_a_stop_within_an_epoch():
    nnrt.train("model.nnp", ctx="numpy", time_limit=1e-9)
    lines = run("train model.nnp --ctx numpy --resume").stderr
    assert "after step 1 of epoch 1" in lines
    assert "loss 109.0000  critic loss 9.5000  artist loss 99.5000" in lines
    run("train model.nnp --ctx numpy --resume --epochs 3")
    records = map(json.loads, Path("results/metrics.jsonl").read_text().splitlines())
    assert [x["losses"] for x in records] == [
        {"critic": x, "artist": 90 + x} for x in (9.5, 7.5, 5.5)
    ]


def test_the_live_table_has_a_column_for_each(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    nnrt.train("model.nnp", ctx="numpy", observer=LiveTable())
    *_, titles, _, first, _ = (line.split() for line in capsys.readouterr().err.splitlines())
    assert titles[:6] == ["epoch", "loss", "critic", "loss", "artist", "loss"]
    assert first[:4] == ["1", "109.0000", "9.5000", "99.5000"]
