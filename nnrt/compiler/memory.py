"""Buffers, and strided views of them. Sizes, strides and offsets count elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnrt.base.arrays import DType, Shape
from nnrt.compiler.passes.recompute import FREE, Reread
from nnrt.graph.core import Operation, Value
from nnrt.graph.sizes import smaller
from nnrt.graph.spans import length
from nnrt.graph.views import Broadcast, Region, Reshape, Slice, Transpose, permuted
from nnrt.graph.windows import Windows

VIEWS = (Reread, *FREE)


class Alias(NamedTuple):
    """A place in another buffer that moves by `advance` in each turn of `loop`."""

    buffer: "Buffer"
    offset: int = 0
    advance: int = 0
    loop: object = None


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: DType
    alias: Alias | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def root(self) -> "Buffer":
        """The buffer that owns the memory."""
        return self if self.alias is None else self.alias.buffer.root

    @property
    def aliases(self) -> list[Alias]:
        """The way from here to the root."""
        return [] if self.alias is None else [self.alias, *self.alias.buffer.aliases]


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def fresh(cls, like: Value) -> "View":
        """All of a new buffer, in row-major order."""
        return cls(Buffer(like.size, like.dtype), like.shape, row_major(like.shape))

    @property
    def is_dense(self) -> bool:
        """Whether its cells follow each other in row-major order."""
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or step == dense for size, step, dense in axes)

    @property
    def has_dense_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def nbytes(self) -> int:
        """Each cell that it reaches counts once."""
        axes = zip(self.shape, self.strides, strict=True)
        cells = math.prod(size for size, step in axes if step != 0)
        return smaller(cells, self.buffer.size) * self.buffer.dtype.itemsize

    def transposed(self, axes: Sequence[int]) -> "View":
        return replace(self, shape=permuted(self.shape, axes), strides=permuted(self.strides, axes))

    def stretched(self, shape: Shape) -> "View":
        steps = _reshaped_strides(self.shape, self.strides, self.shape) or (0,) * len(shape)
        return View(self.buffer, shape, steps, self.offset)

    def cropped(self, region: Region) -> "View":
        pairs = list(zip(region, self.strides, strict=True))
        return View(
            self.buffer,
            tuple(map(length, region)),
            tuple(indices.step * step for indices, step in pairs),
            self.offset + sum(indices.start * step for indices, step in pairs),
        )

    def windowed(self, op: Windows) -> "View":
        return replace(self, shape=op.shape(self.shape), strides=op.strides(self.strides))

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides can express it."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else View(self.buffer, shape, strides, self.offset)

    def through(self, op: Operation) -> "View | None":
        """This view after one of `VIEWS`, or None if that takes a copy."""
        match op:
            case Reshape(shape):
                return self.reshaped(shape)
            case Transpose(axes):
                return self.transposed(axes)
            case Broadcast(shape):
                return self.stretched(shape)
            case Slice(region):
                return self.cropped(region)
            case Reread():
                return self
            case Windows():
                return self.windowed(op)
        raise AssertionError(op)


def _reshaped_strides(old: Shape, old_strides: Shape, shape: Shape) -> Shape | None:
    if shape == old:
        return tuple(
            [0 if size == 1 else step for size, step in zip(shape, old_strides, strict=True)]
        )
    sizes, (steps,) = coalesce(old, [old_strides])
    runs, strides = list(zip(sizes, steps, strict=True)), []
    left, step = 1, 0
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size != 0:
            return None
        strides.append(step if size != 1 else 0)
        left, step = left // size, step * size
    return tuple(reversed(strides))


def row_major(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def span(shape: Shape, strides: Shape) -> int:
    """The distance from the first element that a view reaches to the last."""
    return sum((size - 1) * abs(step) for size, step in zip(shape, strides, strict=True))


def strides_of(value: Value) -> Shape:
    """The strides that `value` will have once it is planned."""
    chain = []
    while isinstance(value.op, VIEWS):
        chain.append(value)
        value = value.node.inputs[0]
    view = View.fresh(value)
    for value in reversed(chain):
        view = view.through(value.op) or View.fresh(value)
    return view.strides


def coalesce(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of size 1, and merge neighbours that every set of strides walks as one."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if kept and all(steps[kept[-1]] == steps[axis] * size for steps in strides):
            sizes[-1], kept[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            kept.append(axis)
    return tuple(sizes), [permuted(steps, kept) for steps in strides]
