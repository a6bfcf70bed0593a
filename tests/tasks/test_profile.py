"""`nnrt profile`, and the switch that dumps each pass."""

import json

import pytest
from click.testing import CliRunner
from descriptions import classifier, load, write
from graphs import normal
from nnrt_cli.main import main


@pytest.fixture
def model(tmp_path):
    return str(write(tmp_path / "m.nntxt", classifier((300,), classes=20, trained=True)))


@pytest.mark.slow
def test_a_profile_speaks_in_the_files_names(tmp_path, model):
    trace = tmp_path / "trace.json"
    result = CliRunner().invoke(
        main, ["profile", model, "-b", "8", "--json", "--trace", str(trace)]
    )
    steps = json.loads(result.stdout)["steps"]
    (product,) = (step for step in steps if step["kind"] == "product")
    assert product["functions"] == [{"name": "dense", "type": "Affine"}]
    assert product["flops"] == 8 * 20 * (2 * 300 + 1)
    assert len(json.loads(trace.read_text())["traceEvents"]) == len(steps)


def test_a_training_profile_shows_what_ran_in_numpy(model):
    result = CliRunner().invoke(main, ["profile", model, "--train"])
    assert "1 step in NumPy" in result.stdout
    assert result.stdout.rstrip().endswith("SoftmaxCrossEntropy")


def test_dumping(tmp_path, monkeypatch):
    monkeypatch.setenv("NNRT_DUMP", str(folder := tmp_path / "dump"))
    load(tmp_path, classifier(trained=True)).executor(ctx="cpu").forward({"x": normal(4, 4)})
    texts = {path.name.partition("-")[2]: path.read_text() for path in sorted(folder.iterdir())}
    assert "Contract" in texts["given.txt"]
    assert "TiledProduct" in texts["products.txt"]
    assert "function 'dense' (Affine)" in texts["products.txt"]
    assert {"kernels.ll", "kernels.s"} <= set(texts)
