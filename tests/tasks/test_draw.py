"""`nnrt draw`, judged by what its files show."""

import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from descriptions import classifier, description, function, network, write
from test_cli import run

SVG = "{http://www.w3.org/2000/svg}"
XLINK = "{http://www.w3.org/1999/xlink}"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Picture:
    """The text of each box, and the arrows between the boxes' names."""

    def __init__(self, path="out.svg"):
        groups = list(ElementTree.parse(path).getroot().iter(f"{SVG}g"))

        def of_kind(kind):
            return {g.find(f"{SVG}title").text: g for g in groups if g.get("class") == kind}

        def lines(group):
            return [text.text for text in group.iter(f"{SVG}text")]

        nodes = sorted(of_kind("node").items(), key=lambda item: int(item[0][1:]))
        self.boxes = [lines(group) for _, group in nodes]
        self.tooltips = [g.find(f".//{SVG}a").get(f"{XLINK}title") for _, g in nodes]
        self.captions = [lines(group)[0] for group in of_kind("cluster").values()]
        names = [box[0] if box[1] in ("input", "output") else box[1] for box in self.boxes]
        self.arrows, self.dashed = [], []
        for title, group in of_kind("edge").items():
            is_dashed = group.find(f"{SVG}path").get("stroke-dasharray")
            ends = tuple(names[int(number)] for number in re.findall(r"\d+", title))
            (self.dashed if is_dashed else self.arrows).append(ends)


def draw(message, flags="", out="out.svg"):
    write(Path("model.nntxt"), message)
    return run(f"draw model.nntxt -o {out} {flags}")


def test_an_executor_is_drawn_with_its_shapes():
    result = draw(classifier(), "-b 7 --json")
    assert json.loads(result.stdout) == {"file": "out.svg", "network": "run", "functions": 2}
    picture = Picture()
    assert picture.boxes == [
        ["x", "input", "(7, 4)"],
        ["Affine", "dense", "W (4, 3)", "b (3,)", "(7, 3)"],
        ["Softmax", "out", "(7, 3)"],
        ["y", "output", "(7, 3)"],
    ]
    assert picture.arrows == [("x", "dense"), ("dense", "out"), ("out", "y")]
    assert "axis = 1" in picture.tooltips[2]


def test_an_executor_leaves_out_what_it_does_not_run():
    message = classifier()
    message.executor[0].output_variable[0].variable_name = "dense"
    draw(message)
    assert Picture().arrows == [("x", "dense"), ("dense", "y")]
    draw(message, "--network run")
    assert ("dense", "out") in Picture().arrows


@pytest.mark.parametrize("seed", range(3))
def test_any_branching_is_drawn_whole(seed):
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
    assert {box[-1] for box in picture.boxes} == {"(1, 5)"}
    assert sorted(picture.dashed) == [("end", "start"), ("step", "again")]
    assert [x.split()[::2] for x in sorted(picture.captions)] == [["2", "inner"], ["3", "outer"]]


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
    assert Picture().boxes[1][1] == '</text><a b="&amp;">\\N\\x00猫'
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
    assert {("x", "a"), ("a", "b")} <= set(Picture().arrows)


def test_other_formats_are_refused():
    assert ".svg, .png" in run("draw model.nntxt -o out.bmp", status=2).stderr


@pytest.mark.parametrize(("name", "start"), [("out.png", b"\x89PNG"), ("out.pdf", b"%PDF")])
def test_pictures_for_documents(name, start):
    draw(classifier(), out=name)
    assert Path(name).read_bytes().startswith(start)
