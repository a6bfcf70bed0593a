"""Losses and metrics. None of them averages over the batch."""

import math

import numpy as np

from nnrt.base.errors import require
from nnrt.functions.activations import log_softmax
from nnrt.functions.checks import axis_of, expect_shape, finite, same_rank
from nnrt.functions.reductions import extreme_position
from nnrt.functions.registry import function
from nnrt.graph.autodiff import straight_through, with_gradient
from nnrt.graph.core import INT32, Value
from nnrt.graph.elementwise import absolute, cast, equal, exp, log, maximum, sigmoid, where
from nnrt.graph.gathering import scatter_add
from nnrt.graph.indices import checked, positions
from nnrt.graph.reductions import total
from nnrt.graph.views import full, reshape

_TINY = float(np.finfo(np.float32).tiny)


@function("SoftmaxCrossEntropy")
def softmax_cross_entropy(x: Value, target: Value, *, axis: int = -1) -> Value:
    """Minus the log-softmax of `x` at each label. A negative label gives 0."""
    label = _labels(x, target, axis, may_skip=True)
    return _at_label(-log_softmax(x, axis=axis), label, axis)


@function("CategoricalCrossEntropy")
def categorical_cross_entropy(x: Value, target: Value, *, axis: int = -1) -> Value:
    """Minus the logarithm of the probability `x` at each label. A negative label gives 0."""
    label = _labels(x, target, axis, may_skip=True)
    return where(label < 0, 0, -log(_floored(_at_label(x, label, axis))))


@function("SigmoidCrossEntropy")
def sigmoid_cross_entropy(x: Value, target: Value) -> Value:
    """The cross entropy of the logits `x` against targets from 0 to 1."""
    expect_shape(target, x.shape, "a target")
    y = maximum(x, 0) - x * target + log(1 + exp(-absolute(x)))
    return with_gradient(y, [x, target], lambda dy, y, x, t: [dy * (sigmoid(x) - t), None])


@function("BinaryCrossEntropy")
def binary_cross_entropy(x: Value, target: Value) -> Value:
    """The cross entropy of the probabilities `x` against targets from 0 to 1."""

    def gradient(dy: Value, y: Value, x: Value, t: Value) -> list[Value]:
        slope = log(_floored(1 - x)) - log(_floored(x))
        return [dy * (x - t) / _floored(x - x * x), dy * slope]

    expect_shape(target, x.shape, "a target")
    y = -(target * log(_floored(x)) + (1 - target) * log(_floored(1 - x)))
    return with_gradient(y, [x, target], gradient)


@function("SquaredError")
def squared_error(x0: Value, x1: Value) -> Value:
    """`(x0 - x1) ** 2`."""
    difference = x0 - same_rank(x0, x1)
    return difference * difference


@function("HuberLoss")
def huber_loss(x0: Value, x1: Value, *, delta: float = 1.0) -> Value:
    """`d ** 2` for a distance `d` under `delta`, else `delta * (2 * d - delta)`."""
    finite(delta, "delta")
    distance = absolute(x0 - same_rank(x0, x1))
    return where(distance < delta, distance * distance, delta * (2 * distance - delta))


@function("AbsoluteError")
def absolute_error(x0: Value, x1: Value) -> Value:
    """`abs(x0 - x1)`."""
    return absolute(same_rank(x0, x1) - x0)  # this order gives `x1` the slope 1 at equality


@function("EpsilonInsensitiveLoss")
def epsilon_insensitive_loss(x0: Value, x1: Value, *, epsilon: float) -> Value:
    """How far `abs(x0 - x1)` is over `epsilon`, or 0."""
    return maximum(absolute_error(x0, x1) - finite(epsilon, "epsilon"), 0)


@function("KLMultinomial")
def kl_multinomial(p: Value, q: Value, *, base_axis: int = 1) -> Value:
    """The Kullback-Leibler divergence of `p` from `q`, over the axes from `base_axis` on."""

    def log_ratio(p: Value, q: Value) -> Value:
        return log(p + 1e-8) - log(q + 1e-8)

    def gradient(dy: Value, y: Value, p: Value, q: Value) -> list[Value]:
        """The derived form would lose the 1 where `p` is 0."""
        return [dy * (log_ratio(p, q) + 1), -dy * p / (q + 1e-8)]

    axis = axis_of(p, base_axis, "base_axis")
    require(axis > 0, f"base_axis must leave at least one batch axis, found {base_axis}")
    terms = with_gradient(p * log_ratio(p, expect_shape(q, p.shape, "q")), [p, q], gradient)
    return reshape(total(terms, range(axis, p.ndim)), (*p.shape[:axis], 1))


@function("ConfusionMatrix")
def confusion_matrix(x: Value, target: Value, *, axis: int = -1) -> Value:
    """Counts over the whole batch, with a row for each label and a column for each best class."""
    axis = axis_of(x, axis)
    classes = x.shape[axis]
    require(
        classes * classes <= np.iinfo(INT32).max,
        f"expected at most {math.isqrt(np.iinfo(INT32).max)} classes, found {classes}",
    )
    label = _labels(x, target, axis, may_skip=False)
    cells = reshape(label * classes + extreme_position("max", x, (axis,)), (label.size,))
    counts = scatter_add(full(cells.shape, 1, INT32), cells, 0, classes * classes)
    return reshape(cast(counts, x.dtype), (classes, classes))


@function("TopNError")
def top_n_error(x: Value, target: Value, *, axis: int = -1, n: int = 1) -> Value:
    """1 where the label is not among the `n` best scores. A tie or a NaN counts against it."""
    require(n >= 1, f"n must be at least 1, found {n}")
    score = _at_label(x, _labels(x, target, axis, may_skip=False), axis)
    rivals = total(1 - cast(x < score, x.dtype), [axis_of(x, axis)])
    return cast(rivals > n, x.dtype)


@function("BinaryError")
def binary_error(x: Value, target: Value) -> Value:
    """1 where `x` and `target` lie on different sides of 0.5, else 0."""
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
    return straight_through(maximum(_TINY, x), x)
