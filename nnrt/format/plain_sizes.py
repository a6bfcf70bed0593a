"""Symbolic sizes as the numbers that nnabla reads.

To nnabla a leading -1 is the batch size itself, and only Reshape infers any other axis.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.base.names import Names
from nnrt.graph.sizes import is_symbolic, large_symbol, substituted
from nnrt.graph.views import permuted
from nnrt.network.network import Function, Network, with_sizes

_BATCH = large_symbol("batch", 1)


def for_nnabla(network: Network) -> tuple[Network, Network]:
    """An equal network in nnabla's forms, and that one in numbers, with any free batch."""
    saved = network.sizes | dict.fromkeys(network.batch_symbols, network.saved_batch_size)
    values = saved | dict.fromkeys(network.batch_symbols, _BATCH)
    writer = _Writer(network, values)
    is_pinned = any(is_symbolic(substituted(x.left - x.right, values)) for x in network.conditions)
    is_free = not is_pinned and all(map(writer.add, network.functions))
    network = writer.network if is_free else network

    def number(item: Any, is_declared: bool = False) -> Any:
        if isinstance(item, tuple):
            return tuple(number(each, is_declared) for each in item)
        if is_declared and item == -1 and not is_free:
            return network.saved_batch_size
        return -1 if is_symbolic(size := substituted(item, values if is_free else saved)) else size

    variables = {n: replace(x, shape=number(x.shape, True)) for n, x in network.variables.items()}
    functions = [
        replace(f, arguments={name: number(x) for name, x in f.arguments.items()})
        for f in network.functions
    ]
    return network, replace(network, variables=variables, functions=functions)


class _Writer:
    def __init__(self, network: Network, values: Mapping[str, int]) -> None:
        self.network = replace(network, variables=dict(network.variables), functions=[])
        self._values, self._names = values, Names(network.variables)

    def add(self, function: Function) -> bool:
        """Whether -1 can stand for all that follows the batch size in the function."""
        given = with_sizes(function, self._values).arguments
        varying = [name for name, value in given.items() if is_symbolic(value)]
        if varying and (varying != ["shape"] or function.type == "ScatterNd"):
            return False
        shape = given["shape"] if varying else ()
        axes = [axis for axis, size in enumerate(shape) if is_symbolic(size)]
        leads, is_reshape = shape[:1] == (_BATCH,), function.type == "Reshape"
        if len(axes) > 1 + (leads and is_reshape):
            return False
        if not axes or leads or (is_reshape and axes != [0]):
            self.network.functions.append(function)
        elif is_reshape:
            spare = (1, *function.arguments["shape"])
            x = self._step(function, function.inputs[0], "Reshape", spare, shape=spare)
            self._end(function, x, "Sum", axes=(0,), keep_dims=False)
        elif function.type == "Broadcast" and shape[axes[0]] == _BATCH:
            order = (axes[0], *range(1, axes[0]), 0, *range(axes[0] + 1, len(shape)))
            (x,), target = function.inputs, permuted(function.arguments["shape"], order)
            turned = permuted(self.network.variables[x].shape, order)
            x = self._step(function, x, "Transpose", turned, axes=order)
            x = self._step(function, x, "Broadcast", target, shape=target)
            self._end(function, x, "Transpose", axes=order)
        else:
            return False
        return True

    def _step(self, old: Function, x: str, kind: str, result: Shape, **given: Any) -> str:
        dtype = self.network.variables[old.outputs[0]].dtype
        y = self.network.declare(self._names.fresh(f"{x}/{kind}"), result, dtype=dtype)
        self.network.functions.append(Function(y, kind, [x], [y], given))
        return y

    def _end(self, old: Function, x: str, kind: str, **given: Any) -> None:
        self.network.functions.append(replace(old, type=kind, inputs=[x], arguments=given))
