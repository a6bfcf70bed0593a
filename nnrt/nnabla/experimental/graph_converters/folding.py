"""Modifiers that merge batch normalization with its neighbours, or take it apart.

Folding uses the running statistics, also of a function that has `batch_stat`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.experimental.graph_converters import channels
from nnrt.nnabla.experimental.graph_converters.graph_converter import (
    FunctionModifier,
    derived,
    derived_beside,
)
from nnrt.nnabla.functions.normalization import batch_normalization, fused_batch_normalization
from nnrt.nnabla.graph.nodes import Function
from nnrt.nnabla.graph.signatures import apply

__all__ = [
    "AddBiasModifier", "BatchNormalizationFoldingModifier", "BatchNormalizationSelfFoldingModifier",
    "FusedBatchNormalizationModifier", "UnfusedBatchNormalizationModifier",
]  # fmt: skip

_NORM = "BatchNormalization"


def _parameters(norm: Function, inputs: Sequence[Variable]) -> tuple[Any, Any, Variable, Variable]:
    """Its beta and gamma, which may be None, and its mean and variance."""
    beta = None if norm.settings["no_bias"] else inputs[1]
    return beta, None if norm.settings["no_scale"] else inputs[-3], inputs[-2], inputs[-1]


def _shared_settings(norm: Function) -> dict[str, Any]:
    return {name: norm.settings[name] for name in ("axes", "decay_rate", "eps", "batch_stat")}


def _is_foldable(norm: Function) -> bool:
    return norm.name == _NORM and len(norm.storages) == 1 and channels.has_stored_weights(norm)


def _scale_and_shift(norm: Function) -> tuple[Array, Array]:
    beta, gamma, mean, variance = _parameters(norm, norm.inputs)
    scale = (gamma.d if gamma else 1) / np.sqrt(variance.d + norm.settings["eps"])
    return scale, (beta.d if beta else 0) - mean.d * scale


def _bias_shape(layer: Function) -> tuple[int, ...]:
    count = int(channels.channels_of_weight(layer)[1].max()) + 1
    return layer.inputs[1].shape[1:] if layer.name == "Affine" else (count,)


class AddBiasModifier(FunctionModifier):
    """A layer beside batch normalization gets a bias of zeros, if it has none."""

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if f.name not in channels.DENSE or len(inputs) == 3:
            return None
        if not any(x and x.name == _NORM for x in (inputs[0].parent, *self._readers[f.outputs[0]])):
            return None
        bias = derived_beside(inputs[1], "b", np.zeros(_bias_shape(f)), inputs[1].need_grad)
        return self._modify_as_same(f, [*inputs, bias])


class BatchNormalizationFoldingModifier(FunctionModifier):
    """Fold it into the layer before it or, with `opposite`, into those after it.

    They get the parameters `w-folded` and `b-folded`. Where that would change the result, it stays.
    `channel_last` is not needed, because each layer says where its channels are.
    """

    def __init__(self, opposite: bool = False, channel_last: bool = False) -> None:
        self._is_opposite = opposite

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if self._is_opposite:
            norm = inputs[0].parent if f.name in channels.DENSE else None
            if norm and _is_foldable(norm) and channels.has_stored_weights(f):
                return self._into_reader(norm, f)
        elif _is_foldable(f):
            layer = self._sole_source(f.inputs[0], inputs[0], *channels.DENSE)
            if layer and channels.has_stored_weights(layer):
                return self._into_source(f, layer)
        return None

    def _into_source(self, norm: Function, layer: Function) -> Any:
        shape = norm.inputs[0].shape
        scale, shift = (channels.by_channel(layer, x, shape) for x in _scale_and_shift(norm))
        if scale is None or shift is None:
            return None
        weight = layer.inputs[1].d * scale[channels.channels_of_weight(layer)[1]]
        return self._folded(layer, layer.inputs[0], weight, scale, shift)

    def _into_reader(self, norm: Function, layer: Function) -> Any:
        shape = norm.inputs[0].shape
        scale, shift = (channels.by_channel(layer, x, shape) for x in _scale_and_shift(norm))
        # A bias is the same everywhere, but a shift reaches fewer taps at an edge.
        has_edges = layer.name == "Deconvolution" or any(layer.settings.get("pad", ()))
        if scale is None or shift is None or (has_edges and shift.any()):
            return None
        (sources, targets), weight = channels.channels_of_weight(layer), layer.inputs[1].d
        added = channels.sum_by_output(targets, weight * shift[sources])
        return self._folded(layer, norm.inputs[0], weight * scale[sources], 1, added)

    def _folded(
        self, layer: Function, x: Variable, weight: Array, scale: Array | int, added: Array
    ) -> Any:
        _, old, *biases = layer.inputs
        bias = (biases[0].d.ravel() * scale + added if biases else added).reshape(
            _bias_shape(layer)
        )
        own = [
            derived_beside(old, "w-folded", weight, old.need_grad),
            derived_beside(old, "b-folded", bias, layer.inputs[-1].need_grad),
        ]
        return self._call_function(layer.name, [x, *own], layer.settings)


class BatchNormalizationSelfFoldingModifier(FunctionModifier):
    """It becomes `c0 * x + c1`, with those parameters in the scope `name`."""

    def __init__(self, name: str = "bn-self-folding") -> None:
        self._name = name

    def _start(self, functions: Sequence[Function]) -> None:
        self._norms = [f for f in functions if _is_foldable(f)]

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if not _is_foldable(f):
            return None
        name, number = self._name, self._norms.index(f)
        scale, shift = (
            derived(f"{name}/c{n}-{name}-{number}", inputs[-1], values, True)
            for n, values in enumerate(_scale_and_shift(f))
        )
        return scale * inputs[0] + shift


class FusedBatchNormalizationModifier(FunctionModifier):
    """Batch normalization, an addition and ReLU become one function, with the same parameters."""

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if f.name != "ReLU" or not (total := self._sole_source(f.inputs[0], inputs[0], "Add2")):
            return None
        terms = total.inputs
        for old, new, other in zip(f.inputs[0].parent.inputs, terms, terms[::-1], strict=True):
            if (norm := self._sole_source(old, new, _NORM)) and other.shape == new.shape:
                x, own = norm.inputs[0], _parameters(norm, norm.inputs)
                return fused_batch_normalization(x, *own, other, **_shared_settings(norm))
        return None


class UnfusedBatchNormalizationModifier(FunctionModifier):
    """The reverse of `FusedBatchNormalizationModifier`."""

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if f.name != "FusedBatchNormalization":
            return None
        x, beta, gamma, mean, variance, *added = inputs
        has_statistics = len(f.storages) > 1
        found = batch_normalization(
            x, beta, gamma, mean, variance, output_stat=has_statistics, **_shared_settings(f)
        )
        y, *statistics = found if has_statistics else [found]
        return [apply("ReLU", y + added[0] if added else y), *statistics]
