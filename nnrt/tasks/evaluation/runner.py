"""One executor on batches of any length, and what its outputs mean."""

from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, located, require
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_FUNCTIONS
from nnrt.tasks.evaluation.samples import USUAL_LABEL
from nnrt.tasks.evaluation.scores import Decision
from nnrt.tasks.inference import Inference
from nnrt.tasks.options import Invocation


class Runner(Inference):
    """Its `inputs` and `outputs` have the shapes of one sample."""

    def __init__(
        self, task: Invocation, model: ModelData, job: ExecutorSpec, context: Context
    ) -> None:
        super().__init__(task, model, job, context)
        self.recipes, self.batch_size = self.reading.recipes, self.bound.rows
        self.inputs = self._samples(self.executor.inputs)
        self.outputs = self._samples(self.executor.outputs)

    def _samples(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        with located(f"{self._model.label}: executor {self.job.name!r}"):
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
                parts.append(self.run_batch(batch, stop - start))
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
        shape, call = self.outputs[output], self._last_call(output)
        last = call.function.type if call else ""
        untold = not self._model.description.optimizers
        long = [axis for axis, size in enumerate(shape) if size > 1]
        is_map = len(shape) == 3 and len(long) > 1
        if call and last in CLASS_FUNCTIONS:
            axis = call.function.arguments["axis"] % (len(shape) + 1) - 1
            return (Decision(shape, axis), True) if axis in long else (None, False)
        if last == "Sigmoid" and (not long or (is_map and shape[0] == 1)):
            is_binary = bool(self._model.function_types() & BINARY_LOSSES) or (untold and not long)
            return Decision(shape, None), is_binary and bool(self.label_variables(output))
        if len(long) == 1:
            return Decision(shape, long[0]), self.is_classifier(output)
        if is_map and shape[0] > 1:
            is_picture = shape[0] == 3 or shape[2] in (1, 3)
            return Decision(shape, 0), self._has_class_loss() or (untold and not is_picture)
        return None, False
