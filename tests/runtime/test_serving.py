"""nnrt as a library in a server: threads, worker processes, silence and steady memory."""

import copy
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partialmethod
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
from descriptions import classifier, load, softmax
from graphs import assert_close, normal

import nnrt
from nnrt.backends.cpu import compiler, generation
from nnrt.backends.cpu.library import Library
from nnrt.backends.cpu.loaded import LoadedProgram
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.base import locks
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.format import files
from nnrt.runtime.bound_network import BoundNetwork

FEATURES = 3000  # enough work for the pool to share
PATIENCE = 120  # seconds, after which something is taken to hang

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier((FEATURES,), trained=True))


@pytest.fixture(params=["numpy", "cpu", "cpu with gradients", "onnx"])
def served(request, tmp_path, model):
    """A model and its executor, for each way that a call can take."""
    if request.param == "onnx":
        model.save(tmp_path / "m.onnx", verify=False)
        model = nnrt.load(tmp_path / "m.onnx")
    wrt = ["x"] if request.param == "cpu with gradients" else []
    return model, model.executor(ctx="numpy" if request.param == "numpy" else "cpu", wrt=wrt)


def rows(count, seed=0):
    return normal(count, FEATURES, seed=seed) / 50


def expected(x, weights):
    return softmax(x.astype(float) @ weights["W"] + weights["b"])


def together(*jobs):
    """Start the jobs at one moment, each in a thread, and give their results."""
    start = threading.Barrier(len(jobs))

    def started(job):
        start.wait()
        return job()

    with ThreadPool(len(jobs)) as threads:
        return threads.map(started, jobs, chunksize=1)


def test_first_calls_race_at_several_batch_sizes(served):
    model, executor = served
    inputs = [rows(count, seed) for seed in range(3) for count in (1, 4, 7)]
    found = together(*(lambda x=x: executor.forward({"x": x})["y"] for x in inputs))
    for x, y in zip(inputs, found, strict=True):
        assert_close(y, expected(x, model.parameters))


def test_executors_race_to_initialize_an_untrained_model(tmp_path):
    model, x = load(tmp_path, classifier((FEATURES,))), rows(4)
    with pytest.warns(nnrt.NnrtWarning):
        executors = together(*(lambda s=s: model.executor(ctx="numpy", seed=s) for s in range(6)))
    for executor in executors:
        assert_close(executor.forward({"x": x})["y"], expected(x, model.parameters))


def test_a_call_sees_the_parameters_before_a_change_or_after_it(served):
    model, executor = served
    sets = [{"W": normal(FEATURES, 3, seed=s), "b": normal(3, seed=s)} for s in (1, 2)]
    model.parameters.update(sets[0])
    inputs, finished = [rows(count) for count in (4, 4, 7)], []

    def call(x):
        answers, seen = [expected(x, weights) for weights in sets], [0, 0]
        try:
            while min(seen) < 50:
                y = executor.forward({"x": x})["y"]
                which = int(abs(y - answers[1]).max() < abs(y - answers[0]).max())
                assert_close(y, answers[which])
                seen[which] += 1
        finally:
            finished.append(x)

    def assign():
        turn = 0
        while len(finished) < len(inputs):
            model.parameters.update(sets[(turn := turn + 1) % 2])
        return sets[turn % 2]

    last, *_ = together(assign, *(lambda x=x: call(x) for x in inputs))
    for x in inputs:
        assert_close(executor.forward({"x": x})["y"], expected(x, last))


def test_a_change_waits_for_a_call_that_is_under_way(monkeypatch, served):
    model, executor = served
    x = rows(4)
    before = executor.forward({"x": x})["y"]
    rival = threading.Thread(target=serve, args=(model, executor, 4))

    def interrupted(program, *arguments, run):
        if rival.ident is None:
            rival.start()
            rival.join(0.3)
        return run(program, *arguments)

    for kind in (LoadedProgram, NumpyProgram):
        monkeypatch.setattr(kind, "run", partialmethod(interrupted, run=kind.run))
    assert np.array_equal(executor.forward({"x": x})["y"], before)
    rival.join()
    assert not np.allclose(executor.forward({"x": x})["y"], before)


def test_a_refused_update_changes_nothing(model):
    before = model.parameters["W"]
    with pytest.raises(nnrt.NnrtError, match="parameter 'b': expected shape"):
        model.parameters.update(W=before + 1, b=np.zeros(7))
    assert np.array_equal(model.parameters["W"], before)


def test_calls_during_training_see_whole_steps(model):
    x = rows(4)
    batch = {"x": x, "y": np.array([[0], [1], [2], [1]])}
    twin = copy.deepcopy(model)
    trainer, answers = twin.trainer(ctx="cpu"), [expected(x, twin.parameters)]
    for _ in range(40):
        trainer.step(batch)
        answers.append(expected(x, twin.parameters))
    trainer, executor = model.trainer(ctx="cpu"), model.executor(ctx="cpu")
    executor.forward({"x": x})
    found, trained = [], threading.Event()

    def train():
        try:
            for _ in range(40):
                trainer.step(batch)
        finally:
            trained.set()

    def call():
        while not trained.is_set():
            found.append(executor.forward({"x": x})["y"])

    together(train, call, call)
    distances = abs(np.array(found)[:, None] - np.array(answers)).max(axis=(2, 3))
    assert distances.min(axis=1).max() < 1e-5
    assert_close(executor.forward({"x": x})["y"], answers[-1])


class Compilation:
    """A first call in another thread, which stops in the compiler until `go` is set."""

    def __init__(self, monkeypatch, folder, executor, x):
        monkeypatch.setenv("NNRT_CACHE_DIR", str(folder / "empty"))
        reached, self.go, original = threading.Event(), threading.Event(), compiler.compile_object

        def held(source, target):
            with compiler.LLVM_LOCK:
                reached.set()
                assert self.go.wait(PATIENCE)
                return original(source, target)

        monkeypatch.setattr(compiler, "compile_object", held)
        self.thread = threading.Thread(target=executor.forward, args=({"x": x},))
        self.thread.start()
        assert reached.wait(PATIENCE)


@pytest.mark.parametrize("wrt", [[], ["x"]])
def test_compiling_one_size_delays_no_other(tmp_path, monkeypatch, model, wrt):
    executor, x = model.executor(ctx="cpu", wrt=wrt), rows(4)
    executor.forward({"x": x})
    compilation = Compilation(monkeypatch, tmp_path, executor, rows(7))
    model.parameters["b"] = normal(3, seed=9)
    assert_close(executor.forward({"x": x})["y"], expected(x, model.parameters))
    assert compilation.thread.is_alive()
    compilation.go.set()
    compilation.thread.join()


def in_a_fork(job):
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def serve(model, executor, *counts):
    model.parameters["b"] = normal(3, seed=9)
    for x in map(rows, counts):
        assert_close(executor.forward({"x": x})["y"], expected(x, model.parameters))


@needs_fork
def test_a_fork_while_another_thread_compiles(tmp_path, monkeypatch, model):
    executor = model.executor(ctx="cpu", threads=2)
    compilation = Compilation(monkeypatch, tmp_path, executor, rows(7))
    threading.Timer(0.3, compilation.go.set).start()
    in_a_fork(lambda: serve(model, executor, 7, 2))
    compilation.thread.join()


@pytest.mark.sampled
@needs_fork
def test_forks_among_calls_and_assignments(served):
    model, executor = served
    serve(model, executor, 4)
    forked = threading.Event()

    def work():
        while not forked.is_set():
            serve(model, executor, 4)

    def fork():
        try:
            for _ in range(5):
                in_a_fork(lambda: serve(model, executor, 4))
        finally:
            forked.set()

    together(work, work, fork)


@needs_fork
@pytest.mark.parametrize("how", ["shared", "exclusive"])
def test_a_child_gets_a_lock_that_is_never_given_back(monkeypatch, how):
    monkeypatch.setattr(locks, "_FORK_PATIENCE", 0.05)
    lock, taken, forked = locks.Lock(), threading.Event(), threading.Event()

    def hold():
        with getattr(lock, how)():
            taken.set()
            forked.wait(2 * PATIENCE)

    def take():
        with lock.exclusive():
            pass

    def fork():
        taken.wait()
        try:
            in_a_fork(take)
        finally:
            forked.set()

    together(hold, fork)


def test_models_and_executors_go_to_a_spawned_worker(tmp_path, model, monkeypatch):
    monkeypatch.setattr(files, "IN_PLACE_FROM", 0)
    for name in ("m.nnp", "m.onnx"):
        model.save(tmp_path / name, verify=False)
    in_file, imported, x = nnrt.load(tmp_path / "m.nnp"), nnrt.load(tmp_path / "m.onnx"), rows(4)
    stored = expected(x, model.parameters)
    (tmp_path / "m.nnp").unlink()
    model.trainer(ctx="numpy").step({"x": x, "y": np.zeros((4, 1))})
    executor = model.executor(ctx="cpu")
    trained = executor.forward({"x": x})["y"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert np.array_equal(worker.submit(executor.forward, {"x": x}).result()["y"], trained)
        for sent, answer in ((model, trained), (in_file, stored), (imported, stored)):
            assert_close(worker.submit(classify, sent, x).result(), answer)
    assert in_file._data.parameters.stored["W"].is_resident != files.CAN_READ_IN_PLACE


def classify(model, x):
    return model.executor(ctx="cpu").forward({"x": x})["y"]


def test_a_copy_has_parameters_of_its_own(served):
    model, _ = served
    before, twin = model.parameters["b"], pickle.loads(pickle.dumps(model))
    serve(twin, twin.executor(ctx="cpu"), 4)
    assert np.array_equal(model.parameters["b"], before)


def test_nothing_is_printed_and_a_thread_may_outlive_the_main_one(tmp_path, model):
    model.save(tmp_path / "m.nnp")
    script = f"""if True:
        import threading, numpy as np, nnrt
        from nnrt.backends.cpu import generation
        generation._KERNELS_WORTH_WORKERS = 1

        model, x = nnrt.load("m.nnp"), np.ones((64, {FEATURES})) / 50
        model.trainer(threads=2).fit({{"x": x, "y": np.zeros((64, 1))}}, epochs=2)
        model.save("trained.nnp")

        def work():
            threading.main_thread().join()
            np.save("y.npy", model.executor(threads=2).forward({{"x": x}})["y"])

        threading.Thread(target=work).start()
    """
    environment = os.environ | {"NNRT_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    weights = nnrt.load(tmp_path / "trained.nnp").parameters
    assert_close(np.load(tmp_path / "y.npy"), expected(np.ones((64, FEATURES)) / 50, weights))


def test_compiling_in_other_processes_leaves_no_thread(tmp_path, monkeypatch, model):
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(generation, "_KERNELS_WORTH_WORKERS", 1)
    before = set(threading.enumerate())
    serve(model, model.executor(ctx="cpu", threads=2), 1)
    deadline = time.monotonic() + PATIENCE
    while any(not t.name.startswith("nnrt-") for t in set(threading.enumerate()) - before):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def live(kind=object):
    gc.collect()
    return sum(issubclass(type(x), kind) for x in gc.get_objects())


@pytest.mark.sampled
def test_calls_leave_nothing_behind(served):
    model, executor = served
    x, counts = {"x": rows(4)}, []
    for _ in range(2):
        for _ in range(500):
            executor.forward(x)
        serve(model, executor, 4)
        counts.append(live())
    assert counts[1] - counts[0] < 50


@pytest.mark.slow
@pytest.mark.parametrize("served", ["cpu", "onnx"], indirect=True)
def test_more_batch_sizes_keep_no_more_programs(tmp_path, monkeypatch, served):
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path / "empty"))
    model, executor = served
    kinds = LoadedProgram, Library, BoundNetwork
    serve(model, executor, 1, 2, 3, 4)
    full = list(map(live, kinds))
    serve(model, executor, *range(5, 5 + 2 * MOST_PROGRAMS))
    assert all(live(kind) <= before for kind, before in zip(kinds, full, strict=True))
