"""The thread pool and the kernel cache."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from descriptions import classifier, load, write
from graphs import assert_close, normal

from nnrt.backends import cache
from nnrt.backends.cpu import compiler
from nnrt.backends.cpu.pool import usable_cores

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
    model.parameters["W"] = normal(FEATURES, 3, seed=5)
    assert_close(
        model.executor(ctx="cpu").forward(x)["y"], model.executor(ctx="numpy").forward(x)["y"]
    )
    assert len(compilations) == 1
    assert "dense" not in compilations[0], "no name from a file may enter generated code"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:500] + b"?" * 9 + b[509:]]
)
def test_a_damaged_entry_costs_only_time(tmp_path, model, compilations, damage):
    x = {"x": normal(2, FEATURES) / 50}
    expected = model.executor(ctx="cpu").forward(x)["y"]
    (entry,) = (tmp_path / "cache").rglob("*.o")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert np.array_equal(model.executor(ctx="cpu").forward(x)["y"], expected)
    assert len(compilations) == 2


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
