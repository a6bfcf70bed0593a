"""Machines on which something is missing, mismatched or unwilling."""

import sys
import tomllib
from pathlib import Path

import cuda.pathfinder
import fake_cupy
import numpy as np
import pytest
from descriptions import classifier, write
from fused_forms import kinds_run
from graphs import assert_close, normal, run_reference
from training_runs import run

from nnrt.backends.cuda.pipeline import Options
from nnrt.backends.cuda.program import CudaBackend
from nnrt.builder import Builder, data, layers
from nnrt.builder import functions as F
from nnrt.compiler.program import Computation
from nnrt.functions.activations import relu
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import placeholder
from nnrt.graph.windows import Slide

pytestmark = pytest.mark.usefixtures("fresh_gpu")


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))


@pytest.fixture
def layer(monkeypatch):
    """Runs a convolution, a bias and a ReLU on a machine where fused library calls are fastest."""
    times = {"fused": 1, "plain": 2, "kernel": 9}
    monkeypatch.setattr(fake_cupy.machine, "time_of", times.get)

    def compiled_and_checked(kernel, precision="tf32"):
        shapes = (2, 6, 6, 8), (kernel, kernel, 8, 16), (1, 1, 1, 16)
        feeds = {placeholder(shape): normal(*shape) for shape in shapes}
        x, weights, bias = feeds
        feeds[x][0] = np.nan
        y = relu(Convolve((Slide(6, kernel, 1, 1, kernel // 2, 6),) * 2, 1)(x, weights) + bias)
        program = CudaBackend(0, Options(True, precision)).compile(Computation(list(feeds), [y]))
        for _ in range(3):
            assert_close(program.run(list(feeds.values()))[0], run_reference(feeds, [y])[0])
        return program

    return compiled_and_checked


def engines_run(program):
    found = (program.frame.engine(call) for stage in program.frame.stages for call in stage)
    return [engine.name for engine in found if engine]


@pytest.mark.parametrize("kernel", [1, 3])
def test_the_fastest_way_is_taken(layer, kernel):
    assert kinds_run(layer(kernel))[-1].endswith("+ bias + relu")


@pytest.mark.parametrize("kernel", [1, 3])
def test_an_engine_that_cannot_be_captured_gives_way_to_the_next(layer, monkeypatch, kernel):
    refused = []

    def is_capturable(engine):
        refused[:] = refused or [engine]
        return engine not in refused

    monkeypatch.setattr(fake_cupy.machine, "is_capturable", is_capturable)
    assert kinds_run(layer(kernel))[-1].endswith("+ bias + relu") and refused


@pytest.mark.parametrize("kernel", [1, 3])
def test_with_no_engine_to_capture_a_generated_kernel_runs(layer, monkeypatch, kernel):
    monkeypatch.setattr(fake_cupy.machine, "is_capturable", lambda engine: False)
    assert not engines_run(layer(kernel))


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_fused_relu_that_passes_nan_on_is_not_used(layer, monkeypatch, kernel):
    monkeypatch.setattr(fake_cupy.machine, "relu_passes_nan", True)
    assert "relu" not in kinds_run(layer(kernel))[-1]


@pytest.mark.parametrize(
    ("precision", "layout", "other"),
    [("float32", "first", "last"), ("tf32", "last", "first"), ("half", "last", "first")],
)
def test_cudnn_gets_the_layout_that_its_precision_prefers(fresh_gpu, precision, layout, other):
    x = data("x", (-1, 8, 8, 8))
    for _ in range(2):
        x = F.max_pooling(F.relu(layers.convolution(x, 8, 3, padding=1)), kernel=(2, 2))
    (builder := Builder(2)).executor({"y": x})
    builder.save("convolutions.nnp")
    run(f"check convolutions.nnp --ctx cudnn --precision {precision}")
    assert fresh_gpu[f"channels {layout}"] and not fresh_gpu[f"channels {other}"]


def test_with_graphs_switched_off_nothing_is_captured(layer, fresh_gpu, monkeypatch):
    monkeypatch.setenv("NNRT_CUDA_GRAPHS", "0")
    assert engines_run(layer(3))
    run("profile model.nntxt --ctx cudnn --train")
    assert not fresh_gpu["captures"]


def test_another_device_opens_no_context_on_the_first(monkeypatch):
    monkeypatch.setattr(fake_cupy.machine, "devices", 3)
    monkeypatch.setattr(fake_cupy.machine, "contexts", set())
    monkeypatch.setattr(fake_cupy.thread, "device", None, raising=False)
    run("check model.nntxt --ctx cudnn:2")
    assert fake_cupy.machine.contexts == {2}


def test_the_callers_own_device_stays_current(monkeypatch):
    monkeypatch.setattr(fake_cupy.machine, "devices", 2)
    fake_cupy.set_device(1)
    run("infer model.nntxt --ctx cuda:0")
    assert fake_cupy.current() == 1


@pytest.mark.parametrize("library", ["NVRTC", "cuBLAS", "cuDNN"])
def test_libraries_of_two_cudas_are_refused(monkeypatch, library):
    monkeypatch.setitem(fake_cupy.machine.versions, library, 12)
    message = run("infer model.nntxt --ctx cudnn", status=1).stderr
    assert f"{library} is built for CUDA 12 and CuPy for CUDA 13" in message


def test_the_extras_ask_for_a_pathfinder_that_knows_cudnn():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for extra in ("cuda12", "cuda13"):
        assert "cuda-pathfinder>=1.7" in project["optional-dependencies"][extra]


@pytest.mark.filterwarnings("default::nnrt.NnrtWarning")
@pytest.mark.parametrize("trouble", ["no cuDNN", "an old pathfinder", "no pathfinder"])
def test_without_cudnn_the_cause_is_named_and_only_auto_goes_on(monkeypatch, trouble):
    def missing(name):
        raise cuda.pathfinder.DynamicLibNotFoundError(f"{name}: {trouble}")

    def unknown(name):
        raise cuda.pathfinder.DynamicLibUnknownError(f"{name}: {trouble}")

    cause = "cuda.pathfinder" if trouble == "no pathfinder" else trouble
    loader = missing if trouble == "no cuDNN" else unknown
    monkeypatch.setattr(cuda.pathfinder, "load_nvidia_dynamic_lib", loader)
    if trouble == "no pathfinder":
        monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    message = run("infer model.nntxt --ctx cudnn", status=1).stderr
    assert cause in message and "cuda-pathfinder 1.7" in message and "'.[cuda13]'" in message
    chosen = run("infer model.nntxt")
    assert "on cuda" in chosen.output and cause in chosen.stderr
