"""Which weights and activations of a network get 8 bits."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Shape
from nnrt.format.bundle import StoredParameter
from nnrt.format.schema import new_function
from nnrt.graph.core import FLOAT32
from nnrt.network.network import Function, Network
from nnrt.runtime.bound_network import BoundNetwork

_CONVOLUTIONS = ("Convolution", "DepthwiseConvolution", "Deconvolution", "DepthwiseDeconvolution")
LAYERS = ("Affine", *_CONVOLUTIONS, "Embed")
_CLIPS = ("ReLU", "ReLU6")  # an integer kernel gets these for nothing, by saturating


class Weight(NamedTuple):
    shape: Shape
    axis: int  # of its channels

    @property
    def shared_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis != self.axis)

    @property
    def scale_shape(self) -> Shape:
        return tuple(size if axis == self.axis else 1 for axis, size in enumerate(self.shape))


class Activation(NamedTuple):
    rank: int
    roles: list[str]  # such as `conv/W.input`, which mean the same in all networks of a file
    readers: set[str]  # the first output of each function that reads the rounded values


class Plan:
    """A layer's weight and input, and what lets a runtime stay in integers between convolutions.

    With `only`, layers with other weights are left alone.
    """

    def __init__(
        self, networks: Sequence[BoundNetwork], only: Collection[str] | None = None
    ) -> None:
        calls = {call.function.outputs[0]: call for w in networks for call in w.graph.calls}
        functions = [call.function for call in calls.values()]
        self._ranks: dict[str, int] = {}
        self._readers: dict[str, list[Function]] = defaultdict(list)
        for function, inputs, outputs in calls.values():
            for name, value in zip(function.inputs, inputs, strict=True):
                self._ranks[name] = value.ndim
                self._readers[name].append(function)
            self._ranks.update(zip(function.outputs, (y.ndim for y in outputs), strict=True))

        parameters = {name: x.shape for w in networks for name, x in w.parameters.items()}
        written = {name for bound in networks for name in bound.graph.writes}
        declared = (bound.network.variables[n] for bound in networks for n in bound.parameters)
        others = {variable.name for variable in declared if variable.dtype != FLOAT32}
        chosen = parameters.keys() if only is None else parameters.keys() & only
        steady = chosen - written - others

        self.layers = [f for f in functions if f.type in LAYERS and f.inputs[1] in steady]
        self.weights: dict[str, Weight] = {}
        self.activations: dict[str, Activation] = {}
        for layer in self.layers:
            x, weight = layer.inputs[:2]
            shape = parameters[weight]
            self.weights.setdefault(weight, Weight(shape, _channel_axis(layer, shape)))
            if layer.type != "Embed" and x not in parameters:
                self._add(x, f"{weight}.input", [layer])
        self._add_results(functions)

    def _add(self, name: str, role: str, readers: Sequence[Function]) -> None:
        activation = self.activations.setdefault(name, Activation(self._ranks[name], [], set()))
        activation.roles.append(role)
        activation.readers.update(function.outputs[0] for function in readers)

    def _add_results(self, functions: Sequence[Function]) -> None:
        """What follows the last layer stays in floats, and so do the results of dense layers."""
        feeding = set(self.activations)
        for function in reversed(functions):
            if not feeding.isdisjoint(function.outputs):
                feeding.update(function.inputs)
        results = set()
        for layer in self.layers:
            y = layer.outputs[0]
            if len(self._readers[y]) == 1 and self._readers[y][0].type in _CLIPS:
                y = self._readers[y][0].outputs[0]
            if layer.type in _CONVOLUTIONS and y in feeding:
                self._add(y, f"{layer.inputs[1]}.output", self._readers[y])
                results.add(y)
        for function in functions:  # a residual sum takes its shortcut in integers too
            if function.type == "Add2" and not results.isdisjoint(function.inputs):
                for x in self.activations.keys() & set(function.inputs):
                    self.activations[x].readers.add(function.outputs[0])


def _channel_axis(layer: Function, shape: Shape) -> int:
    if layer.type == "Affine":  # its outputs may have several axes, and ONNX's scales have one
        return max(range(1, len(shape)), key=shape.__getitem__)
    if layer.type == "Deconvolution":  # (inputs, outputs of a group, kernel...)
        axis = len(shape) - 1 if layer.arguments["channel_last"] else 1
        return axis if shape[axis] > 1 or layer.arguments["group"] == 1 else 0
    return 0


class Insertion:
    """Edits a network that has no loops. The new functions are in place after `finish`."""

    def __init__(self, network: Network) -> None:
        self._network, self._readers = network, network.readers()
        self.added: dict[str, StoredParameter] = {}
        self._pending: list[Function] = []
        self._before: dict[int, list[Function]] = {}  # by the `id` of an old function

    def shape(self, name: str) -> Shape:
        """As it is declared, so -1 stands for the batch size."""
        return self._network.variables[name].shape

    def store(self, name: str, values: ArrayLike) -> str:
        """A new parameter, which is not trained."""
        self.added[name] = StoredParameter(array := np.array(values, np.float32), need_grad=False)
        return self._network.declare(name, array.shape, is_parameter=True)

    def call(self, kind: str, inputs: Sequence[str], y: str, shape: Shape, /, **given: Any) -> str:
        self._pending.append(new_function(kind, inputs, [y], **given))
        return self._network.declare(y, shape)

    def substitute(self, old: str, new: str, readers: Collection[str] | None = None) -> None:
        """Let `readers`, or all, take `new`. The calls since the last time go before them."""
        chosen = [f for f in self._readers[old] if readers is None or f.outputs[0] in readers]
        for reader in chosen:
            reader.inputs = [new if x == old else x for x in reader.inputs]
        self._before.setdefault(id(chosen[0]), []).extend(self._pending)
        self._pending = []

    def finish(self) -> None:
        old, self._network.functions = self._network.functions, []
        for function in old:
            self._network.functions += [*self._before.get(id(function), ()), function]
