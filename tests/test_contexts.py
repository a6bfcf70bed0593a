"""Choosing a context and a precision, `nnrt check` and `nnrt devices`, with no GPU package."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, softmax, write
from graphs import assert_close, normal
from training_runs import run

import nnrt
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cuda import libraries
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.backends.program import Computation
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.passes.rewriting import rewrite

X = normal(4, 4)


@pytest.fixture(autouse=True)
def _in_a_project_with_no_gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(libraries, "has_driver", lambda: False)
    write(Path("model.nntxt"), classifier(trained=True))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ctx cuda", "context 'cuda': no NVIDIA driver was found; install one"),
        ("--ctx cudnn:1", "context 'cudnn:1': no NVIDIA driver"),
        ("--ctx cuda:-1", "choose cpu, numpy, cuda[:N], cudnn[:N] or auto"),
        ("--ctx cpu:0", "context 'cpu:0' is not available"),
        ("--precision half", "precision half needs the cuda or cudnn context"),
        ("--ctx numpy --precision tf32", "tf32 needs the cuda or cudnn context"),
        ("--ctx numpy:half --precision float32", "contradicts"),
    ],
)
def test_refusals(flags, message):
    assert message in run(f"infer model.nntxt {flags}", status=1).stderr


def test_a_driver_without_cupy(monkeypatch):
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    message = run("infer model.nntxt --ctx cuda", status=1).stderr
    assert "CuPy is not installed" in message and "pip install '.[cuda13]'" in message
    assert "on cpu" in run("infer model.nntxt").output


def test_devices():
    listed = json.loads(run("devices --json").stdout)
    works = {each["name"]: each["works"] for each in listed["contexts"]}
    assert works == {"cpu": True, "numpy": True, "cuda": False, "cudnn": False}
    assert listed["auto"] == "cpu"
    assert "pip install" in run("devices").stdout


def test_auto_imports_nothing_of_a_gpu_that_is_not_there():
    script = (
        "import sys, nnrt, nnrt.backends.cuda.libraries as found\n"
        "found.has_driver = lambda: False\n"
        "nnrt.load('model.nntxt').executor(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cupy", "nnrt.backends.cuda.device"}.intersection(modules)


def test_a_files_context_is_only_a_hint(tmp_path):
    message = classifier(trained=True)
    message.global_config.default_context.backends.append("cudnn:half")
    assert load(tmp_path, message).executor().ctx == "cpu"


def test_a_new_batch_size_sees_changed_parameters(ctx):
    model = nnrt.load("model.nntxt")
    executor = model.executor(ctx=ctx)
    executor.forward({"x": X})
    model.parameters["W"] = w = normal(4, 3)
    expected = softmax(X[:3] @ w + model.parameters["b"])
    assert_close(executor.forward({"x": X[:3]})["y"], expected)


def test_numpy_emulates_half():
    model = nnrt.load("model.nntxt")
    x, w = (array.astype("f2").astype("f4") for array in (X, model.parameters["W"]))
    expected = softmax((x @ w).astype("f2") + model.parameters["b"])
    half, single = (model.executor(ctx=c).forward({"x": X})["y"] for c in ("numpy:half", "numpy"))
    assert_close(half, expected, 1e-6)
    assert np.abs(half - single).max() > 1e-5


def write_layers():
    functions = [
        function("Affine", "x W", "a", base_axis=1),
        function("Sin", "a", "b", "wave"),
        function("Affine", "b W", "y", base_axis=1),
    ]
    layers = network(functions, {"x": (-1, 4)}, {"W": (4, 4)})
    write(Path("model.nntxt"), description(layers, values={"W": X}))


@pytest.mark.parametrize("ctx", ["cpu", "numpy:half"])
def test_check_agrees(ctx):
    write_layers()
    result = json.loads(run(f"check model.nntxt --ctx {ctx} --json").stdout)
    assert [result[way]["arrays"] for way in ("forward", "backward")] == [1, 2]
    assert result["forward"]["agrees"] and result["backward"]["agrees"]


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ("sin", "forward, first in function 'wave' (Sin): its output 'b'"),
        ("cos", "backward, first in function 'wave' (Sin): the gradient of 'a'"),
    ],
)
def test_check_names_the_first_function_that_differs(monkeypatch, broken, message):
    def rule(node, inputs):
        if isinstance(node.op, Elementwise) and node.op.name == broken:
            return node.op(*inputs) * 1.5
        return None

    def faulty(self, work):
        return NumpyProgram(
            Computation(work.feeds, rewrite(work.graph(), rule).outputs, work.stored)
        )

    write_layers()
    monkeypatch.setattr(CpuBackend, "compile", faulty)
    assert message in run("check model.nntxt --ctx cpu", status=1).stderr
