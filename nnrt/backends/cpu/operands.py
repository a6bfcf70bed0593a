"""The operands of a product, in the form that its kind of step reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.dots import BFLOAT16, INT8, BFloat16, Bytes, Dot, Nibbles
from nnrt.base.arrays import Array
from nnrt.base.whole_numbers import NIBBLES
from nnrt.compiler.levels import LevelFinder, Levels, shifted
from nnrt.compiler.memory import VIEWS
from nnrt.graph.core import FLOAT32, Value
from nnrt.graph.elementwise import Elementwise, cast
from nnrt.graph.views import Place, broadcast, move_axis, pad, pick, reshape

_BLOCKS = (256, 128, 64, 32, 16)  # terms that may share a scale


class Operands(NamedTuple):
    """(batch, rows, sum) and (batch, sum, columns). `settings` are (blocks, 1, columns)."""

    dot: Dot
    a: Value
    b: Value
    settings: Sequence[Value] = ()


@dataclass(frozen=True)
class _ToBFloat16(Elementwise):
    def evaluate(self, *arrays: Array) -> Array:
        bits = arrays[0].view(np.uint32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(arrays[0]), 0x7FC0, nearest).astype(BFLOAT16)


def in_groups(dot: Dot, a: Value, b: Value) -> Operands:
    """The terms that one step takes lie side by side in `a`, and with their column in `b`."""
    spare = -a.shape[-1] % dot.group
    a = pad(a, [(0, 0)] * (a.ndim - 1) + [(0, spare)])
    b = pad(b, [(0, 0)] * (b.ndim - 2) + [(0, spare), (0, 0)])
    *outer, terms, columns = b.shape
    b = move_axis(reshape(b, (*outer, terms // dot.group, dot.group, columns)), -2, -1)
    return Operands(dot, a, reshape(b, (*b.shape[:-2], columns * dot.group)))


def in_bfloat16(a: Value, b: Value) -> Operands | None:
    if a.shape[-1] % BFloat16.group:
        return None
    rounded = _ToBFloat16("bfloat16", BFLOAT16)
    return in_groups(BFloat16(), _at_source(a, rounded), rounded(b))


def with_levels(a: Value, b: Value, finder: LevelFinder) -> Operands | None:
    """If the matrix `b` is dequantized from levels, the kernel reads those."""
    terms = b.shape[0]
    for size in (terms, *(n for n in _BLOCKS if terms % n == 0)):
        levels = finder.in_blocks(b, 0, size)
        if levels and levels.scale is not None and levels.is_even_along([1]):
            return _with_levels(reshape(a, (*a.shape[:-1], terms // size, size)), levels, finder)
    return None


def _with_levels(a: Value, levels: Levels, finder: LevelFinder) -> Operands:
    blocks, size, columns = levels.shape
    dot, shift, steps = Bytes(), levels.shift_for(INT8), levels.steps(INT8)
    nibbles = [each for each in NIBBLES if levels.bounds.within(each)]
    if nibbles and size % 2 == 0:
        dot, shift = Nibbles(), int(-8 - nibbles[0].low)
        pairs = reshape(cast(steps, FLOAT32) + shift, (blocks, size // 2, 2, columns))
        first, second = (pick(pairs, n, 2) for n in (0, 1))
        steps = cast(second * 16 + (first + cast(first < 0, FLOAT32) * 16), INT8)
    assert levels.scale is not None
    settings = [levels.scale]
    if finder.numbers.bounds(levels.zero) != (-shift, -shift):
        settings.append(shifted(shift, FLOAT32, levels.zero))
    return Operands(dot, a, steps, [broadcast(x, (blocks, 1, columns)) for x in settings])


def _at_source(x: Value, convert: Callable[[Value], Value]) -> Value:
    """Before any views and padding, so that each cell is converted once, where it is made."""
    op, inputs = x.op, x.node.inputs
    if isinstance(op, VIEWS) or (isinstance(op, Place) and op.fill == 0 and len(inputs) == 1):
        return op(_at_source(inputs[0], convert))
    return convert(x)
