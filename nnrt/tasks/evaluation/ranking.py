"""How well a score ranks the positive rows above the others: the ROC curve and its measures."""

import math
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array

MOST_SCORES = 2**20
_SIGN = np.uint32(2**31)


def _keys(scores: Array) -> Array:
    """Whole numbers in the order of the scores, so that clearing low bits rounds those down."""
    bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # the sum has no -0
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _scores(keys: Array) -> Array:
    keys = np.maximum(keys, _keys(np.array([-np.inf])))
    return np.where(keys & _SIGN, keys & ~_SIGN, ~keys).view(np.float32)


class Roc(NamedTuple):
    """A row counts as positive if its score is at least the threshold."""

    thresholds: Array  # the highest first
    counts: Array  # of the negative and the positive rows that have each as their score

    @property
    def is_defined(self) -> bool:
        return bool(self.counts.sum(0).all())

    @property
    def rates(self) -> Array:
        """Of false and of true positives, from where no row counts as positive."""
        return np.vstack([[0, 0], self.counts.cumsum(0) / self.counts.sum(0)])

    @property
    def best(self) -> int:
        """The threshold at which the true positive rate leads the false one by the most."""
        (negatives, positives), (false, true) = self.counts.sum(0), self.counts.cumsum(0).T
        return int(np.argmax(true * float(negatives) - false * float(positives)))

    def measures(self) -> dict[str, float]:
        names = "auc average_precision best_threshold true_positive_rate false_positive_rate"
        if not self.is_defined:
            return dict.fromkeys(names.split(), math.nan)
        (false, true), passed, best = self.rates.T, self.counts.cumsum(0), self.best
        values = (
            np.trapezoid(true, false),
            np.diff(true) @ (passed[:, 1] / passed.sum(1)),
            self.thresholds[best],
            true[best + 1],
            false[best + 1],
        )
        return dict(zip(names.split(), map(float, values), strict=True))


class Ranking:
    """Counts the rows that have each score. Past `most` scores, they lose their last bits."""

    def __init__(self, most: int = MOST_SCORES) -> None:
        self._most, self._lost_bits = most, 0
        self._keys, self._counts = np.empty(0, np.uint32), np.empty((0, 2), np.int64)
        self._new_keys, self._new_labels = bytearray(), bytearray()

    def add(self, scores: Array, labels: Array) -> None:
        """A label is 1, 0, or negative if there is none. A NaN score is as wrong as can be."""
        scores = np.where(np.isnan(scores), np.where(labels > 0, -np.inf, np.inf), scores)
        self._new_keys += _keys(scores[labels >= 0]).tobytes()
        self._new_labels += (labels[labels >= 0] > 0).tobytes()
        if len(self._new_labels) >= self._most:
            self._merge()

    def roc(self) -> Roc:
        self._merge()
        return Roc(_scores(self._keys)[::-1], self._counts[::-1])

    def _merge(self) -> None:
        keys = np.concatenate([self._keys, np.frombuffer(self._new_keys, np.uint32)])
        new = np.eye(2, dtype=np.int64)[np.frombuffer(self._new_labels, np.uint8)]
        self._new_keys, self._new_labels = bytearray(), bytearray()
        order = np.argsort(keys)
        keys, counts = keys[order], np.vstack([self._counts, new])[order]
        while np.count_nonzero(np.diff(keys >> self._lost_bits)) >= self._most:
            self._lost_bits += 1
        self._keys, starts = np.unique(keys >> self._lost_bits << self._lost_bits, True)
        self._counts = np.add.reduceat(counts, starts)
