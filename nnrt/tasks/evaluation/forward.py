"""Running all executors of a model over a dataset, and writing the results."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Unpack

from nnrt.base.errors import counted, require
from nnrt.base.files import PathLike
from nnrt.base.folders import staged
from nnrt.data.class_names import require_use_for
from nnrt.data.text import Line, write_csv
from nnrt.runtime.jobs import describe_executor
from nnrt.tasks.evaluation.result_cells import ResultCells, confusion_picture
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.scores import OutputScore
from nnrt.tasks.evaluation.source import Source
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, RunningOnFiles

TABLE = "output_result.csv"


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
    context = task.context(read := task.read(to_change=True))
    given = task.labels(labels)
    executors: list[str | None] = [*read.description.executors] or [None]
    runners = [Runner(task, read, describe_executor(read, x), context) for x in executors]
    source = Source(task, read, runners, Path(data), out := Path(out), given, absolute_paths)
    require_use_for(given, [tally.decision.classes for tally in source.tallies.values()])

    name, below = _inside(TABLE if table is None else table), _inside(subfolder)
    require(len(name.parts) == 1, f"expected a file name with no folder, found {table!r}")
    task.guard.protect(source.dataset.files)
    task.guard.spare_inputs([out / name.name])
    job, named = f"forward {name.name}", [] if table is None else [glob.escape(name.name)]
    with staged(out, job, task.guard, named=named, shared=["confusion_matrix*"]) as draft:
        _write_table(draft / name.name, runners, source, below.parts)
        scores = [tally.score() for tally in source.tallies.values()]
        files = [out / file for file in (name.name, *_write_matrices(draft, scores))]
    rows = len(source.order)
    notes = [f"Ran {counted(rows, 'row')} on {context.name}", *source.journal.summary()]
    notes.append(f"Wrote {', '.join(map(str, files))}")
    return Evaluation(context.name, rows, files, notes, scores)


def _write_table(
    path: Path, runners: Sequence[Runner], source: Source, subfolder: Sequence[str]
) -> None:
    """Run every row, and write its own cells and then those of each output."""
    columns: dict[tuple[Runner, str], ResultCells] = {}
    for runner in runners:
        is_deviation = runner.job.combination == "std"
        for name, shape in runner.outputs.items():
            stem = "/".join([*subfolder, str(len(columns))])
            columns[runner, name] = ResultCells(path.parent, stem, name, shape, is_deviation)

    def lines() -> Iterator[Line]:
        start = 0
        for rows, later in source.batches("Running", source.order):
            added: list[list[str]] = [[] for _ in rows]
            for runner in runners:
                inputs = source.inputs(runner, rows, later)
                with source.blaming(rows):
                    for name, values in runner.run(inputs, len(rows)).items():
                        cells = columns[runner, name]
                        for position, own in enumerate(added):
                            own += cells.write(start + position, values[position])
                        if tally := source.tallies.get((runner, name)):
                            classes = tally.add(values, source.dataset.batch(rows, tally.label))
                            cells.draw_maps(start, classes, inputs)
            yield from ((next(source.samples.cells), own) for own in added)
            start += len(rows)

    headings = [heading for cells in columns.values() for heading in cells.headings]
    write_csv(path, [*source.samples.headings, *headings], lines())


def _write_matrices(folder: Path, scores: Sequence[OutputScore]) -> Iterator[str]:
    for number, score in enumerate(x for x in scores if x.accuracy is not None and x.total):
        stem = "confusion_matrix" + f"_{number}" * (number > 0)
        classes, matrix = score.classes, score.confusion_matrix
        if matrix is None:
            continue
        names = [each.name for each in classes]
        lines = (([name], counts) for name, counts in zip(names, matrix.tolist(), strict=True))
        write_csv(folder / f"{stem}.csv", ["label \\ predicted", *names], lines)
        title = f"Accuracy {score.accuracy:.2%} ({score.correct:,} of {score.total:,})"
        confusion_picture(matrix, classes, title).save(folder / f"{stem}.png")
        yield from (f"{stem}.csv", f"{stem}.png")


def _inside(name: str) -> PureWindowsPath:
    path = PureWindowsPath(name)  # takes both kinds of slash
    require(
        not path.anchor and ".." not in path.parts,
        f"expected a name inside the output folder, found {name!r}",
    )
    return path
