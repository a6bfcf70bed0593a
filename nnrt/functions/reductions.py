"""Reductions. An empty `axes` means no axes."""

import math
from collections.abc import Callable, Sequence

from nnrt.base.arrays import Shape
from nnrt.functions.arithmetic import pow_scalar
from nnrt.functions.checks import axes_of, axis_of, finite, other_axes
from nnrt.functions.defaults import ALL_AXES
from nnrt.functions.registry import function
from nnrt.graph import reductions as ops
from nnrt.graph.autodiff import with_gradient
from nnrt.graph.core import Value
from nnrt.graph.cumulative import cumulative
from nnrt.graph.elementwise import absolute, cast, equal, where
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import narrow, pad, permuted, reshape, transpose


def _reduce(how: Callable[[Value, Shape], Value], x: Value, axes: Shape, keep_dims: bool) -> Value:
    axes = axes_of(x, axes)
    y = how(x, axes)
    return y if keep_dims else reshape(y, permuted(x.shape, other_axes(x, axes)))


@function("Sum", any_type=True)
def total(x: Value, *, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    """The sum over `axes`."""
    return _reduce(ops.total, x, axes, keep_dims)


@function("Mean")
def mean(x: Value, *, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    """The mean over `axes`."""
    return _reduce(ops.mean, x, axes, keep_dims)


@function("ReduceSum")
def reduce_sum(x: Value) -> Value:
    """The sum of all elements, as a scalar."""
    return total(x, axes=tuple(range(x.ndim)))


@function("ReduceMean")
def reduce_mean(x: Value) -> Value:
    """The mean of all elements, as a scalar."""
    return ops.mean_of_all(x)


@function("Prod", any_type=True)
def product(x: Value, *, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    """The product over `axes`."""
    return _reduce(_product, x, axes, keep_dims)


@function("Norm")
def norm(x: Value, *, p: float = 2.0, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    """The `p`-norm over `axes`."""
    finite(p, "p", least=1)

    def measure(x: Value, axes: Shape) -> Value:
        summed = ops.total(pow_scalar(x if p == 2 else absolute(x), val=p), axes)
        zero = equal(summed, 0)  # where the root's slope is infinite
        return where(zero, 0, pow_scalar(where(zero, 1, summed), val=1 / p))

    return _reduce(measure if axes else lambda x, _: absolute(x), x, axes, keep_dims)


@function("Max")
def maximum(
    x: Value,
    *,
    axes: Shape = ALL_AXES,
    keep_dims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Value | Sequence[Value]:
    """The largest value over `axes`, skipping NaN. The flags give its first flat position there."""
    return _extreme("max", x, axes, keep_dims, with_index, only_index)


@function("Min")
def minimum(
    x: Value,
    *,
    axes: Shape = ALL_AXES,
    keep_dims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Value | Sequence[Value]:
    """The least value over `axes`, skipping NaN. The flags give its first flat position there."""
    return _extreme("min", x, axes, keep_dims, with_index, only_index)


@function("CumSum", any_type=True)
def cumsum(x: Value, *, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running sum along `axis`. `exclusive` leaves each cell out of its own result."""
    return cumulative("sum", x, axis_of(x, axis), exclusive, reverse)


@function("CumProd", any_type=True)
def cumprod(x: Value, *, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running product along `axis`. `exclusive` leaves each cell out of its own result."""
    return cumulative("product", x, axis_of(x, axis), exclusive, reverse)


def extreme_position(kind: ops.Reducer, x: Value, axes: Shape) -> Value:
    """The flat position of the first extreme among `axes`, which keep size 1. NaNs are skipped."""
    numbers = _without_nan(kind, x)
    last = math.prod(permuted(x.shape, axes)) - 1
    return ops.first_position(equal(numbers, ops.reduce(kind, numbers, axes)), axes, last)


def _extreme(
    kind: ops.Reducer, x: Value, axes: Shape, keep_dims: bool, with_index: bool, only_index: bool
) -> Value | Sequence[Value]:
    y = _reduce(lambda x, axes: ops.reduce(kind, _without_nan(kind, x), axes), x, axes, keep_dims)
    index = reshape(cast(extreme_position(kind, x, axes_of(x, axes)), x.dtype), y.shape)
    if only_index:
        return index
    return (y, index) if with_index else y


def _without_nan(kind: ops.Reducer, x: Value) -> Value:
    return where(equal(x, x), x, -math.inf if kind == "max" else math.inf)


def _product(x: Value, axes: Shape) -> Value:
    def gradient(dy: Value, y: Value, rows: Value) -> list[Value]:
        """The product of the other factors, which is right at zeros too."""
        before = cumulative("product", rows, 1, exclusive=True)
        return [dy * before * cumulative("product", rows, 1, exclusive=True, reverse=True)]

    shape = ops.collapsed(x, axes)
    count = math.prod(permuted(x.shape, axes))
    rows = reshape(transpose(x, (*other_axes(x, axes), *axes)), (math.prod(shape), count))
    first = int(is_symbolic(count))  # a factor of 1, as a free axis may have none
    running = cumulative("product", pad(rows, [(0, 0), (first, 0)], 1), 1)
    y = narrow(running, 1, first + count - 1, first + count)
    return reshape(with_gradient(y, [rows], gradient), shape)
