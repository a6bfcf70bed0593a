"""Reading and writing at indices, and sorting."""

import numpy as np
import pytest
from graphs import Call, assert_contexts_agree, normal
from numpy.testing import assert_array_equal

import nnrt
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import constant

X = normal(2, 3, 4)
PAIRS = [[1, -2, 1], [0, 2, -3]]  # the first and the last name one cell


@pytest.mark.parametrize(
    ("call", "wrt"),
    [
        (Call("Embed", [[1, 0, 1]], X), [1]),
        (Call("Gather", X, [[3, 3], [0, 2]], axis=2, batch_dims=1), [0]),
        (Call("GatherNd", X, PAIRS), [0]),
        (Call("ScatterNd", normal(3, 4), PAIRS, X, shape=X.shape, add=True), [0, 2]),
        (Call("ScatterNd", normal(2, 4), [[1, 0], [0, 2]], X, shape=X.shape), [0, 2]),
        (Call("ScatterAdd", X, [[[2, 0], [2, 1]]], normal(2, 2, 3), axis=1), [0, 2]),
        (Call("Sort", X, axis=1, reverse=True), [0]),
        (Call("TopKData", X, k=5, abs=True, reduce=True, base_axis=1), [0]),
    ],
    ids=str,
)
def test_gradients(call, wrt):
    call.check_gradients(wrt)


def gradient_of_first_input(call, dy):
    feeds, inputs, (y,) = call.build()
    return assert_contexts_agree(feeds, dense_gradients([(y, constant(dy, y.dtype))], inputs[:1]))[
        0
    ]


def test_gather_with_batch_axes_and_axes_between():
    indices = np.array([[[3, 1]], [[0, 2]]])
    got = Call("Gather", X, indices, axis=-1, batch_dims=1).run()
    assert_array_equal(got, [x.take(i, 1) for x, i in zip(X, indices, strict=True)])


def test_the_last_duplicate_wins_and_each_gets_the_gradient():
    call = Call("ScatterNd", [np.inf, 2, 3, 4], [[1, 0, 1, -2]], [7, 8, 9], shape=[3])
    assert_array_equal(call.run(), [2, 4, 9])
    assert_array_equal(gradient_of_first_input(call, [10, 20, 30]), [20, 10, 20, 20])


def test_one_hot_wraps_truncates_and_ignores_what_is_out_of_range():
    numbers = [[-1], [1.9], [-0.5], [3], [-4], [np.nan], [1e30], [-np.inf]]
    expected = np.vstack([np.eye(3)[[2, 1, 0]], np.zeros((5, 3))])
    assert_array_equal(Call("OneHot", numbers, shape=[3]).run(), expected)
    assert_array_equal(Call("OneHot", [[0], [1]], shape=[1]).run(), [[1], [0]])


def test_top_k_without_reduce_passes_the_whole_gradient():
    call = Call("TopKData", [1, -5, 3, 2], k=2, abs=True, largest=True)
    assert_array_equal(call.run(), [0, -5, 3, 0])
    assert_array_equal(gradient_of_first_input(call, [1, 2, 3, 4]), [1, 2, 3, 4])


@pytest.mark.parametrize(("by_magnitude", "kept"), [(False, [0, 0, 3, 2]), (True, [0, -5, 3, 0])])
def test_top_k_grad_keeps_the_largest_gradients(by_magnitude, kept):
    call = Call("TopKGrad", [9, 8, 7, 6], k=2, abs=by_magnitude)
    assert_array_equal(gradient_of_first_input(call, [1, -5, 3, 2]), kept)


REFUSALS = [
    (Call("Embed", [2], X), "from 0 to 1, found 2"),
    (Call("Embed", [np.nan], X), "found nan"),
    (Call("Gather", X, [-1], axis=1), "from 0 to 2, found -1"),
    (Call("Gather", X, [[0], [0], [0]], axis=1, batch_dims=1), "batch_dims"),
    (Call("Gather", X, [[0], [0]], axis=0, batch_dims=1), "batch_dims"),
    (Call("GatherNd", X, [[0], [3]]), "from -3 to 2, found 3"),
    (Call("GatherNd", X, [[0]] * 4), "1 to 3 coordinates"),
    (Call("ScatterNd", [1, 2], [[0]], shape=[3]), r"data of shape \(1,\)"),
    (Call("ScatterNd", [1], [[0], [0]], shape=[2**20, 2**20]), "cannot index"),
    (Call("ScatterAdd", X, np.zeros((3, 1, 1)), normal(3, 1, 1), axis=1), "fit inside"),
    (Call("ScatterAdd", [1, 2], [2], [1]), "from 0 to 1, found 2"),
    (Call("OneHot", [[0, 1]], shape=[3]), "for each coordinate"),
    (Call("TopKData", X, k=13, base_axis=1), "sample size 12, found 13"),
    (Call("TopKData", X, k=1, with_index=True), "needs reduce"),
    (Call("TopKGrad", X), "k must be from 1"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=str)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\({call.kind}\): .*{message}"):
        call.run()
