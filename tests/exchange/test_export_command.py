"""The export command: reports, names, refusals, verification and what a failure leaves."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from descriptions import classifier, description, function, load, network, write
from exporting import axes, exported, model_of, run, session
from graphs import assert_close, normal
from nnrt_cli.main import main

import nnrt
from nnrt.exchange.onnx_export import draft
from nnrt.exchange.onnx_export.operators import operator
from nnrt.exchange.onnx_export.ops import OPS
from nnrt.functions.registry import Definition


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier((300,), trained=True))


def export(*arguments, status=0):
    result = CliRunner().invoke(main, ["export", "model.nntxt", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def files():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def spoil(monkeypatch, kind="Softmax"):
    monkeypatch.setitem(OPS, kind, Definition(lambda x: operator("Sigmoid", x)))


def test_the_report():
    report = json.loads(export("out.onnx", "--json").stdout)
    assert report["files"] == {"out.onnx": Path("out.onnx").stat().st_size}
    assert (report["inputs"], report["outputs"]) == ({"x": ["batch", 300]}, {"y": ["batch", 3]})
    assert report["verification"]["difference"] < 1e-5
    assert "verified in ONNX Runtime" in export("out.onnx").stdout
    assert "verified" not in export("out.onnx", "--no-verify").stdout


@pytest.mark.parametrize(
    ("arguments", "written", "details"),
    [
        (["out.c", "--no-verify"], ["out.c", "out.h"], {}),
        (
            ["out.nnb", "--api", "40", "--nnb-version", "3"],
            ["out.nnb"],
            {"api_level": 40, "version": 3},
        ),
        (["out.yaml", "-T", "FIXED16"], ["out.yaml"], {}),
        (["out.nnp", "--fold"], ["out.nnp"], {"folded_normalizations": 0}),
    ],
)
def test_the_other_targets_get_their_flags(arguments, written, details):
    report = json.loads(export(*arguments, "--json").stdout)
    assert list(report["files"]) == written and details.items() <= report["details"].items()


def test_a_chosen_batch_size_is_fixed_and_a_network_can_be_chosen():
    export("out.onnx", "-b", "6", "--network", "fit")
    graph = onnx.load("out.onnx").graph
    assert {x.name: axes(x) for x in graph.input} == {"in": [6, 300], "label": [6, 1]}


def test_a_network_that_pins_its_batch_size_says_so(tmp_path):
    model_of(tmp_path, [function("Split", "x", "a b", axis=0)], {"x": (-1, 3)})
    assert "The batch size is fixed at 2" in export("out.onnx").stderr
    assert axes(onnx.load("out.onnx").graph.input[0]) == [2, 3]


def test_names_survive():
    export("out.onnx")
    graph = onnx.load("out.onnx").graph
    assert [(node.name, *node.input, *node.output) for node in graph.node] == [
        ("dense", "x", "W", "b", "dense"),
        ("out", "dense", "y"),
    ]


@pytest.mark.parametrize("name", ["", "a\0b", "重み \n'\"/../", "constant", "y", "f/Mul", "batch"])
def test_any_name_is_safe(tmp_path, name):
    calls = [
        function("Swish", ["x"], ["h"], name="f"),
        function("Mul2", ["h", name + "!"], [name], name="f"),
        function("AddScalar", [name], ["z"], name=name or "f", val=2),
    ]
    message = description(
        network(calls, {"x": (-1, 3)}, {name + "!": (1, 3)}), values={name + "!": normal(1, 3)}
    )
    message.executor.add(
        name="e",
        network_name="net",
        data_variable=[{"variable_name": "x"}],
        output_variable=[{"variable_name": "z", "data_name": "y"}],
    )
    exported(tmp_path, load(tmp_path, message))


def test_outputs_may_be_inputs_parameters_and_each_other(tmp_path):
    message = classifier(trained=True)
    for variable, name in [("out", "again"), ("in", "x"), ("b", "b")]:
        message.executor[0].output_variable.add(variable_name=variable, data_name=name)
    load(tmp_path, message)
    assert "cannot use the name 'x' here, so it is 'x_1'" in export("out.onnx").stderr
    found = run(session("out.onnx"), {"x": normal(2, 4)})
    assert list(found) == ["y", "again", "x_1", "b"]
    assert_close(found["again"], found["y"])
    assert_close(found["x_1"], normal(2, 4))


def test_loops_and_generators(tmp_path):
    calls = [
        function("RepeatStart", "x next", "state"),
        function("Add2", "state offset", "next"),
        function("RepeatEnd", "next", "y"),
    ]
    calls[0].repeat_param.repeat_id = calls[2].repeat_param.repeat_id = "R"
    net = network(calls, {"x": (-1, 3), "offset": (-1, 3)})
    net.repeat_info.add(id="R", times=4)
    for item in (*net.function[:2], *(v for v in net.variable if v.name in ("state", "next"))):
        item.repeat_id.append("R")
    message = description(net)
    message.executor.add(
        name="e",
        network_name="net",
        generator_variable=[{"variable_name": "offset", "type": "Range", "multiplier": 0.5}],
        output_variable=[{"variable_name": "y"}],
    )
    graph = exported(tmp_path, load(tmp_path, message))
    assert "next_R[2]" in [y for node in graph.node for y in node.output]
    assert run(session("model.onnx"), {"x": np.zeros((1, 3))})["y"].tolist() == [[0, 2, 4]]


def test_a_refusal_lists_every_function_and_writes_nothing(tmp_path):
    calls = [
        function("RandGamma", "", "noise", k=1, theta=1, shape=[2]),
        function("FFT", "x", "spectrum", signal_ndim=1),
        function("NonZero", "x", "cells"),
        function("Exp", "cells", "after"),
        function("BatchInv", "big", "inverse"),
    ]
    model_of(tmp_path, calls, {"x": (-1, 4, 2), "big": (-1, 65, 65)})
    before = files()
    message = export("out.onnx", "--opset", "13", status=1).stderr
    assert "RandGamma ('noise'): ONNX cannot draw" in message
    assert "FFT ('spectrum'): it needs opset 17" in message
    assert "Exp ('after'): the shape of its input depends on data" in message
    assert "BatchInv ('inverse')" in message
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.onnx", "--opset", "7"], "opset must be from 13"),
        (["out.nnp", "--opset", "17"], "opset does not apply to a .nnp file"),
        (["out.pb"], "expected a model file ending in .onnx"),
        (["absent/out.onnx"], f"cannot write {Path('absent/out.onnx')}"),
        (["out.onnx", "--executor", "other"], "there is no executor called 'other'"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in export(*arguments, status=1).stderr


def test_several_random_evaluations_are_refused(tmp_path):
    message = description(network([function("Dropout", "x", "y", p=0.5)], {"x": (-1, 3)}))
    outputs = [{"variable_name": "y"}]
    message.executor.add(name="e", network_name="net", num_evaluations=5, output_variable=outputs)
    with pytest.raises(nnrt.NnrtError, match="combines several evaluations"):
        load(tmp_path, message).save("out.onnx")


def test_weights_past_the_limit_go_beside_the_model(monkeypatch):
    monkeypatch.setattr(draft, "MAX_INLINE_BYTES", 1000)
    report = json.loads(export("out.onnx", "--json").stdout)
    assert report["files"]["out.onnx"] < 1000 and report["files"]["out.onnx.data"] == 3600
    data = {"x": normal(2, 300)}
    expected = nnrt.load("model.nntxt").executor(ctx="numpy").forward(data)
    assert_close(run(session("out.onnx"), data)["y"], expected["y"])


@pytest.mark.parametrize("limit", [1000, 2**20])
def test_a_mismatch_names_the_function_and_leaves_the_old_files(monkeypatch, limit):
    monkeypatch.setattr(draft, "MAX_INLINE_BYTES", limit)
    export("out.onnx")
    write(Path("model.nntxt"), classifier((400,), trained=True))
    before = files()
    spoil(monkeypatch)
    assert "function 'out' (Softmax): verification failed" in export("out.onnx", status=1).stderr
    assert files() == before


def test_old_external_data_come_back_if_the_model_cannot_be_put_in_place(monkeypatch):
    monkeypatch.setattr(draft, "MAX_INLINE_BYTES", 1000)
    export("out.onnx")
    Path("out.onnx.data").write_bytes(b"old")
    before, replace = files(), Path.replace

    def refuse_the_model(source, target):
        if Path(target).name == "out.onnx" and source != target:
            raise PermissionError("it is open in another program")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_the_model)
    assert "cannot write out.onnx" in export("out.onnx", status=1).stderr
    assert files() == before


@pytest.mark.parametrize("kind", ["Softmax", "ReLU"])
def test_a_random_network_is_verified_before_and_after_its_draws(tmp_path, monkeypatch, kind):
    calls = [
        function("Softmax", "x", "a", axis=1),
        function("Rand", [], "noise", low=0, high=1, shape=(1, 30), seed=-1),
        function("Mul2", "a noise", "b"),
        function("ReLU", "b", "y"),
    ]
    model_of(tmp_path, calls, {"x": (-1, 30)})
    assert "Verified function by function" in export("out.onnx").stderr
    spoil(monkeypatch, kind)
    assert f"({kind}): verification failed" in export("out.onnx", status=1).stderr


def test_a_rounding_that_falls_the_other_way_is_no_mismatch(tmp_path):
    calls = [
        function("Tanh", "x", "a"),
        function("MulScalar", "a", "b", val=1e6),
        function("Floor", "b", "c"),
        function("Sub2", "b c", "y"),
    ]
    model_of(tmp_path, calls, {"x": (-1, 1000)})
    assert "differ by a rounding" in export("out.onnx").stderr


def test_without_onnx_runtime_it_says_that_nothing_was_verified(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "Not verified" in export("out.onnx").stderr
    assert Path("out.onnx").exists()


def test_without_onnx_it_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "nnrt.exchange.onnx_export.export", raising=False)
    assert "pip install '.[onnx]'" in export("out.onnx", status=1).stderr
