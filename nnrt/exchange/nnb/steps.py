"""A function of an NNB file as a function of nnrt's, which gives the device's numbers anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, require
from nnrt.exchange.nnb.formats import Format
from nnrt.exchange.nnb.network import Function
from nnrt.exchange.nnb.simulation import compute
from nnrt.exchange.nnb.validation import float_graph
from nnrt.functions.registry import Definition, InternalType
from nnrt.graph.core import FLOAT32, Node, Type, Value
from nnrt.graph.cost import Opaque, flops


@dataclass(frozen=True, eq=False)
class DeviceStep(Opaque):
    """It has only a NumPy form, so no pass can change a bit of its results.

    The data of several `runs` of the device follow each other along the first axis.
    """

    function: Function
    shapes: Mapping[str, Shape]
    formats: Mapping[str, Format]
    runs: int

    @property
    def flops(self) -> int:
        return self.runs * flops(float_graph(self.function, self.shapes).nodes)

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        return [(self._stacked(y), FLOAT32) for y in self.function.outputs]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        function, formats = self.function, self.formats
        inputs = [
            formats[name].rounded(x).reshape(-1, *self.shapes[name])
            for name, x in zip(function.inputs, arrays, strict=True)
        ]
        results = [
            compute(function, formats, [x[run % len(x)] for x in inputs])  # constants come once
            for run in range(self.runs)
        ]
        columns = zip(function.outputs, zip(*results, strict=True), strict=True)
        return [np.stack(column).reshape(self._stacked(y)) for y, column in columns]

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        raise NnrtError(
            "the arithmetic of this .nnb has no gradients; use the model that it was made from"
        )

    def _stacked(self, name: str) -> Shape:
        rows, *rest = self.shapes[name]
        return (self.runs * rows, *rest)


def on_device(
    function: Function, shapes: Mapping[str, Shape], formats: Mapping[str, Format]
) -> InternalType:
    """The type of this one function. It has the name of the ordinary type."""
    names, kind = (*function.inputs, *function.outputs), InternalType(function.type)
    own = {name: shapes[name] for name in names}, {name: formats[name] for name in names}
    kind.definition = Definition(partial(_define, function, *own), built_in=False)
    return kind


def _define(
    function: Function, shapes: Mapping[str, Shape], formats: Mapping[str, Format], *inputs: Value
) -> Sequence[Value]:
    runs = 1
    for name, x in zip(function.inputs, inputs, strict=True):
        count, rest = divmod(int(x.shape[0]), shapes[name][0])
        require(
            not rest and x.shape[1:] == shapes[name][1:],
            f"the file fixes the shape {shapes[name]}, or a multiple of its rows; found {x.shape}",
        )
        runs = max(runs, count)
    return Node(DeviceStep(function, shapes, formats, runs), inputs).outputs
