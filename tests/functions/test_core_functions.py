"""Values by formula, gradients by finite differences, and refusals, for the basic layers."""

import numpy as np
import pytest
from descriptions import softmax
from graphs import Call, assert_close, normal

import nnrt

WINDOW = {"base_axis": 1, "pad": (1, 0), "stride": (2, 1), "dilation": (1, 2)}
PLAIN = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1)}
POOL = {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 0)}
IMAGE, MATRIX = normal(2, 4, 6, 7), normal(3, 5)
CHANNELS = [normal(1, 4, 1, 1, seed=i) for i in range(3)] + [np.full((1, 4, 1, 1), 0.7)]
LABELS = [[4], [0], [2]]
LSTM_INPUTS = [normal(3, 2, 4), normal(4, 2, 3).reshape(2, 2, 2, 3), normal(2, 2, 2, 3)]
LSTM_INPUTS += [normal(2, 4, 3, 7) / 2, normal(1, 2, 4, 3, 9) / 2, normal(2, 2, 4, 3)]

UNARY = "ReLU ReLU6 Sigmoid Tanh Swish GELU Abs Exp Identity GlobalAveragePooling"
DIFFERENTIABLE = [
    *((Call(kind, 4 * MATRIX), None) for kind in UNARY.split()),
    *(
        (Call(kind, MATRIX, normal(3, 1)), None)
        for kind in ("Add2", "Sub2", "Mul2", "Div2", "SquaredError")
    ),
    *(
        (Call(kind, MATRIX, val=1.5), None)
        for kind in ("AddScalar", "MulScalar", "RSubScalar", "RDivScalar")
    ),
    *((Call(kind, IMAGE, axis=-3), None) for kind in ("Softmax", "LogSoftmax")),
    *((Call(kind, IMAGE, axes=(0, -1)), None) for kind in ("Sum", "Mean")),
    (Call("Log", np.abs(MATRIX)), None),
    (Call("LeakyReLU", MATRIX, alpha=0.1), None),
    (Call("HuberLoss", MATRIX, normal(3, 5, seed=1), delta=1), None),
    (Call("Affine", IMAGE, normal(42, 3, 2), normal(3, 2), base_axis=2), None),
    (Call("BatchMatmul", normal(2, 1, 4, 3), normal(1, 3, 4, 5), transpose_a=True), None),
    (Call("Convolution", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, **WINDOW), None),
    (Call("DepthwiseConvolution", IMAGE, normal(8, 3, 2), normal(8), multiplier=2, **WINDOW), None),
    (
        Call("Deconvolution", IMAGE, normal(4, 3, 3, 2), group=2, output_padding=(1, 0), **WINDOW),
        None,
    ),
    (Call("MaxPooling", IMAGE, **POOL), None),
    (Call("AveragePooling", IMAGE, **POOL, channel_last=True), None),
    (Call("BatchNormalization", IMAGE, *CHANNELS, axes=[1], eps=1e-5), None),
    (
        Call(
            "BatchNormalization", IMAGE, *CHANNELS, axes=[1], eps=1e-5, batch_stat=True, outputs=3
        ),
        [0, 1, 2],
    ),
    (
        Call("LayerNormalization", MATRIX, normal(1, 5), batch_axis=[0], eps=1e-5, no_bias=True),
        None,
    ),
    (Call("LSTM", *LSTM_INPUTS, num_layers=2, bidirectional=True, outputs=3), None),
    (Call("SoftmaxCrossEntropy", MATRIX, LABELS, axis=1), [0]),
    (Call("CategoricalCrossEntropy", softmax(MATRIX), LABELS, axis=1), [0]),
    (Call("SigmoidCrossEntropy", MATRIX, MATRIX > 0.3), [0]),
    (Call("BinaryCrossEntropy", softmax(MATRIX), softmax(-MATRIX)), None),
    (Call("Dropout", MATRIX, p=0.4), None),
    (Call("Concatenate", MATRIX, normal(3, 2), axis=-1), None),
    (Call("Slice", IMAGE, start=(5, 1), stop=(0, 2147483647), step=(-2, 3)), None),
    (Call("Transpose", IMAGE, axes=(3, 0, -2, 1)), None),
    (Call("Reshape", IMAGE, shape=(8, -1)), None),
    (Call("Broadcast", normal(3, 1), shape=(2, 3, 4)), None),
]


@pytest.mark.sampled
@pytest.mark.parametrize(("call", "wrt"), DIFFERENTIABLE, ids=str)
def test_gradients(call, wrt):
    call.check_gradients(wrt)


def test_convolution_is_the_sum_over_each_window():
    w = normal(6, 2, 3, 2)
    padded = np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (0, 0)])
    expected = np.zeros((2, 6, 3, 5))
    for n, o, i, j in np.ndindex(expected.shape):
        group = padded[n, o // 3 * 2 : o // 3 * 2 + 2]
        expected[n, o, i, j] = (group[:, 2 * i : 2 * i + 3, j : j + 3 : 2] * w[o]).sum()
    assert_close(Call("Convolution", IMAGE, w, group=2, **WINDOW).run(), expected)
    last = Call(
        "Convolution",
        *(np.moveaxis(a, 1, -1) for a in (IMAGE, w)),
        group=2,
        channel_last=True,
        **WINDOW,
    )
    assert_close(last.run(), np.moveaxis(expected, 1, -1))


def test_deconvolution_spreads_each_cell():
    call = Call(
        "Deconvolution",
        [[[1, 10]]],
        [[[1, 2, 3]]],
        base_axis=1,
        pad=[0],
        stride=[2],
        dilation=[1],
        group=1,
    )
    assert call.run().tolist() == [[[1, 2, 13, 20, 30]]]


@pytest.mark.parametrize(("including_pad", "expected"), [(True, [1, 3, 2]), (False, [1.5, 3, 4])])
def test_average_pooling_counts_no_cell_beyond_the_padding(including_pad, expected):
    call = Call(
        "AveragePooling",
        [[[1, 2, 3, 4]]],
        kernel=(1, 3),
        stride=(1, 2),
        pad=(0, 1),
        including_pad=including_pad,
    )
    assert_close(call.run(), [[expected]])


def test_max_pooling_never_picks_the_padding():
    call = Call("MaxPooling", [[[-3, -2, -5]]], kernel=(1, 2), pad=(0, 1), ignore_border=True)
    assert call.run().tolist() == [[[-3, -2]]]


def test_normalization_is_stable_far_from_zero():
    x = np.array([[10000, 10000.5, 10001, 10001.5]])
    call = Call("LayerNormalization", x, batch_axis=[0], no_bias=True, no_scale=True)
    assert_close(call.run(), (x - x.mean()) / x.std())


def test_lstm_follows_its_gates():
    x, h, c, w, b = (
        normal(3, 2, 4),
        normal(2, 3),
        normal(2, 3, seed=1),
        normal(4, 3, 7),
        normal(4, 3),
    )
    y, _, final = Call(
        "LSTM", x, h[None, None], c[None, None], w[None], b[None, None], num_layers=1, outputs=3
    ).run()
    for step, row in enumerate(x):
        gates = np.einsum("bi,ghi->gbh", np.hstack([row, h]), w) + b[:, None]
        entry, forget, _, release = 1 / (1 + np.exp(-gates))
        c = forget * c + entry * np.tanh(gates[2])
        h = release * np.tanh(c)
        assert_close(y[step], h)
    assert_close(final[0, 0], c)


def test_negative_labels_are_left_out_and_ties_are_errors():
    scores = np.log([[0.5, 0.25, 0.25]] * 2)
    assert_close(Call("SoftmaxCrossEntropy", scores, [[1], [-1]], axis=1).run(), [[np.log(4)], [0]])
    assert Call("TopNError", scores, [[0], [1]], axis=1, n=2).run().tolist() == [[0], [1]]
    assert Call("TopNError", [[np.nan, 0]], [[0]], axis=1, n=1).run().tolist() == [[1]]


def test_dropout_keeps_its_share_independently():
    kept = Call("Dropout", np.ones((300, 301)), p=0.25).run()
    assert set(np.unique(kept)) == {0, np.float32(1 / 0.75)}
    assert abs((kept > 0).mean() - 0.75) < 0.006
    for shifted in (np.roll(kept, 1, 0), np.roll(kept, 1, 1)):
        assert abs(np.corrcoef(kept.ravel(), shifted.ravel())[0, 1]) < 0.015


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            Call("Convolution", IMAGE, normal(6, 3, 3, 3), group=1, **PLAIN),
            "expects 3 input channels, found 4",
        ),
        (
            Call("Convolution", IMAGE, normal(6, 4, 3, 3), **PLAIN),
            "group must divide the 6 filters, found 0",
        ),
        (
            Call("Convolution", IMAGE, normal(6, 4, 9, 3), group=1, **PLAIN),
            "window of 9 does not fit",
        ),
        (
            Call("Convolution", IMAGE, normal(6, 4, 3, 3), group=1, **PLAIN | {"stride": (0, 1)}),
            "stride must be 2 numbers",
        ),
        (
            Call("Convolution", IMAGE, normal(6, 4, 3, 3), normal(5), group=1, **PLAIN),
            r"bias of shape \(6,\), found \(5,\)",
        ),
        (
            Call(
                "Deconvolution", IMAGE, normal(4, 1, 3, 3), group=1, output_padding=(1, 0), **PLAIN
            ),
            "under the stride",
        ),
        (Call("Affine", MATRIX, normal(4, 2), base_axis=1), r"weight of shape \(5, outputs\)"),
        (Call("Affine", MATRIX, base_axis=1), "expected 2 to 3 inputs, found 1"),
        (Call("MaxPooling", IMAGE, kernel=(2, 2), pad=(2, 2)), "wholly in the padding"),
        (Call("Softmax", MATRIX, axis=2), "axis must be from -2 to 1"),
        (Call("Mean", MATRIX, axes=(1, -1)), "lists an axis twice"),
        (Call("Transpose", MATRIX, axes=(0,)), "each axis"),
        (Call("Add2", MATRIX, normal(5)), "one rank"),
        (Call("Add2", MATRIX, normal(3, 4)), r"found shapes \(3, 5\) and \(3, 4\)"),
        (Call("Concatenate", MATRIX, normal(4, 5), axis=1), "differ only on axis 1"),
        (Call("Slice", MATRIX, start=[0], stop=[5], step=[0]), "no step of 0"),
        (Call("Slice", MATRIX, start=[3], stop=[1], step=[1]), "at least one element"),
        (Call("Broadcast", MATRIX, shape=(2**50, 3, 5)), "past the limit"),
        (Call("Dropout", MATRIX, p=1), "under 1"),
        (Call("ReLU", MATRIX, outputs=2), "at most 1 output"),
        (
            Call("BatchNormalization", IMAGE, *CHANNELS[:3], axes=[1]),
            "x, beta, gamma, mean, variance",
        ),
        (Call("SoftmaxCrossEntropy", MATRIX, [[0], [5], [1]], axis=1), "from 0 to 4, found 5"),
        (Call("SoftmaxCrossEntropy", MATRIX, [[0], [np.nan], [1]], axis=1), "found nan"),
        (Call("TopNError", MATRIX, [[0], [-1], [1]], axis=1, n=1), "found -1"),
    ],
    ids=str,
)
def test_refusals_name_the_function(call, message):
    with pytest.raises(nnrt.NnrtError, match=f"function 'f' \\({call.kind}\\): .*{message}"):
        call.run()
