"""Winograd's minimal filtering along one axis: F(m, r) gives m outputs of an r-tap filter with
m + r - 1 multiplications, as A' [(G w) * (B' x)]. Several axes apply their matrices in turn.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, ceil_div
from nnrt.graph.windows import Slide, Slides

# With infinity, these are where the polynomials are evaluated, by the side of a tile. They keep
# float32 errors smaller than the usual whole numbers do: in two dimensions, about 1e-6 of the
# largest result for a side of 6, and 5e-6 for 8.
_POINTS = {
    1: (),
    4: (0, 1, -1),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 0.625, -0.625, 1, -1, 1.625, -1.625),
}
_MOST_OUTPUTS = 5  # so the 3-tap filters, of which networks stack many, never get a side of 8


class Matrices(NamedTuple):
    output: Array  # A', (outputs, side)
    weights: Array  # G, (side, taps)
    input: Array  # B', (side, side)


class Tiling(NamedTuple):
    """The results along one axis, in tiles of `outputs`. Dilated tiles interleave."""

    outputs: int
    slide: Slide  # with a stride of 1

    @property
    def side(self) -> int:
        return self.outputs + self.slide.kernel - 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.slide.count, self.outputs * self.slide.dilation) * self.slide.dilation

    @property
    def matrices(self) -> Matrices:
        return _matrices(self.outputs, self.slide.kernel)

    @property
    def input_patch(self) -> "Patch":
        return Patch(self, self.matrices.input, self.slide.before, self.slide.size)

    @property
    def gradient_patch(self) -> "Patch":
        """Of the result's gradient, which goes through the output transform backwards."""
        return Patch(self, self.matrices.output.T, 0, self.slide.count)


class Patch(NamedTuple):
    """What a tile reads along an axis of `size` cells, with zeros outside, and its transform."""

    tiling: Tiling
    matrix: Array
    before: int
    size: int

    def shifts(self) -> list[int]:
        """Where the cells of a tile lie, from its first result."""
        return [i * self.tiling.slide.dilation - self.before for i in range(self.matrix.shape[1])]

    def positions(self) -> Array:
        """(tiles, cells)"""
        dilation = self.tiling.slide.dilation
        group, phase = np.divmod(np.arange(self.tiling.tiles), dilation)
        cells = group[:, None] * self.tiling.outputs + np.arange(self.matrix.shape[1])
        found: Array = cells * dilation + phase[:, None] - self.before
        return found


Tilings = tuple[Tiling, ...]


def tilings(slides: Slides) -> Iterator[Tilings]:
    """One for each side that suits every axis. An axis with one tap is left as it is."""
    for side in _POINTS:
        outputs = [side - slide.kernel + 1 for slide in slides if slide.kernel > 1]
        if outputs and all(2 <= count <= _MOST_OUTPUTS for count in outputs):
            yield tuple(Tiling(side - s.kernel + 1 if s.kernel > 1 else 1, s) for s in slides)


@functools.cache
def _matrices(outputs: int, taps: int) -> Matrices:
    """Toom-Cook multiplication, transposed."""
    points = np.array(_POINTS[outputs + taps - 1], np.float64)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    def polynomial(roots: Array) -> Array:
        return np.atleast_1d(np.poly(roots))[::-1]

    # Row i of B' has the coefficients of the polynomial with every other point as a root.
    others = [np.delete(points, i) for i in range(len(points))]
    rows = [np.append(polynomial(roots), 0) for roots in others] + [polynomial(points)]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    return Matrices(evaluation(outputs).T, evaluation(taps) / np.c_[scales], np.array(rows))
