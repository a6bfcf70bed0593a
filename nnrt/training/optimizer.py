"""One optimizer of a file. Forward, backward and the update are one program."""

import functools
from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from nnrt.backends.program import Backend, Computation
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.errors import require
from nnrt.format import model_pb2 as pb
from nnrt.graph.autodiff import gradients
from nnrt.graph.core import Value, constant, placeholder
from nnrt.graph.reductions import mean_of_all
from nnrt.graph.views import zeros_like
from nnrt.runtime.contents import Contents
from nnrt.runtime.routine import Draw, Routine
from nnrt.runtime.wiring import Wiring
from nnrt.training.schedules import schedule_of
from nnrt.training.solvers import Solver

_ACCUMULATED = "accumulated gradient"


def summed_means(wiring: Wiring, names: Iterable[str]) -> Value:
    """A loss or a monitor's value: the sum of each variable's mean over all its elements."""
    first, *rest = (mean_of_all(wiring.graph.value(name)) for name in names)
    return sum(rest, start=first)


class Optimizer:
    def __init__(
        self,
        contents: Contents,
        description: pb.Optimizer,
        backend: Backend,
        batch_size: int | None,
    ) -> None:
        self.description = description
        self._losses = [entry.variable_name for entry in description.loss_variable]
        require(self._losses, "expected a loss_variable, found none")
        self._solver, self._schedule = Solver(description.solver), schedule_of(description.solver)
        self._interval = max(1, description.update_interval)
        self._updates = 0
        self._state: dict[tuple[str, str], Array] = {}  # by parameter and slot

        wire = functools.partial(Wiring, contents, description, self._losses)
        self.wiring = wire(batch_size)
        # The multiplier is only a switch.
        listed = {
            p.variable_name: p.learning_rate_multiplier for p in description.parameter_variable
        }
        self.trained = [name for name in self.wiring.parameters if listed.get(name, 0) > 0]
        self._accumulating, self._updating = (
            Routine(
                self.wiring,
                wire,
                functools.partial(self._define, update),
                contents.parameters,
                backend,
            )
            for update in (False, True)
        )

    def is_active(self, iteration: int) -> bool:
        start, end = self.description.start_iter, self.description.end_iter
        return iteration + 1 >= start and not 0 < end < iteration + 1

    def step(self, data: Mapping[str, ArrayLike], draw: Draw) -> float:
        """Run iteration `draw.step`, and return the loss before the update."""
        update = (draw.step + 1) % self._interval == 0
        routine, extra = self._accumulating, []
        if update:
            rate = self._solver.base_rate * self._schedule(draw.step)
            routine, extra = self._updating, self._solver.coefficients.at(rate, self._updates + 1)
        arrays = routine.arrays(data)
        (loss,) = routine.run(routine.variant(arrays), arrays, draw, extra)
        self._updates += update
        return float(loss)

    def _define(self, update: bool, wiring: Wiring) -> Computation:
        loss = summed_means(wiring, self._losses)
        stored: dict[Value, Array] = {}
        updates = wiring.writes

        def slot(name: str, kind: str) -> Value:
            value = placeholder(wiring.parameters[name].shape)
            if (name, kind) not in self._state:
                self._state[name, kind] = aligned_zeros(value.shape)
            stored[value] = self._state[name, kind]
            return value

        weights = [wiring.parameters[name] for name in self.trained]
        found = gradients([(loss, constant(1, loss.dtype))], weights)
        for name, weight, gradient in zip(self.trained, weights, found, strict=True):
            if gradient is None:
                continue
            if self._interval > 1:  # batches are summed, not averaged
                earlier = slot(name, _ACCUMULATED)
                gradient = earlier + gradient
                updates[earlier] = zeros_like(earlier) if update else gradient
            if update:
                slots = [slot(name, kind) for kind in self._solver.slots]
                new = self._solver.update(updates.get(weight, weight), gradient, slots)
                updates.update(zip([weight, *slots], new, strict=True))
        return Computation(
            self._solver.coefficients.feeds if update else [], [loss], stored, updates
        )
