"""Contractions and convolutions in the forms that the libraries and the tiled kernel take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnrt.backends.cuda.calls import MOST_CELLS
from nnrt.backends.cuda.cublas import matrix_layout
from nnrt.base.arrays import Array, DType, Shape
from nnrt.compiler.groups import unreshaped
from nnrt.compiler.kernels import CustomKernel
from nnrt.compiler.memory import VIEWS, strides_of
from nnrt.compiler.passes.products import as_matrices, convolution_as_product, product_as_sum
from nnrt.compiler.passes.rewriting import replace_all, rewrite
from nnrt.compiler.passes.simplify import merged_transpose
from nnrt.graph.contraction import Contract, contract
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Placeholder, Type, Value, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.reductions import total
from nnrt.graph.sizes import hint_of, hints, larger
from nnrt.graph.spans import length, span
from nnrt.graph.views import (
    Place,
    broadcast,
    contiguous,
    crop,
    inverse,
    permuted,
    reshape,
    transpose,
    whole,
)
from nnrt.graph.windows import Slide, kernel_shape

_MOST_SPREAD = 4  # cells of a depthwise layer's input for each of its output


@dataclass(frozen=True)
class Product(CustomKernel):
    """(batch..., rows, depth) and (batch..., depth, columns) -> (batch..., rows..., columns...)"""

    rows: Shape
    columns: Shape

    def infer(self, *inputs: Value) -> Type:
        return (*inputs[0].shape[:-2], *self.rows, *self.columns), inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        a, b = arrays
        y: Array = np.asarray(a.astype(FLOAT32) @ b.astype(FLOAT32), a.dtype)
        return y.reshape(*a.shape[:-2], *self.rows, *self.columns)


@dataclass(frozen=True)
class Convolution(CustomKernel):
    """`op` on dense tensors, with the weights as (outputs, kernel..., inputs per group).

    With `channels_first`, the last axis of the images and of the weights is their second.
    """

    op: Convolutional
    channels_first: bool = False

    def infer(self, *inputs: Value) -> Type:
        a, b = (placeholder(permuted(x.shape, self._order(x.ndim)), x.dtype) for x in inputs)
        if isinstance(self.op, WeightGradient):
            shape, dtype = self.op.infer(a, b)
            shape = (shape[-1], *shape[:-1])
        else:
            shape, dtype = self.op.infer(a, placeholder((*b.shape[1:], b.shape[0]), b.dtype))
        return permuted(shape, inverse(self._order(len(shape)))), dtype

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (array.astype(FLOAT32).transpose(self._order(array.ndim)) for array in arrays)
        if isinstance(self.op, WeightGradient):
            y = np.moveaxis(self.op.evaluate(a, b), -1, 0)
        else:
            y = self.op.evaluate(a, np.moveaxis(b, 0, -1))
        return y.transpose(inverse(self._order(y.ndim))).astype(arrays[0].dtype, order="C")

    def _order(self, rank: int) -> Shape:
        """The transpose that puts the channels last."""
        return channels_last(range(rank)) if self.channels_first else tuple(range(rank))


def channels_second(items: Sequence[int]) -> Shape:
    return items[0], items[-1], *items[1:-1]


def channels_last(items: Sequence[int]) -> Shape:
    return items[0], *items[2:], items[1]


def lower_convolutions(graph: Graph, cudnn: bool, tensor_cores: bool, operand_type: DType) -> Graph:
    """Each becomes a `Convolution`, or a contraction."""
    given = set(graph.inputs)

    def dense(x: Value) -> Value:
        """The placeholder of a loop may be one item of a strided sequence."""
        source = unreshaped(x)
        is_view = isinstance(source.op, (*VIEWS, Placeholder)) and source not in given
        return contiguous(x) if is_view else x

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(op := node.op, Convolution):  # its layout is chosen
            (a, b), shape = map(dense, inputs), node.output.shape
            return reshape(_per_image(op.op, a, b), shape) if is_pointwise(op.op) else op(a, b)
        if not isinstance(op, Convolutional):
            return None
        a, b = inputs
        if is_pointwise(op):
            return _pointwise(op, a, b, node.output.shape)
        depthwise = is_depthwise(node)  # a fused sum, bound by memory alone
        # Without cuDNN, only a product over copied windows can use the tensor cores.
        is_direct = not tensor_cores or (cudnn and suits_cudnn(op))
        if is_direct and not depthwise and a.dtype == FLOAT32:
            if not isinstance(op, WeightGradient):
                b = merged_transpose(b, (b.ndim - 1, *range(b.ndim - 1)))
            y = cast(Convolution(op)(*(dense(cast(x, operand_type)) for x in (a, b))), FLOAT32)
            return transpose(y, (*range(1, y.ndim), 0)) if isinstance(op, WeightGradient) else y
        spread = math.prod(slide.stride for slide in op.slides)
        if isinstance(op, InputGradient) and depthwise and spread <= _MOST_SPREAD:
            return _depthwise_input_gradient(op, a, b)
        return convolution_as_product(op, a, b)

    return rewrite(graph, rule)


def crop_strided_pointwise(graph: Graph) -> Graph:
    """A 1x1 convolution with a stride becomes one without, on a copy of the cells that it reads."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not isinstance(op := node.op, Convolutional) or is_pointwise(op):
            return None
        reads_cells = all(s.kernel == 1 and s.before == 0 and s.after == 0 for s in op.slides)
        if op.groups != 1 or not reads_cells:
            return None
        plain = replace(op, slides=tuple(Slide(s.count, 1, 1, 1, 0, s.count) for s in op.slides))
        a, b = inputs
        shape = node.output.shape if isinstance(op, InputGradient) else a.shape
        batch, *_, channels = whole(shape)
        region = (batch, *(span(0, s.count, s.stride) for s in op.slides), channels)
        if isinstance(op, InputGradient):
            return Place(shape, (region,))(plain(a, b))
        return plain(crop(a, region), b)

    return rewrite(graph, rule)


def is_pointwise(op: Convolutional) -> bool:
    return op.groups == 1 and all(s == Slide(s.size, 1, 1, 1, 0, s.size) for s in op.slides)


def is_depthwise(node: Node) -> bool:
    assert isinstance(node.op, Convolutional)
    weights = node.output if isinstance(node.op, WeightGradient) else node.inputs[1]
    return node.op.groups > 1 and weights.shape[-2] == 1


def suits_cudnn(op: Convolutional) -> bool:
    """Free sizes count as their typical values, so each call must ask again."""
    slides = (Slide(*hints(slide)) for slide in op.slides)
    return 1 <= len(op.slides) <= 3 and all(map(_is_evenly_padded, slides))


def _is_evenly_padded(slide: Slide) -> bool:
    room = slide.size + 2 * slide.before - slide.reach
    return 0 <= slide.before < slide.reach and room >= 0 and slide.count == room // slide.stride + 1


def _pointwise(op: Convolutional, a: Value, b: Value, shape: Shape) -> Value:
    """With windows of one cell, the images are matrices as they lie."""
    *place, inputs, outputs = range(a.ndim + 1)
    x, w, y = (*place, inputs), (inputs, outputs), (*place, outputs)
    if isinstance(op, WeightGradient):  # outputs first, as files have the weights
        return reshape(transpose(contract(b, y, a, x, w[::-1]), (1, 0)), shape)
    source, result = (x, y) if isinstance(op, Convolve) else (y, x)
    return contract(a, source, reshape(b, b.shape[-2:]), w, result)


def _per_image(op: Convolutional, a: Value, b: Value) -> Value:
    """As `_pointwise` with channels first, where each image is a matrix of (channels, pixels)."""
    count, pixels = a.shape[0], math.prod(a.shape[2:])
    if pixels == 1:  # both layouts are then the same, and all images make one matrix
        a, b = (reshape(x, x.shape[:2]) for x in (a, b))
    image, inputs, outputs, *place = range(a.ndim + 1)
    x, w, y = (image, inputs, *place), (outputs, inputs), (image, outputs, *place)
    if isinstance(op, WeightGradient):
        # Summing all images in one product copies both operands, which pays for small images.
        copied, partial_sums = a.size + b.size, count * a.shape[1] * b.shape[1]
        if 1 in (count, pixels) or hint_of(copied) < hint_of(partial_sums):
            return contract(b, y, a, x, w)
        return total(contract(b, y, a, x, (image, *w)), [0])
    source, result = (x, y) if isinstance(op, Convolve) else (y, x)
    if pixels == 1:
        return contract(a, source, b, w, result)
    matrices = broadcast(reshape(b, b.shape[:2]), (count, *b.shape[:2]))
    return contract(matrices, (image, *w), a, source, result)


def _depthwise_input_gradient(op: Convolutional, dy: Value, w: Value) -> Value:
    """Each cell gathers its share from `dy`, spread out with zeros, and so needs no atomics."""
    sizes, region, inside, slides = [], [], [], []
    for slide in op.slides:
        first, extent = slide.reach - 1 - slide.before, slide.size + slide.reach - 1
        skipped = larger(0, -first)
        last = first + skipped + (slide.count - 1) * slide.stride
        sizes.append(larger(skipped + extent, last + 1))
        region.append(span(first + skipped, slide.count, slide.stride))
        inside.append(span(skipped, extent))
        slides.append(Slide(extent, slide.kernel, 1, slide.dilation, 0, slide.size))
    batch, *_, channels = whole(dy.shape)
    spread = Place((length(batch), *sizes, length(channels)), ((batch, *region, channels),))(dy)
    taps, rank = kernel_shape(op.slides), len(slides)
    w = reshape(w, (*taps, op.groups, length(channels) // op.groups))
    w = crop(w, (*(range(size)[::-1] for size in taps), *whole(w.shape[rank:])))
    w = transpose(w, (*range(rank), rank + 1, rank))
    source = crop(spread, (batch, *inside, channels))
    return convolution_as_product(Convolve(tuple(slides), op.groups), source, w)


def lower_contractions(graph: Graph, operand_type: DType) -> Graph:
    def lowered(op: Contract, a: Value, b: Value) -> Value:
        sizes = op.sizes(a.shape, b.shape)
        if op.result and op.result[-1] in op.rows:
            op, a, b = Contract(op.right, op.left, op.result), b, a
        batch, rows, columns, depth = counts = [
            math.prod(sizes[label] for label in labels)
            for labels in (op.batch, op.rows, op.columns, op.summed)
        ]
        is_vector = 1 in (rows, columns) and (batch != 1 or operand_type == FLOAT32)
        if depth == 1 or is_vector or a.dtype != FLOAT32 or max(hints(counts)) > MOST_CELLS:
            return fused_sum(op, a, b)

        # Axes keep the order that they have in the operands, which then seldom need a copy.
        left = tuple(label for label in op.left if label in op.rows)
        right = tuple(label for label in op.right if label in op.columns)
        largest = op.left if hint_of(a.size) >= hint_of(b.size) else op.right
        summed = tuple(i for i in largest if i in op.summed)
        y = Product(*(tuple(sizes[label] for label in group) for group in (left, right)))(
            _for_cublas(as_matrices(cast(a, operand_type), op.left, op.batch, left, summed)),
            _for_cublas(as_matrices(cast(b, operand_type), op.right, op.batch, summed, right)),
        )
        return transpose(cast(y, FLOAT32), map((op.batch + left + right).index, op.result))

    return replace_all(graph, Contract, lowered)


def _for_cublas(x: Value) -> Value:
    """The matrices `x`, copied if cuBLAS cannot follow their strides."""
    return x if matrix_layout((1, *x.shape[-2:]), (0, *strides_of(x)[-2:])) else contiguous(x)


def fused_sum(op: Contract, a: Value, b: Value) -> Value:
    """Looping in the result's order, so that neighbouring threads write neighbouring cells."""
    return product_as_sum(op, a, b, op.result + op.summed)
