"""Running an executor on files, a batch at a time."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import (
    NnrtError,
    SampleError,
    counted,
    listing,
    located,
    no_such,
    require,
    require_argument,
    require_at_least,
)
from nnrt.base.files import PathLike
from nnrt.data.arrays import write_npz
from nnrt.data.cell_files import NUMBER_EXTENSIONS
from nnrt.data.class_names import class_names_in, require_use_for
from nnrt.data.inputs import files_in, read_batch
from nnrt.factory.graph import Call
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import bind, random_inputs, require_weights
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import Executor, Request
from nnrt.runtime.jobs import choose_executor, with_inference_mode
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import CLASS_FUNCTIONS, CLASS_LOSSES, reading_for
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, RunningOnFiles
from nnrt.training.communicator import Communicator


class Outputs(NamedTuple):
    """`sources` names each row. It is empty where the network has no axis of samples."""

    arrays: dict[str, Any]  # each an array or, if its rows differ in shape, a list of them
    sources: list[str]


class Prediction(NamedTuple):
    """One row of one output. `top` is empty unless it has a score for each class."""

    input: str | None
    output: str
    shape: Shape
    values: Array
    top: list[dict[str, Any]]  # each with its `class`, its `score` and any `name`


class InferenceResult(NamedTuple):
    context: str
    notes: list[str]
    results: list[Prediction]
    outputs: dict[str, Array]  # rows that differ in shape are apart, as `y[0]`, `y[1]` and so on


def infer(
    model: ModelLike,
    *inputs: PathLike,
    out: PathLike | None = None,
    executor: str | None = None,
    network: str | None = None,
    outputs: Sequence[str] = (),
    top: int = 5,
    labels: ClassNames | None = None,
    processes: Communicator | None = None,
    **options: Unpack[RunningOnFiles],
) -> InferenceResult:
    """Run a model on files, folders and `NAME=FILE` pairs or, with none, on seeded random data."""
    require_at_least(1, top=top)
    require_argument(
        all(isinstance(x, str | os.PathLike) for x in inputs),
        "expected the paths of files as inputs; to run arrays, use `Model.executor`",
    )
    require_argument(
        out is None or Path(out).suffix.lower() == ".npz",
        f"`out`: expected a name ending in .npz, found {str(out)!r}",
    )
    task = Invocation(model, options, RunningOnFiles, processes=processes)
    task.processes.require_same("command", "infer")
    data, job = choose_executor(task.read(), executor, network, outputs)
    context, names, processes = task.context(data), task.labels(labels), task.processes
    processes.require_same("options", (job.name, outputs, task.batch_size, task.seed, task.recipe))
    run = Inference(task, data, job, context)
    processes.require_divisible(run.bound)
    files = run.assign([os.fspath(x) for x in inputs]) if inputs else {}
    every = [path for paths in files.values() for path in paths]
    processes.require_same_files("the inputs", every)
    task.guard.protect(lambda: every)
    task.guard.spare_inputs(filter(None, [out]))
    found, met = run.run_files(files) if inputs else run.run_random(), run.reading.journal
    if inputs:
        task.recipe.require_use(bool(met.pictures), bool(met.sounds))

    notes = [f"Ran {job.name!r} on {context.name}", *processes.describe()]
    if not inputs and run.executor.inputs:
        notes.append(f"No input was given, so these results are for random data (seed {task.seed})")
    notes += met.summary(f"Prepared {counted(run.pictures, 'image')}")
    predictions = list(_predictions(found, run.classifiers(found, names), top))
    arrays: dict[str, Array] = {}
    for name, rows in found.arrays.items():
        apart = isinstance(rows, list)
        arrays |= {f"{name}[{i}]": x for i, x in enumerate(rows)} if apart else {name: rows}
    if out and processes.is_leader:
        write_npz(out, arrays, task.guard)
        notes.append(f"Wrote {out}")
    return InferenceResult(context.name, notes, predictions, arrays)


def _predictions(
    outputs: Outputs, classifiers: Mapping[str, Sequence[str]], top: int
) -> Iterator[Prediction]:
    for row, source in enumerate(outputs.sources or [None]):
        for name, array in outputs.arrays.items():
            values = array if source is None else array[row]
            scores, names = values.ravel(), classifiers.get(name)
            best = [
                {"class": int(i), "score": float(scores[i])} | ({"name": names[i]} if names else {})
                for i in (() if names is None else np.argsort(-1.0 * scores, kind="stable")[:top])
            ]
            yield Prediction(source, name, values.shape, values, best)


class _Row(NamedTuple):
    array: Array
    source: str


class Inference:
    """An executor with trained weights, in inference mode, and how its files are read."""

    def __init__(
        self, task: Invocation, model: ModelData, job: ExecutorSpec, context: Context
    ) -> None:
        self._model = model = with_inference_mode(model, job)
        self.job, self._seed = job, task.seed
        with located(model.label):
            self.bound = bind(model, job, task.batch_size)
        require_weights(model, self.bound)
        if self.bound.writes and task.loaded and model.parameters is task.loaded.parameters:
            model = deepcopy(model)  # so that the caller's keeps its state
        request = Request(batch_size=task.batch_size, seed=task.seed, job=job)
        self.executor = Executor(model, request, context)
        self._shapes, self.pictures = self.executor.inputs, 0
        self.reading = replace(reading_for(model, job, self._shapes, task.recipe), style=task.style)

    def assign(self, arguments: Sequence[str]) -> dict[str, list[Path]]:
        """The files of each input, from `FILE`, `FOLDER` and `NAME=FILE` arguments."""
        names = list(self.executor.inputs)
        require(names, f"{self._model.label}: the network takes no input")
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
        rows = self.bound.rows if self._has_rows() else 0
        return Outputs(self.executor.forward(inputs), [f"random[{i}]" for i in range(rows)])

    def run_files(self, files: Mapping[str, Sequence[Path]]) -> Outputs:
        is_single = all(len(x) == 1 for x in files.values())
        are_apart = self.bound.keeps_rows_apart()
        if not self._has_rows() or (is_single and not are_apart):
            require(
                is_single,
                "the inputs have no common first axis of samples, so give one file for each",
            )
            inputs = {name: self._read(paths[0], name) for name, paths in files.items()}
            names = dict.fromkeys(str(paths[0]) for paths in files.values())
            with located(", ".join(names)):
                arrays = self.executor.forward(inputs)
            every = [*inputs.values(), *arrays.values()]
            is_row = self._has_rows() and all(len(x) == 1 for x in every)
            return Outputs(arrays, list(names)[:1] if is_row else [])
        streams = (self._rows(paths, name, are_apart) for name, paths in files.items())
        batches: list[dict[str, Array]] = []
        sources: list[str] = []

        def shapes(sample: Sequence[_Row | None]) -> list[Shape]:
            require(all(sample), f"the inputs {listing(files)} have different numbers of rows")
            return [row.array.shape for row in sample if row]

        for _, alike in itertools.groupby(itertools.zip_longest(*streams), shapes):
            while samples := list(itertools.islice(alike, self.bound.rows)):
                rows = dict(zip(files, zip(*samples, strict=True), strict=True))
                batches.append(self._run_rows(rows, len(samples)))
                sources += (sample[0].source for sample in samples)
        joined = {name: _joined([x[name] for x in batches]) for name in self.job.outputs}
        return Outputs(joined, sources)

    def classifiers(self, outputs: Outputs, labels: list[str]) -> dict[str, list[str]]:
        """The outputs that are scores, with their classes' names if any. `labels` vouch for one."""
        sizes = {name: array[0].size for name, array in outputs.arrays.items() if outputs.sources}
        found = {
            name: labels if size == len(labels) else class_names_in(self._model.attachments, size)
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
        call = self._last_call(name)
        last = call.function.type if call else ""
        untold = not self._model.description.optimizers and self.pictures > 0
        is_features = last == "NormNormalization" or any(
            self.job.outputs[name] in f.inputs
            for f in self._model.network(self.job.network).functions
            if f.type not in CLASS_LOSSES | CLASS_FUNCTIONS
        )
        return last in CLASS_FUNCTIONS or ((self._has_class_loss() or untold) and not is_features)

    def _last_call(self, output: str) -> Call | None:
        makers = {y: call for call in self.bound.graph.calls for y in call.function.outputs}
        return makers.get(self.job.outputs[output])

    def _has_class_loss(self) -> bool:
        """Whether the model was trained on classes, which only its one output can be."""
        return bool(self._model.function_types() & CLASS_LOSSES) and len(self.job.outputs) == 1

    def _has_rows(self) -> bool:
        """Whether the first axis of every input and output counts the same samples."""
        ports, rows = self.bound.ports, (self.bound.rows,)
        shapes = [*self.executor.inputs.values(), *self.executor.outputs.values()]
        same_axis = {port.batch_axes for port in ports} in ({(0,)}, {()})
        return same_axis and all(shape[:1] == rows for shape in shapes)

    def _read(self, path: Path, name: str) -> Array:
        array = read_batch(path, name, self._shapes[name], self.reading)
        self.pictures += path.suffix.lower() not in (*NUMBER_EXTENSIONS, ".bin")
        return array

    def _rows(self, paths: Sequence[Path], name: str, are_apart: bool) -> Iterator[_Row]:
        sample = self._shapes[name][1:]
        for path in paths:
            array = self._read(path, name)
            require(
                array.ndim == len(self._shapes[name]) and array.size,
                f"{path}: input {name!r}: expected shape {sample}, or "
                f"({', '.join(['rows', *map(str, sample)])}) for several; found {array.shape}",
            )
            require(
                are_apart or len(array) == 1,
                f"{path}: the network mixes the rows of {name!r}, so run a file of several alone",
            )
            for index, row in enumerate(array):
                yield _Row(row, f"{path}[{index}]" if len(array) > 1 else str(path))

    def run_batch(self, inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The outputs for `count` rows. A pinned batch size is filled up with the last of them."""
        length = self.bound.length_for(count)
        if length == count:
            return self.executor.forward(inputs)
        rows = np.arange(length).clip(max=count - 1)
        outputs = self.executor.forward({name: array[rows] for name, array in inputs.items()})
        return {name: array[:count] for name, array in outputs.items()}

    def _run_rows(self, rows: Mapping[str, Sequence[_Row]], count: int) -> dict[str, Array]:
        inputs = {name: np.stack([row.array for row in group]) for name, group in rows.items()}
        try:
            return self.run_batch(inputs, count)
        except NnrtError as error:
            row = error.row if isinstance(error, SampleError) else 0
            error.within(", ".join(dict.fromkeys(group[row].source for group in rows.values())))
            raise


def _joined(batches: Sequence[Array]) -> Array | list[Array]:
    if len({batch.shape[1:] for batch in batches}) == 1:
        return np.concatenate(batches)
    return [row for batch in batches for row in batch]
