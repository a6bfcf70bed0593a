"""Positions as values, and the checks on indices and other values that come from data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError, SampleError, ensure
from nnrt.graph.core import FLOAT32, FLOAT64, INT32, Node, Primitive, Type, Value, constant
from nnrt.graph.elementwise import cast, floor
from nnrt.graph.gathering import indexable
from nnrt.graph.sizes import agree, is_symbolic
from nnrt.graph.views import reshape


@dataclass(frozen=True)
class Arange(Primitive):
    count: int
    dtype: DType

    def infer(self) -> Type:
        return (self.count,), self.dtype

    def evaluate(self) -> Array:
        return np.arange(self.count).astype(self.dtype)


@dataclass(frozen=True)
class Checked(Primitive):
    """Truncates numbers from the data to indices, refusing any that is not under `limit`.

    A negative one is refused, counts from the end ("wrap"), or becomes -1 ("skip").
    """

    limit: int
    negative: Literal["refuse", "wrap", "skip"]
    noun: str
    may_refuse: ClassVar[bool] = True

    def infer(self, numbers: Value) -> Type:
        indexable(self.limit)
        return numbers.shape, INT32

    def evaluate(self, numbers: Array) -> Array:
        if numbers.size and numbers.min() >= 0 and numbers.max().item() < self.limit:
            return numbers.astype(INT32)
        lowest = -self.limit if self.negative == "wrap" else 0
        whole = np.trunc(numbers.astype(np.float64))
        too_low = -np.inf if self.negative == "skip" else lowest - 1
        valid = (whole > too_low) & (whole < self.limit)
        if not valid.all():
            position = np.unravel_index(np.argmin(valid), valid.shape)
            error = SampleError(
                f"{self.noun} must be from {lowest} to {self.limit - 1}, "
                f"found {numbers[position]:g}"
            )
            error.row = int(position[0]) if position else 0
            raise error
        indices: Array = whole % self.limit if self.negative == "wrap" else np.maximum(whole, -1)
        return indices.astype(INT32)


def checked(
    numbers: Value,
    limit: int,
    negative: Literal["refuse", "wrap", "skip"] = "refuse",
    noun: str = "an index",
) -> Value:
    return Checked(limit, negative, noun)(numbers)


def positions(shape: Shape, axes: Iterable[int], dtype: DType = INT32) -> Value:
    """The row-major position of each element among `axes`. Other axes have size 1."""
    axes = sorted(axis for axis in axes if shape[axis] not in (0, 1))
    total = constant(0, dtype)
    for order, axis in enumerate(axes):
        along = [size if i == axis else 1 for i, size in enumerate(shape)]
        step = math.prod(shape[later] for later in axes[order + 1 :])
        step = step if is_symbolic(step) else step % 2**32
        term = reshape(Arange(shape[axis], dtype)() * step, along)
        total = total + term if order else term
    return total


def quotient(indices: Value, divisor: int, limit: int) -> Value:
    """`indices // divisor`, where the next multiple of that is at most `limit`.

    Kernels divide only floats, and float32 cannot round such a quotient up while it counts so far.
    """
    if divisor == 1:
        return indices
    return cast(floor(cast(indices, FLOAT32 if limit <= 2**24 else FLOAT64) / divisor), INT32)


@dataclass(frozen=True)
class Required(Primitive):
    """Passes its first input on, unless a cell of the second, of the same shape, is false."""

    expectation: str
    may_refuse: ClassVar[bool] = True

    def infer(self, x: Value, valid: Value) -> Type:
        ensure(agree(x.shape, valid.shape))
        return x.shape, x.dtype

    def evaluate(self, x: Array, valid: Array) -> Array:
        if not valid.all():
            position = valid.argmin()
            raise NnrtError(f"{self.expectation}, found {x.flat[position]} at position {position}")
        return x

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return dy


def required(x: Value, valid: Value, expectation: str) -> Value:
    return Required(expectation)(x, valid)
