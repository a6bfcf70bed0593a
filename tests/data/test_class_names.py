"""A class goes by its name, wherever it stands in a header, a cell or a folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, write
from PIL import Image
from training_runs import LABELS, X, assert_same_bits, run

from nnrt.data.class_names import names_for_outputs

NAMES = ["cat", "dog", "bird"]


@pytest.fixture(autouse=True)
def _with_a_trained_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("m.nntxt"), classifier((1, 2, 2)))
    write_table("data.csv", NAMES)
    run("train m.nntxt -o first --epochs 30 --lr 1 --ctx numpy")


def write_table(path, header, as_names=False, labels=LABELS, names=NAMES):
    cells = [names[label] if as_names else header.index(names[label]) for label in labels]
    rows = (",".join(map(str, [*row, cell])) for row, cell in zip(X, cells, strict=True))
    heading = ";".join(["y:label", *header])
    Path(path).write_text("\n".join([f"x__0,x__1,x__2,x__3,{heading}", *rows]))


def judged(data, model="first/results.nnp"):
    result = run(f"forward {model} -d {data} -o out --json --ctx numpy")
    (report,) = json.loads(result.stdout)["outputs"]
    return [each["name"] for each in report["classes"]], report["confusion_matrix"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("header", "as_names"), [(NAMES[::-1], False), (NAMES[::-1], True), ([], True)]
)
def test_the_order_and_the_spelling_of_labels_change_nothing(header, as_names):
    write_table("other.csv", header, as_names)
    assert (
        judged("other.csv") == judged("data.csv") == (NAMES, np.diag(np.bincount(LABELS)).tolist())
    )
    for name in ("data", "other"):
        run(f"train first/results.nnp --data {name}.csv -o {name} --epochs 2 --ctx numpy")
    assert_same_bits("data/results.nnp", "other/results.nnp")
    assert judged("data.csv", "other/results.nnp")[0] == NAMES


def test_validation_data_are_numbered_as_the_training_data():
    write_table("other.csv", NAMES[::-1])
    line = "train first/results.nnp --data data.csv --valid other.csv --epochs 1 --ctx numpy"
    (epoch,) = json.loads(run(f"{line} --json").stdout)["epochs"]
    assert epoch["values"]["valid_error"] == 0


def test_some_of_the_classes_keep_their_outputs():
    write_table("few.csv", ["bird", "dog"], labels=np.maximum(LABELS, 1))
    run("train first/results.nnp --data few.csv -o few --epochs 1 --ctx numpy")
    names, matrix = judged("few.csv", "few/results.nnp")
    assert names == NAMES and np.sum(matrix, 1).tolist()[2] == (LABELS == 2).sum()


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("forward first/results.nnp -d other.csv -o out", "--labels"),
        ("train first/results.nnp --data other.csv", "--classes 3"),
        ("train first/results.nnp --data data.csv --valid other.csv", "only classes of the"),
    ],
)
def test_a_class_that_the_model_lacks_is_refused(line, cure):
    write_table("other.csv", names := ["cat", "dog", "fox"], names=names)
    refusal = run(f"{line} --ctx numpy", status=1).stderr
    assert "'fox'" in refusal and cure in refusal


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("names", "count", "outputs"),
    [
        ("cat dog", 3, "cat dog 2"),
        ("3 01", 4, "0 01 2 3"),
        ("1 2 10", 3, "1 2 10"),
        ("0 4 other", 5, "0 other 2 3 4"),
    ],
)
def test_unnamed_outputs_go_by_their_numbers(names, count, outputs):
    assert names_for_outputs(names.split(), count) == outputs.split()


def test_folders_are_matched_by_name():
    for name, count in (("Bird", 1), ("cat", 2)):
        Path("photos", name).mkdir(parents=True)
        for number in range(count):
            Image.new("L", (2, 2), number).save(f"photos/{name}/{number}.png")
    assert np.sum(judged("photos")[1], 1).tolist() == [2, 0, 1]
