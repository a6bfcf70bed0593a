"""A back end that compiles this process's share of each computation on another back end."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.stored import Stored
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.program import Backend, Computation, DeviceBackend, Program, StoredArrays
from nnrt.graph.collectives import AllReduce, Begin, Collective, Finish, Group, InTurn, Turn
from nnrt.graph.core import FLOAT32, Graph, Node, Value, attribute, placeholder
from nnrt.graph.views import Slice, concatenate, narrow, reshape
from nnrt.parallel.partition import partition
from nnrt.parallel.rows import span_batches

_TOKEN = np.zeros(1, np.float32)
# In elements. Each bucket costs a message, and only the last cannot hide behind other work.
_BUCKETS, _SMALLEST_BUCKET, _LARGEST_BUCKET = 8, 2**17, 2**23
_RIDES_ALONG = 2**10  # a sum this small joins any message that leaves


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

        chain = _Chain(graph, self._group, first := placeholder(_TOKEN.shape))
        outputs = [chain.new[value] for value in graph.outputs]
        feeds, count = graph.inputs[: len(work.feeds)], len(work.results)
        held = dict(zip(work.stored, graph.inputs[len(feeds) :], strict=True))
        results, stored = outputs[:count], {held[x]: holders[x] for x in held}
        updates = dict(zip((held[x] for x in work.updates), outputs[count:], strict=False))
        # The chain's end keeps it alive. As a result, it would make all of a step count as the
        # forward pass; as the only update, it would keep weights from being packed.
        if updates:
            end = placeholder(_TOKEN.shape)
            stored[end], updates[end] = Stored(aligned_zeros(_TOKEN.shape)), chain.token
        else:
            results.append(chain.token)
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

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        given = [*feeds, _TOKEN]
        for position, crop in self._crops.items():
            given[position] = crop.evaluate(given[position])
        return self.program.run(given)[: self._results]

    def refresh(self) -> None:
        self.program.refresh()


def _is_sum(node: Node) -> bool:
    return isinstance(node.op, AllReduce) and (node.op.kind, node.output.dtype) == ("sum", FLOAT32)


def _size(sums: Sequence[Node]) -> int:
    return sum(node.output.size for node in sums)


class _Chain:
    """The `new` values of `graph`, with its collectives in a chain that ends at `token`.

    A sum joins the open bucket as soon as its input exists, and is waited for when needed.
    Nothing that this goes by differs between processes: only the order of the collectives and of
    what they read, and the sizes of the sums.
    """

    def __init__(self, graph: Graph, group: Group, token: Value) -> None:
        self._group, self.token = group, token
        self.new = {value: value for value in graph.inputs}
        sums = list(filter(_is_sum, graph.nodes))
        self._limit = min(max(_size(sums) // _BUCKETS, _SMALLEST_BUCKET), _LARGEST_BUCKET)
        self._to_come: dict[Value, list[Node]] = defaultdict(list)
        for node in sums:
            self._to_come[node.inputs[0]].append(node)
        self._open: list[Node] = []
        self._under_way: dict[Node, tuple[Value, Sequence[Node]]] = {}  # the ticket and the bucket
        self._offer(graph.inputs)
        for node in graph.nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        if _is_sum(node):
            if node.output not in self.new:
                self._complete(node)
        elif isinstance(node.op, Collective):
            self.new[node.output] = self._turn(InTurn(node.op), self.new[node.inputs[0]], node)
        else:
            outputs = node.copy(self.new[value] for value in node.inputs)
            self.new.update(zip(node.outputs, outputs, strict=True))
        self._offer(node.outputs)

    def _offer(self, values: Sequence[Value]) -> None:
        ready = [node for value in values for node in self._to_come.pop(value, ())]
        self._open += ready
        if ready and _size(self._open) >= self._limit:
            bucket, self._open = self._open, []
            ticket = self._turn(Begin(self._group), self._packed(bucket), bucket[-1])
            self._under_way.update(dict.fromkeys(bucket, (ticket, bucket)))

    def _complete(self, needed: Node) -> None:
        if needed in self._under_way:
            ticket, bucket = self._under_way[needed]
            flat = self._turn(Finish(self._group, ((_size(bucket),), FLOAT32)), ticket, needed)
        else:
            # A statistic that is needed at once must not make the large gradients wait with it.
            held = [n for n in self._open if n is not needed and n.output.size > _RIDES_ALONG]
            held = held if self._to_come else []
            bucket, self._open = [node for node in self._open if node not in held], held
            flat = self._turn(InTurn(AllReduce(self._group)), self._packed(bucket), needed)
        end = 0
        for node in bucket:
            start, end = end, end + node.output.size
            self.new[node.output] = reshape(narrow(flat, 0, start, end), node.output.shape)

    def _packed(self, bucket: Sequence[Node]) -> Value:
        return concatenate([reshape(self.new[n.inputs[0]], (n.output.size,)) for n in bucket], 0)

    def _turn(self, op: Turn, x: Value, cause: Node) -> Value:
        self.token, result = op(self.token, x)
        attribute([result], cause.origin)
        return result
