"""The primitive graph of one operation at one set of shapes, built once and used by many steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nnrt.base.arrays import DType, Shape
from nnrt.compiler.passes.recompute import FREE
from nnrt.graph.autodiff import CustomGradient, gradients
from nnrt.graph.core import FLOAT32, Graph, Node, Operation, Value, placeholder
from nnrt.graph.cost import flops
from nnrt.graph.elementwise import cast
from nnrt.graph.views import Reshape, broadcast, reshape
from nnrt.nnabla.engine.routines import Routine

Mask = tuple[bool, ...]
# What NumPy takes for a node, for each cell of its result, and for each operation.
_NODE_SECONDS, _CELL_SECONDS, _FLOP_SECONDS = 4e-6, 1e-9, 5e-11


class Template:
    """Its graph takes tensors, and then `scalars`, which may change from step to step.

    A step's results are numbered as in `values`: the outputs, and then what backward passes read.
    """

    _serials = itertools.count()

    def __init__(
        self, tensors: Sequence[Value], outputs: Iterable[Value], scalars: Sequence[Value] = ()
    ) -> None:
        self.serial, self.tensors, self.scalars = next(self._serials), tensors, scalars
        self.graph = Graph([*tensors, *scalars], outputs)
        self.values = list(self.graph.outputs)
        self._pullbacks: dict[tuple[Mask, Mask], Pullback] = {}
        self._derivatives: dict[tuple[Mask, Mask], Derivative] = {}
        self._routines: dict[Mask, Routine] = {}

    @functools.cached_property
    def numpy_seconds(self) -> float:
        nodes = self.graph.nodes
        cells = sum(y.size for x in nodes if not isinstance(x.op, FREE) for y in x.outputs)
        return len(nodes) * _NODE_SECONDS + cells * _CELL_SECONDS + flops(nodes) * _FLOP_SECONDS

    def inlined(self, inputs: Sequence[Value]) -> dict[Value, Value]:
        """What each of its values becomes in another graph."""
        new = dict(zip(self.graph.inputs, inputs, strict=True))
        for node in self.graph.nodes:
            new.update(zip(node.outputs, node.copy([new[x] for x in node.inputs]), strict=True))
        return new

    def routine(self, wanted: Mask) -> Routine:
        """Computes the outputs, and what a backward pass to the `wanted` inputs will read."""
        if wanted not in self._routines:
            count = len(self.graph.outputs)
            kept = self.pullback(wanted, (True,) * count).results if any(wanted) else []
            self._routines[wanted] = self.routine_for(list(dict.fromkeys([*range(count), *kept])))
        return self._routines[wanted]

    def routine_for(self, numbers: Sequence[int]) -> Routine:
        return Routine(Graph(self.graph.inputs, [self.values[n] for n in numbers]), numbers)

    def derivative(self, wanted: Mask, arriving: Mask) -> Derivative:
        """From all inputs and the `arriving` gradients, so that it has gradients itself."""
        if (key := (wanted, arriving)) not in self._derivatives:
            outputs = list(itertools.compress(self.graph.outputs, arriving))
            seeds = [placeholder(y.shape) for y in outputs]
            pairs = [(y, dy) for y, dy in zip(outputs, seeds, strict=True) if y.dtype == FLOAT32]
            found = gradients(pairs, list(itertools.compress(self.tensors, wanted)))
            places = itertools.compress(itertools.count(), wanted)
            reached = {n: dx for n, dx in zip(places, found, strict=True) if dx is not None}
            outputs = distinct(self._sharing_nodes(seeds, list(reached.values())))
            tensors = [*seeds, *self.tensors]
            self._derivatives[key] = Derivative(
                Template(tensors, outputs, self.scalars), [*reached]
            )
        return self._derivatives[key]

    def pullback(self, wanted: Mask, arriving: Mask) -> Pullback:
        """As `derivative`, but it reads what the forward step has computed."""
        if (key := (wanted, arriving)) not in self._pullbacks:
            whole, reached = self.derivative(wanted, arriving)
            seeds, outputs = whole.tensors[: sum(arriving)], whole.graph.outputs
            known = self._worth_keeping()
            nodes = Graph([*whole.graph.inputs, *known], outputs).nodes
            read = dict.fromkeys(x for node in nodes for x in node.inputs)
            inputs = [n for n, x in enumerate(self.tensors) if x in read]
            results = [x for x in read if x in known]
            self.values += (x for x in results if x not in self.values)
            tensors = [*seeds, *(self.tensors[n] for n in inputs), *results]
            template = Template(tensors, outputs, self.scalars)
            numbers = list(map(self.values.index, results))
            self._pullbacks[key] = Pullback(template, reached, inputs, numbers)
        return self._pullbacks[key]

    def _sharing_nodes(self, seeds: Sequence[Value], found: Sequence[Value]) -> list[Value]:
        """A stated gradient may repeat forward work. Each repeat becomes the forward node."""
        own = set(self.graph.nodes)
        if not any(isinstance(node.op, CustomGradient) for node in own):
            return list(found)
        seen: dict[tuple[Operation, tuple[Value, ...]], Sequence[Value]] = {}
        same: dict[Value, Value] = {}
        for node in Graph([*self.graph.inputs, *seeds], [*self.graph.outputs, *found]).nodes:
            inputs = tuple(same.get(x, x) for x in node.inputs)
            if (key := (node.op, inputs)) not in seen:
                seen[key] = node.outputs if node in own else node.copy(inputs)
            same.update(zip(node.outputs, seen[key], strict=True))
        return [same.get(x, x) for x in found]

    def _worth_keeping(self) -> set[Value]:
        """What follows from the tensors, apart from views, which cost nothing to make again."""
        varying, kept = set(self.tensors), set(self.graph.outputs)
        for node in self.graph.nodes:
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                kept.update(() if isinstance(node.op, FREE) else node.outputs)
        return kept


class Derivative(NamedTuple):
    template: Template  # takes the arriving gradients first
    reached: Sequence[int]  # the input that each output is the gradient of


class Pullback(NamedTuple):
    """After the arriving gradients, it takes these `inputs` and `results` of the forward step."""

    template: Template
    reached: Sequence[int]
    inputs: Sequence[int]
    results: Sequence[int]


def distinct(outputs: Iterable[Value]) -> list[Value]:
    """Each as a value of its own, even where it is an input or another output."""
    return [Node(Reshape(y.shape), [y]).output for y in outputs]


def simple(formula: Callable[..., Value], *shapes: Shape, scalars: int = 0) -> Template:
    tensors, numbers = list(map(placeholder, shapes)), [placeholder(()) for _ in range(scalars)]
    return Template(tensors, distinct([formula(*tensors, *numbers)]), numbers)


@functools.lru_cache(4096)
def converting(old: Shape, old_type: DType, shape: Shape, dtype: DType) -> Template:
    x = placeholder(old, old_type)
    return Template([x], distinct([reshape(cast(x, dtype), shape)]))


@functools.lru_cache(4096)
def filling(shape: Shape) -> Template:
    return simple(lambda number: broadcast(number, shape), scalars=1)


@functools.lru_cache(4096)
def adding(shape: Shape) -> Template:
    return simple(lambda a, b: a + b, shape, shape)
