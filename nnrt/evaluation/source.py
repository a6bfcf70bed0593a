"""A dataset or a folder of images, read as a model's executors need it."""

from collections.abc import Sequence
from pathlib import Path

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import listing, require
from nnrt.data.cache import is_cache
from nnrt.data.class_names import class_names_in
from nnrt.data.dataset import places_of
from nnrt.data.image_choices import ImageChoices
from nnrt.data.sample_reader import USUAL_INPUT, ChangeCounter, Fitting
from nnrt.data.text import CsvStyle
from nnrt.evaluation.judging import decision_for, label_variables
from nnrt.evaluation.runner import Runner
from nnrt.evaluation.samples import Samples, read_dataset, read_images
from nnrt.runtime.contents import Contents
from nnrt.runtime.scaling import warn_of_doubtful_scale


class Source:
    """`out` is where results go, so no image in it is read. `labels` names the classes."""

    def __init__(
        self,
        contents: Contents,
        runners: Sequence[Runner],
        data: Path,
        out: Path,
        images: ImageChoices,
        style: CsvStyle,
        labels: Sequence[str] = (),
        *,
        absolute_paths: bool = False,
    ) -> None:
        self._contents, self._runners, self._out = contents, runners, out
        self._choices, self._labels = images.over_saved(contents.attachments), labels
        self._normalizes = not self._forbids_scaling(data)
        self.image_settings = self._choices.settings(not self._normalizes)
        self.image_changes = ChangeCounter()
        self.samples = self._read(data, absolute_paths, style)
        if self.samples.dataset.has_images and self._normalizes:
            warn_of_doubtful_scale(contents, runners[0].description, self._choices)
        self._columns = {runner: self._columns_for(runner) for runner in runners}

    def inputs(self, runner: Runner, rows: Array, later: Array) -> dict[str, Array]:
        """The inputs for these rows of the dataset. The `later` ones are read ahead."""
        columns, dataset = self._columns[runner], self.samples.dataset
        shapes = {columns[name]: shape for name, shape in runner.inputs.items()}
        batch = dataset.batch(rows, shapes)
        dataset.prefetch(later, shapes)
        return {name: batch[column] for name, column in columns.items()}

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
