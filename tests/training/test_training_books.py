"""An epoch, a schedule, the best result, a cache and a split each mean what they say."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, write
from PIL import Image
from training_runs import LABELS, X, assert_same_bits, run, write_rows

from nnrt.format import files


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("m.nntxt"), classifier((1, 2, 2), trained=True))
    write_rows(X, LABELS)


def train(flags="", status=0):
    return run(f"train m.nntxt --ctx numpy {flags}", status)


@pytest.mark.parametrize(("size", "steps"), [(1, 10), (3, 4), (4, 3), (5, 2), (16, 1)])
def test_an_epoch_is_a_pass_at_any_batch_size(size, steps):
    assert f"2 epochs of {steps} step" in train(f"-b {size}").stderr


def test_an_epoch_is_a_pass_over_other_data():
    write_rows(np.tile(X, (3, 1)), np.tile(LABELS, 3))
    assert "2 epochs of 8 steps" in train("--dataset rows=data.csv").stderr


@pytest.mark.parametrize("kind", ["Cosine", "Polynomial", "Step"])
def test_a_schedule_follows_the_epochs_and_the_batch_size(kind):
    def write_scheduled(epochs, size, steps):
        message = classifier((1, 2, 2), trained=True, batch_size=size)
        config, solver = message.training_config, message.optimizer[0].solver
        config.max_epoch, config.iter_per_epoch, solver.lr_scheduler_type = epochs, steps, kind
        schedule = getattr(solver, f"{kind.lower()}_scheduler_param")
        if kind == "Step":
            schedule.gamma, schedule.iter_steps[:] = 0.1, [epochs * steps // 2]
        else:
            schedule.max_iter = epochs * steps
        if kind == "Polynomial":
            schedule.power = 2
        write(Path("m.nntxt"), message)

    write_scheduled(2, 4, 3)
    train("-o flags --epochs 6 -b 2")
    write_scheduled(6, 2, 5)
    train("-o file")
    assert_same_bits("flags/results_current_6.nnp", "file/results_current_6.nnp")


def test_the_best_epoch_is_judged_on_this_run_s_validation_data():
    write_rows(X, (LABELS + 1) % 3)
    Path("data.csv").rename("new.csv")
    write_rows(X, LABELS)
    message = classifier((1, 2, 2), trained=True)
    message.monitor[0].dataset_name[0] = message.dataset.add(name="old", uri="data.csv").name
    write(Path("m.nntxt"), message)
    report = json.loads(train("--data new.csv -o alone --epochs 4 --lr 1 --json").stdout)
    assert report["best_epoch"] == 4 and "valid_error" not in report["epochs"][0]["values"]

    flags = "--data new.csv --valid data.csv -o judged --epochs 5 --lr 0.3 --json"
    report = json.loads(train(flags).stdout)
    errors = [epoch["values"]["valid_error"] for epoch in report["epochs"]]
    assert errors[report["best_epoch"] - 1] == min(errors) < errors[-1]


def test_a_run_resumes_only_on_the_same_samples():
    train("--epochs 1")
    write_rows(X, LABELS[::-1])
    assert "not those that it was trained with" in train("--resume", status=1).stderr
    write_rows(X, LABELS)
    train("--resume")


def test_a_cache_notices_a_changed_picture():
    for row in range(4):
        Image.new("L", (2, 2), 50 * row).save(f"{row}.png")
    Path("data.csv").write_text("x,y\n0.png,0\n1.png,1\n2.png,2\n3.png,0\n")
    run("conv_dataset data.csv data.cache")
    (message := classifier((1, 2, 2), trained=True)).dataset[0].cache_dir = "data.cache"
    write(Path("m.nntxt"), message)
    assert "rows from data.cache" in train("-o cached").stderr
    Image.new("L", (2, 2), 255).save("2.png")
    later = Path("data.cache/cache_index.csv").stat().st_mtime + 10
    os.utime("2.png", (later, later))
    assert "rows from data.csv" in train("-o changed").stderr


def test_a_split_stays_put_when_pictures_are_added_or_renamed():
    def add(numbers):
        for number in numbers:
            (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
            Image.new("L", (1, 1), number).save(folder / f"{number}.png")

    def held_out():
        run("dataset photos -o made --valid-share 0.3")
        cells = (line.split(",")[0] for line in Path("made/valid.csv").read_text().split()[1:])
        return {np.asarray(Image.open(f"made/{cell}")).item() for cell in cells}

    add(range(100))
    before = held_out()
    add(range(100, 200))
    for path in list(Path("photos").rglob("*.png")):
        path.rename(path.with_stem(f"new_{path.stem[::-1]}"))
    assert {number for number in held_out() if number < 100} == before
    assert 15 < len(before) < 45


def test_nothing_that_is_not_finite_is_saved():
    write_rows(X * 1e3, LABELS)
    train("--lr 1e36 --epochs 5", status=1)
    train("-o good --epochs 1")
    train("-o good --resume --lr 1e36", status=1)
    saved = [files.read([path]).parameters for path in Path().rglob("*.nnp")]
    assert len(saved) == 2 and all(
        np.isfinite(x.array).all() for each in saved for x in each.values()
    )


@pytest.mark.parametrize(
    ("flags", "rate", "labels", "cause"),
    [
        ("--freeze *", 0.1, LABELS, "leaves no parameter to train"),
        ("", 0, LABELS, "give one with --lr"),
        ("", 0.1, LABELS + 1, "a label must be from 0 to 2, found 3"),
        ("", 0.1, LABELS / 2, "to be whole numbers, found 0.5"),
    ],
)
def test_a_run_that_cannot_learn_does_not_start(flags, rate, labels, cause):
    write(Path("m.nntxt"), classifier((1, 2, 2), lr=rate))
    write_rows(X, labels)
    refusal = train(flags, status=1).stderr
    assert cause in refusal and "Training on" not in refusal
    assert not Path("results").exists()
