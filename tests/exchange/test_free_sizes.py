"""Random networks with free sizes give NumPy's results at any size, in every format."""

import itertools
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from descriptions import softmax
from graphs import assert_close, normal
from importing import expected_outputs, write_onnx

import nnrt
from nnrt.builder import Builder, data, free_axis, parameter
from nnrt.builder import functions as F

WIDTH, SAVED_LENGTH = 4, 12
TABLE, W, KERNEL = normal(9, WIDTH), normal(WIDTH, WIDTH) / 2, normal(WIDTH, WIDTH, 3) / 3


class Step(NamedTuple):
    """From (batch, length, WIDTH) to the same with any length. In ONNX, `$` makes names its own."""

    numpy: Callable
    builder: Callable
    onnx: str


def strided_convolution(x):
    padded = np.pad(x, ((0, 0), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)[:, ::2]
    return np.einsum("blck,ock->blo", windows, KERNEL)


def pairs(x):
    """Neighbours become one row, after a last cell of zeros where the length is odd."""
    count = (x.shape[1] + 1) // 2
    padded = np.pad(x, ((0, 0), (0, 1), (0, 0)))[:, : 2 * count]
    return padded.reshape(-1, count, 2, WIDTH).sum(2)


def built_pairs(x):
    count = (x.shape[1] + 1) // 2
    padded = F.pad(x, pad_width=(0, 1, 0, 0))[:, : 2 * count]
    return F.sum(padded.reshape((x.shape[0], count, 2, WIDTH)), axes=(2,))


def attention(x):
    scores = x @ x.transpose(0, 2, 1) / 8
    return softmax(scores.reshape(-1, x.shape[1])).reshape(scores.shape) @ x


STEPS = [
    Step(lambda x: np.tanh(x @ W), lambda x: F.tanh(x @ W), "$a = MatMul(X, W) Y = Tanh($a)"),
    Step(
        lambda x: x @ W,
        lambda x: (x.reshape((x.shape[0] * x.shape[1], WIDTH)) @ W).reshape(x.shape),
        "$s = Shape(X) $f = Flatten<axis = 2>(X) $g = Gemm($f, W) Y = Reshape($g, $s)",
    ),
    Step(
        lambda x: np.concatenate([x, -x[:, ::3]], 1),
        lambda x: F.concatenate(x, -x[:, ::3], axis=1),
        "$a = Slice(X, zero, end, one, three) $b = Neg($a) Y = Concat<axis = 1>(X, $b)",
    ),
    Step(lambda x: x[:, ::2], lambda x: x[:, ::2], "Y = Slice(X, zero, end, one, two)"),
    Step(lambda x: x[:, :5], lambda x: x[:, :5], "Y = Slice(X, zero, five, one)"),
    Step(
        lambda x: x[:, ::-1],
        lambda x: F.flip(x, axes=(1,)),
        "Y = Slice(X, minus, start, one, minus)",
    ),
    Step(
        lambda x: x - x.mean(1, keepdims=True) / 2 + x[:, -1:],
        lambda x: x - F.mean(x, axes=(1,), keep_dims=True) / 2 + x[:, -1:],
        "$m = ReduceMean<axes = [1]>(X) $h = Mul($m, half) $d = Sub(X, $h)"
        " $l = Gather<axis = 1>(X, minus) Y = Add($d, $l)",
    ),
    Step(lambda x: x.cumsum(1), lambda x: F.cumsum(x, axis=1), "Y = CumSum(X, unit)"),
    Step(
        lambda x: x + np.arange(x.shape[1])[:, None] / 2,
        lambda x: x + (F.cumsum(x * 0 + 1, axis=1) - 1) / 2,
        "$s = Shape(X) $n = Gather($s, unit) $r = Range(nought, $n, unit) $c = Cast<to = 1>($r)"
        " $u = Unsqueeze($c, one) $h = Mul($u, half) Y = Add(X, $h)",
    ),
    Step(
        lambda x: x.repeat(2, 1),
        lambda x: F.unpooling(x, kernel=(2, 1)),
        'Y = Resize<mode = "nearest">(X, , doubling)',
    ),
    Step(
        lambda x: np.tile(x, (1, 2, 1)),
        lambda x: F.tile(x, reps=(1, 2, 1)),
        "Y = Tile(X, twice)",
    ),
    Step(
        strided_convolution,
        lambda x: F.convolution(
            x.transpose((0, 2, 1)), parameter("kernel", KERNEL.shape, KERNEL), pad=(1,), stride=(2,)
        ).transpose((0, 2, 1)),
        "$t = Transpose<perm = [0, 2, 1]>(X) $c = Conv<pads = [1, 1], strides = [2]>($t, KERNEL)"
        " Y = Transpose<perm = [0, 2, 1]>($c)",
    ),
    Step(
        pairs,
        built_pairs,
        "$n = Shape<start = 1, end = 2>(X) $m = Add($n, one) $k = Div($m, two) $e = Mul($k, two)"
        " $p = Pad(X, after) $c = Slice($p, zero, $e, one) $s = Concat<axis = 0>(zero, $k, pair)"
        " $r = Reshape($c, $s) Y = ReduceSum<keepdims = 0>($r, two)",
    ),
    Step(
        attention,
        lambda x: F.softmax(x @ x.transpose((0, 2, 1)) / 8, axis=2) @ x,
        "$t = Transpose<perm = [0, 2, 1]>(X) $s = MatMul(X, $t) $e = Mul($s, eighth)"
        " $w = Softmax($e) Y = MatMul($w, X)",
    ),
]
CONSTANTS = {
    "TABLE": TABLE,
    "W": W,
    "KERNEL": KERNEL,
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "pair": [2, -1],
    "five": [5],
    "minus": [-1],
    "end": [2**63 - 1],
    "start": [-(2**63)],
    "nought": 0,
    "unit": 1,
    "twice": [1, 2, 1],
    "after": [0, 0, 0, 0, 1, 0],
    "half": np.float32(0.5),
    "eighth": np.float32(0.125),
    "doubling": np.float32([1, 2, 1]),
}


def from_onnx(steps, folder):
    body = "\n".join(
        step.onnx.replace("$", f"t{i}").replace("X", f"h{i}").replace("Y", f"h{i + 1}")
        for i, step in enumerate(steps)
    )
    text = f"""net (int64[batch, length] ids) => (float[batch, ?, {WIDTH}] y)
        {{ h0 = Gather(TABLE, ids) {body} y = Identity(h{len(steps)}) }}"""
    return nnrt.load(
        write_onnx(folder / "source.onnx", text, **CONSTANTS), sizes={"length": SAVED_LENGTH}
    )


def from_builder(steps, folder):
    h = F.embed(
        data("ids", (-1, free_axis("length", SAVED_LENGTH)), np.int64),
        parameter("table", TABLE.shape, TABLE),
    )
    for step in steps:
        h = step.builder(h)
    builder = Builder(batch_size=2)
    builder.executor({"y": h})
    return builder.model()


def expected(steps, ids):
    h = TABLE[ids].astype(np.float64)
    for step in steps:
        h = step.numpy(h)
    return h


@pytest.mark.sampled
@pytest.mark.parametrize("make", [from_onnx, from_builder])
@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_keeps_its_results_and_interface_through_every_format(
    seed, make, tmp_path
):
    random = Random(seed)
    steps = [STEPS[seed % len(STEPS)], *random.choices(STEPS, k=random.randint(2, 5))]
    random.shuffle(steps)
    sizes = [(1, 1), (3, 2), (random.randint(2, 5), random.randint(13, 40)), (1, 7)]
    batches = [np.random.default_rng(seed).integers(0, len(TABLE), size) for size in sizes]
    models = [make(steps, tmp_path)]
    for name in ("first.nnp", "second.onnx", "third.nnp"):
        models[-1].save(tmp_path / name)
        models.append(nnrt.load(tmp_path / name))
    executors = [model.executor(ctx="numpy") for model in models]
    if seed % 6 == 0:
        executors.append(models[-1].executor(ctx="cpu"))
    for executor, ids in itertools.product(executors, batches):
        assert executor.input_axes == {"ids": ("batch", "length")}
        assert executor.input_types == {"ids": np.int64}
        assert_close(executor.forward({"ids": ids})["y"], expected(steps, ids))
    (given,) = onnx.load(path := tmp_path / "second.onnx").graph.input
    assert [axis.dim_param for axis in given.type.tensor_type.shape.dim] == ["batch", "length"]
    for ids in batches:
        assert_close(expected_outputs(path, {"ids": ids})["y"], expected(steps, ids))
