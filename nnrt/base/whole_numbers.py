"""What a compiler may learn of a parameter: whether it holds the levels of a quantizer.

Parameters are floats, which anyone may change. So a program lists what it has learned, and is
compiled again when that no longer holds.
"""

from typing import NamedTuple

import numpy as np

from nnrt.base.stored import Stored

_LOWS, _HIGHS = (128, 0, -128), (0, 127, 128, 255)


class Bounds(NamedTuple):
    """Of whole numbers. Either may be infinite."""

    low: float
    high: float

    def within(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high

    def joined(self, other: "Bounds") -> "Bounds":
        return Bounds(min(self.low, other.low), max(self.high, other.high))


NIBBLES = Bounds(0, 15), Bounds(-8, 7)


class OutdatedError(Exception):
    """A parameter has changed in a way that its program was not compiled for."""


class NeedsFloatsError(Exception):
    """A call has met a NaN, which a program of integers cannot pass on. Nothing has changed."""


def stored_bounds(stored: Stored) -> Bounds | None:
    """One of a few ranges, so that it seldom changes. None unless all are small whole numbers."""
    low, high, size = np.inf, -np.inf, 0
    for block in stored.blocks():
        if block.dtype.kind == "f" and not np.array_equal(block, np.rint(block)):
            return None
        low, high = min(low, block.min().item()), max(high, block.max().item())
        size += block.size
    if not size or low < _LOWS[-1] or high > _HIGHS[-1]:
        return None
    if size > 1 and (low, high) != (0, 0):  # a lone zero point may wander as a model trains
        for nibbles in NIBBLES:
            if Bounds(low, high).within(nibbles):
                return nibbles
    return Bounds(next(n for n in _LOWS if n <= low), next(n for n in _HIGHS if n >= high))
