"""Which of a file's tensors are parameters, and the layout that each is stored in."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.stored import Extent, Stored
from nnrt.exchange.onnx_import.source import Graph, Node
from nnrt.format.bundle import StoredParameter
from nnrt.graph.views import inverse, permuted
from nnrt.runtime.parameters import Parameters

# The operators whose inputs after the first are weights, however small.
_LAYERS = {
    *("Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "PRelu", "LSTM", "GRU", "RNN"),
    *(f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS")),
}
_VIEWS = ("Identity", "Reshape", "Transpose", "Unsqueeze")
# ONNX does not say what was trained, but exporters keep the names that the frameworks gave.
_LEARNED_NAMES = (".weight", ".bias", ".gamma", ".beta", "logit_scale")
_BUFFER_NAMES = re.compile(r"(mask|mean|std|running_var|inv_freq|_cached?|(^|\.)pe|window)$")
_LARGE = 1024  # elements, from which a tensor is a parameter wherever the file has it


class Layout(NamedTuple):
    """A transposition of the file's tensor, and then a shape."""

    axes: tuple[int, ...]
    shape: Shape


class Weight:
    """It takes the layout that its first function wants, so that this reads it directly."""

    def __init__(self, name: str, array: Array | Extent) -> None:
        self.name, self.shape, self.dtype = name, array.shape, array.dtype
        self.own_layout = Layout(tuple(range(len(array.shape))), array.shape)
        self.layout: Layout | None = None
        self.is_trainable = array.dtype.kind == "f"
        self.is_setting = False  # whether an operator has needed its values, as Resize's scales
        self.is_parameter = True
        self._stored = Stored(array)

    def place(self, wish: Layout) -> Layout:
        if self.layout is None:
            if extent := self._stored.extent:
                self._stored = Stored(extent.arranged(wish.axes, wish.shape))
            else:
                self._stored = Stored(self._stored.array.transpose(wish.axes).reshape(wish.shape))
            self.layout = wish
        return self.layout

    def values(self, layout: Layout) -> Array:
        axes = (self.layout or self.own_layout).axes
        array = self._stored.array if self._stored.is_resident else self._stored.copy()
        own = array.reshape(permuted(self.shape, axes)).transpose(inverse(axes))
        return own.transpose(layout.axes).reshape(layout.shape)

    def store(self, parameters: Parameters) -> None:
        """Hand the values over, unless they are only a setting. The layout is then final."""
        self.is_parameter = self.layout is not None or not self.is_setting
        if self.is_parameter:
            self.place(self.own_layout)
            values = self._stored.extent or self._stored.copy()
            self._stored = parameters.stored[self.name] = StoredParameter(values, self.is_trainable)


def take_weights(graph: Graph) -> tuple[Graph, dict[str, Weight]]:
    """The weights by name, and `graph` without them and without the nodes that only name one."""
    everything = list(graph.all_nodes())
    used = {name for node in everything for name in node.inputs} | set(graph.outputs)
    learned = _in_layers(everything)
    tensors = {**graph.initializers, **graph.tensors}
    arrays = {
        name: array
        for name, array in tensors.items()
        if _is_weight(array, name in learned or array.size > 1)
        or (array.dtype.kind == "f" and array.size and name.endswith(_LEARNED_NAMES))
    }
    rest = {name: Stored(array).array for name, array in tensors.items() if name not in arrays}
    nodes, fixed = list[Node](), _normalizing(graph)
    for node in graph.nodes:
        array, name = None, node.outputs[0] if node.outputs else ""
        if node.operator == "Constant":
            array = node.attributes.get("value")
            fixed.add(name)
        elif node.operator == "Identity" and node.inputs:
            # PyTorch writes weights that happen to be equal just once. Training must part them.
            original = node.inputs[0]
            array = arrays.get(original, rest.get(original) if name in learned else None)
        is_learned = name in learned or node.kind == "Identity"
        if isinstance(array, np.ndarray | Extent) and _is_weight(array, is_learned):
            arrays[name] = array
        else:
            nodes.append(node)
    weights = {name: Weight(name, array) for name, array in arrays.items() if name in used}
    in_file = functools.cache(lambda extent: _levels(extent.blocks()))  # some have several names
    for name, weight in weights.items():
        is_buffer = name in fixed or _BUFFER_NAMES.search(name)
        is_named = name.endswith(_LEARNED_NAMES) and name not in fixed
        is_learned = name in learned or is_named or not is_buffer
        weight.is_trainable &= is_learned
        if weight.is_trainable:
            x = arrays[name]
            levels = in_file(x) if isinstance(x, Extent) else _levels(Stored(x).blocks())
            weight.is_trainable = not _is_mask(levels, len(x.shape), name in learned)
    return replace(graph, nodes=nodes, initializers=rest, tensors={}), weights


def _in_layers(nodes: Sequence[Node]) -> set[str]:
    """The weights of layers, and the biases that are added to a product of such."""
    found = {x for node in nodes if node.kind in _LAYERS for x in node.inputs[1:]}
    computed = {y for node in nodes if node.kind not in ("Constant", *_VIEWS) for y in node.outputs}
    products = {
        y
        for node in nodes
        if node.kind in _LAYERS and computed.isdisjoint(node.inputs[1:2])
        for y in node.outputs
    }
    for node in nodes:
        if node.kind == "Add" and products.intersection(node.inputs):
            found.update(node.inputs)
    for node in reversed(nodes):
        if node.kind in _VIEWS and found.intersection(node.outputs):
            found.update(node.inputs[:1])
    return found


def _normalizing(graph: Graph) -> set[str]:
    """What is subtracted from the data, or divides them, before any layer."""
    raw, found = set(graph.inputs), set[str]()
    for node in graph.nodes:
        if node.kind in ("Sub", "Div", "Cast", *_VIEWS) and raw.intersection(node.inputs[:1]):
            raw.update(node.outputs)
            found.update(node.inputs[1:])
    return found


def _levels(blocks: Iterable[Array]) -> set[float]:
    """The numbers in them, though three may stand for more. Infinity alone if one is not finite."""
    levels = set[float]()
    for block in blocks:
        if not np.isfinite(block).all():
            return {math.inf}
        if len(levels) < 3:
            levels.update(block[:3].tolist())  # which is enough for nearly all weights
        if len(levels) < 3:
            low, high = float(block.min()), float(block.max())
            levels.update((low, high), block[(low < block) & (block < high)][:1].tolist())
    return levels


def _is_mask(levels: set[float], rank: int, is_in_layer: bool) -> bool:
    """Of infinities or numbers that stand for them, or of zeros beside one other number."""
    if math.inf in levels:
        return True
    return (
        rank > 1 and len(levels) == 2 and 0 in levels and (not is_in_layer or min(levels) <= -1e4)
    )


def _is_weight(array: Array | Extent, is_learned: bool) -> bool:
    """Parameters are float32, which also holds quantized weights exactly."""
    if array.dtype.kind == "f":
        return bool(array.shape and array.size) and (is_learned or array.size >= _LARGE)
    return array.dtype.kind in "iu" and array.dtype.itemsize <= 2 and array.size >= _LARGE
