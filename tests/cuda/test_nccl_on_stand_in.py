"""Several processes, each with a stand-in GPU."""

import inspect
import json
import operator
import os
import sys
from collections import Counter
from pathlib import Path

import fake_nccl
import pytest
from cupy.cuda import nccl
from parallel.launching import assert_close, finish, plain, project, start, with_margin, write_data
from test_bindings import documented_parameters
from training_runs import run

HERE = Path(__file__).parent
MESSAGES = ["allReduce", "allGather", "reduceScatter", "broadcast", "send", "recv"]


@pytest.mark.parametrize(
    "path",
    [
        "get_unique_id",
        "groupStart",
        "groupEnd",
        "NcclCommunicator",
        *(f"NcclCommunicator.{name}" for name in MESSAGES),
    ],
)
def test_the_stand_in_has_cupys_signatures(path):
    real, fake = map(operator.attrgetter(path), (nccl, fake_nccl))
    assert documented_parameters(real) == list(inspect.signature(fake).parameters)


def test_the_stand_in_has_cupys_constants():
    names = [name for name in vars(fake_nccl) if name.startswith("NCCL_")]
    assert [getattr(nccl, name) for name in names] == [getattr(fake_nccl, name) for name in names]
    assert nccl.available and issubclass(nccl.NcclError, RuntimeError)


@pytest.mark.parametrize(
    ("gpus", "splits"),
    [(2, {"data": plain, "classes": with_margin, "space": plain}), (1, {"data": plain})],
    ids=["a GPU each", "one GPU for both"],
)
def test_each_split_trains_as_one_process_does(tmp_path, monkeypatch, gpus, splits):
    monkeypatch.chdir(tmp_path)
    write_data()
    lines = []
    for split, network in splits.items():
        project(network, steps=4).save(f"{split}.nnp")
        project(network, steps=4, batches=1 if split == "space" else 2).save("one.nnp")
        run(f"train one.nnp -o one_{split} --ctx numpy")
        lines.append(f"train {split}.nnp -o {split} --ctx cuda --mpi --split {split} --sync-bn")
    script, folders = HERE / "on_several_gpus.py", os.pathsep.join([str(HERE), str(HERE.parent)])
    job = start("-n", 2, sys.executable, script, gpus, *lines, PYTHONPATH=folders)
    output = finish(job, 900)
    assert job.returncode == 0, output

    for split in splits:
        assert_close(f"{split}/results_current_2.nnp", f"one_{split}/results_current_2.nnp")
    counts = sum((Counter(json.loads(p.read_text())) for p in Path().glob("*.json")), Counter())
    assert counts["graph launches"] and not counts["overruns"]
    assert [bool(counts[name]) for name in MESSAGES] == [gpus == 2] * len(MESSAGES)
    assert counts["joins"] or gpus == 1
    assert ("through NCCL" if gpus == 2 else "through the host") in output
