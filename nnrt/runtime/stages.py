"""A computation in stages. Each but the last ends where data decide a size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnrt.base.collector import collector_paused
from nnrt.base.errors import NnrtError
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.compiler.passes.recompute import FREE
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.program import Computation, Program
from nnrt.compiler.symbols import Symbol, generalized, own_names
from nnrt.factory.measuring import Measure
from nnrt.graph.core import Graph, Value, placeholder
from nnrt.graph.loop import inline
from nnrt.graph.sizes import Condition, NumberNeededError, pinned_by
from nnrt.runtime.interface import Sizes
from nnrt.runtime.parameters import Compiled, Reader


class Part(NamedTuple):
    """The values of a call are numbered: its feeds, and then those that stages pass on."""

    computation: Computation
    reads: Sequence[int]
    passes: Sequence[int]  # its results after the measure, if it has one
    measured: Sequence[str]  # the symbols that its first result gives their values


def cut(work: Computation, measures: Sequence[Measure], shares: bool) -> list[Part]:
    """If it `shares`, no stage computes again what an earlier one has. The last does `work`."""
    if not measures:
        return [Part(work, range(len(work.feeds)), (), ())]
    whole = work.graph()
    whole = Graph(whole.inputs, [*(measure.value for measure in measures), *whole.outputs])
    whole = simplify(whole) if shares else whole
    ends: list[Sequence[Value]] = [
        *([y] for y in whole.outputs[: len(measures)]),
        whole.outputs[len(measures) :],
    ]
    # Views cost nothing, and what follows from the weights alone is derived once in any case.
    varying = set(work.feeds)
    for node in whole.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    homes, reads = dict.fromkeys(work.feeds, -1), []
    for stage, outputs in enumerate(ends):
        nodes = Graph([*homes, *work.stored], outputs).nodes
        used = (*(x for node in nodes for x in node.inputs), *outputs)
        reads.append([x for x in dict.fromkeys(used) if x in homes])
        made = (y for node in nodes if not isinstance(node.op, FREE) for y in node.outputs)
        homes |= {y: stage for y in made if shares and y in varying}
    needed = dict.fromkeys([*work.feeds, *(x for read in reads for x in read)])
    numbers, parts = {x: number for number, x in enumerate(needed)}, []
    for stage, (outputs, read) in enumerate(zip(ends, reads, strict=True)):
        passed = [x for x in needed if homes[x] == stage]
        feeds = [placeholder(x.shape, x.dtype) for x in read]  # passes look through any other value
        results = inline(Graph(read, [*outputs, *passed]), feeds)
        if stage < len(measures):
            own = replace(work, feeds=feeds, results=results, updates={})
            symbols = measures[stage].symbols
        else:
            updates = dict(zip(work.updates, results[len(work.results) :], strict=True))
            own, symbols = (
                replace(work, feeds=feeds, results=results[: len(work.results)], updates=updates),
                (),
            )
        parts.append(Part(own, [numbers[x] for x in read], [numbers[x] for x in passed], symbols))
    return parts


class Stage:
    """Compiles its part when first needed: once, unless the back end needs a size as a number."""

    def __init__(
        self,
        part: Part,
        symbols: Mapping[str, Symbol],
        conditions: Sequence[Condition],
        compile: Callable[[Computation], Program],
    ) -> None:
        self.part, self._symbols, self._conditions, self._compile = (
            part,
            symbols,
            conditions,
            compile,
        )
        self._settled = sorted(pinned_by(conditions).keys() & symbols.keys())  # to one value
        self._pinned: list[str] = []
        self._programs: dict[tuple[tuple[str, int], ...], Compiled] = {}

    @property
    def is_general(self) -> bool:
        return not self._pinned

    @property
    def writes(self) -> bool:
        return bool(self.part.computation.updates)

    def find(self, sizes: Sizes) -> Compiled | None:
        return self._programs.get(self._key(sizes))

    def compiled(self, sizes: Sizes) -> Compiled:
        """Only one thread may call this at a time."""
        while not (found := self.find(sizes)):
            fixed = {name: sizes[name] for name in (*self._settled, *self._pinned)}
            free = {name: x for name, x in self._symbols.items() if name not in fixed}
            work, names = self.part.computation, own_names(free)
            try:
                with collector_paused():
                    if self._symbols:
                        work = generalized(work, self._conditions, free, fixed)
                    program = Reader(self._compile(work))
            except NumberNeededError as error:
                self._pinned = sorted([*self._pinned, *(names[name] for name in error.symbols)])
                continue
            except NnrtError:  # such as a formula that has grown too long, which no number can
                if not free:
                    raise
                self._pinned = sorted([*self._pinned, *free])
                continue
            kept = list(self._programs.items())[1 - MOST_PROGRAMS :]
            new = Compiled(program, [names[name] for name in work.symbols])
            self._programs = dict([*kept, (self._key(sizes), new)])
        return found

    def _key(self, sizes: Sizes) -> tuple[tuple[str, int], ...]:
        return tuple([(name, sizes[name]) for name in self._pinned])
