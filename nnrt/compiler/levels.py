"""Finding quantized tensors by their structure: `(steps - zero) * scale`, with 8-bit steps.

That is how ONNX's three forms, nnabla's quantizers and `nnrt quantize` all reach the graph.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnrt.base.arrays import DType, Shape
from nnrt.base.whole_numbers import Bounds
from nnrt.compiler.memory import View
from nnrt.compiler.passes.bounds import WholeNumbers
from nnrt.graph.core import FLOAT32, Operation, Primitive, Value, constant, is_scalar, scalar_of
from nnrt.graph.elementwise import Elementwise, cast, elementwise
from nnrt.graph.sizes import hint_of
from nnrt.graph.spans import length, span
from nnrt.graph.views import (
    Broadcast,
    Place,
    Region,
    Reshape,
    Slice,
    Transpose,
    broadcast,
    crop,
    reshape,
    round_region,
    transpose,
    whole,
)

UNSIGNED, SIGNED = Bounds(0, 255), Bounds(-128, 127)
_DEEPEST = 24  # operations between the steps and their product

# From the steps at their root, and the number that stands for zero, to the steps of a use.
_Move = Callable[[Value, Value], Value]


@dataclass(frozen=True)
class Levels:
    """`zero` and `scale` are float32, with one element or the rank of `shape`."""

    root: Value  # the steps, before any view
    shape: Shape
    bounds: Bounds  # of the steps and the zero together
    zero: Value
    scale: Value | None = None
    moves: tuple[_Move, ...] = ()

    def shift_for(self, dtype: DType) -> int:
        """What must be added to the steps and the zero, so that they fit this type."""
        limits = np.iinfo(dtype)
        return next(
            n for n in (0, 128, -128) if self.bounds.within(Bounds(limits.min - n, limits.max - n))
        )

    def steps(self, dtype: DType) -> Value:
        """With their shift. The root is what is converted, so that all its uses share that."""
        convert = partial(shifted, self.shift_for(dtype), dtype)
        x = convert(self.root)
        for move in self.moves:
            x = move(x, convert(self.zero))
        return x

    def is_even_along(self, axes: Iterable[int]) -> bool:
        """Whether one zero and one scale hold for all indices of these axes."""
        settings = [x for x in (self.zero, self.scale) if x is not None and x.size != 1]
        return all(x.shape[axis] == 1 for axis in axes for x in settings)

    def through(self, op: Primitive, shape: Shape) -> "Levels | None":
        """These levels after a view, if their zeros and scales can follow it."""
        zero = _moved(self.zero, self.shape, op)
        scale = None if self.scale is None else _moved(self.scale, self.shape, op)
        if zero is None or (scale is None) != (self.scale is None):
            return None
        moves = (*self.moves, lambda x, zero: op(x))
        return Levels(self.root, shape, self.bounds, zero, scale, moves)

    def placed(self, shape: Shape, region: Region) -> "Levels | None":
        """With zeros round them."""
        if self.zero.size != 1 or not self.is_even_along(range(len(shape))):
            return None
        return replace(self, shape=shape, moves=(*self.moves, partial(framed, shape, region)))


class LevelFinder:
    def __init__(self, numbers: WholeNumbers) -> None:
        self.numbers = numbers

    def of(self, x: Value, depth: int = 0) -> Levels | None:
        found = self._derived(x, depth + 1) if depth < _DEEPEST else None
        if found or isinstance(x.op, Reshape | Transpose | Slice | Broadcast):
            return found
        bounds = self.numbers.bounds(x)
        if bounds and _fits(bounds := bounds.joined(Bounds(0, 0))):
            return Levels(x, x.shape, bounds, constant(0, FLOAT32))
        return None

    def in_blocks(self, x: Value, axis: int, size: int) -> Levels | None:
        """Of `x` with one axis split into blocks of `size`, each with its own scale."""
        shape = (*x.shape[:axis], x.shape[axis] // size, size, *x.shape[axis + 1 :])
        if isinstance(op := x.op, Transpose):
            at = op.axes[axis]
            order = [n + (n > at) for n in op.axes]
            order.insert(axis + 1, at + 1)
            found = self.in_blocks(x.node.inputs[0], at, size)
            return found and found.through(Transpose(tuple(order)), shape)
        found = self.of(x.node.inputs[0] if isinstance(op, Reshape) else x)
        return found and found.through(Reshape(shape), shape)

    def _derived(self, x: Value, depth: int) -> Levels | None:
        op, inputs = x.op, x.node.inputs
        if isinstance(op, Reshape | Transpose | Slice | Broadcast):
            found = self.of(inputs[0], depth)
            return found and found.through(op, x.shape)
        if isinstance(op, Place) and len(inputs) == 1 and op.fill == 0:
            (region,) = op.regions
            found = self.of(inputs[0], depth) if all(r.step == 1 for r in region) else None
            return found and found.placed(op.shape, region)
        if not isinstance(op, Elementwise):
            return None
        if op.name == "cast":
            is_exact = x.dtype.kind == "f" or x.dtype.itemsize >= 4
            found = self.of(inputs[0], depth) if is_exact else None
            return found if found and found.scale is None else None
        if op.name not in ("multiply", "subtract") or x.dtype != FLOAT32:
            return None
        a, b = inputs
        if op.name == "multiply" and hint_of(a.size) < hint_of(b.size):
            a, b = b, a
        if a.shape != x.shape or not (found := self.of(a, depth)):
            return None
        if op.name == "multiply":
            return replace(
                found, scale=b if found.scale is None else _joined(found.scale, b, "multiply")
            )
        return self._with_zero(found, b)

    def _with_zero(self, levels: Levels, b: Value) -> Levels | None:
        if levels.scale is not None or any(isinstance(move, partial) for move in levels.moves):
            return None
        zero = _joined(levels.zero, b, "add")
        steps, offset = self.numbers.bounds(levels.root), self.numbers.bounds(zero)
        if steps and offset and _fits(bounds := steps.joined(offset)):
            return replace(levels, bounds=bounds, zero=zero)
        return None


def shifted(shift: int, dtype: DType, x: Value) -> Value:
    if is_scalar(x):
        return constant(scalar_of(x) + shift, dtype)
    return cast(cast(x, FLOAT32) + shift if shift else x, dtype)


def framed(shape: Shape, region: Region, x: Value, fill: Value) -> Value:
    """`x` in a `region` of a new tensor, which holds the one number of `fill` elsewhere."""
    if shape == x.shape:
        return x
    if (number := scalar_of(fill)) is not None:
        return Place(shape, (region,), number)(x)
    margins = list(round_region(whole(shape), region))
    parts = (broadcast(reshape(fill, ()), tuple(map(length, margin))) for margin in margins)
    return Place(shape, (region, *margins))(x, *parts)


def _fits(bounds: Bounds) -> bool:
    return bounds.within(UNSIGNED) or bounds.within(SIGNED)


def _joined(a: Value, b: Value, how: str) -> Value:
    if how == "add" and scalar_of(a) == 0:
        return b
    if how == "add" and is_scalar(a) and is_scalar(b):
        return constant(scalar_of(a) + scalar_of(b), FLOAT32)
    return elementwise(how, *(reshape(x, ()) if x.size == 1 else x for x in (a, b)))


def _moved(setting: Value, shape: Shape, op: Operation) -> Value | None:
    """A zero or a scale that stretches to `shape`, for that tensor after a view."""
    if setting.size == 1:
        return reshape(setting, ())
    match op:
        case Transpose(axes):
            return transpose(setting, axes)
        case Slice(region):
            pairs = zip(setting.shape, region, strict=True)
            return crop(setting, (span(0, 1) if n == 1 else cells for n, cells in pairs))
        case Reshape(target):
            if not (view := View.fresh(setting).stretched(shape).reshaped(target)):
                return None
            return reshape(
                setting,
                (n if step != 0 else 1 for n, step in zip(target, view.strides, strict=True)),
            )
    return setting
