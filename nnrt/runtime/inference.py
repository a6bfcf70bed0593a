"""Running an executor on files, a batch at a time."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, SampleError, listing, located, require
from nnrt.base.limits import check_memory
from nnrt.data.class_names import class_names_in, require_use_for
from nnrt.data.images import ImageSettings
from nnrt.data.inputs import files_in, read_batch
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.format import model_pb2 as pb
from nnrt.runtime.contents import Contents
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import no_such
from nnrt.runtime.rebinding import open_executor
from nnrt.runtime.wiring import Wiring, public_name

_CLASS_FUNCTIONS = {"Softmax", "LogSoftmax"}
_CLASS_LOSSES = {"SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError"}


class Outputs(NamedTuple):
    """`sources` names each row. It is empty where the network has no axis of samples."""

    arrays: dict[str, Array]
    sources: list[str]


class _Row(NamedTuple):
    array: Array
    source: str


def random_inputs(shapes: Mapping[str, Shape], seed: int) -> dict[str, Array]:
    """Numbers from 0 to 1, which are also valid labels."""
    with located(f"random data for {listing(shapes)}"):
        check_memory(4 * sum(map(math.prod, shapes.values())))
    random = np.random.default_rng(seed)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


class Inference:
    def __init__(
        self,
        contents: Contents,
        description: pb.Executor,
        context: Context,
        batch_size: int | None,
        seed: int,
        style: CsvStyle = ANY_STYLE,
    ) -> None:
        self.executor = open_executor(contents, description, context, batch_size, seed)
        self._contents, self._seed, self._network_name = contents, seed, description.network_name
        self._variables = {public_name(y): y.variable_name for y in description.output_variable}
        self.wiring = Wiring(contents, description, self._variables.values(), batch_size)
        self._shapes, self._style = self.executor.inputs, style
        self.images = 0
        self.image_changes = Counter[str]()

    def assign(self, arguments: Sequence[str]) -> dict[str, list[Path]]:
        """The files of each input, from `FILE`, `FOLDER` and `NAME=FILE` arguments."""
        names = list(self.executor.inputs)
        require(names, f"{self._contents.label}: the network takes no input")
        given: list[tuple[str | None, Path]] = []
        for argument in arguments:
            name, equals, path = argument.partition("=")
            if equals and (name in names or not Path(argument).exists()):
                if name not in names:
                    raise no_such("input", [name], names)
                given.append((name, Path(path)))
            else:
                given.append((None, Path(argument)))
        unnamed = [path for name, path in given if name is None]
        free = [name for name in names if name not in dict(given)] or names
        if len(free) > 1 and any(path.suffix.lower() != ".npz" for path in unnamed):
            require(
                len(free) == len(unnamed),
                f"the inputs are {listing(names)}; give each as NAME=FILE, or all in one .npz",
            )
            in_order = iter(free)
            given = [(name or next(in_order), path) for name, path in given]
        files = {
            name: [path for owner, path in given if owner == name or (not owner and name in free)]
            for name in names
        }
        missing = [name for name in names if not files[name]]
        require(not missing, f"no file is given for the input {listing(missing)}; use NAME=FILE")
        return {
            name: [file for path in paths for file in (files_in(path) if path.is_dir() else [path])]
            for name, paths in files.items()
        }

    def run_random(self) -> Outputs:
        inputs = random_inputs(self.executor.inputs, self._seed)
        rows = self.wiring.rows if self._has_rows() else 0
        return Outputs(self.executor.forward(inputs), [f"random[{i}]" for i in range(rows)])

    def run_files(self, files: Mapping[str, Sequence[Path]], settings: ImageSettings) -> Outputs:
        if not self._has_rows():
            require(
                all(len(paths) == 1 for paths in files.values()),
                "the inputs have no common first axis of samples, so give one file for each",
            )
            inputs = {name: self._read(paths[0], name, settings) for name, paths in files.items()}
            with located(", ".join(dict.fromkeys(str(paths[0]) for paths in files.values()))):
                return Outputs(self.executor.forward(inputs), [])

        streams = {name: self._rows(paths, name, settings) for name, paths in files.items()}
        batches: list[dict[str, Array]] = []
        sources: list[str] = []
        while True:
            rows = {
                name: list(itertools.islice(s, self.wiring.rows)) for name, s in streams.items()
            }
            counts = {len(group) for group in rows.values()}
            require(len(counts) == 1, f"the inputs {listing(rows)} have different numbers of rows")
            if counts == {0}:
                return Outputs(self._joined(batches), sources)
            batches.append(self._run_rows(rows))
            sources += (row.source for row in next(iter(rows.values())))

    def classifiers(self, outputs: Outputs, labels: list[str]) -> dict[str, list[str]]:
        """The outputs that are scores, with their classes' names if any. `labels` vouch for one."""
        sizes = {name: array[0].size for name, array in outputs.arrays.items() if outputs.sources}
        found = {
            name: labels
            if size == len(labels)
            else class_names_in(self._contents.attachments, size)
            for name, size in sizes.items()
            if size == len(labels) > 0 or self.is_classifier(name)
        }
        require_use_for(labels, [sizes[name] for name in found])
        return found

    def is_classifier(self, name: str) -> bool:
        """Whether output `name` looks like one score for each class."""
        _, *sample = self.executor.outputs[name] or (1,)
        if not self._has_rows() or sum(size > 1 for size in sample) != 1:
            return False
        kinds = {f.type for network in self._contents.description.network for f in network.function}
        last = {
            c.function.type
            for c in self.wiring.graph.calls
            if self._variables[name] in c.function.output
        }
        trained_on_classes = bool(kinds & _CLASS_LOSSES) and len(self._variables) == 1
        untold = not self._contents.description.optimizer and self.images > 0
        network = self._contents.network(self._network_name)
        is_features = "NormNormalization" in last or any(
            self._variables[name] in f.input
            for f in network.function
            if f.type not in _CLASS_LOSSES | _CLASS_FUNCTIONS
        )
        return bool(last & _CLASS_FUNCTIONS) or ((trained_on_classes or untold) and not is_features)

    def _has_rows(self) -> bool:
        """Whether the first axis of every input and output counts the same samples."""
        ports, rows = self.wiring.ports, (self.wiring.rows,)
        shapes = [*self.executor.inputs.values(), *self.executor.outputs.values()]
        same_axis = {port.batch_axes for port in ports} in ({(0,)}, {()})
        return same_axis and all(shape[:1] == rows for shape in shapes)

    def _read(self, path: Path, name: str, settings: ImageSettings) -> Array:
        array, changes = read_batch(path, name, self._shapes[name], settings, self._style)
        if changes is not None:
            self.images += 1
            self.image_changes.update(changes)
        return array

    def _rows(self, paths: Sequence[Path], name: str, settings: ImageSettings) -> Iterator[_Row]:
        sample, first = self._shapes[name][1:], None
        for path in paths:
            array = self._read(path, name, settings)
            require(
                array.ndim == len(self._shapes[name]) and array.size,
                f"{path}: input {name!r}: expected shape {sample}, or "
                f"({', '.join(['rows', *map(str, sample)])}) for several; found {array.shape}",
            )
            first = first or (path, array.shape[1:])
            require(
                array.shape[1:] == first[1],
                f"{path} has shape {array.shape[1:]} but {first[0]} has {first[1]}; "
                "one run takes one size",
            )
            for index, row in enumerate(array):
                yield _Row(row, f"{path}[{index}]" if len(array) > 1 else str(path))

    def run_batch(self, inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The outputs for `count` rows. A pinned batch size is filled up with the last of them."""
        length = self.wiring.length_for(count)
        if length == count:
            return self.executor.forward(inputs)
        rows = np.arange(length).clip(max=count - 1)
        outputs = self.executor.forward({name: array[rows] for name, array in inputs.items()})
        return {name: array[:count] for name, array in outputs.items()}

    def _run_rows(self, rows: Mapping[str, list[_Row]]) -> dict[str, Array]:
        inputs = {name: np.stack([row.array for row in group]) for name, group in rows.items()}
        try:
            return self.run_batch(inputs, len(next(iter(rows.values()))))
        except NnrtError as error:
            row = error.row if isinstance(error, SampleError) else 0
            error.within(", ".join(dict.fromkeys(group[row].source for group in rows.values())))
            raise

    def _joined(self, batches: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        return {
            name: np.concatenate([batch[name] for batch in batches]) for name in self._variables
        }
