"""Reductions. An empty `axes` means no axes."""

from collections.abc import Callable

from nnrt.base.arrays import Shape
from nnrt.functions.checks import axes_of, other_axes
from nnrt.functions.defaults import ALL_AXES
from nnrt.functions.registry import function
from nnrt.graph import reductions as ops
from nnrt.graph.core import Value
from nnrt.graph.views import permuted, reshape


def _reduce(how: Callable[[Value, Shape], Value], x: Value, axes: Shape, keep_dims: bool) -> Value:
    axes = axes_of(x, axes)
    y = how(x, axes)
    return y if keep_dims else reshape(y, permuted(x.shape, other_axes(x, axes)))


@function("Sum")
def total(x: Value, *, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    return _reduce(ops.total, x, axes, keep_dims)


@function("Mean")
def mean(x: Value, *, axes: Shape = ALL_AXES, keep_dims: bool = False) -> Value:
    return _reduce(ops.mean, x, axes, keep_dims)
