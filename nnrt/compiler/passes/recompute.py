"""Keeping few activations for the backward pass, and computing the others again."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnrt.base.arrays import Array
from nnrt.base.ordering import depth_first
from nnrt.graph.core import Graph, Node, Primitive, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.sizes import hint_of
from nnrt.graph.views import Broadcast, Reshape, Slice, Transpose
from nnrt.graph.windows import Windows

FREE = (Reshape, Transpose, Broadcast, Slice, Windows)  # these own no memory
_SMALL = 64  # a value this many times smaller than the largest is simply kept


@dataclass(frozen=True)
class Reread(Primitive):
    """A kept value, read again later. Nothing is fused across it, or the work would move back."""

    def evaluate(self, x: Array) -> Array:
        return x


def recompute_activations(graph: Graph, results: int) -> Graph:
    """The forward pass is what the first `results` outputs need. This must be the last pass:
    merging repeated nodes would undo it.
    """
    forward = Graph(graph.inputs, graph.outputs[:results]).nodes
    dropped = _dropped(forward)
    in_forward = set(forward)
    first = {value: value for value in graph.inputs}
    again: dict[Value, Value] = {}

    def missing(value: Value) -> list[Value]:
        return [x for x in value.node.inputs if x in dropped and x not in again]

    def later(value: Value) -> Value:
        if value not in dropped:
            return first[value]
        for x in depth_first([value], missing) if value not in again else ():
            operands = [again[y] if y in dropped else _reread(first[y]) for y in x.node.inputs]
            (again[x],) = x.node.copy(operands)
        return again[value]

    # What only records the forward pass, such as running statistics, keeps its place within it.
    last_forward = forward[-1].serial if forward else -1
    for node in graph.nodes:
        early = node in in_forward or node.serial < last_forward
        operands = [first[x] if early else later(x) for x in node.inputs]
        first.update(zip(node.outputs, node.copy(operands), strict=True))
    return Graph(graph.inputs, (first[value] for value in graph.outputs))


def _dropped(forward: Sequence[Node]) -> set[Value]:
    """Cut the forward pass into stretches, and keep only what crosses a cut or is small."""
    sizes = [
        0 if isinstance(n.op, FREE) else sum(hint_of(y.size) for y in n.outputs) for n in forward
    ]
    position = {node: index for index, node in enumerate(forward)}
    last_use: dict[Node, int] = {}
    for index, node in reversed(list(enumerate(forward))):
        reach = last_use.get(node, index) if isinstance(node.op, FREE) else index
        for source in (x.node for x in node.inputs if x.node in position):
            last_use[source] = max(last_use.get(source, 0), reach)
    changes = [0] * (len(forward) + 1)
    for node, end in last_use.items():
        changes[position[node]] += sizes[position[node]]
        changes[end] -= sizes[position[node]]
    crossing = list(itertools.accumulate(changes))  # just after each node

    # Elementwise values mostly fuse away. With stretches of about sqrt(total * cut), both one
    # stretch and all the cuts are small.
    largest = max(sizes, default=0)
    held = [
        0 if isinstance(node.op, Elementwise) else size
        for node, size in zip(forward, sizes, strict=True)
    ]
    stretch = math.sqrt(sum(held) * largest)
    cuts, choices, length = [], [], 0
    for index, size in enumerate(held):
        length += size
        if length > stretch / 2:
            choices.append((crossing[index], -index, length))
        if length > stretch:
            _, chosen, used = min(choices)
            cuts.append(-chosen)
            choices, length = [], length - used

    dropped: set[Value] = set()
    for index, node in enumerate(forward):
        crosses = bisect.bisect_left(cuts, index) < bisect.bisect_left(
            cuts, last_use.get(node, index)
        )
        worthwhile = sizes[index] * _SMALL > largest and not crosses and len(node.outputs) == 1
        if worthwhile or (isinstance(node.op, FREE) and node.inputs[0] in dropped):
            dropped.add(node.output)
    return dropped


def _reread(value: Value) -> Value:
    return value if not value.node.inputs else Reread()(value)
