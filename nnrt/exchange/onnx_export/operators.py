"""Nodes that exist only on the way to ONNX. They mix with primitives, and passes leave them be."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.graph.core import Constant, Node, Operation, Primitive, Type, Value, constant
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import Reshape, Slice, Transpose, stack

INT64: DType = np.dtype(np.int64)
VIEWS = (Reshape, Transpose, Slice)


@dataclass(frozen=True, eq=False)
class Operator(Operation):
    """An ONNX operator. `present` says which of its inputs are given."""

    type: str
    attributes: Mapping[str, Any]
    present: Sequence[bool]
    types: Sequence[Type]

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        return self.types

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        raise AssertionError("an ONNX operator is only written")

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        raise AssertionError("an ONNX operator is only written")


@dataclass(frozen=True, eq=False)
class Stored(Primitive):
    """A parameter's values, which become an initializer of this name."""

    name: str
    array: Array

    def infer(self, *inputs: Value) -> Type:
        return self.array.shape, self.array.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return self.array


@dataclass(frozen=True)
class Named(Primitive):
    """Passes its input on as a variable of the file."""

    name: str

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]


def operators(
    kind: str, inputs: Sequence[Value | None], types: Sequence[Type], **attributes: Any
) -> tuple[Value, ...]:
    op = Operator(kind, attributes, [x is not None for x in inputs], types)
    return Node(op, [x for x in inputs if x is not None]).outputs


def operator(
    kind: str,
    x: Value,
    *others: Value | None,
    shape: Shape | None = None,
    dtype: DType | None = None,
    **attributes: Any,
) -> Value:
    """An operator with one result, by default of the shape and type of `x`."""
    result = (x.shape if shape is None else shape, x.dtype if dtype is None else dtype)
    return operators(kind, [x, *others], [result], **attributes)[0]


def integers(numbers: int | Iterable[int]) -> Value:
    if not isinstance(numbers, Iterable):
        return constant(numbers, INT64)
    sizes = tuple(numbers)
    if is_symbolic(sizes):
        return stack([constant(n, INT64) for n in sizes])
    return constant(sizes, INT64)


def is_fixed(x: Value) -> bool:
    """Whether a view is the same at all sizes."""
    region = x.op.region if isinstance(x.op, Slice) else ()
    return not is_symbolic(x.shape) and all(isinstance(cells, range) for cells in region)


def known(x: Value) -> Stored | None:
    """The values of `x`, if they are a parameter's or a constant's, at most rearranged."""
    match x.op:
        case Stored() as stored:
            return stored
        case Constant() as fixed:
            return Stored("constant", fixed.evaluate())
        case Named() | Reshape() | Transpose() | Slice() as view if is_fixed(x) and (
            source := known(x.node.inputs[0])
        ):
            return Stored(source.name, view.evaluate(source.array))
    return None
