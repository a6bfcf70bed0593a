"""The generator for matrix products and, over strided windows, for convolutions.

A unit of work is a block of rows times one panel of columns. Its tiles keep their sums in
registers, broadcasting scalars of the left input against vectors of the panel.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, panel_widths
from nnrt.backends.cpu.ir import Index, Var, dot, unravel
from nnrt.backends.cpu.register_tile import LINE, Prefetcher, RegisterTile
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiling import TiledProduct, evenly_spaced
from nnrt.base.arrays import Shape, ceil_div
from nnrt.compiler.kernels import EpilogueKernel
from nnrt.compiler.memory import coalesce, row_major, span

_ENOUGH_UNITS = 32
_SHORT_LOOP, _SMALL_TILE = 4, 8  # a larger tile would spill what the unrolled steps share
_SHORT_SUM, _SHORT_EPILOGUE = 128, 8  # terms of each
_ROWS_BOUND_BY_LOADS = 2  # with so little arithmetic, a prefetch only doubles the loads


def emit_product(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    return _ProductGenerator(code, kernel, target).emit()


class _ProductGenerator:
    def __init__(self, code: KernelCode, kernel: EpilogueKernel, target: Target) -> None:
        op = kernel.op
        assert isinstance(op, TiledProduct)
        self.code, self.target = code, target
        (a_shape, self.a), (b_shape, self.b) = kernel.operands
        batch, outer = op.batch_rank, op.batch_rank + op.row_rank
        self.batch_shape, self.rows = a_shape[:batch], math.prod(a_shape[batch:outer])
        self.row_runs, (self.row_steps,) = coalesce(
            a_shape[batch:outer], [self.a.strides[batch:outer]]
        )
        self.sections, self.panels, *_, self.width = b_shape[batch:]
        self.columns = op.columns
        self.height, self.tiles = op.tile_rows, ceil_div(self.rows, op.tile_rows)

        # The epilogue sees (batch, runs of rows, columns).
        old = [access.strides for access in kernel.epilogue.accesses()]
        self.out_runs, new = coalesce(a_shape[batch:outer], [s[batch:outer] for s in old])
        change = {s: (*s[:batch], *rows, s[-1]) for s, rows in zip(old, new, strict=True)}
        self.epilogue = kernel.epilogue.restrided(change.__getitem__)

        sums = coalesce(a_shape[outer:], [self.a.strides[outer:], self.b.strides[batch + 2 : -1]])
        self.sum_shape = sums[0] or (1,)
        self.a_steps, self.b_steps = (steps or (0,) for steps in sums[1])
        self.depth = math.prod(self.sum_shape)
        self._choose_blocks(a_shape)
        is_short = self.depth <= _SHORT_SUM and len(self.epilogue.terms) <= _SHORT_EPILOGUE
        self.stays_in_registers = is_short and self.passes == self.sections == 1
        packed = self.b.strides[batch + 1 :] == row_major(b_shape[batch + 1 :])
        is_large = 4 * math.prod(b_shape) > target.cache_bytes // 4
        self.streams_panels = packed and is_large and self.rows > _ROWS_BOUND_BY_LOADS
        is_past_cache = 4 * math.prod(b_shape) > target.cache_bytes
        self.skips_rows = self.b_steps[-1] > self.width and is_past_cache

    def _choose_blocks(self, a_shape: Shape) -> None:
        """Cut the sum into passes and the rows into blocks, so that both inputs stay in L2."""
        budget = self.target.cache_bytes // 4 // 4  # floats for each input
        longest = budget // 2 // self.width
        self.outer_rank = 1  # the leading sum axes, which passes divide
        while math.prod(self.sum_shape[self.outer_rank :]) > longest:
            self.outer_rank += 1
        self.outer_count = math.prod(self.sum_shape[: self.outer_rank])
        self.inner_count = self.depth // self.outer_count
        self.pass_length = ceil_div(self.outer_count, ceil_div(self.depth, longest))
        self.passes = ceil_div(self.outer_count, self.pass_length)

        # Windows overlap, so a row brings in fewer new floats than it reads.
        batches = math.prod(self.batch_shape)
        per_row = span(a_shape, self.a.strides) / (batches * self.rows) + 1
        per_tile = self.height * min(self.depth, per_row)
        most = max(int(budget / per_tile), 8)
        if self.passes > 1:
            partial_sums = self.sections * self.height * self.width  # of each tile
            most = min(most, budget // 4 // partial_sums)
        blocks = ceil_div(self.tiles, most)
        if blocks * batches * self.panels < _ENOUGH_UNITS and self.depth * self.columns <= budget:
            blocks = ceil_div(_ENOUGH_UNITS, batches * self.panels)
        elif blocks * batches * self.panels % 2:
            blocks += 1
        self.blocks = min(blocks, self.tiles)

    def emit(self) -> Work:
        code, tile_size = self.code, self.height * self.width
        grid = (*self.batch_shape, self.blocks, self.panels)
        with code.loop(code.begin, code.end) as unit:
            *batch, block, panel = unravel(unit, grid)
            a = code.offset(code.pointers[self.a.slot], dot(batch, self.a.strides[: len(batch)]))
            first, last = (n * self.tiles // self.blocks for n in (block, block + 1))
            with code.loop(0, self.passes) as sweep, code.loop(first, last) as tile:
                place = (tile - first) * self.sections if self.passes > 1 else 0
                saved = code.offset(code.scratch, place * tile_size)
                # The last tile moves back to stay inside, and skips the rows that it repeats.
                top = code.index(tile * self.height).at_most(self.rows - self.height)
                rows = (tile * self.height, top + self.height)
                if self.passes == 1:
                    self._prefetch_epilogue(batch, rows, panel)
                with code.loop(0, self.sections) as section:
                    b_start = dot([*batch, section, panel], self.b.strides[: len(batch) + 2])
                    b = code.offset(code.pointers[self.b.slot], b_start)
                    own = code.offset(saved, section * tile_size)
                    sums = self._multiply(self._row_pointers(a, top), b, sweep, own, tile - first)
                    if self.stays_in_registers:
                        self._finish_in_registers(batch, tile * self.height, top, panel, sums)
                    else:
                        sums.store(own, self.width)
                if not self.stays_in_registers:
                    with code.when(code.index(sweep).equals(self.passes - 1)):
                        self._finish(batch, rows, panel, code.offset(saved, top * -self.width))
        tiles = math.prod(grid[:-2]) * self.tiles * self.sections * self.panels
        products = tiles * tile_size * (self.depth + 8)
        return Work(math.prod(grid), products / self.target.lanes / 2)

    def _row_pointers(self, a: Var, top: Var) -> list[Var]:
        def pointer(row: Index) -> Var:
            return self.code.offset(a, dot(unravel(row, self.row_runs), self.row_steps))

        if self.row_runs and evenly_spaced(self.row_runs, self.height):
            first = pointer(top)
            return [self.code.offset(first, i * self.row_steps[-1]) for i in range(self.height)]
        return [pointer(top + i) for i in range(self.height)]

    def _multiply(
        self, rows: Sequence[Var], b: Var, sweep: Index, saved: Var, number: Index
    ) -> RegisterTile:
        """The tile at `saved`, which has this `number` in its block, plus one pass of the sum."""
        code, tile = self.code, RegisterTile(self.code, self.height, self.width, self.target)
        begin = sweep * self.pass_length
        end: Index = self.outer_count
        if self.passes > 1:
            end = code.index(begin + self.pass_length).at_most(end)
            with code.when(code.index(sweep) > 0):
                tile.load(saved, self.width)
        ahead = None
        if self.streams_panels:
            share = ceil_div(self.width, self.tiles // self.blocks)
            start = (end * self.width + number * (self.pass_length * share)) * self.inner_count
            ahead = Prefetcher(code.offset(b, start), share)

        outer, inner = self.sum_shape[: self.outer_rank], self.sum_shape[self.outer_rank :]
        small = self.height * self.width <= _SMALL_TILE * self.target.lanes
        unrolled = small and bool(inner) and inner[-1] <= _SHORT_LOOP
        with ExitStack() as loops:
            index = unravel(loops.enter_context(code.loop(begin, end)), outer)
            index += (loops.enter_context(code.loop(0, n)) for n in inner[: len(inner) - unrolled])
            for position in [[*index, k] for k in range(inner[-1])] if unrolled else [index]:
                along = dot(position, self.a_steps)
                panel_row = code.offset(b, dot(position, self.b_steps))
                tile.add_product(
                    [code.offset(row, along) for row in rows], panel_row, self.b.strides[-1]
                )
                if ahead:
                    ahead.step()
                elif self.skips_rows:  # the next panel is the next few floats of each
                    for start in range(self.width, 2 * self.width, LINE):
                        code.prefetch(code.offset(panel_row, start))
        return tile

    def _block(self, batch: Sequence[Index], row: Index, panel: Index) -> Block:
        corner = [*batch, *unravel(row, self.out_runs), panel * self.width]
        return Block(self.code, corner, len(corner) - 1)

    def _prefetch_epilogue(
        self, batch: Sequence[Index], rows: tuple[Index, Index], panel: Index
    ) -> None:
        """What the epilogue reads and writes arrives while the tile is summed."""
        streams = [
            x for x in self.epilogue.accesses() if x.strides[-1] == 1 and any(x.strides[:-1])
        ]
        if 4 * self.rows * self.columns * len(streams) > self.target.cache_bytes // 2:
            with self.code.loop(*rows) as row:
                block = self._block(batch, row, panel)
                for access in streams:
                    for start in range(0, self.width, LINE):
                        address = block.address(access, (0,) * len(access.strides), start)
                        self.code.prefetch(address)

    def _finish(
        self, batch: Sequence[Index], rows: tuple[Index, Index], panel: Index, sums: Var
    ) -> None:
        for columns in panel_widths(self.code, panel, self.columns, self.width):
            with self.code.loop(*rows) as row:
                starts = (section * self.height + row for section in range(self.sections))
                results = [self.code.offset(sums, start * self.width) for start in starts]
                self._block(batch, row, panel).run_along(
                    self.epilogue, results, columns, self.target.lanes
                )

    def _finish_in_registers(
        self, batch: Sequence[Index], start: Index, top: Var, panel: Index, sums: RegisterTile
    ) -> None:
        """As `_finish`, in far more code. After a short sum, the trip through memory would tell."""
        code, even = self.code, evenly_spaced(self.out_runs, self.height)
        for columns in panel_widths(code, panel, self.columns, self.width):
            for row in range(self.height):
                may_repeat = row < -self.rows % self.height
                with code.when(top + (row + 1) > start) if may_repeat else nullcontext():
                    block = self._block(batch, top if even else top + row, panel)
                    for column, vector in sums.row(row, columns):
                        shift = (*(0 for _ in block.corner), row * even, column)
                        piece = Piece(shift[-len(block.corner) :], vector.type.lanes)
                        block.run(self.epilogue, piece, [vector])
