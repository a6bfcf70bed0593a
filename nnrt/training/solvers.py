"""Solvers: each writes one parameter's update as graph, which is compiled into the step."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import listing, require
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import arguments
from nnrt.graph.core import Value, placeholder
from nnrt.graph.elementwise import sqrt

# (weight, gradient, *slots) -> (new weight, *new slots)
Update = Callable[..., Sequence[Value]]
Definition = TypeVar("Definition", bound=Callable[..., Update])


class Coefficients:
    """Scalars that change from update to update. They are worked out in float64 and fed."""

    def __init__(self) -> None:
        self.feeds: list[Value] = []
        self._formulas: list[Callable[[float, int], float]] = []

    def of(self, formula: Callable[[float, int], float]) -> Value:
        """`formula` takes the scheduled rate and the number of the update, from 1."""
        self._formulas.append(formula)
        self.feeds.append(placeholder(()))
        return self.feeds[-1]

    def rate(self) -> Value:
        return self.of(lambda rate, t: rate)

    def at(self, rate: float, t: int) -> list[Array]:
        return [np.array(formula(rate, t), np.float32) for formula in self._formulas]


class _Entry(NamedTuple):
    definition: Callable[..., Update]
    rate_argument: str
    slots: tuple[str, ...]


_SOLVERS: dict[str, _Entry] = {}


def solver(
    *names: str, rate: str = "lr", slots: tuple[str, ...] = ()
) -> Callable[[Definition], Definition]:
    """Register a solver. Its keyword arguments are the file's, less the one called `rate`."""

    def register(definition: Definition) -> Definition:
        _SOLVERS.update(dict.fromkeys(names, _Entry(definition, rate, slots)))
        return definition

    return register


@solver("Sgd", "SGD")
def sgd(coefficients: Coefficients) -> Update:
    rate = coefficients.rate()
    return lambda w, g: [w - rate * g]


@solver("Momentum", slots=("m",))
def momentum(coefficients: Coefficients, *, momentum: float) -> Update:
    rate = coefficients.rate()

    def update(w: Value, g: Value, m: Value) -> list[Value]:
        m = momentum * m + rate * g
        return [w - m, m]

    return update


@solver("Adam", rate="alpha", slots=("mean", "var"))
def adam(coefficients: Coefficients, *, beta1: float, beta2: float, eps: float) -> Update:
    require(
        0 <= beta1 < 1 and 0 <= beta2 < 1, f"betas must be in [0, 1), found {beta1:g} and {beta2:g}"
    )
    step = coefficients.of(lambda rate, t: rate * math.sqrt(1 - beta2**t) / (1 - beta1**t))

    def update(w: Value, g: Value, m: Value, v: Value) -> list[Value]:
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g * g
        return [w - step * m / (sqrt(v) + eps), m, v]

    return update


class Solver:
    """A solver as a file sets it up."""

    def __init__(self, description: pb.Solver) -> None:
        require(
            description.type in _SOLVERS,
            f"solver {description.type!r} is not supported; expected one of {listing(_SOLVERS)}",
        )
        definition, rate_argument, self.slots = _SOLVERS[description.type]
        settings: dict[str, Any] = arguments(description)
        self.base_rate: float = settings.pop(rate_argument)
        self.coefficients = Coefficients()
        self._weight_decay = description.weight_decay
        self._update = definition(self.coefficients, **settings)

    def update(self, weight: Value, gradient: Value, slots: Sequence[Value]) -> Sequence[Value]:
        """The new weight, then the new slots."""
        if self._weight_decay:
            gradient = gradient + self._weight_decay * weight
        return self._update(weight, gradient, *slots)
