"""`nnrt draw`, judged by what its files show."""

import itertools
import json
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from descriptions import classifier, description, function, network, write
from test_cli import run

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Drawn(NamedTuple):
    lines: list[str]
    left: float
    top: float
    right: float
    bottom: float

    def holds(self, x, y, margin=0):
        return self.left - margin < x < self.right + margin and (
            self.top - margin < y < self.bottom + margin
        )


def _drawn(rectangle, lines=()):
    x, y, width, height = (float(rectangle.get(key)) for key in ("x", "y", "width", "height"))
    return Drawn(list(lines), x, y, x + width, y + height)


def _points(path):
    points = []
    for command, text in re.findall(r"([MVHC])([^MVHC]+)", path):
        numbers = [float(word) for word in text.split()]
        x, y = points[-1] if points else numbers
        end = {"V": (x, numbers[0]), "H": (numbers[0], y)}.get(command, numbers[-2:])
        points += np.linspace((x, y), end, 30).tolist()
    return points


class Picture:
    """Checks that everything is on the page, and that nothing lies over a box."""

    def __init__(self, path="out.svg"):
        root = ElementTree.parse(path).getroot()
        page, *self.frames = map(_drawn, root.findall(f"{SVG}rect"))
        self.captions = [text.text for text in root.findall(f"{SVG}text")]
        arrows, *groups = root.findall(f"{SVG}g")
        self.boxes = [
            _drawn(g.find(f"{SVG}rect"), (text.text for text in g.iter(f"{SVG}text")))
            for g in groups
        ]
        edges = np.array([box[1:] for box in self.boxes])
        for a, b in itertools.combinations(self.boxes, 2):
            assert a.right < b.left or b.right < a.left or a.bottom < b.top or b.bottom < a.top
        assert all(page.holds(*b[1:3]) and page.holds(*b[3:]) for b in self.boxes + self.frames)
        self.arrows, self.dashed = [], []
        for found, holder in ((self.arrows, arrows), (self.dashed, arrows.find(f"{SVG}g"))):
            for points in (_points(path.get("d")) for path in holder.findall(f"{SVG}path")):
                each = np.array(points)[:, None]
                assert not ((each > edges[:, :2] + 1) & (each < edges[:, 2:] - 1)).all(2).any()
                assert all(page.holds(*point) for point in points)
                found.append((self._at(points[0]), self._at(points[-1])))

    def _at(self, point):
        (box,) = (box for box in self.boxes if box.holds(*point, margin=2))
        return box.lines[0] if box.lines[1] in ("input", "output") else box.lines[1]


def draw(message, flags="", out="out.svg"):
    write(Path("model.nntxt"), message)
    return run(f"draw model.nntxt -o {out} {flags}")


def test_an_executor_is_drawn_with_its_shapes():
    result = draw(classifier(), "-b 7 --json")
    assert json.loads(result.stdout) == {"file": "out.svg", "network": "run", "functions": 2}
    picture = Picture()
    assert [box.lines for box in picture.boxes] == [
        ["x", "input", "(7, 4)"],
        ["Affine", "dense", "W (4, 3)", "b (3,)", "(7, 3)"],
        ["Softmax", "out", "(7, 3)"],
        ["y", "output", "(7, 3)"],
    ]
    assert picture.arrows == [("x", "dense"), ("dense", "out"), ("out", "y")]
    assert len({box.left + box.right for box in picture.boxes}) == 1


def test_an_executor_leaves_out_what_it_does_not_run():
    message = classifier()
    message.executor[0].output_variable[0].variable_name = "dense"
    draw(message)
    assert Picture().arrows == [("x", "dense"), ("dense", "y")]
    draw(message, "--network run")
    assert ("dense", "out") in Picture().arrows


@pytest.mark.parametrize("seed", range(12))
def test_any_branching_is_drawn_whole_and_clear_of_the_boxes(seed):
    random, names, functions = np.random.default_rng(seed), ["a", "b", "c"], []
    for number in range(25):
        inputs = random.choice(names[-random.integers(3, 20) :], random.integers(1, 4)).tolist()
        names.append(f"f{number}" + "_" * random.integers(20))
        functions.append(function("AddN", inputs, [names[-1]]))
    shuffled = [functions[i] for i in random.permutation(25)]
    draw(description(network(shuffled, dict.fromkeys("abc", (1, 2)))))
    arrows = {(source, target) for source, target in Picture().arrows if source != target}
    assert arrows == {(x, f.name) for f in functions for x in f.input}


def nested_loops():
    steps = [
        (function("RepeatStart", "x end", "start"), "outer", ["outer"]),
        (function("RepeatStart", "start step", "again"), "inner", ["outer", "inner"]),
        (function("Tanh", "again", "step"), None, ["outer", "inner"]),
        (function("RepeatEnd", "step", "end"), "inner", ["outer"]),
        (function("RepeatEnd", "end", "last"), "outer", []),
    ]
    net = network([f for f, _, _ in steps], {"x": (-1, 5)})
    net.repeat_info.add(id="outer", times=3)
    net.repeat_info.add(id="inner", times=2)
    for f, variable, (_, own, loops) in zip(net.function, net.variable[1:], steps, strict=True):
        f.repeat_id[:] = variable.repeat_id[:] = loops
        if own:
            f.repeat_param.repeat_id = own
    return description(net)


def test_loops_are_drawn_once_in_frames():
    draw(nested_loops())
    picture = Picture()
    assert {box.lines[-1] for box in picture.boxes} == {"(1, 5)"}
    assert sorted(picture.dashed) == [("end", "start"), ("step", "again")]
    assert [caption.split()[::2] for caption in picture.captions] == [
        ["2", "inner"],
        ["3", "outer"],
    ]
    assert [
        [box.lines[1] for box in picture.boxes if frame.holds(box.left, box.top)]
        for frame in picture.frames
    ] == [["start", "again", "step", "end"], ["again", "step"]]


def test_dot_has_the_same_graph():
    draw(nested_loops(), out="out.DOT")
    text = Path("out.DOT").read_text(encoding="utf-8")
    assert r'n3 [label="Tanh\nstep\n(1, 5)"' in text
    assert text.count("subgraph cluster") == 2
    assert re.findall(r"n(\d) -> n(\d)$", text, re.M) == list(itertools.pairwise("0123456"))
    assert re.findall(r"n(\d) -> n(\d) \[style=dashed", text) == [("4", "1"), ("3", "2")]


def test_names_stay_text():
    name = '</text><a b="&amp;">\\N\x00猫'
    message = description(network([function("ReLU", "x", "y", name)], {"x": (1,)}, name=name))
    draw(message)
    assert Picture().boxes[1].lines[1] == '</text><a b="&amp;">\\N\\x00猫'
    draw(message, out="out.dot")
    expected = r'"ReLU\n</text><a b=\"&amp;amp;\">\\N\\x00猫\n(1,)"'
    assert expected in Path("out.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ([function("Hardmax", "x", "a"), function("Tanh", "a", "b")], "'Hardmax'"),
        ([function("Add2", "x b", "a"), function("Tanh", "a", "b")], "cycle"),
    ],
)
def test_a_network_that_cannot_run_is_drawn_with_a_warning(functions, cause):
    result = draw(description(network(functions, {"x": (-1, 2)})))
    assert cause in result.stderr
    assert Picture().arrows[:2] == [("x", "a"), ("a", "b")]


def test_other_formats_are_refused():
    assert "dot -Tpng" in run("draw model.nntxt -o out.png", status=2).stderr
