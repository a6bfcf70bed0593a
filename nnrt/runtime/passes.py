"""An executor's forward and backward passes, built from its network."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtWarning, listing, no_such, require
from nnrt.base.limits import check_memory
from nnrt.compiler.program import Computation
from nnrt.functions import FUNCTIONS
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Type, Value, placeholder
from nnrt.graph.random import Keys
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import BoundNetwork, bind
from nnrt.runtime.contexts import Context
from nnrt.runtime.interface import Interface
from nnrt.runtime.jobs import variables_by_name
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.programs import ProgramCache
from nnrt.runtime.routine import Draw, Routine
from nnrt.runtime.variants import stored_arrays


class Record(NamedTuple):
    """What `backward` needs of a forward pass."""

    arrays: Mapping[str, Array]
    step: int
    state: Sequence[Array]  # as the pass found it, not as it left it
    outputs: Mapping[str, Type]


class Passes:
    def __init__(
        self,
        model: ModelData,
        job: ExecutorSpec,
        context: Context,
        batch_size: int | None,
        wrt: Sequence[str],
        seed: int | None,
        programs: ProgramCache,
    ) -> None:
        self._job, self._wrt, self._parameters = job, wrt, model.parameters
        self._keys, self._steps, self._ctx = Keys(seed), itertools.count(), context.name
        self._count = max(1, job.evaluations)
        require(job.results, f"executor {job.name!r} has no output")
        self.bound = bound = bind(model, job, batch_size)
        known = {*bound.inputs, *model.parameters, *bound.parameters}
        layers = [name for name in wrt if name not in known]
        watched = variables_by_name(bound.network, job, layers)
        if layers:
            self.bound = bound = bound.watching([watched[name] for name in layers])
        _require_weights(bound, model, seed)
        self.forward = Routine(bound, _forward, model.parameters, context.backend, programs)
        self._backward = Routine(bound, partial(_backward, wrt), model.parameters, context.backend)
        self._backward.programs.writer = programs.writer
        # Whether one run of a plain program is all that a call takes.
        self.is_direct = self._count == 1 and job.combination != "std" and not wrt

    def interface(self) -> Interface:
        bound, variables = self.bound, self.bound.network.variables
        accepted = list(dict.fromkeys([*bound.inputs, *(role.name for role in self._job.inputs)]))
        types = {name: variables[y].dtype.name for name, y in self._job.outputs.items()}
        axes = {port.name: port.axes for port in bound.ports}
        return Interface(
            self._ctx, bound.inputs, bound.outputs, axes, types, accepted, self.forward.intake
        )

    def is_lasting(self) -> bool:
        """Whether a later process may rely on the same description giving the same programs."""
        built_in = all(FUNCTIONS[call.function.type].built_in for call in self.bound.graph.calls)
        return self.is_direct and built_in and not self._parameters.made_up

    def run(self, arrays: Mapping[str, Array]) -> tuple[Sequence[Array], Record | None]:
        step, state = next(self._steps), []
        if self._wrt and (self.bound.writes or not self.bound.is_plain):
            bound, _ = self.forward.fitted(arrays, Draw(self._keys, step))
            stored = stored_arrays(bound, self._parameters) if bound.writes else {}
            state = [stored[value].copy() for value in bound.writes]
        passes = [self.forward.run(arrays, Draw(self._keys, step))]
        for repeat in range(1, self._count):
            check_memory(self._count * sum(y.nbytes for y in passes[-1]))
            passes.append(self.forward.run(arrays, Draw(self._keys, step, repeat)))
        if not self._wrt:
            return self._combine(passes), None
        kept = {name: x.copy() for name, x in arrays.items()}
        types = {
            name: (y.shape, y.dtype) for name, y in zip(self._job.outputs, passes[0], strict=True)
        }
        return self._combine(passes), Record(kept, step, state, types)

    def gradients(self, record: Record, given: Mapping[str, ArrayLike]) -> Sequence[Array]:
        require(
            self._count == 1 or self._job.combination != "std",
            "backward is not defined for the standard deviation of several evaluations",
        )
        (arrays, step, state, outputs), routine = record, self._backward
        seeds = [*seeds_for(outputs, given), *state]
        first = self._count - 1 if self._job.combination == "last" else 0
        draws = (Draw(self._keys, step, repeat) for repeat in range(first, self._count))
        passes = [routine.run(arrays, draw, lambda *_: seeds) for draw in draws]
        return passes[0] if len(passes) == 1 else self._combine(passes)

    def _combine(self, passes: Sequence[Sequence[Array]]) -> Sequence[Array]:
        how = self._job.combination
        if how == "last" or (len(passes) == 1 and how != "std"):
            return passes[-1]
        statistic = np.std if how == "std" else np.mean
        with np.errstate(all="ignore"):
            return [np.asarray(statistic(values, axis=0)) for values in zip(*passes, strict=True)]


def seed_placeholders(outputs: Iterable[Value]) -> list[tuple[Value, Value]]:
    """Each output that can take a gradient, with the feed for that."""
    return [(y, placeholder(y.shape, y.dtype)) for y in outputs if y.dtype.kind == "f"]


def seeds_for(outputs: Mapping[str, Type], gradients: Mapping[str, ArrayLike]) -> list[Array]:
    """What fills `seed_placeholders`. An output that is left out gets zeros."""
    if unknown := [name for name in gradients if name not in outputs]:
        raise no_such("output", unknown, outputs)
    seeds = []
    for name, (shape, dtype) in outputs.items():
        what = f"the gradient of {name!r}"
        seed = as_numbers(gradients[name], what) if name in gradients else np.zeros(shape)
        require(seed.shape == shape, f"{what}: expected shape {shape}, found {seed.shape}")
        seeds += [seed] * (dtype.kind == "f")
    return seeds


def _forward(bound: BoundNetwork) -> Computation:
    return Computation([], list(bound.results.values()), updates=bound.writes, is_inference=True)


def _backward(wrt: Sequence[str], bound: BoundNetwork) -> Computation:
    """Computes the forward pass again, with the same draws and from the same state."""
    seeds, groups = seed_placeholders(bound.results.values()), list(map(bound.values_called, wrt))
    found = iter(dense_gradients(seeds, [value for group in groups for value in group]))
    results = [sum((next(found) for _ in group[1:]), start=next(found)) for group in groups]
    captured = dense_gradients(seeds, list(bound.captures.values()))
    updates = dict(zip(bound.captures, captured, strict=True))
    return Computation([*(seed for _, seed in seeds), *bound.writes], results, updates=updates)


def _require_weights(bound: BoundNetwork, model: ModelData, seed: int | None) -> None:
    """An untrained model may run, but never without a warning."""
    parameters = model.parameters
    bound.require_stored(parameters)
    bound.initialize(parameters, seed or 0)
    if untrained := [name for name in bound.parameters if name in parameters.made_up]:
        warnings.warn(
            f"{model.label}: no trained weights are stored, so results come from random initial "
            f"values of {listing(untrained, most=3)}",
            NnrtWarning,
            stacklevel=6,
        )
