"""The machine code for AMX, run by `amx_emulator.c` unless this processor has AMX itself."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import normal, run_reference
from test_cpu_free_sizes import FreeProgram, built
from test_cpu_integers import Problem, rounded

from nnrt.backends.cpu import pipeline
from nnrt.backends.cpu.amx import AmxProduct, passes_trial
from nnrt.backends.cpu.target import host_target, request_amx
from nnrt.builder import Builder, data, parameter
from nnrt.builder import functions as F
from nnrt.functions import layers
from nnrt.graph import views
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.core import FLOAT32, FLOAT64, placeholder
from nnrt.graph.elementwise import cast

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not host_target().has("avx512vnni") or not shutil.which("cc"),
    reason="needs Linux, AVX-512 VNNI and a C compiler",
)
IS_REAL = sys.platform == "linux" and "amx_tile" in Path("/proc/cpuinfo").read_text()
only_emulated = pytest.mark.skipif(IS_REAL, reason="the emulator sees only illegal instructions")


def with_amx(target):
    features = target.features.replace("-amx-tile", "+amx-tile").replace("-amx-int8", "+amx-int8")
    return target._replace(cpu="sapphirerapids", features=features)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("amx") / "emulator.so"
    source = Path(__file__).with_name("amx_emulator.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", path, source, "-ldl"], check=True)
    return str(path)


@pytest.fixture(scope="module")
def emulator(library):
    emulator = ctypes.CDLL(library)
    emulator.syscall(*map(ctypes.c_long, (158, 0x1023, 18)))
    yield emulator
    emulator.stop()


@pytest.fixture
def target(request, library, monkeypatch):
    if IS_REAL:
        if not host_target().has("amx-int8"):
            pytest.skip("Linux does not permit AMX")
        yield host_target()
        return
    emulator = request.getfixturevalue("emulator")
    monkeypatch.setenv("LD_PRELOAD", library)  # for the trial
    yield with_amx(host_target())
    assert ctypes.c_int.in_dll(emulator, "configured_threads").value == 0


def amx_products(work, target):
    kernels = (getattr(step, "kernel", None) for step in pipeline.make_plan(work, target).steps)
    return sum(isinstance(getattr(kernel, "op", None), AmxProduct) for kernel in kernels)


def dense(p, rows, depth, columns):
    a, b = p.activation(rows, depth), p.weight(depth, columns, axis=1)
    return tensordot(cast(a, FLOAT64), cast(b, FLOAT64))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "shape",
    [
        (12, 64, 32),
        (32, 128, 64),
        (33, 255, 33),
        (45, 80, 70),
        (97, 1000, 47),
        (300, 72, 200),
        (13, 32768, 32),
        (17, 4160, 40),
    ],
    ids=str,
)
def test_products_are_exact(target, shape, seed):
    p = Problem(sum(shape) + seed)
    y = dense(p, *shape)
    assert amx_products(p.work(y), target) == 1
    p.assert_exact(y, target)


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_sums_are_exact(target, weight):
    p = Problem(0)
    p.feeds[x := placeholder((16, 32768), "u1")] = np.full((16, 32768), 255, "u1")
    a = cast(cast(x, FLOAT32), FLOAT64)
    y = tensordot(a, cast(p.parameter(np.full((32768, 32), weight)), FLOAT64))
    assert amx_products(p.work(y), target) == 1
    p.assert_exact(y, target)


@pytest.mark.parametrize(
    ("groups", "inputs", "size", "kernel", "stride", "dilation"),
    [
        (1, 64, (7, 7), 1, 1, 1),
        (1, 64, (5, 14), 3, 1, 1),
        (1, 30, (4, 35), 3, 1, 1),
        (1, 64, (5, 27), 1, 2, 1),
        (1, 72, (6, 25), 3, 2, 2),
        (2, 64, (3, 13), 3, 1, 1),
        (1, 16, (67,), 5, 1, 1),
    ],
)
def test_convolutions_are_exact(target, groups, inputs, size, kernel, stride, dilation):
    p, rank = Problem(inputs + size[0]), len(size)
    x = p.activation(2, groups * inputs, *size)
    w = p.weight(groups * 40, inputs, *[kernel] * rank, axis=0)
    geometry = {"pad": kernel // 2 * dilation, "stride": stride, "dilation": dilation}
    geometry = {name: (n,) * rank for name, n in geometry.items()}
    y = layers.convolution(cast(x, FLOAT64), cast(w, FLOAT64), group=groups, **geometry)
    assert amx_products(p.work(y), target) == 1
    p.assert_exact(y, target)


def test_a_batch_of_transposed_operands_is_exact(target):
    p = Problem(1)
    w, x = p.weight(3, 40, 128, axis=1), p.activation(3, 128, 19)
    y = contract(cast(w, FLOAT64), (0, 1, 2), cast(x, FLOAT64), (0, 2, 3), (0, 1, 3))
    assert amx_products(p.work(y), target) == 1
    p.assert_exact(y, target)


def two_layers(n):
    """Its scales are powers of two, so floats are exact too."""
    x = rounded(n.input("batch", 24, "a", "b"), 2**-5, 120)
    w = rounded(n.weight(80, 24, 3, 3), 2**-5, 0, 1) * 2**-4
    x = layers.convolution(x, w, pad=(1, 1), stride=(1, 1), dilation=(1, 1), group=1)
    x = views.move_axis(rounded(x, 2**-5, -7, 1), 1, -1)
    return [tensordot(x, rounded(n.weight(80, 35), 2**-5, 0, 1))]


@pytest.mark.parametrize("seed", [0, 1], ids=["guard before", "guard after"])
def test_any_size_stays_between_guard_pages(target, seed, monkeypatch):
    monkeypatch.setattr("test_cpu_free_sizes.targets", lambda: [target])
    program = FreeProgram(two_layers, seed, {"batch": 1, "a": 9, "b": 9}, trains=False)
    assert amx_products(program.work, target) == 2
    for batch, a, b in [(0, 3, 3), (2, 3, 17), (3, 2, 65), *((1, 1, n) for n in range(1, 36))]:
        n, exact = built(two_layers, seed, sizes := {"batch": batch, "a": a, "b": b}, False)
        feeds = {x: normal(*x.shape) for x in exact.feeds}
        (found,) = program.run(list(feeds.values()), sizes)
        np.testing.assert_array_equal(found, *run_reference(feeds | n.weights, exact.results))


@pytest.mark.parametrize(
    "shape", [(1, 64, 32), (11, 64, 32), (32, 60, 32), (32, 4 * 17, 32), (32, 64, 31)], ids=str
)
def test_other_shapes_are_left_to_vnni(target, shape):
    p = Problem(0)
    assert amx_products(p.work(dense(p, *shape)), target) == 0


def test_it_can_be_switched_off(target, monkeypatch):
    monkeypatch.setenv("NNRT_SKIP_PASSES", "amx")
    p = Problem(0)
    assert amx_products(p.work(dense(p, 32, 64, 32)), target) == 0


@only_emulated
def test_linux_refuses_what_the_processor_lacks():
    assert not request_amx()


@pytest.mark.sampled
@only_emulated
@pytest.mark.parametrize("flaw", [None, "wrong sums", "a crash", "no Python"])
def test_a_failed_trial_leaves_products_to_vnni(target, flaw, monkeypatch, tmp_path):
    monkeypatch.setattr("nnrt.backends.cpu.amx.passes_trial", passes_trial.__wrapped__)
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)  # for a core dump
    if flaw == "wrong sums":
        monkeypatch.setenv("AMX_EMULATOR", "wrong")
    elif flaw == "a crash":
        stop = "import signal; signal.signal(signal.SIGILL, signal.SIG_DFL)"
        (tmp_path / "sitecustomize.py").write_text(stop)
        monkeypatch.syspath_prepend(tmp_path)
    elif flaw == "no Python":
        monkeypatch.setattr(sys, "executable", "uwsgi")
    p = Problem(0)
    assert amx_products(p.work(dense(p, 32, 64, 32)), target) == (0 if flaw else 1)


SESSION = """
import ctypes, json, os, sys
import numpy as np
import nnrt
from nnrt.backends.cpu import target

detected = target._detected_target
target._detected_target = lambda: detected()._replace(features=sys.argv[2])
executor = nnrt.load(sys.argv[1]).executor(ctx="cpu", threads=2)
x = {"x": np.random.default_rng(0).normal(size=(40, 128)).astype("f")}
y = executor.forward(x)["y"]
if not os.fork():
    os._exit(not np.array_equal(executor.forward(x)["y"], y))
counts = [ctypes.c_int.in_dll(ctypes.CDLL(None), n).value for n in ("requests", "multiplications")]
print(json.dumps([y.tolist(), os.wait()[1], *counts, "llvmlite.binding" in sys.modules]))
"""


@pytest.mark.slow
@only_emulated
def test_each_process_asks_for_permission_whatever_is_cached(library, tmp_path):
    builder, w = Builder(40), F.fixed_point_quantize(parameter("w", (128, 64), normal(128, 64)))
    builder.executor({"y": F.affine(F.fixed_point_quantize(data("x", (40, 128))), w)})
    builder.model().save(path := tmp_path / "model.nnp")
    results = []

    def session(**settings):
        command = [sys.executable, "-c", SESSION, path, with_amx(host_target()).features]
        env = os.environ | {"LD_PRELOAD": library, "NNRT_CACHE_DIR": str(tmp_path)} | settings
        y, status_of_fork, requests, multiplications, compiles = json.loads(
            subprocess.check_output(command, env=env)
        )
        results.append(y)
        assert status_of_fork == 0 and y == results[0]
        return {"asks": requests == 1, "uses": multiplications > 0, "compiles": compiles}

    assert session() == {"asks": True, "uses": True, "compiles": True}
    assert session() == {"asks": True, "uses": True, "compiles": False}
    assert session(AMX_EMULATOR="refuse") == {"asks": True, "uses": False, "compiles": True}
    assert session(NNRT_SKIP_PASSES="amx") == {"asks": False, "uses": False, "compiles": False}
