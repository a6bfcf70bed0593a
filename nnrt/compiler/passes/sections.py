"""Results that are used only as a few equal runs of columns, as a recurrent layer's gates are."""

import math
from collections import defaultdict

from nnrt.graph.core import Graph, Node, Operation, Value
from nnrt.graph.loop import Loop
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import Reshape, Slice, whole

_MOST_SECTIONS = 4


class Sections:
    """Knows the users of every value of a graph, inside its loops too."""

    def __init__(self, graph: Graph) -> None:
        self._users: dict[Value, list[Node]] = defaultdict(list)
        pending = [graph]
        while pending:
            graph = pending.pop()
            self._users.update(graph.users())
            self._users.update({y: [] for y in graph.outputs})  # these are needed whole
            pending += (node.op.body for node in graph.nodes if isinstance(node.op, Loop))

    def of(self, x: Value, columns: int) -> dict[Node, int]:
        """The slices that divide each row of `x`, with their numbers, if nothing else reads it."""
        while len(users := self._users[x]) == 1 and isinstance(users[0].op, Reshape):
            x = users[0].output
        if not 2 <= len(users) <= _MOST_SECTIONS:
            return {}
        for axis, size in enumerate(x.shape):
            if is_symbolic(columns) or math.prod(x.shape[axis:]) != columns or size % len(users):
                continue
            length = size // len(users)
            before, after = whole(x.shape[:axis]), whole(x.shape[axis + 1 :])
            cuts: list[Operation] = [
                Slice((*before, range(start, start + length), *after))
                for start in range(0, size, length)
            ]
            if {node.op for node in users} == set(cuts):
                return {node: cuts.index(node.op) for node in users}
        return {}
