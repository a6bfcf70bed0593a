"""Reductions, normalizations and the losses that build on them."""

import itertools
import math

import numpy as np
import pytest
from descriptions import softmax
from graphs import Call, assert_close, assert_contexts_agree, normal, run_reference

import nnrt
from nnrt.functions.rescaling import mean_subtraction, spectral_norm
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import constant, placeholder

NAN, INF = math.nan, math.inf
X, MATRIX = normal(2, 4, 5), normal(3, 5)
WITH_ZEROS = np.array([[2, 0, 3, -1, 0.5], [0, 1.5, 0, 2, 1], [1, 2, -1, 0.5, 3]])
BETA, GAMMA, MEAN = (normal(1, 4, 1, seed=seed) for seed in range(3))
BATCH_NORM = (X, BETA, GAMMA, MEAN, np.full((1, 4, 1), 0.7))
CHANNELS = {"channel_axis": 1, "batch_axis": [0], "eps": 1e-3}
FLAGS = [{"exclusive": e, "reverse": r} for e, r in itertools.product([False, True], repeat=2)]


def backward(call, dy):
    feeds, inputs, (y,) = call.build()
    return assert_contexts_agree(feeds, dense_gradients([(y, constant(dy, y.dtype))], inputs))


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


@pytest.mark.parametrize(
    "call",
    [
        *(Call(kind, X, axes=(-1, 0)) for kind in ("Max", "Min", "Prod")),
        *(Call(kind, X) for kind in ("ReduceSum", "ReduceMean", "Prod")),
        *(Call("CumProd", WITH_ZEROS, axis=-1, **flags) for flags in FLAGS),
        *(Call("CumSum", X, axis=1, **flags) for flags in FLAGS[1:3]),
        *(Call("Norm", X, p=p, axes=[1]) for p in (1, 2, 2.5)),
        Call("Prod", WITH_ZEROS, axes=[1], keep_dims=True),
        Call("NormNormalization", X, p=3, axes=(0, 2)),
        Call("WeightNormalization", X, normal(4), dim=1, eps=0.1),
        Call("WeightStandardization", X, channel_axis=-1, eps=0.1, outputs=3),
        Call("TensorNormalization", X, BETA, GAMMA, axes=[-2], eps=0.1, outputs=3),
        Call("InstanceNormalization", X, normal(2, 4, 1), GAMMA, **CHANNELS, outputs=3),
        Call("LayerNormalization", X, normal(1, 4, 5), X[:1], batch_axis=[0], eps=0.1, outputs=3),
        Call("BcAdd2", MATRIX, normal(3, 1)),
        Call("GroupNormalization", X, BETA, GAMMA, num_groups=2, **CHANNELS, outputs=3),
        Call("SyncBatchNormalization", *BATCH_NORM, axes=[1], eps=0.1, batch_stat=True),
        Call(
            "FusedBatchNormalization",
            *BATCH_NORM,
            normal(2, 1, 5),
            axes=[1],
            batch_stat=True,
            nonlinearity="relu",
        ),
        Call("MeanSubtraction", X, normal(4, 5), base_axis=1),
        Call("AbsoluteError", MATRIX, normal(3, 1)),
        Call("EpsilonInsensitiveLoss", MATRIX, normal(3, 1), epsilon=0.5),
        Call("KLMultinomial", softmax(MATRIX), softmax(-MATRIX), base_axis=1),
    ],
    ids=str,
)
def test_gradients(call):
    call.check_gradients()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (Call("Max", [[NAN, -3e9, -2e9], [1, NAN, 0]], axes=[1]), [-2e9, 1]),
        (Call("Min", [[NAN, 3, 2], [2, 5, NAN]], axes=(1, 0), only_index=True), 2),
        (Call("Max", [[1, 4, 4]], axes=[1], with_index=True, outputs=2), [[4], [1]]),
        (Call("Norm", [-2, 1e30], p=2), [2, np.float32(1e30)]),
        (Call("Norm", [[0, 0], [3, -4]], p=2, axes=[1]), [0, 5]),
        (Call("NormNormalization", [[0, 0], [0, -4]], p=2, axes=[1]), [[0, 0], [0, -1]]),
        (Call("CumSum", [1, 2, 4], exclusive=True, reverse=True), [6, 4, 0]),
        (Call("CumProd", [2, 3, 4], exclusive=True), [1, 2, 6]),
        (Call("CumProd", [7], exclusive=True), [1]),
        (
            Call("ConfusionMatrix", [[1, 1], [0, 2], [3, 4]], [[1], [1], [1]], axis=1),
            [[0, 0], [1, 2]],
        ),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_values(call, expected):
    np.testing.assert_array_equal(call.run(), expected)


@pytest.mark.parametrize(
    ("call", "dy", "expected"),
    [
        (Call("Max", [NAN, 2, 2], axes=[0]), 3, [0, 3, 0]),
        (Call("Prod", [2, 0, 3], axes=[0]), 1, [0, 6, 0]),
        (Call("Norm", [0, 0], p=2, axes=[0]), 1, [0, 0]),
        (Call("KLMultinomial", [[0, 1]], [[0, 1]], base_axis=1), [[1]], [[1, 1]]),
        (Call("AbsoluteError", [1], [1]), [1], [-1]),
        (Call("ClipGradByValue", [0, 0, 0], [-1] * 3, [2] * 3), [-5, 1, 5], [-1, 1, 2]),
        (
            Call("ClipGradByNorm", normal(2, 2), clip_norm=10, axes=[1]),
            [[0.3, 0.4], [0, 0]],
            [[6, 8], [0, 0]],
        ),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_stated_gradients(call, dy, expected):
    assert_close(backward(call, dy)[0], expected)


def test_groups_may_come_before_the_batch_axis():
    x = normal(6, 3, 2)
    y, average, _ = Call(
        "GroupNormalization",
        x,
        num_groups=2,
        batch_axis=[-1],
        no_scale=True,
        no_bias=True,
        outputs=3,
    ).run()
    assert_close(y, standardized(x.reshape(2, 9, 2), 1, 0).reshape(x.shape))
    assert average.shape == (2, 1, 1, 2)


def test_variance_is_stable_far_from_zero():
    x = 10000 + np.arange(4)[None] / 2
    assert_close(Call("WeightStandardization", x, eps=1e-5).run(), standardized(x, 1, 1e-5))


def test_spectral_norm_finds_the_largest_singular_value():
    w, u = placeholder(X.shape), placeholder((4,))
    (y, before), writes, _ = spectral_norm(w, u, dim=1, itr=60, output_u=True)
    (dw,) = dense_gradients([(y, constant(np.ones(X.shape), y.dtype))], [w])
    got = run_reference({w: X, u: normal(4)}, [y, before, writes[u], dw])
    left, (sigma, *_), right = np.linalg.svd(X.transpose(1, 0, 2).reshape(4, 10))
    slope = np.outer(left[:, 0], right[0]).reshape(4, 2, 5).transpose(1, 0, 2)
    assert_close(got[0], X / sigma)
    assert_close(got[1], normal(4))
    assert_close(abs(got[2]), abs(left[:, 0]))
    assert_close(got[3], (1 - X.sum() / sigma * slope) / sigma)
    assert not spectral_norm(w, u, dim=1, test=True).writes


def test_mean_subtraction_counts_batches():
    x, rmean, t = placeholder((2, 1)), placeholder((1,)), placeholder((1,))
    (y,), writes, _ = mean_subtraction(x, rmean, t)
    (dx,) = dense_gradients([(y, constant([[8], [16]], y.dtype))], [x])
    feeds = {x: np.float32([[4], [6]]), rmean: np.float32([1]), t: np.float32([3])}
    got = assert_contexts_agree(feeds, [y, writes[rmean], writes[t], dx])
    assert [array.ravel().tolist() for array in got] == [[2, 4], [2], [4], [7, 14]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Norm", X, axes=[0]), "p must be a finite number of at least 1, found 0"),
        (Call("CumSum", X, axis=3), "axis must be"),
        (Call("Max", X, axes=[0], outputs=2), "at most 1 output"),
        (Call("BatchNormalization", *BATCH_NORM, axes=[1], eps=NAN), "eps must be a finite"),
        (Call("BatchNormalization", *BATCH_NORM, axes=[1], decay_rate=INF), "decay_rate must"),
        (Call("WeightStandardization", X, eps=-1), "eps must be a finite number of at least 0"),
        (Call("FusedBatchNormalization", *BATCH_NORM, nonlinearity="tanh"), "found 'tanh'"),
        (Call("GroupNormalization", X, BETA, GAMMA, **CHANNELS), "divide the 4 channels, found 0"),
        (Call("GroupNormalization", X, BETA, GAMMA, num_groups=3, **CHANNELS), "found 3"),
        (Call("InstanceNormalization", X, BETA, normal(3, 4, 1), **CHANNELS), "gamma of shape"),
        (Call("InstanceNormalization", X, BETA, GAMMA, batch_axis=[0]), "an axis twice"),
        (Call("WeightNormalization", X, normal(4)), "g of shape"),
        (Call("SpectralNorm", X, normal(2), itr=2**40), "itr must be from 1"),
        (Call("SpectralNorm", X, normal(3), itr=1), "u of shape"),
        (Call("MeanSubtraction", X, X, update_running_mean=True), "needs a counter"),
        (Call("ClipGradByValue", X, X, MATRIX), "max of shape"),
        (Call("KLMultinomial", X, X), "at least one batch axis"),
        (Call("HuberLoss", X, X, delta=NAN), "delta must be"),
        (Call("ConfusionMatrix", MATRIX, [[0], [-1], [1]], axis=1), "found -1"),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.run()
