"""How the rows of a product are cut into register tiles."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from typing import NamedTuple

from nnrt.backends.cpu.ir import Function, Index, Var, dot, unravel
from nnrt.backends.cpu.tiling import evenly_spaced
from nnrt.base.arrays import Shape, ceil_div
from nnrt.graph.sizes import is_symbolic, larger


class Tile(NamedTuple):
    top: Var  # the row of its first sums
    start: Index  # the rows that it finishes
    stop: Var
    place: list[Index]  # with free rows, where `top` lies on each run


class FixedRows:
    """Every tile has one height. The last moves back to stay inside, and skips what it repeats."""

    def __init__(self, code: Function, runs: Shape, steps: Shape, height: int) -> None:
        self._code, self.runs, self.steps, self.height = code, runs, steps, height
        self.total = math.prod(runs)

    @property
    def tiles(self) -> int:
        return ceil_div(self.total, self.height)

    def tile(self, number: Index) -> Tile:
        top = self._code.index(number * self.height).at_most(self.total - self.height)
        return Tile(top, number * self.height, top + self.height, [])

    def pointers(self, a: Var, tile: Tile) -> Iterator[list[Var]]:
        """The body of a loop over this is printed for each height, with a pointer to each row."""
        if self.runs and evenly_spaced(self.runs, self.height):
            yield self._evenly(self.pointer(a, unravel(tile.top, self.runs)), self.height)
        else:
            yield [self.pointer(a, unravel(tile.top + i, self.runs)) for i in range(self.height)]

    def pointer(self, a: Var, place: list[Index]) -> Var:
        return self._code.offset(a, dot(place, self.steps))

    def _evenly(self, first: Var, height: int) -> list[Var]:
        return [self._code.offset(first, i * self.steps[-1]) for i in range(height)]


class FreeRows(FixedRows):
    """The tiles of each run of rows share it evenly, and each height has its own inner loop.

    So one row, a few and many all run without waste, and no sum depends on the number of rows.
    """

    @property
    def tiles(self) -> int:
        return math.prod(self.runs[:-1]) * self._in_run

    @property
    def _in_run(self) -> int:
        return ceil_div(self.runs[-1], self.height)

    def tile(self, number: Index) -> Tile:
        *outer, length = self.runs
        *place, within = unravel(number, (*outer, self._in_run))
        least = length // larger(1, self._in_run)
        taller, within = length - least * self._in_run, self._code.index(within)
        start = within * least + within.at_most(taller)
        top = dot(place, [math.prod(self.runs[i + 1 :]) for i in range(len(outer))]) + start
        stop = top + least + (within < taller).convert("zext", "i64")
        return Tile(self._code.index(top), top, self._code.index(stop), [*place, start])

    def pointers(self, a: Var, tile: Tile) -> Iterator[list[Var]]:
        length, first = self.runs[-1], self.pointer(a, tile.place)
        if is_symbolic(length):
            heights = {*range(1, self.height + 1)}
        else:
            heights = {length // self._in_run, ceil_div(length, self._in_run)}
        for height in sorted(heights, reverse=True):
            is_it = (tile.stop - tile.top).equals(height)
            with self._code.when(is_it) if len(heights) > 1 else nullcontext():
                yield self._evenly(first, height)


class RowCursor:
    """Counts through `runs` from row `start`. A division for each row would outlast a short sum."""

    def __init__(self, code: Function, runs: Shape, start: Index | list[Var]) -> None:
        self._code, self._runs = code, runs
        place = start if isinstance(start, list) else unravel(start, runs)
        self._digits = [code.cell(code.index(digit)) for digit in place]

    def copy(self) -> "RowCursor":
        return RowCursor(self._code, self._runs, [digit.get() for digit in self._digits])

    def take(self) -> list[Index]:
        """The place of the next row."""
        place = [digit.get() for digit in self._digits]
        with ExitStack() as carries:
            for axis in reversed(range(len(place))):
                self._digits[axis].set(following := place[axis] + 1)
                if axis:
                    carries.enter_context(self._code.when(following.equals(self._runs[axis])))
                    self._digits[axis].set(self._code.index(0))
        return [*place]
