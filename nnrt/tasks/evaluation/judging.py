"""What all judges share. A judge sees each batch of one output, and then gives its findings."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, counted
from nnrt.data.arrays import require_unsigned_labels
from nnrt.data.text import Line
from nnrt.tasks.evaluation.kinds import Meaning
from nnrt.tasks.evaluation.labels import label_of
from nnrt.tasks.evaluation.result_cells import ResultCells
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.scores import OutputScore
from nnrt.tasks.evaluation.source import Source
from nnrt.tasks.evaluation.tiles import Gallery, Tile, photographs, planes_of, sample_pictures

_MOST_IN_A_LEGEND = 40
_TITLES = {
    "auc": "AUC",
    "iou": "IoU",
    "mean_iou": "mean IoU",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "map": "mAP",
    "map50": "mAP50",
    "map75": "mAP75",
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
}


def title_of(measure: str) -> str:
    return _TITLES.get(measure, measure.replace("_", " "))


def spelled(value: str | float) -> str:
    if not isinstance(value, float):
        return value if isinstance(value, str) else f"{value:,}"
    if math.isnan(value):
        return "-"
    if 100 <= abs(value) < 1e9:
        return f"{value:,.1f}"
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 100 else f"{value:.4g}"


def _spelled_as(name: str, value: str | float) -> str:
    """A threshold has all its digits, because a rounded one would decide some rows otherwise."""
    is_exact = name == "best_threshold" and not math.isnan(float(value))
    return str(np.float32(value)) if is_exact else spelled(value)


def mean_of(values: Iterable[float]) -> float:
    """Of those that are defined."""
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


class Judgement(NamedTuple):
    """How well one output did. A measure that is not defined is NaN."""

    output: str
    kind: str
    summary: str
    measures: dict[str, float]
    parts: list[dict[str, Any]]  # the `number`, `name` and measures of each class or target
    files: list[Path]
    notes: list[str]
    score: OutputScore | None  # if it has classes

    def table(self) -> list[list[str]]:
        """`parts` as rows of text, below their headings."""
        names = [name for part in self.parts[:1] for name in part if name != "number"]
        first = "target" if self.kind == "regression" else "class"
        rows = [[_spelled_as(name, part[name]) for name in names] for part in self.parts]
        return [[first, *map(title_of, names[1:])], *rows] if rows else []

    def figures(self) -> dict[str, str]:
        """`measures` as text, by their titles."""
        return {title_of(name): _spelled_as(name, x) for name, x in self.measures.items()}


def in_words(measures: Mapping[str, float], *names: str) -> str:
    return ", ".join(f"{title_of(x)} {_spelled_as(x, measures[x])}" for x in names or measures)


class Figure(NamedTuple):
    stem: str  # of its file's name
    caption: str
    content: Image.Image | Gallery


@dataclass
class Findings:
    summary: str
    measures: dict[str, float] = field(default_factory=dict)
    parts: list[dict[str, Any]] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    tables: dict[str, tuple[Sequence[str], Iterable[Line]]] = field(default_factory=dict)  # CSVs
    notes: list[str] = field(default_factory=list)
    score: OutputScore | None = None


class Batch(NamedTuple):
    start: int  # the first row, as the results count them
    rows: Array  # as the dataset counts them
    files: Sequence[str]  # the name of each row's first file, if it has any
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


class Worst:
    """Keeps pictures of the few rows that did worst. Of equal rows, the first stay."""

    def __init__(self, most: int) -> None:
        self._most, self._heap = most, list[tuple[float, int, Tile]]()

    def offer(self, batch: Batch, badness: Array, draw: Callable[[int], Tile]) -> None:
        """A row whose `badness` is -inf is left out, and NaN is the worst."""
        badness = np.where(np.isnan(badness), np.inf, badness)
        for position in np.argsort(-badness, kind="stable").tolist():
            is_full, value = len(self._heap) == self._most, float(badness[position])
            if value <= (self._heap[0][0] if is_full else -math.inf):
                return
            row = batch.start + position
            tile = draw(position)._replace(row=row, file=batch.files[position])
            (heapq.heapreplace if is_full else heapq.heappush)(self._heap, (value, -row, tile))

    def figures(
        self, stem: str, caption: str, names: Sequence[str] = (), legend: Sequence[int] = ()
    ) -> list[Figure]:
        """One, or none if no row was kept."""
        tiles = [tile for *_, tile in sorted(self._heap, reverse=True)]
        return (
            [Figure(stem, caption, Gallery(tiles, names, legend[:_MOST_IN_A_LEGEND]))]
            if tiles
            else []
        )


class UnfitLabelsError(NnrtError):
    """An output cannot be judged against the labels that the dataset has."""


class Judge(ABC):
    """`names` has those of its classes, if it has any."""

    def __init__(
        self, source: Source, runner: Runner, meaning: Meaning, cells: ResultCells
    ) -> None:
        self.source, self.runner, self.meaning, self.cells = source, runner, meaning, cells
        self.label = label_of(meaning, source.dataset)
        self.names: Sequence[str] = ()
        self._nan_rows = 0
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Check the labels, and set up the counts."""

    @abstractmethod
    def add(self, batch: Batch, values: Array) -> None:
        """`values` is the batch's output that it judges."""

    @abstractmethod
    def findings(self) -> Findings: ...

    def see(self, batch: Batch) -> None:
        values = batch.outputs[self.meaning.output]
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        self._nan_rows += int(np.isnan(values).reshape(len(values), -1).any(1).sum())
        with np.errstate(all="ignore"):  # an output may be anything
            self.add(batch, values)

    def conclude(self) -> Findings:
        with np.errstate(all="ignore"):
            findings = self.findings()
        if self._nan_rows:
            findings.notes.append(f"It is NaN in {counted(self._nan_rows, 'row')}.")
        return findings

    @property
    def stored(self) -> Shape:
        """The shape of one row's labels."""
        return self.source.dataset.columns[self.label].sample_shape

    def labels(self, batch: Batch, shape: Shape) -> Array:
        return self.source.dataset.columns[self.label].read(batch.rows, shape)

    def require_unsigned_labels(self) -> None:
        if self.label:
            blocks = (values for _, values in self.source.dataset.numbers(self.label))
            try:
                require_unsigned_labels(self.label, blocks)
            except NnrtError as error:
                raise UnfitLabelsError(str(error)) from None

    def unfit(self, expected: str) -> UnfitLabelsError:
        found = f"shape {self.stored} in {self.label!r}" if self.label else "no such column"
        return UnfitLabelsError(f"expected {expected}, found {found}")

    def photograph(self, batch: Batch, position: int) -> Image.Image | None:
        """The row's first input that is a picture."""
        for name, values in batch.inputs.items():
            sample = self.source.as_seen(self.runner, name, values[position])
            if (planes := planes_of(sample, may_be_series=False)) is not None:
                return photographs([planes])[0]
        return None

    def input_picture(self, batch: Batch, position: int) -> Image.Image:
        """The row's largest input, whatever it is."""
        if not batch.inputs:
            return Image.new("RGB", (1, 1), "white")
        name = max(batch.inputs, key=lambda name: batch.inputs[name].size)
        sample = self.source.as_seen(self.runner, name, batch.inputs[name][position])
        return sample_pictures([sample])[0]
