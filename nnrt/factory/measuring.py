"""Sizes that depend on data. Each is a symbol, which gets its value during a run."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.graph.core import Value
from nnrt.graph.sizes import Assumptions, Condition, hint_of

_LIKELY_SIZE, _LARGEST = 16, 2**31 - 2


class Measure(NamedTuple):
    """A value whose cells give `symbols` theirs."""

    value: Value
    symbols: Sequence[str]


class UnmeasuredError(Exception):
    """Building cannot go on until a run has told what the data give here."""


class Freedom(IntEnum):
    """Which sizes a build leaves symbolic. Each is tried only if building with more has failed."""

    NONE = 0  # which gives the clearest refusal
    KNOWN = 1  # those that the call has shown, and that are not 0
    COUNTS = 2  # also those that are 0, and counts that are yet to be measured
    ALL = 3  # also any other lone number that is yet to be measured


class Measurer:
    """Makes the symbols for one build. `known` has what this call's data have given so far.

    A size that is not left symbolic is a number, with the condition that its symbol has that value.
    """

    def __init__(
        self, assumptions: Assumptions, known: Mapping[str, int], freedom: Freedom
    ) -> None:
        self.assumptions, self._known, self._freedom = assumptions, known, freedom
        self.is_symbolic = freedom > Freedom.NONE

    def count(self, name: str, guess: int) -> int:
        return self._size(name, hint_of(guess), Freedom.COUNTS)

    def cells(self, names: Sequence[str], dtype: DType, are_sizes: bool) -> Array:
        """Sizes stay symbolic. Any other number is a setting, which gets a program of its own."""
        if are_sizes and dtype.kind in "iu":
            guess = _LIKELY_SIZE if len(names) == 1 else None
            return np.array([self._size(name, guess, Freedom.ALL) for name in names], object)
        numbers = np.array([int(self._size(name, None, Freedom.ALL)) for name in names], np.int64)
        return (numbers.view(np.float64) if dtype.kind == "f" else numbers).astype(dtype)

    def given(self, name: str, least: int) -> int:
        """The size of an input."""
        return self._left_free(self.assumptions.symbol(name, self._known[name], least))

    def _size(self, name: str, guess: int | None, needed: Freedom) -> int:
        value = self._known.get(name, guess if self._freedom >= needed else None)
        if value is None:
            raise UnmeasuredError
        if not 0 <= value <= _LARGEST:  # which has another meaning, such as the end of an axis
            return int(self.assumptions.symbol(name, value, -math.inf))
        symbol = self.assumptions.symbol(name, value, 0)
        for low, high in ((0, symbol), (symbol, _LARGEST)):
            self.assumptions.assume(Condition(low, "<=", high, self.assumptions.place))
        return self._left_free(symbol)

    def _left_free(self, symbol: int) -> int:
        needed = Freedom.KNOWN if hint_of(symbol) else Freedom.COUNTS
        return symbol if self._freedom >= needed else int(symbol)


def as_sizes(array: Array) -> list[int]:
    """What a measured array gives its symbols. A float gives its bits."""
    cells = array.astype(np.float64).view(np.int64) if array.dtype.kind == "f" else array
    return list(map(int, cells.ravel().tolist()))
