"""Positions as values, and the check on indices that come from data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import SampleError
from nnrt.graph.core import INT32, Primitive, Type, Value, constant
from nnrt.graph.views import reshape


@dataclass(frozen=True)
class Arange(Primitive):
    count: int
    dtype: DType

    def infer(self, *inputs: Value) -> Type:
        return (self.count,), self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.arange(self.count).astype(self.dtype)


@dataclass(frozen=True)
class Label(Primitive):
    """Truncates class labels to integers, refusing any outside `classes`.

    With `may_skip`, a negative label marks a sample to leave out, and becomes -1.
    """

    classes: int
    may_skip: bool

    def infer(self, *inputs: Value) -> Type:
        return inputs[0].shape, INT32

    def evaluate(self, *arrays: Array) -> Array:
        (labels,) = arrays
        valid = (labels < self.classes) & (labels > (-np.inf if self.may_skip else -1))
        if not valid.all():
            position = np.unravel_index(np.argmin(valid), valid.shape)
            error = SampleError(
                f"a label must be from 0 to {self.classes - 1}, found {labels[position]:g}"
            )
            error.row = int(position[0]) if position else 0
            raise error
        indices: Array = np.maximum(labels, -1).astype(INT32)
        return indices


def positions(shape: Shape, axes: Iterable[int], dtype: DType = INT32) -> Value:
    """The row-major position of each element among `axes`. Other axes have size 1."""
    axes = sorted(axis for axis in axes if shape[axis] > 1)
    total = constant(0, dtype)
    for order, axis in enumerate(axes):
        along = [size if i == axis else 1 for i, size in enumerate(shape)]
        step = math.prod(shape[later] for later in axes[order + 1 :])
        term = reshape(Arange(shape[axis], dtype)() * (step % 2**32), along)
        total = total + term if order else term
    return total
