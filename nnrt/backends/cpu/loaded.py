"""Running an `Executable`, with no graph and no LLVM, so that a warm start imports neither."""

import functools
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from nnrt.backends.cpu.executable import ARENA, Derivation, Executable
from nnrt.backends.cpu.frame import Frame, Layout, Spaces, nbytes
from nnrt.backends.cpu.library import Library
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import CACHE_LINE, Array, aligned_zeros, round_up
from nnrt.base.errors import ensure
from nnrt.base.stored import Stored
from nnrt.base.whole_numbers import NeedsFloatsError, OutdatedError

# By digest and sources, so that a network's programs share them.
SharedWeights = WeakValueDictionary[tuple[object, ...], Array]
_KEPT_WORDS = 2**18  # in all of a program's layouts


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
        self.executable, self._threads = executable, threads
        self._identities = [*(x.identity for x in stored), *executable.settings]
        self._stored = stored = [
            *stored,
            *(Stored(np.frombuffer(x, "u1")) for x in executable.settings),
        ]
        self._library = library = Library(executable.code.objects, target)
        self._kernels = np.array([*map(library.address, executable.code.names), 0], np.int64)
        self._spaces = spaces = Spaces(executable.spaces)
        for space, content in executable.constants:
            spaces.attach(space, array := aligned_zeros((len(content),), np.uint8))
            array.data[:] = content
        self._weights = self._derived_weights(shared)  # which keeps them in `shared`
        for space, size, number in executable.stored:  # once packing has given its arena back
            spaces.attach(space, array := stored[number].array)
            ensure(array.flags.c_contiguous and array.nbytes == size)  # native code trusts these
        script = executable.script
        layout = functools.partial(Layout.of, script, self._kernels, threads)
        each = 256 + len(script.arguments) + 4 * (len(script.steps) + len(script.formulas.steps))
        self.layout = functools.lru_cache(1 + _KEPT_WORDS // each)(layout)
        self._idle = [self.new_frame()]

    def new_frame(self) -> Frame:
        script = self.executable.script
        frame = Frame(script, self._spaces.for_one_call(), self._threads)
        if not script.symbols:
            frame.keep(self.layout())
        return frame

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            results = frame.run(self.layout(*sizes), feeds)
        finally:
            self._idle.append(frame)
        if self.executable.has_alarm and np.isnan(results.pop()):
            raise NeedsFloatsError
        return results

    def refresh(self) -> None:
        if not self.executable.suits(self._stored):
            raise OutdatedError
        self._derive(self.executable.derivations)

    def _derived_weights(self, shared: SharedWeights) -> dict[tuple[object, ...], Array]:
        jobs = self.executable.derivations
        keys = [(job.digest, *(self._identities[i] for i, _ in job.sources)) for job in jobs]
        weights = {key: found for key in keys if (found := shared.get(key)) is not None}
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in weights}
        # One block, so that the system can back it with large pages.
        sizes = [sum(_room(size) for _, size in job.targets) for job in missing.values()]
        weights.update(zip(missing, _cut(aligned_zeros((sum(sizes),), "u1"), sizes), strict=True))
        for key, job in zip(keys, jobs, strict=True):
            parts = _cut(weights[key], [size for _, size in job.targets])
            for (space, _), part in zip(job.targets, parts, strict=True):
                self._spaces.attach(space, part)
        self._derive(list(missing.values()))
        shared.update(weights)
        return weights

    def _derive(self, jobs: Sequence[Derivation]) -> None:
        """The largest go first, and their arena is given back before most results take memory."""
        room, spaces = 0, self._spaces.for_one_call()
        for job in sorted(jobs, key=lambda job: -sum(_needs(job))):
            size = sum(map(_room, needs := _needs(job)))
            if size > room or size * 3 < room > 2**22:
                spaces.renew_arena(room := size)
            _, *places = _cut(spaces.arrays[ARENA], needs)
            frame = Frame(job.script, spaces, self._threads)
            for feed, place, (number, shape) in zip(
                job.script.feeds, places, job.sources, strict=True
            ):
                source = self._stored[number]
                if source.is_resident:
                    array = source.array
                else:
                    source.copy_to(array := place.view(feed.dtype).reshape(shape))
                ensure(array.flags.c_contiguous and array.nbytes == place.size)
                spaces.attach(frame.space_of(feed), array)
            frame.bind(Layout.of(job.script, self._kernels, self._threads))
            for action in frame.actions:
                action()
            for feed in job.script.feeds:  # which may hold on to an arena
                del spaces.arrays[frame.space_of(feed)]


def _needs(job: Derivation) -> list[int]:
    """The bytes of a job's temporaries, then of each source, in case it is still in its file."""
    script, shapes = job.script, (shape for _, shape in job.sources)
    return [script.formulas.constants[script.arena_bytes], *map(nbytes, shapes, script.feeds)]


def _room(size: int) -> int:
    return round_up(size, CACHE_LINE)


def _cut(block: Array, sizes: Sequence[int]) -> list[Array]:
    starts = np.cumsum([0, *map(_room, sizes)])
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]
