"""Half precision, emulated: products take and give float16, and add up in float32."""

from collections.abc import Sequence

from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import FLOAT32, Graph, Node, Value
from nnrt.graph.elementwise import cast


def round_products(graph: Graph) -> Graph:
    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(node.op, Contract | Convolutional) and node.output.dtype == FLOAT32:
            return _rounded(node.op(*map(_rounded, inputs)))
        return None

    return rewrite(graph, rule)


def _rounded(x: Value) -> Value:
    return cast(cast(x, "float16"), FLOAT32)
