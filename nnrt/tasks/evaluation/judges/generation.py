"""Showing what a generator makes. No label could say how good that is."""

from nnrt.base.arrays import Array
from nnrt.base.errors import counted
from nnrt.tasks.evaluation.judging import Batch, Figure, Findings, Judge
from nnrt.tasks.evaluation.samples import GENERATED
from nnrt.tasks.evaluation.tiles import Gallery, Tile, sample_pictures

_SIDE = 112
_MOST_KEPT = 2**24  # values, so that a sheet of large pictures has fewer


class GeneratorJudge(Judge):
    def prepare(self) -> None:
        self._samples, self._count = list[Array](), 0
        self._most = max(1, min(GENERATED, _MOST_KEPT // max(1, self.meaning.size)))

    def add(self, batch: Batch, values: Array) -> None:
        self._samples += [x.copy() for x in values[: self._most - len(self._samples)]]
        self._count += len(values)

    def findings(self) -> Findings:
        sheet = Gallery([Tile(x) for x in sample_pictures(self._samples, _SIDE)]).sheet()
        figure = Figure("samples", f"The first {counted(len(self._samples), 'sample')}.", sheet)
        summary = f"generated {counted(self._count, 'sample')}"
        return Findings(summary, {"samples": self._count}, figures=[figure])
