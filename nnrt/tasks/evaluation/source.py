"""A dataset or a folder of images, read as a model's executors need it."""

from collections.abc import Sequence
from pathlib import Path

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import listing, require
from nnrt.data.cache import is_cache
from nnrt.data.class_names import class_names_in
from nnrt.data.recipe import Recipe
from nnrt.data.sample_reader import USUAL_INPUT, Labels, Reading
from nnrt.data.sheet import variable_of
from nnrt.data.text import CsvStyle
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import gives_classes, takes_missing_values, wide_inputs
from nnrt.tasks.evaluation.judging import decision_for, judge_for, label_variables
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.samples import Samples, read_dataset, read_pictures


class Source:
    """`out` is where results go, so no image in it is read. `labels` names the classes."""

    def __init__(
        self,
        model: ModelData,
        runners: Sequence[Runner],
        data: Path,
        out: Path,
        given: Recipe,
        style: CsvStyle,
        labels: Sequence[str] = (),
        absolute_paths: bool = False,
    ) -> None:
        self._model, self._runners, self._labels = model, runners, labels
        self.samples = self._read(data, out, absolute_paths, style)
        given.require_use(bool(self.journal.pictures), bool(self.journal.sounds))
        self._columns = {runner: self._columns_for(runner) for runner in runners}
        self.judges = {
            (runner, output): judge_for(model, runner, output, self.samples, labels)
            for runner in runners
            for output in runner.outputs
            if runner.description.combination != "std"
        }
        self._may_have_positions = self._has_other_labels()

    def inputs(self, runner: Runner, rows: Array, later: Array) -> dict[str, Array]:
        """The inputs for these rows of the dataset. The `later` ones are read ahead."""
        columns, dataset = self._columns[runner], self.samples.dataset
        shapes = {columns[name]: shape for name, shape in runner.inputs.items()}
        batch = dataset.batch(rows, shapes)
        require(
            not (self._may_have_positions and self.journal.first_crop),
            f"{self.journal.first_crop}: it has other proportions than the input, and its labels "
            "may be positions, which a crop would move; give `resize='stretch'`, pad or crop",
        )
        dataset.prefetch(later, shapes)
        return {name: batch[column] for name, column in columns.items()}

    def _read(self, data: Path, out: Path, absolute_paths: bool, style: CsvStyle) -> Samples:
        runners = self._runners
        shapes = {name: shape for runner in runners for name, shape in runner.inputs.items()}
        recipes = {name: x for runner in reversed(runners) for name, x in runner.recipes.items()}
        is_folder = data.is_dir() and not is_cache(data)
        if len(shapes) == 1 and not is_folder:
            (only,) = shapes
            shapes[USUAL_INPUT], recipes[USUAL_INPUT] = shapes[only], recipes[only]
        sizes, kinds = self._label_forms() if shapes else ({}, {})
        classes = self._labels or class_names_in(self._model.attachments)
        takes_nan = takes_missing_values(self._model)
        wide = wide_inputs(self._model)
        if len(runners[0].inputs) == 1:
            wide |= dict(zip([USUAL_INPUT], wide.values(), strict=False))
        reading = Reading(
            recipes, sizes | shapes, kinds, classes, True, takes_nan, style, wide=wide
        )
        self.journal = reading.journal
        if is_folder:
            return read_pictures(data, reading, self._folder_classes(), out)
        return read_dataset(data, reading, absolute_paths)

    def _folder_classes(self) -> Sequence[str]:
        first = self._runners[0]
        decision, _ = decision_for(self._model, first, next(iter(first.outputs)))
        count = decision.classes if decision and max(decision.places, default=1) == 1 else 0
        if len(self._labels) == count:
            return self._labels
        return class_names_in(self._model.attachments, count) or list(map(str, range(count)))

    def _label_forms(self) -> tuple[dict[str, Shape], dict[str, Labels]]:
        """The size that a picture of labels must have, or () where the output is no map."""
        sizes, kinds = dict[str, Shape](), dict[str, Labels]()
        for runner in self._runners:
            for output in runner.outputs:
                decision, _ = decision_for(self._model, runner, output)
                size = tuple(n for n in decision.places if n > 1) if decision else ()
                for name in label_variables(runner, output):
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
            and not any(judge and judge.shapes for judge in self.judges.values())
            and gives_classes(self._model, first.description) is None
        )

    def _columns_for(self, runner: Runner) -> dict[str, str]:
        """The variable that each input reads. A lone input may have any name, and reads `x`."""
        dataset = self.samples.dataset
        columns = {name: name for name in runner.inputs}
        if len(columns) == 1 and USUAL_INPUT in dataset:
            columns = {name: name if name in dataset else USUAL_INPUT for name in columns}
        missing = [name for name in columns.values() if name not in dataset]
        require(
            not missing,
            f"{dataset.table.path}: executor {runner.description.name!r} needs a column "
            f"{listing(missing)}; found {listing(self.samples.headings)}",
        )
        return columns
