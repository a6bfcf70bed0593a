"""Work that can be done once, on weights, instead of in every call."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import Graph, Node, Primitive, Value, scalar_of
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.substitution import sizes_in
from nnrt.graph.views import Broadcast, Reshape, reshape
from nnrt.graph.windows import Windows

_MOST_PACKED = 4


def known_values(graph: Graph, fixed: Collection[Value]) -> set[Value]:
    """The values that follow from constants and `fixed` inputs, and are worth storing."""
    known = set(fixed)
    for node in graph.nodes:
        if known.issuperset(node.inputs) and not sizes_in(node.op) and not _expands(node):
            known.update(node.outputs)
    return known


def _expands(node: Node) -> bool:
    """Bytes may be split into the numbers that they pack."""
    if not isinstance(node.op, Broadcast | Windows | Elementwise):
        return False
    most = _MOST_PACKED if isinstance(node.op, Elementwise) and node.output.dtype == "uint8" else 1
    return node.output.size > most * max(value.size for value in node.inputs)


def split_known(graph: Graph, fixed: Sequence[Value]) -> tuple[Graph, Graph]:
    """Fold constants: a graph to run once on `fixed`, and one that takes its outputs as inputs."""
    known = known_values(graph, fixed)
    read = [x for node in graph.nodes if node.outputs[0] not in known for x in node.inputs]
    given = set(graph.inputs)
    derived = [
        value
        for value in dict.fromkeys([*read, *graph.outputs])
        if value in known and value not in given and scalar_of(value) is None
    ]
    rest = Graph([*graph.inputs, *derived], graph.outputs) if derived else graph
    return Graph(fixed, derived), rest


class _Layer(NamedTuple):
    """`op(x, weights) + shift`, where the last axis of the weights is that of the result."""

    op: Primitive
    x: Value
    weights: Value
    shift: Value | None = None


def fold_batch_norm(graph: Graph, fixed: Collection[Value]) -> Graph:
    """Move known scales and shifts of each channel into the layer before them."""
    known = known_values(graph, fixed)
    if not any(isinstance(x.op, Convolve | Contract) and x.inputs[1] in known for x in graph.nodes):
        return graph
    users, outputs = graph.users(), set(graph.outputs)
    layers: dict[Value, _Layer] = {}

    def foldable(value: Value) -> bool:
        return value in layers and len(users[value]) == 1 and value not in outputs

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op = node.op
        if isinstance(op, Convolve | Contract):
            by_channel = isinstance(op, Convolve) or op.right[-1:] == op.result[-1:] != ()
            if by_channel and node.inputs[1] in known and node.output.dtype.kind == "f":
                layers[node.output] = _Layer(op, *inputs)
            return None
        if not (node.inputs and foldable(node.inputs[0])):
            return None
        layer = layers[node.inputs[0]]
        channels = layer.weights.shape[-1]
        if node.output.size != inputs[0].size or node.output.shape[-1:] != (channels,):
            return None
        if isinstance(op, Reshape):
            layers[node.output] = layer
            return None
        if not (
            isinstance(op, Elementwise)
            and op.name in ("add", "subtract", "multiply")
            and node.inputs[1] in known
            and inputs[1].shape[-1:] in ((), (inputs[1].size,))
        ):
            return None
        layers[node.output] = layer = _absorb(layer, op, reshape(inputs[1], (inputs[1].size,)))
        y = reshape(layer.op(layer.x, layer.weights), node.output.shape)
        return y if layer.shift is None else y + _along_last_axis(layer.shift, y)

    return rewrite(graph, rule)


def _absorb(layer: _Layer, op: Elementwise, operand: Value) -> _Layer:
    if op.name == "multiply":
        return layer._replace(
            weights=layer.weights * _along_last_axis(operand, layer.weights),
            shift=None if layer.shift is None else layer.shift * operand,
        )
    term = -operand if op.name == "subtract" else operand
    return layer._replace(shift=term if layer.shift is None else layer.shift + term)


def _along_last_axis(vector: Value, like: Value) -> Value:
    return reshape(vector, (1,) * (like.ndim - 1) + vector.shape)
