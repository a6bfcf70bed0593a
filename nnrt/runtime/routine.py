"""One computation on a network, compiled for each size of data as it comes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.backends.numpy.program import NumpyProgram
from nnrt.base.arrays import Array
from nnrt.base.stored import Stored
from nnrt.compiler.program import Backend, Computation, DeviceBackend, StoredArrays
from nnrt.graph.core import Graph, Value
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.parameters import Parameters
from nnrt.runtime.programs import Key, ProgramCache, Variant


class Draw(NamedTuple):
    """Which random numbers a run gets. Passes of one step share their generator variables."""

    keys: Keys
    step: int
    repeat: int = 0


def _with_network(own: Computation, bound: BoundNetwork, parameters: Parameters) -> Computation:
    """Add the network's inputs, parameters and state to what a routine computes from them."""
    feeds = [port.value for port in bound.ports if port.value.size]
    feeds += (bound.graph.sources[name] for name in bound.generated)
    stored = {x: held for x, held in _holders(bound, parameters).items() if x not in own.feeds}
    stored.update(zip(own.stored, own.holders(), strict=True))
    return Computation([*feeds, *own.feeds], own.results, StoredArrays(stored), own.updates)


def _holders(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Stored]:
    stored = parameters.stored  # which settles the buffers too
    buffers = {value: Stored(bound.buffer(name)) for name, value in bound.preset.items()}
    return {**{value: stored[name] for name, value in bound.parameters.items()}, **buffers}


def stored_arrays(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Array]:
    return {value: held.array for value, held in _holders(bound, parameters).items()}


class Routine:
    """`define` says what to compute from the network, at whichever size it is built.

    It must not hold on to whatever holds the routine, or dropping that would free no memory.
    `programs` is a cache that was in use before the routine was needed.
    """

    def __init__(
        self,
        bound: BoundNetwork,
        define: Callable[[BoundNetwork], Computation],
        parameters: Parameters,
        backend: Backend,
        programs: ProgramCache | None = None,
    ) -> None:
        self.bound = bound  # at the default sizes
        self._define, self._backend = define, backend
        self.programs = programs or ProgramCache(parameters)
        self.programs.copies = backend.copies if isinstance(backend, DeviceBackend) else None
        self._intake = bound.intake()

    def arrays(self, data: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The inputs that this routine takes from `data`."""
        return self._intake.arrays(data)

    def variant(self, arrays: Mapping[str, Array]) -> Variant:
        """The program for data of these shapes, compiled if need be."""
        key = self._intake.key(arrays)
        return self.programs.obtain(key, lambda: self.compile_for(key, arrays))

    def compile_for(self, key: Key, arrays: Mapping[str, Array]) -> Variant:
        return self.compile(key, self.bound.fitted(arrays))

    def measured(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw
    ) -> tuple[Variant, BoundNetwork]:
        """The variant for the sizes that these data give inside the network, and that network."""
        assert variant.bound
        while (bound := variant.bound).pending is not None:
            (answer,) = self._execute(variant, arrays, draw, ())
            key = (*variant.key, answer.tobytes())
            variant = self.programs.obtain(key, lambda: self.compile(key, bound.answered(answer)))  # noqa: B023
            assert variant.bound
        return variant, bound

    def run(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array] = ()
    ) -> list[Array]:
        """`extra` fills the feeds that `define` added."""
        return self._execute(self.measured(variant, arrays, draw)[0], arrays, draw, extra)

    def compile(self, key: Key, bound: BoundNetwork) -> Variant:
        own = self._define(bound) if bound.pending is None else Computation([], [bound.pending])
        empty = {i: np.empty(y.shape, y.dtype) for i, y in enumerate(own.results) if not y.size}
        own = replace(own, results=[y for y in own.results if y.size])
        work = _with_network(own, bound, self.programs.parameters)
        if is_random := bound.graph.key.node in Graph([], work.graph().outputs).nodes:
            work = replace(work, feeds=[*work.feeds, bound.graph.key])
        self.programs.parameters.ready_for(self.programs.copies)
        has_work = work.results or work.updates
        program = self._backend.compile(work) if has_work else NumpyProgram(work)
        has_more_feeds = own.feeds or is_random or bound.generated
        has_more = has_more_feeds or empty or work.updates or bound.preset
        is_plain = bound.is_plain and bound.pending is None and not has_more
        return Variant(program, key, bound, is_plain, is_random, bool(work.updates), empty)

    def _execute(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array]
    ) -> list[Array]:
        bound = variant.bound
        assert bound
        feeds = [arrays[port.name] for port in bound.ports if port.value.size]
        if bound.generated:
            feeds += bound.generate(draw.keys.seed, draw.step)
        feeds += extra
        if variant.is_random:
            feeds.append(draw.keys.at(draw.step, draw.repeat))
        results = self.programs.run(variant, feeds)
        for position, array in variant.empty_results.items():
            results.insert(position, array.copy())
        return results
