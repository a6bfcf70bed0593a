"""What Windows does differently. Other systems imitate it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from descriptions import write
from nnrt_cli.wildcards import expanded
from training_runs import LABELS, X, assert_same_bits, run, snapshot, stateful, write_rows

import nnrt
from nnrt.base import errors, held
from nnrt.base.files import atomic_write
from nnrt.base.folders import claimed, staged
from nnrt.base.guard import Guard
from nnrt.data.listing import files_below
from nnrt.nnabla.utils import progress

windows_only = pytest.mark.skipif(os.name != "nt", reason="cannot be imitated")
RESULTS = ["results.nnp", "metrics.jsonl", "monitoring_report.yml", "learning_curve.svg"]


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), stateful())
    write_rows(X, LABELS)


class Viewer:
    """Another program, as far as its open files go."""

    def __init__(self):
        self.files = {}

    def open(self, name):
        self.files[os.path.realpath(name)] = Path(name).open("rb")  # noqa: SIM115

    def close(self):
        while self.files:
            self.files.popitem()[1].close()


@pytest.fixture
def viewer(monkeypatch):
    viewer = Viewer()

    def refusing(change):
        def checked(*paths, **options):
            if any(os.path.realpath(path) in viewer.files for path in paths):
                raise PermissionError(13, "Access is denied")
            return change(*paths, **options)

        return checked

    monkeypatch.setattr(held, "_PAUSES", (0,))
    if os.name != "nt":
        monkeypatch.setattr(held, "CAN_BE_HELD", True)
        for name in ("replace", "unlink"):
            monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    yield viewer
    viewer.close()


def put(name, content):
    with atomic_write(name) as file:
        file.write(content)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_replacing_waits_for_a_file_that_is_open_briefly(viewer, monkeypatch):
    put("file", b"old")
    viewer.open("file")
    monkeypatch.setattr(held.time, "sleep", lambda seconds: viewer.close())
    put("file", b"new")
    assert Path("file").read_bytes() == b"new"


def test_a_new_file_is_kept_beside_one_that_stays_open(viewer):
    Path("out").mkdir()
    put("out/a.txt", b"0")
    viewer.open("out/a.txt")
    for number in (1, 2):
        with pytest.raises(nnrt.NnrtError, match=rf"has it open.*saved as .*a\.newer-{number}.txt"):
            put("out/a.txt", b"%d" % number)
    assert contents("out") == {"a.txt": b"0", "a.newer-1.txt": b"1", "a.newer-2.txt": b"2"}


def job(content, meanwhile=lambda: None):
    with staged(Path("out"), "job", Guard()) as draft:
        (draft / "cells").mkdir()
        for name in ("a.csv", "z.csv", "cells/0.csv"):
            (draft / name).write_bytes(content)
        meanwhile()


def test_a_job_does_not_start_while_its_table_is_open(viewer):
    job(b"old")
    before = snapshot()
    viewer.open("out/z.csv")
    with pytest.raises(nnrt.NnrtError, match=r"another program has out.z\.csv open"):
        job(b"new", meanwhile=pytest.fail)
    assert snapshot() == before


@pytest.mark.parametrize("name", ["out/z.csv", "out/cells/0.csv"])
def test_a_job_keeps_both_results_if_a_file_is_opened_meanwhile(viewer, name):
    job(b"old")
    with pytest.raises(nnrt.NnrtError, match=r"saved in out.results\.newer-1"):
        job(b"new", meanwhile=lambda: viewer.open(name))
    for folder, content in (("out", b"old"), ("out/results.newer-1", b"new")):
        assert contents(folder) == {"a.csv": content, "z.csv": content}
        assert contents(f"{folder}/cells") == {"0.csv": content}


def test_an_export_changes_nothing_while_one_of_its_files_is_open(viewer):
    run("train model.nntxt --ctx numpy --epochs 1")
    run("export results/results.nnp net.c --no-verify")
    before = snapshot()
    assert b"\r" not in before[Path("net.c")] + before[Path("net.h")]
    viewer.open("net.h")
    assert "net.h open" in run("export results/results.nnp net.c --no-verify", status=1).stderr
    assert snapshot() == before


def test_an_open_progress_file_does_not_end_a_program_of_nnablas(viewer, monkeypatch):
    put("state.txt", b"old")
    viewer.open("state.txt")
    monkeypatch.setattr(progress, "state_file_name", "state.txt")
    progress.progress(None)
    assert [path.read_bytes() for path in Path().glob("state*")] == [b"old"]


def train(out, after_epoch=lambda number: None, **options):
    class Observer(nnrt.Observer):
        def finished(self, epoch):
            after_epoch(epoch.number)

    options = {"ctx": "numpy", "epochs": 4, "seed": 0} | options
    return nnrt.train("model.nntxt", out, observer=Observer(), **options)


def assert_as_undisturbed(out, **options):
    train("whole", **options)
    ours, whole = contents(out), contents("whole")
    assert ours.keys() == whole.keys()
    assert all(ours[name] == whole[name] for name in RESULTS if name != "metrics.jsonl")
    assert ours["metrics.jsonl"].count(b"\n") == whole["metrics.jsonl"].count(b"\n")


@pytest.fixture
def always_best():
    """Each epoch is saved as results.nnp."""
    (message := stateful()).training_config.save_best = False
    write(Path("model.nntxt"), message)


@pytest.mark.sampled
@pytest.mark.parametrize("closed_after", [3, 4, None])
def test_training_goes_on_while_all_its_files_are_open(viewer, always_best, closed_after):
    def look(number):
        if number == closed_after:
            viewer.close()
        elif number < 3:  # the second time, this opens the newer versions too
            for path in Path("out").glob("[!.]*"):
                if os.path.realpath(path) not in viewer.files:
                    viewer.open(path)

    with pytest.warns(nnrt.NnrtWarning, match="another program has") as said:
        result = train("out", look)
    assert len(said) == len(RESULTS)
    assert_same_bits(result.best, result.latest)
    assert result.latest == Path("out/results_current_4.nnp")
    if not closed_after:
        assert result.best == Path("out/results.newer-3.nnp")
        viewer.close()
        result = train("out", resume=True)
    assert result.best == Path("out/results.nnp")
    assert_as_undisturbed("out")


def test_a_stop_within_an_epoch_is_saved_beside_its_open_checkpoint(viewer):
    train("out", epochs=1)
    viewer.open("out/results_current_1.nnp")
    with pytest.warns(nnrt.NnrtWarning, match="another program has"):
        first, second = (train("out", resume=True, time_limit=1e-9) for _ in range(2))
    assert (first.place, second.place) == ("after step 1 of epoch 2", "after step 2 of epoch 2")
    assert second.latest == Path("out/results_current_1.newer-2.nnp")
    viewer.close()
    train("out", resume=True)
    assert_as_undisturbed("out")


def test_an_earlier_run_is_not_replaced_while_its_model_is_open(viewer):
    train("out")
    before = snapshot()
    viewer.open("out/results.nnp")
    with pytest.raises(nnrt.NnrtError, match=r"results\.nnp open"):
        train("out", pytest.fail, overwrite=True)
    assert snapshot() == before


def test_an_earlier_run_is_replaced_while_its_log_is_open(viewer):
    train("out", seed=1)
    viewer.open("out/monitoring_report.yml")
    with pytest.warns(nnrt.NnrtWarning, match="monitoring_report.yml open"):
        train("out", lambda number: number == 2 and viewer.close(), overwrite=True)
    assert_as_undisturbed("out")


def test_a_lock_counts_only_while_it_is_held():
    with claimed(Path("new/out"), "taken"):
        for _ in range(2):
            with pytest.raises(nnrt.NnrtError, match="taken"), claimed(Path("new/out"), "taken"):
                pass
    assert not Path("new").exists()
    train("out", epochs=1)
    Path("out/.nnrt.lock").touch()  # as after a power cut
    assert len(train("out", resume=True).epochs) == 4


def test_files_are_listed_in_the_same_order_everywhere():
    names = ["Dog/b.png", "cat/B.png", "cat/a.png", "cat-2/a.png"]
    for path in (Path("photos", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert files_below(Path("photos")) == [Path("photos", name) for name in names]


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("x[1].npy", "x[1].npy"),
        ("x[1].*", "x[1].npy"),
        ("*.npy", "Y.npy x1.npy x[1].npy"),
        ("x?.npy z*", "x1.npy z*"),
        ("--freeze * -p Y*", "--freeze * -p Y.npy"),
        ("$PATH %PATH% ~$book.csv", "$PATH %PATH% ~$book.csv"),
    ],
)
def test_wildcards(line, meant):
    for name in ("x[1].npy", "x1.npy", "Y.npy"):
        Path(name).touch()
    assert expanded(line.split()) == meant.split()


@windows_only
def test_the_command_expands_wildcards_and_prints_in_any_code_page():
    train("out", epochs=1)
    for name in ("x[1].npy", "x1.npy", "猫.npy"):
        np.save(name, X[:1])
    line = "-m nnrt infer out/results_current_*.nnp x[1].npy ?.npy --ctx numpy"
    env = os.environ | {"PYTHONIOENCODING": "cp437"}
    shown = subprocess.check_output([sys.executable, *line.split()], env=env).decode("cp437")
    titles = [line.partition(":")[0] for line in shown.splitlines() if ".npy" in line]
    assert titles == ["x[1].npy", r"\u732b.npy"]


@windows_only
def test_ctrl_break_saves_the_run():
    with pytest.raises(nnrt.Interrupted) as stop:
        train("out", lambda number: signal.raise_signal(signal.SIGBREAK))
    assert stop.value.result.latest == Path("out/results_current_1.nnp")


def test_a_path_that_may_be_too_long_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(errors, "_LONGEST_PATH", 247)
    with pytest.raises(nnrt.NnrtError, match="LongPathsEnabled"):
        put(Path("a" * 130, "b" * 130, "file"), b"")
    with pytest.raises(nnrt.NnrtError) as short:
        put(Path("a", "file"), b"")
    assert "LongPathsEnabled" not in str(short.value)
