"""Non-maximum suppression of overlapping boxes."""

from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.core import BOOL, Primitive, Type, Value


@dataclass(frozen=True)
class Survivors(Primitive):
    """(low corners, high corners, scores, candidates) -> which candidates are kept

    Corners are (images, boxes, 2); the rest are (images, classes, boxes). A box is dropped if its
    intersection over union with a better one is over `threshold`. Unless `greedy`, that one may
    itself have been dropped. Each class keeps its best `limit` at most.
    """

    threshold: float
    limit: int
    greedy: bool = True

    def infer(self, low: Value, high: Value, scores: Value, candidates: Value) -> Type:
        return scores.shape, BOOL

    def evaluate(self, low: Array, high: Array, scores: Array, candidates: Array) -> Array:
        kept = np.zeros(scores.shape, BOOL)
        for image, kind in np.argwhere(candidates.any(axis=2)):
            boxes = np.flatnonzero(candidates[image, kind])
            boxes = boxes[np.argsort(-scores[image, kind, boxes], kind="stable")]
            kept[image, kind, boxes[self._select(low[image, boxes], high[image, boxes])]] = True
        return kept

    def _select(self, low: Array, high: Array) -> list[int]:
        """The boxes come best first."""
        areas = (high - low).prod(axis=1)
        alive = np.ones(len(areas), BOOL)
        chosen: list[int] = []
        for box in range(len(areas)):
            if len(chosen) == self.limit:
                break
            if alive[box]:
                chosen.append(box)
            elif self.greedy:
                continue
            worse = slice(box + 1, None)
            sides = np.minimum(high[box], high[worse]) - np.maximum(low[box], low[worse])
            shared = np.maximum(sides, 0).prod(axis=1)
            alive[worse] &= ~(shared / (areas[box] + areas[worse] - shared) > self.threshold)
        return chosen
