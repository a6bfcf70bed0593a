"""The measures of `nnrt forward`, against scikit-learn and pycocotools."""

import csv
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from judged import evaluated, given, judged, learned, model_of
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

import nnrt
from nnrt.builder import functions as F
from nnrt.builder import parameter
from nnrt.tasks.evaluation import boxes
from nnrt.tasks.evaluation.ranking import Ranking


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def regression_measures(true, predicted):
    true, predicted = np.float64(true), np.float64(predicted)
    return {
        "mae": metrics.mean_absolute_error(true, predicted),
        "rmse": metrics.root_mean_squared_error(true, predicted),
        "r2": metrics.r2_score(true, predicted),
    }


def ranking_measures(labels, scores):
    false, true, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False)
    best = 1 + np.argmax(np.round(true - false, 12)[1:])
    return {
        "auc": metrics.roc_auc_score(labels, scores),
        "average_precision": metrics.average_precision_score(labels, scores),
        "best_threshold": thresholds[best],
        "true_positive_rate": true[best],
        "false_positive_rate": false[best],
    }


def assert_has(found, expected, rel=1e-9):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=rel)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("targets", [1, 5])
def test_regression(random, targets, offset):
    true = np.float32(random.normal(offset, 1, (40, targets)) + np.arange(40)[:, None] / 9)
    predicted = np.float32(true + random.normal(size=true.shape) * np.arange(1, targets + 1))
    found = judged(model_of(given(targets) * 1), {"x": predicted, "y": true})
    assert_has(found.measures, regression_measures(true, predicted))
    for part in found.parts:
        assert_has(part, regression_measures(*(x[:, part["number"]] for x in (true, predicted))))
    assert len(found.parts) == targets * (targets > 1)


def test_pictures_that_a_regression_should_give_are_scaled_as_in_training(random):
    noisy, clean = random.integers(0, 256, (2, 9, 4, 4, 3), np.uint8)
    output = learned(given(3, 4, 4))
    model = model_of(output, F.squared_error(output, given(3, 4, 4, name="y")))
    found = judged(model, {"x": noisy, "y": clean})
    assert_has(found.measures, regression_measures(clean.ravel() / 255, noisy.ravel() / 255), 1e-6)


def test_a_regression_that_gives_nan_has_no_measures():
    found = judged(model_of(F.log(given(2))), {"x": [[1, 2], [3, -1]], "y": [[0.5, 1], [2, 3]]})
    assert all(map(math.isnan, found.measures.values())) and found.notes == ["It is NaN in 1 row."]


def test_constant_labels_have_no_r2():
    found = judged(model_of(given(1) * 1), {"x": np.arange(20), "y": [0.1] * 20})
    assert math.isnan(found.measures["r2"]) and found.measures["mae"] == pytest.approx(9.41)


@pytest.mark.parametrize("form", ["sigmoid", "logit", "softmax", "logits", "stated"])
def test_binary(random, form):
    labels = random.integers(-1, 2, 60)
    logits = np.float32(np.round(random.normal(labels - 0.5, 1), 1))  # with ties
    x, y = learned(given(1)), given(1, name="y")
    logit = F.affine(given(1), parameter("weight", (1, 1), [[1]]))
    pair = F.concatenate(x * 0 + 1, x + 1, axis=1)
    model = {
        "sigmoid": lambda: model_of(F.sigmoid(x)),
        "logit": lambda: model_of(logit, F.sigmoid_cross_entropy(logit, y)),
        "softmax": lambda: model_of(F.softmax(pair)),
        "logits": lambda: model_of(pair),
        "stated": lambda: model_of(x),
    }[form]()
    found = judged(model, {"x": logits, "y": labels}, kind="binary" if form == "stated" else None)
    labels, logits = labels[labels >= 0], logits[labels >= 0]
    scores = 1 / (1 + np.exp(-logits)) if form in ("sigmoid", "softmax") else logits
    assert_has(found.measures, ranking_measures(labels, scores), 1e-5)
    if form == "stated":  # its threshold is not known
        assert "accuracy" not in found.measures
    else:
        answers = logits > 0 if form in ("softmax", "logits") else logits >= 0
        assert found.measures["accuracy"] == metrics.accuracy_score(labels, answers)


def test_several_labels(random):
    labels = random.integers(0, 2, (50, 3))
    logits = np.float32(random.normal(labels, 1))
    found = judged(model_of(F.sigmoid(given(3))), {"x": logits, "y": labels})
    assert [x["auc"] for x in found.parts] == pytest.approx(
        metrics.roc_auc_score(labels, logits, average=None)
    )
    assert found.measures["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, logits)
    )


def test_a_nan_score_is_ranked_wrongly():
    found = judged(model_of(F.sigmoid(F.log(given(1)))), {"x": [-1, 1, 2, -1], "y": [1, 0, 1, 0]})
    assert found.measures["auc"] == metrics.roc_auc_score([1, 0, 1, 0], [0, 1, 2, 3]) == 0.25


def test_one_class_has_no_auc():
    found = judged(model_of(F.sigmoid(given(1))), {"x": [-1, 1], "y": [1, 1]})
    assert math.isnan(found.measures["auc"]) and "both classes" in found.notes[0]


def test_a_ranking_of_any_length_fits_its_memory(random):
    labels = random.integers(0, 2, 400_000)
    scores, ranking = np.float32(random.normal(labels, 1)), Ranking(most=2**13)
    tracemalloc.start()
    for part in np.split(np.arange(len(labels)), 400):
        ranking.add(scores[part], labels[part])
    found, (_, peak) = ranking.roc().measures(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400_000 * 13  # less than the numbers of the rows, their scores and their labels
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-4)
    assert found["true_positive_rate"] == (scores[labels == 1] >= found["best_threshold"]).mean()


@pytest.mark.parametrize(
    ("heading", "normal", "number"),
    [
        ("y", None, 0),
        ("y:label;fault;Normal", None, 1),
        ("y:label;crack;good;dent", None, 1),
        ("y:label;a;b;c", "c", 2),
        ("y", 1, 1),
    ],
)
def test_an_autoencoder_s_error_is_an_anomaly_score(random, heading, normal, number):
    labels = random.integers(0, max(2, heading.count(";")), 40)
    x = np.float32(random.normal(size=(40, 6)) * (1 + (labels != number)[:, None] / 2))
    found = judged(model_of({"x'": given(6) * 0.5}), {"x": x, heading: labels}, normal=normal)
    errors = np.square(x / 2).mean(1)
    assert_has(found.measures, ranking_measures(labels != number, errors), 1e-6)
    assert found.measures["mean_reconstruction_error"] == pytest.approx(errors.mean())
    _, *rows = csv.reader(Path("out/reconstruction_error.csv").read_text().splitlines())
    assert np.float64(rows) == pytest.approx(np.stack([np.arange(40), errors], 1))


@pytest.mark.parametrize(("heading", "labels"), [("y:label;a;b", [0, 1, 1]), ("y", [0, 1, 7])])
def test_the_normal_class_is_not_guessed(heading, labels):
    model, columns = model_of({"x'": given(3) * 0.5}), {"x": np.eye(3), heading: labels}
    found = judged(model, columns)
    assert "auc" not in found.measures and "`normal`" in found.notes[0]
    with pytest.raises(nnrt.NnrtError, match=r"`normal`: expected .*found 'z'"):
        judged(model, columns, normal="z")


def test_segmentation(random):
    scores, masks = random.normal(size=(9, 5, 6, 8)), random.integers(0, 4, (9, 6, 8), np.uint8)
    scores[:, 4], masks[:, 0] = -9, 255  # a class that never occurs, and pixels with no label
    found = judged(model_of(F.softmax(given(5, 6, 8), axis=1)), {"x": scores, "y": masks})
    pixels = masks[:, 1:].ravel(), scores.argmax(1)[:, 1:].ravel()
    each = metrics.jaccard_score(*pixels, average=None)
    assert [x["iou"] for x in found.parts] == pytest.approx([*each, math.nan], nan_ok=True)
    assert_has(
        found.measures, {"mean_iou": each.mean(), "accuracy": metrics.accuracy_score(*pixels)}
    )
    assert "72 pixels" in found.notes[0]


def test_white_is_not_taken_for_no_label_among_two_classes():
    model = model_of(F.softmax(given(2, 2, 2), axis=1))
    with pytest.raises(nnrt.NnrtError, match="expected a label from 0 to 1, found 255"):
        judged(model, {"x": np.ones((1, 2, 2, 2)), "y": np.full((1, 2, 2), 255, np.uint8)})


def coco_measures(labels, detections):
    """Each picture has rows of class and place, and for detections a score too."""

    def coco(pictures):
        found, rows = COCO(), [(n, row) for n, each in enumerate(pictures) for row in each]
        annotations = [
            {"id": i, "image_id": n, "category_id": int(c), "iscrowd": 0, "area": w * h}
            | {"bbox": [x - w / 2, y - h / 2, w, h], "score": sum(score)}
            for i, (n, row) in enumerate(rows, 1)
            for c, x, y, w, h, *score in [np.float64(row).tolist()]
            if c >= 0
        ]
        images, classes = ([{"id": n} for n in range(count)] for count in (len(pictures), 4))
        found.dataset = {"images": images, "categories": classes, "annotations": annotations}
        found.createIndex()
        return found

    evaluation = COCOeval(coco(labels), coco(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(("map", "map50", "map75"), evaluation.stats, strict=False))


def scenes(random, candidates):
    """Labels of three classes, and candidates near them for four, with many equal scores."""
    labels = np.concatenate(
        [random.integers(-1, 3, (12, 5, 1)), random.uniform(0.2, 0.5, (12, 5, 4))], 2
    )
    labels[3, :, 0] = -1
    near = labels[:, random.integers(0, 5, candidates)]
    places = near[..., 1:] + random.normal(0, 0.02, near[..., 1:].shape)
    scores = random.uniform(0, 0.6, (12, candidates, 4)) + 0.4 * (near[..., :1] == np.arange(4))
    objectness = random.choice([0.5, 1], (12, candidates, 1))
    return np.float32(labels), np.float32(np.concatenate([places, objectness, scores.round(1)], 2))


def listed(rows, scores):
    return [
        [[c, *row[b, :4], score[b, c]] for b, c in np.argwhere(score > 0)]
        for row, score in zip(rows, scores, strict=True)
    ]


def test_detections_after_suppression(random):
    labels, rows = scenes(random, 20)
    model = model_of(F.nms_detection2d(given(20, 9), thresh=0.2, nms=0.7))
    kept = model.executor(ctx="numpy").forward({"x": rows})["y'"]
    found = judged(model, {"x": rows, "y": labels})
    assert_has(found.measures, coco_measures(labels, listed(kept, kept[..., 5:])))
    assert 0.1 < found.measures["map"] < 0.9 and math.isnan(found.parts[3]["ap"])


def test_more_detections_than_count_or_fit_in_memory(random, monkeypatch):
    monkeypatch.setattr(boxes, "_IN_MEMORY", 1000)
    monkeypatch.setattr(boxes, "_BLOCK", boxes._RECORD.itemsize * 500)
    labels, rows = scenes(random, 130)
    found = judged(model_of(given(130, 9) * 1), {"x": rows, "y:boxes": labels})
    assert_has(found.measures, coco_measures(labels, listed(rows, rows[..., 5:] * rows[..., 4:5])))
    assert found.parts[0]["predicted"] == 1200 and "no NmsDetection2d" in found.notes[0]


def test_the_classes_of_boxes_are_matched_by_name(random):
    labels, rows = scenes(random, 20)
    model = model_of(F.nms_detection2d(given(20, 9), thresh=0.2))
    plain = judged(model, {"x": rows, "y": labels})
    labels[..., 0] = np.where(labels[..., 0] < 0, -1, 2 - labels[..., 0])
    renamed = judged(model, {"x": rows, "y:boxes;c;b;a": labels}, labels=list("abcd"))
    assert renamed.measures == plain.measures and renamed.parts[0]["name"] == "a"


@pytest.mark.parametrize("form", ["grid", "boxes"])
def test_console_s_detector(random, form):
    anchors, rows, columns, pictures = 2, 3, 4, 8
    cells = (pictures, anchors, rows, columns)
    classes, regions = random.integers(-3, 3, cells).clip(-1), random.uniform(0, 1, (*cells, 4))
    scores, categories = random.uniform(size=cells), random.normal(size=(*cells, 4))
    categories += 2 * (classes[..., None] == np.arange(4))
    predicted = np.float32(regions + random.normal(0, 0.1, regions.shape))
    is_kept = (scores >= 0.4)[..., None]

    def as_rows(numbers, cell_regions, *more):
        _, _, y, x = np.indices(cells)
        dx, dy, w, h = np.moveaxis(np.float64(np.float32(cell_regions)), -1, 0)
        place = (x + dx) / columns, (y + dy) / rows, np.exp(w) / columns, np.exp(h) / rows
        return np.stack([numbers, *place, *more], -1).reshape(pictures, -1, 5 + len(more))

    def flat(values):
        return values.reshape(pictures, anchors * rows, -1)

    inputs = {"s": scores, "c": flat(categories * is_kept), "p": flat(predicted * is_kept)}
    outputs = {
        output: given(*values.shape[1:], name=name) * 1
        for output, (name, values) in zip(
            ("score'", "category'", "r'"), inputs.items(), strict=True
        )
    }
    labels = as_rows(classes, regions)
    stored = {"y": flat(classes), "r": flat(regions)} if form == "grid" else {"y": labels}
    result = evaluated(model_of(outputs), inputs | stored)
    detections = as_rows(np.where(is_kept[..., 0], categories.argmax(-1), -1), predicted, scores)
    (found,) = result.judgements
    assert_has(found.measures, coco_measures(labels, detections))
    assert found.measures["map"] > 0.1 and not result.outputs


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ([2, 0.5, 0.5, 0.1, 0.1], "line 3: expected a box's class from 0 to 1, found 2"),
        ([0, 50, 40, 10, 10], "line 3: expected a box's centre and size as shares"),
        ([0, 0.5, 0.5, -0.1, 0.1], "line 3: .*found -0.1"),
    ],
)
def test_bad_boxes_are_refused(label, message):
    columns = {"x": np.ones((2, 1, 7)), "y:boxes": [[[-1, 0, 0, 0, 0]], [label]]}
    with pytest.raises(nnrt.NnrtError, match=message):
        judged(model_of(given(1, 7) * 1), columns)


def test_detections_in_pixels_get_no_map():
    columns = {"x": [[[50, 40, 10, 10, 1, 1]]], "y:boxes": [[[0, 0.5, 0.4, 0.1, 0.1]]]}
    found = judged(model_of(given(1, 6) * 1), columns)
    assert not found.measures and "not pixels" in found.notes[0]


@pytest.mark.parametrize("resize", ["crop", "pad"])
def test_a_picture_does_not_move_under_its_boxes(resize):
    model = model_of(given(1, 6, 6).reshape(-1, 6, 6))
    columns = {"x": np.zeros((1, 6, 12), np.uint8), "y:boxes": [[[0, 0.5, 0.4, 0.1, 0.1]]]}
    with pytest.raises(nnrt.NnrtError, match="resize='stretch'"):
        judged(model, columns, resize=resize)
    assert judged(model, columns).measures["map"] == 0
