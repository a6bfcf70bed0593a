"""What the runtime needs of a model from a format that has types and leaves sizes open."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from nnrt.base.arrays import Array, DType, Shape
from nnrt.runtime.model_data import ModelData


class Question(NamedTuple):
    """Data that the rest of a network's form depends on: an input, or a binding's only output."""

    name: str
    only_shape: bool


class Binding(NamedTuple):
    """A model for inputs of one size. With a question, it computes only the answer."""

    model: ModelData | None  # None if there is nothing to compute
    outputs: Mapping[str, tuple[Shape, DType]]  # `model` lacks those that have no elements
    question: Question | None = None
    batch_size: int | None = None  # to run `model` at, where the file fixes another


class Template(Protocol):
    input_types: Mapping[str, DType]
    sizes: Mapping[str, int]  # of the dynamic axes, in the model's own description
    problem: str | None  # why that description has no functions

    def input_shapes(self, batch_size: int | None) -> dict[str, Shape]:
        """With `sizes` for the dynamic axes."""

    def declared_shapes(self, outputs: Sequence[str]) -> dict[str, Shape]:
        """With -1 for what the file leaves open."""

    def bind(
        self, shapes: Mapping[str, Shape], answers: Sequence[Array], outputs: Sequence[str]
    ) -> Binding:
        """`answers` are those to the questions of the bindings before. Parameters are shared."""
