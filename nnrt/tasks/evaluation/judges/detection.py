"""Judging detectors by their mean average precision."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.base.errors import located, require
from nnrt.data.arrays import require_valid
from nnrt.data.class_names import Classes
from nnrt.tasks.evaluation.boxes import (
    RECALLS,
    REGIONS,
    Boxes,
    Detections,
    listed_detections,
    matched,
)
from nnrt.tasks.evaluation.charts import LINE_COLOURS, Chart, drawable
from nnrt.tasks.evaluation.judging import (
    Batch,
    Figure,
    Findings,
    Judge,
    Worst,
    in_words,
    mean_of,
)
from nnrt.tasks.evaluation.source import RENAMING
from nnrt.tasks.evaluation.tiles import Tile, fitted, side_by_side, with_boxes

_SIDE, _PICTURES = 224, 12
_LEAST_DRAWN, _MOST_DRAWN = 0.25, 100  # a score, and a number of boxes
_FAR_OUTSIDE = 2  # a share of the picture that only a number of pixels would reach
_NO_BOXES = Boxes(np.empty(0, np.int64), np.empty((0, 4)), np.empty(0))
_LEVELS = {"ap": slice(None), "ap50": slice(0, 1), "ap75": slice(5, 6)}  # of the overlaps


class DetectionJudge(Judge):
    def prepare(self) -> None:
        dataset, self._grid = self.source.dataset, self.meaning.grid
        count = self._grid.classes if self._grid else self.meaning.shape[1] - 5
        self._has_grid_labels = bool(self._grid and self.label) and REGIONS in dataset
        is_listed = self.label and self.stored[1:] == (5,)
        if self.label and not (self._has_grid_labels or is_listed):
            raise self.unfit("rows of class, centre x, centre y, width and height")
        own, shown = dataset.class_names.get(self.label, ()), self.source.class_names(count)
        saved = self.source.saved_names(count)
        known = next((x for x in (shown, saved) if Classes(x).knows_any(own)), saved)
        self._numbers = np.arange(count)  # the output's class for each of the labels'
        with located(dataset.table.path):
            if own and known:
                self._numbers = np.array(Classes(known).numbers_of(own, RENAMING))
            require(
                len(own) <= count,
                f"the header names {len(own)} classes, but the detector has {count}",
            )
        self.names = shown or [*own, *map(str, range(len(own), count))]
        self._labelled, self._predicted = np.zeros((2, count), np.int64)
        self._detections, self._worst, self._outside = Detections(), Worst(_PICTURES), 0

    def _found(self, batch: Batch, values: Array) -> Iterator[Boxes]:
        if self._grid:
            return map(self._grid.detections, *(batch.outputs[y] for y in self._grid.outputs))
        return (listed_detections(rows, self.meaning.is_suppressed) for rows in values)

    def _expected(self, batch: Batch) -> list[Boxes]:
        if not self.label:
            return [_NO_BOXES] * len(batch.rows)
        self._require_whole_pictures()
        if self._grid and self._has_grid_labels:
            cells = math.prod(self._grid.shape)
            classes = self.labels(batch, (cells,))
            regions = self.source.dataset.columns[REGIONS].read(batch.rows, (4 * cells,))
            places = np.stack([self._grid.places(each) for each in regions])
        else:
            rows = self.labels(batch, self.stored)
            classes, places = rows[..., 0], rows[..., 1:]
        count = len(self._numbers)
        require_valid(
            (classes == classes.round()) & (classes < count),
            classes,
            lambda label: f"expected a box's class from 0 to {count - 1}, found {label:g}",
        )
        require_valid(
            (classes < 0)[..., None] | ((places >= [-1, -1, 0, 0]) & (places < _FAR_OUTSIDE)),
            places,
            lambda x: f"expected a box's centre and size as shares of the picture, found {x:g}",
        )
        numbers = self._numbers[classes.clip(0).astype(np.intp)]
        every = map(Boxes, numbers, places, np.ones_like(classes))
        return [boxes.take(is_box) for boxes, is_box in zip(every, classes >= 0, strict=True)]

    def _require_whole_pictures(self) -> None:
        journal = self.source.journal
        is_padded = any(change.endswith("(pad)") for change in list(journal.changes))
        require(
            not (journal.first_crop or is_padded),
            "the labels are shares of the whole picture, so cropping or padding it would move the "
            "boxes; give `resize='stretch'`, or `kind='none'` to run without judging",
        )

    def add(self, batch: Batch, values: Array) -> None:
        expected, drawn, bases = self._expected(batch), list[Boxes](), list[Image.Image]()
        mistakes = np.zeros((len(values), 2), np.int64)  # boxes that were missed, and false ones
        for i, candidates in enumerate(self._found(batch, values)):
            found, hits = matched(candidates, expected[i])
            self._detections.add(found, hits)
            np.add.at(self._labelled, expected[i].classes, 1)
            np.add.at(self._predicted, found.classes, 1)
            self._outside += int((found.places[:, :2] > _FAR_OUTSIDE).any(1).sum())
            sure = np.flatnonzero(found.scores >= _LEAST_DRAWN)
            right = hits[sure, 0].sum()
            mistakes[i] = len(expected[i].classes) - right, len(sure) - right
            drawn.append(found.take(sure[:_MOST_DRAWN]))
            bases.append(base := self.photograph(batch, i) or Image.new("RGB", (1, 1)))
            picture = with_boxes(fitted(base, max(_SIDE, *base.size)), drawn[i], self.names)
            self.cells.save(batch.start + i, "boxes_", picture)

        def draw(i: int) -> Tile:
            base = fitted(bases[i], _SIDE)
            picture = with_boxes(base, drawn[i], self.names)
            if not self.label:
                return Tile(picture)
            labelled = with_boxes(base, expected[i], self.names, has_scores=False)
            caption = "{} missed, {} false".format(*mistakes[i])
            return Tile(side_by_side([labelled, picture]), caption)

        self._worst.offer(batch, mistakes.sum(1) * float(bool(self.label)), draw)

    def findings(self) -> Findings:
        count = int(self._predicted.sum())
        boxes = f"{count:,} {'box' if count == 1 else 'boxes'}"
        found = Findings(f"found {boxes}; no labels were found, so there is no mAP")
        seen = np.flatnonzero(self._labelled + self._predicted).tolist()
        found.parts = [{"number": n, "name": self.names[n]} for n in seen]
        if 2 * self._outside > count:
            found.summary = "most boxes lie far outside the picture, so there is no mAP"
            found.notes.append("The network must give boxes as shares of the picture, not pixels.")
        elif self.label:
            self._score(found)
        for part in found.parts:
            part["predicted"] = int(self._predicted[part["number"]])
        if not (self._grid or self.meaning.is_suppressed):
            found.notes.append(
                "The network has no NmsDetection2d, so each box that repeats another counts as "
                "false, and a score is the objectness times the class's value."
            )
        caption = (
            "The worst rows, each with its labels on the left" if self.label else "The first rows"
        )
        caption += f". Detections are drawn from a score of {_LEAST_DRAWN}."
        found.figures += self._worst.figures("boxes", caption, self.names, seen)
        return found

    def _score(self, found: Findings) -> None:
        curves = {}
        for part in found.parts:
            labelled = int(self._labelled[number := part["number"]])
            part |= dict.fromkeys(_LEVELS, math.nan) | {"labelled": labelled}
            if labelled:
                precisions = self._detections.precisions(number, labelled)
                part |= {name: float(precisions[x].mean()) for name, x in _LEVELS.items()}
                curves[number] = precisions[0]
        found.measures = {f"m{name}": mean_of(x[name] for x in found.parts) for name in _LEVELS}
        found.summary = f"{in_words(found.measures)} ({self._labelled.sum():,} labelled)"
        chart = Chart(
            "Precision and recall at an IoU of 0.5", ("recall", 0, 1), ("precision", 0, 1)
        )
        worst = sorted(curves, key=lambda number: curves[number].mean())
        for number, colour in zip(worst, LINE_COLOURS, strict=False):
            name = f"{drawable(self.names[number], number)}: AP50 {curves[number].mean():.4f}"
            chart.line(RECALLS, curves[number], colour, name)
        caption = (
            f"Precision against recall for up to {len(LINE_COLOURS)} classes, the worst first."
        )
        found.figures.append(Figure("precision_recall", caption, chart.picture()))
