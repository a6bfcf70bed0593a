"""The operators that ONNX Runtime's optimizers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from graphs import assert_close
from importing import assert_agrees, expected_outputs
from runtime_nodes import SIZES, Fed, assert_imports, check, data_for, drawn, write_node

import nnrt

ROWS = Fed(("batch", "length", 16))
WITH_NO_PAST = [*SIZES, {"batch": 1, "length": 4, "past": 0}]


def vector(size=16, seed=0):
    return drawn((size,), seed=seed)


@pytest.mark.parametrize(
    ("operator", "more", "settings"),
    [
        ("Gelu", {}, {}),
        ("BiasGelu", {"b": vector()}, {}),
        ("FastGelu", {}, {}),
        ("FastGelu", {"b": vector()}, {}),
        ("QuickGelu", {}, {}),
        ("QuickGelu", {}, {"alpha": 1.0}),
    ],
)
def test_activations(tmp_path, operator, more, settings):
    check(tmp_path, operator, {"x": ROWS, **more}, **settings)


@pytest.mark.parametrize(
    ("a", "b", "settings"),
    [
        (("batch", "length", 4), (4, 5), {"alpha": 0.5}),
        (("batch", 4, "length"), ("batch", 5, 4), {"transA": 1, "transB": 1}),
        (("length", "batch", 2, 4), (4, "batch", 2, 5), {"transBatchA": 1, "transBatchB": 1}),
        ((4, "batch", 2, "length"), ("batch", 2, 4, 5), {"transBatchA": 1, "transA": 1}),
    ],
)
def test_products(tmp_path, a, b, settings):
    check(tmp_path, "FusedMatMul", {"a": Fed(a), "b": Fed(b)}, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "Relu"},
        {"activation": "Tanh", "alpha": 0.5, "beta": 2.0},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
    ],
)
def test_gemm(tmp_path, settings):
    operands = {"a": Fed(("batch", 5)), "b": drawn((16, 5)), "c": vector()}
    check(tmp_path, "FusedGemm", operands, transB=1, **settings)


@pytest.mark.parametrize(
    ("settings", "residual"),
    [
        ({"activation": "Relu"}, Fed(("batch", 4, 5, 6))),
        ({"activation": "Sigmoid"}, None),
        ({"activation": "Clip", "activation_params": [-0.5, 2.0]}, None),
        ({"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}, None),
        ({"activation": "LeakyRelu", "activation_params": [0.3]}, None),
    ],
)
def test_convolution(tmp_path, settings, residual):
    operands = {"x": Fed(("batch", 3, 5, 6)), "w": drawn((4, 3, 3, 3)), "b": vector(4)}
    check(tmp_path, "FusedConv", operands | {"z": residual}, pads=[1] * 4, **settings)


@pytest.mark.parametrize("axis", [-1, 1])
def test_rms_normalization(tmp_path, axis):
    operands = {"x": Fed(("batch", 3, 16)), "g": drawn((3, 16)[axis - 1 if axis > 0 else 1 :])}
    outputs = "y", "factor"
    check(tmp_path, "SimplifiedLayerNormalization", operands, outputs, domain="", axis=axis)


@pytest.mark.parametrize("outputs", [("y",), ("y", "", "", "sum"), ("y", "mean", "factor", "sum")])
def test_normalizing_a_sum(tmp_path, outputs):
    operands = {"x": ROWS, "skip": ROWS, "g": vector(), "b": vector(seed=1)}
    check(tmp_path, "SkipSimplifiedLayerNormalization", operands, outputs, epsilon=0.1)
    check(tmp_path, "SkipLayerNormalization", operands | {"c": vector(seed=2)}, outputs)


def test_a_skip_may_serve_the_whole_batch(tmp_path):
    operands = {"x": ROWS, "skip": Fed(("length", 16)), "g": vector()}
    check(tmp_path, "SkipLayerNormalization", operands)


@pytest.mark.parametrize("is_full", [False, True])
def test_embedding_and_normalization(tmp_path, is_full):
    ids = Fed(("batch", "length"), "i4", (0, 1))
    operands = {"words": ids._replace(span=(0, 29)), "segments": ids, "word": drawn((30, 16))}
    operands |= {"place": drawn((20, 16)), "segment": drawn((2, 16)), "g": vector()}
    operands |= {"b": vector(seed=1), "mask": ids, "places": ids._replace(span=(0, 19))}
    operands |= {} if is_full else dict.fromkeys(("segments", "segment", "mask", "places"))
    check(tmp_path, "EmbedLayerNormalization", operands, ("y", "lengths", "sum"))


MASKS = {
    "none": None,
    "ends": Fed(("batch",), "i4", (1, 4)),
    "keys": Fed(("batch", "past + length"), "i4", (0, 3)),
    "pairs": Fed(("batch", "length", "past + length"), "i4", (0, 3)),
}
SCORE_BIAS = Fed((1, 2, "length", "past + length"))
PROJECTION = {"x": ROWS, "w": drawn((16, 48)) / 4, "b": vector(48)}


@pytest.mark.sampled
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_with_a_cache(tmp_path, mask, is_causal):
    operands = PROJECTION | {"mask": MASKS[mask], "past": Fed((2, "batch", 2, "past", 8))}
    settings = {"num_heads": 2, "unidirectional": is_causal, "mask_filter_value": -50.0}
    check(tmp_path, "Attention", operands, ("y", "present"), WITH_NO_PAST, **settings)


def test_attention_with_a_bias_and_other_widths(tmp_path):
    operands = PROJECTION | {"mask": None, "past": None, "bias": Fed((1, 2, "length", "length"))}
    check(tmp_path, "Attention", operands, num_heads=2, qkv_hidden_sizes=[12, 12, 24], scale=0.3)


def test_attention_between_starts_and_ends(tmp_path):
    operands = PROJECTION | {"mask": Fed(("batch + batch",), "i4")}
    inputs = data_for(operands, batch=2, length=6) | {"mask": np.int32([6, 4, 2, 1])}
    assert_imports(write_node(tmp_path, "Attention", operands, num_heads=2), [inputs])


@pytest.mark.sampled
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("is_causal", [0, 1])
def test_multi_head_attention_with_a_cache(tmp_path, mask, is_causal):
    past = Fed(("batch", 2, "past", 8))
    operands = {"q": ROWS, "k": ROWS, "v": ROWS, "b": vector(48), "mask": MASKS[mask]}
    operands |= {"bias": SCORE_BIAS, "past_k": past, "past_v": past}
    settings = {"num_heads": 2, "unidirectional": is_causal, "mask_filter_value": -50.0}
    outputs = "y", "present_k", "present_v"
    check(tmp_path, "MultiHeadAttention", operands, outputs, WITH_NO_PAST, **settings)


@pytest.mark.parametrize(
    ("key", "value"),
    [(("batch", "past", 16), ("batch", "past", 6)), (("batch", 2, "past", 8),) * 2],
)
def test_cross_attention(tmp_path, key, value):
    bias = vector(38 if len(value) == 3 else 48)
    operands = {"q": ROWS, "k": Fed(key), "v": Fed(value), "b": bias}
    outputs = "y", "", "", "scores"
    path = write_node(tmp_path, "MultiHeadAttention", operands, outputs, num_heads=2, scale=0.2)
    model = onnx.load(path)  # ONNX Runtime does not infer the type of the scores
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, path)
    assert_imports(path, [data_for(operands, **sizes) for sizes in SIZES])


@pytest.mark.parametrize("count", [2, 3])
def test_stacked_projections(tmp_path, ctx, count):
    """ONNX Runtime runs these only on a GPU, so it gets the parts."""
    apart = dict.fromkeys("qkv", ROWS)
    inputs = data_for(apart, batch=2, length=5)
    path = write_node(tmp_path, "MultiHeadAttention", apart, num_heads=2)
    expected = expected_outputs(path, inputs)["y"]
    parts = [inputs.pop(name).reshape(2, 5, 2, 8) for name in "qkv"[-count:]]
    operands = dict.fromkeys(inputs, ROWS) | {"x": Fed(("batch", "length", 2, count, 8))}
    model = nnrt.load(write_node(tmp_path, "MultiHeadAttention", operands, num_heads=2))
    assert_close(model.executor(ctx=ctx).forward(inputs | {"x": np.stack(parts, 3)})["y"], expected)


def tables(half):
    angles = drawn((40, half))
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("x", "positions", "half", "settings"),
    [
        (ROWS, ("batch", "length"), 4, {}),
        (ROWS, (1,), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        (Fed(("batch", 3, "length", 8)), ("batch", "length"), 4, {}),
    ],
)
def test_rotary_embedding(tmp_path, x, positions, half, settings, interleaved):
    operands = {"x": x, "positions": Fed(positions, "i8", (0, 20)), **tables(half)}
    check(tmp_path, "RotaryEmbedding", operands, interleaved=interleaved, **settings)


def grouped(**more):
    """As in exported decoders, the total length is that of a mask."""
    kv, past = Fed(("batch", "length", 32)), Fed(("batch", 2, "past", 16))
    operands = {"q": Fed(("batch", "length", 96)), "k": kv, "v": kv, "past_k": past, "past_v": past}
    operands |= {"last": Fed(("batch",), "i4"), "total": ..., "_mask": Fed(("batch", "total"))}
    return operands | dict.fromkeys(("cos", "sin", "positions", "bias", "sink")) | more


def write_grouped(folder, operands, **settings):
    before = [
        onnx.helper.make_node("Shape", ["_mask"], ["wide"], start=1),
        onnx.helper.make_node("Cast", ["wide"], ["total"], to=onnx.TensorProto.INT32),
    ]
    settings |= {"num_heads": 6, "kv_num_heads": 2}
    outputs = "y", "present_k", "present_v"
    return write_node(folder, "GroupQueryAttention", operands, outputs, before, **settings)


STEPS = [  # the length, the cache's size, and each row's tokens after the step
    (1, 6, [7, 4]),
    (5, 0, [5, 5]),
    (5, 0, [5, 3, 4]),  # a padded prompt
    (3, 4, [7]),
    (1, 12, [6, 9]),  # a cache with room to spare
    (4, 12, [4]),
]


def steps_for(operands, steps=STEPS):
    return [
        data_for(operands, batch=len(ends), length=length, past=past, total=max(ends))
        | {"last": np.int32(ends) - 1}
        for length, past, ends in steps
    ]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("more", "settings"),
    [
        ({}, {}),
        ({}, {"causal": 0}),
        ({}, {"local_window_size": 3, "scale": 0.3}),
        ({}, {"smooth_softmax": 1}),
        ({"sink": vector(6)}, {}),
        ({"bias": Fed(("batch", 1, "length", "total"))}, {"softcap": 1.5}),
        (tables(8), {"do_rotary": 1}),
        (tables(8), {"do_rotary": 1, "rotary_interleaved": 1}),
        (tables(8) | {"positions": Fed(("batch", "length"), "i8", (0, 20))}, {"do_rotary": 1}),
        (tables(8) | {"q": Fed(("batch", "length", 160)), "k": None, "v": None}, {"do_rotary": 1}),
    ],
)
def test_grouped_attention(tmp_path, more, settings):
    operands = grouped(**more)
    assert_imports(write_grouped(tmp_path, operands, **settings), steps_for(operands))


def test_grouped_attention_with_no_cache(tmp_path):
    operands = grouped(past_k=None, past_v=None)
    assert_imports(write_grouped(tmp_path, operands), steps_for(operands, STEPS[1:3]))


def test_the_total_length_may_be_data(tmp_path, ctx):
    operands = grouped(total=Fed((), "i4"), _mask=None)
    outputs, heads = ("y", "present_k", "present_v"), {"num_heads": 6, "kv_num_heads": 2}
    path = write_node(tmp_path, "GroupQueryAttention", operands, outputs, **heads)
    executor = nnrt.load(path).executor(ctx=ctx)
    for inputs in steps_for(operands):
        assert_agrees(executor, path, **inputs | {"total": np.array(inputs["last"].max() + 1)})


@pytest.mark.parametrize(
    ("more", "settings", "words"),
    [
        ({}, {"k_quant_type": "PER_TENSOR"}, "a quantized cache is not supported"),
        ({}, {"qk_output": 1}, "qk_output=1 is not supported"),
        ({}, {"sliding_window_cache": 1}, "sliding_window_cache=1 is not supported"),
        ({}, {"kv_cache_bit_width": 4}, "GroupQueryAttention with kv_cache_bit_width"),
        ({"k_s": None, "v_s": None, "q_norm": vector()}, {}, "such as q_norm_weight"),
    ],
)
def test_refusals_of_grouped_attention(tmp_path, more, settings, words):
    with pytest.raises(nnrt.NnrtError, match=words):
        nnrt.load(write_grouped(tmp_path, grouped(**more), **settings))


@pytest.mark.parametrize(
    ("more", "settings", "words"),
    [
        ({}, {"do_rotary": 1}, "do_rotary"),
        ({}, {"past_present_share_buffer": 1}, "past_present_share_buffer=1"),
        ({"mask": Fed(("batch", 1, 32, 32), "i4")}, {}, "a mask of shape"),
    ],
)
def test_refusals_of_attention(tmp_path, more, settings, words):
    with pytest.raises(nnrt.NnrtError, match=f"{words}.* is not supported"):
        nnrt.load(write_node(tmp_path, "Attention", PROJECTION | more, num_heads=2, **settings))


def test_an_unknown_activation_is_refused(tmp_path):
    operands = {"a": Fed(("batch", 5)), "b": drawn((5, 4))}
    with pytest.raises(nnrt.NnrtError, match="activation='Softmax' is not supported"):
        nnrt.load(write_node(tmp_path, "FusedGemm", operands, activation="Softmax"))


def test_a_file_for_one_processor_is_refused_with_the_cure(tmp_path):
    path = write_node(tmp_path, "ReorderInput", {"x": ROWS}, domain="com.microsoft.nchwc")
    with pytest.raises(nnrt.NnrtError, match=r"nchwc\.ReorderInput; .*ORT_ENABLE_EXTENDED"):
        nnrt.load(path)
