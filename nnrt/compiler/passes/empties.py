"""Tensors with no elements, as when data select nothing. No kernel is that small."""

from collections.abc import Sequence

import numpy as np

from nnrt.graph.boxes import BoxSpread
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import Graph, Node, Value, attribute, constant
from nnrt.graph.evaluation import run_node
from nnrt.graph.gathering import Gather, ScatterAdd
from nnrt.graph.loop import Loop, trace_loop
from nnrt.graph.reductions import Reduce, neutral
from nnrt.graph.spans import length
from nnrt.graph.views import Place, full

# Sums of no terms. Gathering from nothing is refused by the check on its indices.
_ZEROS = (BoxSpread, Contract, Convolutional, Gather, ScatterAdd)


def drop_empties(graph: Graph) -> Graph:
    """The graph without its empty outputs, and with no node that reads or makes an empty value."""
    if not _has_empties(graph):
        return graph
    return Graph(graph.inputs, _filled(_rebuild(graph, _filled(graph.inputs))))


def _has_empties(graph: Graph) -> bool:
    values = [*graph.inputs, *(y for node in graph.nodes for y in node.outputs)]
    bodies = (node.op.body for node in graph.nodes if isinstance(node.op, Loop))
    return any(x.size == 0 for x in values) or any(map(_has_empties, bodies))


def _filled(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.size != 0]


def _rebuild(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """`inputs` replace the graph's own, the empty ones aside. Empty values stay as they are."""
    new = dict(zip(_filled(graph.inputs), inputs, strict=True))
    for node in graph.nodes:
        if outputs := _filled(node.outputs):
            results = _replacement(node, [new.get(x, x) for x in node.inputs])
            attribute(results, node.origin)
            new.update(zip(outputs, results, strict=True))
    return [new.get(y, y) for y in graph.outputs]


def _replacement(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """For the outputs that are not empty."""
    op = node.op
    if isinstance(op, Loop):
        return _loop(op, inputs)
    if all(x.size != 0 for x in inputs):
        return node.copy(inputs)
    y = node.output
    if isinstance(op, Place):
        regions = tuple(region for region in op.regions if 0 not in map(length, region))
        if not regions:
            return [full(y.shape, op.fill, y.dtype)]
        return [Place(op.shape, regions, op.fill)(*_filled(inputs))]
    if isinstance(op, _ZEROS):
        return [full(y.shape, 0, y.dtype)]
    if isinstance(op, Reduce):
        return [full(y.shape, neutral(op.kind, y.dtype).item(), y.dtype)]
    if _filled(inputs):  # an operation that only the host knows
        return node.copy(x if x.size != 0 else constant(np.empty(x.shape), x.dtype) for x in inputs)
    return [constant(run_node(node, [np.empty(x.shape, x.dtype) for x in inputs])[0], y.dtype)]


def _loop(loop: Loop, inputs: Sequence[Value]) -> Sequence[Value]:
    states, sequences, invariants = map(_filled, loop.split(inputs))
    if loop.length == 0:
        return states

    def step(slots: list[Value]) -> list[Value]:
        carried, (_, *items) = slots[: len(states)], slots[len(states) :]
        return _filled(_rebuild(loop.body, [*carried, *items, *invariants]))

    turns = full((loop.length,), 0, np.dtype(np.bool_))  # every other sequence may be empty
    return trace_loop(step, states, [turns, *sequences], loop.reverse, loop.ends_early)
