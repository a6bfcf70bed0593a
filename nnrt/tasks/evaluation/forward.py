"""Running all executors of a model over a dataset, judging their outputs, and writing it all."""

import glob
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Unpack

from nnrt.base.errors import counted, listing, require, require_argument
from nnrt.base.files import PathLike
from nnrt.base.folders import staged
from nnrt.data.cell_files import FILE_EXTENSIONS
from nnrt.data.class_names import require_use_for
from nnrt.data.text import Line, write_csv
from nnrt.runtime.jobs import describe_executor
from nnrt.tasks.evaluation.judges.binary import AnomalyJudge, BinaryJudge, MultiLabelJudge
from nnrt.tasks.evaluation.judges.classification import ClassJudge, SegmentationJudge
from nnrt.tasks.evaluation.judges.detection import DetectionJudge
from nnrt.tasks.evaluation.judges.generation import GeneratorJudge
from nnrt.tasks.evaluation.judges.regression import RegressionJudge
from nnrt.tasks.evaluation.judging import Batch, Figure, Judge, Judgement, UnfitLabelsError
from nnrt.tasks.evaluation.kinds import Kind, stated_kinds
from nnrt.tasks.evaluation.report import report
from nnrt.tasks.evaluation.result_cells import ResultCells
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.scores import OutputScore
from nnrt.tasks.evaluation.source import Source
from nnrt.tasks.evaluation.tiles import Gallery
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, RunningOnFiles

TABLE, REPORT = "output_result.csv", "report.html"
_FIRST_CELLS = 8  # of a row, among which its file is looked for

_JUDGES: dict[Kind, type[Judge]] = {
    "classification": ClassJudge,
    "binary": BinaryJudge,
    "anomaly": AnomalyJudge,
    "regression": RegressionJudge,
    "segmentation": SegmentationJudge,
    "detection": DetectionJudge,
    "generator": GeneratorJudge,
}
# A run replaces these even if a run with another `table` wrote them, so that none is stale.
_STEMS = (
    *("confusion_matrix", "mistakes", "roc", "scores", "anomalies", "reconstruction_error"),
    *("predicted_against_true", "overlays", "precision_recall", "boxes", "samples"),
)
_SHARED = [REPORT, "confusion_matrix*", "reconstruction_error*"] + [
    f"{stem}{number}.png" for stem in _STEMS for number in ("", "_[0-9]", "_[0-9][0-9]")
]

_Cells = Mapping[tuple[Runner, str], ResultCells]


class Evaluation(NamedTuple):
    context: str
    rows: int
    files: list[Path]
    notes: list[str]
    outputs: list[OutputScore]  # those that have classes
    judgements: list[Judgement]  # of all outputs whose kind is known


def evaluate(
    model: ModelLike,
    data: PathLike | None,
    out: PathLike,
    *,
    kind: Kind | Mapping[str, Kind] | None = None,
    normal: str | int | None = None,
    table: str | None = None,
    subfolder: str = "",
    absolute_paths: bool = False,
    labels: ClassNames | None = None,
    overwrite: bool = False,
    **options: Unpack[RunningOnFiles],
) -> Evaluation:
    """Run every executor on a dataset, and write the results and a report into the folder `out`.

    `kind` says what the output is, or each of several by name, where the model does not show it.
    `normal` is the class that is no anomaly. `table` renames the CSV of results, and `subfolder`
    is for the files that its cells name. A generator with no inputs needs no `data`.
    """
    task = Invocation(model, options, RunningOnFiles, overwrite)
    context = task.context(read := task.read(to_change=True))
    given, out = task.labels(labels), Path(out)
    executors: list[str | None] = [*read.description.executors] or [None]
    runners = [Runner(task, read, describe_executor(read, x), context) for x in executors]
    inputs = dict.fromkeys(name for runner in runners for name in runner.inputs)
    require_argument(
        data is not None or not inputs, f"`data` is needed for the inputs {listing(inputs)}"
    )
    path, kinds = None if data is None else Path(data), stated_kinds(kind, runners)
    source = Source(
        task, read, runners, path, out, given, absolute_paths, kinds=kinds, normal=normal
    )

    name, below = _inside(TABLE if table is None else table), _inside(subfolder)
    require(len(name.parts) == 1, f"expected a file name with no folder, found {table!r}")
    task.guard.protect(source.dataset.files)
    task.guard.spare_inputs([out / name.name])
    job, named = f"forward {name.name}", [] if table is None else [glob.escape(name.name)]
    with staged(out, job, task.guard, named=named, shared=_SHARED) as draft:
        cells = _cells_for(runners, draft, below.parts)
        judges, unjudged = _judges_for(source, cells)
        require_use_for(given, [len(judge.names) for judge in judges if judge.names])
        require(
            normal is None or any(isinstance(x, AnomalyJudge) and x.label for x in judges),
            "`normal` is for an anomaly detector and its labels, but one of the two is missing",
        )
        _write_table(draft / name.name, runners, source, cells, judges)
        rows = len(source.order)
        run = [f"Ran {counted(rows, 'row')} on {context.name}", *source.journal.summary()]
        folder = _Folder(draft, out, name.name)
        judged = [folder.write(judge) for judge in judges]
        title = " on ".join(Path(x).name or str(x) for x in (read.paths[0], path) if x)
        folder.claim(REPORT).write_text(report(title, run, unjudged, judged), "utf-8")
    judgements = [judgement for judgement, _ in judged]
    remarks = [f"{x.output}: {note}" for x in judgements for note in x.notes]
    notes = [*run, *unjudged, *remarks, f"Wrote {', '.join(map(str, folder.files))}"]
    scores = [x.score for x in judgements if x.score]
    return Evaluation(context.name, rows, folder.files, notes, scores, judgements)


def _cells_for(runners: Sequence[Runner], root: Path, subfolder: Sequence[str]) -> _Cells:
    cells: dict[tuple[Runner, str], ResultCells] = {}
    for runner in runners:
        for name, shape in runner.outputs.items():
            stem = "/".join([*subfolder, str(len(cells))])
            cells[runner, name] = ResultCells(root, stem, name, shape, runner.gives_deviation)
    return cells


def _judges_for(source: Source, cells: _Cells) -> tuple[list[Judge], list[str]]:
    """And a note for the outputs that get none."""
    judges, notes, unknown = list[Judge](), list[str](), list[str]()
    for (runner, output), meaning in source.meanings.items():
        if meaning.kind is None:
            unknown.append(output)
        elif meaning.kind != "none":
            is_untallied = meaning.kind == "binary" and meaning.decision is None
            make = MultiLabelJudge if is_untallied else _JUDGES[meaning.kind]
            try:
                judges.append(make(source, runner, meaning, cells[runner, output]))
            except UnfitLabelsError as error:
                if meaning.is_stated:
                    raise error.within(f"{source.dataset.table.path}: output {output!r}") from None
                notes.append(f"Output {output!r} ({meaning.kind}) was not judged: {error}")
    if unknown:
        example = {unknown[0]: "regression"} if len(cells) > 1 else "regression"
        notes.append(
            f"Neither the model nor the labels show how to judge {listing(unknown)}; give "
            f"`kind={example!r}`, or {', '.join(x for x in _JUDGES if x != 'regression')} or none"
        )
    return judges, notes


def _write_table(
    path: Path, runners: Sequence[Runner], source: Source, cells: _Cells, judges: Sequence[Judge]
) -> None:
    """Run every row, show it to the judges, and write its own cells and then each output's."""

    def lines() -> Iterator[Line]:
        start = 0
        for rows, later in source.batches("Running", source.order):
            repeated = [next(source.samples.cells) for _ in rows]
            added: list[list[str]] = [[] for _ in rows]
            files = list(map(_first_file, repeated))
            for runner in runners:
                inputs = source.inputs(runner, rows, later)
                with source.blaming(rows):
                    outputs = runner.run(inputs, len(rows))
                    for name, values in outputs.items():
                        for position, own in enumerate(added):
                            own += cells[runner, name].write(start + position, values[position])
                    for judge in (x for x in judges if x.runner is runner):
                        judge.see(Batch(start, rows, files, inputs, outputs))
            yield from zip(repeated, added, strict=True)
            start += len(rows)

    headings = [heading for each in cells.values() for heading in each.headings]
    with closing(source.samples.cells):
        write_csv(path, [*source.samples.headings, *headings], lines())


def _first_file(cells: Sequence[str]) -> str:
    """Without its folders, because a report gets passed on."""
    names = (cell for cell in cells[:_FIRST_CELLS] if cell.lower().endswith(FILE_EXTENSIONS))
    return next(names, "").rpartition("/")[2]


class _Folder:
    """Names the files that are drafted in `draft`, and lists them as they will be in `out`."""

    def __init__(self, draft: Path, out: Path, table: str) -> None:
        self._draft, self._out, self._table = draft, out, table
        self.files, self._uses = [out / table], Counter[str]()

    def claim(self, name: str) -> Path:
        """Where to draft a file. The second of one name gets `_1`, and so on."""
        if number := self._uses[name]:
            unused = f"{Path(name).stem}_{number}{Path(name).suffix}"
        else:
            unused = name
        require(unused != self._table.lower(), f"`table`: the run writes its own {unused}")
        self._uses[name] += 1
        self.files.append(self._out / unused)
        return self._draft / unused

    def write(self, judge: Judge) -> tuple[Judgement, list[Figure]]:
        found, meaning, first = judge.conclude(), judge.meaning, len(self.files)
        for stem, (headings, lines) in found.tables.items():
            write_csv(self.claim(f"{stem}.csv"), headings, lines)
        for stem, _, content in found.figures:
            picture = content.sheet() if isinstance(content, Gallery) else content
            picture.save(self.claim(f"{stem}.png"))
        results = found.summary, found.measures, found.parts, self.files[first:], found.notes
        return Judgement(meaning.output, str(meaning.kind), *results, found.score), found.figures


def _inside(name: str) -> PureWindowsPath:
    path = PureWindowsPath(name)  # takes both kinds of slash
    require(
        not path.anchor and ".." not in path.parts,
        f"expected a name inside the output folder, found {name!r}",
    )
    return path
