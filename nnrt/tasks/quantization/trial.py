"""Running a model on data: to see its variables, and to compare it with its quantized form."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import SampleError, require
from nnrt.base.progress import report_progress
from nnrt.data.recipe import Recipe
from nnrt.data.text import CsvStyle
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.evaluation.judging import Judge
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.source import Source

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]  # from a batch of inputs


@dataclass(frozen=True)
class Score:
    """How one output changed. Only classes have an agreement, and only labels give accuracy."""

    output: str
    relative_error: float  # the norm of the change, over that of the float output
    agreement: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None


class _Comparison:
    def __init__(self, output: str, judge: Judge | None) -> None:
        self._output, self.judge = output, judge
        self._squares = np.zeros(2)
        self._agreed = self._decided = 0
        if judge:
            self._after = replace(judge.tally, pairs=judge.tally.pairs.copy())

    def add(self, before: Array, after: Array, labels: Sequence[Array]) -> None:
        exact = before.astype(np.float64)
        with np.errstate(invalid="ignore"):
            self._squares += [np.square(after - exact).sum(), np.square(exact).sum()]
        if self.judge:
            classes = self._after.decision.predicted(after)
            self._after.add(classes, self.judge.expected(labels[0]) if labels else None)
            self._agreed += int((classes == self.judge.add(before, labels)).sum())
            self._decided += classes.size

    def score(self) -> Score:
        change, whole = self._squares.tolist()
        error = math.sqrt(change / whole) if whole else math.inf if change else 0.0
        if not self.judge:
            return Score(self._output, error)
        tallies = [self.judge.tally, self._after] if self._after.has_labels else []
        return Score(
            self._output, error, self._agreed / self._decided, *(t.accuracy for t in tallies)
        )


class Trial:
    """The float model's executor, and data that are read and judged as `nnrt forward` does."""

    def __init__(
        self,
        model: ModelData,
        runner: Runner,
        data: Path,
        out: Path,
        recipe: Recipe,
        style: CsvStyle,
    ) -> None:
        require(runner.inputs, f"{model.label}: the network takes no input to calibrate with")
        self._runner = runner
        self.source = Source(model, [runner], data, out, recipe, style)
        self._samples = samples = self.source.samples
        self.rows = len(samples.order)
        self._judges = {y: self.source.judges.get((runner, y)) for y in runner.outputs}

    def observe(self, run: Run, most: int, seed: int) -> Iterator[Mapping[str, Array]]:
        """Its results for a random choice of rows, since data are often sorted by class."""
        order = np.random.default_rng(seed).permutation(self._samples.order)[:most]
        for rows, inputs in self._batches("Calibrating", order):
            with self._naming(rows):
                yield run(inputs)

    def compare(self, run: Run) -> list[Score]:
        comparisons = {name: _Comparison(name, judge) for name, judge in self._judges.items()}
        for rows, inputs in self._batches("Comparing", self._samples.order):
            with self._naming(rows):
                before, after = self._runner.run(inputs, len(rows)), run(inputs)
                for name, each in comparisons.items():
                    labels = self._samples.dataset.batch(
                        rows, each.judge.shapes if each.judge else {}
                    )
                    each.add(before[name], after[name], list(labels.values()))
        return [each.score() for each in comparisons.values()]

    def _batches(self, stage: str, order: Array) -> Iterator[tuple[Array, dict[str, Array]]]:
        size = self._runner.batch_size
        for start in range(0, len(order), size):
            rows, later = order[start : start + size], order[start + size : start + 2 * size]
            yield rows, self.source.inputs(self._runner, rows, later)
            report_progress(stage, start + len(rows), len(order))

    @contextmanager
    def _naming(self, rows: Array) -> Iterator[None]:
        try:
            yield
        except SampleError as error:
            error.within(self._samples.dataset.table.place(rows[min(error.row, len(rows) - 1)]))
            raise
