"""Winograd's transforms spread a NaN or an infinity over a whole tile.

So a tile that has one is computed again by the direct method, with filters that are recovered
from the transformed ones. Finite data pay only for a look at the corners of each tile.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from nnrt.backends.cpu.expressions import KernelCode
from nnrt.backends.cpu.ir import FLOAT, Index, Type, Var, dot, unravel
from nnrt.backends.cpu.winograd_primitives import WinogradConvolve
from nnrt.compiler.kernels import EpilogueKernel
from nnrt.compiler.memory import row_major


class TileRepair:
    """`results` has a panel's outputs for each cell of the tile that starts at `corner`."""

    def __init__(
        self,
        code: KernelCode,
        kernel: EpilogueKernel,
        results: Var,
        corner: Sequence[Index],
        panel: Index,
        lanes: int,
    ) -> None:
        assert isinstance(kernel.op, WinogradConvolve)
        self.code, self.op, self.results, self.corner, self.panel = (
            code,
            kernel.op,
            results,
            corner,
            panel,
        )
        self.x, self.w, *self.real = (access for _, access in kernel.operands)
        self.shape = tuple(tiling.outputs for tiling in self.op.tilings)
        self.vector, self.width = Type("float", lanes), self.op.tile_width

    def emit(self) -> None:
        code, op, lanes = self.code, self.op, self.vector.lanes
        taps = [tiling.slide.kernel for tiling in op.tilings]
        vectors = math.prod(self.shape) * self.width // lanes
        with code.when(self._is_spoiled()):
            with code.loop(0, vectors) as number:
                code.store(code.literal(self.vector, 0), code.offset(self.results, number * lanes))
            channel = code.cell(code.index(0))
            with code.forever() as leave:
                with code.loop(0, math.prod(taps) * (self.width // lanes)) as number:
                    *tap, group = unravel(number, (*taps, self.width // lanes))
                    self._add(channel.get(), tap, group * lanes)
                channel.set(channel.get() + 1)
                leave.when(channel.get().equals(op.inputs) | self._is_all_nan(vectors))

    def _is_spoiled(self) -> Var:
        """Every cell of the input reaches at least one corner, in every channel."""
        corners = itertools.product(*({0, size - 1} for size in self.shape))
        places = (dot(corner, row_major(self.shape)) * self.width for corner in corners)
        cells = (self.code.load(FLOAT, self.code.offset(self.results, at)) for at in places)
        total = functools.reduce(operator.add, cells)
        return (total - total).equals(0) ^ 1

    def _is_all_nan(self, vectors: int) -> Var:
        code, lanes = self.code, self.vector.lanes
        numbers = code.cell(code.literal(Type(f"i{lanes}"), 0))
        with code.loop(0, vectors) as number:
            sums = code.load(self.vector, code.offset(self.results, number * lanes))
            numbers.set(numbers.get() | sums.equals(sums).seen_as(f"i{lanes}"))
        return numbers.get().equals(0)

    def _filter(self, channel: Var, tap: Sequence[Index], column: Index) -> Var:
        code, tilings = self.code, self.op.tilings
        total = code.cell(code.literal(self.vector, 0))
        with code.loop(0, self.op.cells) as cell:
            places = zip(
                tilings, tap, unravel(cell, [tiling.side for tiling in tilings]), strict=True
            )
            shares = (
                code.look_up(np.linalg.pinv(t.matrices.weights).ravel().tolist(), k * t.side + i)
                for t, k, i in places
            )
            share = code.splat(functools.reduce(operator.mul, shares), self.vector.lanes)
            at = dot([cell, self.panel, channel, column], self.w.strides)
            total.set(
                total.get()
                + share * code.load(self.vector, code.offset(code.pointers[self.w.slot], at))
            )
        return total.get()

    def _add(self, channel: Var, tap: Sequence[Index], column: Index) -> None:
        code, weights = self.code, self._filter(channel, tap, column)
        is_real = code.literal(self.vector.of("i1"), 1)
        for real in self.real:
            at = dot([*tap, channel, self.panel * self.width + column], real.strides)
            address = code.offset(code.pointers[real.slot], at)
            is_real = code.load_strided(self.vector, address, real.strides[-1]) > 0
        with code.loop(0, math.prod(self.shape)) as number:
            image, *starts = self.corner
            slides = [tiling.slide for tiling in self.op.tilings]
            axes = zip(slides, starts, unravel(number, self.shape), tap, strict=True)
            place = [code.index(start + (i + k) * s.dilation - s.before) for s, start, i, k in axes]
            inside = (at.compare("ult", "", s.size) for at, s in zip(place, slides, strict=True))
            with code.when(functools.reduce(operator.and_, inside)):
                at = dot([image, *place, channel], self.x.strides)
                cell = code.load(FLOAT, code.offset(code.pointers[self.x.slot], at))
                term = is_real.select(code.splat(cell, self.vector.lanes) * weights, 0)
                address = code.offset(self.results, number * self.width + column)
                code.store(code.load(self.vector, address) + term, address)
