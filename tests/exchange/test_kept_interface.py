"""An ONNX model leaves nnrt with the names, types, axes and meaning that it came with."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import assert_close, normal
from importing import assert_agrees, expected_outputs, write_onnx
from PIL import Image

import nnrt
from nnrt import NnrtError

IDS = np.random.default_rng(0).integers(0, 9, (12, 6))
TEXT_MODEL = """net (int64[batch, length] tokens) => (float[batch, 3] logits, int64[batch] best) {
    e = Gather(table, tokens)
    g = Mul(e, position_mask)
    m = ReduceMean<axes = [1], keepdims = 0>(g)
    p = MatMul(m, w)
    logits = Add(p, b)
    best = ArgMax<axis = 1, keepdims = 0>(logits)
}"""
PAIR_MODEL = """net (float[batch, n] a, float[batch, m] b) => (float[batch, n] y)
    { y = Add(a, b) }"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = {"table": normal(9, 4), "w": normal(4, 3), "b": normal(3)}
    write_onnx("text.onnx", TEXT_MODEL, position_mask=np.float32([1, 1, 0, 1]), **weights)
    heading = ",".join([*(f"tokens__{i}" for i in range(6)), "y"])
    rows = (",".join(map(str, [*row, row[0] % 3])) for row in IDS)
    Path("data.csv").write_text("\n".join([heading, *rows]))


def interface(path):
    graph = onnx.load(path).graph
    return [onnx.helper.printable_value_info(x) for x in (*graph.input, *graph.output)]


def saved():
    nnrt.load("text.onnx").save("text.nnp")
    return "text.nnp"


def trained():
    return nnrt.train("text.onnx", data="data.csv", loss="cross-entropy", sizes={"length": 6}).best


def given_a_new_last_layer():
    return nnrt.train("text.onnx", data="data.csv", classes=3, sizes={"length": 6}).best


def quantized():
    nnrt.quantize("text.onnx", "small.nnp", "data.csv", sizes={"length": 6})
    return "small.nnp"


@pytest.mark.parametrize("change", [saved, trained, quantized])
def test_the_interface_comes_through(change):
    nnrt.export(path := change(), "out.onnx")
    assert interface("out.onnx") == interface("text.onnx")
    for shape in [(1, 1), (3, 40)]:
        assert_agrees(nnrt.load(path).executor(), "out.onnx", tokens=np.resize(IDS, shape))


def test_a_new_last_layer_gives_logits_under_the_old_names():
    nnrt.export(given_a_new_last_layer(), "out.onnx")
    assert interface("out.onnx")[:2] == interface("text.onnx")[:2]
    logits = expected_outputs("out.onnx", {"tokens": IDS[:, :4].copy()})["logits"]
    assert not np.allclose(logits.sum(1), 1, atol=0.01)


def test_weights_are_trained_and_masks_are_not():
    before, after = (nnrt.load(path).parameters for path in ("text.onnx", trained()))
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"table", "w", "b"}


def test_a_model_with_new_classes_chooses_and_saves_the_scaling_of_its_pictures():
    text = "net (float[batch, 1, 2, 2] x) => (float[batch, 3] y) { f = Flatten(x) y = Gemm(f, w) }"
    write_onnx("pictures.onnx", text, w=normal(4, 3))
    Image.new("L", (2, 2), 51).save("grey.png")
    Path("pictures.csv").write_text("x,y\ngrey.png,0\ngrey.png,1")
    with pytest.raises(NnrtError, match="preset"):
        nnrt.train("pictures.onnx", data="pictures.csv", loss="cross-entropy")
    best = nnrt.train("pictures.onnx", data="pictures.csv", classes=2, epochs=1).best
    assert_close(nnrt.load(best).executor().prepare("grey.png"), np.full((1, 1, 2, 2), 0.2))


def test_integers_stay_exact_in_a_saved_file(ctx):
    text = "net (int64[n] x) => (int64[n] y, bool[n] z) { y = Add(x, big) z = Equal(x, big) }"
    nnrt.load(write_onnx("big.onnx", text, big=np.int64(2**53 + 1))).save("big.nnp")
    x = np.array([2**53, 2**53 + 1, -7])
    assert_agrees(nnrt.load("big.nnp").executor(ctx=ctx), "big.onnx", x=x)


def test_a_size_that_breaks_a_condition_is_refused_with_the_numbers():
    nnrt.load(write_onnx("pair.onnx", PAIR_MODEL)).save("pair.nnp")
    executor = nnrt.load("pair.nnp").executor()
    assert_agrees(executor, "pair.onnx", a=normal(2, 7), b=normal(2, 7))
    with pytest.raises(NnrtError, match=r"\(Add\): it needs [nm] == [nm], but .*7.*5|5.*7"):
        executor.forward({"a": normal(2, 7), "b": normal(2, 5)})


def test_an_exported_file_checks_its_conditions_and_can_be_read_back():
    nnrt.load(write_onnx("pair.onnx", PAIR_MODEL)).save("once.onnx")
    nnrt.load("once.onnx").save("back.nnp")
    assert_agrees(nnrt.load("back.nnp").executor(), "once.onnx", a=normal(2, 7), b=normal(2, 7))


def with_entry(change):
    with zipfile.ZipFile(saved()) as old, zipfile.ZipFile("edited.nnp", "w") as new:
        for name in old.namelist():
            content = change(old.read(name)) if name == "nnrt_networks.json" else old.read(name)
            if content is not None:
                new.writestr(name, content)
    return nnrt.load("edited.nnp").executor()


def test_without_the_extra_entry_a_file_runs_in_floats_at_its_saved_length():
    executor, tokens = with_entry(lambda _: None), np.resize(IDS, (3, 16))
    assert (executor.input_axes, executor.input_types) == (
        {"tokens": ("batch", 16)},
        {"tokens": "float32"},
    )
    expected = expected_outputs("text.onnx", {"tokens": tokens})
    for name, y in executor.forward({"tokens": tokens}).items():
        assert_close(y, expected[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: json.dumps(json.loads(entry) | {"format_version": 2}), "upgrade nnrt"),
        (lambda entry: entry[:-9], "is damaged"),
        (lambda entry: entry.replace(b'"length": 16', b'"length": 17'), "was edited"),
        (lambda entry: entry.replace(b"int64", b"object"), "is damaged"),
    ],
)
def test_an_entry_that_does_not_fit_is_refused(change, message):
    with pytest.raises(NnrtError, match=message):
        with_entry(change)


def test_info_lists_every_unsupported_operator():
    text = (
        """net (float[1] x) => (float[1] y) { a = vendor.One(x) b = Relu(a) y = vendor.Two(b) }"""
    )
    assert nnrt.info(write_onnx("odd.onnx", text)).unsupported == ["vendor.One", "vendor.Two"]


def test_a_batch_axis_that_is_squeezed_away_does_not_come_back():
    text = "net (float[batch, n] x) => (float[n] y) { y = Squeeze(x, first) }"
    nnrt.load(write_onnx("row.onnx", text, first=[0])).save("out.onnx")
    assert_agrees(nnrt.load("row.onnx").executor(), "out.onnx", x=normal(1, 5))


@pytest.mark.parametrize(
    ("node", "kind", "result"),
    [
        *(("BitwiseXor(a, b)", kind, kind) for kind in ("uint8", "int16", "int64")),
        ("Mod(a, b)", "int16", "int16"),
        ("Max(a, b)", "uint8", "uint8"),
        ("ConvInteger(a, weights)", "uint8", "int32"),
        ("LayerNormalization(a, gains)", "double", "double"),
    ],
)
def test_an_export_uses_operators_only_in_types_that_run(node, kind, result):
    text = f"""net ({kind}[n, 2, 3, 3] a, {kind}[n, 2, 3, 3] b) => ({result}[?, ?, ?, ?] y)
        {{ y = {node} }}"""
    weights = np.arange(200, 216, dtype=np.uint8).reshape(2, 2, 2, 2)
    nnrt.load(write_onnx("in.onnx", text, 18, weights=weights, gains=np.ones(3))).save("out.onnx")
    numbers = np.arange(36).reshape(2, 2, 3, 3)
    inputs = {"a": (7 * numbers - 99).astype(kind), "b": (numbers + 1).astype(kind)}
    found, expected = (expected_outputs(path, inputs)["y"] for path in ("out.onnx", "in.onnx"))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, strict=True)


def test_a_saved_model_takes_other_sizes_where_there_are_no_data():
    assert nnrt.load(saved(), sizes={"batch": 2, "length": 6}).executor().inputs == {
        "tokens": (2, 6)
    }
    best = nnrt.train("text.nnp", data="data.csv", loss="cross-entropy", sizes={"length": 6}).best
    executor = nnrt.load(best).executor()
    assert executor.inputs["tokens"][1] == 6 and executor.input_axes["tokens"][1] == "length"
    nnrt.load(write_onnx("pair.onnx", PAIR_MODEL)).save("pair.nnp")
    with pytest.raises(NnrtError, match="it needs m == n"):
        nnrt.load("pair.nnp", sizes={"n": 3})


def test_a_cache_may_start_empty(ctx):
    text = """net (float[batch, past, 3] cache, float[batch, 1, 3] x) => (float[batch, ?, 3] y)
        { y = Concat<axis = 1>(cache, x) }"""
    executor = nnrt.load(write_onnx("step.onnx", text)).executor(ctx=ctx)
    for past in (0, 2, 0):
        assert_agrees(executor, "step.onnx", cache=normal(2, past, 3), x=normal(2, 1, 3))
