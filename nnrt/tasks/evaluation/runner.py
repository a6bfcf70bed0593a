"""One executor on batches of any length."""

from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, located, require
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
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
        self.gives_deviation = job.combination == "std"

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
