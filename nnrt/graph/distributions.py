"""Draws that need rejection or a search.

Each element has its own SplitMix64 sequence, which follows from its position and a stream's two
words. So a GPU, with a thread for each element, draws the same numbers.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import require
from nnrt.graph.core import INT32, Primitive, Type, Value

FEW_TRIES = 16  # a binomial draw makes this many one by one
_STEP = np.uint64(0x9E3779B97F4A7C15)


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31))


class _Sequences:
    """Each method draws one number for each of `cells`."""

    def __init__(self, count: int, first: Array, second: Array) -> None:
        seed = np.uint64(first.item() << 32 | second.item())
        self._states = _mix(seed + np.arange(count, dtype=np.uint64) * _STEP)

    def uniform(self, cells: Array | slice = slice(None)) -> Array:
        """Never 0 or 1."""
        self._states[cells] += _STEP
        return ((_mix(self._states[cells]) >> 12) + 0.5) * 2.0**-52

    def log_gamma(self, cells: Array, shape: Array | float) -> Array:
        """By Marsaglia and Tsang's method. A logarithm, because small shapes underflow."""
        shape = np.broadcast_to(shape, cells.shape)
        centres, result = np.where(shape < 1, shape + 1, shape) - 1 / 3, np.empty(len(cells))
        pending: Array = np.arange(len(cells))
        while pending.size:
            radius, turn, bar = (self.uniform(cells[pending]) for _ in range(3))
            x, d = np.sqrt(-2 * np.log(radius)) * np.cos(math.tau * turn), centres[pending]
            root = 1 + x / np.sqrt(9 * d)
            v = root * root * root
            result[pending] = np.log(d * v)
            pending = pending[(v <= 0) | (np.log(bar) >= x * x / 2 + d * (1 - v + np.log(v)))]
        small = shape < 1
        result[small] += np.log(self.uniform(cells[small])) / shape[small]
        return result

    def gamma(self, cells: Array, shape: float, scale: float) -> Array:
        return np.asarray(np.exp(self.log_gamma(cells, shape)) * scale)

    def beta(self, cells: Array, a: Array | float, b: Array | float) -> Array:
        first = self.log_gamma(cells, a)
        return np.asarray(1 / (1 + np.exp(self.log_gamma(cells, b) - first)))

    def binomial(self, cells: Array, tries: float, chance: float) -> Array:
        """The median of many uniform tries is a beta draw, and decides half of them."""
        left, p = np.full(len(cells), tries, np.int64), np.full(len(cells), chance, np.float64)
        won = np.zeros_like(left)
        while (at := np.flatnonzero(left > FEW_TRIES)).size:
            half = left[at] // 2
            median = self.beta(cells[at], half + 1, left[at] - half)
            under = median < p[at]
            won[at] += np.where(under, half + 1, 0)
            left[at] = np.where(under, left[at] - half - 1, half)
            p[at] = np.where(under, (p[at] - median) / (1 - median), p[at] / median)
        for done in range(left.max(initial=0)):
            won += (self.uniform(cells) < p) & (done < left)
        return won


@dataclass(frozen=True)
class Draw(Primitive):
    """(word, word) -> numbers from `distribution`"""

    distribution: Literal["beta", "binomial", "gamma"]
    parameters: tuple[float, float]
    shape: Shape
    dtype: DType

    def infer(self, first: Value, second: Value) -> Type:
        return self.shape, self.dtype

    def evaluate(self, first: Array, second: Array) -> Array:
        count = math.prod(self.shape)
        method = getattr(_Sequences(count, first, second), self.distribution)
        numbers = method(np.arange(count), *self.parameters)
        return np.asarray(numbers, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Choose(Primitive):
    """(weights, word, word) -> `count` indices for each row of weights"""

    count: int
    replace: bool
    may_refuse: ClassVar[bool] = True

    def infer(self, weights: Value, first: Value, second: Value) -> Type:
        return (weights.shape[0], self.count), INT32

    def evaluate(self, weights: Array, first: Array, second: Array) -> Array:
        weights = weights.astype(np.float64)
        self._check(weights)
        shape = (len(weights), self.count) if self.replace else weights.shape
        points = _Sequences(math.prod(shape), first, second).uniform().reshape(shape)
        if not self.replace:
            # Exponential clocks with these rates ring in the order of successive draws.
            times = np.where(weights > 0, -np.log(points) / weights, np.inf)
            return np.argsort(times, kind="stable")[:, : self.count].astype(INT32)
        bounds = weights.cumsum(axis=1)
        pairs = zip(bounds / bounds[:, -1:], points, strict=True)
        return np.array([row.searchsorted(drawn, "right") for row, drawn in pairs], INT32)

    def _check(self, weights: Array) -> None:
        bad = weights[~(np.isfinite(weights) & (weights >= 0))]
        require(not bad.size, f"weights must be finite and not negative, found {bad[:1].sum():g}")
        needed, found = 1 if self.replace else self.count, (weights > 0).sum(axis=1).min()
        require(found >= needed, f"expected {needed} or more positive weights, found {found}")
