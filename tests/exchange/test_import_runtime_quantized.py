"""The operators that ONNX Runtime's quantizers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from importing import assert_agrees
from runtime_nodes import DOMAIN, SIZES, Fed, assert_imports, check, data_for, drawn, write_node

import nnrt

f32 = np.float32
INT4, UINT4 = map(
    onnx.helper.tensor_dtype_to_np_dtype, (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
)
ROWS = Fed(("batch", "length", 40))
both_signs = pytest.mark.parametrize("dtype", ["u1", "i1"])


def quantized(name, x, scale, zero, dtype):
    """A tensor, its scale and its zero point, which is given as for uint8."""
    shifted = zero and np.array(zero - 128 * (dtype == "i1"), dtype)
    return ({name: x} if x is not None else {}) | {f"{name}_s": f32(scale), f"{name}_z": shifted}


def weight(*shape, seed=0):
    """Of 7 bits, since ONNX Runtime's sums overflow on processors without VNNI."""
    return drawn(shape, "i1", (-64, 63), seed)


def scales(*shape, seed=0):
    return np.asarray(0.002 + 0.003 * np.abs(drawn(shape, seed=seed)), f32)


@both_signs
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
def test_pairs_broadcast(tmp_path, operator, dtype):
    operands = quantized("a", Fed(("batch", "length", 6), dtype), 0.02137, 121, dtype)
    operands |= quantized("b", drawn((6,), dtype), 0.01319, 140, dtype)
    check(tmp_path, operator, operands | quantized("y", None, 0.04171, 117, dtype))


@pytest.mark.sampled
@both_signs
@pytest.mark.parametrize(
    ("operator", "scale", "zero", "settings"),
    [
        ("QLinearSigmoid", 1 / 256, None, {}),
        ("QLinearLeakyRelu", 0.01713, 40, {"alpha": 0.2}),
        ("QLinearLeakyRelu", 0.01713, 40, {}),
        ("QLinearSoftmax", 1 / 256, 1, {"opset": 13, "axis": 2}),
        ("QLinearSoftmax", 1 / 256, 1, {"opset": 13}),
        ("QLinearSoftmax", 1 / 256, 1, {"opset": 11, "axis": 2}),
        ("QLinearGlobalAveragePool", 0.01713, 120, {}),
        ("QLinearGlobalAveragePool", 0.01713, 120, {"channels_last": 1}),
        ("QLinearAveragePool", 0.01713, 120, {"kernel_shape": [3, 2], "strides": [2, 1]}),
        ("QLinearAveragePool", 0.01713, 120, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        (
            "QLinearAveragePool",
            0.01713,
            120,
            {"kernel_shape": [3, 3], "pads": [1] * 4, "channels_last": 1, "count_include_pad": 1},
        ),
    ],
)
def test_operators_of_one_tensor(tmp_path, dtype, operator, scale, zero, settings):
    operands = quantized("x", Fed(("batch", 4, 5, 6), dtype), 0.02137, 121, dtype)
    check(tmp_path, operator, operands | quantized("y", None, scale, zero, dtype), **settings)


@both_signs
def test_joining_and_choosing(tmp_path, dtype):
    x = Fed(("batch", "length", 3), dtype)
    pair = quantized("a", x, 0.02137, 121, dtype) | quantized("b", x, 0.04171, 90, dtype)
    result = quantized("y", None, 0.04171, 90, dtype)
    check(tmp_path, "QLinearConcat", result | pair, axis=-2)
    check(tmp_path, "QLinearWhere", {"c": Fed(("batch", "length", 3), "?")} | pair | result)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_quantizing_along_an_axis(tmp_path, dtype):
    settings = {"s": scales(40), "z": drawn((40,), dtype, (0, 99))}
    check(tmp_path, "QuantizeLinear", {"x": ROWS, **settings}, axis=2)
    check(tmp_path, "DequantizeLinear", {"x": ROWS._replace(dtype=dtype), **settings}, axis=-1)


@pytest.mark.parametrize("is_turned", [0, 1])
@pytest.mark.parametrize("gives_floats", [False, True])
def test_gemm(tmp_path, is_turned, gives_floats):
    a = Fed((300, "batch") if is_turned else ("batch", 300), "u1")
    operands = quantized("a", a, 0.02137, 121, "u1")
    operands |= {"b": weight(7, 300) if is_turned else weight(300, 7), "b_s": scales(7)}
    operands |= {"b_z": np.zeros(7, "i1"), "c": drawn((7,), "i4", (-9000, 9000))}
    operands |= {} if gives_floats else quantized("y", None, 0.1171, 117, "u1")
    check(tmp_path, "QGemm", operands, alpha=0.75, transA=is_turned, transB=is_turned)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_convolution(tmp_path, channels_last):
    operands = quantized("x", Fed(("batch", 4, 5, 4), "u1"), 0.02137, 121, "u1")
    operands |= {"w": weight(6, 2, 3, 3), "w_s": scales(6), "w_z": np.zeros(6, "i1")}
    operands |= quantized("y", None, 0.02171, 117, "u1") | {"b": drawn((6,), "i4", (-900, 900))}
    check(tmp_path, "QLinearConv", operands, channels_last=channels_last, group=2, pads=[1] * 4)


def test_max_pooling_with_channels_last(tmp_path):
    operands = {"x": Fed(("batch", 7, 6, 3), "u1")}
    check(tmp_path, "NhwcMaxPool", operands, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


@pytest.mark.parametrize("columns", [(), (30,)])
def test_products_that_give_floats(tmp_path, columns):
    b, b_s, b_z, bias = (
        weight(40, 30),
        scales(*columns),
        drawn(columns, "i1", (-3, 3)),
        drawn((30,)),
    )
    check(tmp_path, "DynamicQuantizeMatMul", {"a": ROWS, "b": b, "s": b_s, "z": b_z, "c": bias})
    check(tmp_path, "DynamicQuantizeMatMul", {"a": ROWS, "b": b, "s": b_s})
    operands = {"a": ROWS._replace(dtype="u1"), "b": b, "a_s": f32(0.02), "b_s": b_s}
    check(tmp_path, "MatMulIntegerToFloat", operands | {"a_z": np.uint8(9), "b_z": b_z, "c": bias})


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "columns"), [("forward", ()), ("bidirectional", (24,))])
def test_lstm(tmp_path, direction, columns):
    count = 1 + (direction == "bidirectional")
    operands = {"x": Fed(("length", "batch", 50)), "w": weight(count, 50, 24)}
    operands |= {"r": weight(count, 6, 24), "b": drawn((count, 48)), "lengths": None}
    operands |= {"h": Fed((count, "batch", 6)), "c": None, "p": None}
    for seed, name in enumerate("wr"):
        operands[f"{name}_s"] = scales(count, *columns, seed=seed)
        operands[f"{name}_z"] = np.zeros((count, *columns), "i1")
    settings = {"direction": direction, "hidden_size": 6}
    path = write_node(tmp_path, "DynamicQuantizeLSTM", operands, ("y", "y_h", "y_c"), **settings)
    for ctx in ("numpy", "cpu"):
        executor = nnrt.load(path).executor(ctx=ctx)
        for sizes in SIZES:
            assert_agrees(executor, path, **data_for(operands, **sizes))
    operands["x"] = Fed((4, "batch", 50))  # a saved loop has one length
    check(tmp_path, "DynamicQuantizeLSTM", operands, ("y", "y_h", "y_c"), **settings)


@pytest.mark.parametrize("columns", [(), (48,)])
def test_attention(tmp_path, columns):
    operands = {"x": ROWS._replace(dtype="u1"), "w": weight(40, 48), "b": drawn((48,))}
    operands |= {"x_s": f32(0.01), "w_s": scales(*columns)}
    operands |= {"mask": Fed(("batch", "past + length"), "i4", (1, 1)), "x_z": np.uint8(120)}
    operands |= {"w_z": np.zeros(columns, "i1"), "past": Fed((2, "batch", 2, "past", 8))}
    check(tmp_path, "QAttention", operands, ("y", "present"), num_heads=2, unidirectional=1)


@pytest.mark.parametrize("has_segments", [False, True])
def test_embedding_and_normalization(tmp_path, has_segments):
    ids = Fed(("batch", "length"), "i4", (0, 1))
    shapes = {"word": (70, 16), "place": (20, 16), "segment": (2, 16), "g": (16,), "b": (16,)}
    operands = {"words": ids._replace(span=(0, 69)), "segments": ids}
    operands |= {name: drawn(x, "u1", seed=len(name)) for name, x in shapes.items()} | {"mask": ids}
    operands |= {f"{name}_s": scales(seed=i) for i, name in enumerate(shapes)}
    operands |= {f"{name}_z": np.uint8(120 + i) for i, name in enumerate(shapes)}
    operands |= {name: None for name in operands if name.startswith("segment") and not has_segments}
    check(tmp_path, "QEmbedLayerNormalization", operands, ("y", "lengths"), epsilon=1e-5)


def few_bits(bits, depth, zeros=None):
    blocks = -(-depth // 32)
    operands = {"x": Fed(("batch", "length", depth)), "w": drawn((50, blocks, 4 * bits), "u1")}
    packed = drawn((50, -(-blocks * bits // 8)), "u1")
    given = {None: None, "packed": packed, "floats": drawn((50, blocks)) + 2}[zeros]
    return operands | {"s": scales(50, blocks), "z": given, "groups": None, "b": drawn((50,))}


@pytest.mark.sampled
@pytest.mark.parametrize("depth", [96, 75])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [*((n, z) for n in (2, 4, 8) for z in (None, "packed")), (4, "floats"), (2, "floats")],
)
def test_weights_of_few_bits(tmp_path, bits, zeros, depth):
    operands = few_bits(bits, depth, zeros)
    check(tmp_path, "MatMulNBits", operands, K=depth, N=50, bits=bits, block_size=32)
    parameters = nnrt.load(tmp_path / "node.onnx").parameters
    np.testing.assert_array_equal(parameters["w"].ravel(), operands["w"].ravel())


def test_older_files_have_flat_scales_and_zero_points(tmp_path):
    operands = few_bits(4, 96, "packed") | {"b": None}
    operands |= {name: operands[name].ravel() for name in "sz"}
    check(tmp_path, "MatMulNBits", operands, K=96, N=50, block_size=32)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_weights_of_bitsandbytes(tmp_path, quant_type):
    operands = {"x": Fed(("batch", "length", 45)), "w": drawn((1148,), "u1"), "s": scales(72)}
    check(tmp_path, "MatMulBnb4", operands, K=45, N=51, block_size=32, quant_type=quant_type)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gathering_packed_rows(tmp_path, bits, has_zeros):
    operands = {"w": drawn((90, 6 * bits), "u1"), "ids": Fed(("batch", "length"), "i8", (-90, 89))}
    zeros = drawn((90, -(-3 * bits // 8)), "u1") if has_zeros else None
    operands |= {"s": scales(90, 3), "z": zeros}
    check(tmp_path, "GatherBlockQuantized", operands, bits=bits, block_size=16)


def nibbles(shape, dtype):
    return drawn(shape, "i1", (-8, 7) if dtype == INT4 else (0, 15)).astype(dtype)


@pytest.mark.parametrize(("dtype", "has_zeros"), [(INT4, True), (UINT4, True), (UINT4, False)])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 0), (1, 1)])
def test_gathering_4_bit_integers(tmp_path, dtype, has_zeros, gathered, blocked):
    blocks = (41, 3) if blocked else (3, 37)
    operands = {"w": nibbles((41, 37), dtype), "ids": Fed(("batch", "length"), "i4", (0, 36))}
    operands |= {"s": scales(*blocks), "z": nibbles(blocks, dtype) if has_zeros else None}
    axes = {"gather_axis": gathered, "quantize_axis": blocked}
    check(tmp_path, "GatherBlockQuantized", operands, block_size=16, **axes)


@pytest.mark.parametrize(("dtype", "is_external"), [(INT4, False), (UINT4, True)])
def test_the_standards_4_bit_integers(tmp_path, dtype, is_external):
    node = onnx.helper.make_node(
        "DequantizeLinear", ["_w", "_s", "_z"], ["w"], axis=0, block_size=16
    )
    operands = {"x": Fed(("batch", 41)), "w": ..., "_w": nibbles((41, 37), dtype)}
    operands |= {"_s": scales(3, 37), "_z": nibbles((3, 37), dtype)}
    path = write_node(tmp_path, "MatMul", operands, before=[node], domain="")
    onnx.save(onnx.load(path), path, save_as_external_data=is_external, size_threshold=100)
    assert_imports(path, [data_for(operands, **sizes) for sizes in SIZES])


@pytest.mark.parametrize("domain", ["", DOMAIN])
def test_nothing_is_quantized_to_4_bits(tmp_path, domain):
    operands = {"x": ROWS, "s": f32(0.1), "z": nibbles((), INT4)}
    with pytest.raises(nnrt.NnrtError, match=r"unsupported .*QuantizeLinear with 4-bit integers"):
        nnrt.load(write_node(tmp_path, "QuantizeLinear", operands, domain=domain))


@pytest.mark.parametrize(
    ("changes", "settings", "words"),
    [
        ({"groups": np.zeros(96, "i4")}, {}, "the input g_idx is not supported"),
        ({}, {"bits": 3}, "bits=3 is not supported"),
        ({}, {"weight_prepacked": 1}, "weight_prepacked=1 is not supported"),
        ({}, {"invented": 1}, "MatMulNBits with invented"),
        ({}, {"block_size": 0}, "block_size must be positive"),
        ({"s": scales(50, 2)}, {}, "cannot reshape"),
    ],
)
def test_refusals(tmp_path, changes, settings, words):
    settings = {"K": 96, "N": 50, "block_size": 32, **settings}
    operands = few_bits(4, 96) | {"x": Fed((2, 96))} | changes
    with pytest.raises(nnrt.NnrtError, match=words):
        nnrt.load(write_node(tmp_path, "MatMulNBits", operands, **settings))


@pytest.mark.parametrize("form", ["MatMulNBits", "with zeros", "DequantizeLinear"])
def test_4_bit_weights_take_half_a_byte_each_on_cpu(tmp_path, form):
    operands = {"x": Fed(("batch", 512)), "w": drawn((256, 16, 16), "u1"), "s": scales(256, 16)}
    if form == "DequantizeLinear":
        node = onnx.helper.make_node(form, ["_w", "_s"], ["w"], axis=0, block_size=32)
        operands = {
            "x": operands["x"],
            "w": ...,
            "_w": nibbles((512, 256), INT4),
            "_s": scales(16, 256),
        }
        path = write_node(tmp_path, "MatMul", operands, before=[node], domain="")
    else:
        operands["z"] = drawn((256, 8), "u1") if form == "with zeros" else None
        path = write_node(tmp_path, "MatMulNBits", operands, K=512, N=256, block_size=32)
    assert_agrees(executor := nnrt.load(path).executor(ctx="cpu"), path, x=drawn((3, 512)))
    (variant,) = executor._programs._variants
    executable = variant.plain.reader.program.executable
    held = [size for job in executable.derivations for _, size in job.targets]
    assert 0.5 < sum([*held, *(size for _, size, _ in executable.stored)]) / (512 * 256) < 1
