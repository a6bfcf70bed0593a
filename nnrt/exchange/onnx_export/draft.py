"""An ONNX graph as plain lists, which are easy to compare and to change."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from nnrt.base.arrays import Array, DType
from nnrt.base.names import Names

# A tensor's name, a constant that needs none, or "" for an input that is left out.
Operand = str | Array


@dataclass
class Step:
    name: str
    type: str
    inputs: list[Operand]
    outputs: list[str]
    attributes: Mapping[str, Any]


class Port(NamedTuple):
    dtype: DType
    axes: Sequence[int | str | None]  # None: it depends on data


@dataclass
class Draft:
    opset: int
    names: Names = field(default_factory=Names)
    steps: list[Step] = field(default_factory=list)
    initializers: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    # From the model's names to the tensors'. They differ only where ONNX forbids the first.
    input_tensors: dict[str, str] = field(default_factory=dict)
    output_tensors: dict[str, str] = field(default_factory=dict)
    variable_tensors: dict[str, str] = field(default_factory=dict)

    @property
    def is_random(self) -> bool:
        return any(step.type.startswith("Random") for step in self.steps)

    def fresh(self, wish: str) -> str:
        """Runtimes hold names as C strings, and an empty one means no tensor."""
        return self.names.fresh(wish.replace("\0", "_") or "unnamed")

    def add(
        self,
        scope: str,
        kind: str,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        count: int = 1,
    ) -> Step:
        outputs = [self.fresh(f"{scope}/{kind}") for _ in range(count)]
        self.steps.append(Step(outputs[0], kind, list(inputs), outputs, attributes))
        return self.steps[-1]


def has_attributes(kind: str, attributes: frozenset[str], opset: int) -> bool:
    try:
        return attributes <= onnx.defs.get_schema(kind, opset).attributes.keys()
    except onnx.defs.SchemaError:
        return False


@functools.cache
def first_opset(kind: str, attributes: frozenset[str], least: int) -> int:
    """The first opset from `least` on that has this operator with these attributes."""
    opsets = range(least, onnx.defs.onnx_opset_version() + 1)
    return next(opset for opset in opsets if has_attributes(kind, attributes, opset))
