"""What a rule knows besides its node's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.base.errors import require
from nnrt.exchange.onnx_import.source import Graph
from nnrt.exchange.onnx_import.tensors import Tensor, ancestry, call, computed
from nnrt.exchange.onnx_import.weights import Layout
from nnrt.functions import FUNCTIONS

_SMALL = 64  # elements, up to which an integer input is taken for a setting


class UnansweredError(Exception):
    """Translation has stopped at something that only data can tell: a tensor, or its count."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.asker = tensor, ""


class Answers:
    """The values and shapes that a network's form depends on, in the order that they are needed."""

    def __init__(self, given: Sequence[Array]) -> None:
        self._given, self._known = iter(given), dict[Tensor, Array]()

    def values(self, x: Tensor) -> Array:
        if x.array is not None:
            return x.array
        steps = ancestry([x])
        if x not in self._known and not all(map(_can_compute, steps)):
            self._known[x] = self.next(x)
        for step in () if x in self._known else steps:
            if step not in self._known:
                self._compute(step)
        return self._known[x]

    def next(self, x: Tensor) -> Array:
        if (answer := next(self._given, None)) is None:
            raise UnansweredError(x)
        return answer

    def _compute(self, x: Tensor) -> None:
        if x.array is not None:
            self._known[x] = x.array
        elif x.weight:
            x.weight.is_setting = True
            self._known[x] = x.weight.values(Layout(x.axes, x.shape)).astype(x.dtype)
        elif x.call:
            results = computed(x.call, [self._known[each] for each in x.call.inputs])
            self._known.update(zip(x.call.outputs, results, strict=True))
        else:
            self._known[x] = self.next(x)


def _can_compute(x: Tensor) -> bool:
    """Whether it is better computed here than by a program of its own."""
    if x.call:
        return not FUNCTIONS[x.call.kind].uses("random")
    return x.array is not None or bool(x.weight) or (x.dtype.kind != "f" and x.size <= _SMALL)


@dataclass(frozen=True)
class Scope:
    opset: int
    outputs: int  # how many the node has, up to the last that is named
    answers: Answers
    run: Callable[[Graph, Sequence[Any]], list[Any]]  # translates a graph from an attribute

    def values(self, x: Tensor) -> Array:
        """The values of `x`. If they come from data, the network is built for each that occur."""
        return self.answers.values(x)

    def number(self, x: Tensor) -> Any:
        require(x.size == 1, f"expected one number, found shape {x.shape}")
        return self.values(x).item()

    def numbers(self, x: Tensor | Sequence[Any] | None) -> list[Any]:
        """Of an input, or of the attribute that older opsets have in its place."""
        return np.ravel(self.values(x)).tolist() if isinstance(x, Tensor) else list(x or ())

    def counted(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        arguments: Mapping[str, Any],
        types: Sequence[DType],
    ) -> Sequence[Tensor]:
        """Call a function whose first output has a size that depends on data."""
        outputs = call(kind, inputs, arguments, types)
        if outputs[0].array is not None:
            return outputs
        return call(kind, inputs, arguments, types, int(self.answers.next(outputs[0]).item()))
