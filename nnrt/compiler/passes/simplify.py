"""Local clean-ups: fold scalars, merge chains of views, and leave broadcasts to the end."""

from collections.abc import Sequence

from nnrt.compiler.passes.rewriting import merge_repeats, rewrite
from nnrt.graph.autodiff import CustomGradient
from nnrt.graph.core import Constant, Graph, Node, Value, constant, scalar_of
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.evaluation import run_node
from nnrt.graph.spans import length, span
from nnrt.graph.views import (
    Broadcast,
    Reshape,
    Slice,
    Transpose,
    broadcast,
    crop,
    permuted,
    reorders,
    reshape,
    transpose,
)


def simplify(graph: Graph) -> Graph:
    """Gradients must be taken first: this drops the rules that functions state for them."""
    return merge_repeats(rewrite(graph, _simplify))


def _simplify(node: Node, inputs: Sequence[Value]) -> Value | None:
    match node.op:
        case CustomGradient():
            return inputs[0]
        case Reshape() | Transpose() | Slice() | Broadcast() if (
            number := scalar_of(_unstretched(inputs[0]))
        ) is not None:
            return broadcast(constant(number, node.output.dtype), node.output.shape)
        case Reshape(shape):
            return merged_reshape(inputs[0], shape)
        case Transpose(axes):
            return merged_transpose(inputs[0], axes)
        case Broadcast(shape):
            return broadcast(_unstretched(inputs[0]), shape)
        case Slice(region) if isinstance(inner := inputs[0].op, Slice):
            return crop(inputs[0].node.inputs[0], map(_within, inner.region, region))
        case Elementwise() as op:
            operands = [_unstretched(value) for value in inputs]
            return broadcast(_elementwise(node, op, operands), node.output.shape)
    return None


def _elementwise(node: Node, op: Elementwise, operands: Sequence[Value]) -> Value:
    scalars = [x.op.evaluate() for x in operands if isinstance(x.op, Constant) and x.size == 1]
    if len(scalars) == len(operands):
        return constant(run_node(node, scalars)[0], op.dtype)
    if op.name in ("multiply", "divide") and scalar_of(operands[1]) == 1:
        return operands[0]
    return op(*operands)


def _unstretched(x: Value) -> Value:
    """`x` before any broadcast. A single element may also lose its rank."""
    if isinstance(x.op, Broadcast):
        x = x.node.inputs[0]
    if isinstance(x.op, Reshape) and not x.node.inputs[0].shape:
        x = x.node.inputs[0]
    return x


def _within(outer: range, inner: range) -> range:
    return span(outer.start + outer.step * inner.start, length(inner), outer.step * inner.step)


def merged_reshape(x: Value, shape: Sequence[int]) -> Value:
    return reshape(x.node.inputs[0] if isinstance(x.op, Reshape) else x, shape)


def merged_transpose(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x.op, Transpose):
        axes, x = permuted(x.op.axes, axes), x.node.inputs[0]
    return transpose(x, axes) if reorders(x, axes) else merged_reshape(x, permuted(x.shape, axes))
