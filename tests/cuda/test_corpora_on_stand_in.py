"""The corpora and the benchmark networks: compiled by NVRTC, and run on the stand-in device."""

import importlib.util
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import host_kernels
import numpy as np
import pytest
from benchmarks import as_description
from descriptions import load

from nnrt.backends.cuda import frame, program
from nnrt.backends.cuda.device import compile_cubin
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.compiler.program import SymbolicBackend
from nnrt.graph.convolution import Convolutional
from nnrt.graph.evaluation import evaluate
from nnrt.graph.substitution import at_sizes

HERE = Path(__file__).parent
SHARED = Path(os.environ.get("NNRT_SHARED") or HERE.parents[2] / "shared")
pytestmark = [
    pytest.mark.skipif(not (SHARED / "conformance").is_dir(), reason=f"no corpora in {SHARED}"),
    pytest.mark.filterwarnings("ignore:.*TopKData:nnrt.NnrtWarning"),
]


def corpus(name):
    spec = importlib.util.spec_from_file_location(name, SHARED / "conformance" / f"{name}.py")
    runner = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    return runner


def failures(runner, runs, workers=1):
    def attempt(run):
        try:
            runner.check(*run)
        except Exception as error:
            return f"{run[0]} on {run[1]}: {error!r}"

    with ThreadPoolExecutor(workers) as pool:
        return [failure for failure in pool.map(attempt, runs) if failure]


class Nvrtc:
    """It compiles in other processes, which take the cores that the tests leave idle."""

    def __init__(self, pool):
        self._pool, self._runs = pool, {}

    def start(self, label, sources, architecture):
        batches = host_kernels.batches([sources[name] for name in sorted(sources)])
        self._runs[label] = [
            self._pool.submit(compile_cubin, "".join(batch), architecture) for batch in batches
        ]

    def check(self, label):
        runs = self._runs[label]
        assert runs and all(run.result().startswith(b"\x7fELF") for run in runs)


@pytest.fixture(scope="module")
def nvrtc():
    pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    yield Nvrtc(pool)
    pool.shutdown(cancel_futures=True)


class AtAnySize:
    """On `numpy`, which takes only numbers."""

    def __init__(self, work):
        self._work = work

    def run(self, feeds, *sizes):
        work = self._work
        graph = at_sizes(work.graph(), dict(zip(work.symbols, sizes, strict=True)))
        assert not work.updates
        return evaluate(graph, [*feeds, *work.stored.values()])

    def refresh(self):
        """It reads the stored arrays in each call."""


@pytest.fixture(scope="module")
def planned(nvrtc):
    """The function corpus's kernels, so that few compiler runs build them all, and its runs."""
    functions, sources, runs = corpus("functions"), {}, []

    class Collector(NumpyBackend, SymbolicBackend):
        def __init__(self, index, options):
            super().__init__()

        def compile(self, computation):
            nodes = computation.graph().nodes
            convolves = any(isinstance(node.op, Convolutional) for node in nodes)
            for ctx in ("cuda", "cudnn") if convolves else ("cuda",):
                sources.update(make_plan(computation, Options(ctx == "cudnn")).sources)
                contexts.add(ctx)
            return AtAnySize(computation) if computation.symbols else super().compile(computation)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "CudaBackend", Collector)
        for case in functions.iter_cases():
            contexts = {"cuda"}
            functions.check(case, "cuda")
            runs += [(case, ctx) for ctx in sorted(contexts)]
    nvrtc.start("functions", sources, "80")
    return functions, sources, runs


def test_the_function_corpus_passes_with_no_step_on_the_host(planned, gpu, monkeypatch):
    functions, sources, runs = planned
    monkeypatch.setattr(frame, "_run_on_host", mock.Mock(side_effect=AssertionError("a host step")))
    host_kernels.build("".join(sources.values()))
    assert not failures(functions, runs)
    assert gpu["kernel launches"] and gpu["f4 products"] and gpu["convolutions"]


def test_the_training_corpus_passes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(HERE / "startup"), str(HERE)]))
    training = corpus("training")
    assert not failures(training, [(case, "cudnn") for case in training.iter_cases()], workers=2)


class _PlannedError(Exception):
    pass


@pytest.mark.filterwarnings("ignore:.*no trained weights:nnrt.NnrtWarning")
def test_nvrtc_compiles_the_benchmarks_and_none_stops_for_the_host(nvrtc, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "bench")
    net, zoo, sources = *map(importlib.import_module, ("net", "zoo")), {}

    def plan_only(self, computation):
        for cudnn in (False, True):
            plan = make_plan(computation, Options(cudnn))
            sources.update(plan.sources)
            assert not plan.host_operations
        raise _PlannedError

    monkeypatch.setattr(NumpyBackend, "compile", plan_only)
    for work in (*zoo.INFER, *zoo.TRAIN):
        model = load(tmp_path, as_description(net, work))
        run = (
            model.trainer(ctx="numpy").step if work.solver else model.executor(ctx="numpy").forward
        )
        shapes = model.executor(ctx="numpy").inputs
        with pytest.raises(_PlannedError):
            run({name: np.zeros(shape) for name, shape in shapes.items()})
    nvrtc.start("benchmarks", sources, "90")
    nvrtc.check("benchmarks")


def test_nvrtc_compiles_the_function_corpus(planned, nvrtc):
    nvrtc.check("functions")
