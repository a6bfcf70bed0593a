"""Which dataset fills which input of an optimizer or a monitor."""

import os
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, NnrtWarning, SampleError, listing, located, require
from nnrt.base.limits import check_memory
from nnrt.data.cache import is_cache, is_made_from
from nnrt.data.dataset import Dataset, open_dataset, places_of
from nnrt.data.image_choices import ImageChoices
from nnrt.data.sample_reader import USUAL_INPUT, Fitting, first_change_warner
from nnrt.data.storage import DEFAULT_MEMORY_BUDGET, Budget
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import find
from nnrt.graph.core import Graph
from nnrt.graph.indices import Checked
from nnrt.runtime.contents import Contents
from nnrt.runtime.wiring import Wiring, public_name
from nnrt.training.clock import CLOCK_NAMES

Reader = tuple[pb.Optimizer | pb.Monitor, Wiring]


def batch_size_for(contents: Contents, job: pb.Optimizer | pb.Monitor) -> int | None:
    """A job runs at the batch size of its datasets, or else at its network's."""
    sizes = [
        find(contents.description.dataset, name, "dataset").batch_size for name in job.dataset_name
    ]
    return max(sizes, default=0) or None


def open_datasets(
    contents: Contents,
    readers: Sequence[Reader],
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    style: CsvStyle = ANY_STYLE,
) -> dict[str, Dataset]:
    """`memory_budget` is in bytes, for all datasets together. Their faults are reported at once."""
    wanted: dict[str, dict[str, Shape]] = {}
    for job, wiring in readers:
        samples = {n: shape[1:] for n, shape in wiring.inputs.items() if n not in CLOCK_NAMES}
        for name in job.dataset_name:
            wanted[name] = samples | wanted.get(name, {})
    executors = contents.description.executor
    inputs = {USUAL_INPUT, *(public_name(x) for each in executors for x in each.data_variable)}
    choices, report = ImageChoices.saved_in(contents.attachments), first_change_warner()
    datasets, problems, budget = {}, [], Budget(memory_budget)
    for name, shapes in wanted.items():
        description = find(contents.description.dataset, name, "dataset")
        normalize = not description.no_image_normalization
        try:
            path = locate_dataset(description, contents.paths)
            fitting = Fitting(choices, shapes, inputs, report)
            datasets[name] = open_dataset(path, sorted(shapes), normalize, budget, style, fitting)
        except NnrtError as error:
            problems.append(f"dataset {name!r}: {error}")
    require(not problems, "\n".join(problems))
    return datasets


def locate_dataset(description: pb.Dataset, model_paths: Sequence[str]) -> Path:
    """The CSV or the cache folder to read. Nothing is ever downloaded."""
    uri = description.uri
    places = places_of(uri, model_paths)
    source = next(filter(os.path.exists, places), None)
    cache = next(
        filter(is_cache, filter(os.path.isdir, places_of(description.cache_dir, model_paths))), None
    )
    if cache and not source:
        return cache
    if source and cache and source.is_file() and not description.overwrite_cache:
        if is_made_from(cache, source):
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
    flag = shlex.quote(f"{description.name}=FILE")
    raise NnrtError(f"{cause}; name your copy with --dataset {flag}, or new data with --data FILE")


class Feed:
    """The inputs of one job. If two of its datasets have a variable, the later wins."""

    def __init__(self, reader: Reader, datasets: Mapping[str, Dataset]) -> None:
        job, self._wiring = reader
        self.datasets = {name: datasets[name] for name in job.dataset_name}
        self._shapes: dict[str, dict[str, Shape]] = {name: {} for name in self.datasets}
        for port in self._wiring.ports:
            holders = [name for name, dataset in self.datasets.items() if port.name in dataset]
            if holders:
                self._shapes[holders[-1]][port.name] = port.value.shape[1:]
            else:
                files = listing(dataset.table.path for dataset in self.datasets.values())
                require(
                    port.name in CLOCK_NAMES,
                    f"{job.name!r} needs a column {port.name!r}, which is not in {files}",
                )
        with located(f"a batch of {self.batch_size:,} rows"):  # before any is drawn
            inputs = sum(port.value.size * port.value.dtype.itemsize for port in self._wiring.ports)
            check_memory(inputs + self.batch_size * np.intp().itemsize)
        self._check_labels()
        self.batch({name: np.arange(1) for name in self.datasets})  # a wrong shape shows at once

    @property
    def batch_size(self) -> int:
        return self._wiring.rows

    def batch(self, rows: Mapping[str, Array]) -> dict[str, Array]:
        """`rows` has the row numbers for each dataset."""
        return {
            variable: array
            for name, dataset in self.datasets.items()
            for variable, array in dataset.batch(rows[name], self._shapes[name]).items()
        }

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
        graph = self._wiring.graph
        ports = {port.value: port.name for port in self._wiring.ports}
        for node in Graph([], [y for call in graph.calls for y in call.outputs]).nodes:
            if isinstance(node.op, Checked) and (variable := ports.get(node.inputs[0])):
                for name, dataset in self.datasets.items():
                    blocks = dataset.numbers(variable) if variable in self._shapes[name] else ()
                    for rows, labels in blocks:
                        with self.blaming({name: rows}), located(node.origin):
                            node.op.evaluate(labels)
