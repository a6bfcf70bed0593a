"""A run survives whatever stops it, and goes on to the same bits."""

import errno
import io
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from descriptions import classifier, write
from nnrt_cli.progress import PlainLines
from released_noise import draw_as_released
from training_runs import LABELS, X, assert_same_bits, run, snapshot, stateful, write_rows

import nnrt
from nnrt.format.solver_state import OptimizerId, ParameterState, as_members, read_state
from nnrt.network.description import Description

CONTROLS = "--seed 3 --lr-dropout 0.2 --clip-norm 2"
COMMAND = [sys.executable, "-m", "nnrt"]
VERSION_1 = Path(__file__).parent / "checkpoints" / "version_1.nnp"
STATE_MEMBER = "optimizer_Adam_optimizer.h5.optimizer"
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), stateful(update_interval=2))
    write_rows(X, LABELS)


def assert_same_run(first, second):
    names = [sorted(path.name for path in Path(folder).iterdir()) for folder in (first, second)]
    assert names[0] == names[1]
    for name in ("results.nnp", "monitoring_report.yml", "learning_curve.svg"):
        assert Path(first, name).read_bytes() == Path(second, name).read_bytes()
    assert_same_bits(Path(first, names[0][-1]), Path(second, names[0][-1]))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, changes):
    """A change to None removes the member."""
    content = members(path) | changes
    with zipfile.ZipFile(path, "w") as archive:
        for name in filter(content.get, content):
            archive.writestr(name, content[name])


@pytest.mark.slow
@pytest.mark.parametrize("ctx", ["numpy", "cpu"])
def test_a_signal_after_every_step_and_within_monitors(monkeypatch, ctx):
    line = f"train model.nntxt --ctx {ctx} --epochs 2"
    run(f"{line} {CONTROLS} -o whole")
    turns = itertools.count()

    def monitoring(self, name, share):
        if next(turns) in (0, 4):  # once in each epoch
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(PlainLines, "stepped", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(PlainLines, "monitoring", monitoring)
    run(f"{line} {CONTROLS} -o broken", status=130)
    places = [run(f"{line} -o broken --resume", status=130).stderr for _ in range(7)]
    assert "Interrupted after step 3 of epoch 2" in places[-1]
    run(f"{line} -o broken --resume")  # the seed and the controls come from the checkpoint
    assert_same_run("whole", "broken")


# Dies just before the nth time that it opens, renames or removes a file of its results.
SELF_KILLING = """
import itertools, os, sys
from nnrt_cli.main import main
turns, last = itertools.count(), int(sys.argv.pop(1))
def watch(event, arguments):
    if event in ("open", "os.rename", "os.remove") and "broken" + os.sep in str(arguments[0]):
        if next(turns) == last:
            os._exit(9)
sys.addaudithook(watch)
main()
"""


@pytest.mark.slow
def test_a_kill_at_random_moments_and_within_saves():
    line = f"train model.nntxt --epochs 60 {CONTROLS} --resume -o"
    run(f"{line} whole")
    chance, drafts = random.Random(0), set()
    # 1 is before the first checkpoint's rename, and 3 before the first best model is begun.
    for turn in (1, 3, *chance.sample(range(4, 40), 4)):
        command = [sys.executable, "-c", SELF_KILLING, str(turn), *line.split(), "broken"]
        assert subprocess.run(command, capture_output=True).returncode == 9
        drafts.update(Path("broken").glob(".nnrt-*"))
    assert drafts
    for _ in range(3):
        with start(f"{line} broken") as process:
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
    run(f"{line} broken")
    assert_same_run("whole", "broken")


def start(line):
    """A run that has finished an epoch."""
    process = subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, text=True)
    next((text for text in process.stderr if text.startswith("epoch")), None)
    return process


@posix_only
def test_a_run_holds_its_folder_until_sigterm():
    with start("train model.nntxt --ctx numpy --epochs 100000 --time-limit 60") as process:
        try:
            for flag in ("--resume", "--overwrite"):
                assert "another run" in run(f"train model.nntxt {flag}", status=1).stderr
        finally:
            process.terminate()
        assert "add --resume" in process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Resuming" in run("train model.nntxt --resume --epochs 1").stderr


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(monkeypatch):
    line = "train model.nntxt --ctx numpy --epochs"
    run(f"{line} 1")
    before, write_member = snapshot(), zipfile.ZipFile.writestr

    def fill_up(archive, member, content):
        if member.filename == STATE_MEMBER:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_member(archive, member, content)

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "writestr", fill_up)
        error = run(f"{line} 2 --resume", status=1).stderr
    assert f"cannot write {Path('results/results_current_2.nnp')}: No space left" in error
    assert snapshot() == before


def test_resume_with_nothing_to_resume():
    assert "nothing to resume" in run("train model.nntxt --ctx numpy --resume").stderr
    Path("results/results_current_2.nnp").unlink()
    before = snapshot()
    assert "no checkpoint to resume" in run("train model.nntxt --resume", status=1).stderr
    assert snapshot() == before


def test_fine_tuning_resumes_to_the_same_bits():
    message = classifier(trained=True)
    for field in ("optimizer", "monitor", "dataset", "training_config"):
        message.ClearField(field)
    write(Path("model.nntxt"), message)
    line = (
        "train model.nntxt --ctx numpy --data data.csv --valid data.csv --classes 4 -b 4 --epochs"
    )
    run(f"{line} 3 -o whole")
    run(f"{line} 1 -o broken")
    run(f"{line} 3 -o broken --resume")
    assert_same_run("whole", "broken")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "history": "unknown"}, "format version 3, .* reads up to 2"),
        ({"iteration": -1}, "damaged"),
        ({"iteration": 99}, "damaged"),
        ({"history": [{}]}, "damaged"),
        ({"positions": None}, "damaged"),
    ],
)
def test_a_newer_or_damaged_checkpoint_is_refused(change, message):
    run("train model.nntxt --ctx numpy --epochs 1")
    path = "results/results_current_1.nnp"
    record = json.loads(members(path)["nnrt_run.json"])
    rewrite(path, {"nnrt_run.json": json.dumps(record | change)})
    before = snapshot()
    assert re.search(message, run("train model.nntxt --resume", status=1).stderr)
    assert snapshot() == before


def test_another_runs_checkpoint_is_refused_and_other_settings_are_named():
    run("train model.nntxt --ctx numpy --epochs 1")
    line = "train model.nntxt --ctx numpy --resume"
    assert "Changed since the checkpoint: learning rate." in run(f"{line} --lr 0.001").stderr
    write_rows(X[:9], LABELS[:9])
    assert "rows in 'rows' was 10, and is now 9" in run(line, status=1).stderr
    write(Path("model.nntxt"), classifier())
    assert "only one of the two has the parameters 'norm[0]/beta'" in run(line, status=1).stderr


def test_a_checkpoint_of_format_version_1_still_resumes(monkeypatch):
    """It was stopped after step 2 of epoch 2, with a gradient summed and not yet applied."""
    draw_as_released(monkeypatch)
    Path("old").mkdir()
    shutil.copy(VERSION_1, "old/results_current_1.nnp")
    result = run("train model.nntxt --ctx numpy --epochs 3 -o old --resume")
    assert "after step 2 of epoch 2" in result.stderr
    run(f"train model.nntxt --ctx numpy --epochs 3 -o new {CONTROLS}")
    old, new = (nnrt.load(f"{name}/results_current_3.nnp").parameters for name in ("old", "new"))
    for name, array in new.items():
        np.testing.assert_allclose(old[name], array, atol=1e-5)


def test_a_damaged_header_among_the_arrays_is_refused():
    Path("old").mkdir()
    shutil.copy(VERSION_1, path := "old/results_current_1.nnp")
    Path("arrays.zip").write_bytes(members(path)["nnrt_run.npz"])
    rewrite("arrays.zip", {"arr_0.npy": members("arrays.zip")["arr_0.npy"].replace(b"}", b"(", 1)})
    rewrite(path, {"nnrt_run.npz": Path("arrays.zip").read_bytes()})
    assert "NumPy file" in run("train model.nntxt -o old --resume", status=1).stderr


def write_adam_model():
    """Each epoch is one whole pass, so only the solver's state links one to the next."""
    message = classifier(solver="Adam", batch_size=5, alpha=0.1, beta1=0.9, beta2=0.99, eps=1e-8)
    message.training_config.iter_per_epoch = 2
    write(Path("model.nntxt"), message)
    run("train model.nntxt --ctx numpy --epochs 1 -o one")
    run("train model.nntxt --ctx numpy --epochs 2 -o two")


def test_solver_state_is_stored_as_nnabla_stores_it_and_only_in_checkpoints():
    write_adam_model()
    with h5py.File(io.BytesIO(members("one/results_current_1.nnp")[STATE_MEMBER])) as file:
        assert (sorted(file["W"]), file["W/t"][()]) == (["mean", "t", "var"], 2)
        assert file["W/t"].dtype == np.int64 and file["b"].attrs["index"] == 1
    for i, start in enumerate(
        ("one/results_current_1.nnp", "model.nntxt -p one/results_current_1.nnp")
    ):
        result = run(f"train {start} --ctx numpy --epochs 1 -o on{i}")
        assert "Restored the stored solver state" in result.stderr
        assert Path(f"on{i}/results.nnp").read_bytes() == Path("two/results.nnp").read_bytes()
    assert list(members("two/results.nnp")) == ["nnp_version.txt", "network.nntxt", "parameter.h5"]


def test_a_parameter_file_brings_its_weights_and_state_but_not_its_set_up():
    write_adam_model()
    write(Path("still.nntxt"), classifier(lr=1e-30))
    run("train still.nntxt -p one/results_current_1.nnp --ctx numpy")
    assert_same_bits("results/results.nnp", "one/results.nnp")
    line = "train one/results_current_1.nnp -p two/results.nnp --ctx numpy -o other"
    assert "Restored" not in run(line).stderr


def test_a_checkpoint_without_our_run_state_resumes_after_its_epoch():
    write_adam_model()
    rewrite("one/results_current_1.nnp", {"nnrt_run.json": None})
    run("train model.nntxt --ctx numpy --epochs 2 -o one --resume")
    assert_same_run("one", "two")


def test_each_parameter_keeps_its_own_count_of_updates():
    write_adam_model()
    run("train model.nntxt --ctx numpy --epochs 1 -o frozen --freeze b")
    model = nnrt.load("frozen/results_current_1.nnp")
    before = dict(model.parameters)
    model.trainer(ctx="numpy").step({"x": X, "y": LABELS[:, None]})
    # Adam's first update moves every element by the rate, and later ones do not.
    assert np.allclose(abs(model.parameters["b"] - before["b"]), 0.1, atol=1e-5)
    assert not np.allclose(abs(model.parameters["W"] - before["W"]), 0.1, atol=1e-3)
    model.save("saved.nnp")
    assert len(members("saved.nnp")) == 3


@pytest.mark.parametrize("names", [("a/W", "a/b"), ("a", "a/b")])  # HDF5 cannot hold the second
def test_solver_state_round_trips(names):
    optimizer, t = OptimizerId("my_optimizer", "Adam"), 2**24 + 1
    stored = as_members({optimizer: {n: ParameterState(t, {"mean": X}) for n in names}})
    state = read_state(optimizer, Description(), stored)
    assert sorted(state) == list(names)
    assert all(x.t == t and np.array_equal(x.slots["mean"], X) for x in state.values())
    assert not read_state(OptimizerId("my", "Adam"), Description(), stored)


@pytest.mark.parametrize(
    ("slots", "message"),
    [({"mean": X, "var": X}, "expected shape (4, 3), found (10, 4)"), ({}, "the slot 'mean'")],
)
def test_a_solver_state_that_does_not_fit_is_refused(slots, message):
    write_adam_model()
    state = {OptimizerId("optimizer", "Adam"): {"W": ParameterState(1, slots)}}
    rewrite("one/results_current_1.nnp", as_members(state))
    assert message in run("train one/results_current_1.nnp", status=1).stderr
