"""What `make check-gpu` runs. It needs a GPU, and fails without one."""

import json
import subprocess
import sys
from pathlib import Path

import graphs
import pytest
import test_cpu_kernels
from test_corpora import SHARED, test_function, test_whole_file  # noqa: F401
from test_fused_forms import *  # noqa: F403
from test_primitives_on_stand_in import (  # noqa: F401
    agree,
    test_bad_boxes_are_refused,
    test_boxes,
    test_choices,
    test_draws,
    test_fourier_transforms,
    test_indices_are_checked_inside_loops,
    test_integer_remainders_and_sums,
    test_linear_algebra,
    test_sorts_and_running_sums_of_any_length,
    test_suppression,
)

from nnrt.backends.cuda.pipeline import Options
from nnrt.backends.cuda.program import CudaBackend

LENET = Path(__file__).parents[2] / "models" / "lenet.py"


@pytest.fixture(params=["cuda", "cudnn"])
def ctx(request):
    return request.param


@pytest.fixture
def gpu():
    """The real one, in place of the stand-in."""


@pytest.fixture
def compiled_by_nvrtc():
    """Here every kernel is."""


@pytest.fixture(autouse=True, scope="session")
def _private_kernel_cache():
    """All workers share the one that the check has made."""


@pytest.fixture
def sources():
    return {}


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["convolutions", "contractions", "pooling", "random_graphs"])
def test_seeded_graphs(monkeypatch, ctx, name, seed):
    def run(work, arrays, **_):
        program = CudaBackend(0, Options(ctx == "cudnn")).compile(work)
        program.run(arrays)
        return program.run(arrays)

    monkeypatch.setattr(graphs, "run_guarded", run)
    getattr(test_cpu_kernels, f"test_{name}")(seed)


def test_the_corpora_are_here():
    assert (SHARED / "conformance").is_dir(), "run `make gpu-kit`"


@pytest.mark.parametrize("precision", ["float32", "tf32", "half"])
def test_lenet_learns(tmp_path, ctx, precision):
    python(LENET, tmp_path)
    flags, out = ["--ctx", ctx, "--precision", precision], tmp_path / "out"
    python("-m", "nnrt", "train", tmp_path / "lenet.nnp", "-o", out, *flags)
    report = (out / "monitoring_report.yml").read_text().splitlines()
    errors = [float(line.split(":")[1]) for line in report if "valid_error" in line]
    assert errors[-1] < 0.1
    compared = json.loads(python("-m", "nnrt", "check", out / "results.nnp", "--json", *flags))
    assert compared["forward"]["agrees"] and compared["backward"]["agrees"]
