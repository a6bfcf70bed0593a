"""The primitives. Queries, keys and values are (batch, length, width), and masks are (batch,
queries, keys). The batch may have several axes, and any axis of size 1 stretches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, ceil_div
from nnrt.compiler.kernels import Apply, CustomKernel, Incoming, Term
from nnrt.compiler.memory import View
from nnrt.graph.core import FLOAT32, Constant, Type, Value


@dataclass(frozen=True)
class Scoring(CustomKernel):
    """The last term goes into the softmax. Input 0 is a query times a key; the rest are masks."""

    scoring: tuple[Term, ...]

    def takes(self, number: int, view: View) -> bool:
        return number != 0 or view.has_dense_rows

    def scores(self, q: Array, k: Array, masks: Sequence[Array]) -> Array:
        return _evaluated(self.scoring, q @ k.swapaxes(-1, -2), *masks)


@dataclass(frozen=True)
class Normalizers(Scoring):
    """(queries, keys, masks...) -> each query's greatest score, and its sum of weights"""

    def infer(self, q: Value, *_: Value) -> Type:
        return (*q.shape[:-1], 2), FLOAT32

    def evaluate(self, q: Array, k: Array, *masks: Array) -> Array:
        most = (scores := self.scores(q, k, masks)).max(-1, keepdims=True, initial=-np.inf)
        return np.concatenate([most, np.exp(scores - most).sum(-1, keepdims=True)], -1)


@dataclass(frozen=True)
class Attention(Scoring):
    """(queries, keys, values, masks...) -> (batch, queries, width of the values)"""

    zeroes_nan: bool  # in a row of weights, as PyTorch does where every key is masked

    def infer(self, q: Value, k: Value, v: Value, *masks: Value) -> Type:
        return (*q.shape[:-1], v.shape[-1]), FLOAT32

    def evaluate(self, q: Array, k: Array, v: Array, *masks: Array) -> Array:
        weights = _weights(
            self.scores(q, k, masks), Normalizers(self.scoring).evaluate(q, k, *masks)
        )
        return np.asarray((np.nan_to_num(weights) if self.zeroes_nan else weights) @ v)


@dataclass(frozen=True)
class AttentionGradients(Scoring):
    """(queries, keys, values, dy, normalizers, each query's sum of y dy, masks...) -> gradients

    They are (batch, parts, rows, width). Each part of the keys has rows for those keys, then for
    their values, and then its share for all queries. `sloping` is the gradient of `scoring`.
    """

    sloping: tuple[Term, ...]
    part: int

    def takes(self, number: int, view: View) -> bool:
        return number not in (0, 3, 4) or view.has_dense_rows

    def infer(self, q: Value, k: Value, *_: Value) -> Type:
        *batch, queries, width = q.shape
        return (*batch, ceil_div(k.shape[-2], self.part), 2 * self.part + queries, width), FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        q, k, v, dy, normalizers, mean, *masks = arrays
        weights = _weights(self.scores(q, k, masks), normalizers)
        slopes = _evaluated(self.sloping, weights * (dy @ v.swapaxes(-1, -2) - mean), *masks)
        parts = []
        for start in range(0, k.shape[-2], self.part):
            own = slice(start, start + self.part)
            rows = [slopes[..., own].swapaxes(-1, -2) @ q, weights[..., own].swapaxes(-1, -2) @ dy]
            spare = [*[(0, 0)] * (q.ndim - 2), (0, self.part - rows[0].shape[-2]), (0, 0)]
            rows = [*(np.pad(x, spare) for x in rows), slopes[..., own] @ k[..., own, :]]
            parts.append(np.concatenate(rows, -2))
        return np.stack(parts, -3)


def _weights(scores: Array, normalizers: Array) -> Array:
    return np.asarray(np.exp(scores - normalizers[..., :1]) / normalizers[..., 1:])


def _evaluated(formula: Sequence[Term], *inputs: Array) -> Array:
    terms: list[Array] = []
    for term in formula:
        if isinstance(term, Apply):
            terms.append(term.op.evaluate(*(terms[i] for i in term.operands)))
        else:
            assert isinstance(term, Incoming | Constant)
            terms.append(inputs[term.index] if isinstance(term, Incoming) else term.evaluate())
    return terms[-1]
