"""Matrix multiplication, over any axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import ensure
from nnrt.graph.core import FLOAT64, INT32, Node, Primitive, Type, Value
from nnrt.graph.sizes import agree
from nnrt.graph.views import permuted

Labels = tuple[int, ...]


@dataclass(frozen=True)
class Contract(Primitive):
    """A two-input einsum. Each label names an axis in at least two of the three tensors.

    Integers are summed exactly, in int32. Only a compiler's pass asks for that, on 8-bit levels.
    """

    left: Labels
    right: Labels
    result: Labels

    @property
    def batch(self) -> Labels:
        return tuple(i for i in self.result if i in self.left and i in self.right)

    @property
    def rows(self) -> Labels:
        return tuple(i for i in self.result if i not in self.right)

    @property
    def columns(self) -> Labels:
        return tuple(i for i in self.result if i not in self.left)

    @property
    def summed(self) -> Labels:
        return tuple(i for i in self.left if i not in self.result)

    def sizes(self, left: Shape, right: Shape) -> dict[int, int]:
        sizes = dict(zip(self.left, left, strict=True))
        for label, size in zip(self.right, right, strict=True):
            ensure(agree(sizes.setdefault(label, size), size))
        return sizes

    def infer(self, a: Value, b: Value) -> Type:
        sizes = self.sizes(a.shape, b.shape)
        return tuple(sizes[label] for label in self.result), accumulator(a.dtype)

    def evaluate(self, a: Array, b: Array) -> Array:
        sizes = self.sizes(a.shape, b.shape)

        def matrices(x: Array, labels: Labels, *groups: Labels) -> Array:
            x = x.transpose([labels.index(label) for group in groups for label in group])
            return x.reshape([math.prod(sizes[label] for label in group) for group in groups])

        a = matrices(a, self.left, self.batch, self.rows, self.summed)
        b = matrices(b, self.right, self.batch, self.summed, self.columns)
        order = self.batch + self.rows + self.columns
        product: Array = multiplied(a, b).reshape([sizes[label] for label in order])
        return product.transpose([order.index(label) for label in self.result])

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        a, b = node.inputs
        if index == 0:
            return Contract(self.result, self.right, self.left)(dy, b)
        return Contract(self.left, self.result, self.right)(a, dy)


def accumulator(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else INT32


def multiplied(a: Array, b: Array) -> Array:
    """NumPy multiplies integers slowly. float64 holds all their sums, which then wrap round."""
    if a.dtype.kind == "f":
        return np.asarray(a @ b)
    return np.asarray(a.astype(FLOAT64) @ b.astype(FLOAT64)).astype(np.int64).astype(INT32)


def contract(
    a: Value, left: Iterable[int], b: Value, right: Iterable[int], result: Iterable[int]
) -> Value:
    return Contract(tuple(left), tuple(right), tuple(result))(a, b)


def tensordot(a: Value, b: Value, count: int = 1) -> Value:
    """Sum the last `count` axes of `a` against the first `count` of `b`."""
    kept = a.ndim - count
    labels = range(kept + b.ndim)
    result = permuted(labels, [*range(kept), *range(a.ndim, len(labels))])
    return contract(a, labels[: a.ndim], b, labels[kept:], result)
