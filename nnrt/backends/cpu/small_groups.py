"""Convolutions whose groups are no wider than a vector, with every lane at work.

With n channels in a group, that is n depthwise convolutions. After each, the sums move on by one
lane within their group, so that each has met all of its inputs when it reaches its own lane.
"""

import functools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece
from nnrt.backends.cpu.ir import Index, Type, Var, dot, unravel
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import Array, ceil_div, round_up
from nnrt.compiler.kernels import CustomKernel, EpilogueKernel
from nnrt.compiler.memory import View, strides_of
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import FLOAT32, INT32, Value, constant
from nnrt.graph.core import Type as ValueType
from nnrt.graph.gathering import take
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import contiguous, move_axis, reshape, transpose
from nnrt.graph.windows import windows

_WIDEST_FILTER = 9
_FEW_TAPS = 9  # of a depthwise filter, which a fused reduction unrolls
_LONGEST_TILE = 14
_BAND = 8  # rows of results whose inputs stay in the first-level cache


@dataclass(frozen=True)
class LaneConvolve(CustomKernel):
    """(batch, height, width, taps..., channels) x (vectors, turns, taps..., lanes)"""

    def takes(self, number: int, view: View) -> bool:
        return view.has_dense_rows

    def infer(self, cells: Value, w: Value) -> ValueType:
        return (*cells.shape[:3], cells.shape[-1]), FLOAT32

    def evaluate(self, cells: Array, w: Array) -> Array:
        w = np.moveaxis(w, 0, -2).reshape(*w.shape[1:-1], -1)
        y = np.zeros((*cells.shape[:3], cells.shape[-1] // len(w), len(w)), FLOAT32)
        for taps in w:
            y = np.roll(y, 1, -1) + (cells * taps).sum((3, 4)).reshape(y.shape)
        return y.reshape(*y.shape[:3], -1)


def in_lanes(op: Convolve, x: Value, w: Value, target: Target) -> Value | None:
    *taps, size, channels = w.shape
    if len(taps) != 2 or is_symbolic(w.shape) or x.dtype != FLOAT32 or taps[1] > _WIDEST_FILTER:
        return None
    if op.groups * size != channels or channels % target.lanes or target.lanes % size:
        return None
    if op.groups == 1 or is_symbolic(op.slides) or (size == 1 and math.prod(taps) <= _FEW_TAPS):
        return None
    cells = windows(x if strides_of(x)[-1] == 1 else contiguous(x), op.slides)
    turn, lane = np.indices((size, size))
    pairs = transpose(reshape(w, (math.prod(taps), size, op.groups, size)), (0, 2, 1, 3))
    pairs = reshape(pairs, (*pairs.shape[:2], size * size))
    if size > 1:
        pairs = take(pairs, constant(lane * size + (lane - 1 - turn) % size, INT32), 2)
    turns = transpose(reshape(pairs, (*pairs.shape[:2], size, size)), (2, 0, 1, 3))
    turns = reshape(turns, (size, *taps, channels // target.lanes, target.lanes))
    return LaneConvolve()(cells, contiguous(move_axis(turns, 3, 0)))


def emit_lane_convolve(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work is a band of rows. Tiles, each a vector of a few neighbours, run down it."""
    (_, (shape, _)), (batch, height, width, _), lanes = (
        kernel.operands,
        kernel.shape,
        target.lanes,
    )
    vectors, turns, down, across, _ = shape
    bands = min(height, round_up(ceil_div(height, _BAND), 2))
    tiles = ceil_div(width, min(_LONGEST_TILE, target.registers - across - 2))
    length = ceil_div(width, tiles)
    with code.loop(code.begin, code.end) as unit:
        image, band, tile, vector = unravel(unit, (batch, bands, tiles, vectors))
        # The last tile moves back to stay inside, and skips what it repeats.
        left = code.index(tile * length).at_most(width - length)
        with code.loop(band * height // bands, (band + 1) * height // bands) as row:
            corner = [image, row, left, vector * lanes]
            whole = Block(code, corner, 3)
            for n, y in enumerate(_sums(code, kernel, corner, length, lanes)):
                may_repeat = n < tiles * length - width
                with code.when(left + (n + 1) > tile * length) if may_repeat else nullcontext():
                    block = Block(code, corner, 3) if may_repeat else whole
                    block.run(kernel.epilogue, Piece((0, 0, n, 0), lanes), [y])
    cycles = batch * height * width * vectors * (turns * down * across + 8) // 2
    return Work(batch * bands * tiles * vectors, cycles)


def _sums(
    code: KernelCode, kernel: EpilogueKernel, corner: Sequence[Index], length: int, lanes: int
) -> list[Var]:
    (_, x), ((_, turns, down, across, _), w) = kernel.operands
    vector, (*place, channel) = Type("float", lanes), corner
    meetings = [[n * x.strides[2] + k * x.strides[4] for k in range(across)] for n in range(length)]
    offsets = {at: at for row in meetings for at in row}
    cells, pitch = (
        code.offset(code.pointers[x.slot], dot([*place, 0, 0, channel], x.strides)),
        x.strides[3],
    )
    if turns > 1:  # in place, the cells of one tile would share a few sets of the cache
        with code.loop(0, down) as tap:
            for number, at in enumerate(offsets):
                cell = code.load(vector, code.offset(cells, tap * pitch + at))
                code.store(cell, code.offset(code.scratch, (tap * len(offsets) + number) * lanes))
        offsets = {at: number * lanes for number, at in enumerate(offsets)}
        cells, pitch = code.scratch, len(offsets) * lanes

    sums = [code.cell(code.literal(vector, 0)) for _ in range(length)]
    onward = [lane - lane % turns + (lane - 1) % turns for lane in range(lanes)]
    with code.loop(0, turns) as turn:
        for total in sums if turns > 1 else ():
            total.set(code.shuffle(total.get(), total.get(), onward))
        with code.loop(0, down) as tap:
            taps = code.offset(
                code.pointers[w.slot], dot([channel // lanes, turn, tap], w.strides[:3])
            )
            weights = [
                code.load(vector, code.offset(taps, k * w.strides[3])) for k in range(across)
            ]
            row = code.offset(cells, tap * pitch)
            load = functools.cache(
                lambda at, row=row: code.load(vector, code.offset(row, offsets[at]))
            )
            for total, places in zip(sums, meetings, strict=True):
                for at, weight in zip(places, weights, strict=True):
                    total.set(total.get() + load(at) * weight)
    return [total.get() for total in sums]
