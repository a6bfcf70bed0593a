"""Large products with a quarter fewer multiplications, on processors whose adders would be idle.

Winograd's inner product takes two terms with one multiplication:

    a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1

The last two products belong to one row or one column, so they are summed once, as its *surplus*.
Half of the terms go this way, which keeps multipliers and adders equally busy.

The surplus rounds the sums as if it were part of them. So each line, a row or a column, is scaled
by a power of two to a root mean square near 1, and every other pair has its sign turned. Where the
results are still small beside the surplus, or are not finite, the kernel sums them again plainly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnrt.backends.cpu.dots import Paired
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.base.arrays import Array, ceil_div, round_up
from nnrt.compiler.kernels import CustomKernel
from nnrt.compiler.memory import View, coalesce, strides_of
from nnrt.graph.core import FLOAT32, Type, Value
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import move_axis, pad, reshape

# What follows the terms of a line: its surplus, what undoes its scale, and how coarsely it rounds.
SURPLUS, SCALE, ROUGHNESS = range(3)
SIGNS = (1, 1, 1, 1, 1, -1, 1, 1)
SAFE_SQUARES = 2.0**-120, 2.0**120  # a line whose squares add up to anything else is not scaled
WIDTH, _HEIGHTS = 32, (8, 7)
_LONGEST = 8192  # terms of a panel that the scratch space holds
_FEWEST_ROWS = 16
# What the extra work costs, as a count of the columns, terms or rows that it is shared over.
_ROW_COST, _RESULT_COST, _COLUMN_COST = 8, 10, 16
_MOST_COST = 0.1


@dataclass(frozen=True)
class BalancedRows(CustomKernel):
    """(rows..., terms) -> (rows..., terms in whole vectors, and a vector of notes)"""

    lanes: int

    def takes(self, number: int, view: View) -> bool:
        """Dense rows, or the transpose of a matrix of whole squares."""
        is_turned = len(view.shape) == 2 and view.strides[0] == 1
        return view.has_dense_rows or (is_turned and all(n % self.lanes == 0 for n in view.shape))

    def infer(self, x: Value) -> Type:
        return (*x.shape[:-1], round_up(x.shape[-1], self.lanes) + self.lanes), FLOAT32

    def evaluate(self, x: Array) -> Array:
        return _balanced(x, self.lanes)


@dataclass(frozen=True)
class BalancedColumns(CustomKernel):
    """(panels, terms, width) -> (panels, steps and one for notes, what `Paired` reads in a step)"""

    lanes: int

    def takes(self, number: int, view: View) -> bool:
        return view.has_dense_rows or (view.strides[1] == 1 and view.shape[1] % self.lanes == 0)

    def infer(self, x: Value) -> Type:
        panels, terms, width = x.shape
        return (panels, ceil_div(terms, Paired.group) + 1, Paired.group * width), FLOAT32

    def evaluate(self, x: Array) -> Array:
        lines = _balanced(x.swapaxes(1, 2), Paired.group)
        roughness = lines[..., ROUGHNESS - Paired.group]
        roughness[...] = roughness.max(1, keepdims=True)
        cells = lines.reshape(len(x), -1, self.lanes, lines.shape[-1] // Paired.group, Paired.group)
        return cells.transpose(0, 3, 1, 4, 2).reshape(len(x), cells.shape[3], -1)


def _balanced(x: Array, multiple: int) -> Array:
    terms = round_up(x.shape[-1], multiple)
    squares = np.square(x).sum(-1, keepdims=True)
    is_safe = (SAFE_SQUARES[0] < squares) & (squares < SAFE_SQUARES[1])
    scale = np.where(is_safe, np.exp2(np.floor(np.log2(np.sqrt(squares * 2 / x.shape[-1])))), 1)
    lines = np.zeros((*x.shape[:-1], terms + multiple), FLOAT32)
    lines[..., : x.shape[-1]] = x / scale * np.resize(SIGNS, x.shape[-1])
    pairs = lines[..., 0:terms:4] * lines[..., 1:terms:4]
    lines[..., terms + SURPLUS] = surplus = pairs.sum(-1)
    lines[..., terms + SCALE] = np.where(x.any(-1), scale[..., 0], 0)
    roughness = np.sqrt(np.square(pairs).sum(-1)) + abs(surplus)
    lines[..., terms + ROUGHNESS] = np.where(x.any(-1), roughness, -np.inf)
    return lines


@dataclass(frozen=True)
class PairedProduct(TiledProduct):
    """Of balanced rows and columns, which come with their notes."""

    lanes: int = 0

    def takes(self, number: int, view: View) -> bool:
        return view.is_dense

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        rows, (panels,) = arrays
        cells = panels.reshape(*panels.shape[:2], -1, Paired.group, self.lanes)
        columns = cells.transpose(1, 3, 0, 2, 4).reshape(Paired.group * panels.shape[1], -1)
        terms = len(columns) - Paired.group
        y = rows[..., :terms] @ columns[:terms] * rows[..., SCALE - self.lanes, None]
        return [(y * columns[terms + SCALE])[..., : self.columns]]


def pairing_pays(a: Value, b: Value, is_packed_once: bool, target: Target) -> bool:
    """`a` is (rows, sum) and `b` is (sum, columns), with any number of axes but for the columns."""
    # A kernel for free sizes has no instruction slots or registers to spare.
    if not target.has_spare_adders or is_symbolic((a.shape, b.shape)):
        return False
    terms, columns = math.prod(b.shape[:-1]), b.shape[-1]
    rows = a.size // terms
    if rows < _FEWEST_ROWS or terms > _LONGEST:
        return False
    cost = _ROW_COST * (2 - _is_dense(a, b.ndim - 1)) / columns + _RESULT_COST / terms
    cost += (0 if is_packed_once else _COLUMN_COST / rows) + -columns % WIDTH / columns
    return cost <= _MOST_COST


def _is_dense(a: Value, sum_rank: int) -> bool:
    return coalesce(a.shape[-sum_rank:], [strides_of(a)[-sum_rank:]])[1] == [(1,)]


def paired_product(a: Value, b: Value, target: Target) -> Value:
    *sums, columns = b.shape
    row_shape, terms, lanes = a.shape[: -len(sums)], math.prod(sums), target.lanes
    a = reshape(a, (*row_shape, terms))
    b = pad(reshape(b, (terms, columns)), [(0, 0), (0, -columns % WIDTH)])
    b = move_axis(reshape(b, (terms, ceil_div(columns, WIDTH), WIDTH)), 1, 0)
    panels = BalancedColumns(lanes)(b)
    height = min(_HEIGHTS, key=partial(round_up, math.prod(row_shape)))
    product = PairedProduct(0, len(row_shape), columns, height, dot=Paired(), lanes=lanes)
    return product(BalancedRows(lanes)(a), reshape(panels, (1, *panels.shape)))
