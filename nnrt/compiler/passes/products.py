"""Convolutions written as contractions over windows."""

from nnrt.graph.contraction import Labels, contract
from nnrt.graph.convolution import WeightGradient
from nnrt.graph.core import Value
from nnrt.graph.views import crop, reshape
from nnrt.graph.windows import OverlapAdd, Slides, windows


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
    x: Value, w: Value, slides: Slides, groups: int, interleaved: bool = False
) -> Value:
    axes = ConvolutionAxes(len(slides), groups, interleaved)
    return axes.contract(windows(x, slides), axes.windows, w, axes.weights, axes.result)


def weight_gradient_as_product(
    op: WeightGradient, x: Value, dy: Value, *, interleaved: bool = False
) -> Value:
    axes = ConvolutionAxes(len(op.slides), op.groups, interleaved)
    return axes.contract(windows(x, op.slides), axes.windows, dy, axes.result, axes.weights)


def input_gradient_as_product(
    dy: Value, w: Value, slides: Slides, groups: int, interleaved: bool = False
) -> Value:
    """The input's gradient: compute each window's, then add up the windows."""
    axes = ConvolutionAxes(len(slides), groups, interleaved)
    cells = axes.contract(dy, axes.result, w, axes.weights, axes.windows)
    dx = OverlapAdd(tuple(slide.padded() for slide in slides))(cells)
    inside = (range(slide.before, slide.before + slide.size) for slide in slides)
    return crop(dx, (range(dx.shape[0]), *inside, range(dx.shape[-1])))
