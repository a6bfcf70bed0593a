"""Which dataset fills which input of an optimizer or a monitor."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, SampleError, listing, located, require
from nnrt.data.dataset import Dataset
from nnrt.data.table import read_table
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import find
from nnrt.graph.core import Graph
from nnrt.graph.indices import Checked
from nnrt.runtime.contents import Contents
from nnrt.runtime.wiring import Wiring
from nnrt.training.trainer import CLOCK_NAMES

Reader = tuple[pb.Optimizer | pb.Monitor, Wiring]


def batch_size_for(contents: Contents, job: pb.Optimizer | pb.Monitor) -> int | None:
    """A job runs at the batch size of its datasets, or else at its network's."""
    sizes = [
        find(contents.description.dataset, name, "dataset").batch_size for name in job.dataset_name
    ]
    return max(sizes, default=0) or None


def open_datasets(contents: Contents, readers: Sequence[Reader]) -> dict[str, Dataset]:
    wanted: dict[str, set[str]] = {}
    for job, wiring in readers:
        for name in job.dataset_name:
            wanted.setdefault(name, set()).update(set(wiring.inputs).difference(CLOCK_NAMES))
    datasets = {}
    for name, variables in wanted.items():
        description = find(contents.description.dataset, name, "dataset")
        with located(f"dataset {name!r}"):
            table = read_table(_locate(description.uri, contents.paths), sorted(variables))
        datasets[name] = Dataset(table, not description.no_image_normalization)
    return datasets


def _locate(uri: str, model_paths: Sequence[str]) -> Path:
    """Beside the model, then in the working folder. Nothing is ever downloaded."""
    relative = uri.replace("\\", "/")
    places = dict.fromkeys([Path(model_paths[0]).parent / relative, Path(relative)])
    for path in places:
        if path.is_file():
            return path
    raise NnrtError(f"there is no CSV file {uri!r}; looked for {' and '.join(map(str, places))}")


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
                    if variable in self._shapes[name] and variable in dataset.table.numbers:
                        with self.blaming({name: np.arange(len(dataset))}), located(node.origin):
                            node.op.evaluate(dataset.table.numbers[variable])
