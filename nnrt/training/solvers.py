"""A solver as a file sets it up, and what it remembers. `solver_rules` has the formulas."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.errors import listing, located, require
from nnrt.format.solver_state import OptimizerId, ParameterState, SolverState
from nnrt.graph.core import Value
from nnrt.network.description import SolverSpec
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.training.communicator import Communicator
from nnrt.training.solver_rules import RULES, Coefficients

ACCUMULATED = "accumulated gradient"  # a slot of our own, for an update_interval above 1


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
        if "weight_decay" in inspect.signature(definition).parameters:  # the rule applies it itself
            settings["weight_decay"], self._weight_decay = self._weight_decay, 0
        if not settings.get("amsgrad", True):
            self.slots = self.slots[:-1]
        self._update = definition(self.coefficients, **settings)

    def update(self, weight: Value, gradient: Value, slots: Sequence[Value]) -> Sequence[Value]:
        """The new weight, then the new slots."""
        if self._weight_decay:
            gradient = gradient + self._weight_decay * weight
        return self._update(weight, gradient, *slots)


class SolverMemory:
    """Programs hold the addresses of the slots, so a state is restored before the first step."""

    def __init__(
        self, optimizer: str, solver: Solver, bound: BoundNetwork, communicator: Communicator
    ) -> None:
        self.id, self._kinds = OptimizerId(optimizer, solver.type), solver.slots
        self._shapes = {n: communicator.held_shape(n, x.shape) for n, x in bound.parameters.items()}
        self._communicator = communicator
        self._slots: dict[tuple[str, str], Array] = {}  # by parameter and kind
        self._earlier: dict[str, int] = {}  # each parameter's updates before this run
        self._enrolled: set[str] = set()
        self.updates = 0  # in this run

    def slot(self, name: str, kind: str) -> Array:
        if (name, kind) not in self._slots:
            self._slots[name, kind] = aligned_zeros(self._shapes[name])
        return self._slots[name, kind]

    def enroll(self, name: str) -> int:
        """Count this run's updates for `name`. Returns how many it had before."""
        self._enrolled.add(name)
        return self._earlier.setdefault(name, 0)

    def state(self) -> SolverState:
        return {
            name: ParameterState(
                earlier + self.updates * (name in self._enrolled),
                {kind: self.slot(name, kind) for kind in self._kinds},
            )
            for name, earlier in self._earlier.items()
        }

    def spoilt(self) -> list[str]:
        """The parameters whose state is not finite."""
        return [name for (name, _), array in self._slots.items() if not np.isfinite(array).all()]

    def accumulated(self) -> dict[str, Array]:
        return {name: array for (name, kind), array in self._slots.items() if kind == ACCUMULATED}

    def restore(self, state: SolverState, accumulated: Mapping[str, Array]) -> None:
        self._slots.clear()
        self._earlier.clear()
        for name, (t, slots) in state.items():
            if name in self._shapes:
                self._earlier[name] = t
                for kind in self._kinds:
                    self._fill(name, kind, slots)
        for name, array in accumulated.items():
            if name in self._shapes:
                self._fill(name, ACCUMULATED, {ACCUMULATED: array})

    def _fill(self, name: str, kind: str, slots: Mapping[str, Array]) -> None:
        with located(f"the stored solver state of {name!r}"):
            require(kind in slots, f"expected the slot {kind!r}, found {listing(slots)}")
            held = self._communicator.held(name, slots[kind])
            expected, found = self._shapes[name], held.shape
            require(found == expected, f"slot {kind!r}: expected shape {expected}, found {found}")
        self.slot(name, kind)[...] = held
