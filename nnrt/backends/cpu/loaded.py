"""Running an `Executable`, with no graph and no LLVM, so that a warm start imports neither."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from weakref import WeakValueDictionary

import numpy as np

from nnrt.backends.cpu.executable import (
    Derivation,
    Executable,
    HostRun,
    NativeRun,
    Script,
    Window,
    kernel_name,
)
from nnrt.backends.cpu.library import Library
from nnrt.backends.cpu.pool import chunk_count, shared_pool
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.base.arrays import CACHE_LINE, Array, aligned_zeros, round_up
from nnrt.base.errors import located
from nnrt.base.stored import Stored

# By digest and sources, so that programs for different batch sizes share them.
SharedWeights = WeakValueDictionary[tuple[object, ...], Array]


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
        starts = np.array([self._addresses[space] for space in run.spaces], np.int64)
        pointers = starts + run.offsets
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


class LoadedProgram:
    def __init__(
        self,
        executable: Executable,
        stored: Sequence[Stored],
        target: Target,
        threads: int,
        shared: SharedWeights,
        key: str,
    ) -> None:
        self.key = key  # of the executable in the cache
        self.executable, self._stored, self._threads = executable, stored, threads
        self._library = library = Library(executable.code.objects, target)
        self._entries = np.array(
            [
                (library.address(kernel_name(number)), work.units, chunk_count(*work, threads))
                for number, work in enumerate(executable.code.work)
            ],
            np.int64,
        )
        self._spaces: dict[int, Array] = {}
        for space, content in executable.constants:
            self._spaces[space] = aligned_zeros((len(content),), np.uint8)
            self._spaces[space].data[:] = content
        for space, size, number in executable.stored:
            self._spaces[space] = array = stored[number].array
            assert array.flags.c_contiguous and array.nbytes == size  # native code trusts these
        self._weights = self._derived_weights(shared)  # which keeps them in `shared`
        self._idle = [self.bind()]

    def bind(self) -> Frame:
        return Frame(self.executable.script, self._workspace(self.executable.script.arena_bytes))

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.bind()
        try:
            for place, feed in zip(frame.feeds, feeds, strict=True):
                place[...] = feed
            for action in frame.actions:
                action()
            return [result.copy() for result in frame.results]
        finally:
            self._idle.append(frame)

    def refresh(self) -> None:
        self._derive(self.executable.derivations)

    def _workspace(self, arena_bytes: int) -> Workspace:
        return Workspace(arena_bytes, self._spaces, self._entries, self._threads)

    def _derived_weights(self, shared: SharedWeights) -> dict[tuple[object, ...], Array]:
        jobs = self.executable.derivations
        keys = [(job.digest, *(self._stored[i].identity for i in job.sources)) for job in jobs]
        weights = {key: found for key in keys if (found := shared.get(key)) is not None}
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in weights}
        # One block, so that the system can back it with large pages.
        sizes = [sum(_room(size) for _, size in job.targets) for job in missing.values()]
        weights.update(zip(missing, _cut(aligned_zeros((sum(sizes),), "u1"), sizes), strict=True))
        for key, job in zip(keys, jobs, strict=True):
            parts = _cut(weights[key], [size for _, size in job.targets])
            self._spaces.update(zip((space for space, _ in job.targets), parts, strict=True))
        self._derive(list(missing.values()))
        shared.update(weights)
        return weights

    def _derive(self, jobs: Sequence[Derivation]) -> None:
        """The largest go first, and their arena is given back before most results take memory."""
        room = 0
        for job in sorted(jobs, key=lambda job: -sum(_needs(job))):
            size = sum(map(_room, _needs(job)))
            if size > room or size * 3 < room > 2**22:
                room = size
                workspace = self._workspace(room)
                arena = workspace.array(Window(0, 0, [room], [1], "u1"))
            _, *places = _cut(arena, _needs(job))
            for feed, place, number in zip(job.script.feeds, places, job.sources, strict=True):
                source = self._stored[number]
                if source.is_resident:
                    array = source.array
                else:
                    source.copy_to(array := place.view(feed.dtype).reshape(feed.shape))
                assert array.flags.c_contiguous and array.nbytes == _size(feed)
                workspace.attach(feed.space, array)
            for action in Frame(job.script, workspace).actions:
                action()


def _needs(job: Derivation) -> list[int]:
    """The bytes of a job's temporaries, then of each source, in case it is still in its file."""
    return [job.script.arena_bytes, *map(_size, job.script.feeds)]


def _size(window: Window) -> int:
    return math.prod(window.shape) * np.dtype(window.dtype).itemsize


def _room(size: int) -> int:
    return round_up(size, CACHE_LINE)


def _cut(block: Array, sizes: Sequence[int]) -> list[Array]:
    starts = np.cumsum([0, *map(_room, sizes)])
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]
