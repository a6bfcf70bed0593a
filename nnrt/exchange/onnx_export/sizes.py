"""Symbolic sizes as ONNX computes them, from the shapes of the inputs."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.draft import Draft, Operand
from nnrt.exchange.onnx_export.operators import INT64
from nnrt.graph.sizes import Condition, Factor, Size, is_symbolic, larger

_OPERATORS = {"//": "Div", "min": "Min", "max": "Max"}
_RELATIONS = {"==": "Equal", "!=": "Equal", "<=": "LessOrEqual"}


class SizeWriter:
    """Each size is a vector of one int64. `inputs` has the shapes of the draft's input tensors."""

    def __init__(self, draft: Draft, inputs: Mapping[str, Shape]) -> None:
        self._draft, self._inputs = draft, inputs
        self._written: dict[object, Operand] = {}

    def vector(self, sizes: Iterable[int]) -> Operand:
        if not is_symbolic(sizes := tuple(sizes)):
            return np.array(sizes, INT64)
        parts = list(map(self._size, sizes))
        return self._add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def guarded(self, tensor: Operand, condition: Condition) -> str:
        """`tensor`, unless the sizes break the condition. Then a node of that name fails."""
        holds = self._add(_RELATIONS[condition.relation], *map(self._size, condition[:3:2]))
        fails = holds if condition.relation == "!=" else self._add("Not", holds)
        index = self._add("Cast", fails, to=onnx.TensorProto.INT64)
        step = self._draft.add(f"needs {condition}", "Gather", [np.zeros(1, INT64), index], {})
        return self._add(
            "Reshape", tensor, self._add("Add", self._add("Shape", tensor), *step.outputs)
        )

    def _size(self, size: Any) -> Operand:
        if not isinstance(size, Size):
            return np.array([size], INT64)
        if size not in self._written:
            terms = (
                self._joined(
                    "Mul", [*map(self._factor, term), *[self._size(n)] * (n != 1 or not term)]
                )
                for term, n in size.terms.items()
            )
            self._written[size] = self._joined("Add", terms)
        return self._written[size]

    def _factor(self, factor: Factor) -> Operand:
        if factor in self._written:
            return self._written[factor]
        if factor.kind == "symbol":
            name, shape = next(item for item in self._inputs.items() if factor.size() in item[1])
            result = self._add(
                "Gather", self._add("Shape", name), self._size(shape.index(factor.size()))
            )
        else:
            a, b = map(self._size, factor.operands)
            if factor.kind == "//" and larger(factor.operands[0], 0) != factor.operands[0]:
                a = self._add("Sub", a, self._add("Mod", a, b))  # Div rounds toward zero
            result = self._add(_OPERATORS[factor.kind], a, b)
        return self._written.setdefault(factor, result)

    def _joined(self, kind: str, operands: Iterable[Operand]) -> Operand:
        return functools.reduce(functools.partial(self._add, kind), operands)

    def _add(self, kind: str, *inputs: Operand, **attributes: int) -> str:
        return self._draft.add("size", kind, inputs, attributes).outputs[0]
