"""One optimizer of a file. Forward, backward and the update are one program."""

import functools
import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, ceil_div
from nnrt.base.errors import require
from nnrt.compiler.program import Computation
from nnrt.graph.autodiff import gradients
from nnrt.graph.core import FLOAT32, Value, constant, placeholder
from nnrt.graph.elementwise import absolute, minimum, sqrt, where
from nnrt.graph.random import RandomStream
from nnrt.graph.reductions import mean_of_all, sum_to
from nnrt.graph.sizes import substituted
from nnrt.graph.views import zeros_like
from nnrt.network.description import OptimizerSpec
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.passes import seed_placeholders, seeds_for
from nnrt.runtime.routine import Draw, Routine
from nnrt.training.communicator import Communicator
from nnrt.training.controls import Controls
from nnrt.training.divergence import TracingBackend
from nnrt.training.loss_scale import LossScale, can_scale
from nnrt.training.schedules import Pace, schedule_of
from nnrt.training.solvers import ACCUMULATED, Solver, SolverMemory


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


class Course(NamedTuple):
    """What one of an optimizer's programs does."""

    updates: bool = False  # and does not just add to the gradients of several batches
    is_seeded: bool = False  # by the caller's gradients, and not by the loss
    looks_only: bool = False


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
        self.rate, self.compilations = self._solvers[0].rate, 0  # the rate before the schedule

        require(
            context.precision != "bf16",
            "precision bf16 is only for running a model; train in float32",
        )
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
        self._model, self._backend, self._batch_size = model, context.backend, batch_size
        self._routines: dict[tuple[Course, tuple[str, ...]], Routine] = {}

    def keep_pace(self, pace: Pace) -> None:
        self._schedule = schedule_of(self.description.solver, pace)
        start, end = self.description.start_iter, self.description.end_iter
        counts = pace.mark(start - 1) + 1, max(1, pace.mark(end)) if end > 0 else end
        self._active = [ceil_div(int(count), pace.batches) for count in counts]

    def is_active(self, iteration: int) -> bool:
        start, end = self._active
        return iteration + 1 >= start and not 0 < end < iteration + 1

    def forward(
        self, data: Mapping[str, ArrayLike], draw: Draw, outputs: Sequence[str]
    ) -> list[Array]:
        """These variables as iteration `draw.step` would compute them. It changes nothing."""
        routine = self._routine(Course(looks_only=True), outputs)
        return routine.run(routine.arrays(data), draw)

    def step(
        self,
        data: Mapping[str, ArrayLike],
        draw: Draw,
        outputs: Sequence[str],
        given: Mapping[str, ArrayLike] | None = None,
    ) -> tuple[float, list[Array]]:
        """Run iteration `draw.step`. Returns the loss and those variables, before the update.

        If their gradients are `given`, those take the place of the loss's. A loss that is not
        finite changes nothing, so `explain` sees what this call saw.
        """
        update = (draw.step + 1) % self._interval == 0
        routine = self._routine(Course(update, is_seeded=given is not None), outputs)
        results = routine.run(
            routine.arrays(data), draw, functools.partial(self._feeds, draw.step, update, given)
        )
        loss = self._communicator.over_batches(float(results[0])) / self._communicator.batches
        self.memory.updates += update and (bool(results[1]) if self._scale else math.isfinite(loss))
        return loss, results[1 + bool(self._scale) :]

    def _feeds(
        self,
        step: int,
        update: bool,
        given: Mapping[str, ArrayLike] | None,
        bound: BoundNetwork,
        sizes: Mapping[str, int],
    ) -> list[Array]:
        """The given gradients, and the solvers' coefficients."""
        outputs = {name: bound.graph.value(name) for name in given or ()}
        types = {name: (substituted(y.shape, sizes), y.dtype) for name, y in outputs.items()}
        feeds = seeds_for(types, given) if given else []
        require(all(np.isfinite(x).all() for x in feeds), "a gradient holds NaN or infinity")
        if update:
            factor, t = self._schedule(step), self.memory.updates + 1
            for earlier, solver in self._solvers.items():
                feeds += solver.coefficients.at(self.rate, factor, earlier + t)
        return feeds

    def _routine(self, course: Course, outputs: Sequence[str]) -> Routine:
        if (key := (course, tuple(outputs))) not in self._routines:
            roots = [*(() if course.is_seeded or course.looks_only else self._losses), *outputs]
            bound, job = self.bound, self.description
            if outputs:  # an imported network asks for all of its job's inputs
                needed = bound.network.upstream(roots)
                job = replace(job, inputs=[x for x in job.inputs if x.variable in needed])
                bound = self._communicator.bound(self._model, job, roots, self._batch_size)
            define = functools.partial(Optimizer._define, weakref.proxy(self), *key)
            self._routines[key] = Routine(bound, define, self._model.parameters, self._backend)
        return self._routines[key]

    def explain(self, data: Mapping[str, ArrayLike], draw: Draw) -> str | None:
        """Where a NaN or an infinity begins in this process's batch. It changes nothing."""
        tracer, built = TracingBackend(), []

        def define(bound: BoundNetwork) -> Computation:
            loss = summed_means(map(bound.graph.value, self._losses))
            found, _ = self._gradients([(loss, constant(1, loss.dtype))], bound)
            built.append(bound)
            return Computation([], [loss, *found.values()])

        routine = Routine(self.bound, define, self._model.parameters, tracer)
        routine.run(routine.arrays(data), draw)
        return tracer.cause(built[-1])

    def _define(self, course: Course, outputs: Sequence[str], bound: BoundNetwork) -> Computation:
        self.compilations += 1
        update, shown = course.updates, list(map(bound.graph.value, outputs))
        if course.looks_only:
            return Computation([], shown, is_between_updates=True)
        if course.is_seeded:
            seeds, loss, shown = seed_placeholders(shown), constant(0, FLOAT32), []
        else:
            loss = summed_means(self._communicator.values(bound, self._losses))
            seeds = [(loss, constant(1, loss.dtype))]
        stored: dict[Value, Array] = {}

        def slot(name: str, kind: str) -> Value:
            value = placeholder(bound.parameters[name].shape)
            stored[value] = self.memory.slot(name, kind)
            return value

        found, captured = self._gradients(seeds, bound, self._scale)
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
        feeds = [seed for _, seed in seeds if course.is_seeded]
        if update:
            feeds += (x for solver in self._solvers.values() for x in solver.coefficients.feeds)
        guarded = {old: where(applies, new, old) for old, new in updates.items()}
        results = [loss, applies] if self._scale else [loss]
        return Computation(feeds, [*results, *shown], stored, guarded | rescaled)

    def _gradients(
        self,
        seeds: Sequence[tuple[Value, Value]],
        bound: BoundNetwork,
        scale: LossScale | None = None,
    ) -> tuple[dict[str, Value], dict[Value, Value]]:
        """Those of the parameters that the loss depends on, and those that functions store."""
        weights = {n: bound.parameters[n] for n in self.trained if n in bound.parameters}
        captures = bound.captures
        wanted = [*weights.values(), *captures.values()]
        scaled = [(y, seed * scale.factor if scale else seed) for y, seed in seeds]
        found = gradients(scaled, wanted)
        arrived = {x: g for x, g in zip(wanted, found, strict=True) if g is not None}
        if scale:
            arrived = {x: g / scale.factor for x, g in arrived.items()}
        of_weights = {name: arrived[x] for name, x in weights.items() if x in arrived}
        captured = {target: arrived[x] for target, x in captures.items() if x in arrived}
        return of_weights, captured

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
