"""Which of a file's tensors are parameters, and the layout that each is stored in."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.exchange.onnx_import.source import Graph, Node
from nnrt.format.bundle import StoredParameter
from nnrt.graph.views import inverse, permuted
from nnrt.runtime.model_data import Parameters

# The operators whose inputs after the first are weights, however small.
_LAYERS = {
    *("Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "PRelu", "LSTM", "GRU", "RNN"),
    *(f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS")),
}
_LARGE = 1024  # elements, from which a tensor is a parameter wherever the file has it


class Layout(NamedTuple):
    """A transposition of the file's tensor, and then a shape."""

    axes: tuple[int, ...]
    shape: Shape


class Weight:
    """It takes the layout that its first function wants, so that this reads it directly."""

    def __init__(self, name: str, array: Array) -> None:
        self.name, self.shape, self.dtype = name, array.shape, array.dtype
        self.own_layout = Layout(tuple(range(array.ndim)), array.shape)
        self.layout: Layout | None = None
        self.is_trainable = array.dtype.kind == "f"
        self.is_setting = False  # whether an operator has needed its values, as Resize's scales
        self.is_parameter = True
        self._array = array

    def place(self, wish: Layout) -> Layout:
        if self.layout is None:
            self.layout, self._array = wish, self._array.transpose(wish.axes).reshape(wish.shape)
        return self.layout

    def values(self, layout: Layout) -> Array:
        axes = (self.layout or self.own_layout).axes
        own = self._array.reshape(permuted(self.shape, axes)).transpose(inverse(axes))
        return own.transpose(layout.axes).reshape(layout.shape)

    def store(self, parameters: Parameters) -> None:
        """Hand the values over, unless they are only a setting. The layout is then final."""
        self.is_parameter = self.layout is not None or not self.is_setting
        if self.is_parameter:
            self.place(self.own_layout)
            parameters[self.name] = self._array
            self._array = parameters.stored[self.name].array
            parameters.stored[self.name] = StoredParameter(self._array, self.is_trainable)


def take_weights(graph: Graph) -> tuple[Graph, dict[str, Weight]]:
    """The weights by name, and `graph` without them and without the nodes that only name one."""
    used = {name for node in graph.all_nodes() for name in node.inputs} | set(graph.outputs)
    in_layers = {x for node in graph.all_nodes() if node.kind in _LAYERS for x in node.inputs[1:]}
    arrays = {
        name: array
        for name, array in graph.initializers.items()
        if _is_weight(array, name in in_layers or array.size > 1)
    }
    rest = {name: array for name, array in graph.initializers.items() if name not in arrays}
    nodes: list[Node] = []
    for node in graph.nodes:
        array, name = None, node.outputs[0] if node.outputs else ""
        if node.operator == "Constant":
            array = node.attributes.get("value")
        elif node.operator == "Identity" and node.inputs:
            # PyTorch writes weights that happen to be equal just once. Training must part them.
            array = arrays.get(node.inputs[0])
        if isinstance(array, np.ndarray) and _is_weight(
            array, name in in_layers or node.kind == "Identity"
        ):
            arrays[name] = array
        else:
            nodes.append(node)
    weights = {name: Weight(name, array) for name, array in arrays.items() if name in used}
    return replace(graph, nodes=nodes, initializers=rest), weights


def _is_weight(array: Array, is_learned: bool) -> bool:
    """Parameters are float32, which also holds quantized weights exactly."""
    if array.dtype.kind == "f":
        return bool(array.ndim and array.size) and (is_learned or array.size >= _LARGE)
    return array.dtype.kind in "iu" and array.itemsize <= 2 and array.size >= _LARGE
