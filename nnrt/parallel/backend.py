"""A back end that compiles this process's share of each computation on another back end."""

from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.stored import Stored
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.program import Backend, Computation, DeviceBackend, Program, StoredArrays
from nnrt.graph.collectives import Group
from nnrt.graph.core import Graph, Value, placeholder
from nnrt.graph.views import Slice
from nnrt.parallel.ordering import in_order
from nnrt.parallel.partition import partition
from nnrt.parallel.rows import span_batches

_TOKEN = np.zeros(1, np.float32)


class SplitBackend:
    """With `tiled`, the processes share one batch; otherwise each has its own.

    A stored array that is shorter than its value is this process's slice of it.
    """

    def __init__(self, inner: Backend, group: Group, tiled: bool, sync_batch_norm: bool) -> None:
        self._inner, self._group = inner, group
        self._tiled, self._sync_batch_norm = tiled, sync_batch_norm

    def compile(self, computation: Computation) -> Program:
        work, graph = computation, computation.graph()
        if not self._tiled:
            graph = span_batches(graph, self._group, self._sync_batch_norm)
        graph = simplify(graph)
        holders = dict(zip(work.stored, work.holders(), strict=True))
        axes = {
            value: axis
            for value, array in holders.items()
            for axis, (size, held) in enumerate(zip(value.shape, array.shape, strict=True))
            if held != size
        }
        if axes or self._tiled:
            divided = {i: axes[x] for i, x in enumerate(graph.inputs) if x in axes}
            kept = {i: axes[x] for i, x in enumerate(work.updates, len(work.results)) if x in axes}
            graph = partition(graph, self._group, divided, kept, self._tiled)
        graph, crops = _fed_in_tiles(graph, len(work.feeds))

        outputs, last = in_order(graph, self._group, first := placeholder(_TOKEN.shape))
        feeds, count = graph.inputs[: len(work.feeds)], len(work.results)
        held = dict(zip(work.stored, graph.inputs[len(feeds) :], strict=True))
        results, stored = list(outputs[:count]), {held[x]: holders[x] for x in held}
        updates = dict(zip((held[x] for x in work.updates), outputs[count:], strict=False))
        # The chain's end keeps it alive. As a result, it would make all of a step count as the
        # forward pass; as the only update, it would keep weights from being packed.
        if updates:
            end = placeholder(_TOKEN.shape)
            stored[end], updates[end] = Stored(aligned_zeros(_TOKEN.shape)), last
        else:
            results.append(last)
        own = Computation([*feeds, first], results, StoredArrays(stored), updates)
        return _SplitProgram(self._inner.compile(own), crops, count)


class _SplitDeviceBackend(SplitBackend, DeviceBackend):
    pass


def split_backend(inner: Backend, group: Group, tiled: bool, sync_batch_norm: bool) -> Backend:
    if not isinstance(inner, DeviceBackend):
        return SplitBackend(inner, group, tiled, sync_batch_norm)
    backend = _SplitDeviceBackend(inner, group, tiled, sync_batch_norm)
    backend.copies = inner.copies
    return backend


def _fed_in_tiles(graph: Graph, feeds: int) -> tuple[Graph, dict[int, Slice]]:
    """Where only a slice of a feed is read, only that is copied into the program."""
    users, inputs, crops = graph.users(), list(graph.inputs), {}
    tiles: dict[Value, Value] = {}
    for position, x in enumerate(inputs[:feeds]):
        readers = [] if x in graph.outputs else users[x]
        if len(readers) == 1 and isinstance(op := readers[0].op, Slice):
            tile = readers[0].output
            crops[position], inputs[position] = op, placeholder(tile.shape, tile.dtype)
            tiles[tile] = inputs[position]
    if not tiles:
        return graph, crops
    return Graph(inputs, rewrite(graph, lambda node, _: tiles.get(node.outputs[0])).outputs), crops


class _SplitProgram:
    def __init__(self, program: Program, crops: dict[int, Slice], results: int) -> None:
        self.program, self._crops, self._results = program, crops, results

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        given = [*feeds, _TOKEN]
        for position, crop in self._crops.items():
            given[position] = crop.evaluate(given[position])
        return self.program.run(given)[: self._results]

    def refresh(self) -> None:
        self.program.refresh()
