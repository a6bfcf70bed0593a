"""Judging amounts by their distance from the labels."""

import math

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.data.columns import fits
from nnrt.tasks.evaluation.charts import BLUE, GREY, Chart, drawable, span_of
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
from nnrt.tasks.evaluation.labels import titles_of
from nnrt.tasks.evaluation.tiles import Gallery, Tile, comparison

_MOST_TARGETS = 100  # more values than these are a signal, and are pooled as a map's are
_CHARTS, _POINTS, _MISTAKES = 4, 2000, 12


class Errors:
    """Running sums for each target. A label that is not finite is left out."""

    def __init__(self, targets: int) -> None:
        self.count, self._mean, self._spread, self._absolute, self._squared = np.zeros((5, targets))

    def add(self, predicted: Array, labels: Array) -> None:
        is_known = np.isfinite(labels)
        labels, errors = np.where(is_known, labels, 0), np.where(is_known, predicted - labels, 0)
        self._absolute += np.abs(errors).sum(0)
        self._squared += np.square(errors).sum(0)
        # Chan's update, because a sum of squares loses the variance of labels that are far from 0.
        new = is_known.sum(0)
        mean, total = labels.sum(0) / np.maximum(1, new), np.maximum(1, self.count + new)
        self._spread += np.square((labels - mean) * is_known).sum(0)
        self._spread += np.square(mean - self._mean) * self.count * new / total
        self._mean += (mean - self._mean) * (new / total)
        self.count += new

    def measures(self) -> dict[str, Array]:
        return {
            "mae": self._absolute / self.count,
            "rmse": np.sqrt(self._squared / self.count),
            "r2": np.where(self._spread > 0, 1 - self._squared / self._spread, np.nan),
        }


class RegressionJudge(Judge):
    def prepare(self) -> None:
        meaning = self.meaning
        if not self.label or not fits(self.stored, meaning.shape):
            column = next(iter(meaning.labels), "y")
            raise self.unfit(f"labels of shape {meaning.shape} in the column {column!r}")
        is_list = len(meaning.long_axes) <= 1 and meaning.size <= _MOST_TARGETS
        count = meaning.size if is_list else 1
        self._titles = titles_of(self.label, self.source.samples.headings)
        if len(self._titles) != count:
            self._titles = [self.label + f"__{n}" * (count > 1) for n in range(count)]
        self._errors, self._worst = Errors(count), None if is_list else Worst(_MISTAKES)
        self._random = np.random.default_rng(0)
        self._lots, self._points = np.empty(0), np.empty((0, 2, count))

    def add(self, batch: Batch, values: Array) -> None:
        labels, count = self.labels(batch, self.meaning.shape), len(self._titles)
        true, predicted = (x.reshape(-1, count).astype(np.float64) for x in (labels, values))
        self._errors.add(predicted, true)
        # The points with the lowest lots are a fair sample of all so far.
        lots = self._random.random(len(true))
        new = lots < (self._lots[-1] if len(self._lots) == _POINTS else 1)
        lots = np.concatenate([self._lots, lots[new]])
        points = np.concatenate([self._points, np.stack([true[new], predicted[new]], 1)])
        kept = np.argsort(lots)[:_POINTS]
        self._lots, self._points = lots[kept], points[kept]
        if self._worst:
            squares = np.where(np.isfinite(true), np.square(predicted - true), 0)
            errors = np.sqrt(squares.reshape(len(values), -1).mean(1))

            def draw(i: int) -> Tile:
                return Tile(comparison(labels[i], values[i]), f"RMSE {spelled(errors[i])}")

            self._worst.offer(batch, errors, draw)

    def findings(self) -> Findings:
        each, is_labelled = self._errors.measures(), self._errors.count > 0
        parts = [{name: float(x[i]) for name, x in each.items()} for i in range(len(self._titles))]
        means = {name: mean_of(part[name] for part in parts) for name in each}
        if np.isnan(each["mae"][is_labelled]).any():  # a NaN prediction must not go unseen
            means = dict.fromkeys(means, math.nan)
        found = Findings(in_words(means), means)
        if len(parts) > 1:
            found.summary += f" (means of {len(parts)} targets)"
            found.parts = [{"number": n, "name": self._titles[n], **x} for n, x in enumerate(parts)]
        worst = np.argsort(np.nan_to_num(each["r2"], nan=-np.inf), kind="stable")[:_CHARTS]
        charts = [Tile(self._chart(n, parts[n]["r2"])) for n in sorted(worst.tolist())]
        caption = "Predicted against true. A perfect model has every point on the line."
        if self._errors.count.max() > _POINTS:
            caption += f" These are {_POINTS:,} points, chosen at random."
        if len(parts) > _CHARTS:
            caption += f" The {_CHARTS} targets with the lowest R² are shown."
        found.figures.append(Figure("predicted_against_true", caption, Gallery(charts).sheet()))
        caption = (
            "The worst rows. The label is on the left or in blue, and the prediction on the right "
            "or in red."
        )
        found.figures += self._worst.figures("mistakes", caption) if self._worst else []
        return found

    def _chart(self, target: int, r2: float) -> Image.Image:
        true, predicted = self._points[:, :, target].T
        span, name = span_of(self._points[:, :, target]), drawable(self._titles[target], target)
        chart = Chart(f"{name}: R2 {spelled(r2)}", ("true", *span), ("predicted", *span))
        chart.line(span, span, GREY, width=1)
        chart.points(true, predicted, (*BLUE, 90 if len(true) > _POINTS // 10 else 200))
        return chart.picture()
