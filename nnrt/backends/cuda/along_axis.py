"""Kernels that pick their own way along one axis: gathers, scatters and running totals."""

import math

from nnrt.backends.cuda.free_sizes import computed, is_free
from nnrt.backends.cuda.printing import Writer, accesses_to
from nnrt.backends.cuda.templates import KernelCall, Lines, clearing, per_thread, scratch
from nnrt.base.arrays import ceil_div
from nnrt.compiler import printer
from nnrt.compiler.kernels import Access
from nnrt.compiler.memory import View
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.gathering import Gather, ScatterAdd
from nnrt.graph.sizes import smaller

_LONGEST_WALK = 256  # a longer running sum is cut into parts
_MOST_FREE_PARTS = _LONGEST_WALK  # with more, a part before the last might pass the end

_SUM_PART = """
Wide total = 0;
for (Index n = part * span; n < (part + 1) * span; n++)
  total += x(line, reverse ? length - 1 - n : n);
sums(part, line) = total;
"""
_ADD_EARLIER_PARTS = "for (Index n = 0; n < part; n++) total += sums(n, line);"
_WALK_PART = """
for (Index n = part * span; n < (part + 1) * span && n < length; n++) {
  const Index at = reverse ? length - 1 - n : n;
  if (product) total *= x(line, at); else total += x(line, at);
  y(line, at) = total;
}
"""


def gather(op: Gather, table: View, indices: View, items: View) -> list[KernelCall]:
    return [_indexed(table, indices, items, op.axis, add=False)]


def scatter(op: ScatterAdd, items: View, indices: View, table: View) -> list[KernelCall]:
    return [clearing(table), _indexed(table, indices, items, op.axis, add=True)]


def _indexed(table: View, indices: View, items: View, axis: int, add: bool) -> KernelCall:
    """Take `items` from `table` at `indices` along `axis`, or `add` them to it there."""
    views, shape, length = [table, indices, items], items.shape, table.shape[axis]
    accesses = accesses_to(view.stretched(shape) for view in views)
    writer = Writer(views, [0 if add else 2], math.prod(shape))
    to_line = tuple(0 if i == axis else step for i, step in enumerate(accesses[0].strides))
    accesses[0] = Access(0, to_line, table.buffer.dtype)
    launch = writer.one_thread_each(math.prod(shape))
    line, index, item = writer.offsets("i", shape, range(len(shape)), accesses).values()
    cell = f"p0[{line} + at * {writer.number(table.strides[axis])}]"
    if is_free(length):  # an empty table has no cell to fall back on
        nothing = "" if add else f"p2[{item}] = 0; "
        writer.lines.append(f"if (!{writer.number(length)}) {{ {nothing}return; }}")
    writer.lines += [
        f"{writer.index} at = p1[{index}];",
        # Indices from data have been checked already. This only keeps a fault inside the table.
        f"at = at < 0 ? 0 : at < {writer.number(length)} ? at : {writer.number(length - 1)};",
        f"atomicAdd(&{cell}, p2[{item}]);" if add else f"p2[{item}] = {cell};",
    ]
    return writer.finish(*launch), views


def _span(length: int, parts: int) -> int:
    return max(_LONGEST_WALK, ceil_div(length, parts))


def running_totals(op: Cumulative, x: View, y: View) -> list[KernelCall]:
    """A thread walks each part of a line. A product stays whole, or a part might overflow alone."""
    length, product = x.shape[op.axis], op.kind == "product"
    source, target = Lines(x, (op.axis,)), Lines(y, (op.axis,))
    lines = source.total
    if product:
        parts, span = 1, length
    elif is_free(length):
        parts = 1 + smaller(length // _LONGEST_WALK, _MOST_FREE_PARTS)
        span = computed(_span, length, parts)
    else:
        span = max(_LONGEST_WALK, math.isqrt(length))
        parts = ceil_div(length, span)
    sums = scratch((parts - 1, lines), "f8" if x.buffer.dtype.kind == "f" else "u8")
    wide = f"typedef {printer.register_type(sums.buffer.dtype)} Wide;"
    numbers = {"length": length, "span": span, "reverse": op.reverse}
    tensors: dict[str, View | Lines] = {"x": source}
    calls, walk = [], [wide, "Wide total = product;", _WALK_PART]
    if parts != 1:
        tensors["sums"] = sums
        threads = {"part": parts - 1, "line": lines}
        calls.append(per_thread(threads, tensors, wide + _SUM_PART, **numbers))
        walk.insert(-1, _ADD_EARLIER_PARTS)
    threads, tensors["y"] = {"part": parts, "line": lines}, target
    return [*calls, per_thread(threads, tensors, "\n".join(walk), product=product, **numbers)]
