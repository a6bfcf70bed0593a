"""When one process cannot go on, all end, and the cause is printed once."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from launching import (
    IMAGE,
    NNRT,
    assert_close,
    finish,
    needs_mpi,
    plain,
    project,
    run_together,
    start,
    with_margin,
    write_data,
)
from threads import groups
from training_runs import run

import nnrt
from nnrt.builder import functions as F
from nnrt.builder import layers
from nnrt.parallel import classes
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.training.communicator import ALONE
from nnrt.training.results import epoch_of

pytestmark = needs_mpi
TRAIN = [*NNRT, "train", "model.nnp", "--ctx", "numpy"]


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data()
    project(with_margin, steps=8, decays=False).save("model.nnp")


def refusal(*arguments):
    output = finish(job := start(*arguments))
    assert job.returncode == 1 and output.count("Error") == 1, output
    assert "Traceback" not in output and "Abort" not in output
    return output


def latest():
    return max(Path("results").glob("results_current_*.nnp"), key=epoch_of, default=None)


def running(count, *flags, **variables):
    """A long run that has written a checkpoint, and its processes by rank."""
    job = start("-n", count, *TRAIN, "--mpi", "--epochs", 10**5, *flags, **variables)
    deadline = time.monotonic() + 120
    while not latest() and job.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
    assert latest(), finish(job, 1)
    ranks = psutil.Process(job.pid).children()
    return job, sorted(ranks, key=lambda process: process.environ()["PMI_RANK"])


@pytest.mark.slow
def test_a_run_resumes_after_one_process_is_killed():
    job, ranks = running(2, "--split", "classes")
    ranks[1].kill()
    finish(job, 30)
    assert not psutil.wait_procs(ranks, timeout=30)[1]

    epochs = epoch_of(latest()) + 1
    line = f"--ctx numpy --epochs {epochs} --resume"
    assert "Resuming from" in run_together(2, f"train model.nnp {line} --mpi --split classes")
    project(with_margin, steps=8, batches=2, decays=False).save("one.nnp")
    run(f"train one.nnp {line} -o one")
    assert_close(latest(), f"one/results_current_{epochs}.nnp")


@pytest.mark.slow
def test_a_process_that_falls_silent_ends_the_run():
    job, ranks = running(2, NNRT_MPI_TIMEOUT="2")
    ranks[1].suspend()
    try:
        output = finish(job, 60)
    finally:
        if ranks[1].is_running():
            ranks[1].kill()
    assert job.returncode and output.count("process 1 has given no sign of life") == 1
    nnrt.load(latest())


@pytest.mark.slow
def test_a_signal_to_one_process_saves_and_stops_all():
    job, ranks = running(2)
    ranks[1].send_signal(signal.SIGTERM)
    output = finish(job)
    assert job.returncode == 143 and output.count("add --resume") == 1


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("bad.npy,1", "bad.npy"),
        ("nan.npy,1", "nan.npy: found NaN"),
        ("0.npy,label.npy", "data.csv, line 4"),
    ],
)
def test_a_bad_row_in_one_process_stops_all(row, cause):
    """Process 1 gets the third and fourth rows."""
    Path("bad.npy").write_text("not an array")
    np.save("nan.npy", np.full(IMAGE, np.nan))
    np.save("label.npy", [99])
    np.save("one.npy", [1])
    good = "0.npy,one.npy" if "label" in row else "0.npy,1"
    Path("data.csv").write_text("\n".join(["x,y", good, good, row, good]))
    project(plain, shuffle=False).save("model.nnp")
    split = "classes" if "label" in row else "data"
    assert cause in refusal("-n", 2, *TRAIN, "--mpi", "--split", split)
    assert not latest()


@pytest.mark.slow
def test_different_files_or_flags_are_refused():
    project(with_margin).save("other.nnp")
    first, other = ["-n", 1, *TRAIN, "--mpi", ":", "-n", 1], [*NNRT, "train", "other.nnp"]
    assert "other.nnp of process 1 differs from model.nnp" in refusal(*first, *other, "--mpi")
    assert "same --lr: process 0 has None" in refusal(*first, *TRAIN, "--mpi", "--lr", 1)
    Path("other.csv").write_text(Path("data.csv").read_text().replace("\n0.npy", "\n1.npy"))
    changed = ["--mpi", "--dataset", "rows=other.csv"]
    assert "different files for dataset 'rows'" in refusal(*first, *TRAIN, *changed)


def test_mpiexec_without_the_flag_is_refused():
    assert "was not given --mpi" in refusal("-n", 2, *TRAIN)
    assert not Path("results").exists()


def test_the_flag_without_mpi4py_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install '.[mpi]'" in run("train model.nnp --mpi", status=1).stderr
    assert "need --mpi" in run("train model.nnp --split space", status=2).stderr
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "was not given --mpi" in run("infer model.nnp", status=1).stderr
    monkeypatch.setenv("PMI_RANK", "1")
    assert not run("infer model.nnp", status=1).output


def under_slurm(*arguments, **variables):
    """As a task that srun starts with no plugin for MPI."""
    task = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"} | variables
    environment = os.environ | task | {"UCX_TLS": "self,sm"}
    return subprocess.run(arguments, env=environment, capture_output=True, text=True)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ([*TRAIN, "--mpi"], {}, "srun started 2 tasks, but MPICH joins none of them"),
        ([*TRAIN, "--mpi"], {"SLURM_PTY_PORT": "1"}, "--mpi=pmi2"),
        (TRAIN, {}, "add --mpi to make them work together, or unset SLURM_STEP_NUM_TASKS"),
        (
            [sys.executable, "-c", "import nnrt.nnabla.communicators as c; c._joined()"],
            {},
            "srun started 2 tasks",
        ),
    ],
)
def test_slurm_tasks_that_mpi_did_not_join_are_refused(command, variables, message):
    done = under_slurm(*command, **variables)
    assert done.returncode == 1 and message in done.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "8"},
        {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1"},
        {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"},
        {"SLURM_STEP_NUM_TASKS": "8", "PMI_SIZE": "1"},
    ],
    ids=["batch script", "one task", "terminal", "mpiexec -n 1"],
)
def test_a_lone_process_under_slurm_works_alone(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with nnrt.processes(mpi=False) as processes:
        assert processes is ALONE


@pytest.mark.slow
def test_a_process_that_never_joins_ends_the_run():
    job = start("-n", 1, *TRAIN, "--mpi", ":", "-n", 1, "sleep", 300, NNRT_MPI_TIMEOUT="1")
    finish(job, 60)
    assert not Path("results").exists()


def test_one_process_never_imports_mpi():
    code = "import sys; from nnrt_cli.main import main; main(standalone_mode=False)\n"
    code += "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *TRAIN[3:]], text=True)
    assert "nnrt.training.run" in loaded and "mpi4py" not in loaded
    assert "parallel.communicator" not in loaded


def scored(scores, label):
    return scores, F.softmax_cross_entropy(scores, label)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (
            lambda x, y: (scores := layers.dense(x, 5), F.squared_error(scores, y)),
            r"\(SquaredError\): cannot be split by classes: expected the loss to be Softmax",
        ),
        (
            lambda x, y: scored(F.mean(layers.convolution(x, 5, 3), axes=(2, 3)), y),
            r"\(Mean\): cannot be split by classes: expected an Affine",
        ),
        (lambda x, y: scored(layers.dense(x, 2), y), r"\(Affine\).* 2 classes, for 3 processes"),
        (lambda x, y: scored(layers.batch_norm(layers.dense(x, 5)), y), r"\(BatchNormal.* state"),
        (lambda x, y: scored(layers.dropout(layers.dense(x, 5)), y), r"\(Dropout\).* random"),
    ],
)
def test_a_network_whose_classes_cannot_be_split_names_the_function(network, cause):
    contents, group = project(network).model()._data, groups(3)[0]
    (job,) = contents.description.optimizers.values()
    bound = BoundNetwork(contents, job, losses := job.roots, None)

    def split():
        slabs = classes.class_weights([bound], group)
        classes.with_joint_head(bound, losses, slabs, group)

    with pytest.raises(nnrt.NnrtError, match=cause):
        split()


@pytest.mark.slow
def test_a_network_with_no_space_to_split_is_refused():
    project(
        lambda x, y: scored(F.mean(x * layers.dense(x, 1).reshape(-1, 1, 1, 1), axes=(1, 2)), y)
    ).save("model.nnp")
    assert "): cannot be split by space" in refusal("-n", 2, *TRAIN, "--mpi", "--split", "space")
