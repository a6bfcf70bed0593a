"""The model and the one sample that are to be explained."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import counted, listing, located, no_such, require
from nnrt.base.files import PathLike
from nnrt.data.class_names import class_names_in
from nnrt.data.inputs import as_batch
from nnrt.exchange.reading import described
from nnrt.graph.core import Graph, Placeholder
from nnrt.graph.evaluation import evaluate
from nnrt.network.description import ExecutorSpec, first_of
from nnrt.runtime.bound_network import bind
from nnrt.runtime.contexts import Context
from nnrt.runtime.executor import Executor, Request
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.inference import Inference
from nnrt.tasks.options import Invocation

Inputs = PathLike | Sequence[PathLike] | Array | Mapping[str, ArrayLike]
_MEANS = {"Sub2": 1, "MeanSubtraction": 1, "BatchNormalization": -2}  # which input is subtracted


class Subject(Inference):
    """If it `is_batched`, its `arrays` lack the axis of rows. Otherwise they are whole inputs."""

    def __init__(
        self,
        task: Invocation,
        model: ModelData,
        job: ExecutorSpec,
        context: Context,
        inputs: Inputs,
        row: int | None,
    ) -> None:
        # One evaluation, so that inference mode takes the chance out of it.
        super().__init__(task, model, replace(job, evaluations=1, combination=""), context)
        self.is_batched = self._has_rows() and self.bound.keeps_rows_apart()
        self.files, self.notes, self._context = dict[str, Path](), list[str](), context
        batches = self._batches(inputs)
        task.guard.protect(self.files.values)
        self.arrays = {name: self._sample(x, name, row) for name, x in batches.items()}
        if self._model.importer:
            self._translate()
        self.model = described(self._model)

    def _batches(self, inputs: Inputs) -> dict[str, Array]:
        names = list(self._shapes)
        if isinstance(inputs, np.ndarray):
            require(len(names) == 1, f"the inputs are {listing(names)}; give an array for each")
            inputs = {names[0]: inputs}
        if isinstance(inputs, Mapping):
            found = listing(inputs)
            require(set(inputs) == set(names), f"the inputs are {listing(names)}; found {found}")
            return {name: self._batch(inputs[name], name) for name in names}
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        for name, files in self.assign([os.fspath(x) for x in paths]).items():
            require(len(files) == 1, f"expected one file for {name!r}, found {listing(files, 3)}")
            self.files[name] = files[0]
        return {name: self._batch(path, name) for name, path in self.files.items()}

    def _batch(self, source: PathLike | ArrayLike, name: str) -> Array:
        if isinstance(source, str | os.PathLike):
            return self._read(Path(source), name)
        array = as_numbers(source, f"input {name!r}")
        return as_batch(array, name, self._shapes[name], self.reading)

    def _sample(self, batch: Array, name: str, row: int | None) -> Array:
        with located(self.files.get(name)):
            require(
                batch.ndim == len(shape := self._shapes[name]) and batch.size,
                f"input {name!r}: expected shape {shape[self.is_batched :]}, found {batch.shape}",
            )
            rows = len(batch) if self.is_batched else 1
            require(
                (row or 0) < rows, f"`row={row}` counts from 0, and it has {counted(rows, 'row')}"
            )
            if rows > 1 and row is None:
                self.notes.append(
                    f"Took the first of {rows:,} rows of {name!r}; `row` picks another"
                )
            sample = batch[row or 0] if self.is_batched else batch
            require(np.isfinite(sample).all(), "NaN and infinity have no gradients to explain by")
        return np.asarray(sample)

    def _translate(self) -> None:
        """An imported model gets one network for these sizes, whose layers can then be named."""
        shapes = {name: (-1,) * self.is_batched + x.shape for name, x in self.arrays.items()}
        start, importer = int(self.is_batched), self._model.importer
        if importer and any(x[start:] != self._shapes[n][start:] for n, x in shapes.items()):
            self._model = importer.variant(self._model, inputs=shapes)
            self.job = first_of(self._model.description.executors)
            self.bound = bind(self._model, self.job)

    def input_called(self, name: str | None) -> str:
        """By default, the first that holds floats."""
        if name is not None and name not in self.arrays:
            raise no_such("input", [name], self.arrays)
        types = self.executor.input_types
        return name or min(self.arrays, key=lambda each: types[each].kind != "f")

    def output_called(self, name: str | None) -> str:
        """By default, the first that has scores for classes."""
        if name is not None and name not in self.job.outputs:
            raise no_such("output", [name], self.job.outputs)
        return name or min(self.job.outputs, key=lambda each: not self.is_classifier(each))

    def variable_of(self, name: str) -> str:
        return next(port.variable for port in self.bound.ports if port.name == name)

    def subtracted_mean(self, name: str) -> Array | None:
        """The constant that the network's first step takes from input `name`, if it does that."""
        variable = self.variable_of(name)
        first, *others = (x for x in self.bound.graph.calls if variable in x.function.inputs)
        if others or first.function.type not in _MEANS or first.function.inputs[0] != variable:
            return None
        graph = Graph([], [first.inputs[_MEANS[first.function.type]]])
        used = {x: n for n, x in self.bound.parameters.items() if x.node in graph.nodes}
        if sum(isinstance(node.op, Placeholder) for node in graph.nodes) > len(used):
            return None  # it is no constant
        arrays = [self.model.parameters.stored[each].copy() for each in used.values()]
        (found,) = evaluate(Graph(used, graph.outputs), arrays)
        x = self.arrays[name]
        found = found[0] if found.ndim > x.ndim else found
        fits = all(n in (1, size) for n, size in zip(found.shape, x.shape, strict=False))
        return np.broadcast_to(found, x.shape) if fits else None

    def class_names(self, count: int) -> list[str]:
        return class_names_in(self.model.attachments, count)

    def like(self, source: PathLike | ArrayLike, name: str) -> Array:
        """Another sample for input `name`. A number fills it."""
        shape = self.arrays[name].shape
        if isinstance(source, int | float):
            batch = np.full((1,) * self.is_batched + shape, source, float)
        else:
            batch = self._batch(source, name)
        require(
            batch.shape == (1,) * self.is_batched + shape and np.isfinite(batch).all(),
            f"`baseline` must be one finite sample of shape {shape}, found shape {batch.shape}",
        )
        return batch.reshape(shape)

    def executor_for(self, job: ExecutorSpec, rows: int, wrt: Sequence[str] = ()) -> Executor:
        size = rows if self.is_batched else None
        request = Request(batch_size=size, wrt=wrt, seed=self._seed, job=job)
        return Executor(self.model, request, self._context)
