"""Keeping a padded value once: its other users read the inside of the padded copy."""

from collections.abc import Mapping, Sequence

from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.loop import Loop
from nnrt.graph.views import Place, Reshape, Slice, Transpose, crop, long_axes
from nnrt.graph.windows import Windows


def read_inside_padding(graph: Graph) -> Graph:
    """The kernel that computes the value then stores it once, and training holds one copy less."""
    if not any(isinstance(node.op, Place | Loop) for node in graph.nodes):
        return graph
    users, outputs = graph.users(), set(graph.outputs)
    insides: dict[Value, Value] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        is_moved = not insides.keys().isdisjoint(node.inputs)
        if len(node.outputs) > 1 or not (is_moved or isinstance(node.op, Place)):
            return None
        (result,) = node.copy(insides.get(*pair) for pair in zip(node.inputs, inputs, strict=True))
        if isinstance(op := node.op, Place) and len(inputs) == 1:
            (x,), (region,) = node.inputs, op.regions
            is_margin = result.size != x.size and all(indices.step == 1 for indices in region)
            is_stored = isinstance(x.op, Elementwise) and x not in outputs
            if is_margin and is_stored and users[x][:1] == [node] and _may_be_strided(x, users):
                insides[x] = crop(result, region)
        return result

    return rewrite(graph, rule)


def _may_be_strided(x: Value, users: Mapping[Value, Sequence[Node]]) -> bool:
    """Whether no user of `x`, or of a view of it, would then need a copy."""
    pending = [x]
    while pending:
        for node in users[value := pending.pop()]:
            if isinstance(node.op, Loop) or (
                isinstance(node.op, Reshape) and long_axes(node.output) != long_axes(value)
            ):
                return False
            if isinstance(node.op, Reshape | Transpose | Slice | Windows):
                pending.append(node.output)
    return True
