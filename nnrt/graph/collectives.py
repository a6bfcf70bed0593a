"""Primitives that move data between processes. Those that cut or join do so along the first axis.

Each one's gradient is its adjoint, for the sum of all processes' objectives. A back end is given
only `InTurn`, `Begin` and `Finish`, which pass a token along. Having two results, they are never
merged or computed again, and the token fixes their order.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.core import INT32, Node, Operation, Primitive, Type, Value
from nnrt.graph.reductions import Reducer

Transfers = tuple[tuple[int, int], ...]  # (the other process, rows), in the order of the rows


class Group(Protocol):
    """Processes that make the same calls in the same order. Results are new arrays."""

    rank: int
    size: int

    def all_reduce(self, kind: Reducer, x: Array) -> Array: ...

    def all_gather(self, x: Array, rows: Sequence[int]) -> Array: ...

    def reduce_scatter(self, x: Array, rows: Sequence[int]) -> Array: ...

    def exchange(self, x: Array, sends: Transfers, receives: Transfers) -> Array:
        """Only the processes that are named take part."""

    def begin_sum(self, x: Array) -> int:
        """Start to sum a copy of `x` over the processes, and return a ticket for the result."""

    def finish_sum(self, ticket: int) -> Array: ...


@dataclass(frozen=True)
class Collective(Primitive):
    group: Group


@dataclass(frozen=True)
class AllReduce(Collective):
    kind: Reducer = "sum"

    def evaluate(self, x: Array) -> Array:
        return self.group.all_reduce(self.kind, x)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        assert self.kind == "sum", "extremes are reduced only after gradients are taken"
        return self(dy)


@dataclass(frozen=True)
class AllGather(Collective):
    rows: tuple[int, ...]  # of each process

    def infer(self, x: Value) -> Type:
        assert x.shape[0] == self.rows[self.group.rank]
        return (sum(self.rows), *x.shape[1:]), x.dtype

    def evaluate(self, x: Array) -> Array:
        return self.group.all_gather(x, self.rows)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return ReduceScatter(self.group, self.rows)(dy)


@dataclass(frozen=True)
class ReduceScatter(Collective):
    """Each process gets its own rows of the sum."""

    rows: tuple[int, ...]

    def infer(self, x: Value) -> Type:
        assert x.shape[0] == sum(self.rows)
        return (self.rows[self.group.rank], *x.shape[1:]), x.dtype

    def evaluate(self, x: Array) -> Array:
        return self.group.reduce_scatter(x, self.rows)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return AllGather(self.group, self.rows)(dy)


@dataclass(frozen=True)
class Exchange(Collective):
    """Kernels need at least one element, so a side with no rows has a spare one, of zeros."""

    sends: Transfers
    receives: Transfers

    def infer(self, x: Value) -> Type:
        assert x.shape[0] == rows_in(self.sends)
        return (rows_in(self.receives), *x.shape[1:]), x.dtype

    def evaluate(self, x: Array) -> Array:
        return self.group.exchange(x, self.sends, self.receives)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return Exchange(self.group, self.receives, self.sends)(dy)


def rows_in(transfers: Transfers) -> int:
    return max(1, sum(rows for _, rows in transfers))


class Turn(Operation, ABC):
    """(token, input) -> (token, result)"""

    @abstractmethod
    def result_type(self, x: Value) -> Type: ...

    @abstractmethod
    def take(self, x: Array) -> Array: ...

    def __call__(self, token: Value, x: Value) -> tuple[Value, ...]:
        return Node(self, [token, x]).outputs

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        token, x = inputs
        return [(token.shape, token.dtype), self.result_type(x)]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        token, x = arrays
        return [token, self.take(x)]

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        raise AssertionError("gradients are taken before collectives are put in order")


@dataclass(frozen=True)
class InTurn(Turn):
    op: Collective

    def result_type(self, x: Value) -> Type:
        return self.op.infer(x)

    def take(self, x: Array) -> Array:
        return self.op.evaluate(x)


@dataclass(frozen=True)
class Begin(Turn):
    """Starts a sum, which goes on while later steps run. The result is its ticket."""

    group: Group

    def result_type(self, x: Value) -> Type:
        return (1,), INT32

    def take(self, x: Array) -> Array:
        return np.array([self.group.begin_sum(x)], INT32)


@dataclass(frozen=True)
class Finish(Turn):
    """Waits for the sum that a ticket stands for."""

    group: Group
    type: Type

    def result_type(self, x: Value) -> Type:
        return self.type

    def take(self, x: Array) -> Array:
        return self.group.finish_sum(x.item())
