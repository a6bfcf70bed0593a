"""A network of the C runtime's functions, with fixed shapes, and the means to write one."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.names import Names
from nnrt.format.schema import as_stored
from nnrt.graph.core import Origin
from nnrt.graph.views import permuted


@dataclass
class Function:
    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    arguments: Mapping[str, Any]  # all of them, in the order of the record
    origin: Origin


@dataclass
class Network:
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    shapes: dict[str, Shape] = field(default_factory=dict)  # of every variable, in order
    constants: dict[str, Array] = field(default_factory=dict)  # in nnabla's layout
    functions: list[Function] = field(default_factory=list)
    added: set[str] = field(default_factory=set)  # the variables that the model does not have
    rewritten: dict[Origin, None] = field(default_factory=dict)


class InexpressibleError(Exception):
    """The message says why the runtime cannot compute the current function."""


class Builder:
    """Adds to `network` on behalf of one function of the model. Tensors are variables' names."""

    def __init__(self, network: Network, names: Names, origin: Origin, stem: str) -> None:
        self.network, self._names, self._origin, self._stem = network, names, origin, stem
        self._first = len(network.functions)
        self._unnamed: set[str] = set()
        self._constants: dict[tuple[Shape, bytes], str] = {}

    def shape(self, x: str) -> Shape:
        return self.network.shapes[x]

    def result(self, shape: Shape) -> str:
        """A buffer for a function to write, which `deliver` may rename."""
        name = self._variable(shape)
        self._unnamed.add(name)
        return name

    def _variable(self, shape: Shape) -> str:
        name = self._names.fresh(f"{self._stem}/part")
        self.network.shapes[name] = shape
        self.network.added.add(name)
        return name

    def constant(self, array: Array) -> str:
        """Equal arrays are stored once: each turn of an unrolled loop brings the same weights."""
        array = np.array(array, np.float32, order="C")
        key = (array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = self._variable(array.shape)
            self.network.constants[self._constants[key]] = array
        return self._constants[key]

    def add(self, kind: str, inputs: Sequence[str], outputs: Sequence[str], **given: Any) -> None:
        complete = as_stored(kind, {}) | given
        self.network.functions.append(Function(kind, inputs, outputs, complete, self._origin))

    def call(self, kind: str, inputs: Sequence[str], result: Shape, /, **given: Any) -> str:
        y = self.result(result)
        self.add(kind, inputs, [y], **given)
        return y

    def reshape(self, x: str, shape: Shape) -> str:
        if shape == self.shape(x):
            return x
        if x in self.network.constants:
            return self.constant(self.network.constants[x].reshape(shape))
        return self.call("Reshape", [x], shape, shape=shape)

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        shape, moved = permuted(self.shape(x), axes), [i for i in axes if self.shape(x)[i] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x in self.network.constants:
            return self.constant(self.network.constants[x].transpose(axes))
        return self.call("Transpose", [x], shape, axes=tuple(axes))

    def crop(self, x: str, region: Sequence[range]) -> str:
        """The runtime slices only forward, from a start that is not negative."""
        backward = tuple(i for i, cells in enumerate(region) if cells.step < 0 and len(cells) > 1)
        region = [cells[::-1] if cells.step < 0 else cells for cells in region]
        if (shape := tuple(map(len, region))) != self.shape(x):
            start, stop, step = zip(*((r[0], r[-1] + 1, r.step) for r in region), strict=True)
            x = self.call("Slice", [x], shape, start=start, stop=stop, step=step)
        return self.call("Flip", [x], shape, axes=backward) if backward else x

    def deliver(self, results: Sequence[str], names: Sequence[str]) -> None:
        """Give the results the model's names."""
        renamed: dict[str, str] = {}
        for result, name in zip(results, names, strict=True):
            self.network.shapes[name] = self.shape(result)
            if result in self.network.constants:
                self.network.constants[name] = self.network.constants[result]
            elif result in self._unnamed and result not in renamed:
                renamed[result] = name
            else:
                self.add("Identity", [result], [name])
        for function in self.network.functions[self._first :]:
            function.inputs = [renamed.get(x, x) for x in function.inputs]
            function.outputs = [renamed.get(y, y) for y in function.outputs]
