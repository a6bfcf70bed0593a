"""The thread pool, compiling and loading code, and the cache."""

import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from descriptions import classifier, load, write
from graphs import assert_close, normal

import nnrt
from nnrt.backends.cpu import compiler, generation, library, lowering
from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.library import Library
from nnrt.backends.cpu.loaded import LoadedProgram
from nnrt.backends.cpu.pool import pool_key, usable_cores
from nnrt.backends.cpu.target import host_target
from nnrt.backends.cpu.workers import Workers
from nnrt.base import cache
from nnrt.base.progress import listening
from nnrt.builder import Builder, Solver, data, layers, parameter
from nnrt.builder import functions as F
from nnrt.compiler.digests import digest_of
from nnrt.compiler.program import Computation
from nnrt.format import files
from nnrt.graph.contraction import contract
from nnrt.graph.core import Graph, Node, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.gathering import argsort
from nnrt.graph.loop import Loop
from nnrt.graph.views import transpose

FEATURES = 3000  # enough work for threads to share


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier((FEATURES,), trained=True, batch_size=64))


@pytest.fixture
def compilations(tmp_path, monkeypatch, model):
    """The sources compiled from here on, with an empty cache."""
    model.executor().forward({"x": normal(1, FEATURES)})  # starts the pool
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path / "cache"))
    sources, original = [], compiler.compile_object
    monkeypatch.setattr(
        compiler, "compile_object", lambda s, t: sources.append(s) or original(s, t)
    )
    return sources


def test_concurrent_calls_get_their_own_results(model):
    executor = model.executor(ctx="cpu", threads=3)
    inputs = [normal(64, FEATURES, seed=i) / 50 for i in range(6)]
    expected = [executor.forward({"x": x})["y"] for x in inputs]
    agreed = []

    def work(x, y):
        agreed.append(all(np.array_equal(executor.forward({"x": x})["y"], y) for _ in range(100)))

    threads = [
        threading.Thread(target=work, args=pair) for pair in zip(inputs, expected, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 6


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_sleep_when_idle_and_survive_a_fork(tmp_path):
    path = write(tmp_path / "m.nntxt", classifier((FEATURES,), trained=True, batch_size=64))
    script = f"""
        import os, sys, time, numpy as np, nnrt
        from nnrt.backends.cpu.pool import shared_pool
        executor = nnrt.load(sys.argv[1]).executor(ctx="cpu", threads=12)
        x = {{"x": np.random.rand(64, {FEATURES}) / 50}}
        y = executor.forward(x)["y"]
        pool = shared_pool()
        assert pool._workers
        while len(pool._asleep) < len(pool._workers):
            time.sleep(0.01)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        assert all((executor.forward(x)["y"] == y).all() for _ in range(50))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), path], check=True, timeout=120)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_container_quota_caps_the_pool(tmp_path, files, limited):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if limited else unlimited)


def test_the_cache_spares_compiling_even_for_other_weights(model, compilations):
    x = {"x": normal(2, FEATURES) / 50}
    model.executor(ctx="cpu").forward(x)
    assert compilations
    assert "dense" not in "".join(compilations), "no name from a file may enter generated code"
    compilations.clear()
    model.parameters["W"] = normal(FEATURES, 3, seed=5)
    assert_close(
        model.executor(ctx="cpu").forward(x)["y"], model.executor(ctx="numpy").forward(x)["y"]
    )
    assert not compilations


@pytest.mark.sampled
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:500] + b"?" * 9 + b[509:]]
)
def test_a_damaged_entry_costs_only_time(tmp_path, model, compilations, damage):
    x = {"x": normal(2, FEATURES) / 50}
    expected = model.executor(ctx="cpu").forward(x)["y"]
    modules = len(compilations)
    for entry in (tmp_path / "cache").rglob("*.o"):
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert np.array_equal(model.executor(ctx="cpu").forward(x)["y"], expected)
    assert len(compilations) == 2 * modules > 0


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, model, compilations):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert model.executor(ctx="cpu").forward({"x": normal(2, FEATURES)})["y"].shape == (2, 3)


def test_the_least_recently_used_entries_go(tmp_path, monkeypatch):
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.keep(key, bytes(1000))
        os.utime(tmp_path / "kernels" / f"{key}.o", (age, age))
    cache.fetch("a")
    cache.keep("c", bytes(1000))
    assert [key for key in "abc" if cache.fetch(key)] == ["a", "c"]


@pytest.mark.slow
def test_a_warm_start_parses_builds_and_compiles_nothing(tmp_path, model):
    model.save(path := tmp_path / "m.nnp")
    np.save(tmp_path / "x.npy", x := normal(5, FEATURES) / 50)
    script = """
        import sys, numpy as np, nnrt
        executor = nnrt.load("m.nnp").executor(ctx="cpu")
        assert executor.outputs == {"y": (64, 3)}
        np.save("y.npy", executor.forward({"x": np.load("x.npy")})["y"])
        print(*{"google.protobuf", "h5py", "nnrt.graph"} & set(sys.modules))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    environment = os.environ | {"NNRT_CACHE_DIR": str(tmp_path / "cache")}
    for heavy_imports in (3, 0):
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment)
        assert len(printed.split()) == heavy_imports
        expected = nnrt.load(path).executor(ctx="numpy").forward({"x": x})["y"]
        assert_close(np.load(tmp_path / "y.npy"), expected)


def test_cached_programs_follow_training_and_assignment(model):
    inputs = [{"x": normal(rows, FEATURES) / 50} for rows in (64, 2)]
    for x in inputs:
        model.executor(ctx="cpu").forward(x)
    executor, reference = model.executor(ctx="cpu"), model.executor(ctx="numpy")
    for seed in range(3):
        for x in inputs[: seed + 1]:
            assert_close(executor.forward(x)["y"], reference.forward(x)["y"])
        model.parameters["W"] = normal(FEATURES, 3, seed=seed + 1)
    with pytest.raises(nnrt.NnrtError, match="input 'x': expected shape"):
        executor.forward({"x": normal(2, 7)})


def test_packed_weights_are_the_only_resident_copy(tmp_path, model, monkeypatch):
    monkeypatch.setattr(files, "IN_PLACE_FROM", 0)
    model.save(path := tmp_path / "m.nnp")
    loaded, x = nnrt.load(path), {"x": normal(4, FEATURES) / 50}
    assert_close(
        loaded.executor(ctx="cpu").forward(x)["y"], model.executor(ctx="numpy").forward(x)["y"]
    )
    assert loaded._data.parameters.stored["W"].is_resident != files.CAN_READ_IN_PLACE


@pytest.mark.parametrize("has_python", [True, False])
def test_other_processes_compile_a_large_program(model, compilations, monkeypatch, has_python):
    monkeypatch.setattr(generation, "_KERNELS_WORTH_WORKERS", 1)
    monkeypatch.setattr(generation, "_MODULE_KERNELS", 1)
    if not has_python:
        monkeypatch.setattr(sys, "executable", os.devnull)
    x, progress = {"x": normal(2, FEATURES) / 50}, []
    with listening(lambda what, done, total: progress.append((done, total))):
        y = model.executor(ctx="cpu", threads=2).forward(x)["y"]
    assert_close(y, model.executor(ctx="numpy").forward(x)["y"])
    total = progress[0][1]
    assert progress == [(done, total) for done in range(total + 1)]
    assert len(compilations) == (0 if has_python else total)


def test_llvm_links_the_code_on_other_systems(model, monkeypatch):
    x = {"x": normal(2, FEATURES) / 50}
    expected = model.executor(ctx="cpu").forward(x)["y"]
    monkeypatch.setattr(library, "sys", SimpleNamespace(platform="darwin"))
    program = model.executor(ctx="cpu")
    assert np.array_equal(program.forward(x)["y"], expected)
    held = next(iter(program._programs._variants)).plain.reader
    assert not held.program._library._memory


def test_a_cached_training_step_is_not_planned_again_and_still_names_its_refusals(
    tmp_path, monkeypatch
):
    batch = {"x": normal(4, 6), "t": np.array([[0], [1], [2], [1]])}

    def trainer():
        builder = Builder(4)
        loss = F.softmax_cross_entropy(layers.dense(data("x", (-1, 6)), 3), data("t", (-1, 1)))
        builder.optimizer(loss, Solver("Adam"))
        return builder.model().trainer(ctx="cpu", seed=0)

    first = trainer()
    losses = [first.step(batch) for _ in range(3)]
    monkeypatch.setattr(lowering, "make_plan", None)
    second = trainer()
    assert [second.step(batch) for _ in range(3)] == losses
    with pytest.raises(nnrt.NnrtError, match=r"SoftmaxCrossEntropy.*from 0 to 2, found 3"):
        second.step(batch | {"t": batch["t"] + 1})


def test_an_executable_is_kept_only_if_its_numpy_steps_have_plain_arguments():
    x = placeholder((5, 3))

    def executable(y):
        return lowering.Planned(Computation([x], [y]), host_target()).executable(
            Workers(host_target(), 0)
        )

    plain = executable(argsort(x * x, 0))
    assert Executable.from_bytes(plain.to_bytes()).script.runs == plain.script.runs
    wide = cast(x, "float64")
    assert executable(contract(wide, (0, 1), wide, (0, 2), (1, 2))).to_bytes() is None


def test_graphs_that_differ_anywhere_have_other_digests():
    x, y = placeholder((2, 2)), placeholder((2, 2))

    def loop(body):
        return Loop(Graph([x], [body]), 1, 0, 3, False)

    results = [x - y, y - x, x + y, x + 0.0, x + -0.0, transpose(x, (1, 0)), x]
    graphs = [Graph([x, y], [result]) for result in results]
    graphs += [Graph([x, y], Node(loop(body), [y]).outputs) for body in (x * x, x + x)]
    assert len({digest_of(graph) for graph in graphs}) == len(graphs)
    assert digest_of(graphs[0]) == digest_of(Graph([y, x], [y - x]))


def test_a_network_with_state_packs_its_weights_once(monkeypatch):
    builder, x = Builder(6), data("x", (-1, 40))
    builder.executor(
        {
            "y": F.batch_normalization(
                layers.dense(x, 24),
                *(
                    parameter(name, (1, 24), np.ones((1, 24)))
                    for name in ("beta", "gamma", "mean", "variance")
                ),
                batch_stat=True,
            )
        }
    )
    models = [builder.model(), builder.model()]
    executors = [
        model.executor(ctx=ctx) for model, ctx in zip(models, ("cpu", "numpy"), strict=True)
    ]
    derived, derive = [], LoadedProgram._derive
    monkeypatch.setattr(
        LoadedProgram, "_derive", lambda self, jobs: derived.append(len(jobs)) or derive(self, jobs)
    )
    for step in range(4):
        if step == 3:
            assert derived[0] > 0 and len(derived) <= 2
            for model in models:
                model.parameters.update(
                    {name: 2 * array for name, array in model.parameters.items()}
                )
        assert_close(*(each.forward({"x": normal(6, 40, seed=step)})["y"] for each in executors))
    assert_close(*(model.parameters["mean"] for model in models))
    assert (models[0].parameters["mean"] != 2).all()


def test_workers_may_start_ahead_and_also_compile_the_pool(model, compilations, monkeypatch):
    monkeypatch.setattr("nnrt.backends.cpu.program._NODES_WORTH_A_HEAD_START", 1)
    x, before = {"x": normal(2, FEATURES) / 50}, psutil.Process().children()
    y = model.executor(ctx="cpu", threads=2).forward(x)["y"]
    assert_close(y, model.executor(ctx="numpy").forward(x)["y"])
    assert not compilations and psutil.Process().children() == before
    assert Library([cache.fetch(pool_key(host_target()))], host_target()).address("lead")
