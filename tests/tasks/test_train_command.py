"""`nnrt train`, as people run it."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from descriptions import classifier, function, softmax, write
from nnrt_cli.machine_load import busiest_gpu
from training_runs import LABELS, X, assert_same_bits, run, snapshot, write_rows

import nnrt


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier((1, 2, 2), trained=True))
    write_rows(X, LABELS)


def scores(x, path="model.nntxt"):
    parameters = nnrt.load(path).parameters
    return softmax(x.reshape(-1, 4) @ parameters["W"] + parameters["b"])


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


def write_worsening_model(save_best):
    message = classifier((1, 2, 2), trained=True, lr=-0.5)  # each step makes it worse
    message.training_config.save_best = save_best
    message.monitor[0].network_name = "fit"
    message.monitor[0].monitor_variable[0].variable_name = "loss"
    write(Path("model.nntxt"), message)


def test_train_keeps_the_best_epoch():
    write_worsening_model(save_best=True)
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
        (X * np.inf, LABELS, "line 2: column 'x__0': 'inf' is not finite"),
        (np.full_like(X, 3e38), LABELS, "function 'dense' (Affine)"),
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


def test_the_best_epoch_is_remembered_across_a_break():
    write_worsening_model(save_best=True)
    run("train model.nntxt --epochs 1")
    first = Path("results/results.nnp").read_bytes()
    assert json.loads(run("train model.nntxt --epochs 3 --resume --json").stdout)["best_epoch"] == 1
    assert Path("results/results.nnp").read_bytes() == first


def test_patience_monitors_every_epoch_and_keeps_the_best():
    write_worsening_model(save_best=False)
    for again in ("", "--resume"):
        line = f"train model.nntxt --epochs 50 --patience 6 --json {again}"
        result = json.loads(run(line).stdout)
        assert (result["ending"], result["best_epoch"]) == ("early_stop", 1)
        assert [sorted(e["values"]) for e in result["epochs"]] == [["cost", "valid_error"]] * 7


def test_a_time_limit_leaves_a_model_and_a_checkpoint():
    result = run("train model.nntxt --time-limit 0.000001s")
    assert "time limit after step 1 of epoch 1" in result.stderr
    assert_same_bits("results/results.nnp", "results/results_current_0.nnp")


def test_the_flags_reach_the_step():
    controls = {"learning_rate": 0.7, "freeze": "b", "clip_norm": 0.3, "lr_dropout": 0.5}
    run("train model.nntxt --lr 0.7 --freeze b --clip-norm 0.3 --lr-dropout 0.5 --seed 4 -b 5")
    model = nnrt.load("model.nntxt")
    data = {"x": X.reshape(-1, 1, 2, 2), "y": LABELS[:, None]}
    model.trainer(seed=4, **controls).fit(data, epochs=2, batch_size=5, shuffle=False)
    model.save("fitted.nnp")
    assert_same_bits("results/results.nnp", "fitted.nnp")


def test_nnablas_spellings_and_other_data():
    run("train model.nntxt -o ours --ctx cpu")
    Path("data.csv").rename("moved.csv")
    run("train -c model.nntxt -o theirs -C cpu -r -O --dataset rows=moved.csv --data-memory 1k")
    assert_same_bits("ours/results.nnp", "theirs/results.nnp")


@pytest.mark.parametrize(
    "flags",
    ["-c other.nnp", "--time-limit soon", "--data-memory 5XB", "--dataset rows", "--loss best"],
)
def test_wrong_usage(flags):
    run(f"train model.nntxt {flags}", status=2)


def test_a_refusal_makes_no_folder():
    assert "matches none" in run("train model.nntxt -o a/b --freeze conv", status=1).stderr
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("kind", "arguments", "limit", "words"),
    [
        (
            "Log",
            {},
            4.5,
            "epoch 2, at step 6: it starts in function 'Culprit' (Log), which gave NaN",
        ),
        (
            "PowScalar",
            {"val": 0.5},
            4,
            "step 5 put NaN or infinity into 'W', 'b': it starts in the gradient of function",
        ),
    ],
)
def test_divergence_names_the_function_and_keeps_the_last_good_checkpoint(
    ctx, kind, arguments, limit, words
):
    message = classifier((1, 2, 2), trained=True)
    fit = message.network[1]
    # What goes into the last function reaches zero, or passes it, in the second epoch.
    fit.function.extend(
        [
            function("RSubScalar", "clock", "rest", val=limit),
            function("Mul2", "loss rest", "scaled"),
            function(kind, "scaled", "end", "Culprit", **arguments),
        ]
    )
    for name in ("clock", "rest", "scaled", "end"):
        fit.variable.add(name=name, type="Buffer", shape={"dim": [-1, 1]})
    message.optimizer[0].data_variable.add(variable_name="clock", data_name="%iter")
    message.optimizer[0].loss_variable[0].variable_name = "end"
    write(Path("model.nntxt"), message)
    error = run(f"train model.nntxt --ctx {ctx}", status=1).stderr
    assert words in error and "function 'Culprit'" in error
    assert f"The last good checkpoint is {Path('results/results_current_1.nnp')}" in error
    run(f"train model.nntxt --ctx {ctx} --epochs 1 -o good")
    assert_same_bits("results/results_current_1.nnp", "good/results.nnp")


def test_weights_spoilt_by_an_epochs_last_update_are_not_saved():
    message = classifier((1, 2, 2), trained=True, lr=1e38)
    message.training_config.iter_per_epoch = 1
    write(Path("model.nntxt"), message)
    write_rows(X * 100, LABELS)
    error = run("train model.nntxt", status=1).stderr
    assert "the update of step 1 put NaN or infinity into 'W'" in error
    assert not Path("results").exists()


def test_the_metrics_and_the_picture_follow_the_report():
    message = classifier((1, 2, 2), trained=True)
    message.monitor[0].name = "<odd> & \x01name"
    write(Path("model.nntxt"), message)
    run("train model.nntxt --epochs 7")
    report = yaml.safe_load(Path("results/monitoring_report.yml").read_text())
    metrics = map(json.loads, Path("results/metrics.jsonl").read_text().splitlines())
    assert {row["epoch"] - 1: row["values"] for row in metrics} == report
    picture = ElementTree.parse("results/learning_curve.svg")
    cost, error = (
        np.array([point.split(",") for point in line.get("points").split()], float)
        for line in picture.iterfind(".//{*}polyline")
    )
    assert np.corrcoef(cost[:, 1], [row["cost"] for row in report.values()])[0, 1] < -0.9999
    assert error[:, 0].tolist() == cost[[0, 1, 2, 3, 4, 6], 0].tolist()
    assert "<odd> & name" in [text.text for text in picture.iterfind(".//{*}text")]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_table_and_anything_else_plain_lines():
    plain = run("train model.nntxt -o plain").stderr
    assert "\x1b" not in plain and all(word in plain for word in ("epoch 2/2", "CPU", "memory"))
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "nnrt", "train", "model.nntxt", "--ctx", "numpy"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "90", "NO_COLOR": "1"}
    with subprocess.Popen(command, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends it so
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.returncode == 0
    words = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen.decode()).split()
    assert "epoch loss valid_error samples/s seconds CPU memory" in " ".join(words)


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
@pytest.mark.parametrize(
    ("script", "load"),
    [("echo '3, 10'; echo '87, 2048'", "87% 2.1 GB"), ("echo '[N/A], 1'", ""), ("exit 9", "")],
)
def test_the_load_of_the_busiest_gpu(script, load):
    Path("tool").write_text(f"#!/bin/sh\n{script}\n")
    Path("tool").chmod(0o700)
    assert busiest_gpu("./tool") == load
