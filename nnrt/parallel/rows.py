"""What changes in a network when each process has its own rows of the batch."""

from collections.abc import Iterable, Sequence

from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.autodiff import CustomGradient
from nnrt.graph.collectives import AllReduce, Group
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.marks import BatchMean, ByBatches, FirstCounter


def average(x: Value, group: Group) -> Value:
    return AllReduce(group)(x) / group.size


def downstream(sources: Iterable[Value], outputs: Iterable[Value]) -> set[Value]:
    """`sources`, and whatever depends on them on the way to `outputs`."""
    reached = set(sources)
    for node in Graph([], outputs).nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def span_batches(graph: Graph, group: Group, sync_batch_norm: bool) -> Graph:
    """Pool the batch statistics that are to be pooled, and give each process its rows' draws."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        match node.op.rule if isinstance(node.op, CustomGradient) else None:
            case BatchMean(always) if always or sync_batch_norm:
                return average(inputs[0], group)
            case ByBatches(formula, always) if always or sync_batch_norm:
                return formula(group.size, *inputs[1:])
            case FirstCounter(cells) if not _decides_state(node):
                return inputs[0] + group.rank * cells % 2**32
        return None

    return rewrite(graph, rule)


def _decides_state(draw: Node) -> bool:
    """All processes must agree on which weights an update leaves out, or quantizes next."""
    return draw.origin is None or draw.origin.type.startswith("INQ")
