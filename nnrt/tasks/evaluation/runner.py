"""One executor on batches of any length, and what its outputs mean."""

from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, located, require
from nnrt.data.recipe import Recipe
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.inference import Inference


class Runner:
    def __init__(
        self,
        model: ModelData,
        description: ExecutorSpec,
        context: Context,
        batch_size: int | None,
        seed: int,
        given: Recipe,
    ) -> None:
        self.description = description
        inference = Inference(model, description, context, batch_size, seed, given)
        self.recipes = inference.reading.recipes
        self._run_batch, self.is_classifier = inference.run_batch, inference.is_classifier
        variables = description.outputs
        bound = inference.bound
        self.batch_size = bound.rows
        self.inputs = self._samples(inference.executor.inputs, model.label)
        self.outputs = self._samples(inference.executor.outputs, model.label)
        calls = {y: call for call in bound.graph.calls for y in call.function.outputs}
        self.last_calls = {name: calls.get(variable) for name, variable in variables.items()}

    def _samples(self, shapes: Mapping[str, Shape], label: str) -> dict[str, Shape]:
        with located(f"{label}: executor {self.description.name!r}"):
            for name, shape in shapes.items():
                require(
                    shape[:1] == (self.batch_size,),
                    f"expected {name!r} to have a first axis of {self.batch_size} samples, found "
                    f"shape {shape}; `nnrt infer` runs such a network",
                )
        return {name: shape[1:] for name, shape in shapes.items()}

    def run(self, inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The outputs for exactly `count` rows."""
        parts = []
        for start in range(0, count, self.batch_size):
            stop = min(start + self.batch_size, count)
            try:
                parts.append(
                    self._run_batch({n: inputs[n][start:stop] for n in self.inputs}, stop - start)
                )
            except SampleError as error:
                error.row += start
                raise
        return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}
