"""Values, nodes and graphs. Building one allocates no tensor."""

from __future__ import annotations

import itertools
import math
import operator
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError
from nnrt.base.limits import MAX_ELEMENTS, MAX_RANK
from nnrt.graph.sizes import Size, hint_of, hints

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

Type = tuple[Shape, DType]
T = TypeVar("T")


class Origin(NamedTuple):
    """The function of the model file that a node came from."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"function {self.name!r} ({self.type})"


class Operation:
    """What a node does. Subclasses are frozen dataclasses, so equal operations compare equal.

    It is no `ABC`, because passes ask for an operation's class so often that this would tell.
    """

    may_refuse: ClassVar[bool] = False  # whether running it can raise for bad data

    @abstractmethod
    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]: ...

    @abstractmethod
    def run(self, arrays: Sequence[Array]) -> Sequence[Array]: ...

    @abstractmethod
    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """A gradient for each wanted input, as more graph. None means zero."""


class Primitive(Operation):
    """An operation with one result: a shape rule, a NumPy form and a gradient.

    Each names its own inputs in `infer` and `evaluate`, which the open signatures here allow.
    """

    def infer(self, *inputs: Any, **_: Any) -> Type:
        """The type of the result, from the input values. By default it is that of the first."""
        return inputs[0].shape, inputs[0].dtype

    @abstractmethod
    def evaluate(self, *arrays: Any, **_: Any) -> Array: ...

    def gradient(self, node: Node, dy: Value, index: int) -> Value | None:
        """The gradient for input `index`. The caller sums it over broadcast axes."""
        return None

    def __call__(self, *inputs: Value) -> Value:
        return Node(self, inputs).output

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        return [self.infer(*inputs)]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(self.evaluate(*arrays))]

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        (dy,) = arriving
        assert dy is not None
        return [self.gradient(node, dy, i) if want else None for i, want in enumerate(wanted)]


class Node:
    """One use of an operation. Nodes run in the order of their creation."""

    __slots__ = ("inputs", "op", "origin", "outputs", "serial")
    _serials = itertools.count()

    def __init__(
        self, op: Operation, inputs: Iterable[Value], types: Iterable[Type] | None = None
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.outputs = tuple([Value(self, *kind) for kind in types or op.result_types(self.inputs)])
        self.origin: Origin | None = None
        self.serial = next(self._serials)

    def copy(self, inputs: Iterable[Value]) -> tuple[Value, ...]:
        """The outputs of this operation, from the same function, on inputs of the same types."""
        # Passes copy every node many times, so this checks nothing again.
        node, outputs = object.__new__(Node), []
        node.op, node.inputs, node.origin = self.op, tuple(inputs), self.origin
        for old in self.outputs:
            new = object.__new__(Value)
            new.node, new.op, new.shape, new.dtype, new.size = (
                node,
                old.op,
                old.shape,
                old.dtype,
                old.size,
            )
            outputs.append(new)
        node.outputs, node.serial = tuple(outputs), next(self._serials)
        return node.outputs

    def move_to_end(self, inputs: Iterable[Value]) -> None:
        """As `copy`, but in place, which only the node's sole owner may ask for."""
        if self.inputs:  # a constant may come anywhere before its users, and loops may share it
            self.inputs, self.serial = tuple(inputs), next(self._serials)

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output


def _operator(name: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return Value.operate(name, other, self) if swapped else Value.operate(name, self, other)

    return method


class Value:
    """A tensor. Its sizes may be symbolic. Operators build elementwise nodes; `==` is identity."""

    __slots__ = ("dtype", "node", "op", "shape", "size")
    operate: ClassVar[Callable[..., Value]]  # set by `elementwise`, which builds on this module

    def __init__(self, node: Node, shape: Shape, dtype: DType) -> None:
        self.node, self.shape, self.dtype, self.size = node, shape, dtype, math.prod(shape)
        self.op: Operation = node.op
        size = self.size
        if type(size) is not int or not size:
            shape, size = hints(shape), hint_of(size)
        if shape and min(shape) < 0:
            raise NnrtError(f"an axis cannot have a negative size, found shape {shape}")
        if size > MAX_ELEMENTS or len(shape) > MAX_RANK:
            raise NnrtError(
                f"shape {shape} is past the limit of {MAX_RANK} axes and {MAX_ELEMENTS} elements"
            )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value while the graph is built")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swapped=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __lt__ = _operator("less")
    __gt__ = _operator("less", swapped=True)
    __le__ = _operator("less_equal")
    __ge__ = _operator("less_equal", swapped=True)
    __xor__ = _operator("xor")
    __rshift__ = _operator("shift_right")

    def __neg__(self) -> Value:
        return Value.operate("negative", self)


Operand = Value | float


@dataclass(frozen=True, eq=False)
class Placeholder(Primitive):
    """A value that the graph's caller supplies."""

    shape: Shape
    dtype: DType = FLOAT32

    def infer(self) -> Type:
        return self.shape, self.dtype

    def evaluate(self) -> Array:
        raise AssertionError("a placeholder was left out of its graph's inputs")


@dataclass(frozen=True)
class Constant(Primitive):
    """A small array that is part of the graph."""

    data: bytes
    shape: Shape
    dtype: DType

    def infer(self) -> Type:
        return self.shape, self.dtype

    def evaluate(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class SizeValue(Primitive):
    """A symbolic size, as a scalar."""

    size: int
    dtype: DType

    def infer(self) -> Type:
        return (), self.dtype

    def evaluate(self) -> Array:
        return np.asarray(int(self.size)).astype(self.dtype)


def placeholder(shape: Shape, dtype: DTypeLike = FLOAT32) -> Value:
    return Placeholder(shape, np.dtype(dtype))()


def constant(data: ArrayLike, dtype: DTypeLike) -> Value:
    if isinstance(data, Size):
        return SizeValue(data, np.dtype(dtype))()
    with np.errstate(over="ignore"):
        array = np.asarray(data, dtype)
    return Constant(array.tobytes(), array.shape, array.dtype)()


def scalar_of(value: Value) -> Any:
    """The number that `value` holds if it is a one-element constant, else None."""
    op = value.op
    return op.evaluate().item() if isinstance(op, Constant) and value.size == 1 else None


def is_scalar(value: Value) -> bool:
    return type(value.op) is Constant and value.size == 1


class Graph:
    """The nodes that lead from `inputs` to `outputs`, in running order, with no dead ones."""

    def __init__(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        given = set(self.inputs)
        found: set[Node] = set()
        pending = list(self.outputs)
        while pending:
            value = pending.pop()
            if value not in given and value.node not in found:
                found.add(value.node)
                pending += value.node.inputs
        self.nodes = sorted(found, key=operator.attrgetter("serial"))

    def users(self) -> dict[Value, list[Node]]:
        """The distinct nodes that read each value."""
        users: dict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users[value].append(node)
        return users

    def interpret(
        self, inputs: Sequence[T], visit: Callable[[Node, list[T]], Sequence[T]]
    ) -> list[T]:
        """What stands for the outputs. `visit` goes from a node's inputs to its outputs."""
        found = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            results = visit(node, [found[x] for x in node.inputs])
            found.update(zip(node.outputs, results, strict=True))
        return [found[y] for y in self.outputs]


def attribute(values: Iterable[Value | None], origin: Origin | None) -> None:
    """Give `origin` to the nodes behind `values` that have none yet."""
    pending = [value.node for value in values if value is not None] if origin else []
    while pending:
        node = pending.pop()
        if node.origin is None:
            node.origin = origin
            pending += (value.node for value in node.inputs)
