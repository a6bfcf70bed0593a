"""Modifiers that move the axis of channels.

Outputs of the inputs' rank get the new layout too. A function that is not known to work in either
layout gets its inputs transposed back, so the results are always the same.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.experimental.graph_converters.graph_converter import (
    FunctionModifier,
    derived_beside,
    parameter_name,
)
from nnrt.nnabla.graph.indexing import transposed
from nnrt.nnabla.graph.nodes import Function

__all__ = ["ChannelFirstModifier", "ChannelLastModifier"]

_ELEMENTWISE = {
    "Abs", "Add2", "AddN", "AddScalar", "Div2", "Dropout", "ELU", "Exp", "GELU", "HardSigmoid",
    "HardTanh", "Identity", "LeakyReLU", "Log", "Maximum2", "MaximumScalar", "Minimum2",
    "MinimumScalar", "Mish", "Mul2", "MulScalar", "PowScalar", "RDivScalar", "ReLU", "ReLU6",
    "RSubScalar", "SELU", "Sigmoid", "SoftPlus", "Sub2", "Swish", "Tanh",
}  # fmt: skip
_WINDOWED = {"AveragePooling", "Convolution", "Deconvolution", "MaxPooling", "SumPooling"}


class _Transposing(FunctionModifier):
    def __init__(
        self, inputs: Sequence[Variable], new: Sequence[Variable] | None, to_last: bool
    ) -> None:
        ranks = {x.ndim for x in inputs}
        if len(ranks) != 1 or (rank := ranks.pop()) < 3 or any(x.parent for x in inputs):
            raise UsageError("expected inputs of the graph, with the same rank of three or more")
        self._axes = [0, *range(2, rank), 1] if to_last else [0, rank - 1, *range(1, rank - 1)]
        self._to_last, self._suffix = to_last, "_cl" if to_last else "_cf"
        fresh = [
            Variable.from_numpy_array(x.d.transpose(self._axes), need_grad=x.need_grad)
            for x in inputs
        ]
        if new is not None and [x.shape for x in new] != [x.shape for x in fresh]:
            raise UsageError(f"the new inputs must have the shapes {[x.shape for x in fresh]}")
        self._inputs = dict(zip(inputs, fresh if new is None else new, strict=True))

    def _replacements(self) -> Mapping[Variable, Variable]:
        self._moved = set(self._inputs.values())  # the variables that have the new layout
        return self._inputs

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if f.name == "Sink":
            return self._modify_as_same(f, list(map(self._in_new_layout, inputs)))
        if self._moved.isdisjoint(inputs):
            return None
        if f.name == "Affine" and f.settings["base_axis"] == 1 and inputs[0] in self._moved:
            x, weight, *bias = inputs
            if not weight.parent:
                rows = np.arange(weight.shape[0]).reshape(1, *f.inputs[0].shape[1:])
                own = self._derived(weight, weight.d[rows.transpose(self._axes).ravel()])
                return self._modify_as_same(f, [x, own, *bias])
        if (changes := self._new_settings(f)) is None:
            back = list(map(self._axes.index, range(len(self._axes))))
            return self._modify_as_same(
                f, [transposed(x, back) if x in self._moved else x for x in inputs]
            )
        y = self._modify_as_same(f, list(map(self._in_new_layout, inputs)), **changes)
        self._moved.update(y if isinstance(y, tuple) else [y])
        return y

    def _new_settings(self, f: Function) -> dict[str, Any] | None:
        settings, moved = f.settings, self._axes.index
        if f.inputs[0].ndim != (rank := len(self._axes)):
            return None
        if f.name in _ELEMENTWISE:
            return {}
        if f.name in ("Concatenate", "LogSoftmax", "Softmax"):
            return {"axis": moved(settings["axis"] % rank)}
        if f.name in ("BatchNormalization", "FusedBatchNormalization"):
            return {"axes": [moved(axis % rank) for axis in settings["axes"]]}
        if f.name in _WINDOWED and settings["channel_last"] != self._to_last:
            spans_image = len(settings["stride"]) == rank - 2
            return {"channel_last": self._to_last} if spans_image else None
        return None

    def _in_new_layout(self, x: Variable) -> Any:
        if x in self._moved or x.ndim != len(self._axes):
            return x
        if x.parent or not x._storage.data.is_state:  # its data may change at every step
            return transposed(x, self._axes)
        return self._derived(x, x.d.transpose(self._axes))

    def _derived(self, x: Variable, values: Any) -> Variable:
        name = parameter_name(x).rpartition("/")[2] or x.name
        return derived_beside(x, name + self._suffix, values, x.need_grad)


class ChannelLastModifier(_Transposing):
    """The copy reads `inputs_cl`, which by default start as transposed copies of `inputs`."""

    def __init__(
        self, inputs: Sequence[Variable], inputs_cl: Sequence[Variable] | None = None
    ) -> None:
        super().__init__(inputs, inputs_cl, to_last=True)
        self.inputs_cl = list(self._inputs.values())


class ChannelFirstModifier(_Transposing):
    """The copy reads `inputs_cf`, which by default start as transposed copies of `inputs`."""

    def __init__(
        self, inputs: Sequence[Variable], inputs_cf: Sequence[Variable] | None = None
    ) -> None:
        super().__init__(inputs, inputs_cf, to_last=False)
        self.inputs_cf = list(self._inputs.values())
