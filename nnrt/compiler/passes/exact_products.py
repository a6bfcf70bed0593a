"""ONNX's integer products reach the graph in float64, which is exact and slow."""

import functools
import operator
from collections.abc import Sequence

from nnrt.base.whole_numbers import Bounds
from nnrt.compiler.passes.bounds import WholeNumbers
from nnrt.compiler.passes.products import EXACT_TERMS
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.graph.contraction import Contract
from nnrt.graph.core import FLOAT32, FLOAT64, INT32, Graph, Node, Value
from nnrt.graph.elementwise import cast
from nnrt.graph.loop import Loop
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import narrow

_DIFFERENCES = Bounds(-255, 255)
LONGEST_SUM = 2**15  # terms whose sum fits int32


def exact_products_in_parts(graph: Graph) -> Graph:
    """Where no integer kernel has taken one, sum it in float32 in parts that are exact too."""
    if not _has_wide_products(graph):
        return graph
    numbers = WholeNumbers(lambda _: None)

    def is_small(x: Value) -> bool:
        return bool((bounds := numbers.bounds(x)) and bounds.within(_DIFFERENCES))

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op = node.op
        if not isinstance(op, Contract) or node.output.dtype != FLOAT64 or len(op.summed) != 1:
            return None
        axes = op.left.index(*op.summed), op.right.index(*op.summed)
        depth = inputs[0].shape[axes[0]]
        if is_symbolic(depth) or not 0 < depth <= LONGEST_SUM or not all(map(is_small, inputs)):
            return None
        pairs = [(cast(x, FLOAT32), axis) for x, axis in zip(inputs, axes, strict=True)]
        parts = (
            op(*(narrow(x, axis, start, min(depth, start + EXACT_TERMS)) for x, axis in pairs))
            for start in range(0, depth, EXACT_TERMS)
        )
        return cast(functools.reduce(operator.add, (cast(x, INT32) for x in parts)), FLOAT64)

    return simplify(rewrite(graph, rule))


def _has_wide_products(graph: Graph) -> bool:
    return any(
        _has_wide_products(node.op.body)
        if isinstance(node.op, Loop)
        else isinstance(node.op, Contract) and node.output.dtype == FLOAT64
        for node in graph.nodes
    )
