"""Convolutions written as contractions over windows."""

from nnrt.graph.contraction import contract
from nnrt.graph.convolution import WeightGradient
from nnrt.graph.core import Value
from nnrt.graph.views import crop, reshape
from nnrt.graph.windows import OverlapAdd, Slides, windows


class ConvolutionAxes:
    """The axes of a convolution: each tensor splits its channels into (group, channel)."""

    def __init__(self, rank: int) -> None:
        batch, group, inputs, outputs, *spatial = range(4 + 2 * rank)
        place, tap = spatial[:rank], spatial[rank:]
        self.windows = (batch, *place, *tap, group, inputs)
        self.weights = (*tap, inputs, group, outputs)
        self.result = (batch, *place, group, outputs)


def grouped(x: Value, groups: int) -> Value:
    return reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def convolution_as_product(x: Value, w: Value, slides: Slides, groups: int) -> Value:
    axes = ConvolutionAxes(len(slides))
    cells = grouped(windows(x, slides), groups)
    y = contract(cells, axes.windows, grouped(w, groups), axes.weights, axes.result)
    return reshape(y, (*y.shape[:-2], w.shape[-1]))


def weight_gradient_as_product(op: WeightGradient, x: Value, dy: Value) -> Value:
    axes = ConvolutionAxes(len(op.slides))
    cells = grouped(windows(x, op.slides), op.groups)
    dw = contract(cells, axes.windows, grouped(dy, op.groups), axes.result, axes.weights)
    return reshape(dw, (*dw.shape[:-2], dy.shape[-1]))


def input_gradient_as_product(dy: Value, w: Value, slides: Slides, groups: int) -> Value:
    """The input's gradient: compute each window's, then add up the windows."""
    axes = ConvolutionAxes(len(slides))
    cells = contract(
        grouped(dy, groups), axes.result, grouped(w, groups), axes.weights, axes.windows
    )
    cells = reshape(cells, (*cells.shape[:-2], groups * w.shape[-2]))
    dx = OverlapAdd(tuple(slide.padded() for slide in slides))(cells)
    inside = (range(slide.before, slide.before + slide.size) for slide in slides)
    return crop(dx, (range(dx.shape[0]), *inside, range(dx.shape[-1])))
