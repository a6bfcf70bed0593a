"""A product, work on its rows, and a product with what that gives, as one kernel.

This is attention, with any scale, mask or dropout, and also its gradient for the queries. The
scores stay in registers, unless something else reads them.
"""

import math
import operator
from collections.abc import Collection
from dataclasses import replace

from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.free_sizes import computed, is_free
from nnrt.backends.cuda.operands import Matrices
from nnrt.backends.cuda.printing import BLOCK, PACK, UNROLL, Writer, each, is_multiple, stored_slots
from nnrt.backends.cuda.products import Product
from nnrt.backends.cuda.row_printing import MOST_HELD, RowWalk
from nnrt.backends.cuda.rows import Phase, Rows
from nnrt.base.arrays import ceil_div
from nnrt.compiler import printer
from nnrt.compiler.addressing import may_overlap, unaliased
from nnrt.compiler.kernels import Access, EpilogueKernel, Launch
from nnrt.compiler.memory import Buffer, View

_LANES = 16
_ROWS = BLOCK // _LANES  # in a block
_CHUNK = PACK * _LANES  # keys that are in shared memory at once
_WIDEST_HEAD = 128
_MOST_KEYS = _LANES * MOST_HELD


def attention_call(
    first: Launch, rows: Rows, second: Launch, private: Collection[Buffer]
) -> Call | None:
    """None if the three do not fit together. Nothing else touches the `private` buffers."""
    scoring, mixing = first.kernel, second.kernel
    if not (isinstance(scoring, EpilogueKernel) and isinstance(scoring.op, Product)):
        return None
    if not (isinstance(mixing, EpilogueKernel) and isinstance(mixing.op, Product)):
        return None
    items, queries, keys, depth = Matrices.of(scoring, first.views).counts
    *alike, width, summed = Matrices.of(mixing, second.views).counts
    if (*alike, summed) != (items, queries, keys) or math.prod(rows.reduced) != keys:
        return None
    if is_free(depth, width) or max(depth, width) > _WIDEST_HEAD:
        return None
    if not is_free(keys) and keys > _MOST_KEYS:
        return None
    if math.prod(rows.kept) != items * queries:
        return None

    scores = [v.reshaped(rows.shape) if v.shape == scoring.shape else v for v in first.views]
    start = replace(rows, phases=(), views=(), origins=())
    begun = start.extended([Phase(scoring.epilogue)], scores, first.origins)
    joined = begun and begun.extended(rows.phases, rows.views, rows.origins)
    weights = second.views[mixing.operands[0][1].slot].reshaped(rows.shape)
    if not (joined and weights):
        return None
    changed = {joined.views[slot]: slot for slot in joined.written}
    if (held := changed.get(unaliased(weights).stretched(rows.shape))) is None:
        return None
    if held not in stored_slots(*(phase.body for phase in joined.phases)):
        return None

    walk = RowWalk(joined, _LANES, 1, private, wanted=[held], longest=_MOST_KEYS)
    views = walk.views()

    def moved(launch: Launch, access: Access) -> Access:
        views.append(launch.views[access.slot])
        return replace(access, slot=len(views) - 1)

    left, (shape, values) = mixing.operands
    scoring = replace(scoring, operands=tuple((n, moved(first, x)) for n, x in scoring.operands))
    mixing = replace(
        mixing,
        operands=((left[0], replace(left[1], slot=held)), (shape, moved(second, values))),
        epilogue=mixing.epilogue.mapped(lambda access: moved(second, access)),
    )
    written = joined.written | stored_slots(mixing.epilogue)
    if _interfere(views, written, len(joined.views)):
        return None
    writer = Writer(views, written, items * queries * keys, items * queries * width)
    blocks = _print(
        writer, Matrices.of(scoring, views), joined, walk, held, Matrices.of(mixing, views)
    )
    origins = [*joined.origins, *second.origins]
    code = writer.finish(blocks, BLOCK)
    if is_free(keys):
        code = replace(code, limits=((1, keys), (keys, _MOST_KEYS)))
    return Call("attention", code, views, written, origins)


def _interfere(views: list[View], written: Collection[int], own: int) -> bool:
    """Whether a product touches what the kernel writes. The first `own` views are the rows'."""
    pairs = ((i, j) for i in written for j in range(len(views)) if i != j and max(i, j) >= own)
    return any(may_overlap(views[i], views[j]) for i, j in pairs)


def _print(
    writer: Writer, scoring: Matrices, rows: Rows, walk: RowWalk, held: int, mixing: Matrices
) -> int:
    """Returns the number of blocks."""
    items, queries, keys, depth = scoring.counts
    lines, index = writer.lines, writer.index
    tiles, chunks = computed(ceil_div, queries, _ROWS), ceil_div(walk.turns, PACK)
    blocks, height = writer.number(tiles), writer.number(queries)
    deep, wide = ceil_div(depth, PACK), ceil_div(mixing.right.size, PACK)  # in packs
    lines += [
        f"const int lane = threadIdx.x % {_LANES}, y = threadIdx.x / {_LANES};",
        f"const {index} item = block_id / {blocks}, top = block_id % {blocks} * {_ROWS};",
        f"const {index} i = item * {height} + top + y;",
        f"const bool live = {'true' if is_multiple(queries, _ROWS) else f'top + y < {height}'};",
        # Rows of an odd length start in different banks.
        f"__shared__ Pack<float> own[{_ROWS}][{max(deep, _LANES) | 1}];",
        f"__shared__ Pack<float> chunk[{_CHUNK}][{max(deep, wide) | 1}];",
        f"float scores[{chunks * PACK}] = {{}};",
    ]
    scoring.reader(writer, "read_query", scoring.left, True, (_ROWS, PACK))
    scoring.reader(writer, "read_key", scoring.right, True, (_CHUNK, PACK))
    mixing.reader(writer, "read_value", mixing.right, False, (PACK, _CHUNK))
    is_needed = f"if (c * {_CHUNK} < {writer.number(keys)}) " if is_free(keys) else ""
    each_chunk, each_cell = [each("c", chunks), is_needed + "{"], each("v", PACK)
    lines += [
        *_filling("own", _ROWS, deep, f"read_query(top + line, at * {PACK})"),
        *each_chunk,
        *_filling("chunk", _CHUNK, deep, f"read_key(c * {_CHUNK} + line, at * {PACK})"),
        *("__syncthreads();", f"{UNROLL} 4", f"for (int at = 0; at < {deep}; at++) {{"),
        *("const auto query = own[y][at];", each("n", PACK), "{"),
        f"const auto key = chunk[lane + n * {_LANES}][at]; float& sum = scores[c * {PACK} + n];",
        *(each_cell, "sum = fmaf(query.at[v], key.at[v], sum);", "}}", "__syncthreads();", "}"),
    ]
    walk.begin(writer)
    for number, phases in enumerate(rows.passes):
        walk.walk(
            phases, () if number else [printer.rounded("scores[j]", scoring.left.access.dtype)]
        )
        walk.combine(phases, 1)
        walk.conclude(phases)
    walk.end()
    packs, turn = ceil_div(wide, _LANES), f"c * {PACK} + n"
    each_pack = [each("j", packs), f"if (lane + j * {_LANES} < {wide}) {{"]
    lines += [
        *(f"Pack<float> sums[{packs}] = {{}};", *each_chunk, each("n", PACK)),
        f"own[y][lane / {PACK} + n * {_LANES // PACK}].at[lane % {PACK}] ="
        f" {turn} < {walk.turns} ? held{held}[{turn}] : 0;",
        *_filling("chunk", _CHUNK, wide, f"read_value(at * {PACK}, c * {_CHUNK} + line)"),
        *("__syncthreads();", f"{UNROLL} 4", f"for (int at = 0; at < {_LANES}; at++) {{"),
        *("const auto weight = own[y][at];", each("n", PACK)),
        *(*each_pack, f"const auto value = chunk[at * {PACK} + n][lane + j * {_LANES}];"),
        *(each_cell, "sums[j].at[v] = fmaf(weight.at[n], value.at[v], sums[j].at[v]);", "}}"),
        *("__syncthreads();", "}", *each_pack),
    ]
    mixing.conclude(writer, "top + y", f"(lane + j * {_LANES}) * {PACK}", "sums[j]")
    lines.append("}")
    return computed(operator.mul, items, tiles)


def _filling(target: str, lines: int, packs: int, value: str) -> list[str]:
    """The block's threads set `target[line][at]`."""
    return [
        *(each("n", ceil_div(lines * packs, BLOCK)), "{"),
        f"const unsigned e = threadIdx.x + n * {BLOCK}, line = e / {packs}, at = e % {packs};",
        *(f"if (line < {lines}) {target}[line][at] = {value};", "}"),
    ]
