"""A plan bound to memory: one arena, and tables of addresses that native code walks."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.addressing import Turns, locate
from nnrt.backends.arena import Arena
from nnrt.backends.cpu.pool import shared_pool
from nnrt.backends.cpu.target import SCRATCH_BYTES
from nnrt.backends.kernels import HostStep, Kernel, Launch
from nnrt.backends.memory import Buffer, View
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.graph.evaluation import run_node


class Entry(NamedTuple):
    """How to call a compiled kernel."""

    address: int
    units: int
    chunks: int


class Frame:
    """All that one call writes to. Concurrent calls each use their own."""

    def __init__(
        self,
        arena: Arena,
        external: Mapping[Buffer, Array],
        entries: Mapping[Kernel, Entry],
        threads: int,
    ) -> None:
        self._entries, self._threads = entries, threads
        block = aligned_zeros((arena.nbytes,), np.uint8)
        self._memory = {b: block[start : start + b.nbytes] for b, start in arena.offsets.items()}
        self._memory.update(external)
        self._addresses = {buffer: array.ctypes.data for buffer, array in self._memory.items()}
        self._scratch = aligned_zeros((SCRATCH_BYTES,), np.uint8)
        self._tables: list[Array] = []  # kept alive for native code

    def array(self, view: View, turns: Turns) -> Array:
        root, offset = locate(view, turns)
        dtype = view.buffer.dtype
        strides = tuple(step * dtype.itemsize for step in view.strides)
        return np.ndarray(view.shape, dtype, self._memory[root], offset, strides)

    def actions(self, steps: Iterable[tuple[Launch | HostStep, Turns]]) -> list[Callable[[], None]]:
        """One call for each run of native steps, and one for each step in NumPy."""
        actions = []
        for _, run in itertools.groupby(steps, lambda item: type(item[0])):
            items = list(run)
            if launches := [(step, turns) for step, turns in items if isinstance(step, Launch)]:
                actions.append(self._native_action(launches))
            actions += (self._host_action(s, t) for s, t in items if isinstance(s, HostStep))
        return actions

    def _native_action(self, launches: Sequence[tuple[Launch, Turns]]) -> Callable[[], None]:
        places = (locate(view, turns) for launch, turns in launches for view in launch.views)
        pointers = np.array([self._addresses[root] + offset for root, offset in places], np.uint64)
        entries = {launch: self._entries[launch.kernel] for launch in dict(launches)}
        rows, position = [], pointers.ctypes.data
        for launch, _ in launches:
            address, units, chunks = entries[launch]
            rows.append((address, position, units, chunks))
            position += pointers.itemsize * len(launch.views)
        table = np.array(rows, np.uint64)
        self._tables += [pointers, table]
        threads = min(self._threads, max(entry.chunks for entry in entries.values()))
        scratch = self._scratch.ctypes.data
        return functools.partial(shared_pool().run, table.ctypes.data, len(rows), threads, scratch)

    def _host_action(self, step: HostStep, turns: Turns) -> Callable[[], None]:
        inputs = [self.array(view, turns) for view in step.inputs]
        outputs = [self.array(view, turns) for view in step.outputs]

        def action() -> None:
            for output, result in zip(outputs, run_node(step.node, inputs), strict=True):
                output[...] = result

        return action
