"""One executor on batches of any length, and what its outputs mean."""

from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, located, require
from nnrt.data.recipe import Recipe
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_FUNCTIONS, CLASS_LOSSES
from nnrt.tasks.evaluation.samples import USUAL_LABEL
from nnrt.tasks.evaluation.scores import Decision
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
        self._model, self.description = model, description
        self._inference = inference = Inference(
            model, description, context, batch_size, seed, given
        )
        self.recipes, self.batch_size = inference.reading.recipes, inference.bound.rows
        self.inputs = self._samples(inference.executor.inputs)
        self.outputs = self._samples(inference.executor.outputs)

    def _samples(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        with located(f"{self._model.label}: executor {self.description.name!r}"):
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
            batch = {name: inputs[name][start:stop] for name in self.inputs}
            try:
                parts.append(self._inference.run_batch(batch, stop - start))
            except SampleError as error:
                error.row += start
                raise
        return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}

    def label_variables(self, output: str) -> list[str]:
        """Console calls the prediction of `y` `y'`."""
        names = [output.rstrip("'"), *[USUAL_LABEL] * (len(self.outputs) == 1)]
        if names[0] in self.inputs:
            return []  # it reconstructs its input
        return [name for name in dict.fromkeys(names) if name not in self.inputs]

    def decision(self, output: str) -> tuple[Decision | None, bool]:
        """How the output would give classes, and whether the model itself says that it does."""
        calls = {y: x for x in self._inference.bound.graph.calls for y in x.function.outputs}
        shape, call = self.outputs[output], calls.get(self.description.outputs[output])
        last = call.function.type if call else ""
        kinds = self._model.function_types()
        untold = not self._model.description.optimizers
        long = [axis for axis, size in enumerate(shape) if size > 1]
        is_map = len(shape) == 3 and len(long) > 1
        if call and last in CLASS_FUNCTIONS:
            axis = call.function.arguments["axis"] % (len(shape) + 1) - 1
            return (Decision(shape, axis), True) if axis in long else (None, False)
        if last == "Sigmoid" and (not long or (is_map and shape[0] == 1)):
            is_binary = bool(kinds & BINARY_LOSSES) or (untold and not long)
            return Decision(shape, None), is_binary and bool(self.label_variables(output))
        if len(long) == 1:
            return Decision(shape, long[0]), self._inference.is_classifier(output)
        if is_map and shape[0] > 1:
            trained_on_classes = bool(kinds & CLASS_LOSSES) and len(self.outputs) == 1
            is_picture = shape[0] == 3 or shape[2] in (1, 3)
            return Decision(shape, 0), trained_on_classes or (untold and not is_picture)
        return None, False
