"""Splitting space: which weights are divided. `partition` finds the tiles by itself."""

from collections.abc import Sequence

from nnrt.base.errors import NnrtError
from nnrt.graph.collectives import Group
from nnrt.graph.core import Graph
from nnrt.parallel.cuts import Sliding
from nnrt.parallel.slabs import Slab
from nnrt.runtime.bound_network import BoundNetwork


def dense_weights(networks: Sequence[BoundNetwork], group: Group) -> dict[str, Slab]:
    """The parameters of dense layers, divided by output."""
    return {
        name: Slab(x.shape, x.ndim - 1, group)
        for bound in networks
        for call in bound.graph.calls
        for name, x in zip(call.function.inputs[1:], call.inputs[1:], strict=True)
        if call.function.type == "Affine" and name in bound.parameters
        if x.shape[-1] >= group.size
    }


def require_divisible(networks: Sequence[BoundNetwork], group: Group) -> None:
    """Refuse a network that every process would have to run whole."""
    calls = [call for bound in networks for call in bound.graph.calls]
    nodes = Graph([], [y for call in calls for y in call.outputs]).nodes
    sides = [s.size for node in nodes if isinstance(node.op, Sliding) for s in node.op.slides]
    if max(sides, default=0) < group.size and not dense_weights(networks, group):
        largest = max(calls, key=lambda call: sum(x.size for x in call.inputs), default=None)
        raise NnrtError(
            "cannot be split by space: expected a convolution or a pooling over at least "
            f"{group.size} rows, or an Affine with as many outputs"
        ).within(largest and largest.function.origin)
