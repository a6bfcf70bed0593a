"""Generator variables as graph, so that every context draws the same numbers for itself."""

from nnrt.base.arrays import Shape
from nnrt.compiler.passes.simplify import simplify
from nnrt.graph.core import FLOAT32, Graph, Value
from nnrt.graph.indices import positions
from nnrt.graph.random import RandomStream
from nnrt.graph.views import broadcast, full
from nnrt.network.description import Role


def generated(role: Role, shape: Shape, random: RandomStream) -> Value:
    """The values in float32. The type of `role` is one of `GENERATORS`."""
    if role.type == "Constant":
        return full(shape, role.multiplier, FLOAT32)
    if role.type == "Range":
        row = positions(shape, range(len(shape))[-1:], FLOAT32)
        return broadcast(row * role.multiplier, shape)
    if role.type == "Normal":
        return random.normal(shape, FLOAT32) * role.multiplier
    return (2 * random.uniform(shape, FLOAT32) - 1) * role.multiplier


def same_in_every_process(draws: Value, key: Value) -> Value:
    """Without the marks by which each process that shares a batch would get its own numbers."""
    return simplify(Graph([key], [draws])).outputs[0]
