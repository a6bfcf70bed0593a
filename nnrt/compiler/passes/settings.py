"""Numbers that differ from layer to layer become inputs, so that equal layers share their code."""

from collections.abc import Sequence

from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.core import Constant, Graph, Node, Value, is_scalar, placeholder, scalar_of
from nnrt.graph.elementwise import Elementwise

_TAKING_SETTINGS = ("add", "subtract", "multiply", "divide")


def settings_as_inputs(graph: Graph, settings: dict[Value, bytes]) -> Graph:
    """For the scales and zeros of a quantized network. `settings` gets each new input's content."""
    slots: dict[Constant, Value] = {}

    def slot(x: Value) -> Value:
        if not is_scalar(x) or scalar_of(x) == 0:
            return x
        assert isinstance(x.op, Constant)
        if x.op not in slots:
            slots[x.op] = placeholder(x.shape, x.dtype)
        return slots[x.op]

    outer = set(graph.nodes)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(op := node.op, Elementwise) and op.name in _TAKING_SETTINGS and node in outer:
            operands = list(map(slot, inputs))
            return None if operands == list(inputs) else op(*operands)
        return None

    outputs = rewrite(graph, rule).outputs
    settings.update({x: op.data for op, x in slots.items()})
    return type(graph)([*graph.inputs, *settings], outputs)
