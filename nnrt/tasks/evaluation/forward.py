"""Running all executors of a model over a dataset, and writing the results."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Unpack

from nnrt.base.arrays import Array
from nnrt.base.errors import SampleError, counted, require
from nnrt.base.files import PathLike
from nnrt.base.folders import staged
from nnrt.base.guard import Guard
from nnrt.base.progress import report_progress
from nnrt.data.class_names import require_use_for
from nnrt.data.csv_writing import csv_writer
from nnrt.runtime.contexts import Context
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.evaluation.judging import Judge
from nnrt.tasks.evaluation.result_cells import (
    Place,
    ResultCells,
    class_map_picture,
    confusion_picture,
)
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.scores import OutputScore, Tally
from nnrt.tasks.evaluation.source import Source
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, RunningOnFiles

TABLE = "output_result.csv"


class _Output(NamedTuple):
    runner: Runner
    name: str
    cells: ResultCells
    judge: Judge | None


class Evaluation(NamedTuple):
    context: str
    rows: int
    files: list[Path]
    notes: list[str]
    outputs: list[OutputScore]  # those that have classes


def evaluate(
    model: ModelLike,
    data: PathLike,
    out: PathLike,
    *,
    table: str | None = None,
    subfolder: str = "",
    absolute_paths: bool = False,
    labels: ClassNames | None = None,
    overwrite: bool = False,
    **options: Unpack[RunningOnFiles],
) -> Evaluation:
    """Run every executor on a dataset, and write the results into the folder `out`.

    `table` renames the CSV of results, and `subfolder` is for the files that its cells name.
    """
    task = Invocation(model, options, RunningOnFiles, overwrite)
    context = task.context(read := task.read())
    run = _Forward(task, read, context, Path(data), Path(out), task.labels(labels), absolute_paths)
    files = run.run(table, subfolder, task.guard)
    notes = [f"Ran {counted(run.rows, 'row')} on {context.name}", *run.journal.summary()]
    notes.append(f"Wrote {', '.join(map(str, files))}")
    return Evaluation(context.name, run.rows, files, notes, [x.score() for x in run.tallies])


class _Forward:
    """Making one checks the model and the data, and writes nothing."""

    def __init__(
        self,
        task: Invocation,
        model: ModelData,
        context: Context,
        data: Path,
        out: Path,
        labels: Sequence[str],
        absolute_paths: bool,
    ) -> None:
        self._out, settings = out, (context, task.batch_size, task.seed, task.recipe)
        names: list[str | None] = [*model.description.executors] or [None]
        self._runners = [Runner(model, describe_executor(model, x), *settings) for x in names]
        self._source = source = Source(
            model, self._runners, data, out, task.recipe, task.style, labels, absolute_paths
        )
        self._samples, self.journal = source.samples, source.journal
        self._outputs: list[_Output] = []
        for runner in self._runners:
            is_deviation = runner.description.combination == "std"
            for name, shape in runner.outputs.items():
                cells = ResultCells(len(self._outputs), name, shape, is_deviation)
                judge = source.judges.get((runner, name))
                self._outputs.append(_Output(runner, name, cells, judge))
        require_use_for(labels, [tally.decision.classes for tally in self.tallies])

    @property
    def rows(self) -> int:
        return len(self._samples.order)

    @property
    def tallies(self) -> list[Tally]:
        return [output.judge.tally for output in self._outputs if output.judge]

    def run(self, table: str | None, subfolder: str, guard: Guard) -> list[Path]:
        """Returns the tables and pictures that it wrote."""
        name, below = _inside(TABLE if table is None else table), _inside(subfolder)
        require(len(name.parts) == 1, f"expected a file name with no folder, found {table!r}")
        guard.protect(self._samples.dataset.files)
        guard.spare_inputs([self._out / name.name])
        named = [] if table is None else [glob.escape(name.name)]
        job = f"forward {name.name}"
        with staged(self._out, job, guard, named=named, shared=["confusion_matrix*"]) as draft:
            place = Place(draft, below.parts)
            with csv_writer(draft / name.name) as write:
                added = [heading for output in self._outputs for heading in output.cells.headings]
                write([*self._samples.headings, *added], ())
                for cells in self._results(place):
                    write(next(self._samples.cells), cells)
            names = [name.name, *self._write_matrices(draft)]
        return [self._out / file for file in names]

    def _results(self, place: Place) -> Iterator[list[str]]:
        """The added cells of each row."""
        dataset, order, size = (
            self._samples.dataset,
            self._samples.order,
            self._runners[0].batch_size,
        )
        for start in range(0, len(order), size):
            rows, later = order[start : start + size], order[start + size : start + 2 * size]
            cells: list[list[str]] = [[] for _ in rows]
            for runner in self._runners:
                inputs = self._source.inputs(runner, rows, later)
                try:
                    results = runner.run(inputs, len(rows))
                    for output in (o for o in self._outputs if o.runner is runner):
                        values = results[output.name]
                        for position, own in enumerate(cells):
                            own += output.cells.write(place, start + position, values[position])
                        if judge := output.judge:
                            labels = list(dataset.batch(rows, judge.shapes).values())
                            _draw_maps(
                                output.cells, place, start, judge.add(values, labels), inputs
                            )
                except SampleError as error:
                    error.within(dataset.table.place(rows[error.row]))
                    raise
            yield from cells
            report_progress("Running", start + len(rows), len(order))

    def _write_matrices(self, folder: Path) -> Iterator[str]:
        scored = [tally.score() for tally in self.tallies if tally.has_labels and tally.total]
        for number, tally in enumerate(scored):
            stem = "confusion_matrix" + f"_{number}" * (number > 0)
            classes, matrix = tally.classes, tally.confusion_matrix
            if matrix is None:
                continue
            with csv_writer(folder / f"{stem}.csv") as write:
                write(["label \\ predicted", *(score.name for score in classes)], ())
                for score, counts in zip(classes, matrix.tolist(), strict=True):
                    write([score.name], map(str, counts))
            title = f"Accuracy {tally.accuracy:.2%} ({tally.correct:,} of {tally.total:,})"
            confusion_picture(matrix, classes, title).save(folder / f"{stem}.png")
            yield from (f"{stem}.csv", f"{stem}.png")


def _inside(name: str) -> PureWindowsPath:
    path = PureWindowsPath(name)  # takes both kinds of slash
    require(
        not path.anchor and ".." not in path.parts,
        f"expected a name inside the output folder, found {name!r}",
    )
    return path


def _draw_maps(
    cells: ResultCells, place: Place, start: int, classes: Array, inputs: Mapping[str, Array]
) -> None:
    size: Sequence[int] = [n for n in classes.shape[1:] if n > 1]
    if len(size) != 2:
        return
    pictures = [x for x in inputs.values() if x.ndim == 4 and min(x.shape[1], x.shape[3]) <= 4]
    pictures = [x if x.shape[1] <= 4 else x.transpose(0, 3, 1, 2) for x in pictures]
    for position, found in enumerate(classes):
        picture = class_map_picture(
            found.reshape(size), pictures[0][position] if pictures else None
        )
        picture.save(place.root / cells.name_of(place, start + position, "classes_", ".png"))
