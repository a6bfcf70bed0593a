"""Judging classes: of whole samples, and of each pixel."""

import math
from typing import Any

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.base.errors import counted
from nnrt.tasks.evaluation.charts import confusion_picture
from nnrt.tasks.evaluation.judging import (
    Batch,
    Figure,
    Findings,
    Judge,
    Worst,
    in_words,
    mean_of,
    spelled,
)
from nnrt.tasks.evaluation.scores import ClassScore
from nnrt.tasks.evaluation.tiles import Tile, fitted, side_by_side, with_mask

_MISTAKES, _OVERLAYS = 24, 12


class ClassJudge(Judge):
    def prepare(self) -> None:
        self.tally = self.source.tallies[self.runner, self.meaning.output]
        self.decision, self.worst = self.tally.decision, Worst(_MISTAKES)
        self.names = self.tally.names or list(map(str, range(self.decision.classes)))

    def add(self, batch: Batch, values: Array) -> None:
        labels = self.source.dataset.batch(batch.rows, self.tally.label)
        predicted = self.tally.add(values, labels)
        expected = self.decision.expected(*labels.values()) if labels else None
        self.look_at(batch, values, predicted, expected)

    def look_at(
        self, batch: Batch, values: Array, predicted: Array, expected: Array | None
    ) -> None:
        """The worst mistakes are those whose score leads the label's by the most."""
        if expected is None or predicted[0].size > 1:
            return
        scores = values.reshape(len(values), -1).astype(np.float64)
        answers, labels = predicted.ravel(), expected.ravel()
        if self.decision.axis is None:
            lead = np.abs(scores[:, 0] - self.decision.threshold)
        else:
            # Probabilities near 0 differ only in their logarithms.
            logits = np.log(scores) if self.meaning.last == "Softmax" else scores
            lead = logits.max(1) - logits[np.arange(len(labels)), labels]

        def draw(i: int) -> Tile:
            picture, label, answer = self.input_picture(batch, i), int(labels[i]), int(answers[i])
            if answer < 0:
                return Tile(picture, "label: {}\npredicted: NaN", [label])
            caption = f"label: {{}}\npredicted: {{}}\nscore: {spelled(scores[i].max())}"
            return Tile(picture, caption, [label, answer])

        self.worst.offer(batch, np.where((labels >= 0) & (answers != labels), lead, -np.inf), draw)

    def part(self, each: ClassScore) -> dict[str, Any]:
        return {"precision": each.precision, "recall": each.recall, "labelled": each.labelled}

    def gallery(self) -> list[Figure]:
        caption = "The worst mistakes: the rows where a wrong class leads the label by the most."
        return self.worst.figures("mistakes", caption, self.names)

    def findings(self) -> Findings:
        score = self.tally.score()
        found = Findings("no labels were found, so there is no accuracy", score=score)
        for each in score.classes:
            if score.accuracy is not None or each.predicted:
                own = {"predicted": each.predicted} if score.accuracy is None else self.part(each)
                found.parts.append({"number": each.number, "name": each.name, **own})
        if score.accuracy is not None:
            count = f"({score.correct:,} of {score.total:,})"
            share = f"{score.accuracy:.4f}" if score.total else "-"
            found.summary, found.measures = (
                f"accuracy {share} {count}",
                {"accuracy": score.accuracy},
            )
            if score.total and (matrix := score.confusion_matrix) is not None:
                names = [each.name for each in score.classes]
                lines = (([name], row.tolist()) for name, row in zip(names, matrix, strict=True))
                found.tables["confusion_matrix"] = ["label \\ predicted", *names], lines
                title = f"Accuracy {score.accuracy:.2%} {count}"
                caption = "The confusion matrix. Each cell is shaded by its share of the row."
                picture = confusion_picture(matrix, score.classes, title)
                found.figures.append(Figure("confusion_matrix", caption, picture))
        found.figures += self.gallery()
        return found


class SegmentationJudge(ClassJudge):
    def prepare(self) -> None:
        super().prepare()
        self.worst, self._unlabelled = Worst(_OVERLAYS), 0
        self._size = [n for n in self.decision.places if n > 1]

    def look_at(
        self, batch: Batch, values: Array, predicted: Array, expected: Array | None
    ) -> None:
        badness = np.zeros(len(values))
        if expected is not None:
            self._unlabelled += int((expected < 0).sum())
            badness = ((expected >= 0) & (predicted != expected)).reshape(len(values), -1).mean(1)
        if len(self._size) != 2:  # a volume
            return
        black = Image.new("RGB", (self._size[1], self._size[0]))
        bases = [self.photograph(batch, i) or black for i in range(len(values))]
        for i, base in enumerate(bases):
            overlay = with_mask(base, predicted[i].reshape(self._size))
            self.cells.save(batch.start + i, "classes_", overlay)

        def draw(i: int) -> Tile:
            masks = [x[i].reshape(self._size) for x in (expected, predicted) if x is not None]
            base = fitted(bases[i])
            grey = base.convert("L")  # so that every colour is a class
            picture = side_by_side([base, *(with_mask(grey, mask) for mask in masks)])
            return Tile(picture, f"{badness[i]:.1%} of the pixels are wrong" * (len(masks) > 1))

        self.worst.offer(batch, badness, draw)

    def part(self, each: ClassScore) -> dict[str, Any]:
        return {"iou": each.iou, **super().part(each)}

    def gallery(self) -> list[Figure]:
        caption = "The first rows, each as the input and the prediction."
        if self.tally.label:
            caption = "The worst rows, each as the input, the label and the prediction."
        classes = self.tally.score().classes
        seen = [x.number for x in classes if x.number and (x.labelled or x.predicted)]
        return self.worst.figures("overlays", caption, self.names, seen)

    def findings(self) -> Findings:
        found = super().findings()
        if found.measures:
            found.measures["mean_iou"] = mean_of(x.get("iou", math.nan) for x in found.parts)
            found.summary += f", {in_words(found.measures, 'mean_iou')}"
        if self._unlabelled:
            pixels = counted(self._unlabelled, "pixel")
            found.notes.append(f"The scores leave out {pixels} whose label is 255 or negative.")
        return found
