"""What the attention kernels do with a block of queries of one head.

Vectors run along the queries, so keys and values are read in place, a number at a time, and a
softmax needs no sum across lanes. The keys come in chunks, and only one chunk's scores are kept.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from nnrt.backends.cpu.attention.primitives import Scoring
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, panel_widths
from nnrt.backends.cpu.ir import Index, Type, Var, clamped, dot
from nnrt.backends.cpu.register_tile import LINE, RegisterTile
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.backends.cpu.vector_math import LEAST_EXPONENT, exp_up_to_one
from nnrt.base.arrays import Shape, ceil_div, round_up
from nnrt.base.errors import ensure
from nnrt.compiler.kernels import Access, EpilogueKernel, Expression, Incoming, Term
from nnrt.graph.sizes import is_symbolic, larger

CHUNK = 64  # keys
MOST_VECTORS = 3
_HUGE_SCORE = 1e30  # a mask that hides even this hides any real score
_LOWEST = float(np.finfo(np.float32).min)  # starting from -inf, a masked chunk would give NaN


def _stretched(shape: Shape, access: Access) -> Access:
    pairs = zip(shape, access.strides, strict=True)
    return replace(access, strides=tuple(0 if size == 1 else step for size, step in pairs))


class QueryBlocks:
    """A head's blocks share its vectors of queries evenly. Masks follow the `plain` inputs.

    Its *sheets* in the scratch space have rows of `pitch` floats, with a lane for each query.
    """

    def __init__(
        self, code: KernelCode, kernel: EpilogueKernel, target: Target, plain: int
    ) -> None:
        assert isinstance(kernel.op, Scoring)
        self.code, self.kernel, self.target, self.lanes = code, kernel, target, target.lanes
        accesses = [_stretched(*operand) for operand in kernel.operands]
        (self.q, self.k, *self.others), self._masks = accesses[:plain], accesses[plain:]
        (*self.heads, self.queries, self.depth), self.keys = (
            kernel.operands[0][0],
            kernel.operands[1][0][-2],
        )
        self.scoring = self.with_masks(kernel.op.scoring)
        self.height, self.vector = target.registers // 4, Type("float", self.lanes)
        self.all_vectors = vectors = ceil_div(self.queries, self.lanes)
        self.blocks = blocks = ceil_div(vectors, MOST_VECTORS)
        counts = (
            range(1, MOST_VECTORS + 1)
            if is_symbolic(vectors)
            else {vectors // blocks, ceil_div(vectors, blocks)}
        )
        self._counts, self.pitch, self._used = sorted(counts), max(counts) * self.lanes, 0
        self.turned, self.scores = self.sheet(self.depth), self.sheet(CHUNK)
        self.most, self.total, self.decay = (self.sheet(1) for _ in range(3))

    def with_masks(self, formula: Sequence[Term]) -> Expression:
        terms = (
            self._masks[x.index - 1] if isinstance(x, Incoming) and x.index else x for x in formula
        )
        return Expression(tuple(terms))

    def room(self, floats: int) -> Var:
        start, self._used = self._used, self._used + round_up(floats, LINE)
        ensure(4 * self._used <= SCRATCH_BYTES)
        return self.code.offset(self.code.scratch, start)

    def sheet(self, rows: int) -> Var:
        return self.room(self.padded(rows) * self.pitch if rows > 1 else self.pitch)

    def padded(self, rows: int) -> int:
        return round_up(rows, max(self.lanes, self.height))

    def at(self, sheet: Var, row: Index, column: Index = 0) -> Var:
        return self.code.offset(sheet, row * self.pitch + column)

    def load(self, sheet: Var, row: Index, column: Index) -> Var:
        return self.code.load(self.vector, self.at(sheet, row, column))

    def row_of(self, x: Access, row: Index) -> Var:
        return self.code.offset(self.code.pointers[x.slot], dot([*self.batch, row], x.strides[:-1]))

    def enter(self, batch: Sequence[Index], block: Index) -> None:
        first, last = (
            self.code.index(n * self.all_vectors // larger(1, self.blocks))
            for n in (block, block + 1)
        )
        self.batch, self.first, self.vectors = batch, first, last - first
        self.turn(self.q, self.depth, self.turned)

    def each_vector(self) -> Iterator[tuple[Index, Var, Var]]:
        """Its place in a row of a sheet, its first query, and how many it has."""
        with self.code.loop(0, self.vectors) as number:
            query = (self.first + number) * self.lanes
            yield number * self.lanes, query, (self.queries - query).at_most(self.lanes)

    def each_chunk(self, begin: Index, end: Index) -> Iterator[tuple[Var, Var]]:
        """Its first key and their count. The masks may leave a whole chunk out."""
        code, may_hide = self.code, any(x.strides[-1] != 0 for x in self.scoring.loads())
        with code.loop(0, (end - begin + (CHUNK - 1)) // CHUNK) as chunk:
            start = code.index(begin + chunk * CHUNK)
            count = (end - start).at_most(CHUNK)
            with code.when(self._sees_any(start, count)) if may_hide else nullcontext():
                yield start, count

    def _each_tile(self) -> Iterator[int]:
        """The body of a loop over this is printed for each width that a block may have."""
        for count in self._counts:
            with (
                self.code.when(self.vectors.equals(count))
                if len(self._counts) > 1
                else nullcontext()
            ):
                yield count * self.lanes

    def turn(self, x: Access, width: int, sheet: Var) -> None:
        """Transpose the block's rows of `x`. Lanes past the last query repeat it."""
        code, lanes = self.code, self.lanes
        for column, query, count in self.each_vector():
            places = [self.row_of(x, query + n) for n in clamped(count, lanes)]
            with code.loop(0, ceil_div(width, lanes)) as square:
                for side in panel_widths(code, square, width, lanes):
                    kind, term = Type("float", side), square * lanes
                    rows = [code.load(kind, code.offset(place, term)) for place in places]
                    columns = code.transposed(rows, side) if side > 1 else [code.pack(rows)]
                    for i, vector in enumerate(columns):
                        code.store(vector, self.at(sheet, term + i, column))

    def fill(self, sheet: Var, rows: int, number: float) -> None:
        with self.code.loop(0, rows * self.pitch // self.lanes) as place:
            self.code.store(
                self.code.literal(self.vector, number), self.code.offset(sheet, place * self.lanes)
            )

    def start_softmax(self) -> None:
        self.fill(self.most, 1, _LOWEST)
        self.fill(self.total, 1, 0)

    def masked(self, formula: Expression, x: Var, query: Var, present: Var, key: Index) -> Var:
        corner, is_whole = [*self.batch, query, key], self.queries % self.lanes == 0
        block = Block(self.code, corner, len(self.batch), count=None if is_whole else present)
        return block.run(formula, Piece((0,) * len(corner), self.lanes), [x])[-1]

    def _sees_any(self, start: Var, count: Var) -> Var:
        """False if the masks leave these keys no weight, as those of the future have none."""
        code, lanes = self.code, self.lanes
        sees = code.cell(code.literal(Type("i1"), 0))
        for column, query, present in self.each_vector():
            most, key = self.load(self.most, 0, column), code.cell(start)
            with code.forever() as leave:
                leave.when(sees.get() | key.get().equals(start + count))
                low, high = (
                    self.masked(self.scoring, most.like(n), query, present, key.get()) - most
                    < LEAST_EXPONENT
                    for n in (-_HUGE_SCORE, _HUGE_SCORE)
                )
                seen = code.first_lanes(present, lanes) & ((low & high) ^ 1)
                sees.set(seen.seen_as(f"i{lanes}").equals(0) ^ 1)
                key.set(key.get() + 1)
        return sees.get()

    def score(
        self,
        x: Access,
        chunk: tuple[Var, Var],
        turned: Var,
        into: Var,
        later: Sequence[tuple[Access, int]] = (),
    ) -> None:
        """A chunk's rows of `x` times a sheet. Those of `later` inputs are fetched meanwhile."""
        code, height, (start, count) = self.code, self.height, chunk
        for width in self._each_tile():
            with code.loop(0, (count + (height - 1)) // height) as part:
                top = code.index(part * height)
                keys = [start + top + n for n in clamped(count - top, height)]
                rows = [self.row_of(x, key) for key in keys]
                # The rows of one head lie too far apart for the processor to foresee.
                with code.loop(0, height) as n:
                    for each, length in [(x, self.depth), *later]:
                        row = self.row_of(each, start + top + n + height * (each is x))
                        for line in range(0, length, LINE) if each.strides[-1] == 1 else ():
                            code.prefetch(code.offset(row, line))
                tile = RegisterTile(code, height, width, self.target)
                with code.loop(0, self.depth) as term:
                    tile.add_product(
                        [code.offset(row, term * x.strides[-1]) for row in rows],
                        self.at(turned, term),
                    )
                tile.store(self.at(into, top), self.pitch)

    def soften(self, start: Var, count: Var) -> None:
        """Turn the scores into weights, relative to the greatest so far."""
        code = self.code
        for column, query, present in self.each_vector():
            before = self.load(self.most, 0, column)
            most, total = code.cell(before), code.cell(before.like(0))
            with code.loop(0, count) as key:
                score = self.masked(
                    self.scoring, self.load(self.scores, key, column), query, present, start + key
                )
                if len(self.scoring.terms) > 1:
                    code.store(score, self.at(self.scores, key, column))
                most.set(score.at_least(most.get()))
            with code.loop(0, count) as key:
                weight = exp_up_to_one(self.load(self.scores, key, column) - most.get())
                code.store(weight, self.at(self.scores, key, column))
                total.set(total.get() + weight)
            decay = exp_up_to_one(before - most.get())
            after = self.load(self.total, 0, column) * decay + total.get()
            for value, row in ((most.get(), self.most), (decay, self.decay), (after, self.total)):
                code.store(value, self.at(row, 0, column))

    def mix(self, x: Access, length: int, chunk: tuple[Var, Var], weights: Var, sums: Var) -> None:
        """Let `sums` decay, and add a chunk's rows of `x` to it, each times its `weights`."""
        code, height, step, (start, count) = self.code, self.height, x.strides[-1], chunk
        for width in self._each_tile():
            with code.loop(0, ceil_div(length, height)) as part:
                top = code.index(part * height)
                present = None if length % height == 0 else length - top
                tile = RegisterTile(code, height, width, self.target)
                with code.loop(start, start + count) as key:
                    row = code.offset(self.row_of(x, key), top * step)
                    cells = [code.offset(row, n * step) for n in clamped(present, height)]
                    tile.add_product(cells, self.at(weights, key - start))
                for number in range(height):
                    for column, fresh in tile.row(number, width):
                        new = (
                            self.load(sums, top + number, column) * self.load(self.decay, 0, column)
                            + fresh
                        )
                        code.store(new, self.at(sums, top + number, column))

    def give(
        self,
        sheet: Var,
        length: int,
        corner: Callable[[Var], Sequence[Index]],
        finish: Callable[[Var, Index], Var],
    ) -> None:
        """Transpose a sheet back, and run the epilogue on each query's row at its `corner`."""
        code, lanes, padded = self.code, self.lanes, self.padded(length)
        rows = self.room(lanes * padded)
        for column, query, present in self.each_vector():
            with code.loop(0, ceil_div(length, lanes)) as square:
                cells = [
                    finish(self.load(sheet, square * lanes + i, column), column)
                    for i in range(lanes)
                ]
                for i, row in enumerate(code.transposed(cells, lanes)):
                    code.store(row, code.offset(rows, square * lanes + i * padded))
            with code.loop(0, present) as number:
                self.give_row(corner(query + number), code.offset(rows, number * padded), length)

    def give_row(self, corner: Sequence[Index], row: Var, length: int) -> None:
        block = Block(self.code, [*corner, 0], len(corner))
        block.run_along(self.kernel.epilogue, [row], length, self.lanes)
