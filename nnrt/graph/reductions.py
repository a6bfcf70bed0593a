"""Sums and extremes over axes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnrt.base.arrays import Array, DType, Shape, limits
from nnrt.base.errors import require
from nnrt.graph.core import INT32, Node, Primitive, Type, Value
from nnrt.graph.elementwise import equal, where
from nnrt.graph.indices import positions
from nnrt.graph.views import broadcast, reshape

Reducer = Literal["sum", "max", "min"]


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduces `axes` to size 1. A NaN wins; the first extreme takes the whole gradient."""

    kind: Reducer
    axes: tuple[int, ...]

    def infer(self, x: Value) -> Type:
        return collapsed(x, self.axes), x.dtype

    def evaluate(self, x: Array) -> Array:
        if self.kind == "sum":
            # NumPy adds pairwise only along the last axis, so long sums need the wider type.
            wide = np.float64 if x.dtype.kind == "f" else x.dtype
            return np.asarray(x.sum(self.axes, dtype=wide, keepdims=True), x.dtype)
        extreme, start = np.max if self.kind == "max" else np.min, neutral(self.kind, x.dtype)
        return np.asarray(extreme(x, self.axes, keepdims=True, initial=start.item()))

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        (x,) = node.inputs
        if self.kind == "sum":
            return broadcast(dy, x.shape)
        first = first_position(equal(x, node.output), self.axes, np.iinfo(INT32).max)
        return where(equal(positions(x.shape, self.axes), first), dy, 0)


def neutral(kind: Reducer, dtype: DType) -> Array:
    """Where a reduction starts, and so its result for no cells."""
    if kind == "sum" or dtype.kind == "b":
        return np.array(kind == "min", dtype)
    low, high = limits(dtype)
    return np.array(low if kind == "max" else high, dtype)


def collapsed(x: Value, axes: Sequence[int]) -> Shape:
    """The shape of `x`, with size 1 on `axes`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def reduce(kind: Reducer, x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return Reduce(kind, axes)(x) if axes else x


def first_position(mask: Value, axes: Sequence[int], otherwise: int) -> Value:
    """The first row-major position among `axes` where `mask` holds. None exceeds `otherwise`."""
    count, most = math.prod(mask.shape[axis] for axis in axes), np.iinfo(INT32).max
    require(count <= most, f"a position can be found among {most:,} elements, not {count:,}")
    return reduce("min", where(mask, positions(mask.shape, axes), otherwise), axes)


def total(x: Value, axes: Iterable[int]) -> Value:
    return reduce("sum", x, axes)


def mean(x: Value, axes: Iterable[int]) -> Value:
    axes = set(axes)
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def mean_of_all(x: Value) -> Value:
    return reshape(mean(x, range(x.ndim)), ())


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape`."""
    if math.prod(shape) == 1:
        return reshape(total(x, range(x.ndim)), shape)
    return total(x, [axis for axis, size in enumerate(shape) if size == 1])
