"""The generator for attention.

A unit of work is a block of queries of one head. Vectors run along the queries, so keys and values
are read in place, a number at a time, and a softmax needs no sum across lanes. The keys come in
chunks: each rescales the sums so far to the greatest score so far, and no more scores are kept.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from nnrt.backends.cpu.attention import Attention
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, panel_widths
from nnrt.backends.cpu.ir import Index, Type, Var, clamped, dot, unravel
from nnrt.backends.cpu.register_tile import LINE, RegisterTile
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.vector_math import LEAST_EXPONENT, exp_up_to_one
from nnrt.base.arrays import Shape, ceil_div, round_up
from nnrt.compiler.kernels import Access, EpilogueKernel, Expression, Incoming
from nnrt.graph.sizes import is_symbolic, larger

_CHUNK = 64  # keys
_MOST_VECTORS = 3
_HUGE_SCORE = 1e30  # a mask that hides even this hides any real score
_LOWEST = float(np.finfo(np.float32).min)  # starting from -inf, a masked chunk would give NaN


def emit_attention(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """The blocks of a head share its vectors of queries evenly."""
    *batch_shape, queries, width = kernel.shape
    *_, keys, depth = kernel.operands[1][0]
    vectors = ceil_div(queries, target.lanes)
    blocks = ceil_div(vectors, _MOST_VECTORS)
    if is_symbolic(queries):
        counts = set(range(1, _MOST_VECTORS + 1))
    else:
        counts = {vectors // blocks, ceil_div(vectors, blocks)}
    with code.loop(code.begin, code.end) as unit:
        *batch, block = unravel(unit, (*batch_shape, blocks))
        first, last = (code.index(n * vectors // larger(1, blocks)) for n in (block, block + 1))
        _Queries(code, kernel, target, batch, first, last, sorted(counts)).attend()
    heads = math.prod(batch_shape)
    return Work(heads * blocks, heads * vectors * (keys + 8) * ((depth + width) // 2 + 8))


def _stretched(shape: Shape, access: Access) -> Access:
    pairs = zip(shape, access.strides, strict=True)
    return replace(access, strides=tuple(0 if size == 1 else step for size, step in pairs))


class _Queries:
    """Vectors `first` to `last` of one head's queries. Their number is one of `counts`."""

    def __init__(
        self,
        code: KernelCode,
        kernel: EpilogueKernel,
        target: Target,
        batch: Sequence[Index],
        first: Var,
        last: Var,
        counts: Sequence[int],
    ) -> None:
        op = kernel.op
        assert isinstance(op, Attention)
        self.code, self.kernel, self.target, self.op, self.batch = code, kernel, target, op, batch
        self.first, self.vectors, self.counts = first, last - first, counts
        self.q, self.k, self.v, *masks = (_stretched(*operand) for operand in kernel.operands)
        self.queries, self.width = kernel.shape[-2:]
        self.keys, self.depth = kernel.operands[1][0][-2:]
        terms = (
            masks[x.index - 1] if isinstance(x, Incoming) and x.index else x for x in op.scoring
        )
        self.scoring = Expression(tuple(terms))
        self.may_hide = any(mask.strides[-1] != 0 for mask in masks)
        self.lanes, self.height = target.lanes, target.registers // 4
        self.vector, self.pitch = Type("float", self.lanes), max(counts) * self.lanes

        # Each of these has rows of `pitch` floats in the scratch space.
        padded = round_up(self.width, max(self.lanes, self.height))
        starts = np.cumsum([0, self.depth, _CHUNK, padded, 1, 1, 1]) * self.pitch
        places = [code.offset(code.scratch, int(start)) for start in starts]
        self.turned, self.scores, self.sums, self.most, self.total, self.decay, self.rows = places
        self.padded = padded

    def attend(self) -> None:
        code = self.code
        self._start()
        with code.loop(0, ceil_div(self.keys, _CHUNK)) as chunk:
            start = code.index(chunk * _CHUNK)
            count = (self.keys - start).at_most(_CHUNK)
            with code.when(self._sees_any(start, count)) if self.may_hide else nullcontext():
                for vectors in self._each_count():
                    self._score(start, count, vectors)
                self._soften(start, count)
                for vectors in self._each_count():
                    self._mix(start, count, vectors)
        self._finish()

    def _each_count(self) -> Iterator[int]:
        for count in self.counts:
            with (
                self.code.when(self.vectors.equals(count))
                if len(self.counts) > 1
                else nullcontext()
            ):
                yield count

    def _each_vector(self) -> Iterator[tuple[Index, Var, Var]]:
        """Its place in a row of the scratch space, its first query, and how many it has."""
        with self.code.loop(0, self.vectors) as number:
            query = (self.first + number) * self.lanes
            yield number * self.lanes, query, (self.queries - query).at_most(self.lanes)

    def _at(self, rows: Var, row: Index, column: Index = 0) -> Var:
        return self.code.offset(rows, row * self.pitch + column)

    def _load(self, rows: Var, row: Index, column: Index) -> Var:
        return self.code.load(self.vector, self._at(rows, row, column))

    def _row_of(self, x: Access, row: Index) -> Var:
        return self.code.offset(self.code.pointers[x.slot], dot([*self.batch, row], x.strides[:-1]))

    def _start(self) -> None:
        """Transpose the queries. Lanes past the last one repeat it."""
        code, lanes = self.code, self.lanes
        for column, query, count in self._each_vector():
            places = [self._row_of(self.q, query + n) for n in clamped(count, lanes)]
            with code.loop(0, ceil_div(self.depth, lanes)) as square:
                for side in panel_widths(code, square, self.depth, lanes):
                    kind, term = Type("float", side), square * lanes
                    rows = [code.load(kind, code.offset(place, term)) for place in places]
                    columns = code.transposed(rows, side) if side > 1 else [code.pack(rows)]
                    for i, vector in enumerate(columns):
                        code.store(vector, self._at(self.turned, term + i, column))
            zero = code.literal(self.vector, 0)
            code.store(zero.like(_LOWEST), self._at(self.most, 0, column))
            code.store(zero, self._at(self.total, 0, column))
            with code.loop(0, self.padded) as row:
                code.store(zero, self._at(self.sums, row, column))

    def _masked(self, score: Var, query: Var, present: Var, key: Index) -> Var:
        is_whole = self.queries % self.lanes == 0
        corner = [*self.batch, query, key]
        block = Block(self.code, corner, len(self.batch), count=None if is_whole else present)
        return block.run(self.scoring, Piece((0,) * len(corner), self.lanes), [score])[-1]

    def _sees_any(self, start: Var, count: Var) -> Var:
        """False if the masks leave these keys no weight, as those of the future have none."""
        code, lanes = self.code, self.lanes
        sees = code.cell(code.literal(Type("i1"), 0))
        for column, query, present in self._each_vector():
            floor, key = self._load(self.most, 0, column), code.cell(start)
            with code.forever() as leave:
                leave.when(sees.get() | key.get().equals(start + count))
                low, high = (
                    self._masked(floor.like(n), query, present, key.get()) - floor < LEAST_EXPONENT
                    for n in (-_HUGE_SCORE, _HUGE_SCORE)
                )
                seen = code.first_lanes(present, lanes) & ((low & high) ^ 1)
                sees.set(seen.seen_as(f"i{lanes}").equals(0) ^ 1)
                key.set(key.get() + 1)
        return sees.get()

    def _score(self, start: Var, count: Var, vectors: int) -> None:
        code, height = self.code, self.height
        with code.loop(0, (count + (height - 1)) // height) as part:
            top = code.index(part * height)
            present = None if self.keys % height == 0 else count - top
            keys = [start + top + n for n in clamped(present, height)]
            rows = [self._row_of(self.k, key) for key in keys]
            for key in keys:
                self._prefetch(self.k, key + height, self.depth)
                self._prefetch(self.v, key, self.width)
            tile = RegisterTile(code, height, vectors * self.lanes, self.target)
            with code.loop(0, self.depth) as term:
                along = term * self.k.strides[-1]
                tile.add_product(
                    [code.offset(row, along) for row in rows], self._at(self.turned, term)
                )
            tile.store(self._at(self.scores, top), self.pitch)

    def _prefetch(self, x: Access, row: Index, length: int) -> None:
        """The rows of one head lie too far apart for the processor to foresee."""
        for start in range(0, length, LINE) if x.strides[-1] == 1 else ():
            self.code.prefetch(self.code.offset(self._row_of(x, row), start))

    def _soften(self, start: Var, count: Var) -> None:
        """Turn the scores into weights, relative to the greatest so far."""
        code = self.code
        for column, query, present in self._each_vector():
            before = self._load(self.most, 0, column)
            most, total = code.cell(before), code.cell(before.like(0))
            with code.loop(0, count) as key:
                score = self._masked(
                    self._load(self.scores, key, column), query, present, start + key
                )
                if len(self.scoring.terms) > 1:
                    code.store(score, self._at(self.scores, key, column))
                most.set(score.at_least(most.get()))
            with code.loop(0, count) as key:
                weight = exp_up_to_one(self._load(self.scores, key, column) - most.get())
                code.store(weight, self._at(self.scores, key, column))
                total.set(total.get() + weight)
            decay = exp_up_to_one(before - most.get())
            after = self._load(self.total, 0, column) * decay + total.get()
            for value, row in ((most.get(), self.most), (decay, self.decay), (after, self.total)):
                code.store(value, self._at(row, 0, column))

    def _mix(self, start: Var, count: Var, vectors: int) -> None:
        code, height, step = self.code, self.height, self.v.strides[-1]
        with code.loop(0, ceil_div(self.width, height)) as part:
            top = code.index(part * height)
            present = None if self.width % height == 0 else self.width - top
            tile = RegisterTile(code, height, vectors * self.lanes, self.target)
            with code.loop(start, start + count) as key:
                row = code.offset(self._row_of(self.v, key), top * step)
                cells = [code.offset(row, n * step) for n in clamped(present, height)]
                tile.add_product(cells, self._at(self.scores, key - start))
            for row_number in range(height):
                for column, fresh in tile.row(row_number, vectors * self.lanes):
                    old = self._load(self.sums, top + row_number, column)
                    new = old * self._load(self.decay, 0, column) + fresh
                    code.store(new, self._at(self.sums, top + row_number, column))

    def _finish(self) -> None:
        code, lanes = self.code, self.lanes
        for column, query, present in self._each_vector():
            total = self._load(self.total, 0, column)
            if is_symbolic(self.keys):  # a sum of no terms is 0
                total = code.index(self.keys).equals(0).select(total.like(1), total)
            share = 1 / total
            with code.loop(0, ceil_div(self.width, lanes)) as square:
                rows = [
                    self._load(self.sums, square * lanes + i, column) * share for i in range(lanes)
                ]
                if self.op.zeroes_nan:
                    rows = [(total > 0).select(row, 0) for row in rows]
                for i, row in enumerate(code.transposed(rows, lanes)):
                    code.store(row, code.offset(self.rows, square * lanes + i * self.padded))
            with code.loop(0, present) as number:
                block = Block(code, [*self.batch, query + number, 0], len(self.batch) + 1)
                row = code.offset(self.rows, number * self.padded)
                block.run_along(self.kernel.epilogue, [row], self.width, lanes)
