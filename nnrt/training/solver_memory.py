"""What an optimizer remembers from one step to the next."""

from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.errors import listing, located, require
from nnrt.format.solver_state import OptimizerId, ParameterState, SolverState
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.training.communicator import Communicator
from nnrt.training.solvers import Solver

ACCUMULATED = "accumulated gradient"  # a slot of our own, for an update_interval above 1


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
