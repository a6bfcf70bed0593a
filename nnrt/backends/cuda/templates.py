"""Kernels that are written out as C, with names for their tensors, sizes and threads.

A tensor `x` is read and written as `x(i, j)`. None may be float16.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnrt.backends.cuda.free_sizes import is_free
from nnrt.backends.cuda.printing import (
    BLOCK,
    WARP,
    Code,
    Writer,
    accesses_to,
    elementwise_code,
)
from nnrt.base.arrays import Shape, round_up
from nnrt.compiler import printer
from nnrt.compiler.kernels import Expression, MapKernel, Store
from nnrt.compiler.memory import Buffer, View, coalesce
from nnrt.graph.core import Constant, placeholder

KernelCall = tuple[Code, Sequence[View]]


class Lines(NamedTuple):
    """A tensor with one index for each of `axes`, after one that counts through all the others."""

    view: View
    axes: tuple[int, ...]

    @property
    def others(self) -> View:
        return self.view.transposed([i for i in range(len(self.view.shape)) if i not in self.axes])

    @property
    def total(self) -> int:
        return math.prod(self.others.shape)


Tensors = Mapping[str, View | Lines]


def scratch(shape: Shape, dtype: DTypeLike = np.float64) -> View:
    """Memory that lasts as long as the step whose kernels use it."""
    return View.fresh(placeholder(shape, dtype))


def room(cells: int, dtype: DTypeLike) -> View:
    """As `scratch`, for a kernel that finds its own way in it. `cells` may be `computed`."""
    return View(Buffer(cells, np.dtype(dtype)), (1,), (1,))


def clearing(view: View) -> KernelCall:
    (cell,) = accesses_to([view])
    zero = Constant(bytes(cell.dtype.itemsize), (), cell.dtype)
    body = Expression((zero,), (Store(0, cell),))
    return elementwise_code(MapKernel(view.shape, body), [view]), [view]


def per_thread(
    threads: Mapping[str, int], tensors: Tensors, body: str, **numbers: float
) -> KernelCall:
    """`body` runs once for each combination of the counters in `threads`, the last fastest."""
    writer, views = _start(tensors, numbers)
    sizes = tuple(threads.values())
    launch = writer.one_thread_each(math.prod(sizes))
    for name, position in zip(threads, writer.unravelled("i", sizes), strict=True):
        writer.lines.append(f"const Index {name} = {position};")
    writer.lines.append(body.strip())
    return writer.finish(*launch), views


def per_block(items: int, cells: int, tensors: Tensors, body: str, **numbers: float) -> KernelCall:
    """A block for each `item`, whose `threads` share `cells`. Each has its number in `thread`."""
    threads = BLOCK if is_free(cells) else min(BLOCK, round_up(cells, WARP))
    writer, views = _start(tensors, {**numbers, "threads": threads})
    writer.lines += ["const Index item = block_id, thread = threadIdx.x;", body.strip()]
    return writer.finish(items, threads), views


def _start(tensors: Tensors, numbers: Mapping[str, float]) -> tuple[Writer, list[View]]:
    views = [x.view if isinstance(x, Lines) else x for x in tensors.values()]
    assert all(view.buffer.dtype != np.float16 for view in views)
    writer = Writer(views, range(len(views)), 0)
    writer.index = "long long"
    writer.lines.append("typedef long long Index;")
    for name, number in numbers.items():
        if isinstance(number, float):
            writer.lines.append(f"const double {name} = {printer.bits(np.array(number))};")
        else:
            writer.lines.append(f"const Index {name} = {writer.number(number)};")
    for slot, (name, tensor) in enumerate(tensors.items()):
        writer.lines.append(f"auto {name} = {_accessor(writer, slot, tensor)};")
    return writer, views


def _accessor(writer: Writer, slot: int, tensor: View | Lines) -> str:
    view, axes = tensor if isinstance(tensor, Lines) else (tensor, range(len(tensor.shape)))
    names = [f"at{axis}" for axis in axes]
    terms = [(name, view.strides[axis]) for name, axis in zip(names, axes, strict=True)]
    if isinstance(tensor, Lines):
        sizes, (strides,) = coalesce(tensor.others.shape, [tensor.others.strides])
        names.insert(0, "line")
        terms += zip(writer.unravelled("line", sizes), strides, strict=True)
    offset = writer.weighted([at for at, _ in terms], [step for _, step in terms])
    parameters = ", ".join(f"Index {name}" for name in names)
    c_type = printer.memory_type(view.buffer.dtype)
    return f"[=]({parameters}) -> {c_type}& {{ return p{slot}[{offset}]; }}"
