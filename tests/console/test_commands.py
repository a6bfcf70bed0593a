import csv
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from nnrt_cli.main import main
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "models" / "pictures.sdcproj"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.sdcproj").write_bytes(EXAMPLE.read_bytes())

    def command(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return command


def test_from_pictures_to_a_prediction(run):
    random = np.random.default_rng(0)
    for label in range(4):
        Path(f"photos/{label}").mkdir(parents=True)
        for index in range(10):
            pixels = random.integers(0, 60, (28, 28), np.uint8)
            pixels[7 * label : 7 * label + 7] += 180
            Image.fromarray(pixels).save(f"photos/{label}/{index}.png")
    run("dataset photos -o data --model p.sdcproj")
    run("train p.sdcproj -o results --ctx numpy --epochs 6")
    trained = "p.sdcproj -p results/results.nnp --ctx numpy"
    run(f"forward {trained} -d data/valid.csv -o out")
    with Path("out/output_result.csv").open(encoding="utf-8-sig") as file:
        _, *rows = csv.reader(file)
    assert rows and all(np.array(row[2:6], float).argmax() == int(row[1]) for row in rows)
    run(f"infer {trained} photos/2/0.png -o y.npz")
    assert np.load("y.npz")["y'"].argmax() == 2
    run("export p.sdcproj model.onnx -p results/results.nnp")
    run("infer model.onnx photos/2/0.png --ctx numpy -o z.npz")
    np.testing.assert_allclose(np.load("z.npz")["y'"], np.load("y.npz")["y'"], atol=1e-5)


def test_a_project_is_shown_and_converted(run):
    assert "Executor 'Executor' on network 'MainRuntime'" in run("info p.sdcproj")
    run("draw p.sdcproj -o p.dot")
    assert "MaxPooling" in Path("p.dot").read_text()
    run("convert p.sdcproj p.nntxt")
    assert 'name: "MainRuntime"' in Path("p.nntxt").read_text()
