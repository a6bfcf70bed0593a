"""Writing one description for every batch size, from those for two."""

from collections.abc import Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.exchange.names import Names
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import arguments, set_arguments

# Rare as sizes of other axes, and small, as constants are computed for them.
PROBES = (11, 13)


def for_any_batch(first: pb.Network, second: pb.Network) -> pb.Network | None:
    """From the networks for `PROBES`. None if they differ in more than -1 can stand for."""
    if _structure(first) != _structure(second):
        return None
    network = pb.Network(name=first.name, batch_size=1, variable=first.variable)
    for variable, twin in zip(network.variable, second.variable, strict=True):
        variable.shape.dim[:] = _joint(variable.shape.dim, twin.shape.dim)
    writer = _Writer(network)
    for function, other in zip(first.function, second.function, strict=True):
        if function == other:
            network.function.append(function)
        elif function.type not in ("Reshape", "Broadcast") or not writer.add(function, other):
            return None
    return network


def _structure(network: pb.Network) -> list[object]:
    variables = [(x.name, len(x.shape.dim)) for x in network.variable]
    return [variables, [(f.type, list(f.input), list(f.output)) for f in network.function]]


def _joint(first: Sequence[int], second: Sequence[int]) -> Shape:
    return tuple(a if a == b else -1 for a, b in zip(first, second, strict=True))


class _Writer:
    """To nnabla a leading -1 is the batch size itself, and only Reshape infers any other."""

    def __init__(self, network: pb.Network) -> None:
        self._network = network
        self._shapes = {x.name: tuple(x.shape.dim) for x in network.variable}
        self._names = Names([*self._shapes])

    def add(self, function: pb.Function, twin: pb.Function) -> bool:
        sizes = arguments(function)["shape"], arguments(twin)["shape"]
        shape, (x,), (y,) = _joint(*sizes), function.input, function.output
        whole = [axis for axis, pair in enumerate(zip(*sizes, strict=True)) if pair == PROBES]
        leads = 0 in whole
        if function.type == "Reshape":
            if shape.count(-1) > 1 + leads:
                return False
            if leads or shape[0] != -1:
                self._append("Reshape", x, y, function.name, shape=shape)
            else:
                spare = self._step("Reshape", x, (1, *shape), shape=(1, *shape))
                self._append("Sum", spare, y, function.name, axes=(0,))
        elif shape.count(-1) != 1 or not whole:
            return False
        elif leads:
            self._append("Broadcast", x, y, function.name, shape=shape)
        else:
            axes = list(range(len(shape)))
            axes[0], axes[whole[0]] = whole[0], 0
            turned, target = (tuple(each[i] for i in axes) for each in (self._shapes[x], shape))
            x = self._step("Transpose", x, turned, axes=axes)
            x = self._step("Broadcast", x, target, shape=target)
            self._append("Transpose", x, y, function.name, axes=axes)
        return True

    def _step(self, kind: str, x: str, result: Shape, **settings: Any) -> str:
        y = self._names.fresh(f"{x}/{kind}")
        self._network.variable.add(name=y, type="Buffer", shape=pb.Shape(dim=result))
        self._append(kind, x, y, y, **settings)
        return y

    def _append(self, kind: str, x: str, y: str, name: str, **settings: Any) -> None:
        function = self._network.function.add(name=name, type=kind, input=[x], output=[y])
        set_arguments(function, settings)
