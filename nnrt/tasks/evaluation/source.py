"""A dataset or a folder of images, read as a model's executors need it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, listing, require
from nnrt.base.progress import report_progress
from nnrt.data.arrays import is_numpy_file
from nnrt.data.cache import is_cache
from nnrt.data.class_names import Classes, class_names_in, names_for_outputs
from nnrt.data.fitting import layout_of
from nnrt.data.sample_reader import USUAL_INPUT, Labels, Reading
from nnrt.data.sheet import variable_of
from nnrt.data.text import CsvStyle
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import gives_classes, takes_missing_values, wide_inputs
from nnrt.tasks.evaluation.kinds import CLASS_KINDS, Kind, Meaning, meanings_of
from nnrt.tasks.evaluation.labels import label_of, normal_class, settled
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.samples import Samples, no_data, read_arrays, read_dataset, read_pictures
from nnrt.tasks.evaluation.scores import Decision, Tally
from nnrt.tasks.options import Invocation

RENAMING = "`labels` gives the outputs other names, in their order"


class Source:
    """`out` is where results go, so no image in it is read. `labels` names the classes.

    With `takes_arrays`, `data` may also be an `.npz` or `.npy` of the first runner's inputs.
    `kinds` has what the user said of outputs; without it, only labels of classes are read.
    `normal` is the class that is no anomaly.
    """

    def __init__(
        self,
        task: Invocation,
        model: ModelData,
        runners: Sequence[Runner],
        data: Path | None,
        out: Path,
        labels: Sequence[str] = (),
        absolute_paths: bool = False,
        takes_arrays: bool = False,
        kinds: Mapping[str, Kind] | None = None,
        normal: str | int | None = None,
    ) -> None:
        self._model, self._runners, self._labels = model, runners, labels
        self.normal, first = normal, runners[0]
        self.meanings = {
            (runner, meaning.output): meaning
            for runner in runners
            for meaning in meanings_of(model, runner, kinds or {})
            if kinds is not None or meaning.decision
        }
        self.journal = first.reading.journal
        if data is None:
            self.samples = no_data(out)
        elif takes_arrays and is_numpy_file(data):
            self.samples = read_arrays(data, first.executor.inputs, first.reading)
        else:
            self.samples = self._read(data, out, absolute_paths, task.style)
        self.dataset, self.order = self.samples.dataset, self.samples.order
        task.recipe.require_use(bool(self.journal.pictures), bool(self.journal.sounds))
        self._columns = {runner: self._columns_for(runner) for runner in runners}
        self.meanings = {key: settled(x, self.samples) for key, x in self.meanings.items()}
        self.tallies = {  # of the outputs that are classes
            key: self._tally(key[0], meaning, meaning.decision)
            for key, meaning in self.meanings.items()
            if meaning.decision and meaning.kind in CLASS_KINDS
        }
        self._may_have_positions = self._has_other_labels()

    def batches(self, stage: str, order: Array) -> Iterator[tuple[Array, Array]]:
        """The rows of each batch, and those of the next. It reports the progress of `stage`."""
        size = self._runners[0].batch_size
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            yield rows, order[start + size : start + 2 * size]
            report_progress(stage, start + len(rows), len(order))

    @contextmanager
    def blaming(self, rows: Array) -> Iterator[None]:
        """Name the row of the dataset in a refusal of one sample."""
        try:
            yield
        except SampleError as error:
            error.within(self.dataset.table.place(rows[min(error.row, len(rows) - 1)]))
            raise

    def inputs(self, runner: Runner, rows: Array, later: Array) -> dict[str, Array]:
        """The inputs for these rows of the dataset. The `later` ones are read ahead."""
        columns, dataset = self._columns[runner], self.dataset
        shapes = {columns[name]: shape for name, shape in runner.inputs.items()}
        batch = dataset.batch(rows, shapes)
        require(
            not (self._may_have_positions and self.journal.first_crop),
            f"{self.journal.first_crop}: it has other proportions than the input, and its labels "
            "may be positions, which a crop would move; give `resize='stretch'`, pad or crop",
        )
        dataset.prefetch(later, shapes)
        return {name: batch[column] for name, column in columns.items()}

    def class_names(self, count: int) -> Sequence[str]:
        """The user's or else the model's, if there are `count` of them."""
        return self._labels if len(self._labels) == count else self.saved_names(count)

    def saved_names(self, count: int) -> Sequence[str]:
        return class_names_in(self._model.attachments, count)

    def as_seen(self, runner: Runner, name: str, sample: Array) -> Array:
        """One sample of an input, with the shape and the colours of its picture if it was one."""
        column = self._columns[runner][name]
        if (recipe := self.journal.pictures.get(column)) is None:
            return sample
        stored = self.dataset.columns[column].sample_shape
        sample = sample.reshape(stored) if sample.size == math.prod(stored) else sample
        layout = layout_of(sample.shape, (1, 1))
        if sample.ndim != 3 or layout is None:
            return sample
        pixels = sample if layout.channel_last else sample.transpose(1, 2, 0)
        if recipe.changes_pixels or recipe.pixels == "raw":
            mean, std = recipe.statistics
            pixels = (pixels * std + mean) / (255 * recipe.pixel_scale())
        is_swapped = recipe.bgr and layout.channels >= 3
        return (pixels[..., 2::-1] if is_swapped else pixels).transpose(2, 0, 1)

    def _read(self, data: Path, out: Path, absolute_paths: bool, style: CsvStyle) -> Samples:
        runners = self._runners
        shapes = {name: shape for runner in runners for name, shape in runner.inputs.items()}
        recipes = {name: x for runner in reversed(runners) for name, x in runner.recipes.items()}
        is_folder = data.is_dir() and not is_cache(data)
        if len(shapes) == 1 and not is_folder:
            (only,) = shapes
            shapes[USUAL_INPUT], recipes[USUAL_INPUT] = shapes[only], recipes[only]
        sizes, kinds = self._label_forms() if shapes else ({}, {})
        for (runner, _), meaning in self.meanings.items():
            if meaning.kind in CLASS_KINDS:  # a network that scores itself takes its labels too
                for name in runner.inputs.keys() & meaning.labels:
                    recipes.pop(name, None)
        classes = self._labels or class_names_in(self._model.attachments)
        takes_nan = takes_missing_values(self._model)
        wide = wide_inputs(self._model)
        if len(runners[0].inputs) == 1:
            wide |= dict(zip([USUAL_INPUT], wide.values(), strict=False))
        reading = Reading(
            recipes,
            sizes | shapes,
            kinds,
            classes,
            self._scales_targets(),
            takes_nan,
            style,
            wide=wide,
        )
        self.journal = reading.journal
        if is_folder:
            return read_pictures(data, reading, self._folder_classes(data), out)
        return read_dataset(data, reading, absolute_paths)

    def _scales_targets(self) -> bool:
        """Whether pictures that a regression should give went from 0 to 1 in its training."""
        description = self._model.description
        trained_on = filter(None, map(description.datasets.get, description.training_datasets()))
        are_raw = [dataset.takes_raw_pixels for dataset in trained_on]
        return not all(are_raw or [self._runners[0].job.takes_raw_pixels])

    def _folder_classes(self, folder: Path) -> Sequence[str]:
        first = next(iter(self.meanings.values()), None)
        if first and first.kind == "anomaly":
            names = sorted(path.name for path in folder.iterdir() if path.is_dir())
            return names if normal_class(names, self.normal) is not None else []
        decision = first.decision if first else None
        count = decision.classes if decision and max(decision.places, default=1) == 1 else 0
        return self.class_names(count) or list(map(str, range(count)))

    def _label_forms(self) -> tuple[dict[str, Shape], dict[str, Labels]]:
        """The size that a picture of labels must have, or () where the output is no map."""
        sizes, kinds = dict[str, Shape](), dict[str, Labels]()
        for meaning in self.meanings.values():
            decision = meaning.decision
            size = tuple(n for n in decision.places if n > 1) if decision else ()
            for name in meaning.labels:
                if meaning.kind == "regression":
                    sizes[name] = meaning.shape
                else:
                    sizes[name] = size * (len(size) == 2)
                    kinds[name] = "binary" if decision and decision.axis is None else "classes"
        return sizes, kinds

    def _has_other_labels(self) -> bool:
        """Whether only the default would crop, though the data's labels are no classes."""
        first = self._runners[0]
        is_default = any(recipe.resize is None for recipe in first.recipes.values())
        inputs = {x.lower() for columns in self._columns.values() for x in columns.values()}
        names = {variable_of(heading).lower() for heading in self.samples.headings} - inputs
        return (
            is_default
            and any(name and not name.startswith("#") for name in names)
            and not any(tally.label for tally in self.tallies.values())
            and gives_classes(self._model, first.job) is None
        )

    def _columns_for(self, runner: Runner) -> dict[str, str]:
        """The variable that each input reads. A lone input may have any name, and reads `x`."""
        dataset = self.dataset
        columns = {name: name for name in runner.inputs}
        if len(columns) == 1 and USUAL_INPUT in dataset:
            columns = {name: name if name in dataset else USUAL_INPUT for name in columns}
        missing = [name for name in columns.values() if name not in dataset]
        require(
            not missing,
            f"{dataset.table.path}: executor {runner.job.name!r} needs a column "
            f"{listing(missing)}; found {listing(self.samples.headings)}",
        )
        return columns

    def _tally(self, runner: Runner, meaning: Meaning, decision: Decision) -> Tally:
        dataset, given, output = self.dataset, self._labels, meaning.output
        name = label_of(meaning, dataset)
        stored = dataset.columns[name].sample_shape if name else ()
        shape = decision.label_shape(stored) if name else None
        label = {} if shape is None else {name: shape}
        # One class for a whole picture says nothing of a map, which may just hold features.
        is_unrelated = math.prod(stored) == 1 < math.prod(decision.places)
        may_go_unscored = (is_unrelated or len(runner.outputs) > 1) and not meaning.is_stated
        require(
            label or not name or may_go_unscored,
            f"{dataset.table.path}: the labels in {name!r} have shape {stored}, but output "
            f"{output!r} needs {decision.places}, or {decision.shape} if they are one-hot; a "
            "picture of labels must be grey or have a palette",
        )
        saved = self.saved_names(decision.classes)
        shown = self.class_names(decision.classes)
        if label and (own := dataset.class_names.get(name)):
            known = next((x for x in (shown, saved) if Classes(x).knows_any(own)), None)
            # The saved names are those of one output, and the user's may be translations.
            if known is None and (not saved or len(runner.outputs) > 1):
                known = names_for_outputs(own, decision.classes)
                shown = shown if shown is given else known[: decision.classes]
            dataset.renumber(name, known or saved, RENAMING)
        for rows, labels in dataset.numbers(name) if label else ():
            try:
                decision.expected(labels.reshape(len(rows), *label[name]))
            except SampleError as error:
                error.within(f"{dataset.table.place(rows[error.row])}: variable {name!r}")
                raise
        return Tally(output, decision, shown, label)
