"""Reading and adding at indices, and the order that sorts.

Indices are int32 and must be in range: pass those that come from data through `checked`, or clamp.
"""

from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import ensure, require
from nnrt.graph.core import BOOL, INT32, Node, Primitive, Type, Value
from nnrt.graph.sizes import agree
from nnrt.graph.views import broadcast, reshape


def _joint_shape(a: Shape, b: Shape, axis: int, length: int) -> Shape:
    """`length` on `axis`; on the others, whichever size is not 1."""
    pairs = [
        (length, length) if i == axis else pair for i, pair in enumerate(zip(a, b, strict=True))
    ]
    ensure(all(1 in pair or agree(*pair) for pair in pairs))
    return tuple(m if n == 1 else n for m, n in pairs)


@dataclass(frozen=True)
class Gather(Primitive):
    """NumPy's `take_along_axis`. On the other axes, size 1 stretches on either side."""

    axis: int

    def infer(self, x: Value, indices: Value) -> Type:
        ensure(indices.dtype == INT32)
        return _joint_shape(x.shape, indices.shape, self.axis, indices.shape[self.axis]), x.dtype

    def evaluate(self, x: Array, indices: Array) -> Array:
        if all(size == 1 for axis, size in enumerate(indices.shape) if axis != self.axis):
            return x.take(indices.ravel(), self.axis)
        return np.take_along_axis(x, indices, self.axis)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        x, indices = node.inputs
        return scatter_add(dy, indices, self.axis, x.shape[self.axis])


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """Adds each element to the cell that `Gather` would take it from, starting from zeros."""

    axis: int
    length: int

    def infer(self, x: Value, indices: Value) -> Type:
        ensure(indices.dtype == INT32 and agree(indices.shape[self.axis], x.shape[self.axis]))
        return _joint_shape(x.shape, indices.shape, self.axis, self.length), x.dtype

    def evaluate(self, x: Array, indices: Array) -> Array:
        result = np.zeros(_joint_shape(x.shape, indices.shape, self.axis, self.length), x.dtype)
        steps = [stride // result.itemsize for stride in result.strides]
        cells = indices.astype(np.intp) * steps[self.axis]
        grid: tuple[Array, ...] = np.indices(x.shape, sparse=True)
        for axis, positions in enumerate(grid):
            if axis != self.axis:
                cells = cells + positions * steps[axis]
        np.add.at(result.reshape(-1), cells.ravel(), x.ravel())
        return result

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return gather(dy, node.inputs[1], self.axis)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The indices that sort `axis` upward. Ties keep their order, and NaNs go last."""

    axis: int

    def infer(self, x: Value) -> Type:
        indexable(x.shape[self.axis])
        return x.shape, INT32

    def evaluate(self, x: Array) -> Array:
        if x.dtype == BOOL and x.ndim == 1:  # a mask, whose cells are being listed
            return np.concatenate([np.flatnonzero(~x), np.flatnonzero(x)], dtype=INT32)
        return np.argsort(x, self.axis, kind="stable").astype(INT32)


@dataclass(frozen=True)
class RowRanks(Primitive):
    """For each row of a matrix, how many distinct rows come before it in dictionary order."""

    def infer(self, rows: Value) -> Type:
        return (indexable(rows.shape[0]),), INT32

    def evaluate(self, rows: Array) -> Array:
        ranks = np.zeros(len(rows), INT32)
        if rows.size:
            order = np.lexsort(rows.T[::-1])
            ranks[order[1:]] = np.cumsum((rows[order[1:]] != rows[order[:-1]]).any(axis=1))
        return ranks


def indexable(size: int) -> int:
    require(size <= np.iinfo(INT32).max, f"cannot index an axis of size {size}")
    return size


def gather(x: Value, indices: Value, axis: int) -> Value:
    return Gather(axis)(x, indices)


def scatter_add(x: Value, indices: Value, axis: int, length: int) -> Value:
    """The result has `length` cells along `axis`."""
    shape = _joint_shape(x.shape, indices.shape, axis, indices.shape[axis])
    return ScatterAdd(axis, length)(broadcast(x, shape), indices)


def argsort(x: Value, axis: int) -> Value:
    return ArgSort(axis)(x)


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    """NumPy's `take`: the axes of `indices` replace `axis`."""
    along = (indices.size if i == axis else 1 for i in range(x.ndim))
    taken = gather(x, reshape(indices, along), axis)
    return reshape(taken, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def add_rows(rows: Value, indices: Value, length: int) -> Value:
    """`length` rows of zeros, with each of `rows` added at its index."""
    return scatter_add(rows, per_row(indices, rows), 0, length)


def per_row(x: Value, rows: Value) -> Value:
    """`x`, which has a cell for each of `rows`, shaped so that it stretches along them."""
    return reshape(x, (x.size,) + (1,) * (rows.ndim - 1))
