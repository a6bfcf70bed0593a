"""The generator for matrix products and, over strided windows, for convolutions.

A unit of work is a block of rows times one panel of columns. Its tiles keep their sums in
registers, broadcasting scalars of the left input against vectors of the panel.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from nnrt.backends.cpu.dots import Dot
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, each_vector, panel_widths
from nnrt.backends.cpu.ir import Index, Type, Var, clamped, dot, unravel
from nnrt.backends.cpu.register_tile import (
    FLOATS,
    LINE,
    ParallelPrefetcher,
    Prefetcher,
    RegisterTile,
)
from nnrt.backends.cpu.row_tiles import FixedRows, FreeRows, RowCursor, Tile
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.backends.cpu.tiling import evenly_spaced, joins_sections, row_order
from nnrt.base.arrays import Shape, ceil_div
from nnrt.compiler.kernels import Access, EpilogueKernel
from nnrt.compiler.memory import coalesce, row_major, span
from nnrt.graph.sizes import hint_of, hints, is_surely_at_most, is_symbolic, larger, smaller
from nnrt.graph.views import permuted

_ENOUGH_UNITS = 32
_SHORT_LOOP, _SMALL_TILE = 4, 8  # a larger tile would spill what the unrolled steps share
_SHORT_SUM, _SHORT_EPILOGUE = 128, 8  # terms of each
_ROWS_BOUND_BY_LOADS = 2  # with so little arithmetic, only weights from afar are worth a prefetch
_MOST_STREAMS = 8
_FEW_BYTES = 2**13  # of weights, which are not worth a prefetch
_ACCURATE_PASS, _MANY_PASSES = 256, 32  # terms and passes that plain float32 sums can take

Operand = tuple[Shape, Access]


def emit_product(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    return ProductGenerator(code, kernel, target).emit()


def _in_steps(step: Dot, a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """With an index for each step of the sum. Strides count words of `a`, and elements of `b`."""
    if step == FLOATS:
        return a, b

    def counted(operand: Operand, unit: int, cells: int) -> Operand:
        shape, access = operand
        strides = (n * access.dtype.itemsize // unit for n in (*access.strides[:-1], cells))
        return (*shape[:-1], shape[-1] // cells), replace(access, strides=tuple(strides))

    cells = step.element_bytes // b[1].dtype.itemsize
    return counted(a, 4, step.group), counted(b, step.element_bytes, cells)


class TileWork(NamedTuple):
    batch: Sequence[Index]
    panel: Index
    sweep: Index  # the pass of the sum
    tile: Tile
    number: Index  # of the tile, within its block


class _Section(NamedTuple):
    panel: Var
    saved: Var  # where the sums of its tile wait for the next pass, or for the epilogue
    settings: Sequence[Var]


class ProductGenerator:
    needs_even_rows = False  # whether a tile must stay within one run of rows

    def __init__(self, code: KernelCode, kernel: EpilogueKernel, target: Target) -> None:
        op = kernel.op
        assert isinstance(op, TiledProduct)
        self.code, self.target, self.dot = code, target, op.dot
        (a_shape, self.a), (b_shape, self.b) = _in_steps(op.dot, *kernel.operands[:2])
        self.settings = [access for _, access in kernel.operands[2:]]
        batch, outer = op.batch_rank, op.batch_rank + op.row_rank
        self.batch_shape = a_shape[:batch]
        order = [
            batch + axis for axis in row_order(a_shape[batch:outer], self.a.strides[batch:outer])
        ]
        row_shape = permuted(a_shape, order)
        runs, (steps,) = coalesce(row_shape, [permuted(self.a.strides, order)])
        tiling = FreeRows if is_symbolic(runs) or self.needs_even_rows else FixedRows
        self.rows = tiling(code, runs, steps, op.tile_rows)
        self.sections, self.panels, *_, self.width = b_shape[batch:]
        self.columns, self.height, self.packs = op.columns, op.tile_rows, bool(op.cut)
        if self.packs:
            self.panels, self.width = ceil_div(op.columns, op.cut), op.cut
        self.is_free = is_symbolic((a_shape, b_shape))

        # The epilogue sees (batch, runs of rows, columns).
        old = [access.strides for access in kernel.epilogue.accesses()]
        self.out_runs, new = coalesce(row_shape, [permuted(s, order) for s in old])
        change = {s: (*s[:batch], *rows, s[-1]) for s, rows in zip(old, new, strict=True)}
        self.epilogue = kernel.epilogue.restrided(change.__getitem__)

        rights = (x.strides[batch + 2 : -1] for x in (self.b, *self.settings))
        sums = coalesce(a_shape[outer:], [self.a.strides[outer:], *rights])
        self.sum_shape = sums[0] or (1,)
        self.a_steps, self.b_steps, *self.setting_steps = (steps or (0,) for steps in sums[1])
        self.depth = math.prod(self.sum_shape)
        self._cursor: RowCursor | None = None  # the next row to finish, if rows are free
        self._choose_passes()
        self._choose_blocks(a_shape)
        is_short = hint_of(self.depth) <= _SHORT_SUM and len(self.epilogue.terms) <= _SHORT_EPILOGUE
        is_regular = not is_symbolic(self.columns) and self.passes == self.sections == 1
        self.stays_in_registers = is_short and is_regular
        packed = self.b.strides[batch + 2 :] == row_major(b_shape[batch + 2 :]) and not self.packs
        nbytes = op.dot.element_bytes * hint_of(math.prod(b_shape))
        has_rows = not is_surely_at_most(self.rows.total, _ROWS_BOUND_BY_LOADS)
        self.comes_from_afar = nbytes > 2 * target.cache_bytes
        # The other layers push even a small one's weights out of the cache between two calls.
        is_large = nbytes > _FEW_BYTES if has_rows else self.comes_from_afar
        # A loop's weights stay in the cache, while its other inputs come from other cores.
        self.recurs = op.recurs and has_rows
        self.streams_panels = packed and (self.comes_from_afar if self.recurs else is_large)
        is_strided = hint_of(self.b_steps[-1]) > self.width and not self.packs
        self.skips_rows = is_strided and nbytes > target.cache_bytes

    @property
    def _budget(self) -> int:
        """The floats of each input that are to stay in the second-level cache."""
        return self.target.cache_bytes // 4 // 4

    def _choose_passes(self) -> None:
        """Cut the sum, so that a pass over one panel stays in the cache."""
        longest = self._budget // 2 // (self.width * ceil_div(self.dot.element_bytes, 4))
        is_long = is_symbolic(self.depth) or self.depth > _MANY_PASSES * _ACCURATE_PASS
        self.compensates = is_long and self.dot.result.kind == "f"
        longest = min(longest, _ACCURATE_PASS) if self.compensates else longest
        self.outer_rank = 1  # the leading sum axes, which passes divide
        while hint_of(inner := math.prod(self.sum_shape[self.outer_rank :])) > longest or (
            self.packs and is_symbolic(inner)  # the scratch space must hold a pass
        ):
            self.outer_rank += 1
        self.outer_count, self.inner_count = math.prod(self.sum_shape[: self.outer_rank]), inner
        if is_symbolic(self.depth):
            self.pass_length = larger(1, longest // larger(1, inner))
        else:
            self.pass_length = ceil_div(self.outer_count, ceil_div(self.depth, longest))
        self.passes = larger(1, ceil_div(self.outer_count, self.pass_length))

    def _choose_blocks(self, a_shape: Shape) -> None:
        """Cut the rows into blocks that stay in the cache, and are enough for the threads."""
        budget, tiles = self._budget, self.rows.tiles
        depth = max(1, hint_of(self.depth)) * self.dot.words
        # Windows overlap, so a row brings in fewer new floats than it reads.
        batches, rows, panels, columns = (
            max(1, hint_of(size))
            for size in (math.prod(self.batch_shape), self.rows.total, self.panels, self.columns)
        )
        per_row = span(hints(a_shape), hints(self.a.strides)) / (batches * rows) + 1
        most = max(int(budget / (self.height * min(depth, max(1, per_row)))), 8)
        if self.passes != 1:
            partial_sums = self.sections * self.height * self.width  # of each tile
            most = min(most, budget // 4 // partial_sums)
        blocks = ceil_div(tiles, most)
        enough = ceil_div(_ENOUGH_UNITS, batches * panels) if depth * columns <= budget else 0
        if is_symbolic(tiles):
            blocks = larger(blocks + blocks % 2 * (panels % 2) * (panels < _ENOUGH_UNITS), enough)
        elif blocks * batches * panels < _ENOUGH_UNITS and enough:
            blocks = enough
        elif blocks * batches * panels % 2:
            blocks += 1
        self.blocks = smaller(blocks, tiles)

    def emit(self) -> Work:
        code, tile_size = self.code, self.height * self.width
        grid = (*self.batch_shape, self.blocks, self.panels)
        with code.loop(code.begin, code.end) as unit:
            *batch, block, panel = unravel(unit, grid)
            a = code.offset(code.pointers[self.a.slot], dot(batch, self.a.strides[: len(batch)]))
            first, last = (n * self.rows.tiles // self.blocks for n in (block, block + 1))
            with code.loop(0, self.passes) as sweep:
                packed = self._pack(batch, panel, sweep) if self.packs else None
                if isinstance(self.rows, FreeRows):
                    self._cursor = RowCursor(code, self.out_runs, self.rows.tile(first).top)
                with code.loop(first, last) as number:
                    place = (number - first) * self.sections if self.passes != 1 else 0
                    saved = code.offset(code.scratch, place * tile_size)
                    work = TileWork(batch, panel, sweep, self.rows.tile(number), number - first)
                    self._run_tile(work, a, packed, saved)
        tiles = math.prod(grid[:-2]) * self.rows.tiles * self.sections * self.panels
        return Work(
            math.prod(grid),
            tiles * (self.depth * self.dot.words + 8) * tile_size // self.target.lanes // 2,
        )

    def _run_tile(self, work: TileWork, a: Var, packed: Var | None, saved: Var) -> None:
        code, (batch, panel, sweep, tile, _) = self.code, work
        if self.passes == 1:
            self._prefetch_epilogue(work)

        def section(number: Index) -> _Section:
            def corner(x: Access, element: str = "float") -> Var:
                start = dot([*batch, number, panel], x.strides[: len(batch) + 2])
                return code.offset(code.pointers[x.slot], start, element)

            own = code.offset(saved, number * (self.height * self.width))
            b = packed or corner(self.b, self.dot.element)
            return _Section(b, own, list(map(corner, self.settings)))

        def run(rows: Sequence[Var], sections: Sequence[_Section]) -> None:
            for sums, (_, own, _) in zip(
                self._multiply(rows, sections, work), sections, strict=True
            ):
                if not self.stays_in_registers or len(rows) < self.height:
                    sums.store(own, self.width)
                elif self._cursor:
                    self._finish_free_rows(self._cursor, work, sums)
                else:
                    self._finish_in_registers(batch, tile.start, tile.top, panel, sums)

        joins = tile.place and joins_sections(self.sections, self.width, self.target)
        for rows in self.rows.pointers(a, tile):
            if self.recurs and self.a_steps == (1,):
                with code.loop(0, self.depth // LINE) as line:
                    for row in rows:
                        code.prefetch(code.offset(row, line * LINE))
            if joins and len(rows) == 1:
                run(rows, list(map(section, range(self.sections))))
            else:
                with code.loop(0, self.sections) as number:
                    run(rows, [section(number)])
        if not self.stays_in_registers or self._cursor:
            is_short = tile.stop - tile.top < self.height
            with code.when(
                is_short if self.stays_in_registers else code.index(sweep).equals(self.passes - 1)
            ):
                self._finish(work, code.offset(saved, tile.top * -self.width))

    def _pass(self, sweep: Index) -> tuple[Index, Index]:
        begin = sweep * self.pass_length
        if self.passes == 1:
            return begin, self.outer_count
        return begin, self.code.index(begin + self.pass_length).at_most(self.outer_count)

    @contextmanager
    def _terms(self, begin: Index, end: Index, unrolled: bool = False) -> Iterator[list[Index]]:
        """Loop over a pass of the sum, but for its last axis if that is `unrolled`."""
        outer, inner = self.sum_shape[: self.outer_rank], self.sum_shape[self.outer_rank :]
        with ExitStack() as loops:
            index = unravel(loops.enter_context(self.code.loop(begin, end)), outer)
            index += (
                loops.enter_context(self.code.loop(0, n)) for n in inner[: len(inner) - unrolled]
            )
            yield index

    def _pack(self, batch: Sequence[Index], panel: Index, sweep: Index) -> Var:
        """Copy a pass of one panel to the scratch space. Returns where its first pass would be."""
        code, lanes, step = self.code, self.target.lanes, self.b.strides[-1]
        (begin, end), vector = self._pass(sweep), Type("float", lanes)
        corner = dot([*batch, panel * self.width], [*self.b.strides[: len(batch)], step])
        origin = code.offset(code.scratch, self._budget - begin * (self.inner_count * self.width))
        columns = self._columns_in(panel)
        with code.loop(0, (columns + (lanes - 1)) // lanes) as number:
            start, rest = number * lanes, begin
            count = (columns - start).at_most(lanes)
            source = code.offset(code.pointers[self.b.slot], corner + start * step)
            target = code.offset(origin, start)
            if self.b_steps == (1,):  # whole squares are transposed in registers
                places = [code.offset(source, n * step) for n in clamped(count, lanes)]
                with code.loop(0, squares := (end - begin) // lanes) as square:
                    term = begin + square * lanes
                    rows = [code.load(vector, code.offset(place, term)) for place in places]
                    for i, column in enumerate(code.transposed(rows, lanes)):
                        code.store(column, code.offset(target, (term + i) * self.width))
                rest = begin + squares * lanes
            if rest != end:
                with self._terms(rest, end) as index:
                    address = code.offset(source, dot(index, self.b_steps))
                    cells = code.load_strided(vector, address, step, count)
                    code.store(cells, code.offset(target, dot(index, self._packed_steps)))
        return origin

    @property
    def _packed_steps(self) -> Shape:
        return row_major((*self.sum_shape, self.width))[:-1]

    def _columns_in(self, panel: Index) -> Var:
        return self.code.index(self.columns - panel * self.width).at_most(self.width)

    def _multiply(
        self, rows: Sequence[Var], sections: Sequence[_Section], work: TileWork
    ) -> list[RegisterTile]:
        """The saved tile of each section, plus one pass of the sum."""
        code, (begin, end) = self.code, self._pass(work.sweep)
        tiles = [RegisterTile(code, len(rows), self.width, self.target, self.dot) for _ in sections]
        if self.compensates:
            with code.when(code.index(work.sweep).equals(0)):
                for tile, section in zip(tiles, sections, strict=True):
                    for start in (0, self._budget // 2):
                        tile.store(code.offset(section.saved, start), self.width)
        is_streaming = self.streams_panels and len(sections) == 1
        ahead = self._prefetcher(sections[0].panel, end, work, len(rows)) if is_streaming else None
        inner = self.sum_shape[self.outer_rank :]
        small = self.height * self.width <= _SMALL_TILE * self.target.lanes
        unrolled = small and bool(inner) and not self.is_free and inner[-1] <= _SHORT_LOOP
        b_steps, b_step = (
            (self._packed_steps, 1) if self.packs else (self.b_steps, self.b.strides[-1])
        )
        with self._terms(begin, end, unrolled) as index:
            for position in [[*index, k] for k in range(inner[-1])] if unrolled else [index]:
                along = dot(position, self.a_steps)
                for tile, section in zip(tiles, sections, strict=True):
                    panel_row = code.offset(section.panel, dot(position, b_steps), self.dot.element)
                    pairs = zip(section.settings, self.setting_steps, strict=True)
                    settings = [code.offset(x, dot(position, steps)) for x, steps in pairs]
                    terms = [code.offset(row, along) for row in rows]
                    tile.add_product(terms, panel_row, b_step, settings)
                if ahead:
                    ahead.step()
                elif self.skips_rows:  # the next panel is the next few floats of each
                    for start in range(self.width, 2 * self.width, LINE):
                        code.prefetch(code.offset(panel_row, start))
        # Each pass starts from zero: a sum that has grown large would round its terms coarsely.
        for tile, section in zip(tiles, sections, strict=True):
            if self.compensates:
                tile.add_compensated(section.saved, self.width, self._budget // 2)
            elif self.passes != 1:
                with code.when(code.index(work.sweep) > 0):
                    tile.add(section.saved, self.width)
        return tiles

    def _prefetcher(
        self, panel: Var, end: Index, work: TileWork, height: int
    ) -> Prefetcher | ParallelPrefetcher:
        """For this tile's share of the pass after the one that ends at `end`."""
        floats = self.width * self.dot.element_bytes // 4  # in a row of the panel
        share = ceil_div(floats, self.rows.tiles // larger(1, self.blocks))
        start = (end * floats + work.number * (self.pass_length * share)) * self.inner_count
        first = self.code.offset(panel, start)
        if height > _ROWS_BOUND_BY_LOADS and not is_symbolic(share):
            return Prefetcher(first, share)
        is_waiting = height <= _ROWS_BOUND_BY_LOADS and self.comes_from_afar
        streams = _MOST_STREAMS if is_waiting else max(2, floats // LINE)
        steps = smaller(self.pass_length, self.outer_count) * self.inner_count
        return ParallelPrefetcher(first, share, steps, streams)

    def _block(self, batch: Sequence[Index], row: Index, panel: Index) -> Block:
        corner = [*batch, *unravel(row, self.out_runs), panel * self.width]
        return Block(self.code, corner, len(corner) - 1)

    def _each_row(
        self, work: TileWork, cursor: RowCursor | None
    ) -> Iterator[tuple[Index, list[Index]]]:
        """Loop over the rows that a tile finishes, each with its corner in the epilogue."""
        with self.code.loop(work.tile.start, work.tile.stop) as row:
            place = cursor.take() if cursor else unravel(row, self.out_runs)
            yield row, [*work.batch, *place, work.panel * self.width]

    def _prefetch_epilogue(self, work: TileWork) -> None:
        """What the epilogue reads and writes arrives while the tile is summed."""
        accesses = self.epilogue.accesses()
        streams = [x for x in accesses if x.strides[-1] == 1 and set(x.strides[:-1]) - {0}]
        nbytes = 4 * hint_of(self.rows.total * self.columns) * len(streams)
        if self.recurs or nbytes > self.target.cache_bytes // 2:
            for _, corner in self._each_row(work, self._cursor and self._cursor.copy()):
                block = Block(self.code, corner, len(corner) - 1)
                for access in streams:
                    for start in range(0, self.width, LINE):
                        address = block.address(access, (0,) * len(access.strides), start)
                        self.code.prefetch(address)

    def _finish(self, work: TileWork, sums: Var) -> None:
        code, lanes = self.code, self.target.lanes

        def results(row: Index, column: Index = 0) -> list[Var]:
            starts = (section * self.height + row for section in range(self.sections))
            return [code.offset(sums, start * self.width + column) for start in starts]

        if not self.is_free:
            for columns in panel_widths(code, work.panel, self.columns, self.width):
                for row, corner in self._each_row(work, self._cursor):
                    block = Block(code, corner, len(corner) - 1)
                    block.run_along(self.epilogue, results(row), columns, lanes)
            return
        # A loop over the vectors is much less code, which such a kernel has more of elsewhere.
        present = self.width if self.columns % self.width == 0 else self._columns_in(work.panel)
        for row, (*outer, left) in self._each_row(work, self._cursor):
            for start, count in each_vector(code, present, lanes, self.columns % lanes == 0):
                block = Block(code, [*outer, left + start], len(outer), count=count)
                block.run_along(self.epilogue, results(row, start), lanes, lanes)

    def _finish_in_registers(
        self, batch: Sequence[Index], start: Index, top: Var, panel: Index, sums: RegisterTile
    ) -> None:
        """As `_finish`, in far more code. After a short sum, the trip through memory would tell."""
        code, even = self.code, evenly_spaced(self.out_runs, self.height)
        for columns in panel_widths(code, panel, self.columns, self.width):
            for row in range(self.height):
                may_repeat = row < -self.rows.total % self.height
                with code.when(top + (row + 1) > start) if may_repeat else nullcontext():
                    block = self._block(batch, top if even else top + row, panel)
                    for column, vector in sums.row(row, columns):
                        shift = (*(0 for _ in block.corner), row * even, column)
                        piece = Piece(shift[-len(block.corner) :], vector.type.lanes)
                        block.run(self.epilogue, piece, [vector])

    def _finish_free_rows(self, cursor: RowCursor, work: TileWork, sums: RegisterTile) -> None:
        """As `_finish_in_registers`, for a tile of the full height."""
        for columns in panel_widths(self.code, work.panel, self.columns, self.width):
            for row in range(self.height):
                corner = [*work.batch, *cursor.take(), work.panel * self.width]
                block = Block(self.code, corner, len(corner) - 1)
                for column, vector in sums.row(row, columns):
                    shift = (*(0 for _ in corner[1:]), column)
                    block.run(self.epilogue, Piece(shift, vector.type.lanes), [vector])
