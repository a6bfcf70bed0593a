"""Kernels that pick their own way along one axis: gathers, scatters, running totals and sorts."""

import math
from collections.abc import Sequence

from nnrt.backends.cuda import scalars
from nnrt.backends.cuda.printing import Code, Writer
from nnrt.backends.kernels import Access
from nnrt.backends.memory import View
from nnrt.base.arrays import Shape
from nnrt.graph.cumulative import Cumulative

LONGEST_SORT = 4096  # each cell is compared with every other on its line


def _start(
    shape: Shape, views: Sequence[View], axis: int, whole_lines: Sequence[int]
) -> tuple[Writer, tuple[int, int], list[str]]:
    """A thread for each index of `shape`, the launch, and the thread's offset in each view.

    For the views numbered in `whole_lines`, that is the offset of the start of its line.
    """
    accesses = [
        Access(slot, view.stretched(shape).strides, view.buffer.dtype)
        for slot, view in enumerate(views)
    ]
    writer = Writer(tuple(map(max, shape, *(view.shape for view in views))), accesses, len(views))
    for slot in whole_lines:
        strides = tuple(0 if i == axis else step for i, step in enumerate(accesses[slot].strides))
        accesses[slot] = Access(slot, strides, accesses[slot].dtype)
    launch = writer.one_thread_each(math.prod(shape))
    return writer, launch, list(writer.offsets("i", shape, range(len(shape)), accesses).values())


def indexed_code(table: View, indices: View, items: View, axis: int, add: bool) -> Code:
    """Take `items` from `table` at `indices` along `axis`, or `add` them to it there."""
    writer, launch, (line, index, item) = _start(items.shape, (table, indices, items), axis, [0])
    length, cell = table.shape[axis], f"p0[{line} + at * {table.strides[axis]}]"
    writer.lines += [
        f"{writer.index} at = p1[{index}];",
        # Indices from data have been checked already. This only keeps a fault inside the table.
        f"at = at < 0 ? 0 : at < {length} ? at : {length - 1};",
        f"atomicAdd(&{cell}, p2[{item}]);" if add else f"p2[{item}] = {cell};",
    ]
    return writer.finish(*launch)


def cumulative_code(op: Cumulative, x: View, y: View) -> Code:
    """One thread walks each line."""
    axis, length, dtype = op.axis, x.shape[op.axis], x.buffer.dtype
    lines = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
    writer, launch, (source, target) = _start(lines, (x, y), axis, [0, 1])
    wide = "double" if dtype.kind == "f" else "unsigned long long"
    start, sign = (0, "+") if op.kind == "sum" else (1, "*")
    writer.lines += [
        f"{wide} total = {start};",
        f"for ({writer.index} n = 0; n < {length}; n++) {{",
        f"{writer.index} at = {f'{length - 1} - n' if op.reverse else 'n'};",
        f"total {sign}= {scalars.loaded(f'p0[{source} + at * {x.strides[axis]}]', dtype)};",
        f"p1[{target} + at * {y.strides[axis]}] = {scalars.stored('total', dtype)};",
        "}",
    ]
    return writer.finish(*launch)


def argsort_code(x: View, order: View, axis: int) -> Code:
    """Each thread counts the cells that go before its own. Ties keep their order; NaNs go last."""
    writer, launch, (source, target) = _start(x.shape, (x, order), axis, [0, 1])
    length, dtype = x.shape[axis], x.buffer.dtype
    own, other = (
        scalars.loaded(f"p0[{source} + ({writer.index}){at} * {x.strides[axis]}]", dtype)
        for at in ("at", "n")
    )
    writer.lines += [
        f"int at = i / {math.prod(x.shape[axis + 1 :])} % {length}, rank = 0;",
        f"{scalars.register_type(dtype)} own = {own};",
        f"for (int n = 0; n < {length}; n++) {{",
        f"{scalars.register_type(dtype)} other = {other};",
        "rank += n < at ? other <= own || own != own",
        "  : other < own || (own != own && other == other);",
        "}",
        f"p1[{target} + ({writer.index})rank * {order.strides[axis]}] = at;",
    ]
    return writer.finish(*launch)
