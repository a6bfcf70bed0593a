"""ONNX's loops and branches, with any number of turns."""

import numpy as np
import pytest
from graphs import assert_close, normal
from importing import assert_agrees, write_onnx

import nnrt

WEIGHTS = {"w": normal(6, 6) / 3, "zero": np.int64(0), "one": np.int64(1), "yes": np.bool_(True)}
LENGTHS = [1, 2, 9, 16, 17, 40]

SCAN = """g (float[batch, steps, 6] x, float[batch, 6] h)
    => (float[batch, 6] last, float[batch, steps, 6] y) {
    last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        scan_input_directions = [1], body = b (state, item) => (next, shown) {
            mixed = MatMul(state, w)
            sum = Add(mixed, item)
            next = Tanh(sum)
            shown = Neg(next)
    }> (h, x)
}"""
# As a script writes it: an index into the input, and a list that grows.
SCRIPTED = """g (float[batch, steps, 6] x, float[batch, 6] h)
    => (float[batch, 6] last, float[batch, steps, 6] y) {
    shape = Shape(x)
    count = Gather(shape, one)
    none = SequenceEmpty()
    list, last = Loop <body = b (int64 i, bool c, seq(float[]) items, float[] state)
        => (bool d, seq(float[]) more, float[] next) {
        d = Identity(c)
        item = Gather <axis = 1> (x, i)
        mixed = MatMul(state, w)
        sum = Add(mixed, item)
        next = Tanh(sum)
        more = SequenceInsert(items, next)
    }> (count, yes, none, h)
    y = ConcatFromSequence <axis = 1, new_axis = 1> (list)
}"""
BRANCHING = """g (float[batch, steps, 6] x, float[batch, 6] h)
    => (float[batch, 6] last, float[steps, batch, 6] y) {
    shape = Shape(x)
    count = Gather(shape, one)
    last, y = Loop <body = b (int64 i, bool c, float[] state)
        => (bool d, float[] next, float[] shown) {
        d = Identity(c)
        sum = ReduceSum <keepdims = 0> (state)
        nothing = Constant <value = float {0}> ()
        positive = Greater(sum, nothing)
        is_late = Greater(i, zero)
        looks_back = And(positive, is_late)
        next = If <
            then_branch = t () => (float[] a) {
                square = Mul(i, i)
                same = Div(square, i)
                earlier = Sub(same, one)
                item = Gather <axis = 1> (x, earlier)
                a = Sub(item, state)
            },
            else_branch = e () => (float[] b) { b = MatMul(state, w) }> (looks_back)
        shown = Tanh(next)
    }> (count, yes, h)
}"""
HALVING = """g (float[n] x, int64 most) => (float[n] last%s) {
    last%s = Loop <body = b (int64 i, bool c, float[] state) => (bool d, float[] next%s) {
        half = Constant <value = float {0.5}> ()
        next = Mul(state, half)
        top = ReduceMax <keepdims = 0> (next)
        d = Greater(top, half)
    }> (most, yes, x)
}"""


def variants(executor):
    return len(executor._programs._variants)


@pytest.mark.parametrize("text", [SCAN, SCRIPTED, BRANCHING], ids=["scan", "scripted", "branching"])
def test_a_loop_takes_sequences_of_any_length(tmp_path, text):
    path = write_onnx(tmp_path / "m.onnx", text, **WEIGHTS)
    executor = nnrt.load(path).executor(ctx="cpu")
    for steps in [*LENGTHS, 12_000 * (text is SCAN) or 3]:
        batch = 1 + steps % 3
        assert_agrees(executor, path, x=normal(batch, steps, 6), h=normal(batch, 6))
    assert variants(executor) == 1


@pytest.mark.sampled
@pytest.mark.parametrize("text", [SCAN, SCRIPTED, BRANCHING], ids=["scan", "scripted", "branching"])
def test_gradients_of_a_loop_are_those_of_its_turns_written_out(tmp_path, text):
    model, found = nnrt.load(write_onnx(tmp_path / "m.onnx", text, **WEIGHTS)), []
    for ctx in ("cpu", "numpy"):
        executor = model.executor(ctx=ctx, wrt=["x", "w"])
        executor.forward({"x": normal(2, 10, 6), "h": normal(2, 6)})
        found.append(executor.backward({"last": normal(2, 6, seed=1)}))
    for name in "xw":
        assert_close(found[0][name], found[1][name])


@pytest.mark.parametrize("parts", [("", "", ""), (", float[turns] tops", ", tops", ", float top")])
def test_a_loop_ends_where_its_data_say(tmp_path, parts):
    path = write_onnx(tmp_path / "m.onnx", HALVING % parts, **WEIGHTS)
    executor = nnrt.load(path).executor(ctx="cpu")
    for size, top, most in [(3, 1e6, 100), (9, 3, 100), (1, 1e30, 2**62), (4, 1e6, 5), (2, 9, 1)]:
        x = np.linspace(0, top, size + 1, dtype=np.float32)[1:]
        assert_agrees(executor, path, x=x, most=np.array(most))
    assert variants(executor) == 1


def test_a_loop_that_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("NNRT_MAX_TURNS", "1000")
    path = write_onnx(tmp_path / "m.onnx", HALVING % ("", "", ""), **WEIGHTS)
    executor = nnrt.load(path).executor(ctx="cpu")
    with pytest.raises(nnrt.NnrtError, match=r"end within 1,000 turns, .* NNRT_MAX_TURNS"):
        executor.forward({"x": [np.inf], "most": 2**62})


def test_a_state_that_grows_is_written_out(tmp_path):
    text = """g (float[n] x, int64 most) => (float[m] last) {
        last = Loop <body = b (int64 i, bool c, float[] state) => (bool d, float[] next) {
            d = Identity(c)
            next = Concat <axis = 0> (state, x)
        }> (most, yes, x)
    }"""
    executor = nnrt.load(path := write_onnx(tmp_path / "m.onnx", text, **WEIGHTS)).executor(
        ctx="cpu"
    )
    for size, most in [(3, 12), (5, 12), (2, 0)]:
        assert_agrees(executor, path, x=normal(size), most=np.array(most))


def test_each_way_of_a_branch_is_compiled_once(tmp_path):
    text = """g (float[n] x) => (float[m] y) {
        sum = ReduceSum <keepdims = 0> (x)
        nothing = Constant <value = float {0}> ()
        positive = Greater(sum, nothing)
        y = If <then_branch = t () => (float[] a) { a = Concat <axis = 0> (x, x) },
            else_branch = e () => (float[] b) { b = Exp(x) }> (positive)
    }"""
    executor = nnrt.load(path := write_onnx(tmp_path / "m.onnx", text)).executor(ctx="cpu")
    for size in range(1, 30):
        assert_agrees(executor, path, x=normal(size))
    assert variants(executor) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths_take_any_sequence(tmp_path, kind, gates):
    text = f"""g (float[steps, batch, 6] x, int32[batch] lengths)
        => (float[steps, 2, batch, 5] y, float[2, batch, 5] h) {{
        y, h = {kind} <hidden_size = 5, direction = "bidirectional"> (x, w, r, b, lengths)
    }}"""
    weights = {
        "w": normal(2, 5 * gates, 6),
        "r": normal(2, 5 * gates, 5),
        "b": normal(2, 10 * gates),
    }
    path = write_onnx(tmp_path / "m.onnx", text, **{name: x / 3 for name, x in weights.items()})
    executor = nnrt.load(path).executor(ctx="cpu")
    for steps in LENGTHS:
        lengths = np.array([steps, 1, (steps + 1) // 2], np.int32)[: 1 + steps % 3]
        assert_agrees(executor, path, x=normal(steps, len(lengths), 6), lengths=lengths)
    assert variants(executor) == 1
