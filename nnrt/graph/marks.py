"""Marks on the values that change when several processes share out a batch.

Each is a stated gradient, and so passes its value on unchanged unless a split replaces it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnrt.graph.autodiff import with_gradient
from nnrt.graph.core import Value


@dataclass(frozen=True)
class BatchMean:
    """A mean over the batch. Unless `always`, it spans all processes only on request."""

    always: bool

    def mark(self, x: Value) -> Value:
        return with_gradient(x, [x], self)

    def __call__(self, dy: Value, y: Value, x: Value) -> Sequence[Value]:
        return [self.mark(dy)]


@dataclass(frozen=True)
class ByBatches:
    """`formula(batches, *inputs)`, for the number of batches that a `BatchMean` spans."""

    formula: Callable[..., Value]
    always: bool

    def mark(self, *inputs: Value) -> Value:
        return with_gradient(self.formula(1, *inputs), inputs, self)

    def __call__(self, dy: Value, y: Value, *inputs: Value) -> Sequence[None]:
        return [None] * len(inputs)


@dataclass(frozen=True)
class FirstCounter:
    """Where the counters of `cells` random numbers start. The next batch's come after them."""

    cells: int

    def mark(self, start: Value) -> Value:
        return with_gradient(start, [], self)

    def __call__(self, dy: Value, y: Value) -> Sequence[None]:
        return []
