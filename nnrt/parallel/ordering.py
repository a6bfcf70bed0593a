"""Putting collectives in one order for all processes, with sums joined in buckets."""

from collections import defaultdict
from collections.abc import Sequence

from nnrt.graph.collectives import AllReduce, Begin, Collective, Finish, Group, InTurn, Turn
from nnrt.graph.core import FLOAT32, Graph, Node, Value, attribute
from nnrt.graph.views import concatenate, narrow, reshape

# In elements. Each bucket costs a message, and only the last cannot hide behind other work.
_BUCKETS, _SMALLEST_BUCKET, _LARGEST_BUCKET = 8, 2**17, 2**23
_RIDES_ALONG = 2**10  # a sum this small joins any message that leaves


def in_order(graph: Graph, group: Group, token: Value) -> tuple[Sequence[Value], Value]:
    """The outputs of `graph` with its collectives in a chain from `token`, and the chain's end.

    Nothing that this goes by differs between processes: only the order of the collectives and of
    what they read, and the sizes of the sums.
    """
    chain = _Chain(graph, group, token)
    for node in graph.nodes:
        chain.add(node)
    return [chain.new[value] for value in graph.outputs], chain.token


def _is_sum(node: Node) -> bool:
    return isinstance(node.op, AllReduce) and (node.op.kind, node.output.dtype) == ("sum", FLOAT32)


def _size(sums: Sequence[Node]) -> int:
    return sum(node.output.size for node in sums)


class _Chain:
    """A sum joins the open bucket as soon as its input exists, and is waited for when needed."""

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

    def add(self, node: Node) -> None:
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
