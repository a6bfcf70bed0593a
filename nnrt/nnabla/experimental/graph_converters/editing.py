"""Modifiers that replace inputs, remove functions, or change their settings or weights."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.experimental.graph_converters import channels
from nnrt.nnabla.experimental.graph_converters.graph_converter import (
    FunctionModifier,
    derived_beside,
)
from nnrt.nnabla.graph.nodes import Function
from nnrt.nnabla.parameter import get_parameters

__all__ = [
    "BatchNormBatchStatModifier", "IdentityModifier", "NoGradModifier", "PruningModifier",
    "RemoveFunctionModifier", "TestModeModifier",
]  # fmt: skip


class IdentityModifier(FunctionModifier):
    """A copy, in which each key of `inputs` is replaced by its value, perhaps of another shape."""

    def __init__(
        self, inputs: Mapping[Variable, Variable] | None = None, copy_value: bool = False
    ) -> None:
        self._inputs, self._copies_values = inputs or {}, copy_value

    def _replacements(self) -> Mapping[Variable, Variable]:
        for old, new in self._inputs.items():
            if old.parent or (self._copies_values and old.shape != new.shape):
                raise UsageError(
                    f"cannot put {new!r} in the place of {old!r}, which must be an input of the "
                    "graph and, with `copy_value`, have the same shape"
                )
            if self._copies_values:
                new.d, new.g = old.d, old.g
        return self._inputs


class NoGradModifier(FunctionModifier):
    """The parameters of the current table get no gradient from the copy."""

    def _replacements(self) -> Mapping[Variable, Variable]:
        return {x: x.get_unlinked_variable(False) for x in get_parameters().values()}


class RemoveFunctionModifier(FunctionModifier):
    """Each function of the kinds `rm_funcs` gives way to its first input."""

    def __init__(self, rm_funcs: Collection[str] = ()) -> None:
        self._removed = rm_funcs

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        return inputs[0] if f.name in self._removed else None


class BatchNormBatchStatModifier(FunctionModifier):
    """Batch normalization uses its running statistics."""

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if any(x.parent and x.parent.name == "_MeanOfProcesses" for x in inputs):
            raise UsageError(
                "cannot convert batch normalization across processes; build the graph again with "
                "`batch_stat=False`"
            )
        is_norm = f.settings.get("batch_stat")
        return self._modify_as_same(f, inputs, batch_stat=False) if is_norm else None


class TestModeModifier(BatchNormBatchStatModifier, RemoveFunctionModifier):
    """Both of its bases. Name `Dropout` in `rm_funcs`, if the graph has it."""

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        return RemoveFunctionModifier.modify(self, f, inputs) or super().modify(f, inputs)


class PruningModifier(FunctionModifier):
    """An output channel becomes zero unless the sum of its squared weights exceeds the threshold.

    The layer gets the parameters `w-pruned` and `b-pruned`. `channel_last` is not needed.
    """

    def __init__(
        self,
        pruning_threshold: float,
        functions_to_prune: Sequence[str] = channels.WEIGHTED,
        channel_last: bool = False,
    ) -> None:
        if unknown := set(functions_to_prune) - set(channels.WEIGHTED):
            raise UsageError(f"can prune {', '.join(channels.WEIGHTED)}, but not {min(unknown)}")
        self._threshold, self._kinds = pruning_threshold, functions_to_prune

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        if f.name not in self._kinds:
            return None
        if not channels.has_stored_weights(f):
            raise UsageError(f"cannot prune {f.name}, whose weight or bias a function computes")
        (x, weight, *biases), (_, outputs) = inputs, channels.channels_of_weight(f)
        kept = channels.sum_by_output(outputs, np.square(weight.d)) > self._threshold
        own = [derived_beside(weight, "w-pruned", weight.d * kept[outputs], weight.need_grad)]
        own += (
            derived_beside(b, "b-pruned", b.d * kept.reshape(b.shape), b.need_grad) for b in biases
        )
        return self._modify_as_same(f, [x, *own])
