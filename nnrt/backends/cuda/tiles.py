"""A generated kernel for products and convolutions, in true float32 and with any epilogue.

A block multiplies one tile of the result through shared memory. Where the tiles are too few to fill
the device, several blocks share each tile's sum, and the last to finish adds up their parts.
"""

import math
import operator
from typing import NamedTuple

from nnrt.backends.cuda.calls import Call, counters
from nnrt.backends.cuda.free_sizes import computed, is_free, typical
from nnrt.backends.cuda.operands import Matrices, Operand
from nnrt.backends.cuda.printing import PACK, UNROLL, WARP, Writer, each, stored_slots
from nnrt.backends.cuda.templates import room, scratch
from nnrt.base.arrays import ceil_div
from nnrt.compiler.kernels import EpilogueKernel, Launch
from nnrt.graph.core import FLOAT32

_PROCESSORS = 132
_THREADS_PER_PROCESSOR = 512  # which leaves each 128 registers
_MOST_PARTS = 64
_BUSY_BLOCKS = 2 * _PROCESSORS
_FEWEST_TURNS = 4  # of a part, where the sizes are free


class Tile(NamedTuple):
    """A block's share of a product, and a thread's."""

    rows: int
    columns: int
    depth: int
    thread_rows: int = PACK
    thread_columns: int = PACK
    parts: int = 1

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * self.columns // self.thread_columns


SHAPES = (
    Tile(128, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(128, 64, 16, 8, 4),
    Tile(64, 64, 16, 8, 4),
    Tile(64, 64, 32),
    Tile(64, 32, 32),
    Tile(32, 64, 32),
    Tile(32, 32, 32),
    Tile(128, 16, 32),
    Tile(16, 64, 32),
)


def candidates(items: int, rows: int, columns: int, depth: int) -> list[Tile]:
    found = []
    for tile in SHAPES:
        tiles = items * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        turns = ceil_div(depth, tile.depth)
        for waves in (0, 1, 2, 4):
            parts = max(1, min(waves * _PROCESSORS // tiles, turns, _MOST_PARTS))
            found.append(tile._replace(parts=ceil_div(turns, ceil_div(turns, parts))))
    return list(dict.fromkeys(found))


def microseconds(tile: Tile, items: int, rows: int, columns: int, depth: int) -> float:
    """A model of the kernel's time."""
    blocks = items * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * tile.parts
    turns, waves = ceil_div(depth, tile.depth * tile.parts), ceil_div(blocks, _PROCESSORS)
    efficiency = {16: 0.5, 32: 0.65, 64: 0.75}[tile.thread_rows * tile.thread_columns]
    products = tile.rows * tile.columns * tile.depth / (128 * 1750 * efficiency)
    together = min(waves, _THREADS_PER_PROCESSOR // tile.threads)
    turn = max(0.6 + products / 2, together * products) * waves / together
    area = tile.thread_rows * tile.thread_columns / 16
    return turns * turn + (1.5 + 0.12 * area * tile.parts if tile.parts > 1 else 0)


def best_tile(*counts: int) -> Tile:
    return min(candidates(*counts), key=lambda tile: microseconds(tile, *counts))


def _parts_for(tiles: int, turns: int) -> int:
    return max(1, min(_BUSY_BLOCKS // max(1, tiles), turns // _FEWEST_TURNS, _MOST_PARTS))


def _sharing_blocks(tiles: int, parts: int) -> int:
    return tiles * parts if parts > 1 else 0


def tiled_call(launch: Launch, kind: str) -> Call:
    kernel, views = launch.kernel, list(launch.views)
    assert isinstance(kernel, EpilogueKernel)
    matrices = Matrices.of(kernel, views)
    items, rows, columns, depth = matrices.counts
    tile = best_tile(*map(typical, matrices.counts))
    down, across = computed(ceil_div, rows, tile.rows), computed(ceil_div, columns, tile.columns)
    in_item, turns = computed(operator.mul, down, across), computed(ceil_div, depth, tile.depth)
    tiles, parts = computed(operator.mul, items, in_item), tile.parts
    if is_free(*matrices.counts):
        parts = computed(_parts_for, tiles, turns)
        blocks = computed(_sharing_blocks, tiles, parts)
        cells = computed(operator.mul, blocks, tile.rows * tile.columns)
        views += [counters(_BUSY_BLOCKS), room(cells, FLOAT32)]
    elif parts > 1:
        views += [counters(tiles), scratch((tiles, parts, tile.rows, tile.columns), FLOAT32)]
    written = {*stored_slots(kernel.epilogue), *range(len(launch.views), len(views))}
    writer = Writer(views, written, math.prod(kernel.shape), depth)
    lines, index, number = writer.lines, writer.index, writer.number
    # A warp takes a compact patch, so that its reads of shared memory are few.
    in_row = tile.columns // tile.thread_columns
    patch = min(in_row, 8)
    warps, end = in_row // patch, number(depth)
    span = number(computed(operator.mul, computed(ceil_div, turns, parts), tile.depth))
    packs = tile.thread_columns // PACK
    lines += [
        f"const unsigned thread = threadIdx.x, warp = thread / {WARP};",
        f"const unsigned x = warp % {warps} * {patch} + thread % {patch};",
        f"const unsigned y = warp / {warps} * {WARP // patch} + thread % {WARP} / {patch};",
        f"const {index} tile = block_id % {number(tiles)}, part = block_id / {number(tiles)};",
        f"const {index} item = {f'tile / {writer.unsigned(in_item)}' if items != 1 else 0};",
        f"const {index} a_start = tile / {writer.unsigned(across)} % {number(down)} * {tile.rows};",
        f"const {index} b_start = tile % {writer.unsigned(across)} * {tile.columns};",
        f"{index} k = part * {span};",
        f"const {index} end = k + {span} < {end} ? k + {span} : {end};",
        f"Pack<float> sums[{tile.thread_rows}][{packs}] = {{}};",
    ]
    a = _Side(writer, matrices, "a", matrices.left, tile, tile.rows, tile.thread_rows, "y")
    b = _Side(writer, matrices, "b", matrices.right, tile, tile.columns, tile.thread_columns, "x")
    each_pack, each_cell = [each("i", tile.thread_rows), each("j", packs)], each("v", PACK)
    factors = f"a[i / {PACK}].at[i % {PACK}], b[j].at[v]"
    first = [*a.fetch(), *b.fetch()]
    if is_free(parts):  # a part may then have nothing to add up
        first = ["if (k < end) {", *first, "}"]
    # The next turn's cells are on their way from memory while this turn's are multiplied.
    lines += [
        *(*first, "for (int side = 0; k < end; side ^= 1) {"),
        *(*a.put(), *b.put(), "__syncthreads();", f"k += {tile.depth};"),
        *("if (k < end) {", *a.fetch(), *b.fetch(), "}"),
        *(each("step", tile.depth), "{", *a.take(), *b.take()),
        *(*each_pack, each_cell, f"sums[i][j].at[v] = fmaf({factors}, sums[i][j].at[v]);", "}}"),
    ]
    if parts != 1:
        area, slot = tile.rows * tile.columns, len(launch.views)
        place = f"parts + {{}} * {area} + (i * {packs} + j) * {tile.threads * PACK}"
        count, all_parts = number(parts), number(computed(operator.mul, parts, area))
        lines += [f"if ({count} > 1) {{"] * is_free(parts)
        lines += [
            f"float* parts = p{slot + 1} + tile * {all_parts} + thread * {PACK};",
            *each_pack,
            f"{{ store_pack({place.format('part')}, sums[i][j]); sums[i][j] = {{}}; }}",
            f"if (!is_last_block(p{slot} + tile, {count})) return;",
            f"{UNROLL} {max(1, 16 // (tile.thread_rows * packs))}",
            *(f"for (int other = 0; other < {count}; other++)", *each_pack),
            f"{{ const auto more = load_fresh_pack({place.format('other')});",
            *(each_cell, "sums[i][j].at[v] += more.at[v]; }"),
        ]
        lines += ["}"] * is_free(parts)
    lines += [*each_pack, "{"]
    row, column = f"{a.start(f'i / {PACK}')} + i % {PACK}", b.start("j")
    matrices.conclude(writer, row, column, "sums[i][j]")
    lines.append("}")
    grid = computed(operator.mul, tiles, parts)
    code = writer.finish(grid, tile.threads, _THREADS_PER_PROCESSOR // tile.threads)
    return Call(kind, code, views, written, launch.origins)


class _Side:
    """One operand's way through registers and shared memory to the thread at `place`."""

    def __init__(
        self,
        writer: Writer,
        matrices: Matrices,
        name: str,
        operand: Operand,
        tile: Tile,
        size: int,
        own: int,
        place: str,
    ) -> None:
        self._name, self._operand, self._tile = name, operand, tile
        self._size, self._own, self._place = size, own, place
        self._loads, rest = divmod(size * tile.depth // PACK, tile.threads)
        assert self._loads and not rest
        matrices.reader(writer, f"read_{name}", operand, operand.along_depth, (size, tile.depth))
        writer.lines += [
            f"__shared__ Pack<float> {name}_shared[2][{tile.depth}][{size // PACK}];",
            f"Pack<float> {name}_next[{self._loads}];",
        ]

    def _each_load(self, statement: str) -> list[str]:
        if self._operand.along_depth:
            run = self._tile.depth // PACK
            place = f"step = e % {run} * {PACK}, at = e / {run}"
        else:
            run = self._size // PACK
            place = f"step = e / {run}, at = e % {run} * {PACK}"
        position = f"const unsigned e = thread + i * {self._tile.threads}, {place};"
        return [each("i", self._loads), "{", position, statement, "}"]

    def _shared(self, step: str, pack: str) -> str:
        """Cells that are transposed on the way in are shuffled, to miss each other's banks."""
        if self._operand.along_depth:
            spread, room = WARP // self._tile.depth, min(8, self._size // PACK)
            pack = f"({pack}) ^ (step / {PACK} * {spread} % {room})"
        return f"{self._name}_shared[side][{step}][{pack}]"

    def fetch(self) -> list[str]:
        name = self._name
        return self._each_load(f"{name}_next[i] = read_{name}({name}_start + at, k + step);")

    def put(self) -> list[str]:
        pack, fetched = f"at / {PACK}", f"{self._name}_next[i]"
        if not self._operand.along_depth:
            return self._each_load(f"{self._shared('step', pack)} = {fetched};")
        cells = (f"{self._shared(f'step + {v}', pack)}.at[at % {PACK}]" for v in range(PACK))
        return self._each_load(" ".join(f"{x} = {fetched}.at[{v}];" for v, x in enumerate(cells)))

    def take(self) -> list[str]:
        apart = self._size // self._own
        packs = (f"{self._place} + {n * apart}" for n in range(self._own // PACK))
        listed = ", ".join(self._shared("step", pack) for pack in packs)
        return [f"const Pack<float> {self._name}[] = {{{listed}}};"]

    def start(self, pack: str) -> str:
        """The row or column at which one of the thread's packs begins."""
        return f"{self._name}_start + ({self._place} + {pack} * {self._size // self._own}) * {PACK}"
