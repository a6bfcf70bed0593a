"""Counting the arithmetic in a graph."""

import math
from abc import abstractmethod
from collections.abc import Iterable

from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional, WeightGradient
from nnrt.graph.core import Node, Operation
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.loop import Loop
from nnrt.graph.reductions import Reduce
from nnrt.graph.windows import OverlapAdd, counts


class Opaque(Operation):
    """An operation that is defined outside this package, and counts its own arithmetic."""

    @property
    @abstractmethod
    def flops(self) -> int: ...


def flops(nodes: Iterable[Node]) -> int:
    """A multiply-add counts as two operations and any other as one."""
    return sum(map(_node_flops, nodes))


def _node_flops(node: Node) -> int:
    match node.op:
        case Contract() as op:
            return 2 * math.prod(op.sizes(*(x.shape for x in node.inputs)).values())
        case Convolutional(slides) as op:
            weights = node.output if isinstance(op, WeightGradient) else node.inputs[1]
            return 2 * node.inputs[0].shape[0] * math.prod(counts(slides)) * weights.size
        case Elementwise():
            return node.output.size
        case Reduce() | OverlapAdd():
            return node.inputs[0].size
        case Loop() as op:
            return op.length * flops(op.body.nodes)
        case Opaque() as op:
            return op.flops
    return 0
