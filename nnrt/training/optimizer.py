"""One optimizer of a file. Forward, backward and the update are one program."""

import functools
import math
import weakref
from collections.abc import Iterable, Mapping, Sequence

from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, ceil_div
from nnrt.base.errors import require
from nnrt.compiler.program import Computation
from nnrt.graph.autodiff import gradients
from nnrt.graph.core import Value, constant, placeholder
from nnrt.graph.elementwise import absolute, minimum, sqrt, where
from nnrt.graph.random import RandomStream
from nnrt.graph.reductions import mean_of_all, sum_to
from nnrt.graph.views import zeros_like
from nnrt.network.description import OptimizerSpec
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import Draw, Routine
from nnrt.training.communicator import Communicator
from nnrt.training.controls import Controls
from nnrt.training.divergence import TracingBackend
from nnrt.training.loss_scale import LossScale, can_scale
from nnrt.training.schedules import Pace, schedule_of
from nnrt.training.solver_memory import ACCUMULATED, SolverMemory
from nnrt.training.solvers import Solver


def summed_means(values: Iterable[Value]) -> Value:
    """A loss or a monitor's value: the sum of each variable's mean over all its elements."""
    first, *rest = map(mean_of_all, values)
    return sum(rest, start=first)


def unfrozen(
    updates: Mapping[Value, Value], bound: BoundNetwork, controls: Controls
) -> dict[Value, Value]:
    """Freezing also holds what functions overwrite as they run, such as running statistics."""
    frozen = {value for name, value in bound.parameters.items() if controls.freezes(name)}
    return {old: new for old, new in updates.items() if old not in frozen}


class Optimizer:
    def __init__(
        self,
        model: ModelData,
        description: OptimizerSpec,
        context: Context,
        batch_size: int | None,
        controls: Controls,
        communicator: Communicator,
    ) -> None:
        self.description, self._controls, self._communicator = description, controls, communicator
        self._losses = description.roots
        require(self._losses, "expected a loss_variable, found none")
        self.keep_pace(Pace(communicator.batches))
        self._interval = max(1, description.update_interval)
        self._new_solver = functools.partial(Solver, description.solver, controls.learning_rate)
        # Parameters that came with different counts of updates need different coefficients.
        self._solvers = {0: self._new_solver()}
        self.compilations = 0

        self.bound = communicator.bound(model, description, self._losses, batch_size)
        is_scaled = context.precision == "half" and can_scale(self.bound)
        self._scale = LossScale(model, description.name) if is_scaled else None
        self.memory = SolverMemory(description.name, self._solvers[0], self.bound, communicator)
        # The multiplier is only a switch.
        listed = {
            name: entry.multiplier
            for entry in description.parameters
            for name in self.bound.copies(entry.variable)
        }
        self.trained = [
            name
            for name in self.bound.parameters
            if listed.get(name, 0) > 0 and not controls.freezes(name)
        ]
        self._routine = functools.partial(Routine, self.bound, parameters=model.parameters)
        self._accumulating, self._updating = (
            self._routine(
                functools.partial(Optimizer._define, weakref.proxy(self), update),
                backend=context.backend,
            )
            for update in (False, True)
        )

    def keep_pace(self, pace: Pace) -> None:
        self._schedule = schedule_of(self.description.solver, pace)
        start, end = self.description.start_iter, self.description.end_iter
        counts = pace.mark(start - 1) + 1, max(1, pace.mark(end)) if end > 0 else end
        self._active = [ceil_div(int(count), pace.batches) for count in counts]

    @property
    def rate(self) -> float:
        """Before the schedule."""
        return self._solvers[0].rate

    def is_active(self, iteration: int) -> bool:
        start, end = self._active
        return iteration + 1 >= start and not 0 < end < iteration + 1

    def step(self, data: Mapping[str, ArrayLike], draw: Draw) -> float:
        """Run iteration `draw.step`, and return the loss before the update.

        A loss that is not finite changes nothing, so `explain` sees what this call saw.
        """
        update = (draw.step + 1) % self._interval == 0
        routine = self._updating if update else self._accumulating
        arrays = routine.arrays(data)
        (variant, _), coefficients = routine.measured(routine.variant(arrays), arrays, draw), []
        if update:
            factor, t = self._schedule(draw.step), self.memory.updates + 1
            for earlier, solver in self._solvers.items():
                coefficients += solver.coefficients.at(factor, earlier + t)
        results = routine.run(variant, arrays, draw, coefficients)
        loss = self._communicator.over_batches(float(results[0])) / self._communicator.batches
        self.memory.updates += update and (bool(results[1]) if self._scale else math.isfinite(loss))
        return loss

    def explain(self, data: Mapping[str, ArrayLike], draw: Draw) -> str | None:
        """Where a NaN or an infinity begins in this process's batch. It changes nothing."""
        tracer, built = TracingBackend(), []

        def define(bound: BoundNetwork) -> Computation:
            loss = summed_means(map(bound.graph.value, self._losses))
            built.append((loss, list(self._gradients(loss, bound)[0].values()), bound))
            return Computation([], [loss, *built[-1][1]])

        routine = self._routine(define, backend=tracer)
        arrays = routine.arrays(data)
        routine.run(routine.variant(arrays), arrays, draw)
        return tracer.cause(*built[-1])

    def _define(self, update: bool, bound: BoundNetwork) -> Computation:
        self.compilations += 1
        loss = summed_means(self._communicator.values(bound, self._losses))
        stored: dict[Value, Array] = {}

        def slot(name: str, kind: str) -> Value:
            value = placeholder(bound.parameters[name].shape)
            stored[value] = self.memory.slot(name, kind)
            return value

        found, captured = self._gradients(loss, bound, self._scale)
        averaged = functools.partial(self._communicator.averaged, bound)
        by_weight = averaged({bound.parameters[name]: g for name, g in found.items()})
        found, captured = dict(zip(found, by_weight.values(), strict=True)), averaged(captured)
        finite = absolute(averaged({loss: loss})[loss]) < math.inf
        applies, rescaled = finite, dict[Value, Value]()
        if self._scale:
            applies, rescaled = self._scale.judge([*found.values(), *captured.values()], finite)
            stored |= self._scale.stored
        updates = unfrozen(averaged(bound.writes) | captured, bound, self._controls)
        if self._interval > 1:  # batches are summed, not averaged
            for name, gradient in found.items():
                earlier = slot(name, ACCUMULATED)
                found[name] = earlier + gradient
                updates[earlier] = zeros_like(earlier) if update else found[name]
        if update:
            for name, gradient in _clipped(found, self._controls.clip_norm).items():
                weight, solver = bound.parameters[name], self._solver_for(name)
                before, slots = updates.get(weight, weight), [slot(name, k) for k in solver.slots]
                after, *new_slots = solver.update(before, gradient, slots)
                updates[weight] = self._thinned(before, after, name, bound)
                updates.update(zip(slots, new_slots, strict=True))
        feeds = [x for solver in self._solvers.values() for x in solver.coefficients.feeds]
        guarded = {old: where(applies, new, old) for old, new in updates.items()}
        results = [loss, applies] if self._scale else [loss]
        return Computation(feeds if update else [], results, stored, guarded | rescaled)

    def _gradients(
        self, loss: Value, bound: BoundNetwork, scale: LossScale | None = None
    ) -> tuple[dict[str, Value], dict[Value, Value]]:
        """Those of the parameters that the loss depends on, and those that functions store."""
        weights, captures = {n: bound.parameters[n] for n in self.trained}, bound.captures
        wanted = [*weights.values(), *captures.values()]
        found = gradients([(loss, scale.factor if scale else constant(1, loss.dtype))], wanted)
        arrived = {x: g for x, g in zip(wanted, found, strict=True) if g is not None}
        if scale:
            arrived = {x: g / scale.factor for x, g in arrived.items()}
        return (
            {name: arrived[x] for name, x in weights.items() if x in arrived},
            {target: arrived[x] for target, x in captures.items() if x in arrived},
        )

    def _solver_for(self, name: str) -> Solver:
        earlier = self.memory.enroll(name)
        if earlier not in self._solvers:
            self._solvers[earlier] = self._new_solver()
        return self._solvers[earlier]

    def _thinned(self, before: Value, after: Value, name: str, bound: BoundNetwork) -> Value:
        """Learning-rate dropout: some weights sit this update out, and their moments go on."""
        if not (share := self._controls.lr_dropout):
            return after
        random = RandomStream(bound.graph.key, f"learning-rate dropout of {name}")
        return where(random.uniform(before.shape, before.dtype) < share, before, after)


def _clipped(found: Mapping[str, Value], limit: float | None) -> Mapping[str, Value]:
    """Scale the gradients together, so that their joint norm is at most `limit`."""
    if limit is None or not found:
        return found
    squares: Sequence[Value] = [sum_to(g * g, ()) for g in found.values()]
    scale = minimum(1, limit / sqrt(sum(squares[1:], start=squares[0])))
    return {name: gradient * scale for name, gradient in found.items()}
