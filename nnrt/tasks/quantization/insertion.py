"""Putting new functions into a network."""

from collections.abc import Collection, Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.format.messages import set_arguments


class Insertion:
    """Edits a network that has no loops. The new functions are in place after `finish`."""

    def __init__(self, network: pb.Network) -> None:
        self._network, self._variables = network, by_name(network.variable)
        self._pending: list[pb.Function] = []
        self._before: dict[int, list[pb.Function]] = {}  # by the position of an old function
        self._readers: dict[str, list[int]] = {}
        for position, function in enumerate(network.function):
            for name in function.input:
                self._readers.setdefault(name, []).append(position)

    def shape(self, name: str) -> Shape:
        """As it is declared, so -1 stands for the batch size."""
        return tuple(self._variables[name].shape.dim)

    def parameter(self, name: str, shape: Shape) -> str:
        return self._declare(name, "Parameter", shape)

    def call(self, kind: str, inputs: Sequence[str], y: str, shape: Shape, /, **given: Any) -> str:
        function = pb.Function(name=y, type=kind, input=inputs, output=[y])
        set_arguments(function, given)
        self._pending.append(function)
        return self._declare(y, "Buffer", shape)

    def _declare(self, name: str, kind: str, shape: Shape) -> str:
        if name not in self._variables:
            self._variables[name] = self._network.variable.add()
        self._variables[name].CopyFrom(pb.Variable(name=name, type=kind, shape=pb.Shape(dim=shape)))
        return name

    def substitute(self, old: str, new: str, readers: Collection[str] | None = None) -> None:
        """Let `readers`, or all, take `new`. The calls since the last time go before them."""
        functions = self._network.function
        chosen = [
            position
            for position in self._readers[old]
            if readers is None or functions[position].output[0] in readers
        ]
        for position in chosen:
            functions[position].input[:] = [
                new if x == old else x for x in functions[position].input
            ]
        self._before.setdefault(chosen[0], []).extend(self._pending)
        self._pending = []

    def finish(self) -> None:
        ordered = pb.Network()
        for position, function in enumerate(self._network.function):
            ordered.function.extend([*self._before.get(position, ()), function])
        self._network.ClearField("function")
        self._network.MergeFrom(ordered)
