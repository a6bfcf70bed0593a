"""What a GPU would run. Planning needs neither a GPU nor CuPy."""

import importlib
import json
from pathlib import Path

import pytest
from benchmarks import as_description
from descriptions import classifier, write
from test_corpora import SHARED
from training_runs import run

MOST_CALLS = {
    ("infer", "resnet50"): 62,
    ("infer", "lstm"): 140,
    ("train", "resnet20"): 200,
    ("train", "transformer"): 200,
    ("train", "mobilenet_v2"): 480,
}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))


def planned(flags=""):
    return json.loads(run(f"profile model.nntxt --ctx cudnn --plan --json {flags}").stdout)


def test_a_plan_has_each_calls_functions_and_bytes():
    product, softmax = planned("-b 64")["calls"]
    assert [[each["type"] for each in call["functions"]] for call in (product, softmax)] == [
        ["Affine"],
        ["Softmax"],
    ]
    assert product["nbytes"] == 4 * (64 * 4 + 4 * 3 + 3 + 64 * 3) and product["seconds"] is None
    assert softmax["nbytes"] == pytest.approx(4 * 2 * 64 * 3, abs=16)
    assert "2 calls on cudnn" in run("profile model.nntxt --ctx cudnn --plan").stdout


def test_a_plan_takes_a_precision_and_needs_a_gpu_context():
    assert planned("--precision half --train")["ctx"] == "cudnn:half"
    assert "--ctx cudnn" in run("profile model.nntxt --plan", status=2).stderr


@pytest.mark.sampled
@pytest.mark.skipif(not (SHARED / "bench").is_dir(), reason=f"no benchmarks in {SHARED}")
@pytest.mark.filterwarnings("ignore:.*no trained weights:nnrt.NnrtWarning")
@pytest.mark.parametrize(("mode", "name"), MOST_CALLS)
def test_the_benchmark_networks_take_few_calls(monkeypatch, mode, name):
    monkeypatch.syspath_prepend(SHARED / "bench")
    net, zoo = map(importlib.import_module, ("net", "zoo"))
    work = next(work for work in getattr(zoo, mode.upper()) if work.network.__name__ == name)
    write(Path("model.nntxt"), as_description(net, work))
    assert len(planned("--train" * (mode == "train"))["calls"]) <= MOST_CALLS[mode, name]
