"""A generated kernel for products and convolutions, in true float32 and with any epilogue.

A block multiplies one tile of the result through shared memory. Where the tiles are too few to fill
the device, several blocks share each tile's sum, and the last to finish adds up their parts.
"""

import math
from typing import NamedTuple

from nnrt.backends.cuda.calls import Call, counters
from nnrt.backends.cuda.operands import Matrices, Operand
from nnrt.backends.cuda.printing import PACK, UNROLL, WARP, Writer, each, stored_slots
from nnrt.backends.cuda.templates import scratch
from nnrt.base.arrays import ceil_div
from nnrt.compiler.kernels import EpilogueKernel, Launch
from nnrt.graph.core import FLOAT32

_PROCESSORS = 132
_THREADS_PER_PROCESSOR = 512  # which leaves each 128 registers
_MOST_PARTS = 64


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


def tiled_call(launch: Launch, kind: str) -> Call:
    kernel, views = launch.kernel, list(launch.views)
    assert isinstance(kernel, EpilogueKernel)
    matrices = Matrices.of(kernel, views)
    items, rows, columns, depth = matrices.counts
    tile = best_tile(*matrices.counts)
    down, across = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    tiles, turns = items * down * across, ceil_div(depth, tile.depth)
    if tile.parts > 1:
        views += [counters(tiles), scratch((tiles, tile.parts, tile.rows, tile.columns), FLOAT32)]
    written = {*stored_slots(kernel.epilogue), *range(len(launch.views), len(views))}
    writer = Writer(views, written, max(math.prod(kernel.shape), depth))
    lines, index = writer.lines, writer.index
    # A warp takes a compact patch, so that its reads of shared memory are few.
    in_row = tile.columns // tile.thread_columns
    patch = min(in_row, 8)
    warps, span = in_row // patch, ceil_div(turns, tile.parts) * tile.depth
    packs = tile.thread_columns // PACK
    lines += [
        f"const unsigned thread = threadIdx.x, warp = thread / {WARP};",
        f"const unsigned x = warp % {warps} * {patch} + thread % {patch};",
        f"const unsigned y = warp / {warps} * {WARP // patch} + thread % {WARP} / {patch};",
        f"const {index} tile = block_id % {tiles}, part = block_id / {tiles};",
        f"const {index} item = {f'tile / {down * across}u' if items > 1 else 0};",
        f"const {index} a_start = tile / {across}u % {down} * {tile.rows};",
        f"const {index} b_start = tile % {across}u * {tile.columns};",
        f"{index} k = part * {span};",
        f"const {index} end = k + {span} < {depth} ? k + {span} : {depth};",
        f"Pack<float> sums[{tile.thread_rows}][{packs}] = {{}};",
    ]
    a = _Side(writer, matrices, "a", matrices.left, tile, tile.rows, tile.thread_rows, "y")
    b = _Side(writer, matrices, "b", matrices.right, tile, tile.columns, tile.thread_columns, "x")
    each_pack, each_cell = [each("i", tile.thread_rows), each("j", packs)], each("v", PACK)
    factors = f"a[i / {PACK}].at[i % {PACK}], b[j].at[v]"
    # The next turn's cells are on their way from memory while this turn's are multiplied.
    lines += [
        *(*a.fetch(), *b.fetch(), "for (int side = 0; k < end; side ^= 1) {"),
        *(*a.put(), *b.put(), "__syncthreads();", f"k += {tile.depth};"),
        *("if (k < end) {", *a.fetch(), *b.fetch(), "}"),
        *(each("step", tile.depth), "{", *a.take(), *b.take()),
        *(*each_pack, each_cell, f"sums[i][j].at[v] = fmaf({factors}, sums[i][j].at[v]);", "}}"),
    ]
    if tile.parts > 1:
        area, slot = tile.rows * tile.columns, len(launch.views)
        place = f"parts + {{}} * {area} + (i * {packs} + j) * {tile.threads * PACK}"
        lines += [
            f"float* parts = p{slot + 1} + tile * {tile.parts * area} + thread * {PACK};",
            *each_pack,
            f"{{ store_pack({place.format('part')}, sums[i][j]); sums[i][j] = {{}}; }}",
            f"if (!is_last_block(p{slot} + tile, {tile.parts})) return;",
            f"{UNROLL} {max(1, 16 // (tile.thread_rows * packs))}",
            *(f"for (int other = 0; other < {tile.parts}; other++)", *each_pack),
            f"{{ const auto more = load_fresh_pack({place.format('other')});",
            *(each_cell, "sums[i][j].at[v] += more.at[v]; }"),
        ]
    lines += [*each_pack, "{"]
    row, column = f"{a.start(f'i / {PACK}')} + i % {PACK}", b.start("j")
    matrices.conclude(writer, row, column, "sums[i][j]")
    lines.append("}")
    code = writer.finish(tiles * tile.parts, tile.threads, _THREADS_PER_PROCESSOR // tile.threads)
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
