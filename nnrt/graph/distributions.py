"""Draws that need rejection or a search. NumPy makes them, seeded by a stream's two words."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import require
from nnrt.graph.core import INT32, Primitive, Type, Value


def _generator(first: Array, second: Array) -> np.random.Generator:
    return np.random.default_rng([first.item(), second.item()])


@dataclass(frozen=True)
class Draw(Primitive):
    """(word, word) -> numbers from the method of NumPy's generator that has this name"""

    distribution: Literal["beta", "binomial", "gamma"]
    parameters: tuple[float, float]
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Value) -> Type:
        return self.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        method = getattr(_generator(*arrays), self.distribution)
        return np.asarray(method(*self.parameters, self.shape), self.dtype)


@dataclass(frozen=True)
class Choose(Primitive):
    """(weights, word, word) -> `count` indices for each row of weights"""

    count: int
    replace: bool
    may_refuse: ClassVar[bool] = True

    def infer(self, *inputs: Value) -> Type:
        return (inputs[0].shape[0], self.count), INT32

    def evaluate(self, *arrays: Array) -> Array:
        weights, generator = arrays[0].astype(np.float64), _generator(*arrays[1:])
        self._check(weights)
        if not self.replace:
            # Exponential clocks with these rates ring in the order of successive draws.
            times = generator.standard_exponential(weights.shape) / weights
            return np.argsort(np.where(weights > 0, times, np.inf))[:, : self.count].astype(INT32)
        bounds = weights.cumsum(axis=1)
        points = generator.random((len(weights), self.count))
        pairs = zip(bounds / bounds[:, -1:], points, strict=True)
        return np.array([row.searchsorted(drawn, "right") for row, drawn in pairs], INT32)

    def _check(self, weights: Array) -> None:
        bad = weights[~(np.isfinite(weights) & (weights >= 0))]
        require(not bad.size, f"weights must be finite and not negative, found {bad[:1].sum():g}")
        needed, found = 1 if self.replace else self.count, (weights > 0).sum(axis=1).min()
        require(found >= needed, f"expected {needed} or more positive weights, found {found}")
