"""Building a network for one call, in a way that serves as many others as it can."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nnrt.backends.numpy.program import NumpyProgram
from nnrt.base.arrays import Array
from nnrt.base.collector import collector_paused
from nnrt.base.errors import NnrtError, require
from nnrt.base.stored import Stored
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.program import (
    Backend,
    Computation,
    DeviceBackend,
    Program,
    StoredArrays,
    SymbolicBackend,
)
from nnrt.compiler.symbols import Symbol, assume_safe_sizes
from nnrt.factory.measuring import Freedom, Measure, Measurer
from nnrt.graph.core import Graph, Placeholder, Value
from nnrt.graph.formulas import guard_for
from nnrt.graph.random import key_placeholder
from nnrt.graph.sizes import Assumptions, Condition, is_symbolic, symbols_in
from nnrt.runtime.bound_network import TYPICAL_LENGTH, BoundNetwork
from nnrt.runtime.interface import Key, Sizes
from nnrt.runtime.parameters import Parameters
from nnrt.runtime.programs import Check, Variant
from nnrt.runtime.stages import Part, Stage, cut


class VariantBuilder:
    """See `Routine`."""

    def __init__(
        self,
        bound: BoundNetwork,
        define: Callable[[BoundNetwork], Computation],
        parameters: Parameters,
        backend: Backend,
        is_exact: bool,
    ) -> None:
        self._bound, self._define, self._parameters = bound, define, parameters
        self._compile = partial(_compile, backend, parameters)
        self._is_symbolic = isinstance(backend, SymbolicBackend) and not is_exact
        self.intake = bound.intake() if self._is_symbolic else bound.intake()._replace(axes=())

    def variant(self, arrays: Mapping[str, Array], pattern: Key, sizes: Sizes) -> Variant:
        found = None
        freedoms = Freedom.ALL, Freedom.COUNTS, Freedom.KNOWN
        for freedom in (
            freedoms if self._is_symbolic and (sizes or not self._bound.is_plain) else ()
        ):
            with suppress(NnrtError):
                found = found or self._build(arrays, pattern, sizes, freedom)
        variant, is_plain = found or self._build(arrays, pattern, sizes, Freedom.NONE)
        if is_plain:
            (stage,) = variant.stages
            program = stage.compiled(sizes)
            variant.plain = program if stage.is_general else None
        return variant

    @collector_paused()
    def _build(
        self, arrays: Mapping[str, Array], pattern: Key, sizes: Sizes, freedom: Freedom
    ) -> tuple[Variant, bool]:
        """Also whether its feeds are just the inputs, and its results the outputs."""
        assumptions, symbols = Assumptions(exhaustive=True), self._symbols_of(pattern)
        measurer = Measurer(assumptions, sizes, freedom)
        values = {name: measurer.given(name, symbol.least) for name, symbol in symbols.items()}
        shapes = {
            name: tuple(values.get(n, n) for n in axes)
            for name, axes in zip(arrays, pattern, strict=False)
        }
        bound = self._bound.fitted(arrays, shapes, measurer)

        own = Computation([], []) if bound.is_pending else self._define(bound)
        work = _with_network(own, bound, self._parameters)
        # Generator variables have a key of their own, which stays the same in a step's passes.
        keys = [bound.graph.key, *([key_placeholder()] if bound.generated else [])]
        work, measures = _with_generators(work, bound, keys[-1])
        whole = Graph([], [*work.graph().outputs, *(measure.value for measure in measures)])
        is_random = any(key.node in whole.nodes for key in keys)
        work = replace(work, feeds=[*work.feeds, *(keys if is_random else ()), *own.feeds])
        parts = cut(work, measures, shares=self._is_symbolic)
        if freedom and (symbols or bound.measures):
            assume_safe_sizes(whole)
        checks, stages = self._staged(parts, symbols, list(assumptions.conditions.values()))
        has_more = own.feeds or is_random or work.updates or bound.preset
        return Variant(
            pattern, checks, None, stages, bound, is_random
        ), bound.is_plain and not has_more

    def _symbols_of(self, pattern: Key) -> dict[str, Symbol]:
        return {
            name: Symbol(axis.typical, axis.least)
            for axes, names in zip(self.intake.axes, pattern, strict=False)
            for axis, name in zip(axes, names, strict=False)
            if isinstance(name, str)
        }

    def _staged(
        self, parts: Sequence[Part], symbols: Mapping[str, Symbol], waiting: Sequence[Condition]
    ) -> tuple[list[Check], list[Stage]]:
        """Each condition is checked as soon as its symbols have their values."""
        checks, stages, met = [], [], list[Condition]()
        for part in parts:
            due = {x: None for x in waiting if symbols.keys() >= symbols_in(x[:3]).keys()}
            waiting, met = [x for x in waiting if x not in due], [*met, *due]
            checks.append(Check(list(symbols), guard_for(due, list(symbols))))
            stages.append(Stage(part, symbols if self._is_symbolic else {}, met, self._compile))
            symbols = {**symbols, **dict.fromkeys(part.measured, Symbol(TYPICAL_LENGTH, 0))}
        assert not waiting
        return checks, stages


def _compile(backend: Backend, parameters: Parameters, work: Computation) -> Program:
    parameters.ready_for(backend.copies if isinstance(backend, DeviceBackend) else None)
    return backend.compile(work) if work.results or work.updates else NumpyProgram(work)


def _with_network(own: Computation, bound: BoundNetwork, parameters: Parameters) -> Computation:
    """The network's inputs, parameters and state, with what a routine computes from them."""
    feeds = [port.value for port in bound.ports]
    stored = {x: held for x, held in _holders(bound, parameters).items() if x not in own.feeds}
    stored.update(zip(own.stored, own.holders(), strict=True))
    return replace(own, feeds=feeds, stored=StoredArrays(stored))


def _with_generators(
    work: Computation, bound: BoundNetwork, key: Value
) -> tuple[Computation, Sequence[Measure]]:
    """With each generator variable drawn from `key`, in the place where it is first needed."""
    if not bound.generated:
        return work, bound.measures
    names = {bound.graph.sources[name].node: name for name in bound.generated}
    ends = [*work.graph().outputs, *(measure.value for measure in bound.measures)]
    given = (x for x in Graph([], ends).nodes if type(x.op) is Placeholder and x not in names)
    graph = rewrite(
        Graph([node.output for node in given], ends),
        lambda node, _: bound.drawn(names[node], key) if node in names else None,
    )
    new = dict(zip(ends, graph.outputs, strict=True))
    results, updates = [new[y] for y in work.results], {x: new[y] for x, y in work.updates.items()}
    measures = [measure._replace(value=new[measure.value]) for measure in bound.measures]
    return replace(work, results=results, updates=updates), measures


def _holders(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Stored]:
    stored = parameters.stored  # which settles the buffers too
    require(not any(is_symbolic(x.shape) for x in bound.preset.values()), "state needs fixed sizes")
    buffers = {value: Stored(bound.buffer(name)) for name, value in bound.preset.items()}
    return {**{value: stored[name] for name, value in bound.parameters.items()}, **buffers}


def stored_arrays(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Array]:
    return {value: held.array for value, held in _holders(bound, parameters).items()}
