"""Choosing a context and a precision, `nnrt check` and `nnrt devices`, with no GPU package."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, softmax, write
from graphs import assert_close, normal
from training_runs import assert_same_bits, run, write_rows

import nnrt
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cuda import libraries
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.program import Computation
from nnrt.graph.elementwise import Elementwise
from nnrt.training import loss_scale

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


BATCH = {"x": X, "y": np.array([[0], [2], [1], [2]])}


def change_in_one_step(model, ctx, batch):
    before = model.parameters["W"]
    model.trainer(ctx=ctx).step(batch)
    return model.parameters["W"] - before


def test_loss_scaling_keeps_gradients_that_float16_would_lose(tmp_path, monkeypatch):
    message = classifier(trained=True, lr=1e7)
    fit = message.network[1]
    fit.function.append(function("MulScalar", "loss", "faint", val=1e-7))
    fit.variable.add(name="faint", type="Buffer")
    message.optimizer[0].loss_variable[0].variable_name = "faint"
    exact, scaled = (
        change_in_one_step(load(tmp_path, message), ctx, BATCH) for ctx in ("numpy", "numpy:half")
    )
    assert_close(scaled, exact, 5e-3)
    monkeypatch.setattr(loss_scale, "FIRST_SCALE", 1)
    assert not change_in_one_step(load(tmp_path, message), "numpy:half", BATCH).any()


def test_an_overflow_skips_the_step_and_halves_the_scale_which_grows_again(tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST_SCALE", 2.0**20)
    monkeypatch.setattr(loss_scale, "STEPS_TO_GROW", 2)
    message = classifier(trained=True, solver="Adam", alpha=1e-3, beta1=0.9, beta2=0.99, eps=1e-8)
    model = load(tmp_path, message)
    trainer, changes, scales = model.trainer(ctx="numpy:half"), [], []
    for _ in range(10):
        before = model.parameters["W"]
        assert np.isfinite(trainer.step(BATCH))
        changes.append(model.parameters["W"] - before)
        scales.append(float(model._data.buffers["loss scale of optimizer optimizer", ()]))
    skipped = [change.any() for change in changes].index(True)
    assert skipped and scales[:skipped] == [2.0 ** (19 - i) for i in range(skipped)]
    assert scales[skipped : skipped + 2] == [scales[skipped - 1], 2 * scales[skipped - 1]]
    # Adam's first step has the size of its rate only if the skipped ones were not counted.
    assert_close(np.abs(changes[skipped]), np.full((4, 3), 1e-3), 1e-2)


def test_a_half_run_resumes_with_its_scale(monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST_SCALE", 2.0**20)
    write_rows(normal(12, 4), np.arange(12) % 3)
    train = "train model.nntxt --seed 1 --ctx numpy --precision half"
    assert "numpy:half" in run(f"{train} -o whole --epochs 4").output
    run(f"{train} -o parts --epochs 2")
    run(f"{train} -o parts --epochs 4 --resume")
    assert_same_bits("whole/results_current_4.nnp", "parts/results_current_4.nnp")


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
