"""Weights that are derived once from stored ones: folded, transposed, packed."""

import hashlib
from collections.abc import Collection, Sequence
from weakref import WeakValueDictionary

from nnrt.base.arrays import CACHE_LINE, Array, aligned_zeros, round_up
from nnrt.compiler.recipes import described
from nnrt.graph.core import Graph, Value
from nnrt.graph.evaluation import stream

# By fingerprint, so that programs for different batch sizes share them.
SharedWeights = WeakValueDictionary[bytes, Array]


class DerivedWeights:
    """The outputs of `graph`, at addresses that never change."""

    def __init__(self, graph: Graph, stored: Sequence[Array], shared: SharedWeights) -> None:
        self._graph, self._stored = graph, stored
        keys = _fingerprints(graph, stored)
        self.arrays = {
            x: array for x in graph.outputs if (array := shared.get(keys[x])) is not None
        }
        missing = [value for value in graph.outputs if value not in self.arrays]
        # One block, so that the system can back it with large pages.
        sizes = [value.size * value.dtype.itemsize for value in missing]
        block, start = aligned_zeros((sum(sizes) + CACHE_LINE * len(sizes),), "u1"), 0
        for value, size in zip(missing, sizes, strict=True):
            self.arrays[value] = block[start : start + size].view(value.dtype).reshape(value.shape)
            start += round_up(size, CACHE_LINE)
        self._compute(missing)
        shared.update({keys[value]: self.arrays[value] for value in missing})

    def refresh(self) -> None:
        if self._stored:  # or else they follow from constants alone
            self._compute(self._graph.outputs)

    def _compute(self, values: Collection[Value]) -> None:
        wanted = set(values)
        for value, array in stream(Graph(self._graph.inputs, values), self._stored):
            if value in wanted:
                self.arrays[value][...] = array


def _fingerprints(graph: Graph, stored: Sequence[Array]) -> dict[Value, bytes]:
    keys = {value: b"%d" % id(array) for value, array in zip(graph.inputs, stored, strict=True)}
    for node in graph.nodes:
        recipe = described(node.op), [keys[x] for x in node.inputs]
        for index, value in enumerate(node.outputs):
            keys[value] = hashlib.sha256(repr((recipe, index)).encode()).digest()
    return keys
