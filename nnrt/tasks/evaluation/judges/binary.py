"""Judging scores by how well they rank: yes-or-no answers, and anomalies."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.base.errors import listing, require
from nnrt.data.storage import Budget, Spool
from nnrt.data.text import Line
from nnrt.tasks.evaluation.charts import (
    BLUE,
    GREY,
    INK,
    LINE_COLOURS,
    RED,
    Chart,
    drawable,
    span_of,
)
from nnrt.tasks.evaluation.judges.classification import ClassJudge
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
from nnrt.tasks.evaluation.labels import classes_in, normal_class, titles_of
from nnrt.tasks.evaluation.ranking import MOST_SCORES, Ranking, Roc
from nnrt.tasks.evaluation.scores import Decision
from nnrt.tasks.evaluation.tiles import Tile, comparison

_BINS = 40
_ANOMALIES = 12
_IN_MEMORY = 2**20  # bytes
_FEWEST_SCORES = 2**12  # that each of many labels tells apart
_WIDE_RANGE = 100  # the ratio of errors from which an axis is logarithmic
_ONE_CLASS = "AUC needs labelled rows of both classes."


def _roc_chart(curves: Mapping[str, Roc]) -> Chart:
    chart = Chart("ROC curve", ("false positive rate", 0, 1), ("true positive rate", 0, 1))
    chart.line([0, 1], [0, 1], GREY, width=1)
    for (name, roc), colour in zip(curves.items(), LINE_COLOURS, strict=False):
        false, true = roc.rates.T
        chart.line(false, true, colour, name + in_words(roc.measures(), "auc"))
    return chart


def _histogram(roc: Roc, axis: str, names: Sequence[str], are_errors: bool) -> Image.Image:
    """`names` are those of the negative and the positive rows."""
    scores = roc.thresholds.astype(np.float64)
    low, high = span_of(scores)
    if are_errors and 0 < low * _WIDE_RANGE < high:
        scores, axis = np.log10(scores), f"log10 of the {axis}"
        low, high = span_of(scores)
    edges, scores = np.linspace(low, high, _BINS + 1), scores.clip(low, high)
    shares = {
        side: np.histogram(scores, edges, weights=counts / counts.sum())[0]
        for side, counts in enumerate(roc.counts.T)
        if counts.any()
    }
    top = float(np.max(list(shares.values())))
    chart = Chart("Distribution of the scores", (axis, low, high), ("share of the rows", 0, top))
    for side, heights in shares.items():
        chart.line(edges.repeat(2), np.pad(heights.repeat(2), 1), (BLUE, RED)[side], names[side])
    if roc.is_defined:
        chart.line([scores[roc.best]] * 2, [0, top], INK, "best threshold", width=1)
    return chart.picture()


def _add_ranking(
    found: Findings, roc: Roc, axis: str, names: Sequence[str], are_errors: bool = False
) -> None:
    """Give `found` the measures and the charts of one score."""
    found.measures |= (measures := roc.measures())
    if roc.is_defined:
        found.summary += f", {in_words(measures, 'auc', 'best_threshold')}"
        chart, (false, true) = _roc_chart({"": roc}), roc.rates[roc.best + 1, :, None]
        chart.points(false, true, RED, in_words(measures, "best_threshold"), radius=5)
        caption = (
            "The ROC curve. At the best threshold, the true positive rate leads the false one by "
            "the most."
        )
        found.figures.append(Figure("roc", caption, chart.picture()))
    else:
        found.notes.append(_ONE_CLASS)
    if roc.counts.size:
        picture = _histogram(roc, axis, names, are_errors)
        found.figures.append(Figure("scores", f"The {axis} of each class's rows.", picture))


class BinaryJudge(ClassJudge):
    """For a classifier with two classes."""

    def prepare(self) -> None:
        super().prepare()
        self.require_unsigned_labels()
        self._ranking = Ranking()
        self._is_pair_of_logits = self.decision.axis is not None and self.meaning.last != "Softmax"

    def look_at(
        self, batch: Batch, values: Array, predicted: Array, expected: Array | None
    ) -> None:
        super().look_at(batch, values, predicted, expected)
        if expected is not None:
            first, second = values.reshape(len(values), -1).T[[0, -1]]
            self._ranking.add(
                second - first if self._is_pair_of_logits else second, expected.ravel()
            )

    def findings(self) -> Findings:
        found = super().findings()
        if self.tally.label:
            axis = "second score minus the first" if self._is_pair_of_logits else "score"
            names = [drawable(name, number) for number, name in enumerate(self.names)]
            _add_ranking(found, self._ranking.roc(), axis, names)
        return found


class MultiLabelJudge(Judge):
    """For scores that each have a label of their own, and no threshold that is known."""

    def prepare(self) -> None:
        size = self.meaning.size
        self._decision = Decision((size,), None)
        if not self.label or not self._decision.label_shape(self.stored):
            raise self.unfit(f"a label of 0 or 1 for each of its {size} scores in the column 'y'")
        self.require_unsigned_labels()
        titles = titles_of(self.label, self.source.samples.headings)
        given = self.source.class_names(size)
        self.names = given or (titles if len(titles) == size else list(map(str, range(size))))
        self._rankings = [Ranking(max(_FEWEST_SCORES, MOST_SCORES // size)) for _ in range(size)]

    def add(self, batch: Batch, values: Array) -> None:
        labels = self._decision.expected(self.labels(batch, self._decision.shape))
        scores = values.reshape(labels.shape)
        for index, ranking in enumerate(self._rankings):
            ranking.add(scores[:, index], labels[:, index])

    def findings(self) -> Findings:
        rocs = [ranking.roc() for ranking in self._rankings]
        if len(rocs) == 1:
            found = Findings(f"{rocs[0].counts.sum():,} labelled")
            _add_ranking(found, rocs[0], "score", ["0", "1"])
            return found
        parts = [roc.measures() for roc in rocs]
        means = {name: mean_of(x[name] for x in parts) for name in ("auc", "average_precision")}
        found = Findings(f"{in_words(means)} (means of {len(rocs)} labels)", means)
        found.parts = [{"number": n, "name": self.names[n], **x} for n, x in enumerate(parts)]
        defined = [n for n, roc in enumerate(rocs) if roc.is_defined]
        defined.sort(key=lambda n: parts[n]["auc"])
        if curves := {f"{drawable(self.names[n], n)}: ": rocs[n] for n in defined}:
            caption = f"The ROC curves of up to {len(LINE_COLOURS)} labels, the worst first."
            found.figures.append(Figure("roc", caption, _roc_chart(curves).picture()))
        found.notes += [_ONE_CLASS] * (len(defined) < len(rocs))
        return found


class AnomalyJudge(Judge):
    """For a score that is high where a row is unusual, as an autoencoder's error is."""

    def prepare(self) -> None:
        self._ranking, self._worst, self._total, self._rows = Ranking(), Worst(_ANOMALIES), 0.0, 0
        self._rebuilds = self.meaning.mirrors if self.meaning.size > 1 else ""
        self._errors = Spool(Budget(_IN_MEMORY))
        self._doubt = ""
        self.require_unsigned_labels()
        self._normal = self._normal_class() if self.label else None

    def _normal_class(self) -> int | None:
        """None where the labels do not show which rows are normal."""
        dataset, given = self.source.dataset, self.source.normal
        blocks = (np.unique(values) for _, values in dataset.numbers(self.label))
        are_binary = all(np.isin(block[block >= 0], (0, 1)).all() for block in blocks)
        names = classes_in(self.label, self.source.samples)
        number = normal_class(names, given)
        if np.prod(self.stored) != 1:
            self._doubt = f"The labels in {self.label!r} are not one number for each row."
        elif number is not None:
            return number
        elif given is not None:
            require(
                str(given).isdecimal() and (not names or int(given) < len(names)),
                f"`normal`: expected {f'one of {listing(names)}' if names else 'a class number'}, "
                f"found {given!r}",
            )
            return int(given)
        elif are_binary and list(names) in ([], ["0", "1"]):
            return 0
        else:
            self._doubt = (
                "The labels do not show which class is the normal one, so there is no AUC; "
                "give its name or number with `normal`."
            )
        return None

    def add(self, batch: Batch, values: Array) -> None:
        scores = values.reshape(len(values), -1).astype(np.float64)
        if self._rebuilds:
            scores = np.square(scores - batch.inputs[self._rebuilds].reshape(scores.shape))
        scores = scores.mean(1).astype(np.float32)
        self._total += float(scores.sum(dtype=np.float64))
        self._rows += len(scores)
        self._errors.append(scores.tobytes())
        labels = np.zeros(len(scores))
        if self._normal is not None:
            classes = self.labels(batch, (1,)).ravel()
            labels = np.where(classes >= 0, classes != self._normal, -1)
        self._ranking.add(scores, labels)

        def draw(i: int) -> Tile:
            caption = f"score: {spelled(float(scores[i]))}"
            if self._normal is not None and labels[i] >= 0:
                caption += f"\nlabel: {'anomaly' if labels[i] else 'normal'}"
            if not self._rebuilds:
                return Tile(self.input_picture(batch, i), caption)
            pair = batch.inputs[self._rebuilds][i], values[i]
            given, rebuilt = (self.source.as_seen(self.runner, self._rebuilds, x) for x in pair)
            return Tile(comparison(given, rebuilt), caption)

        self._worst.offer(batch, scores, draw)

    def findings(self) -> Findings:
        axis = "reconstruction error" if self._rebuilds else "anomaly score"
        measures = {f"mean_{axis.replace(' ', '_')}": self._total / self._rows}
        found, roc = Findings(in_words(measures), measures), self._ranking.roc()
        if self._normal is None:
            found.notes.append(self._doubt or "No labels were found, so there is no AUC.")
            picture = _histogram(roc, axis, ["all rows"], are_errors=True)
            found.figures.append(Figure("scores", f"The {axis} of the rows.", picture))
        else:
            _add_ranking(found, roc, axis, ["normal", "anomaly"], are_errors=True)
        caption = f"The rows with the highest {axis}."
        if self._rebuilds:
            caption += (
                " The input is on the left or in blue, and the output on the right or in red."
            )
            found.tables["reconstruction_error"] = ["row", "error"], self._lines()
        found.figures += self._worst.figures("anomalies", caption)
        return found

    def _lines(self) -> Iterator[Line]:
        for start in range(0, self._errors.size, _IN_MEMORY):
            errors = np.frombuffer(self._errors.read(start, start + _IN_MEMORY), np.float32)
            yield from (([], [str(row), str(x)]) for row, x in enumerate(errors, start // 4))
