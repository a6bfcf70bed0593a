"""Where a network's values come from: inputs, generators, parameters and their initializers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnrt.base.arrays import Shape, as_numbers
from nnrt.base.errors import require
from nnrt.builder.variables import Source, Variable, source
from nnrt.graph.sizes import Assumptions
from nnrt.network import network


@dataclass(frozen=True)
class Initializer:
    """How a parameter gets its first values. Make one with the methods of this class."""

    _kind: str
    _scale: float
    _fans: Literal["", "in", "both"] = ""

    @classmethod
    def constant(cls, value: float) -> "Initializer":
        return cls("Constant", value)

    @classmethod
    def normal(cls, std: float = 1.0) -> "Initializer":
        return cls("Normal", std)

    @classmethod
    def uniform(cls, limit: float = 1.0) -> "Initializer":
        """From `-limit` to `limit`."""
        return cls("Uniform", limit)

    @classmethod
    def glorot(cls, distribution: Literal["normal", "uniform"] = "uniform") -> "Initializer":
        """A variance of 2 / (inputs + outputs) of each unit."""
        return cls(distribution.title(), math.sqrt(6 if distribution == "uniform" else 2), "both")

    @classmethod
    def he(cls, distribution: Literal["normal", "uniform"] = "normal") -> "Initializer":
        """A variance of 2 / inputs of each unit."""
        return cls(distribution.title(), math.sqrt(6 if distribution == "uniform" else 2), "in")

    def _stored(self, fans: tuple[int, int]) -> network.Initializer:
        count = {"": 1, "in": fans[0], "both": sum(fans)}[self._fans]
        return network.Initializer(self._kind, float(np.float32(self._scale / math.sqrt(count))))


GLOROT, ZERO, ONE = Initializer.glorot(), Initializer.constant(0), Initializer.constant(1)


def free_axis(name: str, size: int) -> int:
    """A size for the shapes of inputs that follows the data. The model is saved for `size`."""
    require(
        name != "batch" and size >= 1,
        f"expected a name other than 'batch' and a size from 1, found {name!r} and {size}",
    )
    return Assumptions().symbol(name, size)


def data(name: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Variable:
    """An input, filled from the dataset or the caller by `name`. -1 is the batch size."""
    require(np.dtype(dtype).kind in "fiub", f"expected a type of real numbers, found {dtype}")
    return source(Source("data", name), shape, dtype)


def noise(
    shape: Sequence[int],
    distribution: Literal["normal", "uniform"] = "normal",
    scale: float = 1.0,
) -> Variable:
    """A generator variable: new draws for each batch. Uniform ones are from `-scale` to `scale`."""
    initializer = network.Initializer(distribution.title(), float(np.float32(scale)))
    return source(Source("generator", None, "Noise", initializer), shape)


def parameter(
    name: str | None,
    shape: Sequence[int],
    init: Initializer | ArrayLike = GLOROT,
    *,
    trainable: bool = True,
) -> Variable:
    """A stored weight. Parameters with one name are one parameter; `init` may be its values."""
    return weight(name, "Parameter", tuple(shape), init, trainable=trainable)


def weight(
    name: str | None,
    stem: str,
    shape: Shape,
    init: Initializer | ArrayLike,
    fans: tuple[int, int] | None = None,
    trainable: bool = True,
) -> Variable:
    require(-1 not in shape, f"a parameter's shape cannot follow the batch size, found {shape}")
    shape = tuple(map(int, shape))
    if isinstance(init, Initializer):
        # A matrix is (inputs, outputs) and a filter (outputs, inputs, kernel...).
        area, (first, second, *_) = math.prod(shape[2:]), (*shape, 1, 1)
        fans = fans or ((second * area, first * area) if shape[2:] else (first, second))
        return source(Source("parameter", name, stem, init._stored(fans), None, trainable), shape)
    values = as_numbers(init, "a parameter's values").astype(np.float32)
    require(values.shape in (shape, ()), f"expected values of shape {shape}, found {values.shape}")
    stored = np.broadcast_to(values, shape)
    return source(Source("parameter", name, stem, values=stored, trainable=trainable), shape)
