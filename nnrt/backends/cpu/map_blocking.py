"""Choosing the loops of a map kernel: which axis fills the vectors, and which are unrolled."""

import math
from dataclasses import dataclass, replace

from nnrt.backends.cpu.expressions import is_transposed
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import ceil_div
from nnrt.compiler.inlining import operation_cost
from nnrt.compiler.kernels import Access, Apply, MapKernel
from nnrt.compiler.memory import coalesce, row_major

_LARGEST_BLOCK = 512  # terms in one block of straight-line code
_FEW_TAPS, _ENOUGH_SUMS = 16, 5


@dataclass(frozen=True)
class Blocking:
    vector_axis: int
    sizes: tuple[int, ...]  # the block's length along each axis
    across: int | None = None  # the axis along which loads are transposed
    split_accumulators: bool = False  # unrolled turns of a reduction each get their own


def coalesced(kernel: MapKernel) -> MapKernel:
    """The same kernel with as few axes as possible, and at least one."""
    # Walking the reduced axes alone is one more set of strides, which keeps the two kinds apart.
    reduced = tuple(step * (i in kernel.axes) for i, step in enumerate(row_major(kernel.shape)))
    accesses = kernel.body.accesses() + kernel.epilogue.accesses()
    old = [reduced, *(access.strides for access in accesses)]
    shape, new = coalesce(kernel.shape, old)
    change = {before: after or (0,) for before, after in zip(old, new, strict=True)}
    return replace(
        kernel,
        shape=shape or (1,),
        axes=tuple(axis for axis, step in enumerate(change[reduced]) if step),
        body=kernel.body.restrided(change.__getitem__),
        epilogue=kernel.epilogue.restrided(change.__getitem__),
    )


def choose_blocking(kernel: MapKernel, target: Target) -> Blocking:
    shape, axes = kernel.shape, range(len(kernel.shape))
    vector_axis = min(reversed(axes), key=lambda axis: cycles(kernel, axis, target))
    sizes = [min(shape[axis], target.lanes) if axis == vector_axis else 1 for axis in axes]
    terms = len(kernel.body.terms) + 1

    if not kernel.reductions:
        for axis in axes if terms * target.lanes <= _LARGEST_BLOCK else ():
            if any(is_transposed(load, vector_axis, axis) for load in kernel.body.loads()):
                sizes[axis] = min(shape[axis], target.lanes)
                return Blocking(vector_axis, tuple(sizes), across=axis)
        return Blocking(vector_axis, tuple(sizes))

    room = max(1, target.registers * 3 // 8 // len(kernel.reductions))  # for accumulators
    window = math.prod(shape[axis] for axis in kernel.axes)
    is_filter = vector_axis not in kernel.axes and any(
        is_shared(x, kernel) for x in kernel.body.loads()
    )
    is_small = window * terms <= _LARGEST_BLOCK // 2 and not (is_filter and window > _FEW_TAPS)
    unrolled = vector_axis not in kernel.axes and is_small
    if unrolled:
        for axis in kernel.axes:
            sizes[axis] = shape[axis]
        room = min(room, 8, _LARGEST_BLOCK // (window * terms + len(kernel.epilogue.terms)))
    # Neighbouring results that share a load are computed together.
    for axis in reversed(axes):
        shares = any(x.strides[axis] == 0 and is_shared(x, kernel) for x in kernel.body.loads())
        if shares and axis != vector_axis and axis not in kernel.axes and room > 1:
            sizes[axis] = _even_block(shape[axis], room)
            room //= sizes[axis]
    if unrolled:
        return Blocking(vector_axis, tuple(sizes))
    together, last = math.prod(sizes) // sizes[vector_axis], kernel.axes[-1]
    if is_filter and together >= _ENOUGH_SUMS:  # with a row of taps, they share the input's loads
        sizes[last] = _even_block(shape[last], max(1, _LARGEST_BLOCK // (terms * together)))
        return Blocking(vector_axis, tuple(sizes))
    # Several accumulators hide the latency of each.
    # Their number decides the order of the sums, so it must not depend on what else is fused in.
    room = max(1, target.registers // 8 // together)
    vectors = _even_block(ceil_div(shape[vector_axis], target.lanes), room)
    sizes[vector_axis] = min(shape[vector_axis], vectors * target.lanes)
    if last != vector_axis:
        sizes[last] = _even_block(shape[last], room // vectors)
    return Blocking(vector_axis, tuple(sizes), split_accumulators=True)


def cycles(kernel: MapKernel, vector_axis: int, target: Target) -> float:
    """A rough time for the kernel with its vectors along `vector_axis`."""
    length = kernel.shape[vector_axis]
    width = length / ceil_div(length, target.lanes)
    cost = 1 + sum(operation_cost(t.op) for t in kernel.body.terms if isinstance(t, Apply)) / 2
    cost += sum(1 if x.strides[vector_axis] in (0, 1) else width for x in kernel.body.loads())
    cost += sum(2 if x.access.strides[vector_axis] == 1 else 3 * width for x in kernel.body.stores)
    size = math.prod(kernel.shape)
    results = size // math.prod(kernel.shape[axis] for axis in kernel.axes)
    finish = len(kernel.epilogue.terms)
    finish_each = finish + 8 if vector_axis in kernel.axes else finish / width
    return size * cost / width + results * finish_each


def is_shared(load: Access, kernel: MapKernel) -> bool:
    """Whether it changes along the sum but serves several results, as a filter does."""
    return any(load.strides[axis] for axis in kernel.axes) and any(
        step == 0 for axis, step in enumerate(load.strides) if axis not in kernel.axes
    )


def _even_block(length: int, most: int) -> int:
    """A block up to `most` that divides `length`, if that costs little: a tail doubles the code."""
    dividing = max(size for size in range(1, most + 1) if length % size == 0)
    return dividing if 2 * dividing >= min(most, length) else min(most, length)
