"""Readying a computation with symbolic sizes for a back end.

Building it has assumed that some sizes are equal. Here those get one formula, so that a back end
can compare sizes with `==`, and needs to assume nothing.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from nnrt.base.errors import ensure
from nnrt.base.limits import MAX_ELEMENTS
from nnrt.compiler.program import Computation
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import Graph, Node
from nnrt.graph.gathering import Gather
from nnrt.graph.loop import Loop
from nnrt.graph.sizes import (
    Condition,
    Factor,
    NoAssumptions,
    NumberNeededError,
    factors_of,
    is_surely_at_most,
    is_symbolic,
    smaller,
    substituted,
    symbols_in,
    with_factors,
)
from nnrt.graph.spans import length
from nnrt.graph.substitution import resized, sizes_in
from nnrt.graph.views import Place, Region, Slice

T = TypeVar("T")


class Symbol(NamedTuple):
    """What a back end knows of a free size."""

    typical: int  # the same whichever sizes ran before, or results would depend on those
    least: int  # 0 or 1


def assume_safe_sizes(graph: Graph) -> None:
    """Record what kernels rely on without checking. For numbers, the primitives assert it."""
    shapes, regions, sources = set[Any](), set[Any](), set[tuple[int, int]]()
    pending: list[Node] = list(graph.nodes)
    while pending:
        node = pending.pop()
        shapes.update(y.shape for y in node.outputs)
        match op := node.op:
            case Loop():
                pending += op.body.nodes
            case Slice():
                regions.add((op.region, node.inputs[0].shape))
            case Place():
                regions.update((region, op.shape) for region in op.regions)
            case Gather():
                sources.add((node.inputs[0].shape[op.axis], node.output.size))
            case Convolutional():
                sources.update((s.size, s.count) for s in op.slides)
                sources.update((s.count, s.size) for s in op.slides)
    for shape in filter(is_symbolic, shapes):
        is_valid = all(size >= 0 for size in shape) and math.prod(shape) <= MAX_ELEMENTS
        ensure(is_valid)
    for region, shape in regions:
        _assume_inside(region, shape)
    for cells, readers in sources:
        if is_symbolic(cells) and smaller(1, readers) > cells:
            int(cells)  # reading from nothing needs other kernels


def _assume_inside(region: Region, shape: Sequence[int]) -> None:
    for cells, size in zip(region, shape, strict=True):
        count = length(cells)
        if is_symbolic((cells.start, count, size)):
            low, high = (cells.start, cells.start + (count - 1) * cells.step)[
                :: 1 if cells.step > 0 else -1
            ]
            is_inside = smaller(low, size - 1 - high) >= 0 or not count
            ensure(is_inside)


def own_names(free: Mapping[str, Symbol]) -> dict[str, str]:
    """What each of a back end's symbols stands for.

    Their names say all that it knows of them, so that digests tell its programs apart.
    """
    return {
        f"s{n}_{x.typical}{'_or_0' * (not x.least)}": name
        for n, (name, x) in enumerate(free.items())
    }


def generalized(
    computation: Computation,
    conditions: Iterable[Condition],
    free: Mapping[str, Symbol],
    fixed: Mapping[str, int],
) -> Computation:
    """With numbers for the `fixed` symbols, and the back end's own for the `free` ones."""
    owner = NoAssumptions()
    values = {old: owner.symbol(new, *free[old]) for new, old in own_names(free).items()}
    values |= fixed
    equalities = (x for x in conditions if x.relation == "==")
    gaps = [x.left - x.right for x in equalities if values.keys() >= symbols_in(x[:3]).keys()]
    solved = _solved(substituted(gap, values) for gap in gaps)
    change = functools.cache(lambda size: with_factors(substituted(size, values), solved))
    graph = resized(computation.graph(), change)
    feeds, count = len(computation.feeds), len(computation.results)
    stored = dict(zip(computation.stored, graph.inputs[feeds:], strict=True))
    assert all(old is new for old, new in stored.items())
    updates = dict(zip(computation.updates, graph.outputs[count:], strict=True))
    return replace(
        computation,
        feeds=graph.inputs[:feeds],
        results=graph.outputs[:count],
        updates=updates,
        symbols=sorted(symbols_in(sizes_in(graph))),
    )


def _solved(gaps: Iterable[Any]) -> dict[Factor, int]:
    """Formulas for some factors, with which every gap is 0. This is Gaussian elimination."""
    solved: dict[Factor, int] = {}
    waiting = list(gaps)
    while waiting := [gap for x in waiting if is_symbolic(gap := with_factors(x, solved))]:
        if not (found := next(filter(None, map(_solution, waiting)), None)):
            raise NumberNeededError(symbols_in(waiting[0]))
        solved = {factor: with_factors(size, found) for factor, size in solved.items()} | found
    return solved


def _solution(gap: Any) -> dict[Factor, int]:
    """One factor in terms of the others: if there is a choice, the longest that gives a sum."""
    gap //= math.gcd(*gap.terms.values())
    choices = []
    for factor in factors_of(gap):
        if abs(sign := gap.terms.get((factor,), 0)) == 1:
            rest = factor.size() - sign * gap
            if factor not in factors_of(rest):
                rank = is_surely_at_most(0, rest), len(factor.text), factor.text
                choices.append((rank, {factor: rest}))
    return max(choices, key=lambda choice: choice[0])[1] if choices else {}


def in_words(item: T, sizes: Sequence[int]) -> tuple[T, dict[str, int]]:
    """A kernel with a symbol of its own for each factor of its `sizes`, and what those stand for.

    Kernels that differ only in where their sizes come from are then equal.
    """
    owner, factors = NoAssumptions(), dict.fromkeys(f for size in sizes for f in factors_of(size))
    words, meanings = dict[Factor, int](), dict[str, int]()
    for number, factor in enumerate(factors):
        least = 0 if is_surely_at_most(0, factor.size()) else -math.inf
        # All that generated code depends on is in the name.
        name = f"w{number}_{max(1, factor.hint)}{'_signed' if least else ''}"
        words[factor], meanings[name] = (
            owner.symbol(name, max(1, factor.hint), least),
            factor.size(),
        )
    return resized(item, functools.cache(lambda size: with_factors(size, words))), meanings
