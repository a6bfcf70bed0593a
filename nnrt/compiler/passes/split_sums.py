"""Long reductions in two stages: threads can then share them, and float32 sums stay accurate."""

import math
from collections.abc import Sequence

from nnrt.compiler.passes.rewriting import replace_all
from nnrt.graph.core import Graph, Value
from nnrt.graph.reductions import Reduce, Reducer, reduce
from nnrt.graph.sizes import hint_of, is_symbolic
from nnrt.graph.views import concatenate, narrow, reshape

_LONGEST = 4096  # terms that one accumulator may take
_WORTH_SHARING = 2**15  # elements
_SHORTEST_PART = 32
_ENOUGH_PARTS = 8


def split_reductions(graph: Graph) -> Graph:
    def form(op: Reduce, x: Value) -> Value | None:
        is_small = hint_of(x.size) <= _LONGEST
        return None if is_small else _split(op.kind, x, op.axes)

    return replace_all(graph, Reduce, form)


def _split(kind: Reducer, x: Value, axes: Sequence[int]) -> Value:
    axes = [axis for axis in axes if x.shape[axis] != 1]

    def length(some: Sequence[int]) -> int:
        return math.prod(hint_of(x.shape[axis]) for axis in some)

    if not axes:
        return x
    too_long = length(axes) > _LONGEST
    # Threads divide the axes that come before the first reduced one.
    unshared = hint_of(x.size) >= _WORTH_SHARING and length(range(axes[0])) < _ENOUGH_PARTS
    if len(axes) > 1 and (too_long or (unshared and length(axes[1:]) >= _SHORTEST_PART)):
        cut = 1
        while length(axes[:cut]) < _ENOUGH_PARTS and length(axes[cut + 1 :]) >= _SHORTEST_PART:
            cut += 1
        inner = (reduce if length(axes[cut:]) <= _LONGEST else _split)(kind, x, axes[cut:])
        return _split(kind, inner, axes[:cut])
    if not too_long or is_symbolic(x.shape[axes[0]]):  # which its kernel sums in two stages
        return reduce(kind, x, axes)

    (axis,) = axes
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    part = _LONGEST // 4
    count, rest = divmod(x.shape[axis], part)
    rows = reshape(narrow(x, axis, 0, count * part), (*before, count, part, *after))
    partials = [reshape(reduce(kind, rows, [axis + 1]), (*before, count, *after))]
    if rest:
        partials.append(reduce(kind, narrow(x, axis, count * part, x.shape[axis]), axes))
    return _split(kind, concatenate(partials, axis), axes)
