"""The generator for products on AMX.

A tile is an upper and a lower half of rows, times a left and a right half of a panel. The registers
are named here and not left to LLVM, which would then also configure and spill them.
"""

import itertools
import struct

from nnrt.backends.cpu.amx import SIDE, TILE, steps_at_once
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import KernelCode
from nnrt.backends.cpu.ir import VOID, Type, Var, dot
from nnrt.backends.cpu.product_kernel import ProductGenerator, TileWork
from nnrt.backends.cpu.target import Target
from nnrt.compiler.kernels import EpilogueKernel

_SUMS, _ROWS, _COLUMNS = ((0, 1), (2, 3)), (4, 5), (6, 7)  # the registers' numbers
# The palette, then each register's bytes in a row, then its rows. All else must be zero.
_CONFIGURATION, _FIRST_HEIGHT = struct.Struct("<B15x8H16x8B8x"), 48
_BYTE = Type("i8")
_SPEEDUP, _SETUP_CYCLES = 4, 300  # estimates, which only decide how threads share the work


def emit_amx_product(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    return _AmxGenerator(code, kernel, target).emit()


class _AmxGenerator(ProductGenerator):
    needs_even_rows = True

    def _choose_passes(self) -> None:
        """There is one. Each index of the sum now stands for the steps of one instruction."""
        *outer, run = self.sum_shape
        self._steps = steps_at_once(run) if self.a_steps[-1] == 1 else 1
        self.sum_shape = (*outer, run // self._steps)
        self.passes, self.outer_rank, self.outer_count = 1, 1, self.sum_shape[0]

    def emit(self) -> Work:
        """Registers belong to a thread, so each call configures them and gives them back."""
        assert self.sections == self.b.strides[-1] == 1 and self.width == self.height == TILE
        self._configured_rows = self.code.cell(self.code.index(0))
        units, cycles, _ = super().emit()
        self.code.intrinsic("x86.tilerelease", VOID)
        return Work(units, cycles // _SPEEDUP, _SETUP_CYCLES)

    def _run_tile(self, work: TileWork, a: Var, packed: Var | None, saved: Var) -> None:
        """With an odd number of rows, both halves have the middle one, and none lies outside."""
        code, tile = self.code, work.tile
        self._prefetch_epilogue(work)
        height = tile.stop - tile.top
        self._configure(half := (height + 1) >> 1)
        tops, row_step = (code.index(0), height - half), self.rows.steps[-1]
        rows = self.rows.pointer(a, tile.place)
        start = dot([*work.batch, 0, work.panel], self.b.strides[: len(work.batch) + 2])
        panel = code.offset(code.pointers[self.b.slot], start)
        quarters = list(itertools.product((0, 1), repeat=2))
        for i, j in quarters:
            self._instruction("tilezero", [_SUMS[i][j]])
        with self._terms(0, self.outer_count) as (*outer, last):
            index = [*outer, last * self._steps]
            for i, j in quarters:
                if j == 0:
                    terms = code.offset(rows, tops[i] * row_step + dot(index, self.a_steps))
                    self._move("tileloadd64", _ROWS[i], terms, row_step)
                if i == 0:
                    columns = code.offset(panel, dot(index, self.b_steps) + j * SIDE)
                    self._move("tileloadd64", _COLUMNS[j], columns, self.b_steps[-1])
                self._instruction("tdpbusd", [_SUMS[i][j], _ROWS[i], _COLUMNS[j]])
        for i, j in quarters:
            corner = code.offset(saved, tops[i] * TILE + j * SIDE)
            self._move("tilestored64", _SUMS[i][j], corner, TILE)
        self._finish(work, code.offset(saved, tile.top * -TILE))

    def _configure(self, rows: Var) -> None:
        """That is slow, so it is done only when the rows change."""
        code, full = self.code, 4 * SIDE
        widths = [4 * self._steps if n in _ROWS else full for n in range(8)]
        fixed = _CONFIGURATION.pack(1, *widths, *[self._steps] * 8)
        with code.when(self._configured_rows.get().equals(rows) ^ 1):
            address = code.stack(_BYTE, len(fixed))
            code.store(code.pack([code.literal(_BYTE, byte) for byte in fixed]), address)
            for register in (*_SUMS[0], *_SUMS[1], *_ROWS):
                place = code.offset(address, _FIRST_HEIGHT + register, "i8")
                code.store(rows.convert("trunc", "i8"), place)
            code.intrinsic("x86.ldtilecfg", VOID, address)
            self._configured_rows.set(rows)

    def _move(self, name: str, register: int, address: Var, words_apart: int) -> None:
        self._instruction(name, [register], address, self.code.index(4 * words_apart))

    def _instruction(self, name: str, registers: list[int], *operands: Var) -> None:
        numbers = (self.code.literal(_BYTE, n) for n in registers)
        self.code.intrinsic(f"x86.{name}", VOID, *numbers, *operands)
