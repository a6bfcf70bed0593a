"""Local clean-ups: fold scalars, merge chains of views, and leave broadcasts to the end."""

from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import DType
from nnrt.compiler.passes.rewriting import merge_repeats, rewrite
from nnrt.graph.autodiff import CustomGradient
from nnrt.graph.core import FLOAT64, Graph, Node, Value, constant, is_scalar, scalar_of
from nnrt.graph.elementwise import Elementwise, cast
from nnrt.graph.evaluation import run_node
from nnrt.graph.indices import Required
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
        case Elementwise() as op:
            operands = [_unstretched(value) for value in inputs]
            if (result := _folded(node, op, operands)) is None:
                if operands == list(inputs):
                    return None
                result = op(*operands)
            return broadcast(result, node.output.shape)
        case Required() if scalar_of(_unstretched(inputs[1])):
            return inputs[0]
        case CustomGradient():
            return inputs[0]
        case Reshape() | Transpose() | Slice() | Broadcast() if (
            number := scalar_of(_unstretched(inputs[0]))
        ) is not None:
            return broadcast(constant(number, node.output.dtype), node.output.shape)
        case Reshape() | Transpose():
            return merged_view(node, inputs[0])
        case Broadcast(shape):
            return broadcast(_unstretched(inputs[0]), shape)
        case Slice(region) if isinstance(inner := inputs[0].op, Slice):
            return crop(inputs[0].node.inputs[0], map(_within, inner.region, region))
    return None


def _folded(node: Node, op: Elementwise, operands: Sequence[Value]) -> Value | None:
    if all(map(is_scalar, operands)):
        return constant(run_node(node, [x.op.run(())[0] for x in operands])[0], op.dtype)
    if op.name in ("multiply", "divide") and scalar_of(operands[1]) == 1:
        return operands[0]
    if (
        op.name == "subtract"
        and is_scalar(operands[1])
        and not any(operands[1].op.run(())[0].tobytes())
    ):
        return operands[0]
    return _recast(operands[0], op.dtype) if op.name == "cast" else None


def _recast(x: Value, dtype: DType) -> Value | None:
    """`x` cast to `dtype` from what it was cast from, if the type between changes nothing."""
    if isinstance(x.op, Reshape | Transpose) and x.dtype == FLOAT64:
        source = _recast(x.node.inputs[0], dtype)
        return None if source is None else x.op(source)
    if isinstance(x.op, Elementwise) and x.op.name == "cast":
        (source,) = x.node.inputs
        if _keeps_all(source.dtype, x.dtype) and (dtype.kind == "f" or dtype == source.dtype):
            return cast(source, dtype)
    return None


def _keeps_all(source: DType, target: DType) -> bool:
    """NumPy calls it safe to make float64 of 64-bit integers."""
    return bool(np.can_cast(source, target)) and source.itemsize < target.itemsize


def _unstretched(x: Value) -> Value:
    """`x` before any broadcast. A single element may also lose its rank."""
    if isinstance(x.op, Broadcast):
        x = x.node.inputs[0]
    if isinstance(x.op, Reshape) and not x.node.inputs[0].shape:
        x = x.node.inputs[0]
    return x


def _within(outer: range, inner: range) -> range:
    return span(outer.start + outer.step * inner.start, length(inner), outer.step * inner.step)


def merged_view(node: Node, x: Value) -> Value | None:
    """A reshape or a transpose of `x`, joined with one that made `x`. None if it can stay."""
    op, is_chain = node.op, type(x.op) is type(node.op)
    if isinstance(op, Transpose):
        return merged_transpose(x, op.axes) if is_chain or not reorders(x, op.axes) else None
    shape = node.output.shape
    return merged_reshape(x, shape) if is_chain or shape == x.shape else None


def merged_reshape(x: Value, shape: Sequence[int]) -> Value:
    return reshape(x.node.inputs[0] if isinstance(x.op, Reshape) else x, shape)


def merged_transpose(x: Value, axes: Sequence[int]) -> Value:
    if isinstance(x.op, Transpose):
        axes, x = permuted(x.op.axes, axes), x.node.inputs[0]
    return transpose(x, axes) if reorders(x, axes) else merged_reshape(x, permuted(x.shape, axes))
