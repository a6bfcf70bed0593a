"""Putting new functions into a network."""

from collections.abc import Collection, Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.format.schema import new_function
from nnrt.network.network import Function, Network


class Insertion:
    """Edits a network that has no loops. The new functions are in place after `finish`."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._pending: list[Function] = []
        self._before: dict[int, list[Function]] = {}  # by the position of an old function
        self._readers: dict[str, list[int]] = {}
        for position, function in enumerate(network.functions):
            for name in function.inputs:
                self._readers.setdefault(name, []).append(position)

    def shape(self, name: str) -> Shape:
        """As it is declared, so -1 stands for the batch size."""
        return self._network.variables[name].shape

    def parameter(self, name: str, shape: Shape) -> str:
        return self._network.declare(name, shape, is_parameter=True)

    def call(self, kind: str, inputs: Sequence[str], y: str, shape: Shape, /, **given: Any) -> str:
        self._pending.append(new_function(kind, inputs, [y], **given))
        return self._network.declare(y, shape)

    def substitute(self, old: str, new: str, readers: Collection[str] | None = None) -> None:
        """Let `readers`, or all, take `new`. The calls since the last time go before them."""
        functions = self._network.functions
        chosen = [
            i for i in self._readers[old] if readers is None or functions[i].outputs[0] in readers
        ]
        for position in chosen:
            functions[position].inputs = [
                new if x == old else x for x in functions[position].inputs
            ]
        self._before.setdefault(chosen[0], []).extend(self._pending)
        self._pending = []

    def finish(self) -> None:
        numbered = enumerate(self._network.functions)
        self._network.functions = [
            f for i, old in numbered for f in (*self._before.get(i, ()), old)
        ]
