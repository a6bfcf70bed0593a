"""A solver as a file sets it up. `solver_rules` has the formulas."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnrt.base.errors import listing, require
from nnrt.graph.core import Value
from nnrt.network.description import SolverSpec
from nnrt.training.solver_rules import RULES, Coefficients, Update


class Solver:
    """`rate` replaces the file's learning rate."""

    def __init__(self, description: SolverSpec, rate: float | None = None) -> None:
        require(
            description.type in RULES,
            f"solver {description.type!r} is not supported; "
            f"expected one of {listing(RULES, most=len(RULES))}",
        )
        self.type, definition, rate_argument, self.slots = RULES[description.type]
        settings: dict[str, Any] = dict(description.arguments)
        stated = settings.pop(rate_argument)
        for name in ("beta1", "beta2"):
            beta = settings.get(name, 0)
            # Lion corrects no bias, so a beta of 1 divides nothing by zero.
            require(
                0 <= beta < 1 or self.type == "Lion",
                f"{name} must be at least 0 and below 1, found {beta:g}",
            )
        # Rounded as a file would hold it, so that a flag and an edited file give the same bits.
        self.rate: float = stated if rate is None else float(np.float32(rate))
        self.coefficients = Coefficients(self.rate)
        self._weight_decay = description.weight_decay
        if _applies_decay(definition):
            settings["weight_decay"], self._weight_decay = self._weight_decay, 0
        if not settings.get("amsgrad", True):
            self.slots = self.slots[:-1]
        self._update = definition(self.coefficients, **settings)

    def update(self, weight: Value, gradient: Value, slots: Sequence[Value]) -> Sequence[Value]:
        """The new weight, then the new slots."""
        if self._weight_decay:
            gradient = gradient + self._weight_decay * weight
        return self._update(weight, gradient, *slots)


def _applies_decay(definition: Callable[..., Update]) -> bool:
    return "weight_decay" in inspect.signature(definition).parameters
