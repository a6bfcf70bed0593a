"""A network in a process that has some of the rows, or slices of some parameters."""

import copy
from collections.abc import Iterable, Mapping, Sequence

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import located
from nnrt.factory.graph import Specialization
from nnrt.factory.initializers import initial_values, initializer
from nnrt.graph.core import placeholder
from nnrt.network.description import Job
from nnrt.parallel.slabs import Slab
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters
from nnrt.training.communicator import Communicator


class SharedNetwork(BoundNetwork):
    """What is drawn here is this process's part of what one process would draw."""

    def __init__(
        self,
        model: ModelData,
        job: Job,
        roots: Iterable[str],
        batch_size: int | Specialization | None,
        communicator: Communicator,
        slabs: Mapping[str, Slab],
    ) -> None:
        self._communicator, self._slabs = communicator, slabs
        super().__init__(model, job, roots, batch_size)

    def respecialized(self, purpose: Specialization) -> BoundNetwork:
        return SharedNetwork(
            self._model, self.job, self._roots, purpose, self._communicator, self._slabs
        )

    def generate(self, seed: int, step: int) -> list[Array]:
        arrays = []
        for name, how in self.generated.items():
            shape, batches = self.graph.sources[name].shape, self._communicator.batches
            if shape[:1] == (self.rows,):
                joint = (batches * shape[0], *shape[1:])
                values = initial_values(how.type, how.multiplier, joint, name, seed, step)
                arrays.append(values.reshape(batches, *shape)[self._communicator.batch_index])
            else:
                arrays.append(initial_values(how.type, how.multiplier, shape, name, seed, step))
        return arrays

    def missing(self, parameters: Parameters) -> Sequence[str]:
        as_held = copy.copy(self)
        as_held.parameters = {
            name: placeholder(self._communicator.held_shape(name, x.shape))
            for name, x in self.parameters.items()
        }
        return BoundNetwork.missing(as_held, parameters)

    def _initial(self, name: str, shape: Shape, seed: int = 0) -> Array:
        if name not in self._slabs:
            return super()._initial(name, shape, seed)
        how = self.graph.variables[name].initializer
        with located(f"variable {name!r}"):
            return self._slabs[name].kept_from(
                initializer(how.type, how.multiplier, shape, name, seed)
            )
