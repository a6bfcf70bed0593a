"""Turning contractions into tiled products: the choice of register tile, and packing."""

import math
from collections.abc import Collection, Sequence

from nnrt.backends.cpu.amx import TILE, AmxProduct, amx_pays
from nnrt.backends.cpu.dots import Dot, Vnni, integer_dot
from nnrt.backends.cpu.operands import Operands, in_bfloat16, in_groups, with_levels
from nnrt.backends.cpu.pairing import paired_product, pairing_pays
from nnrt.backends.cpu.register_tile import FLOATS, step_cycles, tile_shapes
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.base.arrays import CACHE_LINE, Shape, ceil_div
from nnrt.compiler.driver import skipped_passes
from nnrt.compiler.levels import LevelFinder
from nnrt.compiler.memory import coalesce, strides_of
from nnrt.compiler.passes.bounds import OfInput, WholeNumbers
from nnrt.compiler.passes.folding import known_values
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.sections import Sections
from nnrt.graph.contraction import Contract
from nnrt.graph.core import FLOAT32, INT32, Graph, Node, Value
from nnrt.graph.sizes import hint_of, is_symbolic
from nnrt.graph.views import (
    Place,
    broadcast,
    concatenate,
    contiguous,
    move_axis,
    narrow,
    permuted,
    reshape,
    transpose,
    whole,
)

_MOST_ROW_POINTERS = 8  # more would not stay in the integer registers
# Rows this many bytes apart share a set of the first-level cache, which holds only so many.
_CACHE_PERIOD, _CACHE_WAYS = 4096, 8
_CYCLES_PER_STREAM = 8
_WIDEST_UNPACKED_ROW = 128  # longer strides use too few of the cache's sets
_FEW_ROWS = 32  # of a panel, which fit any cache at any stride
_MANY_COLUMNS = 192  # over which packing the left input is shared
_PACKING_CYCLES = 8  # for each vector
# The lengths that a tile is chosen for where a run of rows is free. They are the same for every
# model and call, so that the weights are packed in one way.
_LIKELY_ROWS = (1, 7, 29, 100)
_SHORT_RUN = 4
_WORTH_KEEPING_LEVELS = 2**16  # weights. Fewer are dequantized once, ahead


def tile_products(
    graph: Graph,
    fixed: Collection[Value],
    target: Target,
    of_input: OfInput,
    bfloat16: bool = False,
) -> Graph:
    """Expects the contractions that `orient_contractions` leaves."""
    known, sections = known_values(graph, fixed), Sections(graph)
    finder = LevelFinder(WholeNumbers(of_input, known))
    outer_nodes, pairs = set(graph.nodes), "pairing" not in skipped_passes()
    replaced: dict[Node, Value] = {}  # slices that become sections

    def operands(a: Value, b: Value, is_known: bool) -> Operands:
        if a.dtype != FLOAT32:
            return in_groups(integer_dot(target), a, b)
        is_large = is_known and b.ndim == 2 and b.size >= _WORTH_KEEPING_LEVELS
        found = with_levels(a, b, finder) if is_large else None
        found = found or (in_bfloat16(a, b) if bfloat16 and is_known else None)
        return found or Operands(FLOATS, a, b)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node in replaced:
            return reshape(replaced[node], node.output.shape)
        op = node.op
        if not isinstance(op, Contract) or node.output.dtype not in (FLOAT32, INT32):
            return None
        if node.output in known:
            return None
        assert op.result == op.batch + op.rows + op.columns
        a, b = inputs
        # Sum in the order of the left input's memory.
        steps = dict(zip(op.left, strides_of(a), strict=True))
        summed = tuple(sorted(op.summed, key=lambda label: -abs(hint_of(steps[label]))))
        a = transpose(a, map(op.left.index, op.batch + op.rows + summed))
        b = transpose(b, map(op.right.index, op.batch + summed + op.columns))
        outer, is_known = b.shape[: b.ndim - len(op.columns)], node.inputs[1] in known
        columns = math.prod(b.shape[len(outer) :])
        slices = sections.of(node.output, columns)
        given = operands(a, reshape(b, (*outer, columns)), is_known)
        is_plain = pairs and given.dot == FLOATS and not (op.batch or slices)
        recurs = node not in outer_nodes
        is_packed_once = is_known or recurs
        pays = is_plain and pairing_pays(a, given.b, is_packed_once, target)
        if pays and not finder.numbers.bounds(a):  # sums of whole numbers stay exact
            return reshape(paired_product(a, given.b, target), node.output.shape)
        ranks = len(op.batch), len(op.rows)
        results = _tiled(given, *ranks, max(1, len(slices)), is_known, recurs, target)
        replaced.update({cut: results[number] for cut, number in slices.items()})
        return reshape(concatenate(results, results[0].ndim - 1), node.output.shape)

    return rewrite(graph, rule)


def _tiled(
    operands: Operands,
    batch_rank: int,
    row_rank: int,
    sections: int,
    known: bool,
    recurs: bool,
    target: Target,
) -> Sequence[Value]:
    dot, a, b, settings = operands

    def in_sections(x: Value) -> _Right:
        x = move_axis(
            reshape(x, (*x.shape[:-1], sections, x.shape[-1] // sections)), -2, batch_rank
        )
        return _Right(x, batch_rank + 1, known, dot.element_bytes // b.dtype.itemsize)

    right = in_sections(b)
    left = _Left(a, batch_rank, row_rank, right.columns, target)
    is_plain = dot == Vnni() and known and sections == 1 and left.row_runs and left.sum_runs
    if is_plain and amx_pays(left.row_runs[-1], left.sum_runs, right.columns, target):
        on_amx = AmxProduct(batch_rank, row_rank, right.columns, TILE, dot=dot)
        return [on_amx(a, right.panels(TILE, 1))]
    tile_rows, width = _choose_tile(left, right, target, dot)
    a, row_rank = left.strips(tile_rows)
    panels = right.panels(width, ceil_div(hint_of(left.rows), tile_rows))
    settings = [broadcast(in_sections(x).panels(width, 1), panels.shape) for x in settings]
    cut = width if is_symbolic(right.columns) else 0
    product = TiledProduct(batch_rank, row_rank, right.columns, tile_rows, cut, dot, recurs)
    return Node(product, (a, panels, *settings)).outputs


def evenly_spaced(row_runs: Sequence[int], tile_rows: int) -> bool:
    """Whether the rows of every tile lie at constant distances, and so need one pointer."""
    return len(row_runs) <= 1 or row_runs[-1] % tile_rows == 0


def row_order(shape: Shape, strides: Shape) -> list[int]:
    """Tiles of free rows run along the last of these axes, so a short one does not come last."""
    axes, (runs, _) = list(range(len(shape))), coalesce(shape, [strides])
    if is_symbolic(shape) and hint_of(runs[-1]) < _SHORT_RUN:
        longest = max(axes, key=lambda axis: hint_of(shape[axis]))
        if hint_of(shape[longest]) > hint_of(runs[-1]):
            axes.append(axes.pop(longest))
    return axes


def joins_sections(sections: int, width: int, target: Target) -> bool:
    """Whether a lone row takes all its sections at once. One of them would leave it waiting."""
    return sections > 1 and sections * width // target.lanes + 2 <= target.registers


class _Left:
    """A product's left input, as (batch, rows, sum)."""

    def __init__(
        self, a: Value, batch_rank: int, row_rank: int, columns: int, target: Target
    ) -> None:
        self._a, self._batch_rank, self._row_rank = a, batch_rank, row_rank
        rows, steps = slice(batch_rank, batch_rank + row_rank), strides_of(a)
        order = row_order(a.shape[rows], steps[rows])
        shape, strides = permuted(a.shape[rows], order), permuted(steps[rows], order)
        self.row_runs, (row_steps,) = coalesce(shape, [strides])
        self.sum_runs, _ = coalesce(a.shape[rows.stop :], [steps[rows.stop :]])
        self.rows, self.row_step = math.prod(self.row_runs), (1, *row_steps)[-1] * a.dtype.itemsize
        # As in a weight's gradient: each term is in another cache line, and each panel rereads it.
        self.wants_packing = (
            row_steps == (1,)
            and not is_symbolic(self.rows)
            and abs(hint_of(steps[-1])) > _WIDEST_UNPACKED_ROW
            and hint_of(math.prod(a.shape[rows.stop :])) > _FEW_ROWS
            and hint_of(columns) >= _MANY_COLUMNS
            and not target.follows_long_strides
        )

    def strips(self, height: int) -> tuple[Value, int]:
        """The input with each tile's terms side by side, if that pays; and its axes of rows."""
        if not self.wants_packing or self.rows % height:
            return self._a, self._row_rank
        shape, first = self._a.shape, self._batch_rank
        split = (*shape[:first], self.rows // height, height, *shape[first + self._row_rank :])
        packed = contiguous(move_axis(reshape(self._a, split), first + 1, -1))
        return move_axis(packed, -1, first + 1), 2


class _Right:
    """A product's right input, as (batch, sum, columns). If it is `known`, packing is free.

    Each column takes `cells` of the last axis.
    """

    def __init__(self, b: Value, batch_rank: int, known: bool, cells: int) -> None:
        self._b, self._batch_rank, self.known, self._cells = b, batch_rank, known, cells
        self.sections = b.shape[batch_rank - 1]
        self.depth, self.columns = hint_of(math.prod(b.shape[batch_rank:-1])), b.shape[-1] // cells
        self._steps = strides_of(b)[batch_rank:]

    def needs_packing(self, width: int, reads: int) -> bool:
        if self.known or is_symbolic(self.columns) or self.columns % width or self._steps[-1] != 1:
            return True
        near = all(abs(hint_of(step)) <= _WIDEST_UNPACKED_ROW for step in self._steps[-2:-1])
        return not (near or reads <= 2 or self.depth <= _FEW_ROWS)

    def panels(self, width: int, reads: int) -> Value:
        """(batch, panels, sum, width), in place if that reads well."""
        b, batch_rank, outer = self._b, self._batch_rank, self._b.shape[:-1]
        if is_symbolic(self.columns):
            return reshape(b, (*outer[:batch_rank], 1, *b.shape[batch_rank:]))
        full, tail = divmod(b.shape[-1], width := width * self._cells)

        def split(start: int, count: int, size: int) -> Value:
            part = narrow(b, b.ndim - 1, start, start + count * size)
            return move_axis(reshape(part, (*outer, count, size)), -2, batch_rank)

        if not self.needs_packing(width, reads):
            return split(0, full, width)
        shape = (*outer[:batch_rank], full + bool(tail), *outer[batch_rank:], width)
        parts, regions = [], []
        for first, count, size in ((0, full, width), (full, 1, tail)):
            if count and size:
                region = list(whole(shape))
                region[batch_rank], region[-1] = range(first, first + count), range(size)
                parts.append(split(first * width, count, size))
                regions.append(tuple(region))
        return Place(shape, tuple(regions))(*parts)


def _choose_tile(left: _Left, right: _Right, target: Target, dot: Dot) -> tuple[int, int]:
    """The rows and columns of the tile with the fewest estimated cycles."""
    columns = max(hint_of(right.columns), target.lanes * 4 * is_symbolic(right.columns))
    rows, row_runs, vectors = left.rows, left.row_runs, ceil_div(columns, target.lanes)
    # Each row of a tile is a separate stream of results, and memory prefers few long ones.
    stream = _CYCLES_PER_STREAM if 4 * hint_of(rows) * columns > target.cache_bytes else 0

    def cycles(width: int, reads: int, height: int, step: float) -> float:
        packs = not right.known and right.needs_packing(width * target.lanes, reads)
        panel = reads * (right.depth * step + height * stream)
        return ceil_div(vectors, width) * (panel + packs * right.depth * width * _PACKING_CYCLES)

    def with_fixed_rows(tile: tuple[int, int]) -> float:
        height, width = tile
        step = step_cycles(height, width, target) + (0 if evenly_spaced(row_runs, height) else 0.2)
        if left.row_step % _CACHE_PERIOD == 0 and height > _CACHE_WAYS:
            step *= 1.25
        if dot.result == INT32 and width * target.lanes % CACHE_LINE:
            step *= 1.15  # most such results are stored as bytes, and panels would share lines
        if left.wants_packing and rows % height:
            step *= 1.5
        return cycles(width, ceil_div(rows, height), height, step)

    def with_free_rows(tile: tuple[int, int]) -> float:
        """The tiles of a run share its rows evenly. Short runs count for more than their time."""
        (most, width), total = tile, 0.0
        for run in _LIKELY_ROWS if is_symbolic(row_runs[-1]) else row_runs[-1:]:
            tiles = ceil_div(run, most)
            steps = [step_cycles((run + n) // tiles, width, target) for n in range(tiles)]
            if run == 1 and joins_sections(right.sections, width * target.lanes, target):
                steps = [step_cycles(1, width * right.sections, target) / right.sections]
            reads = tiles * max(1, hint_of(math.prod(row_runs[:-1])))
            total += cycles(width, reads, most, sum(steps) / tiles) / math.sqrt(run)
        return total

    if is_symbolic(rows):
        height, width = min(
            tile_shapes(_MOST_ROW_POINTERS, vectors, target, dot), key=with_free_rows
        )
    else:
        shapes = tile_shapes(rows, vectors, target, dot)
        fitting = (s for s in shapes if s[0] <= _MOST_ROW_POINTERS or evenly_spaced(row_runs, s[0]))
        height, width = min(fitting, key=with_fixed_rows)
    return height, width * target.lanes
