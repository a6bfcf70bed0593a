"""A script bound to memory, at the sizes of one call."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnrt.backends.cpu.executable import (
    ARENA,
    ARGUMENTS,
    NO_KERNEL,
    SCRATCH,
    HostLoop,
    HostRun,
    NativeRun,
    Run,
    Script,
    Window,
)
from nnrt.backends.cpu.pool import chunk_counts, shared_pool
from nnrt.backends.cpu.pool_layout import (
    FIRST_MOVE,
    GOES_ON,
    MOVES,
    POINTERS,
    STEP_WORDS,
    TURNS,
)
from nnrt.backends.cpu.target import SCRATCH_BYTES
from nnrt.base.arrays import Array, Shape, aligned_zeros
from nnrt.base.errors import ensure, located, require
from nnrt.base.limits import check_memory, fits_memory

if TYPE_CHECKING:
    from nnrt.graph.core import Operation

Action = Callable[[], None]
_LIGHT = 2**17  # bytes


class Layout(NamedTuple):
    """All about a script that follows from the sizes of a call."""

    words: Sequence[int]
    steps: Array  # as the pool takes them, but with offsets into the arguments
    sharers: Sequence[int]  # how many threads each step has work for
    offsets: Array  # of the arguments, each in its space
    feeds: Sequence[Shape]
    results: Sequence[Shape]
    operations: dict[int, "Operation"]  # those of host runs, by `id`, as far as they were needed
    is_light: bool  # whether copying the feeds and results costs less than binding them

    @classmethod
    def of(cls, script: Script, kernels: Array, threads: int, *sizes: int) -> "Layout":
        """`kernels` has their addresses, and then 0."""
        words = script.formulas.at(sizes)
        feeds, results = (
            [tuple([words[size] for size in x.shape]) for x in windows]
            for windows in (script.feeds, script.results)
        )
        given, made = (
            sum(map(nbytes, feeds, script.feeds)),
            sum(map(nbytes, results, script.results)),
        )
        check_memory(words[script.arena_bytes] + (made if sizes else 0))
        require(max(words) < 2**63, "the sizes of this call are too large to compute with")
        values = np.array(words, np.int64)
        numbers, first = script.steps.T[:2]
        units, cycles, setup = values[script.steps.T[2:]]
        chunks = chunk_counts(units, cycles, setup, threads)
        jumps = np.where(numbers == NO_KERNEL, units, chunks)
        steps = np.array([kernels[numbers], 8 * first, units, jumps]).T
        offsets, is_light = values[script.arguments[:, 1]], given + made <= _LIGHT
        return cls(words, steps, chunks.tolist(), offsets, feeds, results, {}, is_light)


_UNBOUND = Layout([], np.empty(0), [], np.empty(0), [], [], {}, False)


def nbytes(shape: Shape, window: Window) -> int:
    return math.prod(shape) * np.dtype(window.dtype).itemsize


class Spaces:
    """The array behind each space, with all that one call writes to."""

    def __init__(self, count: int) -> None:
        self.arrays: dict[int, Array] = {}
        self.addresses = np.zeros(count, np.int64)

    def attach(self, space: int, array: Array) -> None:
        self.arrays[space], self.addresses[space] = array, array.ctypes.data

    def for_one_call(self) -> "Spaces":
        own = Spaces(0)
        own.arrays, own.addresses = dict(self.arrays), self.addresses.copy()
        own.attach(SCRATCH, aligned_zeros((SCRATCH_BYTES,), np.uint8))
        return own

    def reserve(self, size: int) -> None:
        """The arena grows by doubling, so that rising sizes seldom need a new one."""
        room = self.arrays[ARENA].size if ARENA in self.arrays else -1
        if size > room:
            self.renew_arena(2 * room if size < 2 * room and fits_memory(2 * room) else size)

    def renew_arena(self, size: int) -> None:
        self.arrays.pop(ARENA, None)
        self.attach(ARENA, aligned_zeros((size,), np.uint8))


class Frame:
    """Concurrent calls each use their own."""

    def __init__(self, script: Script, spaces: Spaces, threads: int) -> None:
        self._script, self._spaces, self._threads = script, spaces, threads
        self._steps = np.zeros((len(script.steps), STEP_WORDS), np.int64)
        self._first_step, self._scratch = self._steps.ctypes.data, int(spaces.addresses[SCRATCH])
        self._arguments = np.zeros(len(script.arguments), np.int64)
        self._homes = script.arguments[:, 0].copy()
        spaces.attach(ARGUMENTS, self._arguments)
        self.actions: Sequence[Action] = []
        self._layout = _UNBOUND
        self._kept: Layout | None = None
        self._feeds: Sequence[Array] = []
        self._results: Sequence[Array] = []

    def space_of(self, window: Window) -> int:
        return self._homes.item(window.argument)  # type: ignore[no-any-return]

    def bind(self, layout: Layout) -> None:
        """Make the `actions`, for the arrays that the spaces have now."""
        spaces, self._layout = self._spaces, layout
        spaces.reserve(layout.words[self._script.arena_bytes])
        self._steps[...] = layout.steps
        self._steps[:, POINTERS] += spaces.addresses[ARGUMENTS]
        np.add(spaces.addresses[self._homes], layout.offsets, self._arguments)
        self.actions = list(map(self._action, self._script.runs))

    def keep(self, layout: Layout) -> None:
        """Bind it with feeds and results of its own, so that later calls need only copy those."""
        script = self._script
        if script.symbols:  # or else they are in the arena
            windows, shapes = [*script.feeds, *script.results], [*layout.feeds, *layout.results]
            for window, shape in zip(windows, shapes, strict=True):
                self._spaces.attach(self.space_of(window), np.empty(shape, window.dtype))
        self.bind(layout)
        self._feeds = list(map(self._array, script.feeds))
        self._results = list(map(self._array, script.results))
        self._kept = layout

    def fill(self, feeds: Sequence[Array]) -> None:
        for place, feed in zip(self._feeds, feeds, strict=True):
            place[...] = feed

    def run(self, layout: Layout, feeds: Sequence[Array]) -> list[Array]:
        if layout is not self._kept:
            if not (layout.is_light and layout is self._layout):
                return self._run_in_place(layout, feeds)
            self.keep(layout)
        self.fill(feeds)
        for action in self.actions:
            action()
        return [result.copy() for result in self._results]

    def _run_in_place(self, layout: Layout, feeds: Sequence[Array]) -> list[Array]:
        """Kernels read the caller's arrays and write the new ones, so neither is copied."""
        script, spaces, results = self._script, self._spaces, []
        self._kept, self._feeds, self._results = None, [], []
        try:
            for window, shape, feed in zip(script.feeds, layout.feeds, feeds, strict=True):
                array = feed if _suits(feed, window) else np.require(feed, window.dtype, ["C", "A"])
                ensure(array.shape == shape)  # native code trusts this
                spaces.attach(self.space_of(window), array)
            for window, shape in zip(script.results, layout.results, strict=True):
                results.append(np.empty(shape, window.dtype))
                spaces.attach(self.space_of(window), results[-1])
            self.bind(layout)
            for action in self.actions:
                action()
        finally:  # an idle frame holds nothing of the caller's
            self.actions = []
            for window in (*script.feeds, *script.results):
                spaces.arrays.pop(self.space_of(window), None)
        return results

    def _action(self, run: Run) -> Action:
        if isinstance(run, HostLoop):
            return functools.partial(self._loop, run)
        if isinstance(run, HostRun):
            return self._host_action(run)
        return self._native_action(run)

    def _native_action(self, run: NativeRun) -> Action:
        threads = min(self._threads, max(1, *self._layout.sharers[run.start : run.stop]))
        first = self._first_step + 8 * STEP_WORDS * run.start
        return functools.partial(
            shared_pool().run, first, run.stop - run.start, threads, self._scratch
        )

    def _host_action(self, run: HostRun) -> Action:
        inputs, outputs = list(map(self._array, run.inputs)), list(map(self._array, run.outputs))
        return functools.partial(_run_on_host, self._operation(run), run.origin, inputs, outputs)

    def _operation(self, run: HostRun) -> "Operation":
        symbols, layout = self._script.symbols, self._layout
        if run.has_symbols and id(run) not in layout.operations:
            from nnrt.graph.substitution import at_sizes

            layout.operations[id(run)] = at_sizes(
                run.op, dict(zip(symbols, layout.words, strict=False))
            )
        return layout.operations.get(id(run), run.op)

    def _array(self, window: Window) -> Array:
        argument, shape, strides, dtype = window
        words, spaces, space = self._layout.words, self._spaces, self.space_of(window)
        if 0 in (shape := [words[size] for size in shape]):
            return np.empty(shape, dtype)
        offset = self._arguments[argument] - spaces.addresses[space]
        return np.ndarray(shape, dtype, spaces.arrays[space], offset, [words[n] for n in strides])

    def _loop(self, loop: HostLoop) -> None:
        arguments, control = self._arguments, self._arguments[loop.control :]
        addresses, advances = control[FIRST_MOVE:][: 2 * control[MOVES]].reshape(-1, 2).T
        moving = (addresses - self._spaces.addresses[ARGUMENTS]) // 8
        start = arguments[moving]
        try:
            for _ in range(control[TURNS]):
                if control[GOES_ON] and not ctypes.c_bool.from_address(int(control[GOES_ON])):
                    break
                for run in loop.runs:
                    self._action(run)()
                arguments[moving] += advances
        finally:
            arguments[moving] = start


def _suits(feed: object, window: Window) -> bool:
    """`np.require` takes a microsecond or two to find that out."""
    return (
        type(feed) is np.ndarray
        and feed.dtype == window.dtype
        and feed.flags.c_contiguous
        and feed.flags.aligned
    )


def _run_on_host(
    op: "Operation", origin: str, inputs: Sequence[Array], outputs: Sequence[Array]
) -> None:
    with located(origin), np.errstate(all="ignore"):
        results = op.run(inputs)
    for output, result in zip(outputs, results, strict=True):
        output[...] = result
