"""Losses and metrics. None of them averages over the batch."""

import numpy as np

from nnrt.base.errors import require
from nnrt.functions.activations import log_softmax
from nnrt.functions.arithmetic import same_rank
from nnrt.functions.checks import axis_of, expect_shape
from nnrt.functions.registry import function
from nnrt.graph.autodiff import with_gradient
from nnrt.graph.core import Value
from nnrt.graph.elementwise import absolute, cast, equal, exp, log, maximum, sigmoid, where
from nnrt.graph.indices import checked, positions
from nnrt.graph.reductions import total

_TINY = float(np.finfo(np.float32).tiny)


@function("SoftmaxCrossEntropy")
def softmax_cross_entropy(x: Value, target: Value, *, axis: int = -1) -> Value:
    label = _labels(x, target, axis, may_skip=True)
    return _at_label(-log_softmax(x, axis=axis), label, axis)


@function("CategoricalCrossEntropy")
def categorical_cross_entropy(x: Value, target: Value, *, axis: int = -1) -> Value:
    label = _labels(x, target, axis, may_skip=True)
    return where(label < 0, 0, -log(_floored(_at_label(x, label, axis))))


@function("SigmoidCrossEntropy")
def sigmoid_cross_entropy(x: Value, target: Value) -> Value:
    expect_shape(target, x.shape, "a target")
    y = maximum(x, 0) - x * target + log(1 + exp(-absolute(x)))
    return with_gradient(y, [x, target], lambda dy, y, x, t: [dy * (sigmoid(x) - t), None])


@function("BinaryCrossEntropy")
def binary_cross_entropy(x: Value, target: Value) -> Value:
    def gradient(dy: Value, y: Value, x: Value, t: Value) -> list[Value]:
        slope = log(_floored(1 - x)) - log(_floored(x))
        return [dy * (x - t) / _floored(x - x * x), dy * slope]

    expect_shape(target, x.shape, "a target")
    y = -(target * log(_floored(x)) + (1 - target) * log(_floored(1 - x)))
    return with_gradient(y, [x, target], gradient)


@function("SquaredError")
def squared_error(x0: Value, x1: Value) -> Value:
    difference = x0 - same_rank(x0, x1)
    return difference * difference


@function("HuberLoss")
def huber_loss(x0: Value, x1: Value, *, delta: float = 1.0) -> Value:
    distance = absolute(x0 - same_rank(x0, x1))
    return where(distance < delta, distance * distance, delta * (2 * distance - delta))


@function("TopNError")
def top_n_error(x: Value, target: Value, *, axis: int = -1, n: int = 1) -> Value:
    """A tie counts as an error, and so does a NaN score."""
    require(n >= 1, f"n must be at least 1, found {n}")
    score = _at_label(x, _labels(x, target, axis, may_skip=False), axis)
    rivals = total(1 - cast(x < score, x.dtype), [axis_of(x, axis)])
    return cast(rivals > n, x.dtype)


@function("BinaryError")
def binary_error(x: Value, target: Value) -> Value:
    return cast((x >= 0.5) ^ (expect_shape(target, x.shape, "a target") >= 0.5), x.dtype)


def _labels(x: Value, target: Value, axis: int, may_skip: bool) -> Value:
    axis = axis_of(x, axis)
    expect_shape(target, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), "labels")
    return checked(target, x.shape[axis], "skip" if may_skip else "refuse", "a label")


def _at_label(x: Value, label: Value, axis: int) -> Value:
    """The element of `x` that each label names, or 0 for a negative label."""
    axes = [axis_of(x, axis)]
    return total(where(equal(label, positions(x.shape, axes)), x, 0), axes)


def _floored(x: Value) -> Value:
    """Keep logarithms and quotients finite. A NaN stays, and the gradient passes."""
    return with_gradient(maximum(_TINY, x), [x], lambda dy, y, x: [dy])
