"""ONNX files that are damaged or ask for too much, and inputs that do not fit."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import assert_close, normal
from importing import write_onnx

import nnrt

DENSE = "net (float[batch,3] x) => (float[batch,2] y) { h = Relu (x) y = Gemm <transB = 1> (h, w) }"
WEIGHT = normal(2, 3)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    monkeypatch.chdir(tmp_path / "model")


def refused(words):
    return pytest.raises(nnrt.NnrtError, match=words)


def with_external_data(path="net.onnx", **entries):
    model = onnx.load(write_onnx(path, DENSE, w=WEIGHT))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    Path(path).write_bytes(model.SerializeToString())
    return path


def assert_runs(path):
    x = normal(2, 3)
    y = nnrt.load(path).executor(ctx="numpy").forward({"x": x})["y"]
    assert_close(y, np.maximum(x, 0) @ WEIGHT.T)


def test_external_data_in_the_folder_is_read():
    Path("data").mkdir()
    Path("data/w.bin").write_bytes(bytes(8) + WEIGHT.tobytes())
    assert_runs(with_external_data(location="data/w.bin", offset=8, length=24))


def test_a_download_cache_may_link_both_files_to_one_folder(symlinks):
    Path("../blobs").mkdir()
    WEIGHT.tofile("../blobs/2")
    Path("net.onnx").symlink_to(with_external_data("../blobs/1", location="w.bin"))
    Path("w.bin").symlink_to("../blobs/2")
    assert_runs("net.onnx")


@pytest.mark.parametrize("is_linked", [False, True])
def test_external_data_elsewhere_is_refused(request, tmp_path, is_linked):
    WEIGHT.tofile(tmp_path / "w.bin")
    if is_linked:
        request.getfixturevalue("symlinks")
        Path("link.bin").symlink_to(tmp_path / "w.bin")
        Path("up").symlink_to(tmp_path)
    for location in ("link.bin", "up/w.bin") if is_linked else ("../w.bin", tmp_path / "w.bin"):
        with refused("tensor 'w': external data must be in the model's own folder"):
            nnrt.load(with_external_data(location=location))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "gone.bin"}, "'gone.bin': No such file"),
        ({}, "expected a plain file"),
        ({"location": "w.bin", "offset": 4}, "24 bytes from offset 4, found a file of 24"),
        ({"location": "w.bin", "length": 20}, "a length of 24 bytes"),
        ({"location": "w.bin", "offset": "x"}, "damaged"),
    ],
)
def test_faulty_external_data(entries, words):
    WEIGHT.tofile("w.bin")
    with refused(words):
        nnrt.load(with_external_data(**entries))


def test_all_unsupported_operators_are_named_at_once():
    text = """net (float[2] x, bool c) => (float[2] y) {
        a = vendor.Fused (x)
        b = If (c) <then_branch = yes () => (float[2] p) { p = TfIdfVectorizer (a) },
                    else_branch = no () => (float[2] q) { q = local.Inner (a) }>
        y = Invented (b)
    }
    <domain: "local", opset_import: ["": 17]>
    Inner (a) => (b) { b = StringNormalizer (a) }"""
    with refused("operators: Invented, StringNormalizer, TfIdfVectorizer, vendor.Fused$"):
        nnrt.load(write_onnx("net.onnx", text))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Relu <sharpness = 2> (x)", "operators: Relu with sharpness"),
        ("y = Cast <to = 8> (x)", "the type string is not supported"),
        ("y = Relu (x, x)", r"\(Relu\): its inputs or attributes do not fit"),
        ("y = Relu (z)", "nothing before it gives the value 'z'"),
        ("z = Relu (y) y = Relu (z)", "nothing before it gives the value"),
        ("z = Relu (x)", "no value 'y'"),
        ("y = MatMul (x, x)", r"cannot multiply matrices of shapes \(2, 3\) and \(2, 3\)"),
        ("i = Shape (x) y = Mul (x, i)", "inputs of one type"),
        ("y = ConstantOfShape (huge)", "GiB of memory"),
    ],
)
def test_faulty_nodes_are_refused_on_loading(body, words):
    text = f"net (float[2,3] x) => (y) {{ {body} }}"
    with refused(words):
        nnrt.load(write_onnx("net.onnx", text, huge=[2**20, 2**20]))


def test_a_function_that_calls_itself_is_refused():
    text = """net (float[2] x) => (float[2] y) { y = local.Again (x) }
    <domain: "local", opset_import: ["local": 1]>
    Again (a) => (b) { b = local.Again (a) }"""
    with refused("nest past the limit"):
        nnrt.load(write_onnx("net.onnx", text))


def test_an_unknown_opset_is_refused():
    with refused("opset 999"):
        nnrt.load(write_onnx("net.onnx", DENSE, 999, w=WEIGHT))


def test_no_damage_gets_past_a_refusal():
    content, path = Path(write_onnx("net.onnx", DENSE, w=WEIGHT)).read_bytes(), Path("bad.onnx")
    for end in range(content.index(b"batch")):
        path.write_bytes(content[:end])
        with refused("bad.onnx: expected an ONNX model"):
            nnrt.load(path)
    for index in range(len(content)):
        for byte in (b"\x00", b"\x02", b"\xff"):
            path.write_bytes(content[:index] + byte + content[index + 1 :])
            with contextlib.suppress(nnrt.NnrtError):
                executor = nnrt.load(path).executor(ctx="numpy")
                executor.forward(dict.fromkeys(executor.inputs, np.ones((2, 3))))


def test_inputs_that_do_not_fit():
    text = (
        "net (uint8[batch,2] i) => (float[batch,2,3] y) { j = Cast <to = 7> (i) y = Gather (w, j) }"
    )
    executor = nnrt.load(write_onnx("net.onnx", text, w=WEIGHT)).executor(ctx="numpy")
    for inputs, words in (
        ({"x": [[0, 1]]}, "expected the inputs 'i', found 'x'"),
        ({"i": [[0, 1, 0]]}, r"expected shape \(batch, 2\), found \(1, 3\)"),
        ({"i": [[0, 256]]}, "fit its type uint8, found 256"),
        ({"i": [[0, 2]]}, "an index must be from 0 to 1, found 2"),
    ):
        with refused(words):
            executor.forward(inputs)


def test_other_files_must_fit_the_model():
    path = write_onnx("net.onnx", DENSE, w=WEIGHT)
    np.savez("other.npz", v=WEIGHT)
    with refused("expected parameters such as 'w', found 'v'"):
        nnrt.load(path, "other.npz")
    with refused("must come first"):
        nnrt.load("other.npz", path)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with refused(r"pip install '.\[onnx\]'"):
        nnrt.load("net.onnx")


def test_an_attribute_called_scope_is_unknown_like_any_other():
    text = "net (float[2] x) => (float[2] y) { y = Softmax <scope = 1> (x) }"
    with refused("unsupported ONNX operators: Softmax with scope"):
        nnrt.load(write_onnx("net.onnx", text))
