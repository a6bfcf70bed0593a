"""Running sums and products along an axis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.core import Node, Primitive, Value
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import full, narrow, pad

Accumulator = Literal["sum", "product"]


@dataclass(frozen=True)
class Cumulative(Primitive):
    """Each cell combined with all those before it, or after it if `reverse`."""

    kind: Accumulator
    axis: int
    reverse: bool

    def evaluate(self, x: Array) -> Array:
        flipped = (self.axis,) if self.reverse else ()
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        accumulate = np.cumsum if self.kind == "sum" else np.cumprod
        running = accumulate(np.flip(x, flipped), self.axis, wide)
        return np.flip(running, flipped).astype(x.dtype)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        (x,), axis, back = node.inputs, self.axis, not self.reverse
        if self.kind == "sum":
            return cumulative("sum", dy, axis, reverse=back)
        # Dividing by x would fail at zeros. Instead solve s[i] = dy[i] + x[i + 1] * s[i + 1],
        # doubling the distance that each cell has seen at every step.
        factor, distance = _shifted(x, axis, 1, back, 0), 1
        while distance < x.shape[axis]:
            dy = dy + factor * _shifted(dy, axis, distance, back, 0)
            factor = factor * _shifted(factor, axis, distance, back, 0)
            distance *= 2
        return dy * _shifted(node.output, axis, 1, self.reverse, 1)


def cumulative(
    kind: Accumulator, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    """With `exclusive`, a cell's result leaves the cell itself out."""
    y = Cumulative(kind, axis, reverse)(x) if x.shape[axis] not in (0, 1) else x
    return _shifted(y, axis, 1, reverse, 0 if kind == "sum" else 1) if exclusive else y


def _shifted(x: Value, axis: int, distance: int, reverse: bool, fill: float) -> Value:
    """`x` moved toward higher indices, or lower ones if `reverse`."""
    kept, start = x.shape[axis] - distance, distance if reverse else 0
    widths = [(distance - start, start) if i == axis else (0, 0) for i in range(x.ndim)]
    if is_symbolic(kept):  # padded first, so that an axis of any size needs no other form
        return narrow(pad(x, widths, fill), axis, start, start + x.shape[axis])
    if kept <= 0:
        return full(x.shape, fill, x.dtype)
    return pad(narrow(x, axis, start, start + kept), widths, fill)
