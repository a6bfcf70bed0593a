"""Convolutions as contractions over strided windows of the padded input. No window is copied."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnrt.backends.cpu.small_groups import in_lanes
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import ceil_div, round_up
from nnrt.compiler.passes.products import ConvolutionAxes, convolution_as_product
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.sizes import hint_of, is_symbolic, larger
from nnrt.graph.spans import length, span
from nnrt.graph.views import Place, contiguous, crop, move_axis, pad, reshape, whole
from nnrt.graph.windows import Slide, Slides, sizes, windows


def lower_convolutions(graph: Graph, target: Target) -> Graph:
    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not isinstance(op := node.op, Convolutional):
            return None
        if (
            isinstance(op, Convolve)
            and (y := in_lanes(op, inputs[0], inputs[1], target)) is not None
        ):
            return y
        w = node.output if isinstance(op, WeightGradient) else inputs[1]
        interleaved = _interleaving_pays(w, op.groups, target)
        a, b = (_dealt(x, op.groups) if interleaved else x for x in inputs)
        gathers = isinstance(op, InputGradient) and (
            interleaved or not _scattering_pays(w, op.slides, op.groups, target)
        )
        y = (_gathered if gathers else convolution_as_product)(op, a, b, interleaved)
        return _dealt(y, y.shape[-1] // op.groups) if interleaved else y

    return rewrite(graph, rule)


def _interleaving_pays(w: Value, groups: int, target: Target) -> bool:
    """Whether vectors should run across the groups, because one group would leave them empty."""
    inputs, outputs = w.shape[-2], w.shape[-1] // groups
    return inputs > 1 and 4 * outputs <= min(target.lanes, groups)


def _dealt(x: Value, groups: int) -> Value:
    """The first channel of every group, then the second of every group, and so on."""
    split = reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    return reshape(contiguous(move_axis(split, -1, x.ndim - 1)), x.shape)


def _scattering_pays(w: Value, slides: Slides, groups: int, target: Target) -> bool:
    """Gathering multiplies the padding, and wastes lanes when the input has few channels."""
    inputs, outputs = w.shape[-2], w.shape[-1] // groups
    if inputs == 1 and groups > 1:
        return False
    taps = math.prod(slide.kernel for slide in slides)
    reached = math.prod(hint_of(slide.size) / slide.stride for slide in slides)
    gathering = reached * taps * round_up(inputs, target.lanes) * outputs
    windows_ = math.prod(hint_of(slide.count) for slide in slides)
    # Each scattered vector is stored, read again and added: about as slow as 12 multiply-adds.
    scattering = windows_ * (
        round_up(taps * inputs, target.lanes) * outputs + 12 * taps * round_up(inputs, target.lanes)
    )
    return scattering < gathering


class _Phase(NamedTuple):
    """The input cells of one axis that the same taps reach."""

    cells: range
    taps: range  # last first
    slide: Slide  # over dy; `before` may be negative


def _phases(slide: Slide) -> Iterator[_Phase]:
    size, kernel, stride, dilation, before, count = slide
    common = math.gcd(stride, dilation)
    for tap in range(kernel - 1, max(-1, kernel - 1 - stride // common), -1):
        first = (tap * dilation - before) % stride
        if is_symbolic(size) or first < size:
            taps = range(tap, -1, -stride // common)
            lead = (tap * dilation - before - first) // stride
            reached = ceil_div(size - first, stride)
            over_dy = Slide(count, len(taps), 1, dilation // common, lead, reached)
            yield _Phase(span(first, reached, stride), taps, over_dy)


def _gathered(op: Convolutional, dy: Value, w: Value, interleaved: bool) -> Value:
    """The input's gradient: one convolution of `dy` for each phase of the stride."""
    slides, batch, channels = op.slides, dy.shape[0], op.groups * w.shape[-2]
    shape = (batch, *sizes(slides), channels)
    by_axis = [list(_phases(slide)) for slide in slides]
    if not all(by_axis):
        return convolution_as_product(op, dy, w, interleaved)
    margins = [
        (
            functools.reduce(larger, (p.slide.before for p in phases), 0),
            functools.reduce(larger, (p.slide.after for p in phases)),
        )
        for phases in by_axis
    ]
    padded = pad(dy, [(0, 0), *margins, (0, 0)])
    axes = ConvolutionAxes(len(slides), op.groups, interleaved)
    parts, regions = [], []
    for phases in itertools.product(*by_axis):
        needed = [
            span(margin - p.slide.before, p.slide.count - 1 + p.slide.reach)
            for p, (margin, _) in zip(phases, margins, strict=True)
        ]
        source = crop(padded, (span(0, batch), *needed, range(dy.shape[-1])))
        over = tuple(
            p.slide._replace(size=length(n), before=0) for p, n in zip(phases, needed, strict=True)
        )
        filters = crop(w, (*(p.taps for p in phases), *whole(w.shape[-2:])))
        cells = windows(source, over)
        parts.append(
            axes.contract(cells, axes.windows, filters, axes.weights_backwards, axes.result)
        )
        regions.append((span(0, batch), *(p.cells for p in phases), range(channels)))
    return parts[0] if parts[0].shape == shape else Place(shape, tuple(regions))(*parts)
