"""Convolutions written as contractions over windows, and contractions as sums or matrices."""

import math

from nnrt.graph.contraction import Contract, Labels, accumulator, contract
from nnrt.graph.convolution import Convolutional, Convolve, WeightGradient
from nnrt.graph.core import FLOAT32, Value
from nnrt.graph.elementwise import cast
from nnrt.graph.reductions import total
from nnrt.graph.sizes import is_surely_at_most
from nnrt.graph.spans import span
from nnrt.graph.views import crop, reshape, transpose
from nnrt.graph.windows import OverlapAdd, windows

EXACT_TERMS = 256  # products of 8-bit differences that float32 adds up without rounding


class ConvolutionAxes:
    """The axes of a convolution: each tensor splits its last one into (group, channel).

    If the groups are `interleaved`, it is (channel, group).
    """

    def __init__(self, rank: int, groups: int, interleaved: bool = False) -> None:
        self._groups, self._order = groups, -1 if interleaved else 1
        batch, group, inputs, outputs, *spatial = range(4 + 2 * rank)
        place, tap = spatial[:rank], spatial[rank:]
        all_inputs, all_outputs = ((group, label)[:: self._order] for label in (inputs, outputs))
        self.windows = (batch, *place, *tap, *all_inputs)
        self.weights = (*tap, inputs, *all_outputs)
        self.weights_backwards = (*tap, outputs, *all_inputs)
        self.result = (batch, *place, *all_outputs)

    def contract(self, a: Value, left: Labels, b: Value, right: Labels, result: Labels) -> Value:
        y = contract(self._grouped(a), left, self._grouped(b), right, result)
        return reshape(y, (*y.shape[:-2], y.shape[-2] * y.shape[-1]))

    def _grouped(self, x: Value) -> Value:
        parts = (self._groups, x.shape[-1] // self._groups)
        return reshape(x, (*x.shape[:-1], *parts[:: self._order]))


def convolution_as_product(
    op: Convolutional, a: Value, b: Value, interleaved: bool = False
) -> Value:
    """`op(a, b)`, for a convolution or either of its gradients."""
    axes = ConvolutionAxes(len(op.slides), op.groups, interleaved)
    if isinstance(op, Convolve):
        return axes.contract(windows(a, op.slides), axes.windows, b, axes.weights, axes.result)
    if isinstance(op, WeightGradient):
        return axes.contract(windows(a, op.slides), axes.windows, b, axes.result, axes.weights)
    # The input's gradient: compute each window's, then add up the windows.
    cells = axes.contract(a, axes.result, b, axes.weights, axes.windows)
    dx = OverlapAdd(tuple(slide.padded() for slide in op.slides))(cells)
    inside = (span(slide.before, slide.size) for slide in op.slides)
    return crop(dx, (span(0, dx.shape[0]), *inside, span(0, dx.shape[-1])))


def aligned(x: Value, labels: Labels, order: Labels) -> Value:
    """`x` with an axis for each label in `order`, of size 1 where it has none."""
    sizes = dict(zip(labels, x.shape, strict=True))
    x = transpose(x, (labels.index(label) for label in order if label in labels))
    return reshape(x, (sizes.get(label, 1) for label in order))


def product_as_sum(op: Contract, a: Value, b: Value, order: Labels) -> Value:
    """`op(a, b)` as a reduction that loops over the labels in `order`. Fusion stores no term."""
    sizes = op.sizes(a.shape, b.shape)

    dtype = accumulator(a.dtype)
    # Processors multiply floats sooner than int32, and a short sum of levels is exact in them.
    is_short = is_surely_at_most(math.prod(sizes[label] for label in op.summed), EXACT_TERMS)
    working = FLOAT32 if is_short and dtype.kind != "f" else dtype
    terms = cast(aligned(a, op.left, order), working) * cast(aligned(b, op.right, order), working)
    kept = [label for label in order if label in op.result]
    y = cast(total(terms, map(order.index, op.summed)), dtype)
    y = reshape(y, (sizes[label] for label in kept))
    return transpose(y, map(kept.index, op.result))


def as_matrices(x: Value, labels: Labels, batch: Labels, rows: Labels, columns: Labels) -> Value:
    """The axes of `batch`, then one for all the `rows` and one for all the `columns`."""
    x = transpose(x, map(labels.index, batch + rows + columns))
    first, middle = len(batch), len(batch + rows)
    merged = math.prod(x.shape[first:middle]), math.prod(x.shape[middle:])
    return reshape(x, x.shape[:first] + merged)
