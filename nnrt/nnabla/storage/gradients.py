"""The functions that `grad` makes, as functions that a file can name."""

from nnrt.base.arrays import Array
from nnrt.builder.lifting import lifted
from nnrt.builder.variables import Source, apply, source
from nnrt.builder.writing import Numbering, WrittenNetwork
from nnrt.graph.core import Graph
from nnrt.network.network import Network
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph.calls import Gradient


def as_network(function: Gradient) -> tuple[Network, dict[str, Array], list[str]]:
    """Also the values of its parameters, and its names for the function's inputs and outputs."""
    template, names = function.operation.template, [f"x{n}" for n in range(len(function.nodes))]
    if len(template.tensors) > len(names):
        raise UsageError(
            f"the gradient of {function.source.name} cannot be saved, because that draws random "
            "numbers or has state of its own. Save a graph without it, or only the parameters"
        )
    pairs = zip(names, template.tensors, strict=True)
    inputs = [source(Source("input", name), x.shape) for name, x in pairs]
    inputs += (apply("Constant", val=number, shape=()) for number in function.scalars)
    graph = Graph(template.graph.inputs, template.graph.outputs[: len(function.storages)])
    written = WrittenNetwork("", lifted(graph, inputs), True, 1, Numbering(names))
    tables = {n: x.values for n, x in written.of_kind("parameter").items() if x.values is not None}
    return written.network, tables, [*names, *written.roots]
