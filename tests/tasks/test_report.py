"""The pictures of `nnrt forward`, and `report.html`."""

import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from judged import evaluated, given, judged, model_of
from PIL import Image

import nnrt
from nnrt.builder import functions as F
from nnrt.builder import noise
from nnrt.tasks.evaluation.charts import BLUE, RED, colour_of

TAGS = "html head meta style title body h1 h2 p br code section span dl div dt dd table tr th td"
NAMES = ["<script>alert(1)</script>", "x\"><img src=x onerror='alert(1)'>", "猫{0}&amp"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Page(HTMLParser):
    """Reading it checks that it has no other elements than ours, and refers to nothing."""

    def __init__(self):
        super().__init__()
        self.texts, self.pictures = [], []
        self.feed(Path("out/report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag in (*TAGS.split(), "figure", "figcaption", "img")
        assert not any(name == "href" or name.startswith("on") for name in attributes)
        if tag == "img":
            content = base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))
            self.pictures.append(np.asarray(Image.open(io.BytesIO(content))))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def rows(self):
        return [int(match[1]) for text in self.texts if (match := re.match(r"row (\d+)", text))]


def has(picture, colour):
    return (np.asarray(picture) == colour).all(-1)


def test_names_stay_text():
    Image.new("L", (3, 1)).save(file := Path("a&b 'c'.png"))
    model = model_of({"<b>y": F.softmax(given(1, 1, 3).reshape(-1, 3))})
    judged(model, {"x": [file.name] * 2, "y": [1, 2]}, labels=NAMES)
    texts = Page().texts
    assert {*NAMES, *(f"label: {name}" for name in NAMES[1:]), f"row 0: {file}"} <= {*texts}
    assert "<b>y " in texts


def test_the_report_names_no_folder(tmp_path):
    model_of(F.softmax(given(1, 1, 3).reshape(-1, 3))).save(model := tmp_path / "model.nnp")
    Image.new("L", (3, 1)).save(picture := tmp_path / "a.png")
    (data := tmp_path / "data.csv").write_text(f"x,y\n{picture},1\n")
    nnrt.evaluate(model, data, tmp_path / "out", ctx="numpy")
    texts = Page().texts
    assert "model.nnp on data.csv" in texts and not any(tmp_path.name in text for text in texts)


def test_the_worst_mistakes_come_first():
    leads = np.random.default_rng(0).permutation(60) - 19.5
    columns = {"x": np.stack([leads * 0, leads, leads * 0 - 50], 1), "y": [0] * 60}
    found = judged(model_of(F.softmax(given(3))), columns)
    assert Page().rows == np.argsort(-leads)[:24].tolist()
    assert Path("out/mistakes.png") in found.files


def test_a_mistake_is_shown_as_its_picture_was():
    pixels = np.zeros((1, 14, 14, 3), np.uint8) + np.uint8([200, 100, 30])
    model = model_of(F.softmax(F.mean(given(3, 14, 14), axes=[2, 3])))
    judged(model, {"x": pixels, "y": [1]}, preset="imagenet", bgr=True)
    assert has(Page().pictures[-1], (200, 100, 30)).all()


def test_points_lie_where_their_values_say():
    judged(model_of(given(1) * 1), {"x": [10, 10], "y": [0, 0.5]})
    (chart,) = Page().pictures
    rows, columns = np.nonzero(chart[..., 2].astype(int) - chart[..., 0] > 50)
    assert rows.max() < len(chart) / 5 and columns.max() < chart.shape[1] / 3


def test_boxes_are_drawn_where_they_are():
    rows = (
        given(2, 7, name="rows") + F.sum(given(1, 20, 40), axes=[3], keep_dims=True)[:, 0, :1] * 0
    )
    columns = {
        "x": np.zeros((1, 20, 40), np.uint8),
        "rows": [[[0.75, 0.5, 0.25, 0.5, 1, 0, 0.9], [0.2, 0.5, 0.2, 0.2, 1, 0.1, 0]]],
    }
    found = judged(model_of(F.nms_detection2d(rows, thresh=0.05)), columns)
    picture = Image.open("out/0_0000/boxes_0.png")
    lower_half = has(picture, colour_of(1))[picture.height // 2 :]
    rows, columns = np.nonzero(lower_half)
    edges = [columns.min() / picture.width, columns.max() / picture.width]
    assert [*edges, 0.5 + rows.max() / picture.height] == pytest.approx(
        [5 / 8, 7 / 8, 3 / 4], abs=0.02
    )
    assert not has(picture, colour_of(0)).any() and "found 2 boxes" in found.summary


def test_a_reconstructed_series_is_drawn_over_its_input():
    judged(model_of({"x'": given(50, 1) * 0}), {"x": np.ones((2, 50, 1)) * [[[1]], [[3]]]})
    page = Page()
    nearest = [np.abs(page.pictures[-1][:, 100] - np.array(x)).sum(1).argmin() for x in (BLUE, RED)]
    assert page.rows == [1, 0] and nearest[0] < 20 < 80 < nearest[1]


def test_a_generator_needs_no_data():
    result = nnrt.evaluate(model_of(F.tanh(noise((-1, 3, 4, 4)))), None, "out", ctx="numpy")
    samples = {np.load(path).tobytes() for path in Path("out/0_0000").glob("*.npy")}
    assert result.rows == len(samples) == 64
    assert np.array_equal(Page().pictures[0], Image.open("out/samples.png"))


@pytest.mark.sampled
@pytest.mark.parametrize("value", [0, 1e-40, 3e38])
@pytest.mark.parametrize("function", [F.identity, F.exp, F.log, lambda x: F.log(-x)])
@pytest.mark.parametrize(
    ("kind", "shape", "labels"),
    [
        ("regression", (2,), np.ones((2, 2))),
        ("binary", (1,), [0, 1]),
        ("anomaly", (3,), [0, 1]),
        ("detection", (2, 6), np.full((2, 1, 5), [0, 0.5, 0.5, 0.2, 0.2])),
        ("generator", (1, 2, 2), [0, 1]),
    ],
)
def test_any_values_can_be_drawn(kind, shape, labels, function, value):
    columns = {"x": np.full((2, *shape), value), "y": labels}
    judged(model_of(function(given(*shape))), columns, kind=kind)
    assert Page().pictures


def test_no_picture_of_an_earlier_run_stays():
    columns = {"x": [-1, 1, 2], "y": [1, 0, 1]}
    evaluated(model_of(F.sigmoid(given(1))), columns, table="first.csv")
    assert Path("out/roc.png").exists()
    result = evaluated(model_of(given(1) * 1), columns, kind="regression")
    assert {*Path("out").glob("[!.]*")} == {*result.files, Path("out/first.csv")}


def test_someone_else_s_report_is_kept():
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    with pytest.raises(nnrt.NnrtError, match="which this command did not write"):
        evaluated(model_of(given(1) * 1), {"x": [1]})
    assert Path("out/report.html").read_text() == "mine"
