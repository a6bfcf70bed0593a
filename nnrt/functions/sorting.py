"""Sorting, and keeping the largest or smallest values."""

import math
from collections.abc import Sequence

from nnrt.base.errors import require
from nnrt.functions.checks import axis_of
from nnrt.functions.registry import function
from nnrt.graph.autodiff import straight_through, with_gradient
from nnrt.graph.core import Value
from nnrt.graph.elementwise import absolute, cast
from nnrt.graph.gathering import argsort, gather, scatter_add
from nnrt.graph.views import narrow, reshape


@function("Sort")
def sort(
    x: Value,
    *,
    axis: int = -1,
    reverse: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Value | Sequence[Value]:
    """Sort along `axis`, upward unless `reverse`. Flags add the indices, or give them alone."""
    axis = axis_of(x, axis)
    order = argsort(-x if reverse else x, axis)
    y, index = gather(x, order, axis), cast(order, x.dtype)
    return index if only_index else (y, index) if with_index else y


@function("TopKData")
def top_k_data(
    x: Value,
    *,
    k: int,
    abs: bool = False,
    reduce: bool = True,
    base_axis: int = 1,
    largest: bool = True,
    with_index: bool = False,
) -> Value | Sequence[Value]:
    """The `k` best values of each sample: best first with `reduce`, else in place among zeros."""
    require(reduce or not with_index, "with_index needs reduce, which is not set")
    samples = _samples(x, base_axis, k)
    best = _best(samples, k, abs, largest)
    if not reduce:
        return straight_through(reshape(_only(samples, best), x.shape), x)
    y = gather(samples, best, samples.ndim - 1)
    return (y, cast(best, x.dtype)) if with_index else y


@function("TopKGrad")
def top_k_grad(x: Value, *, k: int, abs: bool = False, base_axis: int = 1) -> Value:
    """The input, with only the `k` largest values of each sample's gradient passing back."""
    shape = _samples(x, base_axis, k).shape

    def gradient(dy: Value, y: Value, x: Value) -> list[Value]:
        samples = reshape(dy, shape)
        return [reshape(_only(samples, _best(samples, k, abs, largest=True)), x.shape)]

    return with_gradient(x, [x], gradient)


def _samples(x: Value, base_axis: int, k: int) -> Value:
    """`x` with each sample flattened."""
    axis = axis_of(x, base_axis, "base_axis")
    size = math.prod(x.shape[axis:])
    require(1 <= k <= size, f"k must be from 1 to the sample size {size}, found {k}")
    return reshape(x, (*x.shape[:axis], size))


def _best(samples: Value, k: int, by_magnitude: bool, largest: bool) -> Value:
    keys, axis = absolute(samples) if by_magnitude else samples, samples.ndim - 1
    return narrow(argsort(-keys if largest else keys, axis), axis, 0, k)


def _only(samples: Value, kept: Value) -> Value:
    axis = samples.ndim - 1
    return scatter_add(gather(samples, kept, axis), kept, axis, samples.shape[axis])
