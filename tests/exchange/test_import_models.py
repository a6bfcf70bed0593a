"""Imported models: their functions and parameters, dynamic axes, exact types, and the commands."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from graphs import assert_close, normal
from importing import assert_agrees, expected_outputs, write_onnx
from nnrt_cli.main import main

import nnrt
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.network.description import first_of

pytestmark = pytest.mark.usefixtures("_in_a_folder")


@pytest.fixture
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def kinds(model):
    return [function.type for function in first_of(model._data.description.networks).functions]


def classifier(batch="batch"):
    """As PyTorch writes one: shape arithmetic for `view`, and equal weights stored once."""
    text = f"""net (float[{batch},1,4,4] x) => (float[{batch},5] y) {{
        mean = Identity (shift)
        convolved = Conv <pads = [1, 1, 1, 1]> (x, conv)
        normalized = BatchNormalization (convolved, scale, shift, mean, variance)
        features = Relu (normalized)
        rows = Shape <end = 1> (features)
        target = Concat <axis = 0> (rows, rest)
        flat = Reshape (features, target)
        y = Gemm <transB = 1> (flat, dense, bias)
    }}"""
    vectors = {"scale": normal(3), "shift": normal(3) / 4, "variance": 1 + normal(3) ** 2}
    weights = {"conv": normal(3, 1, 3, 3), "dense": normal(5, 48) / 7, "bias": normal(5)}
    return write_onnx("net.onnx", text, rest=[-1], **vectors, **weights)


def encoder():
    """Its position table, mask and scale all follow from the length of the sequence."""
    text = """net (int64[batch,length] ids) => (float[batch,length,4] y, int64[batch] best) {
        size = Shape <start = 1> (ids)
        count = Squeeze (size)
        places = Range (zero, count, one)
        words = Gather (table, ids)
        where = Gather (positions, places)
        sum = Add (words, where)
        h = LayerNormalization (sum, scale)
        rows = Reshape (h, matrix)
        product = MatMul (rows, dense)
        shifted = Add (product, bias)
        shape = Shape (h)
        back = Reshape (shifted, shape)
        divisor = Cast <to = 1> (count)
        y = Div (back, divisor)
        best = ArgMax <axis = 1, keepdims = 0> (ids)
    }"""
    weights = {"table": normal(9, 4), "positions": normal(40, 4), "dense": normal(4, 4)}
    vectors = {"scale": normal(4), "bias": normal(4)}
    return write_onnx("net.onnx", text, zero=0, one=1, matrix=[-1, 4], **weights, **vectors)


def tokens(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape)


def test_layers_become_their_natural_functions_on_named_parameters(ctx):
    model = nnrt.load(path := classifier())
    assert kinds(model) == ["Convolution", "BatchNormalization", "ReLU", "Reshape", "Affine"]
    assert {name: x.shape for name, x in model.parameters.items()} == {
        **dict.fromkeys(("scale", "shift", "mean", "variance"), (1, 3, 1, 1)),
        "conv": (3, 1, 3, 3),
        "dense": (48, 5),
        "bias": (5,),
    }
    executor = model.executor(ctx=ctx, batch_size=3)
    assert (executor.inputs, executor.outputs) == ({"x": (3, 1, 4, 4)}, {"y": (3, 5)})
    assert_agrees(executor, path, x=normal(3, 1, 4, 4))


@pytest.mark.slow
def test_dynamic_axes_bind_for_each_call_on_shared_parameters(ctx):
    model = nnrt.load(path := encoder())
    assert {"Embed", "LayerNormalization", "Affine"} <= set(kinds(model))
    executor, inputs = model.executor(ctx=ctx), [tokens(1, 1), tokens(3, 7), tokens(2, 40)]
    for ids in inputs:
        assert_agrees(executor, path, ids=ids)
    model.parameters["dense"] = 2 * model.parameters["dense"]
    model.parameters["bias"] = 2 * model.parameters["bias"]
    for ids in [*inputs, tokens(2, 2)]:
        assert_close(
            executor.forward({"ids": ids})["y"], 2 * expected_outputs(path, {"ids": ids})["y"]
        )


def test_bindings_are_bounded_and_serve_several_threads():
    executor = nnrt.load(path := encoder()).executor(ctx="numpy")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: assert_agrees(executor, path, ids=tokens(2, n)), range(1, 20)))
    assert len(executor._programs._variants) == MOST_PROGRAMS


def test_cached_programs_tell_apart_models_that_differ_only_in_types_or_constants():
    for name, step in (("int8", 100), ("int32", 100), ("int32", 2**30 + 1), ("int32", 2**30 + 2)):
        text = f"net ({name}[2] x) => ({name}[2] y) {{ y = Add (x, step) }}"
        path = write_onnx("net.onnx", text, step=np.array(step, name))
        x = np.array([1, 100], name)
        for _ in range(2):
            y = nnrt.load(path).executor(ctx="cpu").forward({"x": x})["y"]
            np.testing.assert_array_equal(y, x + np.array(step, name), strict=True)


@pytest.mark.parametrize("name", ["int64", "uint64"])
def test_64_bit_integers_are_exact(name, ctx):
    text = f"""net ({name}[n] a, {name}[n] b) => ({name}[n] q, {name}[n] r, {name}[n] top,
            bool[n] same, {name}[n] bits) {{
        q = Div (a, b)
        r = Mod (a, b)
        top = Max (a, large)
        same = Equal (a, large)
        bits = BitwiseXor (a, b)
    }}"""
    bounds, random = np.iinfo(name), np.random.default_rng(0)
    a = random.integers(bounds.min, bounds.max, 200, name)
    b = random.integers(bounds.min, bounds.max, 200, name) >> random.integers(0, 58, 200, name) | 1
    a[:3], b[:3] = [bounds.max, 2**62 + 1, 2**62], [1, 3, 2**62 + 1]
    path = write_onnx("net.onnx", text, 18, large=a[1])
    found = nnrt.load(path).executor(ctx=ctx).forward({"a": a, "b": b})
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    assert found["q"].tolist() == [abs(m) // abs(n) * (1 if m * n > 0 else -1) for m, n in pairs]
    for key, y in {
        "r": a % b,
        "top": np.maximum(a, a[1]),
        "same": a == a[1],
        "bits": a ^ b,
    }.items():
        np.testing.assert_array_equal(found[key], y, strict=True)


def test_shapes_and_branches_may_come_from_the_data(ctx):
    text = """net (float[n] x, int64[2] shape) => (float[a,b] y, float[c] positive) {
        is_positive = Greater (x, zero)
        positive = Compress (x, is_positive)
        total = ReduceSum <keepdims = 0> (x)
        is_large = Greater (total, zero)
        chosen = If (is_large) <
            then_branch = yes () => (float[n] a) { a = Mul (x, weight) },
            else_branch = no () => (float[n] b) { b = Neg (x) }>
        y = Reshape (chosen, shape)
    }"""
    path = write_onnx("net.onnx", text, zero=np.float32(0), weight=normal(6))
    executor = (model := nnrt.load(path)).executor(ctx=ctx)
    assert executor.outputs == {"y": (-1, -1), "positive": (-1,)}
    for offset, shape in ((0, [2, 3]), (9, [2, 3]), (-9, [2, 3]), (9, [-1, 1])):
        assert_agrees(executor, path, x=normal(6) + offset, shape=np.array(shape))
    with pytest.raises(nnrt.NnrtError, match=r"not written as one network: .*\(Compress\)"):
        model.save("net.nnp")
    assert "chosen as it runs" in run("info net.onnx").stdout
    np.savez("in.npz", x=normal(6), shape=[3, 2])
    run(f"infer net.onnx in.npz -o out.npz --ctx {ctx}")
    assert np.load("out.npz")["y"].shape == (3, 2)


def test_functions_and_loops_are_written_out():
    text = """net (float[2,3] x) => (float[2,3] y, float[n,2,3] steps) {
        y, steps = Loop (count, go, x) <body = turn (int64 i, bool on, float[2,3] h)
                => (bool still, float[2,3] next, float[2,3] row) {
            still = Identity (on)
            next = local.Leak <slope = 0.25> (h)
            row = Add (next, x)
        }>
    }
    <domain: "local", opset_import: ["": 17]>
    Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    path = write_onnx("net.onnx", text, count=3, go=True)
    assert_agrees(nnrt.load(path).executor(ctx="numpy"), path, x=normal(2, 3))


@pytest.mark.parametrize(
    ("kind", "settings", "more", "is_native"),
    [
        ("LSTM", "", "", True),
        ("LSTM", "", ", lengths", False),
        ("GRU", ", linear_before_reset = 1", "", True),
        ("GRU", ", clip = 0.5", "", False),
        ("RNN", "", "", True),
    ],
)
def test_recurrent_layers(kind, settings, more, is_native):
    text = f"""net (float[4,batch,2] x, int32[batch] lengths)
            => (float[4,2,batch,3] y, float[2,batch,3] h) {{
        y, h = {kind} <hidden_size = 3, direction = "bidirectional"{settings}> (x, w, r, b{more})
    }}"""
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]
    weights = {
        "w": normal(2, 3 * gates, 2),
        "r": normal(2, 3 * gates, 3),
        "b": normal(2, 6 * gates),
    }
    model = nnrt.load(path := write_onnx("net.onnx", text, **weights))
    assert (kind in kinds(model)) == is_native
    inputs = {"x": normal(4, 3, 2), "lengths": np.int32([4, 1, 2])}
    assert_agrees(model.executor(ctx="numpy"), path, **inputs)
    model.save("net.nnp")
    saved = nnrt.load("net.nnp").executor(ctx="numpy")
    assert_close(saved.forward(inputs)["y"], expected_outputs(path, inputs)["y"])


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Softmax (x)"),
        (7, "Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)"),
        (7, "Pad <pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 3.0> (x)"),
        (9, "Slice <starts = [1], ends = [-1], axes = [3]> (x)"),
        (9, "Clip <min = -0.5> (x)"),
        (10, 'Resize <mode = "linear"> (x, scales)'),
        (11, "ReduceSum <axes = [-1, 1], keepdims = 0> (x)"),
        (11, "Unsqueeze <axes = [-1, 0]> (x)"),
        (11, "AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)"),
        (11, 'ConvTranspose <strides = [2, 2], auto_pad = "SAME_LOWER"> (x, w)'),
        (11, 'Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)'),
    ],
)
def test_older_opsets(opset, node):
    weights = {"scales": np.float32([1, 1, 2, 2]), "w": normal(2, 2, 3, 3)}
    path = write_onnx(
        "net.onnx", f"net (float[1,2,4,6] x) => (y) {{ y = {node} }}", opset, **weights
    )
    assert_agrees((model := nnrt.load(path)).executor(ctx="numpy"), path, x=normal(1, 2, 4, 6))
    assert "scales" not in model.parameters


def test_quantized_models(ctx):
    text = """net (float[batch,600] x) => (float[batch,3] y, int32[batch,3] sums) {
        q = QuantizeLinear (x, step, zero)
        back = DequantizeLinear (q, step, zero)
        w = DequantizeLinear <axis = 1> (weight, steps)
        y = MatMul (back, w)
        sums = MatMulInteger (q, weight, zero)
    }"""
    weight = np.random.default_rng(0).integers(200, 256, (600, 3), np.uint8)
    settings = {"step": np.float32(0.01), "zero": np.uint8(3), "steps": np.float32([1, 2, 3]) / 99}
    model = nnrt.load(path := write_onnx("net.onnx", text, weight=weight, **settings))
    assert_agrees(model.executor(ctx=ctx), path, x=2.3 + normal(2, 600) / 9)  # sums past 2 ** 24
    np.testing.assert_array_equal(model.parameters["weight"], weight)


def test_half_precision_keeps_its_type():
    text = "net (float16[2,3] x) => (float16[2,3] y) { y = Mul (x, w) }"
    x, w = normal(2, 3).astype("f2"), normal(3).astype("f2")
    y = nnrt.load(write_onnx("net.onnx", text, w=w)).executor(ctx="numpy").forward({"x": x})["y"]
    np.testing.assert_array_equal(y, x * w, strict=True)


def test_a_weight_may_be_read_in_two_layouts_and_has_a_gradient(ctx):
    text = """net (float[batch,3] x) => (float[batch,3] y) {
        h = Gemm <transB = 1> (x, w)
        y = MatMul (h, w)
    }"""
    x, w, dy = normal(4, 3), normal(2, 3), normal(4, 3) + 1
    executor = nnrt.load(write_onnx("net.onnx", text, w=w)).executor(ctx=ctx, wrt=["x", "w"])
    assert_close(executor.forward({"x": x})["y"], x @ w.T @ w)
    found = executor.backward({"y": dy})
    assert_close(found["x"], dy @ w.T @ w)
    assert_close(found["w"], (x.T @ dy + dy.T @ x) @ w.T)


def test_any_value_of_the_graph_can_be_an_output():
    model, x = nnrt.load(classifier()), normal(2, 1, 4, 4)
    found = model.executor(ctx="numpy", outputs=["features", "flat", "target"]).forward({"x": x})
    assert np.array_equal(found["features"].reshape(2, 48), found["flat"])
    assert found["target"].tolist() == [2, -1]
    with pytest.raises(nnrt.NnrtError, match="no value 'feature'; the nearest are 'features'"):
        model.executor(outputs=["feature"])


def test_a_fixed_batch_size_gives_way_where_the_network_allows():
    x = normal(3, 1, 4, 4)
    expected = expected_outputs(classifier(), {"x": x})["y"]
    executor = nnrt.load(classifier(batch=1)).executor(ctx="numpy", batch_size=3)
    assert executor.outputs == {"y": (3, 5)}
    assert_close(executor.forward({"x": x})["y"], expected)


def test_a_saved_model_has_the_chosen_sizes_and_any_batch_size():
    path = encoder()
    assert json.loads(run("info net.onnx --json").stdout)["dynamic_axes"] == {
        "batch": 1,
        "length": 16,
    }
    run("export net.onnx net.nnp --size length=5")
    executor = nnrt.load("net.nnp").executor(ctx="numpy")
    assert executor.inputs == {"ids": (1, 5)}
    for ids in (tokens(1, 5), tokens(5, 5)):
        for name, y in expected_outputs(path, {"ids": ids}).items():
            assert_close(executor.forward({"ids": ids})[name], y.astype(np.float32))
    assert nnrt.load(path, sizes={"length": 7}).executor(ctx="numpy").inputs == {"ids": (1, 7)}
    assert "'batch', 'length'" in run("export net.onnx net.nnp --size width=5", 1).stderr
    assert "no dynamic axis 'width'" in run("info net.nnp --size width=5", 1).stderr


def test_later_files_give_parameters():
    model = nnrt.load(path := classifier())
    model.parameters["bias"] += 1
    model.save("weights.npz")
    x = {"x": normal(2, 1, 4, 4)}
    y = nnrt.load(path, "weights.npz").executor(ctx="numpy").forward(x)["y"]
    assert_close(y, expected_outputs(path, x)["y"] + 1)


def test_the_commands_run_and_fine_tune_a_file():
    path, x = classifier(), normal(40, 1, 4, 4)
    labels = x.mean((1, 2, 3)) > 0
    np.save("x.npy", x)
    run("infer net.onnx x.npy -b 16 -o out.npz --ctx numpy")
    assert_close(np.load("out.npz")["y"], expected_outputs(path, {"x": x})["y"])
    rows = (",".join(map(str, [*row.ravel(), int(y)])) for row, y in zip(x, labels, strict=True))
    Path("data.csv").write_text(
        "\n".join([",".join([*(f"x__{i}" for i in range(16)), "y"]), *rows])
    )
    run("forward net.onnx -d data.csv -o forward --ctx numpy")
    run("train net.onnx --data data.csv --classes 2 --epochs 15 --lr 0.05 --ctx numpy -o results")
    tuned = nnrt.load("results/results.nnp")
    scores = tuned.executor(ctx="numpy").forward({"x": x})["y"]
    assert np.mean(scores.argmax(1) == labels) >= 0.9
    assert not np.allclose(tuned.parameters["mean"], tuned.parameters["shift"])
