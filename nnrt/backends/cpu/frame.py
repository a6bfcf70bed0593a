"""A script bound to memory: one arena, and tables of addresses that native code walks."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from nnrt.backends.cpu.executable import HostRun, NativeRun, Script, Window
from nnrt.backends.cpu.pool import shared_pool
from nnrt.backends.cpu.target import SCRATCH_BYTES
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.errors import located


class Workspace:
    """All that one call writes to. Concurrent calls each use their own.

    `entries` has a row for each kernel: its address, its units of work, and their chunks.
    """

    def __init__(
        self, arena_bytes: int, shared: Mapping[int, Array], entries: Array, threads: int
    ) -> None:
        self._entries, self._threads = entries, threads
        self._spaces: dict[int, Array] = {}
        self._addresses: dict[int, int] = {}
        for space, array in {0: aligned_zeros((arena_bytes,), np.uint8), **shared}.items():
            self.attach(space, array)
        self._scratch = aligned_zeros((SCRATCH_BYTES,), np.uint8)
        self._tables: list[Array] = []  # kept alive for native code

    def attach(self, space: int, array: Array) -> None:
        """For the actions that are made from now on."""
        self._spaces[space], self._addresses[space] = array, array.ctypes.data

    def array(self, window: Window) -> Array:
        space, offset, shape, strides, dtype = window
        return np.ndarray(shape, dtype, self._spaces[space], offset, strides)

    def action(self, run: NativeRun | HostRun) -> Callable[[], None]:
        return self._native_action(run) if isinstance(run, NativeRun) else self._host_action(run)

    def _native_action(self, run: NativeRun) -> Callable[[], None]:
        pointers = (
            np.array([self._addresses[space] for space in run.spaces], np.int64) + run.offsets
        )
        firsts = pointers.ctypes.data + pointers.itemsize * np.cumsum([0, *run.counts[:-1]])
        addresses, units, chunks = self._entries[list(run.kernels)].T
        table = np.stack([addresses, firsts, units, chunks], axis=1)
        self._tables += [pointers, table]
        threads, scratch = min(self._threads, int(chunks.max())), self._scratch.ctypes.data
        return functools.partial(shared_pool().run, table.ctypes.data, len(table), threads, scratch)

    def _host_action(self, run: HostRun) -> Callable[[], None]:
        inputs, outputs = list(map(self.array, run.inputs)), list(map(self.array, run.outputs))

        def action() -> None:
            with located(run.origin), np.errstate(all="ignore"):
                results = run.op.run(inputs)
            for output, result in zip(outputs, results, strict=True):
                output[...] = result

        return action


class Frame:
    """Fill `feeds`, call the `actions`, and read `results`."""

    def __init__(self, script: Script, workspace: Workspace) -> None:
        self.workspace = workspace
        self.feeds = list(map(workspace.array, script.feeds))
        self.actions = list(map(workspace.action, script.runs))
        self.results = list(map(workspace.array, script.results))
