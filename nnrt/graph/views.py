"""Primitives that rearrange elements without computing any."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import ensure, require
from nnrt.graph.core import Node, Primitive, Type, Value, constant
from nnrt.graph.sizes import agree, is_symbolic
from nnrt.graph.spans import length, span

T = TypeVar("T")
# The indices that a part of a tensor has along each axis.
Region = tuple[range, ...]


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape

    def infer(self, x: Value) -> Type:
        require(agree(math.prod(self.shape), x.size), f"cannot reshape {x.shape} to {self.shape}")
        return self.shape, x.dtype

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return reshape(dy, node.inputs[0].shape)


@dataclass(frozen=True)
class Transpose(Primitive):
    axes: tuple[int, ...]

    def infer(self, x: Value) -> Type:
        require(
            sorted(self.axes) == list(range(x.ndim)),
            f"axes must list each axis of shape {x.shape} once, found {self.axes}",
        )
        return permuted(x.shape, self.axes), x.dtype

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return transpose(dy, inverse(self.axes))


@dataclass(frozen=True)
class Broadcast(Primitive):
    """Stretches axes of size 1, or a scalar."""

    shape: Shape

    def infer(self, x: Value) -> Type:
        return self.shape, x.dtype

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return dy


@dataclass(frozen=True)
class Slice(Primitive):
    region: Region

    def infer(self, x: Value) -> Type:
        _check_inside(self.region, x.shape)
        return tuple(map(length, self.region)), x.dtype

    def evaluate(self, x: Array) -> Array:
        return x[as_index(self.region)]

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return Place(node.inputs[0].shape, (self.region,))(dy)


@dataclass(frozen=True)
class Place(Primitive):
    """A new tensor with each input in its own region and `fill` elsewhere.

    This is padding, concatenation and the gradient of a slice. Regions do not overlap.
    """

    shape: Shape
    regions: tuple[Region, ...]
    fill: float = 0.0

    def infer(self, *inputs: Value) -> Type:
        for region, part in zip(self.regions, inputs, strict=True):
            _check_inside(region, self.shape)
            ensure(agree(tuple(map(length, region)), part.shape))
        return self.shape, inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        result = np.full(self.shape, self.fill, arrays[0].dtype)
        for region, part in zip(self.regions, arrays, strict=True):
            result[as_index(region)] = part
        return result

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return crop(dy, self.regions[index])

    def joined_axis(self) -> int | None:
        """The axis along which this is a concatenation, if it is one."""
        for axis in range(len(self.shape)):
            end = 0
            for region in self.regions:
                cells = span(end, length(region[axis]))
                end += length(region[axis])
                if region != slab(self.shape, axis, cells):
                    break
            else:
                if end == self.shape[axis]:
                    return axis
        return None


def _check_inside(region: Region, shape: Shape) -> None:
    # Generated kernels check no bounds, so this is their guard.
    for indices, size in zip(region, shape, strict=True):
        if isinstance(indices, range) and not is_symbolic(size):
            ensure(not indices or (0 <= indices[0] < size and 0 <= indices[-1] < size))


def as_index(region: Region) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in region)


def whole(shape: Shape) -> Region:
    return tuple(span(0, size) for size in shape)


def slab(shape: Shape, axis: int, cells: range) -> Region:
    """`cells` of one axis, and the whole of the others."""
    region = list(whole(shape))
    region[axis] = cells
    return tuple(region)


def round_region(box: Region, inside: Region) -> Iterator[Region]:
    """The parts of `box` round a region within it."""
    for axis, (outer, inner) in enumerate(zip(box, inside, strict=True)):
        for start, stop in ((outer.start, inner.start), (inner.stop, outer.stop)):
            if start != stop:
                yield (*inside[:axis], span(start, stop - start), *box[axis + 1 :])


def permuted(items: Sequence[T], axes: Iterable[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in axes)


def long_axes(x: Value) -> Shape:
    """The shape without its axes of size 1."""
    return tuple(size for size in x.shape if size not in (0, 1))


def reorders(x: Value, axes: Sequence[int]) -> bool:
    """Whether this transpose moves any element. If not, it is a reshape."""
    moved = [axis for axis in axes if x.shape[axis] not in (0, 1)]
    return moved != sorted(moved)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else Reshape(shape)(x)


def transpose(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def move_axis(x: Value, source: int, target: int) -> Value:
    axes = list(range(x.ndim))
    axes.insert(target % x.ndim, axes.pop(source))
    return transpose(x, axes)


def broadcast(x: Value, shape: Shape) -> Value:
    """Stretch `x` to `shape`, lining the axes up at the right."""
    aligned = (1,) * (len(shape) - x.ndim) + x.shape
    require(
        len(aligned) == len(shape)
        and all(a == 1 or agree(a, b) or agree(a, 1) for a, b in zip(aligned, shape, strict=True)),
        f"cannot broadcast {x.shape} to {shape}",
    )
    if aligned == shape:
        return reshape(x, shape)
    return Broadcast(shape)(reshape(x, aligned) if x.shape else x)


def full(shape: Shape, number: float, dtype: DType) -> Value:
    return broadcast(constant(number, dtype), shape)


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def crop(x: Value, region: Iterable[range]) -> Value:
    region = tuple(region)
    return x if region == whole(x.shape) else Slice(region)(x)


def narrow(x: Value, axis: int, start: int, stop: int) -> Value:
    """Indices `start` to `stop` of one axis."""
    return crop(x, slab(x.shape, axis, span(start, stop - start)))


def pick(x: Value, index: int, axis: int = 0) -> Value:
    """One index of `axis`, which is removed."""
    return reshape(narrow(x, axis, index, index + 1), x.shape[:axis] + x.shape[axis + 1 :])


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> Value:
    """Add (before, after) cells to each axis."""
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(before + size + after for size, (before, after) in pairs)
    region = tuple(span(before, size) for size, (before, _) in pairs)
    return x if shape == x.shape else Place(shape, (region,), fill)(x)


def contiguous(x: Value) -> Value:
    """A copy of `x` in row-major order. No pass undoes it."""
    return Place(x.shape, (whole(x.shape),))(x)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    regions, end = [], 0
    for part in parts:
        require(
            part.ndim == parts[0].ndim
            and agree(part.shape[:axis] + part.shape[axis + 1 :], before + after),
            f"shapes may differ only on axis {axis}, found {parts[0].shape} and {part.shape}",
        )
        regions.append(slab(parts[0].shape, axis, span(end, part.shape[axis])))
        end += part.shape[axis]
    return Place((*before, end, *after), tuple(regions))(*parts) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)
