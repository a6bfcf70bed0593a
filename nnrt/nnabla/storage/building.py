"""Making a graph of variables from a network."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from nnrt.base.errors import NnrtError, located
from nnrt.factory.graph import Specialization
from nnrt.factory.resizing import build_network
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.network.network import Function, Network
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph.linking import call


def batch_size_for(network: Network, given: Mapping[str, Variable], otherwise: int) -> int:
    """What the variables that are given show."""
    pairs = (zip(network.variables[n].shape, x.shape, strict=False) for n, x in given.items())
    shown = (size for pair in pairs for declared, size in pair if declared < 1)
    return next(shown, otherwise)


def at_batch_size(network: Network, batch_size: int) -> Network:
    """With the arguments that `nnrt.load` would run it with."""
    if network.has_types:
        raise UsageError(
            f"network {network.name!r} computes with integers or other types, but variables "
            "hold floats. Run it with `nnrt.load`"
        )
    network = network.at(batch_size, {})
    holds_sizes = any("shape" in x.arguments or x.type == "Slice" for x in network.functions)
    if holds_sizes and batch_size != network.saved_batch_size:
        with suppress(
            NnrtError
        ):  # the part at fault may yet be cut off. If not, it is refused then
            graph = build_network(network, network.free_outputs(), Specialization(batch_size))
            resized = {tuple(call.function.outputs): call.function for call in graph.calls}
            functions = [resized.get(tuple(x.outputs), x) for x in network.functions]
            return replace(network, functions=functions)
    return network


class Builder:
    """`variables` has all that are made so far. `leaf` makes an input or a parameter."""

    def __init__(
        self,
        network: Network,
        batch_size: int,
        given: Mapping[str, Variable],
        leaf: Callable[[str], Variable],
    ) -> None:
        self._network, self._batch_size, self._leaf = network, batch_size, leaf
        self.variables = dict(given)

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            self.variables[name] = self._leaf(name)
        return self.variables[name]

    def add(self, function: Function) -> None:
        kind, rows = function.type, self._batch_size
        arguments = {
            n: tuple(x) if isinstance(x, list) else x for n, x in function.arguments.items()
        }
        with located(f"network {self._network.name!r}"), located(function.origin):
            inputs = list(map(self.variable, function.inputs))
            if "shape" in arguments:
                shapes = [self._network.variables[y].shape for y in function.outputs]
                declared = [with_batch(shape, rows) for shape in shapes]
                given, source = arguments["shape"], inputs[0].shape if inputs else ()
                arguments["shape"] = resolve_shape(kind, given, rows, source, declared)
            results = call(kind, inputs, arguments, len(function.outputs))
            outputs = results if isinstance(results, tuple) else [results]
            if len(outputs) < len(function.outputs):
                raise UsageError(f"it gives {len(outputs)} output(s), not {len(function.outputs)}")
        for name, y in zip(function.outputs, outputs, strict=True):
            self.variables.setdefault(name, y.apply(name=name))
