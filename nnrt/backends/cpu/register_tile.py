"""The inner kernel of every product: a few rows by a few vectors of sums, kept in registers."""

import functools
from collections.abc import Iterator, Sequence

from nnrt.backends.cpu.dots import Dot
from nnrt.backends.cpu.ir import Cell, Function, Type, Var
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import CACHE_LINE, ceil_div

LINE = CACHE_LINE // 4  # floats
_MOST_ROWS, _MOST_VECTORS = 16, 8


FLOATS = Dot()


def tile_shapes(
    rows: int, vectors: int, target: Target, dot: Dot = FLOATS
) -> Iterator[tuple[int, int]]:
    """The (rows, vectors) that fit the registers beside one row of the panel and one scalar."""
    for height in range(1, min(rows, _MOST_ROWS) + 1):
        for width in range(1, min(vectors, _MOST_VECTORS) + 1):
            if (height + 1) * width + 1 + dot.spare_registers <= target.registers:
                yield height, width


@functools.cache
def step_cycles(height: int, vectors: int, target: Target) -> float:
    """One term of a tile's sums: two multiply-adds and two loads a cycle, with a latency of four
    and the panel coming from the second-level cache.
    """
    bound = max(height * vectors / 2, (height + vectors) / 2, 4, vectors * target.lanes / 8)
    return bound + 0.05 * height + 0.2 * vectors


class RegisterTile:
    """Starts as zeros. `width` counts floats."""

    def __init__(
        self, code: Function, height: int, width: int, target: Target, dot: Dot = FLOATS
    ) -> None:
        self._code, self._dot = code, dot
        self._vector = Type("float" if dot.result.kind == "f" else "i32", target.lanes)
        self._starts = range(0, width, target.lanes)
        zero = code.literal(self._vector, 0)
        self._cells = [[code.cell(zero) for _ in self._starts] for _ in range(height)]

    def store(self, corner: Var, pitch: int) -> None:
        for cell, address in self._places(corner, pitch):
            self._code.store(cell.get(), address)

    def row(self, number: int, columns: int) -> Iterator[tuple[int, Var]]:
        """The vectors that hold a row's first `columns` sums, each with its first column."""
        for start, cell in zip(self._starts, self._cells[number], strict=True):
            if lanes := range(min(self._vector.lanes, columns - start)):
                yield start, self._code.shuffle(sums := cell.get(), sums, lanes)

    def add_product(
        self, rows: Sequence[Var], panel_row: Var, step: int = 1, settings: Sequence[Var] = ()
    ) -> None:
        """Add to each row the terms at its address times the columns from `panel_row` on."""
        code, lanes = self._code, self._vector.lanes
        starts = [code.offset(panel_row, start * step, self._dot.element) for start in self._starts]
        places = [[code.offset(x, start) for x in settings] for start in self._starts]
        for phase in self._dot.phases():
            vectors = [
                phase.columns(x, lanes, step, own) for x, own in zip(starts, places, strict=True)
            ]
            for address, cells in zip(rows, self._cells, strict=True):
                for cell, columns in zip(cells, vectors, strict=True):
                    cell.set(phase.added(cell.get(), address, columns))

    def add(self, corner: Var, pitch: int) -> None:
        for cell, address in self._places(corner, pitch):
            cell.set(cell.get() + self._code.load(self._vector, address))

    def add_compensated(self, corner: Var, pitch: int, errors: int) -> None:
        """As `add`, with what rounding has lost so far kept `errors` floats further on."""
        code = self._code
        for cell, address in self._places(corner, pitch):
            earlier, place = code.load(self._vector, address), code.offset(address, errors)
            term = cell.get() + code.load(self._vector, place)
            cell.set(total := earlier + term)
            lost = term - (total - earlier)
            code.store((lost - lost).equals(0).select(lost, 0), place)

    def _places(self, corner: Var, pitch: int) -> Iterator[tuple[Cell, Var]]:
        for row, cells in enumerate(self._cells):
            for start, cell in zip(self._starts, cells, strict=True):
                yield cell, self._code.offset(corner, row * pitch + start)


class Prefetcher:
    """Fetches `share` more floats in each step. The tiles that use one stretch of packed weights
    divide the next stretch among them, so that memory is never idle and never waited for.
    """

    def __init__(self, start: Var, share: int) -> None:
        self._cursor, self._share = start.code.cell(start), share

    def step(self) -> None:
        address = self._cursor.get()
        for start in range(0, self._share, LINE):
            address.code.prefetch(address.code.offset(address, start))
        self._cursor.set(address.code.offset(address, self._share))


class ParallelPrefetcher:
    """As `Prefetcher`, along several `streams` at once, for a stretch of `steps` steps.

    Where memory is the limit, that keeps more lines on their way, and is about a tenth faster.
    """

    def __init__(self, start: Var, share: int, steps: int, streams: int) -> None:
        self._cursor, self._advance = start.code.cell(start), ceil_div(4 * share, streams)  # bytes
        self._starts = [stream * steps * self._advance for stream in range(streams)]

    def step(self) -> None:
        code = (address := self._cursor.get()).code
        for start in self._starts:
            code.prefetch(code.offset(address, start, "i8"))
        self._cursor.set(code.offset(address, self._advance, "i8"))
