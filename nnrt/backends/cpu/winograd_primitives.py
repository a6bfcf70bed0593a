"""The two Winograd primitives. Summed over channels, the elementwise product of transformed tiles
becomes one matrix product for each of their cells.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnrt.backends.cpu.toom_cook import Patch, Tilings
from nnrt.base.arrays import Array, Shape
from nnrt.compiler.kernels import CustomKernel
from nnrt.graph.core import FLOAT32, Type, Value


@dataclass(frozen=True)
class Winograd(CustomKernel):
    """Images come with their channels padded to whole vectors, and with no other padding."""

    tilings: Tilings
    inputs: int
    outputs: int
    tile_rows: int  # of the register tile
    tile_width: int

    @property
    def cells(self) -> int:
        return math.prod(tiling.side for tiling in self.tilings)

    def grid(self, batch: int) -> Shape:
        return batch, *(tiling.tiles for tiling in self.tilings)


@dataclass(frozen=True)
class WinogradConvolve(Winograd):
    """(x, weights as (cells, panels, inputs, panel width)) -> y

    A third input, (taps..., inputs, outputs), is 0 for any taps that only fill a filter up.
    """

    block: int  # tiles that are transformed together

    def infer(self, x: Value, *_: Value) -> Type:
        counts = (tiling.slide.count for tiling in self.tilings)
        return (x.shape[0], *counts, self.outputs), FLOAT32

    def evaluate(self, x: Array, w: Array, *_: Array) -> Array:
        tiles = _transformed(x[..., : self.inputs], [t.input_patch for t in self.tilings])
        y = np.einsum("tec,epco->tepo", tiles, w).reshape(len(tiles), self.cells, -1)
        y = y.reshape(*self.grid(len(x)), *(tiling.side for tiling in self.tilings), -1)
        for axis, tiling in enumerate(self.tilings, 1):
            y = np.tensordot(y, tiling.matrices.output, (1 + len(self.tilings), 1))
            y = np.moveaxis(y, -1, axis + 1)
            y = y.reshape(*y.shape[:axis], -1, *y.shape[axis + 2 :])
            order = np.argsort(tiling.gradient_patch.positions(), axis=None)
            y = y.take(order[: tiling.slide.count], axis)
        return np.asarray(y[..., : self.outputs], FLOAT32)


@dataclass(frozen=True)
class WinogradWeightGradient(Winograd):
    """(x, dy) -> (parts, cells, inputs, padded outputs), to be summed and folded."""

    parts: int
    inputs_block: int

    def infer(self, x: Value, dy: Value) -> Type:
        return (self.parts, self.cells, self.inputs, dy.shape[-1]), FLOAT32

    def evaluate(self, x: Array, dy: Array) -> Array:
        x = _transformed(x[..., : self.inputs], [t.input_patch for t in self.tilings])
        dy = _transformed(dy, [t.gradient_patch for t in self.tilings])
        ends = (len(x) * part // self.parts for part in range(self.parts + 1))
        sums = [np.einsum("tec,teo->eco", x[i:j], dy[i:j]) for i, j in itertools.pairwise(ends)]
        return np.stack(sums).astype(FLOAT32)


def _transformed(x: Array, patches: Sequence[Patch]) -> Array:
    """(batch, spatial axes..., channels) as (tiles, cells, channels)."""
    channels = x.shape[-1]
    for axis, patch in enumerate(patches, 1):
        at = patch.positions()
        x = np.moveaxis(x, axis, -1)
        cells = np.where((at >= 0) & (at < patch.size), x.take(at, -1, mode="clip"), 0)
        x = np.moveaxis(cells @ patch.matrix.T, (-2, -1), (axis, -2))
    return x.reshape(-1, math.prod(len(patch.matrix) for patch in patches), channels)
