"""From a plan's steps to a `Script`."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnrt.backends.cpu.executable import (
    ARENA,
    ARGUMENTS,
    NO_KERNEL,
    NOWHERE,
    HostLoop,
    HostRun,
    NativeRun,
    Run,
    Script,
    Window,
    Work,
)
from nnrt.backends.cpu.loosening import is_plain_map, loosened
from nnrt.backends.cpu.pipeline import Plan
from nnrt.backends.cpu.pool_layout import MOVES
from nnrt.compiler.addressing import Turns, advances, in_root, unrolled
from nnrt.compiler.kernels import (
    Apply,
    HostStep,
    Kernel,
    Launch,
    MapKernel,
    Repeat,
    Step,
    leaf_steps,
)
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.symbols import in_words
from nnrt.graph.sizes import substituted
from nnrt.graph.substitution import sizes_in


class ScriptWriter:
    """`number` numbers a kernel, and `space` a buffer that is not in the arena."""

    def __init__(
        self,
        plan: Plan,
        number: Callable[[Kernel], int],
        space: Callable[[Buffer], int],
        apart: bool,
        is_seldom: bool,
    ) -> None:
        """With `apart`, each turn of each step is a run of its own, which can be timed.

        A script that `is_seldom` run takes general kernels, which are fewer to compile.
        """
        self._is_seldom = is_seldom
        self._plan, self._number, self._space, self._writer = plan, number, space, plan.formulas
        self._arguments: list[tuple[int, int]] = []
        self._advancing: list[tuple[int, View]] = []  # the arguments that loops move
        # Each step's kernel and first argument, and what the kernel's symbols stand for.
        self._steps: list[tuple[int, int, Mapping[str, int] | Work]] = []
        self._general: dict[Kernel, tuple[int, Mapping[str, int]]] = {}
        self._feeds, self._results = (
            [self._window(x, {}) for x in views] for views in (plan.feeds, plan.results)
        )
        if apart:
            self._runs = [
                run
                for step, turns in unrolled(plan.steps, {})
                for run in self._runs_of([step], turns)
            ]
        else:
            self._runs = self._runs_of(plan.steps, {})

    def script(self, work: Sequence[Work]) -> Script:
        """`work` has that of each kernel, in the kernel's own symbols."""
        writer, rows, known = self._writer, [], dict[tuple[int, int], list[int]]()
        for number, first, sizes in self._steps:
            if (key := (number, id(sizes))) not in known:
                own = sizes if isinstance(sizes, Work) else substituted(work[number], sizes)
                known[key] = list(map(writer.word, own))
            rows.append([number, first, *known[key]])
        arena = self._plan.arena.nbytes
        return Script(
            self._plan.symbols,
            arena_bytes=arena if self._plan.symbols else writer.word(arena),
            formulas=writer.formulas(),
            steps=np.array(rows, np.int64).reshape(-1, 2 + len(Work._fields)),
            arguments=np.array(self._arguments, np.int64).reshape(-1, 2),
            feeds=self._feeds,
            results=self._results,
            runs=self._runs,
        )

    def _runs_of(self, steps: Sequence[Step], turns: Turns) -> list[Run]:
        """One for each stretch of native steps, and one for each other step."""
        runs: list[Run] = []
        for is_native, stretch in itertools.groupby(steps, _is_native):
            start = len(self._steps)
            for step in stretch:
                if isinstance(step, Repeat):
                    runs += self._add_loop(step, is_native)
                elif isinstance(step, Launch):
                    self._add_launch(step, turns)
                else:
                    inputs, outputs = (
                        [self._window(x, turns) for x in views]
                        for views in (step.inputs, step.outputs)
                    )
                    op, origin = step.node.op, str(step.node.origin or "")
                    runs.append(HostRun(op, origin, inputs, outputs, bool(sizes_in(op))))
            if is_native:
                runs.append(NativeRun(start, len(self._steps)))
        return runs

    def _add_launch(self, launch: Launch, turns: Turns) -> None:
        if not (found := self._general.get(kernel := launch.kernel)):
            general, sizes = self._in_words(kernel)
            found = self._general[kernel] = self._number(general), sizes
        self._steps.append((found[0], len(self._arguments), found[1]))
        for view in launch.views:
            self._add_address(view, turns)
        self._add_numbers(*(size for _, size in sorted(found[1].items())))

    def _in_words(self, kernel: Kernel) -> tuple[Kernel, Mapping[str, int]]:
        is_free = bool(self._plan.symbols)
        if isinstance(kernel, MapKernel) and is_plain_map(kernel):
            only_fills = not kernel.body.loads() and not any(
                isinstance(x, Apply) for x in kernel.body.terms
            )
            if self._is_seldom or (is_free and only_fills):
                return loosened(kernel)
        return in_words(kernel, sizes_in(kernel)) if is_free else (kernel, {})

    def _add_loop(self, loop: Repeat, is_native: bool) -> list[Run]:
        begin, first = len(self._steps), len(self._advancing)
        self._steps += [(NO_KERNEL, 0, {})] * is_native  # to be filled in
        runs = self._runs_of(loop.steps, {})
        moves = [
            (at, step * view.buffer.dtype.itemsize)
            for at, view in self._advancing[first:]
            if (step := advances(view)[loop]) != 0
        ]
        control = len(self._arguments)
        self._add_numbers(0, loop.count)
        self._add_address(loop.goes_on, {}) if loop.goes_on else self._add_numbers(0)
        assert len(self._arguments) == control + MOVES
        self._add_numbers(len(moves))
        for argument, advance in moves:
            self._arguments.append((ARGUMENTS, self._writer.word(8 * argument)))
            self._add_numbers(advance)
        if not is_native:
            return [HostLoop(control, runs)]
        distance = len(self._steps) - begin
        self._steps[begin] = (NO_KERNEL, control, Work(distance, 0))
        self._steps.append((NO_KERNEL, control, Work(-distance, 0)))
        return []

    def _add_numbers(self, *sizes: int) -> None:
        self._arguments += ((NOWHERE, self._writer.word(size)) for size in sizes)

    def _add_address(self, view: View, turns: Turns) -> None:
        if any(alias.loop for alias in view.buffer.aliases):
            self._advancing.append((len(self._arguments), view))
        writer, view = self._writer, in_root(view, turns)
        offset = writer.word(view.offset * view.buffer.dtype.itemsize)
        if (start := self._plan.arena.offsets.get(view.buffer)) is None:
            self._arguments.append((self._space(view.buffer), offset))
        else:
            start = start if self._plan.symbols else writer.word(start)
            self._arguments.append((ARENA, writer.combine(operator.add, [start, offset])))

    def _window(self, view: View, turns: Turns) -> Window:
        self._add_address(view, turns)
        word, dtype = self._writer.word, view.buffer.dtype
        shape, strides = (
            list(map(word, view.shape)),
            [word(n * dtype.itemsize) for n in view.strides],
        )
        return Window(len(self._arguments) - 1, shape, strides, dtype.str)


def _is_native(step: Step) -> bool:
    return not any(isinstance(each, HostStep) for each in leaf_steps([step]))
