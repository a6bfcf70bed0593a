"""Turning an output into classes, and counting how often they are right."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.data.arrays import require_valid

_MOST_IN_A_MATRIX = 2000
_ALWAYS_LISTED = 100  # with more classes, only those that occur are listed
_VOID = 255  # in a mask, as Pascal VOC and Cityscapes mark the pixels that have no label


class Decision(NamedTuple):
    """How scores of `shape` become classes: the highest along `axis`, or 1 from `threshold`."""

    shape: Shape  # of one sample
    axis: int | None
    threshold: float = 0.5

    @property
    def classes(self) -> int:
        return 2 if self.axis is None else self.shape[self.axis]

    @property
    def places(self) -> Shape:
        """The shape of one sample's classes."""
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.axis)

    def predicted(self, scores: Array) -> Array:
        """-1 where a score is NaN, which is never right."""
        if self.axis is None:
            return np.where(np.isnan(scores), -1, scores >= self.threshold)
        return np.where(np.isnan(scores).any(self.axis + 1), -1, scores.argmax(self.axis + 1))

    def label_shape(self, stored: Shape) -> Shape | None:
        """How to read labels: a number for each place, or one-hot. None if they are neither."""
        fitting = (s for s in (self.places, self.shape) if math.prod(s) == math.prod(stored))
        return next(fitting, None)

    def expected(self, labels: Array) -> Array:
        """The classes of a batch of labels. A negative one means that there is no label."""
        if self.axis is not None and labels.shape[1:] == self.shape:
            return np.where(labels.any(self.axis + 1), labels.argmax(self.axis + 1), -1)
        if self.axis is None:
            valid, classes = labels <= 1, np.where(labels < 0, -1, labels >= 0.5)
        else:
            # With two classes, it may as well be the white of a black and white mask.
            if 2 < self.classes <= _VOID and sum(size > 1 for size in self.places) > 1:
                labels = np.where(labels == _VOID, -1, labels)
            valid, classes = (labels == np.round(labels)) & (labels < self.classes), labels
        expected = f"expected a label from 0 to {self.classes - 1}"
        require_valid(valid, labels, lambda label: f"{expected}, found {label:g}")
        return np.maximum(classes, -1).astype(np.int64)


class OutputScore(NamedTuple):
    """The classes of one output. Without labels, only the counts of predictions mean anything."""

    output: str
    total: int
    classes: list["ClassScore"]
    correct: int | None
    accuracy: float | None
    confusion_matrix: Array | None  # labels down and predictions across, for up to 2,000 classes


class ClassScore(NamedTuple):
    number: int
    name: str
    labelled: int
    predicted: int
    correct: int

    @property
    def precision(self) -> float:
        return self.correct / self.predicted if self.predicted else math.nan

    @property
    def recall(self) -> float:
        return self.correct / self.labelled if self.labelled else math.nan

    @property
    def iou(self) -> float:
        union = self.labelled + self.predicted - self.correct
        return self.correct / union if union else math.nan


@dataclass
class Tally:
    """Counts by (label, prediction). With no labels, the label is -1."""

    output: str
    decision: Decision
    names: Sequence[str]  # of the classes; may be empty
    label: dict[str, Shape]  # the variable of the dataset that has the labels, if one does
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, scores: Array, labels: Mapping[str, Array]) -> Array:
        """`labels` is the dataset's batch of `label`. Returns the predicted classes."""
        classes = self.decision.predicted(scores)
        predicted, expected = classes, np.full_like(classes, -1)
        if labels:
            expected = self.decision.expected(*labels.values())
            predicted, expected = classes[expected >= 0], expected[expected >= 0]
        base = self.decision.classes + 1
        codes, counts = np.unique((expected + 1) * base + predicted + 1, return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            self.pairs[code // base - 1, code % base - 1] += count
        return classes

    @property
    def total(self) -> int:
        return self.pairs.total()

    @property
    def correct(self) -> int:
        return sum(count for (label, answer), count in self.pairs.items() if label == answer >= 0)

    @property
    def accuracy(self) -> float:
        return self.correct / self.total if self.total else math.nan

    def _by_class(self) -> list[ClassScore]:
        labelled, predicted = Counter[int](), Counter[int]()
        for (label, answer), count in self.pairs.items():
            labelled[label] += count
            predicted[answer] += count
        listed = {*labelled, *predicted} - {-1}
        if self.decision.classes <= _ALWAYS_LISTED:
            listed.update(range(self.decision.classes))
        names = self.names or range(self.decision.classes)
        return [
            ClassScore(n, str(names[n]), labelled[n], predicted[n], self.pairs[n, n])
            for n in sorted(listed)
        ]

    def score(self) -> OutputScore:
        classes, matrix = self._by_class(), None
        if not self.label:
            return OutputScore(self.output, self.total, classes, None, None, None)
        if len(classes) <= _MOST_IN_A_MATRIX:
            positions = {score.number: i for i, score in enumerate(classes)}
            matrix = np.zeros((len(positions),) * 2, np.int64)
            for (label, answer), count in self.pairs.items():
                if min(label, answer) >= 0:
                    matrix[positions[label], positions[answer]] = count
        return OutputScore(self.output, self.total, classes, self.correct, self.accuracy, matrix)
