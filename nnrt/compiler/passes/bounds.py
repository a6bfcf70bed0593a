"""Proving that a value holds only whole numbers, and between which bounds. NaN is left aside."""

import functools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from nnrt.base.arrays import DType
from nnrt.base.whole_numbers import Bounds
from nnrt.compiler.passes.recompute import FREE
from nnrt.graph.core import Constant, Placeholder, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.gathering import Gather
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Place

OfInput = Callable[[Value], Bounds | None]

_DEEPEST = 40  # operations between a rounding and its use
_ANY = Bounds(-math.inf, math.inf)
_EXACT = Bounds(-(2**11), 2**11)  # in every float type


def _product(a: Bounds, b: Bounds) -> Bounds:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return Bounds(min(ends), max(ends))


def _shifted_right(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(0, a.high // 2 ** min(b.low, 64)) if min(a.low, b.low) >= 0 else _ANY


_RULES: dict[str, Callable[..., Bounds]] = {
    "add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "multiply": _product,
    "negative": lambda a: Bounds(-a.high, -a.low),
    "maximum": lambda a, b: Bounds(*map(max, a, b)),
    "minimum": lambda a, b: Bounds(*map(min, a, b)),
    "where": Bounds.joined,
    "cast": lambda a: a,
    "fmod": lambda a, b: Bounds(0, b.high - 1) if a.low >= 0 and b.low > 0 else _ANY,
    "shift_right": _shifted_right,
}


def bounds_of_type(dtype: DType) -> Bounds | None:
    if dtype.kind == "f":
        return None
    return Bounds(0, 1) if dtype.kind == "b" else Bounds(np.iinfo(dtype).min, np.iinfo(dtype).max)


class WholeNumbers:
    """`of_input` reads a parameter, so it is asked only where nothing else has said no."""

    def __init__(self, of_input: OfInput, known: Collection[Value] = ()) -> None:
        self._of_input, self._known = of_input, known
        self._found: dict[Value, Bounds | None] = {}

    def bounds(self, x: Value, depth: int = 0) -> Bounds | None:
        if x not in self._found:
            widest = bounds_of_type(x.dtype)
            found = self._derived(x, depth + 1) if depth < _DEEPEST else None
            if found and widest and not found.within(widest):  # it may wrap round
                found = None
            elif found and not widest:  # it may be rounded
                found = Bounds(
                    *(n if abs(n) <= _EXACT.high else m for n, m in zip(found, _ANY, strict=True))
                )
            self._found[x] = found or widest
        return self._found[x]

    def _derived(self, x: Value, depth: int) -> Bounds | None:
        op, inputs = x.op, x.node.inputs
        if isinstance(op, Placeholder):
            return self._of_input(x)
        if isinstance(op, Constant):
            array = op.evaluate().astype(np.float64)
            is_whole = array.size and np.isfinite(array).all() and (array == np.rint(array)).all()
            return Bounds(array.min(), array.max()) if is_whole else None
        if isinstance(op, (*FREE, Gather)) or (isinstance(op, Reduce) and op.kind != "sum"):
            return self.bounds(inputs[0], depth)
        if isinstance(op, Place):
            is_full = sum(part.size for part in inputs) == x.size
            if (is_full or float(op.fill).is_integer()) and (parts := self._all(inputs, depth)):
                fills = [] if is_full else [Bounds(op.fill, op.fill)]
                return functools.reduce(Bounds.joined, parts + fills)
        if isinstance(op, Elementwise):
            if op.name in ("rint", "floor", "ceil"):
                return (
                    _ANY if inputs[0] not in self._known else self.bounds(inputs[0], depth) or _ANY
                )
            if op.name in _RULES and (operands := self._all(inputs[op.name == "where" :], depth)):
                return _RULES[op.name](*operands)
        return None

    def _all(self, values: Sequence[Value], depth: int) -> list[Bounds]:
        """Empty unless all are whole."""
        if all(self.bounds(x, depth) for x in sorted(values, key=lambda x: x in self._known)):
            return [found for x in values if (found := self.bounds(x))]
        return []
