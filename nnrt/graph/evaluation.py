"""Running a graph by its primitives' NumPy forms."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import located
from nnrt.graph.core import Graph, Node, Value


def run_node(node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
    with located(node.origin), np.errstate(all="ignore"):
        return node.op.run(arrays)


def stream(graph: Graph, arrays: Sequence[Array]) -> Iterator[tuple[Value, Array]]:
    """Yield every value as it is computed, holding each only while a later node needs it."""
    last_user = {value: node for node in graph.nodes for value in node.inputs}
    live = dict(zip(graph.inputs, arrays, strict=True))
    yield from live.items()
    for node in graph.nodes:
        results = run_node(node, [live[value] for value in node.inputs])
        for value in node.inputs:
            if last_user[value] is node:
                live.pop(value, None)
        for value, result in zip(node.outputs, results, strict=True):
            if value in last_user:
                live[value] = result
            yield value, result


def evaluate(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The graph's outputs. They may share memory with `arrays`."""
    wanted = set(graph.outputs)
    results = {value: array for value, array in stream(graph, arrays) if value in wanted}
    return [results[value] for value in graph.outputs]
