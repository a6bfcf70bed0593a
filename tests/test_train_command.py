"""`nnrt train`, as people run it."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from descriptions import classifier, softmax, write
from graphs import normal
from nnrt_cli.main import main

import nnrt

X = normal(10, 4)
LABELS = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier((1, 2, 2), trained=True))
    write_rows(X, LABELS)


def write_rows(x, labels):
    rows = (",".join(map(str, [*row, label])) for row, label in zip(x, labels, strict=True))
    Path("data.csv").write_text("\n".join(["x__0,x__1,x__2,x__3,y", *rows]))


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def scores(x, path="model.nntxt"):
    parameters = nnrt.load(path).parameters
    return softmax(x.reshape(-1, 4) @ parameters["W"] + parameters["b"])


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_train_writes_its_results_and_monitors_every_row_once(ctx):
    result = run(f"train model.nntxt -o out --epochs 7 --ctx {ctx}")
    assert "samples/s" in result.stderr
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "learning_curve.svg",
        "metrics.jsonl",
        "monitoring_report.yml",
        "progress.txt",
        "results.nnp",
        "results_current_7.nnp",
    ]
    report = yaml.safe_load(Path("out/monitoring_report.yml").read_text())
    assert [epoch for epoch in report if "valid_error" in report[epoch]] == [0, 1, 2, 3, 4, 6]
    assert report[6]["cost"] < report[0]["cost"]
    wrong = scores(X, "out/results.nnp").argmax(1) != LABELS
    assert 0 < report[6]["valid_error"] == pytest.approx(wrong.mean())


def test_train_keeps_the_best_epoch():
    message = classifier((1, 2, 2), trained=True, lr=-0.5)  # each step makes it worse
    message.training_config.save_best = True
    message.monitor[0].network_name, message.monitor[0].monitor_variable[0].variable_name = (
        "fit",
        "loss",
    )
    write(Path("model.nntxt"), message)
    assert json.loads(run("train model.nntxt -o three --epochs 3 --json").stdout)["best_epoch"] == 1
    run("train model.nntxt -o one --epochs 1")
    assert Path("three/results.nnp").read_bytes() == Path("one/results.nnp").read_bytes()


def test_train_replaces_results_only_when_asked():
    run("train model.nntxt")
    before = snapshot()
    assert "--overwrite" in run("train model.nntxt", status=1).stderr
    assert snapshot() == before
    run("train model.nntxt --overwrite --epochs 1")
    assert [path.name for path in Path("results").glob("*current*")] == ["results_current_1.nnp"]


@pytest.mark.parametrize(
    ("x", "labels", "message"),
    [
        (
            X,
            [*LABELS[:9], 3],
            "data.csv, line 11: function 'loss' (SoftmaxCrossEntropy): "
            "a label must be from 0 to 2, found 3",
        ),
        (X * np.inf, LABELS, "the loss became nan in epoch 1"),
    ],
)
def test_failed_training_leaves_earlier_results(x, labels, message):
    run("train model.nntxt")
    write_rows(x, labels)
    before = snapshot()
    assert message in run("train model.nntxt --overwrite", status=1).stderr
    assert snapshot() == before


def test_train_looks_for_data_beside_the_model_first():
    Path("project").mkdir()
    Path("model.nntxt").rename("project/model.nntxt")
    assert "10 rows" in run("train project/model.nntxt -o a").stderr
    Path("project/data.csv").write_text("x__0,x__1,x__2,x__3,y\n1,2,3,4,0\n")
    assert "1 row " in run("train project/model.nntxt -o b").stderr
