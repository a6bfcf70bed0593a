"""Which dataset fills which input of an optimizer or a monitor."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, NnrtWarning, SampleError, listing, located, require
from nnrt.base.limits import check_memory
from nnrt.data.arrays import require_unsigned_labels
from nnrt.data.cache import is_cache, is_made_from
from nnrt.data.class_names import class_names_in
from nnrt.data.dataset import Dataset, applied_to, open_dataset, places_of
from nnrt.data.recipe import Recipe
from nnrt.data.sample_reader import USUAL_INPUT, Journal, Labels, Reading
from nnrt.data.storage import Budget
from nnrt.data.text import CsvStyle
from nnrt.graph.core import Graph
from nnrt.graph.indices import Checked
from nnrt.network.description import DatasetSpec, MonitorSpec, OptimizerSpec, find, first_of
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import recipes_for, takes_missing_values, wide_inputs, with_recipe_saved
from nnrt.training.classes import check_labels, first_read_by, labels_of
from nnrt.training.monitor import Monitor
from nnrt.training.optimizer import Optimizer
from nnrt.training.stepper import CLOCK_NAMES

Reader = Optimizer | Monitor


def batch_size_for(model: ModelData, job: OptimizerSpec | MonitorSpec) -> int | None:
    """A job runs at the batch size of its datasets, or else at its network's."""
    sizes = [find(model.description.datasets, name, "dataset").batch_size for name in job.datasets]
    return max(sizes, default=0) or None


def open_datasets(
    model: ModelData,
    readers: Sequence[Reader],
    given: Recipe,
    memory_budget: int,
    style: CsvStyle,
) -> tuple[dict[str, Dataset], Journal]:
    """`memory_budget` is in bytes, for all datasets together. Their faults are reported at once.

    The recipe that they are read with is saved in the model.
    """
    wanted: dict[str, dict[str, Shape]] = {}
    labels: dict[str, Labels] = {}
    scaled: set[str] = set()
    for reader in readers:
        samples = {n: shape[1:] for n, shape in reader.bound.inputs.items() if n not in CLOCK_NAMES}
        labels = labels_of(reader.bound) | labels
        scaled.update(first_read_by(reader.bound, ("MulScalar",)))
        for name in reader.description.datasets:
            wanted[name] = samples | wanted.get(name, {})
    datasets, problems, budget = dict[str, Dataset](), [], Budget(memory_budget)
    common = Reading(
        labels=labels, takes_nan=takes_missing_values(model), style=style, wide=wide_inputs(model)
    )
    for name, shapes in wanted.items():
        description = find(model.description.datasets, name, "dataset")
        is_raw = description.takes_raw_pixels
        try:
            path = locate_dataset(description, model.paths, style)
            if not datasets:
                _adopt(model, applied_to(path, style), given)
            recipes = _recipes(model, bool(labels))
            known = (x for earlier in datasets.values() for x in earlier.class_names.values())
            reading = replace(
                common,
                recipes={n: x._replace(pixels="raw") if is_raw else x for n, x in recipes.items()},
                shapes=shapes,
                classes=class_names_in(model.attachments) or next(filter(None, known), ()),
                scales_targets=not is_raw,
                needs_targets=True,
                unscaled=shapes.keys() - scaled,
            )
            datasets[name] = open_dataset(path, sorted(shapes), reading, budget)
        except NnrtError as error:
            problems.append(f"dataset {name!r}: {error}")
    require(not problems, "\n".join(problems))
    met = common.journal
    given.require_use(bool(met.pictures), bool(met.sounds))
    if met.pictures:
        with suppress(NnrtError):  # a network that is not being run may be faulty
            executors = model.description.executors.values()
            model.attachments = with_recipe_saved(model, executors).attachments
    if len(rates := {recipe.sample_rate for recipe in met.sounds.values()}) == 1:
        model.attachments = Recipe(sample_rate=rates.pop()).added_to(model.attachments)
    return datasets, met


def _adopt(model: ModelData, applied: Recipe, given: Recipe) -> None:
    """New pictures must be treated as the training data were when the dataset was made."""
    applied = Recipe(resize=applied.resize, background=applied.background)
    for name, value in applied.given.items():
        require(
            getattr(given, name) in (None, value),
            f"its pictures were made with `{name}={value!r}`, so `{name}={getattr(given, name)!r}` "
            "would treat new ones differently; leave it out, or make the dataset again",
        )
    model.attachments = applied.added_to(model.attachments)


def _recipes(model: ModelData, has_labels: bool) -> dict[str, Recipe]:
    """Those of the executors' inputs, and of `x`."""
    description, recipes = model.description, dict[str, Recipe]()
    for executor in description.executors.values():
        with suppress(NnrtError):  # a network that is not being run may be faulty
            names = (role.name for role in executor.inputs)
            recipes = recipes_for(model, executor, names, Recipe()) | recipes
    networks = description.networks
    if len(recipes) == 1 and networks[first_of(description.executors).network].has_types:
        recipes.setdefault(USUAL_INPUT, *recipes.values())
    own = recipes_for(model, first_of(description.optimizers), [USUAL_INPUT], Recipe())[USUAL_INPUT]
    otherwise = next(iter(recipes.values()), Recipe(resize=None if has_labels else "stretch"))
    recipes.setdefault(USUAL_INPUT, own.over(Recipe(resize=otherwise.resize)))
    return recipes


def locate_dataset(description: DatasetSpec, model_paths: Sequence[str], style: CsvStyle) -> Path:
    """The CSV or the cache folder to read. Nothing is ever downloaded."""
    uri = description.uri
    places = places_of(uri, model_paths)
    source = next(filter(os.path.exists, places), None)
    folders = filter(os.path.isdir, places_of(description.cache_dir, model_paths))
    cache = next(filter(is_cache, folders), None)
    if cache and not source:
        return cache
    if source and cache and source.is_file() and not description.overwrite_cache:
        if is_made_from(cache, source, style):
            return cache
        message = f"the cache {cache} was not made from {source} as it is now, so it is not used"
        warnings.warn(message, NnrtWarning, stacklevel=2)
    if source:
        return source
    if not uri:
        cause = "the model names no file"
    elif "://" in uri:
        cause = f"'{uri}' is a URL, and nothing is downloaded"
    elif not places:
        cause = f"'{uri}' is a path on another machine"
    else:
        cause = f"there is no CSV file '{uri}' (looked for {' and '.join(map(str, places))})"
    given = {description.name: "FILE"}
    raise NnrtError(
        f"{cause}; name your copy with `datasets={given}`, or new data with `data='FILE'`"
    )


class Feed:
    """The inputs of one job. If two of its datasets have a variable, the later wins."""

    def __init__(self, reader: Reader, datasets: Mapping[str, Dataset]) -> None:
        job, self._bound = reader.description, reader.bound
        self.datasets = {name: datasets[name] for name in job.datasets}
        self._shapes: dict[str, dict[str, Shape]] = {name: {} for name in self.datasets}
        for port in self._bound.ports:
            holders = [name for name, dataset in self.datasets.items() if port.name in dataset]
            if holders:
                self._shapes[holders[-1]][port.name] = port.value.shape[1:]
            else:
                files = listing(dataset.table.path for dataset in self.datasets.values())
                require(
                    port.name in CLOCK_NAMES,
                    f"{job.name!r} needs a column {port.name!r}, "
                    + (f"which is not in {files}" if self.datasets else "but it has no dataset"),
                )
        with located(f"a batch of {self.batch_size:,} rows"):  # before any is drawn
            inputs = sum(port.value.size * port.value.dtype.itemsize for port in self._bound.ports)
            check_memory(inputs + self.batch_size * np.intp().itemsize)
        self.labels = labels_of(self._bound)
        self._check_labels()
        self.batch({name: np.arange(1) for name in self.datasets})  # a wrong shape shows at once

    @property
    def batch_size(self) -> int:
        return self._bound.rows

    @property
    def sources(self) -> dict[str, Dataset]:
        """The dataset that each variable is read from."""
        return {x: self.datasets[name] for name, shapes in self._shapes.items() for x in shapes}

    def batch(self, rows: Mapping[str, Array]) -> dict[str, Array]:
        """`rows` has the row numbers for each dataset."""
        batch: dict[str, Array] = {}
        for name, dataset in self.datasets.items():
            batch |= dataset.batch(rows[name], self._shapes[name])
            with self.blaming({name: rows[name]}):
                for variable in self.labels.keys() & self._shapes[name].keys():
                    check_labels(variable, self.labels[variable], batch[variable])
        return batch

    def prefetch(self, rows: Mapping[str, Array]) -> None:
        """Start decoding, in the background, the rows of a later call of `batch`."""
        for name, dataset in self.datasets.items():
            if name in rows:
                dataset.prefetch(rows[name], self._shapes[name])

    @contextmanager
    def blaming(self, rows: Mapping[str, Array]) -> Iterator[None]:
        """Name the line of the CSV in a refusal of one sample."""
        try:
            yield
        except SampleError as error:
            places = [
                self.datasets[name].table.place(rows[name][error.row])
                for name in self.datasets
                if error.row < len(rows.get(name, ()))
            ]
            error.within(" or ".join(places))
            raise

    def _check_labels(self) -> None:
        """Find a label that is out of range before the first step, not hours into the run."""
        graph = self._bound.graph
        ports = {port.value: port.name for port in self._bound.ports}
        for node in Graph([], [y for call in graph.calls for y in call.outputs]).nodes:
            if isinstance(node.op, Checked) and (variable := ports.get(node.inputs[0])):
                for name, dataset in self.datasets.items():
                    blocks = dataset.numbers(variable) if variable in self._shapes[name] else ()
                    for rows, labels in blocks:
                        with self.blaming({name: rows}), located(node.origin):
                            node.op.evaluate(labels)
        for name, dataset in self.datasets.items():
            for variable in self.labels.keys() & self._shapes[name].keys():
                for rows, labels in dataset.numbers(variable):
                    with self.blaming({name: rows}):
                        check_labels(variable, self.labels[variable], labels)
                with located(dataset.table.path):
                    require_unsigned_labels(variable, (x for _, x in dataset.numbers(variable)))
