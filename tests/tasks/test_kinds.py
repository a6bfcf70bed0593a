"""How `nnrt forward` finds what each output is, and what it does where nothing shows that."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from judged import evaluated, given, judged, learned, model_of, write_data
from PIL import Image
from test_forward import run

import nnrt
from nnrt.builder import functions as F
from nnrt.builder import layers, noise, parameter

RANDOM = np.random.default_rng(0)
TABLE = {"x": RANDOM.normal(size=(4, 3))}
PICTURES = {"x": RANDOM.integers(0, 256, (4, 4, 4), np.uint8)}
MASKS = RANDOM.integers(0, 2, (4, 4, 4), np.uint8)
MARKED = {"y": [0, 1, 1, 0]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(size):
    return layers.dense(given(3), size)


def planes(count):
    return layers.convolution(given(1, 4, 4), count, 1)


def trained(output, loss, target="y"):
    return model_of(output, loss(output, given(*output.shape[1:], name=target)))


def autoencoder(loss):
    output = layers.dense(layers.dense(x := given(3), 2), 3)
    return model_of(output, loss(output, x))


def standardized(x):
    return (x - parameter("mean", (1, 1))) * parameter("scale", (1, 1))


def error_of_an_autoencoder():
    x = standardized(given(3))
    return model_of({"error": F.mean((x - learned(x)) ** 2, axes=[1], keep_dims=True)})


def gan(source):
    fake = F.sigmoid(layers.dense(source, 16).reshape(-1, 1, 4, 4))
    verdict = F.sigmoid(layers.dense(fake, 1))
    return model_of(fake, F.binary_cross_entropy(verdict, verdict * 0 + 1))


def by_hand(predicted, true):
    return (predicted - true) ** 2


CASES = {
    "a squared error": ("regression", lambda: trained(dense(1), F.squared_error), TABLE | MARKED),
    "a loss by hand": ("regression", lambda: trained(dense(1), by_hand), TABLE | MARKED),
    "standardized labels": (
        "regression",
        lambda: trained(dense(1), lambda p, y: F.huber_loss(p, standardized(y))),
        TABLE | MARKED,
    ),
    "a count of boxes": (
        "regression",
        lambda: model_of(dense(1)),
        TABLE | {"y:boxes": [3, 4, 7, 0]},
    ),
    "fractions": ("regression", lambda: model_of(dense(3)), TABLE | {"y": TABLE["x"]}),
    "counts": ("regression", lambda: model_of(dense(1)), TABLE | {"y": [3, 40, 7, 0]}),
    "a flow field": (
        "regression",
        lambda: model_of(planes(2)),
        PICTURES | {"y": RANDOM.normal(size=(4, 2, 4, 4))},
    ),
    "one value and two classes": (None, lambda: model_of(dense(1)), TABLE | MARKED),
    "names of classes": (None, lambda: model_of(dense(1)), TABLE | {"y:n;a;b;c": [0, 1, 2, 2]}),
    "the number of a class": (
        None,
        lambda: model_of(F.max(dense(4), axes=[1], keep_dims=True, only_index=True)),
        TABLE | {"y": [0, 1, 2, 3]},
    ),
    "features": (None, lambda: model_of(dense(5)), TABLE),
    "labels past the classes": (None, lambda: model_of(dense(5)), TABLE | {"y": [0, 1, 9, 2]}),
    "class numbers": ("classification", lambda: model_of(dense(5)), TABLE | MARKED),
    "one-hot labels": ("classification", lambda: model_of(dense(4)), TABLE | {"y": np.eye(4)}),
    "a sigmoid by hand": (
        "binary",
        lambda: trained(F.sigmoid(dense(1)), lambda p, y: -y * F.log(p)),
        TABLE | MARKED,
    ),
    "an input as the target": ("anomaly", lambda: autoencoder(F.squared_error), TABLE | MARKED),
    "an autoencoder's loss by hand": ("anomaly", lambda: autoencoder(by_hand), TABLE | MARKED),
    "an autoencoder's error": ("anomaly", error_of_an_autoencoder, TABLE | MARKED),
    "perhaps an autoencoder": (None, lambda: model_of(dense(3)), TABLE | MARKED),
    "masks": ("segmentation", lambda: model_of(planes(3)), PICTURES | {"y": MASKS}),
    "white masks": (
        "segmentation",
        lambda: model_of(F.sigmoid(planes(1))),
        PICTURES | {"y": MASKS * 255},
    ),
    "a mask's logits": (
        "segmentation",
        lambda: trained(planes(1), F.sigmoid_cross_entropy),
        PICTURES | {"y": MASKS * 255},
    ),
    "grey pictures": (None, lambda: model_of(F.sigmoid(planes(1))), PICTURES | {"y": MASKS + 99}),
    "noise": ("generator", lambda: gan(noise((-1, 2))), TABLE | MARKED),
    "noise and a condition": (
        "generator",
        lambda: gan(F.concatenate(noise((-1, 2)), given(1, name="y"), axis=1)),
        MARKED,
    ),
    "noise from the dataset": (None, lambda: gan(given(3)), TABLE | MARKED),
    "noise on a classifier's input": (
        "classification",
        lambda: model_of(F.softmax(given(3) + noise((-1, 3)))),
        TABLE | MARKED,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_kind_follows_from_the_model_and_the_labels(case):
    kind, make, columns = CASES[case]
    result = evaluated(make(), columns)
    assert [each.kind for each in result.judgements] == [kind] * bool(kind)
    assert any("`kind='regression'`" in note for note in result.notes) == (kind is None)
    assert bool(result.outputs) == (kind in ("classification", "binary", "segmentation"))
    assert bool(list(Path("out").rglob("classes_*"))) == (kind == "segmentation")


@pytest.mark.parametrize(
    ("case", "kind", "measure"),
    [
        ("one value and two classes", "regression", "rmse"),
        ("one value and two classes", "binary", "auc"),
        ("one value and two classes", "anomaly", "auc"),
        ("perhaps an autoencoder", "anomaly", "auc"),
        ("perhaps an autoencoder", "classification", "accuracy"),
        ("grey pictures", "regression", "rmse"),
        ("grey pictures", "segmentation", "mean_iou"),
        ("noise from the dataset", "generator", "samples"),
    ],
)
def test_a_stated_kind_settles_it(case, kind, measure):
    _, make, columns = CASES[case]
    found = judged(make(), columns, kind=kind)
    assert found.kind == kind and np.isfinite(found.measures[measure])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "detection"}, r"to have the shape \(boxes, 5 \+ classes\); found shape \(5,\)"),
        ({"kind": "segmentation"}, "to have the shape"),
        ({"kind": "anomaly"}, "to have one score"),
        ({"kind": "regression"}, r"expected labels of shape \(5,\) .* found shape \(1,\) in 'y'"),
        ({"kind": "binary"}, "a label of 0 or 1 for each of its 5 scores"),
        ({"kind": "ranking"}, "`kind` must be one of"),
        ({"kind": {"z": "binary"}}, "there is no output 'z'"),
        ({"normal": 0}, "`normal` is for an anomaly detector"),
        ({"table": "Report.html"}, "the run writes its own report.html"),
    ],
)
def test_what_cannot_be_is_refused(options, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        evaluated(model_of(dense(5)), TABLE | MARKED, **options)
    assert not Path("out").exists()


def test_a_regression_without_labels_says_what_it_needs():
    result = evaluated(trained(dense(1), F.squared_error), TABLE)
    assert not result.judgements and "in the column 'y', found no such column" in result.notes[1]


def test_labels_that_are_also_an_input():
    scores, y = F.softmax(planes(3), axis=1), given(1, 4, 4, name="y")
    model = model_of({"y'": scores, "sum": F.sum(y, axes=[2, 3])})
    found = judged(model, PICTURES | {"y": MASKS})
    assert [part["labelled"] for part in found.parts] == [*np.bincount(MASKS.ravel()), 0]


def test_a_folder_of_good_and_bad_pictures():
    for name, level in (("bad", 200), ("good", 10)):
        Path("photos", name).mkdir(parents=True)
        Image.new("L", (4, 4), level).save(f"photos/{name}/0.png")
    result = nnrt.evaluate(model_of({"x'": given(1, 4, 4) * 0}), "photos", "out", ctx="numpy")
    assert result.judgements[0].measures["auc"] == 1


def test_the_command_names_its_flags_and_judges_each_output():
    model_of({"y'": F.softmax(dense(3)), "size'": dense(1)}).save("model.nnp")
    write_data(TABLE | MARKED | {"size": [0, 1, 1, 1]})
    command = ["forward", "model.nnp", "-d", "data.csv", "-o", "out", "--ctx", "numpy"]
    quoted = '"size\'=regression"' if os.name == "nt" else """'size'"'"'=regression'"""
    assert f"--kind {quoted}" in run(*command).stderr
    assert "name one" in run(*command, "--kind", "regression", status=2).stderr
    command += ["--kind", "size'=regression"]
    assert "size': MAE " in run(*command).stdout
    result = json.loads(run(*command, "--json").stdout)
    assert [x["output"] for x in result["outputs"]] == ["y'"]
    assert [(x["kind"], *x["measures"]) for x in result["judgements"]] == [
        ("classification", "accuracy"),
        ("regression", "mae", "rmse", "r2"),
    ]
    assert "is needed for the inputs 'x'" in run(*command[:2], "-o", "out", status=2).stderr


def test_quantizing_reads_no_labels_that_it_does_not_score():
    write_data(TABLE | {"y": ["fine", "broken", "fine", "fine"]})
    result = nnrt.quantize(model_of({"x'": dense(3)}), "small.nnp", "data.csv", ctx="numpy")
    assert result.outputs[0].agreement is None


@pytest.mark.parametrize("ending", [lambda: F.sigmoid(dense(1)), lambda: F.softmax(dense(2))])
def test_labels_of_minus_one_and_one_are_not_judged_by_half(ending):
    result = evaluated(model_of(ending()), TABLE | {"y": [-1, 1, 1, -1]})
    assert not result.judgements and any("write 0 in place of -1" in x for x in result.notes)
    assert judged(model_of(ending()), TABLE | {"y": [-1, 1, 1, 0]}).score.total == 3
