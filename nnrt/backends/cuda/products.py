"""Contractions and convolutions in the forms that cuBLAS and cuDNN take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnrt.backends.cuda.cublas import matrix_layout
from nnrt.backends.groups import unreshaped
from nnrt.backends.memory import VIEWS, strides_of
from nnrt.base.arrays import Array, DType
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.contraction import Contract, Labels
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Placeholder, Primitive, Type, Value, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.passes.products import convolution_as_product, weight_gradient_as_product
from nnrt.graph.passes.rewriting import rewrite
from nnrt.graph.reductions import total
from nnrt.graph.views import contiguous, reshape, transpose
from nnrt.graph.windows import Slide

_MOST_CELLS = 2**31 - 1  # the libraries count with 32 bits


@dataclass(frozen=True)
class MatrixProduct(Primitive):
    """(batch, rows, depth) and (batch, depth, columns) -> (batch, rows, columns)"""

    def infer(self, *inputs: Value) -> Type:
        a, b = inputs
        return (*a.shape[:2], b.shape[2]), a.dtype

    def evaluate(self, *arrays: Array) -> Array:
        a, b = arrays
        return np.asarray(a.astype(FLOAT32) @ b.astype(FLOAT32), a.dtype)


@dataclass(frozen=True)
class LibraryConvolution(Primitive):
    """`op` on dense tensors, with the weights as (outputs, kernel..., inputs per group)."""

    op: Convolve | InputGradient | WeightGradient

    def infer(self, *inputs: Value) -> Type:
        a, b = inputs
        if isinstance(self.op, WeightGradient):
            shape, dtype = self.op.infer(a, b)
            return (shape[-1], *shape[:-1]), dtype
        return self.op.infer(a, placeholder((*b.shape[1:], b.shape[0]), b.dtype))

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (array.astype(FLOAT32) for array in arrays)
        if isinstance(self.op, WeightGradient):
            return np.moveaxis(self.op.evaluate(a, b), -1, 0).astype(arrays[0].dtype)
        return self.op.evaluate(a, np.moveaxis(b, 0, -1)).astype(arrays[0].dtype)


def lower_convolutions(graph: Graph, cudnn: bool, operand_type: DType) -> Graph:
    """Each goes to cuDNN, or becomes a contraction over windows."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not isinstance(op := node.op, Convolve | InputGradient | WeightGradient):
            return None
        a, b = inputs
        if cudnn and _suits_cudnn(op, node):
            if not isinstance(op, WeightGradient):
                b = transpose(b, (b.ndim - 1, *range(b.ndim - 1)))
            y = LibraryConvolution(op)(*(_dense(cast(x, operand_type)) for x in (a, b)))
            y = cast(y, FLOAT32)
            return transpose(y, (*range(1, y.ndim), 0)) if isinstance(op, WeightGradient) else y
        if isinstance(op, WeightGradient):
            return weight_gradient_as_product(op, a, b)
        if isinstance(op, Convolve):
            return convolution_as_product(a, b, op.slides, op.groups)
        x = placeholder(node.output.shape, a.dtype)  # linear, so the gradient never reads it
        return dense_gradients([(convolution_as_product(x, b, op.slides, op.groups), a)], [x])[0]

    return rewrite(graph, rule)


def _suits_cudnn(op: Convolutional, node: Node) -> bool:
    tensors = [*node.inputs, node.output]
    weights = tensors[2 if isinstance(op, WeightGradient) else 1]
    depthwise = op.groups > 1 and weights.shape[-2] == 1  # a fused sum, bound by memory alone
    return (
        node.output.dtype == FLOAT32
        and 1 <= len(op.slides) <= 3
        and not depthwise
        and all(map(_is_evenly_padded, op.slides))
        and max(x.size for x in tensors) <= _MOST_CELLS
    )


def _is_evenly_padded(slide: Slide) -> bool:
    room = slide.size + 2 * slide.before - slide.reach
    return 0 <= slide.before < slide.reach and room >= 0 and slide.count == room // slide.stride + 1


def _dense(x: Value) -> Value:
    """A placeholder may be one item of a strided sequence."""
    return contiguous(x) if isinstance(unreshaped(x).op, (*VIEWS, Placeholder)) else x


def lower_contractions(graph: Graph, operand_type: DType) -> Graph:
    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not isinstance(op := node.op, Contract):
            return None
        a, b = inputs
        sizes = op.sizes(a.shape, b.shape)
        if op.result and op.result[-1] in op.rows:
            op, a, b = Contract(op.right, op.left, op.result), b, a
        batch, rows, columns, depth = counts = [
            math.prod(sizes[label] for label in labels)
            for labels in (op.batch, op.rows, op.columns, op.summed)
        ]
        narrow = depth == 1 or (batch > 1 and min(rows, columns) == 1)
        if narrow or a.dtype != FLOAT32 or max(counts) > _MOST_CELLS:
            return _fused_sum(op, a, b, sizes)

        # Axes keep the order that they have in the operands, which then seldom need a copy.
        left = tuple(label for label in op.left if label in op.rows)
        right = tuple(label for label in op.right if label in op.columns)
        summed = tuple(i for i in (op.left if a.size >= b.size else op.right) if i in op.summed)
        y = MatrixProduct()(
            _matrices(cast(a, operand_type), op.left, op.batch, left, summed),
            _matrices(cast(b, operand_type), op.right, op.batch, summed, right),
        )
        order = op.batch + left + right
        y = reshape(cast(y, FLOAT32), (sizes[label] for label in order))
        return transpose(y, map(order.index, op.result))

    return rewrite(graph, rule)


def _matrices(x: Value, labels: Labels, *groups: Labels) -> Value:
    axes = [[labels.index(label) for label in group] for group in groups]
    shape = [math.prod(x.shape[axis] for axis in group) for group in axes]
    x = reshape(transpose(x, (axis for group in axes for axis in group)), shape)
    return x if matrix_layout(x.shape, strides_of(x)) else contiguous(x)


def _fused_sum(op: Contract, a: Value, b: Value, sizes: dict[int, int]) -> Value:
    """Looping in the result's order, so that neighbouring threads write neighbouring cells."""
    order = op.result + op.summed

    def aligned(x: Value, labels: Labels) -> Value:
        x = transpose(x, (labels.index(label) for label in order if label in labels))
        return reshape(x, (sizes[label] if label in labels else 1 for label in order))

    y = total(aligned(a, op.left) * aligned(b, op.right), range(len(op.result), len(order)))
    return reshape(y, (sizes[label] for label in op.result))
