"""Convolutions with fewer multiplications: where Winograd's method pays, and with which tiles."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.register_tile import step_cycles, tile_shapes
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.backends.cpu.toom_cook import Tilings, tilings
from nnrt.backends.cpu.winograd_primitives import Winograd, WinogradConvolve, WinogradWeightGradient
from nnrt.base.arrays import Array, Shape, ceil_div, round_up
from nnrt.compiler.memory import strides_of
from nnrt.compiler.passes.folding import known_values
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Value, constant
from nnrt.graph.evaluation import evaluate
from nnrt.graph.reductions import total
from nnrt.graph.sizes import hint_of, larger
from nnrt.graph.spans import span
from nnrt.graph.substitution import resized
from nnrt.graph.views import (
    broadcast,
    contiguous,
    crop,
    full,
    inverse,
    move_axis,
    narrow,
    pad,
    reshape,
    transpose,
    whole,
)
from nnrt.graph.windows import Slide, Slides, counts, kernel_shape, sizes

_MOST_CELLS = 64
_TRANSFORM_CYCLES = 4  # for each vector of a transformed tile
_COPY_CYCLES = 8  # for each vector that is moved to its phase
_MEMORY_RATE, _CACHE_RATE = 7, 24  # bytes a cycle, for one core
_SHARED_CACHE = 2**24  # bytes of the last level that a network's weights can count on
_ENOUGH_UNITS = 8
_ACCURATE_PART = 2048  # tiles that one float32 sum can take
_CLEARLY_FASTER = 1.1


class _Layer(NamedTuple):
    """What the cost of a convolution depends on."""

    batch: int
    slides: Slides
    inputs: int
    outputs: int
    fixed: bool  # or else the weights are transformed in every call
    rate: int  # at which the weights arrive

    def turned(self) -> "_Layer":
        """The convolution of `dy` that gives the input's gradient, if there is no stride."""
        slides = tuple(
            s._replace(size=s.count, count=s.size, before=s.reach - 1 - s.before)
            for s in self.slides
        )
        return self._replace(slides=slides, inputs=self.outputs, outputs=self.inputs)

    def tilings(self) -> Iterator[tuple[Tilings, int, int]]:
        """Each with the cells in a tile, and the number of tiles."""
        for axes in tilings(self.slides):
            if (cells := math.prod(axis.side for axis in axes)) <= _MOST_CELLS:
                yield axes, cells, self.batch * math.prod(axis.tiles for axis in axes)


class _Choice(NamedTuple):
    cycles: float
    op: Winograd


def use_winograd(graph: Graph, fixed: Collection[Value], target: Target) -> Graph:
    known = known_values(graph, fixed)
    rate = _MEMORY_RATE if 4 * sum(w.size for w in fixed) > _SHARED_CACHE else _CACHE_RATE

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op, result = node.op, node.outputs[0]
        if not isinstance(op, Convolutional) or result in known:
            return None
        if result.dtype != FLOAT32 or op.groups > 1 or not all(map(_has_phases, op.slides)):
            return None
        first, second = inputs
        w, phases = result if isinstance(op, WeightGradient) else second, Phases(op.slides)
        is_fixed = node.inputs[1] in known
        layer = _Layer(first.shape[0], op.slides, w.shape[-2], w.shape[-1], is_fixed, rate)
        kind: type = type(op)
        if not (chosen := _choose(kind, resized(layer, _typical), target)):
            return None
        plain = layer._replace(slides=phases.slides)
        slides = (plain.turned() if isinstance(op, InputGradient) else plain).slides
        axes = zip(chosen.tilings, slides, strict=True)
        chosen = replace(chosen, tilings=tuple(axis._replace(slide=x) for axis, x in axes))
        if isinstance(op, WeightGradient):
            dw = _weight_gradient(chosen, phases.split_images(first), second, target)
            return phases.join_filters(dw)

        def arranged(w: Value) -> Value:
            w = phases.split_filters(w)
            backwards = (*(range(taps)[::-1] for taps in w.shape[:-2]), *whole(w.shape[-2:]))
            return w if isinstance(op, Convolve) else move_axis(crop(w, backwards), -1, -2)

        (real,) = evaluate(Graph([], [arranged(full((*w.shape[:-1], 1), 1, FLOAT32))]), [])
        if isinstance(op, Convolve):
            return _convolve(chosen, phases.split_images(first), arranged(w), real, target)
        return phases.join_images(_convolve(chosen, first, arranged(w), real, target))

    return rewrite(graph, rule)


def _typical(size: int) -> int:
    return max(1, hint_of(size))


def _has_phases(slide: Slide) -> bool:
    return slide.stride == 1 or slide.dilation == 1


def _convolve(op: Winograd, x: Value, w: Value, real: Array, target: Target) -> Value:
    width, marks = op.tile_width, []
    if not real.all():
        spare = -op.outputs % width if real.shape[-1] > 1 else 0
        marks = [constant(np.pad(real, [(0, 0)] * (w.ndim - 1) + [(0, spare)]), FLOAT32)]
        marks = [broadcast(x, (*w.shape[:-1], round_up(op.outputs, width))) for x in marks]
    w = pad(w, [(0, 0)] * (w.ndim - 1) + [(0, -op.outputs % width)])
    # Put in order first, the larger result needs no copy.
    w = contiguous(move_axis(reshape(w, (*w.shape[:-1], w.shape[-1] // width, width)), -2, -3))
    w = reshape(w, (math.prod(w.shape[:-3]), *w.shape[-3:]))
    return op(_in_vectors(x, target), tensordot(_filter_transform(op.tilings), w), *marks)


def _weight_gradient(op: Winograd, x: Value, dy: Value, target: Target) -> Value:
    cells = total(op(_in_vectors(x, target), _in_vectors(dy, target)), [0])
    cells = reshape(cells, cells.shape[1:])
    dw = contract(_filter_transform(op.tilings), (0, 1), cells, (0, 2, 3), (1, 2, 3))
    dw = reshape(dw, (*(axis.slide.kernel for axis in op.tilings), *dw.shape[1:]))
    return narrow(dw, dw.ndim - 1, 0, op.outputs)


def _in_vectors(x: Value, target: Target) -> Value:
    x = pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % target.lanes)])
    return x if strides_of(x)[-1] == 1 else contiguous(x)


def _filter_transform(axes: Tilings) -> Value:
    """G along every axis as one matrix, (cells, taps)."""
    return constant(functools.reduce(np.kron, (axis.matrices.weights for axis in axes)), FLOAT32)


@functools.lru_cache(256)  # networks repeat their layers
def _choose(kind: type[Convolutional], layer: _Layer, target: Target) -> Winograd | None:
    """The fastest way, or None if that is the direct method."""
    phases = Phases(layer.slides)
    plain = layer._replace(slides=phases.slides, inputs=phases.count * layer.inputs)
    direct = _direct_cycles(layer, target)
    if kind is WeightGradient:
        choices = _gradient_choices(plain, target)
    else:
        choices = _convolve_choices(plain.turned() if kind is InputGradient else plain, target)
        direct = _with_weights(direct, layer, math.prod(kernel_shape(layer.slides)), 1, target)
    vectors = layer.batch * math.prod(sizes(plain.slides)) * ceil_div(plain.inputs, target.lanes)
    copying = _COPY_CYCLES * vectors if phases.count > 1 else 0
    best = min(choices, key=lambda choice: choice.cycles, default=None)
    return best.op if best and _CLEARLY_FASTER * (best.cycles + copying) < direct else None


def _direct_cycles(layer: _Layer, target: Target) -> float:
    vectors = ceil_div(layer.outputs, target.lanes)
    each = min(step_cycles(h, w, target) / (h * w) for h, w in tile_shapes(16, vectors, target))
    terms = math.prod(kernel_shape(layer.slides)) * layer.inputs
    return layer.batch * math.prod(counts(layer.slides)) * terms * vectors * each


def _with_weights(cycles: float, layer: _Layer, cells: int, reads: int, target: Target) -> float:
    """Reading the weights overlaps the arithmetic, but not wholly."""
    size = 4 * cells * layer.inputs * round_up(layer.outputs, target.lanes)
    memory = size / layer.rate * (1 + (reads - 1) / 3 * (size > target.cache_bytes))
    return max(cycles, memory) + 0.2 * min(cycles, memory) + (0 if layer.fixed else size / 8)


def _convolve_choices(layer: _Layer, target: Target) -> Iterator[_Choice]:
    lanes = target.lanes
    channels, vectors = round_up(layer.inputs, lanes), ceil_div(layer.outputs, lanes)
    for axes, cells, tiles in layer.tilings():
        transforms = tiles * cells * (channels // lanes + vectors) * _TRANSFORM_CYCLES
        for height, width in tile_shapes(tiles, vectors, target):
            room = target.cache_bytes // 2 // (4 * cells * (channels + width * lanes))
            most = max(1, min(room, 64) // height)
            rows = ceil_div(tiles, height)
            block = height * ceil_div(rows, blocks := ceil_div(rows, most))
            if 4 * cells * (block * (channels + width * lanes) + 2 * lanes) > SCRATCH_BYTES // 2:
                continue
            steps = cells * rows * ceil_div(vectors, width) * (layer.inputs + 4)
            cycles = steps * step_cycles(height, width, target) + transforms
            units = blocks * ceil_div(vectors, width)
            cycles *= 1 + 0.5 * (units % 2) / units  # the odd one leaves other threads waiting
            op = WinogradConvolve(axes, layer.inputs, layer.outputs, height, width * lanes, block)
            yield _Choice(_with_weights(cycles, layer, cells, blocks, target), op)


def _gradient_choices(layer: _Layer, target: Target) -> Iterator[_Choice]:
    lanes = target.lanes
    rows, columns = ceil_div(layer.inputs, lanes), ceil_div(layer.outputs, lanes)  # in vectors
    for axes, cells, tiles in layer.tilings():
        # A unit's sums for all cells stay in the second-level cache.
        room = target.cache_bytes // 3 // (4 * cells * lanes * lanes)
        for stack in (stack for stack in range(1, min(rows, room) + 1) if rows % stack == 0):
            block = stack * lanes
            for height, width in tile_shapes(block, min(columns, room // stack), target):
                if columns % width or block % height:
                    continue
                units = rows // stack * (columns // width)
                strips = ceil_div(min(block, layer.inputs), height)
                each = strips * step_cycles(height, width, target) * 1.15
                each += (stack + width) * _TRANSFORM_CYCLES
                parts = min(max(ceil_div(_ENOUGH_UNITS, units), tiles // _ACCURATE_PART), tiles)
                folding = cells * layer.inputs * columns * 4 * parts
                op = WinogradWeightGradient(
                    axes, layer.inputs, layer.outputs, height, width * lanes, parts, block
                )
                yield _Choice(tiles * cells * units * each + folding, op)


class Phases:
    """A strided axis must not be dilated. With no stride at all, nothing changes."""

    def __init__(self, slides: Slides) -> None:
        self._given = slides
        self._strides = tuple(slide.stride for slide in slides)
        self.count = math.prod(self._strides)
        self.slides = tuple(map(_unstrided, slides))
        self._margins = [slide.before if slide.stride > 1 else 0 for slide in slides]

    def split_images(self, x: Value) -> Value:
        lengths = self._spanned(sizes(self.slides))
        return self._split(
            _framed(x, [0, *self._margins, 0], (x.shape[0], *lengths, x.shape[-1])), 1
        )

    def join_images(self, x: Value) -> Value:
        x = self._joined(x, 1)
        shape = (x.shape[0], *sizes(self._given), x.shape[-1])
        return _framed(x, [0, *(-margin for margin in self._margins), 0], shape)

    def split_filters(self, w: Value) -> Value:
        lengths = self._spanned(kernel_shape(self.slides))
        return self._split(_framed(w, [0] * w.ndim, (*lengths, *w.shape[-2:])), 0)

    def join_filters(self, w: Value) -> Value:
        w = self._joined(w, 0)
        return crop(w, whole((*kernel_shape(self._given), *w.shape[-2:])))

    def _spanned(self, lengths: Shape) -> list[int]:
        return [length * stride for length, stride in zip(lengths, self._strides, strict=True)]

    def _split(self, x: Value, first: int) -> Value:
        """The spatial axes begin at `first`, and the channels follow them."""
        if self.count == 1:
            return x
        end = first + len(self._strides)
        before, spatial, (channels, *after) = x.shape[:first], x.shape[first:end], x.shape[end:]
        pairs = [(n // stride, stride) for n, stride in zip(spatial, self._strides, strict=True)]
        x = reshape(x, (*before, *(n for pair in pairs for n in pair), channels, *after))
        x = transpose(x, self._phases_last(first, x.ndim))
        return reshape(x, (*x.shape[:end], self.count * channels, *after))

    def _joined(self, x: Value, first: int) -> Value:
        if self.count == 1:
            return x
        end = first + len(self._strides)
        before, spatial, (channels, *after) = x.shape[:first], x.shape[first:end], x.shape[end:]
        after = [channels // self.count, *after]
        x = reshape(x, (*before, *spatial, *self._strides, *after))
        x = transpose(x, inverse(self._phases_last(first, x.ndim)))
        return reshape(x, (*before, *self._spanned(spatial), *after))

    def _phases_last(self, first: int, rank: int) -> list[int]:
        end = first + 2 * len(self._strides)
        return [*range(first), *range(first, end, 2), *range(first + 1, end, 2), *range(end, rank)]


def _unstrided(slide: Slide) -> Slide:
    if slide.stride == 1:
        return slide
    assert slide.dilation == 1
    kernel = ceil_div(slide.kernel, slide.stride)
    return Slide(slide.count + kernel - 1, kernel, 1, 1, 0, slide.count)


def _framed(x: Value, shifts: Sequence[int], shape: Shape) -> Value:
    """`x` moved by `shifts`, and cut or filled with zeros to `shape`."""
    axes = list(zip(x.shape, shifts, shape, strict=True))
    x = pad(x, [(larger(0, shift), larger(0, new - old - shift)) for old, shift, new in axes])
    return crop(x, (span(larger(0, -shift), new) for _, shift, new in axes))
