"""Compiling a trace, and running the program for later traces with the same key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import aligned_zeros
from nnrt.base.collector import collector_paused
from nnrt.base.stored import Stored
from nnrt.base.whole_numbers import NeedsFloatsError, OutdatedError
from nnrt.compiler.program import Backend, Computation, DeviceBackend, StoredArrays
from nnrt.graph.core import FLOAT32, Value, placeholder
from nnrt.graph.views import pick, reshape
from nnrt.nnabla.engine.terms import Memory, Place, Term
from nnrt.nnabla.engine.traces import Trace

_MOST_REFRESHES = 2  # in a row. Weights that change more often are not worth packing


class Binding(NamedTuple):
    """The memory that a program works on in place, for each leaf and each new value of state."""

    read: Sequence[Memory | None]
    written: Sequence[tuple[int, Memory]]  # each with its position among the wanted terms

    @classmethod
    def of(cls, trace: Trace, changed: Sequence[Memory]) -> "Binding":
        homes = (term.home for term in trace.leaves)
        positions = {term: n for n, term in enumerate(trace.wanted)}
        written = [
            (positions[x.value], x)
            for x in changed
            if x.value in positions and x.value.dtype == FLOAT32 and x.can_be_pinned
        ]
        return cls([x if x and x.can_be_pinned else None for x in homes], written)

    def key(self) -> tuple[object, ...]:
        read = (x and x.pinned() for x in self.read)
        return (*read, *((n, x.pinned()) for n, x in self.written))


class TraceProgram:
    """Beside the wanted terms, it computes those that later work has been seen to ask for."""

    def __init__(
        self, trace: Trace, binding: Binding, keeps: set[Place], backend: Backend, packs: bool
    ) -> None:
        self.keeps, self.refreshes = sorted(keeps), 0
        self._device = backend.copies if isinstance(backend, DeviceBackend) else None
        in_place = {n for n, _ in binding.written}
        self._returned = [n for n in range(len(trace.wanted)) if n not in in_place]
        self._prepare_memory(binding)
        with collector_paused():
            computation = self._computation(trace, binding, packs)
            self._program = backend.compile(computation)
        self._packs = not computation.updates
        self._versions = [x.version for x in binding.read if x]
        if self._packs:  # it may share packed weights with a program that has not run for a while
            self._program.refresh()

    @property
    def packs_in_vain(self) -> bool:
        return self.refreshes > _MOST_REFRESHES

    def refresh(self, binding: Binding) -> bool:
        """Take notice of changes in the memory that it reads. Returns whether it still suits it."""
        self._prepare_memory(binding)
        if not self._packs:
            return True
        versions, old = [x.version for x in binding.read if x], self._versions
        self._versions, self.refreshes = versions, (self.refreshes + 1) * (versions != old)
        try:
            if self.refreshes:
                self._program.refresh()
        except OutdatedError:
            return False
        return True

    def run(self, trace: Trace, binding: Binding) -> None:
        feeds = [x.on_host() for x, at in zip(trace.leaves, binding.read, strict=True) if not at]
        feeds += [np.array(trace.scalars, np.float32)] * bool(trace.scalars)
        if self._packs:
            try:
                results = self._program.run(feeds)
            except NeedsFloatsError:
                trace.run_on_numpy()
                return
            steps = trace.detach(self.keeps)
        else:
            steps = trace.detach(self.keeps)  # so that only values with other users are copied
            for _, memory in binding.written:
                memory.before_change()
            results = self._program.run(feeds)
        for n, result in zip(self._returned, results, strict=False):
            trace.wanted[n].array = result
        for (_, number), link, result in zip(
            self.keeps, steps, results[len(self._returned) :], strict=True
        ):
            if step := link():
                step.kept[number] = result
        for n, memory in binding.written:
            memory.value, memory.is_newer = None, not self._device
            if trace.wanted[n].array is None:
                memory.house(trace.wanted[n])

    def _prepare_memory(self, binding: Binding) -> None:
        """Bring the copies that the program works on up to date."""
        device, is_behind = self._device, False
        for memory in (*filter(None, binding.read), *(x for _, x in binding.written)):
            if memory.device is not device:
                memory.on_host()
                memory.device, memory.is_newer = device, True
            if device and memory.is_newer:
                is_behind, memory.is_newer = True, False
        if device and is_behind:
            device.write_back()
            device.invalidate()

    def _computation(self, trace: Trace, binding: Binding, packs: bool) -> Computation:
        held: dict[Memory, Value] = {}

        def resident(memory: Memory) -> Value:
            return held.setdefault(memory, placeholder(memory.shape))

        feeds, leaves = [], dict[Term, Value]()
        for term, memory in zip(trace.leaves, binding.read, strict=True):
            if not memory:
                feeds.append(placeholder(term.shape, term.dtype))
            leaves[term] = reshape(resident(memory), term.shape) if memory else feeds[-1]
        feeds += [placeholder((len(trace.scalars),))] * bool(trace.scalars)
        scalars = (pick(feeds[-1], n) for n in range(len(trace.scalars)))
        built: list[dict[Value, Value]] = []

        def value_at(place: Place) -> Value:
            return built[place[0]][trace.steps[place[0]].template.values[place[1]]]

        for step in trace.steps:
            inputs = [value_at(trace.place(x)) if x.step else leaves[x] for x in step.inputs]
            built.append(step.template.inlined([*inputs, *(next(scalars) for _ in step.scalars)]))
        wanted = [value_at(trace.place(term)) for term in trace.wanted]
        results = [*(wanted[n] for n in self._returned), *map(value_at, self.keeps)]
        updates = {resident(x): reshape(wanted[n], x.shape) for n, x in binding.written}
        stored = {value: memory.pinned() for memory, value in held.items()}
        if not (updates or packs):  # a program that updates anything reads all weights in place
            stored[runs := placeholder(())] = Stored(aligned_zeros(()))
            updates[runs] = runs + 1
        return Computation(feeds, results, StoredArrays(stored), updates, is_inference=not updates)
