"""A check on data that is more than a range of indices."""

from dataclasses import dataclass
from typing import ClassVar

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.graph.core import Node, Primitive, Type, Value
from nnrt.graph.sizes import agree


@dataclass(frozen=True)
class Required(Primitive):
    """Passes its first input on, unless a cell of the second, of the same shape, is false."""

    expectation: str
    may_refuse: ClassVar[bool] = True

    def infer(self, x: Value, valid: Value) -> Type:
        assert agree(x.shape, valid.shape)
        return x.shape, x.dtype

    def evaluate(self, x: Array, valid: Array) -> Array:
        if not valid.all():
            position = valid.argmin()
            raise NnrtError(f"{self.expectation}, found {x.flat[position]} at position {position}")
        return x

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return dy


def required(x: Value, valid: Value, expectation: str) -> Value:
    return Required(expectation)(x, valid)
