"""3x3 convolutions with fewer multiplications: Winograd's F(2x2, 3x3) and F(4x4, 3x3).

A tile of m x m outputs is A' [(G w G') * (B' x B)] A, where x has m + 2 cells a side. Summed over
channels, the elementwise product becomes one matrix product for each of those cells.
"""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.register_tile import step_cycles, tile_shapes
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.backends.kernels import Head
from nnrt.base.arrays import Array, ceil_div, round_up
from nnrt.graph.contraction import contract
from nnrt.graph.convolution import Convolutional, InputGradient, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Type, Value, constant
from nnrt.graph.passes.folding import known_values
from nnrt.graph.passes.rewriting import rewrite
from nnrt.graph.reductions import total
from nnrt.graph.views import contiguous, crop, pad, reshape, transpose, whole
from nnrt.graph.windows import Slides, counts

# With infinity, these are where the polynomials are evaluated. They keep float32 errors smaller
# than the usual whole numbers do.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_TRANSFORM_CYCLES = 4  # for each vector of a transformed tile
_BYTES_PER_CYCLE = 7  # from memory, for one core
_ENOUGH_UNITS = 8


class Matrices(NamedTuple):
    output: Array  # A', (m, m + 2)
    weights: Array  # G, (m + 2, 3)
    input: Array  # B', (m + 2, m + 2)


@functools.cache
def matrices(m: int) -> Matrices:
    """Toom-Cook multiplication, transposed."""
    points = np.array(_POINTS[m], np.float64)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Row i of B' has the coefficients of the polynomial with every other point as a root.
    others = [np.delete(points, i) for i in range(len(points))]
    rows = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    return Matrices(evaluation(m).T, evaluation(3) / np.c_[scales], np.array(rows))


def _transformed(x: Array, matrix: Array, m: int) -> Array:
    """Every tile of (batch, height, width, channels) as (batch, rows, columns, cells, channels)."""
    side = matrix.shape[1]
    tiles = np.lib.stride_tricks.sliding_window_view(x, (side, side), (1, 2))[:, ::m, ::m]
    result = np.einsum("ai,nhwcij,bj->nhwabc", matrix, tiles, matrix, optimize=True)
    return np.reshape(result, (*result.shape[:3], -1, x.shape[-1]))


@dataclass(frozen=True)
class WinogradConvolve(Head):
    """(x padded to whole tiles, weights as (panels, cells, channels, panel width)) -> y"""

    m: int
    size: tuple[int, ...]  # the result's height, width and channels
    tile_rows: int
    block: int  # tiles that are transformed together

    def infer(self, *inputs: Value) -> Type:
        return (inputs[0].shape[0], *self.size), FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x, w = arrays
        m, (height, width, channels) = self.m, self.size
        cells = np.einsum("nhwec,peco->nhwepo", _transformed(x, matrices(m).input, m), w)
        cells = cells.reshape(*cells.shape[:3], m + 2, m + 2, -1)
        y = np.einsum("ia,nhwabo,jb->nhiwjo", matrices(m).output, cells, matrices(m).output)
        y = y.reshape(len(x), y.shape[1] * m, y.shape[3] * m, -1)
        return np.asarray(y[:, :height, :width, :channels], FLOAT32)


@dataclass(frozen=True)
class WinogradWeightGradient(Head):
    """(x, dy) in whole tiles -> (parts, cells, inputs, outputs), to be summed and folded."""

    m: int
    parts: int
    inputs_block: int
    tile_rows: int
    tile_width: int

    def infer(self, *inputs: Value) -> Type:
        return (self.parts, (self.m + 2) ** 2, *(x.shape[-1] for x in inputs)), FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        transforms = (matrices(self.m).input, matrices(self.m).output.T)
        x, dy = (_transformed(a, t, self.m) for a, t in zip(arrays, transforms, strict=True))
        x, dy = (a.reshape(-1, *a.shape[3:]) for a in (x, dy))
        cuts = [
            slice(len(x) * i // self.parts, len(x) * (i + 1) // self.parts)
            for i in range(self.parts)
        ]
        return np.stack([np.einsum("tec,teo->eco", x[cut], dy[cut]) for cut in cuts]).astype(
            FLOAT32
        )


def use_winograd(graph: Graph, fixed: Collection[Value], target: Target) -> Graph:
    known = known_values(graph, fixed)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op = node.op
        if (
            not isinstance(op, Convolutional)
            or node.output.dtype != FLOAT32
            or node.output in known
        ):
            return None
        suits = all(
            (s.kernel, s.stride, s.dilation) == (3, 1, 1) and s.before <= 2 for s in op.slides
        )
        if not suits or len(op.slides) != 2 or op.groups > 1:
            return None
        if isinstance(op, WeightGradient):
            return _weight_gradient(inputs[0], inputs[1], op.slides, target)
        x, w = inputs
        slides: Slides = op.slides
        if isinstance(op, InputGradient):  # the convolution of dy with the kernel turned round
            w = transpose(crop(w, (range(2, -1, -1),) * 2 + whole(w.shape[2:])), (0, 1, 3, 2))
            slides = tuple(
                s._replace(size=s.count, count=s.size, before=2 - s.before) for s in slides
            )
        return _convolve(x, w, slides, node.inputs[1] in known, target)

    return rewrite(graph, rule)


class _Choice(NamedTuple):
    cycles: float
    m: int
    tile_rows: int
    tile_width: int
    block: int


def _convolve(x: Value, w: Value, slides: Slides, fixed: bool, target: Target) -> Value | None:
    (inputs, outputs), lanes = w.shape[2:], target.lanes
    channels, vectors = round_up(inputs, lanes), ceil_div(outputs, lanes)

    def with_weights(cycles: float, cells: int, rereads: int) -> float:
        """Reading the weights overlaps the arithmetic, but not wholly."""
        size = 4 * cells * channels * vectors * lanes
        memory = size / _BYTES_PER_CYCLE * (1 + (rereads - 1) / 3 * (size > target.cache_bytes))
        return max(cycles, memory) + 0.2 * min(cycles, memory) + (0 if fixed else size / 8)

    choices = []
    for m in _POINTS:
        cells, tiles = (m + 2) ** 2, _tile_count(x, slides, m)
        for height, width in tile_shapes(tiles, vectors, target):
            room = target.cache_bytes // 2 // (4 * cells * (channels + width * lanes))
            most = max(1, min(room, 64) // height)
            rows = ceil_div(tiles, height)
            block = height * ceil_div(rows, blocks := ceil_div(rows, most))
            if 4 * cells * (block * (channels + width * lanes) + 2 * lanes) > SCRATCH_BYTES // 2:
                continue
            steps = cells * rows * ceil_div(vectors, width) * (channels + 4)
            transforms = tiles * cells * (channels // lanes + vectors) * _TRANSFORM_CYCLES
            cycles = with_weights(
                steps * step_cycles(height, width, target) + transforms, cells, blocks
            )
            choices.append(_Choice(cycles, m, height, width * lanes, block))
    if not choices or 1.1 * min(choices).cycles > with_weights(
        _direct_cycles(x, slides, outputs, target), 9, 1
    ):
        return None

    _, m, height, width, block = min(choices)
    panels = ceil_div(outputs, width)
    w = pad(w, [(0, 0), (0, 0), (0, channels - inputs), (0, panels * width - outputs)])
    w = contract(_weight_transform(m), (0, 1, 2), w, (1, 2, 3, 4), (0, 3, 4))
    w = transpose(reshape(w, (*w.shape[:2], panels, width)), (2, 0, 1, 3))
    op = WinogradConvolve(m, (*counts(slides), outputs), height, block)
    return op(_whole_tiles(x, slides, m, lanes), contiguous(w))


def _weight_gradient(x: Value, dy: Value, slides: Slides, target: Target) -> Value | None:
    lanes, inputs, outputs = target.lanes, x.shape[-1], dy.shape[-1]
    rows, columns = ceil_div(inputs, lanes), ceil_div(outputs, lanes)  # in vectors
    # A unit's sums for all cells stay in the second-level cache.
    room = target.cache_bytes // 3 // (4 * 36 * lanes * lanes)
    shapes = [
        (stack * lanes, height, width)
        for stack in range(1, rows + 1)
        for height, width in tile_shapes(stack * lanes, columns, target)
        if stack * width <= room and not (rows % stack or columns % width or stack * lanes % height)
    ]

    def cycles(m: int, shape: tuple[int, int, int]) -> float:
        block, height, width = shape
        cells, units = (m + 2) ** 2, rows * lanes // block * (columns // width)
        each = block // height * step_cycles(height, width, target) * 1.15
        each += (block // lanes + width) * _TRANSFORM_CYCLES
        folding = cells * rows * lanes * columns * 4 * ceil_div(_ENOUGH_UNITS, units)
        return _tile_count(x, slides, m) * cells * units * each + folding

    best, m, (block, height, width) = min((cycles(m, s), m, s) for m in _POINTS for s in shapes)
    if 1.1 * best > _direct_cycles(x, slides, outputs, target):
        return None
    units = rows * lanes // block * (columns // width)
    parts = min(ceil_div(_ENOUGH_UNITS, units), _tile_count(x, slides, m))
    margins = [(0, -slide.count % m) for slide in slides]
    dy = pad(dy, [(0, 0), *margins, (0, -outputs % lanes)])
    op = WinogradWeightGradient(m, parts, block, height, width * lanes)
    cells = total(op(_whole_tiles(x, slides, m, lanes), dy), [0])
    cells = reshape(cells, cells.shape[1:])
    dw = contract(_weight_transform(m), (0, 1, 2), cells, (0, 3, 4), (1, 2, 3, 4))
    return crop(dw, whole((3, 3, inputs, outputs)))


def _direct_cycles(x: Value, slides: Slides, outputs: int, target: Target) -> float:
    vectors = ceil_div(outputs, target.lanes)
    each = min(step_cycles(h, w, target) / (h * w) for h, w in tile_shapes(16, vectors, target))
    return x.shape[0] * math.prod(counts(slides)) * 9 * x.shape[-1] * vectors * each


def _tile_count(x: Value, slides: Slides, m: int) -> int:
    return x.shape[0] * math.prod(ceil_div(slide.count, m) for slide in slides)


def _whole_tiles(x: Value, slides: Slides, m: int, lanes: int) -> Value:
    margins = [(s.before, round_up(s.count, m) + 2 - s.before - s.size) for s in slides]
    return pad(x, [(0, 0), *margins, (0, -x.shape[-1] % lanes)])


def _weight_transform(m: int) -> Value:
    """G w G' as one matrix, (cells, 3, 3)."""
    g = matrices(m).weights
    return constant(np.einsum("ai,bj->abij", g, g).reshape(-1, 3, 3), FLOAT32)
