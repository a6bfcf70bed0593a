"""A plan bound to memory: one arena, and tables of addresses that native code walks."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.arena import Arena
from nnrt.backends.cpu.pool import shared_pool
from nnrt.backends.kernels import HostStep, Kernel, Launch, Repeat, Step
from nnrt.backends.memory import Buffer, View
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.graph.evaluation import run_node

_Turns = Mapping[object, int]  # the turn that each enclosing loop is in


class Entry(NamedTuple):
    """How to call a compiled kernel."""

    address: int
    units: int
    chunks: int


class Frame:
    """All that one call writes to. Concurrent calls each use their own."""

    def __init__(
        self,
        steps: Sequence[Step],
        arena: Arena,
        external: Mapping[Buffer, Array],
        entries: Mapping[Kernel, Entry],
        threads: int,
    ) -> None:
        block = aligned_zeros((arena.nbytes,), np.uint8)
        self._memory = {b: block[start : start + b.nbytes] for b, start in arena.offsets.items()}
        self._memory.update(external)
        self._addresses = {buffer: array.ctypes.data for buffer, array in self._memory.items()}
        self._tables: list[Array] = []
        self.actions: list[Callable[[], None]] = []
        for native, run in itertools.groupby(
            _unrolled(steps, {}), lambda x: isinstance(x[0], Launch)
        ):
            items = list(run)
            if native:
                self._add_native(
                    [(s, t) for s, t in items if isinstance(s, Launch)], entries, threads
                )
            else:
                self.actions += (
                    self._host_action(s, t) for s, t in items if isinstance(s, HostStep)
                )

    def array(self, view: View, turns: _Turns) -> Array:
        root, offset = _locate(view, turns)
        dtype = view.buffer.dtype
        strides = tuple(step * dtype.itemsize for step in view.strides)
        return np.ndarray(view.shape, dtype, self._memory[root], offset, strides)

    def _add_native(
        self,
        launches: Sequence[tuple[Launch, _Turns]],
        entries: Mapping[Kernel, Entry],
        threads: int,
    ) -> None:
        places = (_locate(view, turns) for launch, turns in launches for view in launch.views)
        pointers = np.array([self._addresses[root] + offset for root, offset in places], np.uint64)
        by_launch = {
            launch: entries[launch.kernel] for launch in {launch for launch, _ in launches}
        }
        rows, position = [], pointers.ctypes.data
        for launch, _ in launches:
            address, units, chunks = by_launch[launch]
            rows.append((address, position, units, chunks))
            position += pointers.itemsize * len(launch.views)
        table = np.array(rows, np.uint64)
        self._tables += [pointers, table]
        threads = min(threads, max(entry.chunks for entry in by_launch.values()))
        self.actions.append(
            functools.partial(shared_pool().run, table.ctypes.data, len(rows), threads)
        )

    def _host_action(self, step: HostStep, turns: _Turns) -> Callable[[], None]:
        inputs = [self.array(view, turns) for view in step.inputs]
        outputs = [self.array(view, turns) for view in step.outputs]

        def action() -> None:
            for output, result in zip(outputs, run_node(step.node, inputs), strict=True):
                output[...] = result

        return action


def _unrolled(steps: Sequence[Step], turns: _Turns) -> Iterator[tuple[Step, _Turns]]:
    """A loop's turns share their code and differ only in addresses."""
    for step in steps:
        if isinstance(step, Repeat):
            for turn in range(step.count):
                yield from _unrolled(step.steps, {**turns, step: turn})
        else:
            yield step, turns


def _locate(view: View, turns: _Turns) -> tuple[Buffer, int]:
    """The buffer that owns the view's memory, and the view's offset there in bytes."""
    buffer, offset = view.buffer, view.offset
    while alias := buffer.alias:
        buffer, offset = (
            alias.buffer,
            offset + alias.offset + alias.advance * turns.get(alias.loop, 0),
        )
    return buffer, offset * buffer.dtype.itemsize
