"""Running all executors of a model over a dataset, and writing the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, listing, require
from nnrt.data.cache import is_cache
from nnrt.data.class_names import class_names_in, require_use_for
from nnrt.data.dataset import places_of
from nnrt.data.image_choices import ImageChoices
from nnrt.data.sample_reader import USUAL_INPUT, ChangeCounter, Fitting
from nnrt.data.staging import csv_writer, staged
from nnrt.data.text import CsvStyle
from nnrt.evaluation.judging import Judge, decision_for, judge_for, label_variables
from nnrt.evaluation.pictures import class_map_picture, confusion_picture
from nnrt.evaluation.result_cells import Place, ResultCells
from nnrt.evaluation.runner import Runner
from nnrt.evaluation.samples import Samples, read_dataset, read_images
from nnrt.evaluation.scores import Tally
from nnrt.format.bundle import by_name
from nnrt.runtime.contents import Contents
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.scaling import warn_of_doubtful_scale

_MOST_DRAWN_CLASSES = 2000


class _Output(NamedTuple):
    runner: Runner
    name: str
    cells: ResultCells
    judge: Judge | None


class Forward:
    """Making one checks the model and the data, and writes nothing."""

    def __init__(
        self,
        contents: Contents,
        context: Context,
        data: Path,
        out: Path,
        *,
        batch_size: int | None,
        seed: int,
        absolute_paths: bool,
        images: ImageChoices,
        style: CsvStyle,
        labels: Sequence[str],
    ) -> None:
        self._contents, self._out = contents, out
        names: list[str | None] = [*by_name(contents.description.executor)] or [None]
        self._runners = [
            Runner(contents, describe_executor(contents, name, None), context, batch_size, seed)
            for name in names
        ]
        self._choices, self._labels = images.over_saved(contents.attachments), labels
        self._normalizes = not self._forbids_scaling(data)
        self.image_settings = self._choices.settings(not self._normalizes)
        self.image_changes = ChangeCounter()
        self._samples = self._read(data, absolute_paths, style)
        self.has_images = self._samples.dataset.has_images
        if self.has_images and self._normalizes:
            warn_of_doubtful_scale(contents, self._runners[0].description, self._choices)
        self._columns = [self._columns_for(runner) for runner in self._runners]
        self._outputs: list[_Output] = []
        for runner in self._runners:
            is_deviation = runner.description.repeat_evaluation_type == "std"
            for name, shape in runner.outputs.items():
                cells = ResultCells(len(self._outputs), name, shape, is_deviation)
                judge = None if is_deviation else judge_for(contents, runner, name, self._samples)
                self._outputs.append(_Output(runner, name, cells, judge))
        require_use_for(labels, [tally.decision.classes for tally in self.tallies])
        for tally in self.tallies:
            if tally.decision.classes == len(labels):
                tally.names = labels

    @property
    def rows(self) -> int:
        return len(self._samples.order)

    @property
    def tallies(self) -> list[Tally]:
        return [output.judge.tally for output in self._outputs if output.judge]

    def _forbids_scaling(self, data: Path) -> bool:
        datasets = [
            dataset
            for dataset in self._contents.description.dataset
            if data.resolve() in map(Path.resolve, places_of(dataset.uri, self._contents.paths))
        ]
        executors = [runner.description for runner in self._runners]
        return any(
            entry.no_image_normalization for group in (datasets, executors) for entry in group
        )

    def _read(self, data: Path, absolute_paths: bool, style: CsvStyle) -> Samples:
        inputs = {name: shape for runner in self._runners for name, shape in runner.inputs.items()}
        if data.is_dir() and not is_cache(data):
            settings, classes = self.image_settings, self._folder_classes()
            return read_images(data, inputs, settings, self.image_changes, classes, self._out)
        if len(inputs) == 1:
            inputs[USUAL_INPUT] = next(iter(inputs.values()))
        labels = self._label_shapes() if inputs else {}
        fitting = Fitting(self._choices, labels | inputs, list(inputs), self.image_changes)
        wanted = list(inputs | labels)
        return read_dataset(data, wanted, self._normalizes, absolute_paths, style, fitting)

    def _folder_classes(self) -> Sequence[str]:
        first = self._runners[0]
        decision, _ = decision_for(self._contents, first, next(iter(first.outputs)))
        count = decision.classes if decision and max(decision.places, default=1) == 1 else 0
        if len(self._labels) == count:
            return self._labels
        return class_names_in(self._contents.attachments, count) or list(map(str, range(count)))

    def _label_shapes(self) -> dict[str, Shape]:
        """The size that an image of labels must have, or () where the output is no map."""
        shapes: dict[str, Shape] = {}
        for runner in self._runners:
            for output in runner.outputs:
                decision, _ = decision_for(self._contents, runner, output)
                size = tuple(n for n in decision.places if n > 1) if decision else ()
                shapes |= dict.fromkeys(label_variables(runner, output), size * (len(size) == 2))
        return shapes

    def _columns_for(self, runner: Runner) -> dict[str, str]:
        """The variable that each input reads. A lone input may have any name, and reads `x`."""
        dataset = self._samples.dataset
        columns = {name: name for name in runner.inputs}
        if len(columns) == 1 and USUAL_INPUT in dataset:
            columns = {name: name if name in dataset else USUAL_INPUT for name in columns}
        missing = [name for name in columns.values() if name not in dataset]
        require(
            not missing,
            f"{dataset.table.path}: executor {runner.description.name!r} needs a column "
            f"{listing(missing)}; found {listing(self._samples.headings)}",
        )
        return columns

    def run(self, report: Callable[[], None], table: str, subfolder: str) -> list[Path]:
        """`report` is called for each row. Returns the tables and pictures that it wrote.

        `table` names the CSV of results, and `subfolder` is for the files that its cells name.
        """
        name, below = _inside(table), _inside(subfolder)
        require(len(name.parts) == 1, f"expected a file name with no folder, found {table!r}")
        with staged(self._out) as draft:
            place = Place(draft, below.parts)
            with csv_writer(draft / name.name) as write:
                added = [heading for output in self._outputs for heading in output.cells.headings]
                write([*self._samples.headings, *added], ())
                for cells in self._results(place):
                    write(next(self._samples.cells), cells)
                    report()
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
            for runner, columns in zip(self._runners, self._columns, strict=True):
                shapes = {columns[name]: shape for name, shape in runner.inputs.items()}
                batch = dataset.batch(rows, shapes)
                dataset.prefetch(later, shapes)
                inputs = {name: batch[column] for name, column in columns.items()}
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

    def _write_matrices(self, folder: Path) -> Iterator[str]:
        scored = [tally for tally in self.tallies if tally.has_labels and tally.total]
        for number, tally in enumerate(scored):
            stem = "confusion_matrix" + f"_{number}" * (number > 0)
            if len(classes := tally.by_class()) > _MOST_DRAWN_CLASSES:
                continue
            matrix = tally.matrix()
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
