"""What changes in a network when each process has its own rows of the batch."""

import copy
from collections.abc import Iterable, Mapping, Sequence

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import located
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.factory.graph import Specialization
from nnrt.factory.initializers import initializer
from nnrt.graph.autodiff import CustomGradient
from nnrt.graph.collectives import AllReduce, Group
from nnrt.graph.core import Graph, Node, Value, placeholder
from nnrt.graph.marks import BatchMean, ByBatches, FirstCounter
from nnrt.network.description import Job
from nnrt.parallel.slabs import Slab
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters
from nnrt.training.communicator import Communicator


def average(x: Value, group: Group) -> Value:
    return AllReduce(group)(x) / group.size


def downstream(sources: Iterable[Value], outputs: Iterable[Value]) -> set[Value]:
    """`sources`, and whatever depends on them on the way to `outputs`."""
    reached = set(sources)
    for node in Graph([], outputs).nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def span_batches(graph: Graph, group: Group, sync_batch_norm: bool) -> Graph:
    """Pool the batch statistics that are to be pooled, and give each process its rows' draws."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        match node.op.rule if isinstance(node.op, CustomGradient) else None:
            case BatchMean(always) if always or sync_batch_norm:
                return average(inputs[0], group)
            case ByBatches(formula, always) if always or sync_batch_norm:
                return formula(group.size, *inputs[1:])
            case FirstCounter(cells) if not _decides_state(node):
                return inputs[0] + group.rank * cells % 2**32
        return None

    return rewrite(graph, rule)


def _decides_state(draw: Node) -> bool:
    """All processes must agree on which weights an update leaves out, or quantizes next."""
    return draw.origin is None or draw.origin.type.startswith("INQ")


class SharedNetwork(BoundNetwork):
    """Its initial values are this process's part of those that one process would draw."""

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
            next_rows = initializer(how.type, how.multiplier, shape, name, seed)
            return self._slabs[name].kept_from(next_rows)
