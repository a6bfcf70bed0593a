"""The ways in which one step of a product multiplies: floats, integers, or floats by levels.

A step takes a `group` of terms. For each row it reads whole words of the left input, and for each
column one `element` of the panel.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnrt.backends.cpu.ir import FLOAT, Type, Var
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import Array, DType
from nnrt.graph.core import FLOAT32, INT32

INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
BFLOAT16: DType = np.dtype(np.uint16)  # its bits: NumPy has no such type


@dataclass(frozen=True)
class Dot:
    """float32 by float32."""

    left: ClassVar[DType] = FLOAT32
    result: ClassVar[DType] = FLOAT32
    group: ClassVar[int] = 1
    element: ClassVar[str] = "float"
    element_bytes: ClassVar[int] = 4
    spare_registers: ClassVar[int] = 0  # beyond the sums, a row of the panel and one scalar

    @property
    def words(self) -> int:
        """That a step reads of each row."""
        return self.group * self.left.itemsize // 4

    def phases(self) -> Sequence["Dot"]:
        """The parts of a step. Each goes over the whole tile before the next begins."""
        return (self,)

    def columns(self, address: Var, lanes: int, step: int, settings: Sequence[Var]) -> list[Var]:
        """What one vector of columns gives to a step."""
        return [address.code.load_strided(Type("float", lanes), address, step)]

    def added(self, sums: Var, row: Var, columns: Sequence[Var]) -> Var:
        """`row` is the address of the left input's terms."""
        code = sums.code
        for number, vector in enumerate(columns):
            scalar = code.load(FLOAT, code.offset(row, number))
            sums = sums + code.splat(scalar, sums.type.lanes) * vector
        return sums

    def numbers(self, a: Array, b: Array, *settings: Array) -> tuple[Array, Array]:
        """What the operands stand for. A group's terms lie along the last axis of both."""
        return a, b


@dataclass(frozen=True)
class Paired(Dot):
    """Four terms with three multiplications, as `pairing` explains.

    A vector's columns lie side by side for one term, and then for the next.
    """

    group = 4
    element = "<4 x float>"
    element_bytes = 16

    def phases(self) -> Sequence[Dot]:
        """With the pair first or last, LLVM copies the sums from register to register."""
        return _Terms((2,)), _Terms((0, 1)), _Terms((3,))


@dataclass(frozen=True)
class _Terms(Dot):
    """One of a `Paired` step's terms, or two."""

    places: tuple[int, ...]

    def columns(self, address: Var, lanes: int, step: int, settings: Sequence[Var]) -> list[Var]:
        code = address.code
        return [
            code.load(Type("float", lanes), code.offset(address, n * lanes)) for n in self.places
        ]

    def added(self, sums: Var, row: Var, columns: Sequence[Var]) -> Var:
        code, lanes = sums.code, sums.type.lanes
        a, b = (
            [code.splat(code.load(FLOAT, code.offset(row, n)), lanes) for n in self.places],
            columns,
        )
        return sums + (a[0] * b[0] if len(a) == 1 else (a[0] + b[1]) * (a[1] + b[0]))


@dataclass(frozen=True)
class _Words(Dot):
    """Each 32-bit lane multiplies a group of narrow numbers, and adds them to its sum."""

    result = INT32
    group = 4
    element = "i32"

    def columns(self, address: Var, lanes: int, step: int, settings: Sequence[Var]) -> list[Var]:
        assert step == 1
        return [address.code.load(Type("i32", lanes), address)]

    def added(self, sums: Var, row: Var, columns: Sequence[Var]) -> Var:
        word = sums.code.splat(sums.code.load(Type("i32"), row), sums.type.lanes)
        return self._added(sums, word, *columns)

    def _added(self, sums: Var, word: Var, vector: Var) -> Var:
        raise NotImplementedError


@dataclass(frozen=True)
class Vnni(_Words):
    left = UINT8

    def _added(self, sums: Var, word: Var, vector: Var) -> Var:
        name = f"x86.avx512.vpdpbusd.{32 * sums.type.lanes}"
        return sums.code.intrinsic(name, sums.type, sums, word, vector)


@dataclass(frozen=True)
class ArmDot(_Words):
    left = INT8

    def _added(self, sums: Var, word: Var, vector: Var) -> Var:
        operands = (x.seen_as("i8") for x in (vector, word))
        return sums.code.intrinsic("aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


@dataclass(frozen=True)
class Pairs(_Words):
    """Bytes are widened to 16 bits first. x86's product of bytes would saturate."""

    instruction: str | None
    left = np.dtype(np.int16)
    group = 2
    element = "i16"
    element_bytes = 2
    spare_registers = 1

    def columns(self, address: Var, lanes: int, step: int, settings: Sequence[Var]) -> list[Var]:
        assert step == 1
        return [address.code.load(Type("i8", 2 * lanes), address).convert("sext", "i16")]

    def _added(self, sums: Var, word: Var, vector: Var) -> Var:
        code, pair = sums.code, word.seen_as("i16")
        if self.instruction:
            return sums + code.intrinsic(self.instruction, sums.type, pair, vector)
        terms = pair.convert("sext", "i32") * vector.convert("sext", "i32")
        even, odd = (code.shuffle(terms, terms, range(n, terms.type.lanes, 2)) for n in (0, 1))
        return sums + (even + odd)


@dataclass(frozen=True)
class BFloat16(_Words):
    left = BFLOAT16
    result = FLOAT32
    group = 2

    def _added(self, sums: Var, word: Var, vector: Var) -> Var:
        operands = (x.seen_as("bfloat") for x in (vector, word))
        return sums.code.intrinsic("x86.avx512bf16.dpbf16ps.512", sums.type, sums, *operands)

    def numbers(self, a: Array, b: Array, *settings: Array) -> tuple[Array, Array]:
        left, right = ((x.astype(np.uint32) << 16).view(FLOAT32) for x in (a, b))
        return left, right


@dataclass(frozen=True)
class Bytes(Dot):
    """Floats by signed levels. The settings are each weight's scale and, unless it is 0, zero."""

    element = "i8"
    element_bytes = 1

    def columns(self, address: Var, lanes: int, step: int, settings: Sequence[Var]) -> list[Var]:
        assert step == 1
        code, floats = address.code, Type("float", lanes)
        cells = code.load(Type("i8", lanes), address).convert("sext", "i32")
        scale, *zero = (code.load(floats, x) for x in settings)
        levels = (x.convert("sitofp", "float") for x in self._levels(cells))
        return [functools.reduce(Var.__sub__, zero, x).rounded("", "fmul", scale) for x in levels]

    def _levels(self, cells: Var) -> list[Var]:
        return [cells]

    def numbers(self, a: Array, b: Array, *settings: Array) -> tuple[Array, Array]:
        scale, *zero = settings
        return a, (b - sum(zero)).astype(FLOAT32) * scale


@dataclass(frozen=True)
class Nibbles(Bytes):
    """As `Bytes`, with two terms in each: the first in its low half."""

    group = 2
    spare_registers = 4

    def _levels(self, cells: Var) -> list[Var]:
        return [(cells << 28) >> 28, cells >> 4]

    def numbers(self, a: Array, b: Array, *settings: Array) -> tuple[Array, Array]:
        return super().numbers(a, np.concatenate([(b << 4) >> 4, b >> 4], -1), *settings)


def integer_dot(target: Target) -> Dot:
    """The fastest form that is exact on this processor."""
    if target.has("avx512vnni") or (target.has("avxvnni") and target.lanes == 8):
        return Vnni()
    if target.is_arm and target.has("dotprod"):
        return ArmDot()
    feature, instruction = {
        16: ("avx512bw", "x86.avx512.pmaddw.d.512"),
        8: ("avx2", "x86.avx2.pmadd.wd"),
        4: ("", "x86.sse2.pmadd.wd"),
    }[target.lanes]
    return Pairs(instruction if target.is_x86 and (not feature or target.has(feature)) else None)
