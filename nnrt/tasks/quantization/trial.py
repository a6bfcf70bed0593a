"""Running a model on data: to see its variables, and to compare it with its quantized form."""

import math
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.scores import Tally
from nnrt.tasks.evaluation.source import Source

Run = Callable[[Mapping[str, Array], int], Mapping[str, Array]]  # from a batch and its length


@dataclass(frozen=True)
class Score:
    """How one output changed. Only classes have an agreement, and only labels give accuracy."""

    output: str
    relative_error: float  # the norm of the change, over that of the float output
    agreement: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None


class _Comparison:
    def __init__(self, output: str, tally: Tally | None) -> None:
        self._output, self._squares = output, np.zeros(2)
        self._tallies = [tally, deepcopy(tally)] if tally else []  # before and after
        self.label = tally.label if tally else {}
        self._agreed = self._decided = 0

    def add(self, before: Array, after: Array, labels: Mapping[str, Array]) -> None:
        exact = before.astype(np.float64)
        with np.errstate(invalid="ignore"):
            self._squares += [np.square(after - exact).sum(), np.square(exact).sum()]
        if self._tallies:
            same = self._tallies[0].add(before, labels) == self._tallies[1].add(after, labels)
            self._agreed += int(same.sum())
            self._decided += same.size

    def score(self) -> Score:
        change, whole = self._squares.tolist()
        error = math.sqrt(change / whole) if whole else math.inf if change else 0.0
        agreement = self._agreed / self._decided if self._tallies else None
        accuracies = (tally.accuracy for tally in self._tallies if self.label)
        return Score(self._output, error, agreement, *accuracies)


def observe(
    runner: Runner, source: Source, run: Run, order: Array
) -> Iterator[Mapping[str, Array]]:
    """The results of `run` for these rows, which are read as `nnrt forward` reads them."""
    for rows, later in source.batches("Calibrating", order):
        inputs = source.inputs(runner, rows, later)
        with source.blaming(rows):
            yield run(inputs, len(rows))


def compare(runner: Runner, source: Source, run: Run) -> list[Score]:
    """`runner` has the float model, and `run` the quantized one."""
    comparisons = {y: _Comparison(y, source.tallies.get((runner, y))) for y in runner.outputs}
    for rows, later in source.batches("Comparing", source.order):
        inputs = source.inputs(runner, rows, later)
        with source.blaming(rows):
            before, after = runner.run(inputs, len(rows)), run(inputs, len(rows))
            for name, each in comparisons.items():
                each.add(before[name], after[name], source.dataset.batch(rows, each.label))
    return [each.score() for each in comparisons.values()]
