"""One process's share of a graph that is written for whole tensors.

It runs after gradients are taken, so the backward pass and the solvers need no rules of their own.
A value is the same everywhere, or divided evenly along one axis, or a partial result that is
reduced over the processes when it is needed. Every process walks the same graph and makes the same
choices, so their collectives match.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.errors import NnrtError
from nnrt.graph.collectives import AllGather, AllReduce, Collective, Exchange, Group, ReduceScatter
from nnrt.graph.contraction import Contract
from nnrt.graph.core import Graph, Node, Value, attribute, constant, placeholder
from nnrt.graph.elementwise import Elementwise, cast, is_nan, where
from nnrt.graph.reductions import Reduce, Reducer
from nnrt.graph.views import (
    Broadcast,
    Place,
    Reshape,
    Slice,
    Transpose,
    concatenate,
    full,
    move_axis,
    narrow,
    pick,
    stack,
)
from nnrt.graph.windows import Windows
from nnrt.parallel.cuts import Cut, Sliding, cuts, fitted, overlap, with_item

Spans = tuple[range, ...]  # of one axis, for each process

_DEEPEST_REPEAT = 64  # nodes that are run again on a part, to spare computing the whole


def even_spans(length: int, count: int) -> Spans:
    ends = (length * index // count for index in range(count + 1))
    return tuple(itertools.starmap(range, itertools.pairwise(ends)))


def partition(
    graph: Graph, group: Group, divided: Mapping[int, int], kept: Mapping[int, int], tiled: bool
) -> Graph:
    """`divided` and `kept` give, by position, the axis of the inputs and outputs that each process
    holds a slice of. `tiled` also divides images.

    More outputs follow those of `graph`: a collective must stay even where its result is not used.
    """
    wishes = {graph.outputs[position]: axis for position, axis in kept.items()}
    share = _Share(graph, group, wishes, tiled)
    inputs = [share.given(x, divided.get(position)) for position, x in enumerate(graph.inputs)]
    for node in graph.nodes:
        share.add(node)
    outputs = [
        share.tile(y, kept[position]) if position in kept else share.whole(y)
        for position, y in enumerate(graph.outputs)
    ]
    return Graph(inputs, [*outputs, *share.collectives])


class _Partial(NamedTuple):
    value: Value
    reducer: Reducer


def _is_view(node: Node) -> bool:
    """These are built for whichever indices are asked for, so that a halo is fetched only once."""
    is_padding = isinstance(node.op, Place) and len(node.inputs) == 1
    return is_padding or isinstance(node.op, Reshape | Transpose | Broadcast | Slice | Windows)


class _Share:
    def __init__(self, graph: Graph, group: Group, wishes: dict[Value, int], tiled: bool) -> None:
        self._group, self._tiled, self._users = group, tiled, graph.users()
        self._cuts = functools.cache(lambda node: list(cuts(node)))
        self._axes: dict[Value, int] = {}  # of the divided values
        self._partials: dict[Value, _Partial] = {}
        self._wholes: dict[Value, Value] = {}
        self._parts: dict[tuple[Value, int, Spans], Value | None] = {}
        self._largest_tile = 0
        self.collectives: list[Value] = []
        # The gradient of a divided weight is computed in slices, whatever it is computed from.
        self._wishes = wishes
        for node in reversed(graph.nodes):
            if isinstance(node.op, Elementwise | Reshape | Transpose) and (cut := self._wish(node)):
                needs = zip(node.inputs, cut.needs, strict=True)
                wishes.update({x: need.axis for x, need in needs if need and x not in wishes})
        if tiled and not wishes:  # weights that are stored whole are still used in slices
            dense = (n for n in graph.nodes if n.origin and n.origin.type == "Affine")
            wishes.update({n.output: n.output.ndim - 1 for n in dense if type(n.op) is Contract})

    def given(self, x: Value, axis: int | None) -> Value:
        if axis is None:
            return self._wholes.setdefault(x, x)
        spans = self._even(x.shape[axis])
        tile = placeholder(with_item(x.shape, axis, len(spans[self._group.rank])), x.dtype)
        self._axes[x], self._parts[x, axis, spans] = axis, tile
        return tile

    def add(self, node: Node) -> None:
        if self._stays_partial(node):
            return
        if not (cut := self._choose(node)):
            self._require_small(node)
            self._wholes.update(zip(node.outputs, self._on_wholes(node), strict=True))
            return
        y, spans = node.output, self._even(cut.length)
        if cut.axis is None:
            result = self._build(node, cut, spans)
            assert result is not None
            self._partials[y] = _Partial(result, cut.reducer)
            return
        self._axes[y] = cut.axis
        if not _is_view(node):
            self._parts[y, cut.axis, spans] = self._build(node, cut, spans)
            self._largest_tile = max(self._largest_tile, y.size // self._group.size)

    def whole(self, x: Value) -> Value:
        if x not in self._wholes:
            if x in self._partials:
                self._wholes[x] = self._reduced(*self._partials[x])
            else:
                axis = self._axes[x]
                gather = AllGather(self._group, tuple(map(len, self._even(x.shape[axis]))))
                rows = self._collective(gather, move_axis(self.tile(x, axis), axis, 0))
                self._wholes[x] = move_axis(rows, 0, axis)
            attribute([self._wholes[x]], x.node.origin)
        return self._wholes[x]

    def tile(self, x: Value, axis: int) -> Value:
        part = self._part(x, axis, self._even(x.shape[axis]))
        assert part is not None
        return part

    def _even(self, length: int) -> Spans:
        return even_spans(length, self._group.size)

    def _usable(self, node: Node) -> list[Cut]:
        return [cut for cut in self._cuts(node) if cut.length >= self._group.size]

    def _wish(self, node: Node) -> Cut | None:
        axis = self._wishes.get(node.outputs[0], -1)
        return next((cut for cut in self._usable(node) if cut.axis == axis), None)

    def _choose(self, node: Node) -> Cut | None:
        if cut := self._wish(node):
            return cut
        # The right side of a product holds the weights, or the gradient of their outputs.
        divided = [index for index, x in enumerate(node.inputs) if x in self._axes]
        is_product = isinstance(node.op, Contract)
        divided.sort(key=lambda index: -(index if is_product else node.inputs[index].size))
        for index in divided:
            for cut in self._usable(node):
                if (need := cut.needs[index]) and need.axis == self._axes[node.inputs[index]]:
                    return cut
        if self._tiled and isinstance(node.op, Sliding):
            spatial = self._cuts(node)[: len(node.op.slides)]
            return next((cut for cut in spatial if cut.length >= self._group.size), None)
        return None

    def _require_small(self, node: Node) -> None:
        """Flattening an image gathers it, as does shrinking it. What else does must be small."""
        is_expected = self._cuts(node) and not hasattr(node.op, "axis")
        for x in node.inputs if self._tiled and not is_expected else ():
            if x in self._axes and x.size > self._largest_tile:
                raise NnrtError(
                    f"cannot be split: it needs all of a tensor of shape {x.shape} at once"
                ).within(node.origin)

    def _stays_partial(self, node: Node) -> bool:
        """Gradients are reduced as late as possible: once each, and in buckets."""
        if not node.inputs or not all(
            x in self._partials and x not in self._wholes and len(self._users[x]) == 1
            for x in node.inputs
        ):
            return False
        values, reducers = zip(*(self._partials[x] for x in node.inputs), strict=True)
        op, is_sum = node.op, set(reducers) == {"sum"}
        if isinstance(op, ReduceScatter) and is_sum:  # of as many copies of the total
            self._wholes[node.output] = self._collective(op, values[0]) * self._group.size
        elif (
            isinstance(op, Reshape | Transpose)
            or (isinstance(op, Reduce) and op.kind == reducers[0])
            or (isinstance(op, Elementwise) and op.name == "add" and is_sum)
        ):
            self._partials[node.output] = _Partial(node.copy(values)[0], reducers[0])
        else:
            return False
        return True

    def _on_wholes(self, node: Node) -> Sequence[Value]:
        outputs = node.copy(self.whole(x) for x in node.inputs)
        if isinstance(node.op, Collective):
            self.collectives += outputs
        return outputs

    def _collective(self, op: Collective, x: Value) -> Value:
        self.collectives.append(op(x))
        return self.collectives[-1]

    def _reduced(self, x: Value, reducer: Reducer) -> Value:
        reduce = functools.partial(self._collective, AllReduce(self._group, reducer))
        if reducer == "sum" or x.dtype.kind != "f":
            return reduce(x)
        # A NaN must win everywhere, which neither MPI nor NCCL promises.
        mark = 1 if reducer == "max" else -1
        both = reduce(stack([where(is_nan(x), 0, x), cast(is_nan(x), x.dtype) * mark]))
        return where(pick(both, 1) * mark > 0, constant(np.nan, x.dtype), pick(both, 0))

    def _build(self, node: Node, cut: Cut, spans: Spans, depth: int = 0) -> Value | None:
        """Even a process with nothing to compute has parts to send."""
        parts = [
            self._part(x, need.axis, tuple(span and need.span(span) for span in spans), depth)
            if need
            else self.whole(x)
            for x, need in zip(node.inputs, cut.needs, strict=True)
        ]
        own = spans[self._group.rank]
        result = cut.build(own, parts) if own else None
        attribute([result], node.origin)
        return result

    def _part(self, x: Value, axis: int, spans: Spans, depth: int = 0) -> Value | None:
        """This process's span of `x`, or None if that is empty."""
        if (key := (x, axis, spans)) not in self._parts:
            own, cut = spans[self._group.rank], None
            is_shared = x not in self._axes and x not in self._partials
            is_cheap = isinstance(x.op, Elementwise | Place) or _is_view(x.node)
            if (is_shared and is_cheap and depth < _DEEPEST_REPEAT) or (
                x in self._axes and _is_view(x.node)
            ):
                cut = next((cut for cut in self._cuts(x.node) if cut.axis == axis), None)
            if cut:
                self._parts[key] = self._build(x.node, cut, spans, depth + 1)
            elif self._axes.get(x) == axis:
                self._parts[key] = self._exchanged(x, axis, spans)
            else:
                everything = self.whole(x)
                self._parts[key] = narrow(everything, axis, own.start, own.stop) if own else None
        return self._parts[key]

    def _exchanged(self, x: Value, axis: int, wanted: Spans) -> Value | None:
        rank, held, tile = self._group.rank, self._even(x.shape[axis]), self.tile(x, axis)
        others = [other for other in range(self._group.size) if other != rank]
        sent = {other: rows for other in others if (rows := overlap(held[rank], wanted[other]))}
        fetched = {other: rows for other in others if (rows := overlap(held[other], wanted[rank]))}
        pieces = {}
        if own := overlap(held[rank], wanted[rank]):
            pieces[rank] = fitted(tile, axis, held[rank], own)
        if sent or fetched:
            outgoing = [fitted(tile, axis, held[rank], rows) for rows in sent.values()]
            outgoing = outgoing or [full(with_item(x.shape, axis, 1), 0, x.dtype)]
            sends, receives = (tuple((o, len(r)) for o, r in t.items()) for t in (sent, fetched))
            exchange = Exchange(self._group, sends, receives)
            rows_first = self._collective(exchange, move_axis(concatenate(outgoing, axis), axis, 0))
            incoming, end = move_axis(rows_first, 0, axis), 0
            for other, count in receives:
                pieces[other], end = narrow(incoming, axis, end, end + count), end + count
        return concatenate([pieces[other] for other in sorted(pieces)], axis) if pieces else None
