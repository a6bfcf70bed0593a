"""ONNX's operators are built once for all sizes and counts, and agree with ONNX Runtime at each."""

import re

import numpy as np
import pytest
from graphs import normal
from importing import assert_agrees, write_onnx
from variants import assert_general

import nnrt

CONSTANTS = {
    **{f"i{n}": [n] for n in range(5)},
    **{f"s{n}": n for n in range(5)},
    **{f"f{n}": np.float32(n) for n in range(3)},
    "minus": [-1],
    "back": -2,
    "end": [2**63 - 1],
    "start": [-(2**63)],
    "half": np.float32(0.5),
    "eight": [8],
    "pads": [0, 0, 2, 1, 0, 0, 1, 3],
    "zeros": [0] * 6,
    "off_on": np.float32([0, 1]),
    "W": normal(4, 4, 3, 3),
    "M": normal(4, 4),
    "V": normal(4),
    "IMAGE": normal(1, 2, 6, 7),
    **{f"by_{n}": np.float32([1, 1, n / 10, n / 10]) for n in (5, 7, 15, 20, 30)},
}
# The size of a smaller image, as a U-Net has one to return to.
OTHER = "t = Slice(x, i1, end, i2) u = Slice(t, i2, end, i3) size = Shape(u)"
SIDES = "s = Shape(x) h = Gather(s, s2) w = Gather(s, s3)"
GRID = "c = Slice(x, i0, i2, i1) g = Transpose<perm = [0, 2, 3, 1]>(c)"
WINDOW = "kernel_shape = [3, 3], strides = [2, 2]"
ON_IMAGES = [
    *(
        f'y = Resize<mode = "{mode}">(x, , by_{n})'
        for mode, tenths in {"nearest": (20, 30, 15, 7), "linear": (20, 5), "cubic": (15,)}.items()
        for n in tenths
    ),
    *(
        f'{OTHER} y = Resize<mode = "{mode}", coordinate_transformation_mode = "{how}">'
        "(x, , , size)"
        for mode, how in [
            ("nearest", "half_pixel"),
            ("nearest", "asymmetric"),
            ("linear", "align_corners"),
            ("cubic", "pytorch_half_pixel"),
        ]
    ),
    *(f'y = Pad<mode = "{mode}">(x, pads)' for mode in ("constant", "reflect", "edge", "wrap")),
    *(
        "s = Shape<start = 2>(x) r = Mod(s, i4) p = Concat<axis = 0>(zeros, r)"
        f' y = Pad<mode = "{mode}">(x, p)'
        for mode in ("constant", "reflect", "edge")
    ),
    *(
        f"y = {kind}<{WINDOW}, {more}>(x)"
        for kind in ("MaxPool", "AveragePool")
        for more in ("pads = [1, 1, 1, 1]", "ceil_mode = 1", 'auto_pad = "SAME_UPPER"')
    ),
    f"y = AveragePool<{WINDOW}, pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
    "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
    "y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)",
    f"m, i = MaxPool<{WINDOW}>(x) y = Cast<to = 1>(i)",
    'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, W)',
    "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]>(x, W)",
    'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, W)',
    "y = GlobalAveragePool(x)",
    "y = InstanceNormalization(x, V, V)",
    "y = LRN<size = 3>(x)",
    "y = DepthToSpace<blocksize = 2>(x)",
    f'{GRID} y = GridSample<padding_mode = "reflection", align_corners = 1>(x, g)',
    f'{GRID} y = GridSample<mode = "nearest">(x, g)',
    f"{SIDES} r = Range(h, s1, back) y = Cast<to = 1>(r)",
    f"{SIDES} r = Range(s1, w, h) y = Cast<to = 1>(r)",
    f"{SIDES} f = Cast<to = 1>(w) y = Range(half, f, half)",
    f"{SIDES} f = Cast<to = 1>(w) y = Range(f0, f, f1)",
    f"{SIDES} k = Sub(w, h) y = Trilu(x, k)",
    f"{SIDES} i = ArgMax<axis = 3, select_last_index = 1>(x) y = OneHot(i, w, off_on)",
    "s = Shape(x) r = Div(s, i4) n = Add(r, i1) y = Tile(x, n)",
    "y = CumSum<exclusive = 1, reverse = 1>(x, s2)",
    "k = Shape<start = 3>(x) n = Div(k, i2) y, i = TopK(x, n)",
    'y = Einsum<equation = "bchw,bdhw->bcd">(x, x)',
    "a, y = Split<axis = 3, num_outputs = 2>(x)",
    "y = Softmax<axis = 2>(x)",
    "q, s, z = DynamicQuantizeLinear(x) t = Transpose<perm = [0, 1, 3, 2]>(q)"
    " y = MatMulInteger(q, t, z, z)",
    "f = Flatten<axis = 1>(x) u = Unsqueeze(f, i2) y = STFT(u, s3, V)",
    "u = Unsqueeze(x, i4) y = DFT<axis = 3, onesided = 1>(u)",
    "i = ArgMax<axis = 1, keepdims = 0>(x) y = SoftmaxCrossEntropyLoss(x, i)",
]

# `cells` lists the positive cells of `x`, `v` has their values, and `r` the rows that start so.
SELECTING = """mask = Greater(x, f0) found = NonZero(mask) cells = Transpose(found)
    v = GatherND(x, cells) first = Gather<axis = 1>(x, s0) on = Greater(first, f0)
    r = Compress<axis = 0>(x, on)"""
SUPPRESSING = """b = Unsqueeze(r, i0) t = Transpose(r) u = Unsqueeze(t, i0)
    k = NonMaxSuppression(b, u, eight, half, half) i = Gather<axis = 1>(k, s2)"""
ON_SELECTIONS = [
    "y = Cast<to = 1>(found)",
    "e = Exp(v) y = ScatterND(x, cells, e)",
    'y = ScatterND<reduction = "add">(x, cells, v)',
    'y = ScatterND<reduction = "max">(x, cells, v)',
    "n = Shape<end = 1>(cells) f = Reshape(x, minus) p = Slice(f, i0, n)"
    " y = ScatterND(x, cells, p)",
    "i = Gather(found, s0) y = Gather(x, i)",
    "y = Concat<axis = 0>(r, x, r)",
    "y = Slice(r, i1, i3)",
    "y = Slice(r, minus, start, i0, minus)",
    "n = Shape<end = 1>(r) s = Concat<axis = 0>(n, i2, i2) y = Reshape(r, s)",
    "f = Reshape(r, minus) s = Shape(r) y = Reshape(f, s)",
    *(f"y = Reduce{kind}(r, i0)" for kind in ("Sum", "Max", "Prod", "L2")),
    "i = ArgMax<axis = 1>(r) y = GatherElements<axis = 1>(r, i)",
    "y = CumSum<exclusive = 1>(v, s0)",
    "m = MatMul(r, M) n = LayerNormalization(m, V) y = Softmax(n)",
    "n = Shape(v) k = Min(n, i3) y, i = TopK(v, k)",
    "n = Shape(v) e, i = TopK(v, n) y = Gather(v, i)",
    "n = Shape(v) z = ConstantOfShape(n) e = Expand(f1, n) y = Add(z, e)",
    "n = Shape(v) s = Concat<axis = 0>(n, i2) y = Tile(M, s)",
    "w = Round(v) u, i, j, n = Unique(w) y = Gather(u, j)",
    f"{SUPPRESSING} y = Gather(r, i)",
    "a = Abs(r) m = ReduceMax<keepdims = 0>(a, i1) z = Mul(m, f0) i = Cast<to = 7>(z)"
    " y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(IMAGE, a, i)",
]


def assert_one_variant(path, shape, body, inputs):
    used = {name: x for name, x in CONSTANTS.items() if name in re.findall(r"\w+", body)}
    write_onnx(path, f"net (float[{shape}] x) => (y) {{ {body} }}", 19, **used)
    executor = nnrt.load(path).executor(ctx="cpu")
    for x in inputs:
        assert_agrees(executor, path, x=x)
    assert_general(executor)


@pytest.mark.sampled
@pytest.mark.parametrize("body", ON_IMAGES)
def test_images_of_any_size(body, tmp_path):
    sizes = [(2, 12, 9), (1, 5, 20), (3, 30, 7), (1, 6, 6), (1, 11, 10)]
    inputs = [normal(batch, 4, height, width) for batch, height, width in sizes]
    assert_one_variant(tmp_path / "net.onnx", "batch, 4, height, width", body, inputs)


@pytest.mark.sampled
@pytest.mark.parametrize("body", ON_SELECTIONS)
def test_zero_is_an_ordinary_count(body, tmp_path):
    none, one = -abs(normal(5, 4)), np.float32([[-1, -2, -3, -4], [1, -1, -1, -1]])
    inputs = [normal(9, 4), none, one, abs(normal(30, 4)), none[:2]]
    assert_one_variant(tmp_path / "net.onnx", "rows, 4", f"{SELECTING} {body}", inputs)
