"""The generators for attention and its gradients."""

import math

from nnrt.backends.cpu.attention.blocks import CHUNK, MOST_VECTORS, QueryBlocks
from nnrt.backends.cpu.attention.primitives import Attention, AttentionGradients
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import KernelCode
from nnrt.backends.cpu.ir import Index, Var, unravel
from nnrt.backends.cpu.register_tile import RegisterTile
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.vector_math import exp_up_to_one
from nnrt.base.arrays import round_up
from nnrt.compiler.kernels import Access, EpilogueKernel
from nnrt.graph.sizes import is_symbolic


def emit_attention(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """Each chunk of keys rescales the sums so far to the greatest score so far."""
    op, own, width = kernel.op, QueryBlocks(code, kernel, target, 3), kernel.shape[-1]
    assert isinstance(op, Attention)
    (v,), sums = own.others, own.sheet(width)

    def finish(sums: Var, column: Index) -> Var:
        total = own.load(own.total, 0, column)
        if is_symbolic(own.keys):  # a sum of no terms is 0
            total = code.index(own.keys).equals(0).select(total.like(1), total)
        return (total > 0).select(sums / total, 0) if op.zeroes_nan else sums / total

    with code.loop(code.begin, code.end) as unit:
        *batch, block = unravel(unit, (*own.heads, own.blocks))
        own.enter(batch, block)
        own.start_softmax()
        own.fill(sums, own.padded(width), 0)
        for chunk in own.each_chunk(0, own.keys):
            own.score(own.k, chunk, own.turned, own.scores, [(v, width)])
            own.soften(*chunk)
            own.mix(v, width, chunk, own.scores, sums)
        own.give(sums, width, lambda query: [*batch, query], finish)
    return _work(own, own.blocks, own.depth + width)


def emit_normalizers(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    own = QueryBlocks(code, kernel, target, 2)
    both = own.sheet(2)
    own.most, own.total = both, own.at(both, 1)
    with code.loop(code.begin, code.end) as unit:
        *batch, block = unravel(unit, (*own.heads, own.blocks))
        own.enter(batch, block)
        own.start_softmax()
        for chunk in own.each_chunk(0, own.keys):
            own.score(own.k, chunk, own.turned, own.scores)
            own.soften(*chunk)
        own.give(both, 2, lambda query: [*batch, query], lambda x, _: x)
    return _work(own, own.blocks, own.depth)


def emit_attention_gradients(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work is a part of one head's keys, with all of its queries."""
    op, own = kernel.op, QueryBlocks(code, kernel, target, 6)
    assert isinstance(op, AttentionGradients)
    (v, dy, normalizers, means), width, parts = own.others, own.depth, kernel.shape[-3]
    turned_dy, slopes, sums, both, mean = map(own.sheet, (width, CHUNK, width, 2, 1))
    own.most, own.total, sloping = both, own.at(both, 1), own.with_masks(op.sloping)
    rows = round_up(op.part, own.height)
    dk = own.room(2 * rows * width)
    dv = code.offset(dk, rows * width)

    with code.loop(code.begin, code.end) as unit:
        *batch, part = unravel(unit, (*own.heads, parts))
        begin = code.index(part * op.part)
        with code.loop(0, 2 * rows * width // own.lanes) as place:
            code.store(code.literal(own.vector, 0), code.offset(dk, place * own.lanes))
        own.fill(own.decay, 1, 1)
        with code.loop(0, own.blocks) as block:
            own.enter(batch, block)
            for x, length, sheet in (
                (dy, width, turned_dy),
                (normalizers, 2, both),
                (means, 1, mean),
            ):
                own.turn(x, length, sheet)
            own.fill(sums, width, 0)
            for chunk in own.each_chunk(begin, (begin + op.part).at_most(own.keys)):
                start, count = chunk
                own.score(own.k, chunk, own.turned, own.scores)
                own.score(v, chunk, turned_dy, slopes)
                for column, query, present in own.each_vector():
                    share = 1 / own.load(own.total, 0, column)
                    with code.loop(0, count) as key:
                        where = query, present, start + key
                        score = own.masked(own.scoring, own.load(own.scores, key, column), *where)
                        weight = exp_up_to_one(score - own.load(own.most, 0, column)) * share
                        slope = weight * (own.load(slopes, key, column) - own.load(mean, 0, column))
                        code.store(weight, own.at(own.scores, key, column))
                        code.store(own.masked(sloping, slope, *where), own.at(slopes, key, column))
                own.mix(own.k, width, chunk, slopes, sums)
                for sheet, x, target_rows in ((slopes, own.q, dk), (own.scores, dy, dv)):
                    _add_over_queries(
                        own, sheet, x, count, code.offset(target_rows, (start - begin) * width)
                    )
            own.give(sums, width, lambda query: [*batch, part, query + 2 * op.part], lambda x, _: x)
        with code.loop(0, 2 * op.part) as number:
            row = number // op.part * rows + number % op.part
            own.give_row([*batch, part, number], code.offset(dk, row * width), width)
    return _work(own, parts, 5 * width)


def _add_over_queries(own: QueryBlocks, sheet: Var, x: Access, keys: Var, into: Var) -> None:
    """Add to each key's row the block's rows of `x`, each times that key's cell of `sheet`.

    The last tile may have stale rows past the keys, whose sums nothing reads.
    """
    code, height, width, lanes = own.code, own.height, own.depth, own.lanes
    columns = lanes * max(n for n in range(1, MOST_VECTORS + 1) if width // lanes % n == 0)
    first = own.first * lanes
    with code.loop(0, (keys + (height - 1)) // height * (width // columns)) as number:
        top, left = number // (width // columns) * height, number % (width // columns) * columns
        tile = RegisterTile(code, height, columns, own.target)
        with code.loop(0, (own.queries - first).at_most(own.vectors * lanes)) as query:
            cells = [own.at(sheet, top + n, query) for n in range(height)]
            tile.add_product(cells, code.offset(own.row_of(x, first + query), left))
        tile.add(corner := code.offset(into, top * width + left), width)
        tile.store(corner, width)


def _work(own: QueryBlocks, units: int, terms: int) -> Work:
    heads = math.prod(own.heads)
    return Work(heads * units, heads * own.all_vectors * (own.keys + 8) * (terms // 2 + 8))
