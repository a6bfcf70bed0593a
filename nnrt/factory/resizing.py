"""Building a network for other sizes than it was saved with.

A network with exact sizes says what follows from each. A file of nnabla's has only numbers. There,
the axes that are to change become symbols whose hints are the saved sizes, and the shape rules
carry them to each function. That shows which numbers in its arguments stand for such an axis.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, located
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.factory.shape_arguments import reshape_readings, resolve_shape, with_batch
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import Value
from nnrt.graph.sizes import (
    Assumptions,
    agree,
    hint_of,
    hints,
    is_symbolic,
    larger,
    substituted,
    symbols_in,
)
from nnrt.network.network import Function, Network, with_sizes


class _Reading(IntEnum):
    """How far arguments may be changed. Each is tried only if the one before does not fit."""

    AS_NNABLA = 0
    CERTAIN = 1
    LIKELY = 2


def build_network(network: Network, roots: Sequence[str], purpose: Specialization) -> NetworkGraph:
    with located(f"network {network.name!r}"):
        network = network.at(purpose.batch_size, purpose.sizes)
    if purpose.shapes or not (
        network.has_exact_sizes or purpose.batch_size == network.saved_batch_size
    ):
        network = _resized(network, roots, purpose)
    return NetworkGraph(network, roots, purpose)


def _resized(network: Network, roots: Sequence[str], purpose: Specialization) -> Network:
    failures, unbuilt = [], []
    for reading in list(_Reading)[bool(purpose.shapes) :]:
        assumptions = Assumptions()
        free, values = _with_symbols(network, purpose, assumptions)
        try:
            graph = NetworkGraph(network, roots, free, _Adapter(network, free, reading))
        except NnrtError as error:
            unbuilt.append(error)
            continue
        resized = replace(network, functions=[with_sizes(x.function, values) for x in graph.calls])
        try:
            with located(f"network {network.name!r}"):
                # A function that only chose its form by a size may choose again, if shapes follow.
                choices = _broken_choices(assumptions, values)
                if choices and not _follows(graph, values, resized, roots, purpose):
                    raise choices[0]
                if network.has_types and (origin := graph.first_mixing("batch")):
                    cause = f"the file fixes a batch size of {network.saved_batch_size}"
                    raise NnrtError(f"it mixes the rows of a batch, and {cause}").within(origin)
            return resized
        except NnrtError as error:
            places = (str(call.function.origin) for call in graph.calls)
            progress = next((i for i, place in enumerate(places) if place in str(error)), 0)
            failures.append((progress, reading == _Reading.CERTAIN, error))
    if failures:  # the reading that came furthest met the function that really pins the size
        raise max(failures, key=lambda failure: failure[:2])[2]
    if purpose.shapes and _builds_as_saved(network, roots, purpose):
        raise unbuilt[0]  # without symbols, nothing shows which of its numbers must change
    return network  # the fault is not one of size, or the saved size is the wrong one


def _broken_choices(assumptions: Assumptions, values: Mapping[str, int]) -> list[NnrtError]:
    """The refusals of conditions that only chose a form. Any other is raised."""
    broken = []
    for text, condition in assumptions.conditions.items():
        try:
            condition.check(values)
        except NnrtError as error:
            if condition.relation == "==" and text not in assumptions.incidental:
                raise
            broken.append(error)
    return broken


def _follows(
    graph: NetworkGraph,
    values: Mapping[str, int],
    resized: Network,
    roots: Sequence[str],
    purpose: Specialization,
) -> bool:
    """Whether `resized` has the shapes that the symbolic `graph` promises at `values`."""
    with suppress(NnrtError):
        built = NetworkGraph(resized, roots, replace(purpose, measure=None))
        return all(
            agree(substituted(promised.shape, values), found.shape)
            for symbolic, call in zip(graph.calls, built.calls, strict=True)
            for promised, found in zip(symbolic.outputs, call.outputs, strict=True)
        )
    return False


def _builds_as_saved(network: Network, roots: Sequence[str], purpose: Specialization) -> bool:
    saved = replace(purpose, batch_size=network.saved_batch_size, shapes={}, measure=None)
    with suppress(NnrtError):
        return bool(NetworkGraph(network, roots, saved))
    return False


def _with_symbols(
    network: Network, purpose: Specialization, assumptions: Assumptions
) -> tuple[Specialization, dict[str, int]]:
    """The saved sizes, with a symbol for each that is to change, and the symbols' new values."""
    rows, values = network.saved_batch_size, dict[str, int]()
    known: dict[tuple[int, int], int] = {}

    def symbol(name: str, old: int, new: int) -> int:
        if old != new and (old, new) not in known:
            known[old, new], values[name] = assumptions.symbol(name, old), new
        return known.get((old, new), old)

    batch, shapes = symbol("batch", rows, purpose.batch_size), {}
    for name, shape in purpose.shapes.items():
        saved = with_batch(network.variables[name].shape, rows, below=1)
        pairs = enumerate(zip(saved, shape, strict=True))
        shapes[name] = tuple(symbol(f"{name}:{axis}", *pair) for axis, pair in pairs)
    return replace(purpose, batch_size=batch, shapes=shapes, measure=None), values


class _Adapter:
    """Gives each function the arguments that follow the symbols in its inputs' shapes."""

    def __init__(self, network: Network, purpose: Specialization, reading: _Reading) -> None:
        self._variables, self._reading = network.variables, reading
        self._old_batch, self._new_batch = network.saved_batch_size, purpose.batch_size
        self._changes: dict[Shape, Shape] = {}  # what became of each saved shape so far
        self._rounded: list[int] = []  # sizes that only a stride's rounding lets pass a Reshape

    def __call__(self, function: Function, inputs: Sequence[Value]) -> Mapping[str, Any]:
        kind, arguments = function.type, function.arguments
        self._changes.update((hints(x.shape), x.shape) for x in inputs if is_symbolic(x.shape))
        new = inputs[0].shape if inputs else ()
        if kind == "Slice" and is_symbolic(new):
            return arguments | {"stop": self._slice_stops(arguments["stop"], new)}
        is_source = not inputs and FUNCTIONS[kind].uses("random")
        if kind.endswith("Affine") and self._reading != _Reading.AS_NNABLA:
            # A 29x29 image would reach the layer of a network for 28x28 without its edge.
            for symbol in symbols_in((*new[arguments["base_axis"] :], *self._rounded)).values():
                agree(symbol, hint_of(symbol))
        if kind == "Reshape":
            return arguments | {"shape": self._reshaped(function, new)}
        if self._reading == _Reading.AS_NNABLA:
            return arguments
        if kind in ("Broadcast", "Constant") or is_source:
            saved = resolve_shape(kind, arguments["shape"], self._old_batch, hints(new), ())
            return arguments | {"shape": self._stretched(saved, new, arguments["shape"], is_source)}
        if kind == "Interpolate" and self._reading == _Reading.LIKELY:
            sides = new[: len(new) - arguments["channel_last"]][::-1]
            pairs = zip(arguments["output_size"][::-1], sides, strict=False)
            scaled = [larger(1, count * size // hint_of(size)) for count, size in pairs]
            return arguments | {"output_size": tuple(scaled[::-1])}
        return arguments

    def _slice_stops(self, given: Shape, shape: Shape) -> Shape:
        """A slice that ran to the end of an axis still does."""
        stops = [OPEN] * (len(shape) - len(given)) + list(given)
        for axis, (stop, size) in enumerate(zip(stops, shape, strict=False)):
            if is_symbolic(size) and stop >= hint_of(size):
                stops[axis] = OPEN
            elif stop >= 0 and self._reading != _Reading.AS_NNABLA:
                agree(size, hint_of(size))
        return tuple(stops)

    def _reshaped(self, function: Function, new: Shape) -> Shape:
        given, old = function.arguments["shape"], hints(new)
        declared = [with_batch(self._variables[y].shape, self._old_batch) for y in function.outputs]
        target = resolve_shape("Reshape", given, self._old_batch, old, declared)
        if self._reading == _Reading.AS_NNABLA:
            readings = reshape_readings(given, self._new_batch, math.prod(new))
            same = [shape for shape in readings if hints(shape) == target]
            return next((s for s in same if math.prod(s) == math.prod(new)), same[0])
        shape, taken = list(target), set[int]()
        for axis, (before, after) in enumerate(zip(old, new, strict=True)):
            # An axis that changes must come through whole.
            same_axes = [
                i
                for i, size in enumerate(target)
                if i not in taken
                and (size, math.prod(target[:i])) == (before, math.prod(old[:axis]))
            ]
            if before != after and same_axes:
                # Among axes of size 1, the batch is the first and an image's sides are the last.
                chosen = same_axes[-min(len(same_axes), len(old) - axis) if axis else 0]
                shape[chosen] = after
                taken.add(chosen)
            elif before != after:
                agree(after, before)
                self._rounded.append(after)
        return tuple(shape)

    def _stretched(self, saved: Shape, new: Shape, given: Shape, is_random: bool) -> Shape:
        """The target of a function that makes or broadcasts a tensor."""
        likely = self._reading == _Reading.LIKELY
        if likely and saved in self._changes:
            return self._changes[saved]
        shape = list(saved)
        for axis, size in enumerate(new, len(saved) - len(new)):
            if is_symbolic(size) and axis >= 0 and saved[axis] == hint_of(size):
                shape[axis] = size
        for axis, size in enumerate(given):
            if size < 0:
                shape[axis] = self._new_batch
        # Samples must not come to share their noise.
        if saved[:1] == (self._old_batch,) and (likely or is_random):
            shape[0] = self._new_batch
        return tuple(shape)
