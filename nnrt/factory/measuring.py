"""Sizes that depend on data. Each is a symbol, which gets its value during a run."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.graph.core import Value
from nnrt.graph.sizes import Assumptions, Condition, hint_of


class Measure(NamedTuple):
    """A value whose cells give `symbols` theirs."""

    value: Value
    symbols: Sequence[str]


class UnmeasuredError(Exception):
    """Building cannot go on until a run has told what the data give here."""


class Measurer:
    """Makes the symbols for one build. `known` has what this call's data have given so far.

    If it `guesses`, building goes on past a count that is not known yet. Unless `is_symbolic`,
    each size is a number, with the condition that its symbol has that value.
    """

    def __init__(
        self, assumptions: Assumptions, known: Mapping[str, int], guesses: bool, is_symbolic: bool
    ) -> None:
        self.assumptions, self._known = assumptions, known
        self._guesses, self.is_symbolic = guesses, is_symbolic

    def count(self, name: str, guess: int) -> int:
        if self._guesses and name not in self._known:
            return self.assumptions.symbol(name, hint_of(guess), least=0)
        return self._size(name)

    def cells(self, names: Sequence[str], dtype: DType) -> Array:
        """Whole numbers stay symbolic. Any other is a setting, which gets a program of its own."""
        if dtype.kind in "iu":
            return np.array([self._size(name) for name in names], object)
        numbers = np.array([int(self._size(name)) for name in names], np.int64)
        return (numbers.view(np.float64) if dtype.kind == "f" else numbers).astype(dtype)

    def _size(self, name: str) -> int:
        if name not in self._known:
            raise UnmeasuredError
        value = self._known[name]
        symbol = self.assumptions.symbol(name, value, 0 if value >= 0 else -math.inf)
        # A negative number has some other meaning. So may 0, if building has failed to guess.
        if value > 0 or (value == 0 and self._guesses):
            self.assumptions.assume(Condition(0, "<=", symbol, self.assumptions.place))
            return symbol if self.is_symbolic else int(symbol)
        return int(symbol)


def as_sizes(array: Array) -> list[int]:
    """What a measured array gives its symbols. A float gives its bits."""
    cells = array.astype(np.float64).view(np.int64) if array.dtype.kind == "f" else array
    return list(map(int, cells.ravel().tolist()))
