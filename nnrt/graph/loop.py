"""The loop primitive: one body, run along the first axis of its sequences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Graph, Node, Operation, Type, Value, placeholder, scalar_of
from nnrt.graph.evaluation import evaluate
from nnrt.graph.views import zeros_like

T = TypeVar("T")
# (states, one item of each sequence) -> (the next states, values to collect)
Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True)
class Loop(Operation):
    """(states, sequences, invariants) -> (final states, collected values stacked by step)

    `body` has the same inputs and outputs, for one step. A loop that `ends_early` does so when its
    first state is false. It collects nothing, and its sequences only bound its length.
    """

    body: Graph
    states: int
    sequences: int
    length: int
    reverse: bool
    ends_early: bool = False

    def split(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """States, sequences and invariants."""
        end = self.states + self.sequences
        return list(inputs[: self.states]), list(inputs[self.states : end]), list(inputs[end:])

    def unroll(
        self,
        inputs: Sequence[T],
        visit: Callable[[Node, list[T]], Sequence[T]],
        item: Callable[[T, int], T],
        stack: Callable[[Sequence[T]], T],
    ) -> list[T]:
        """The outputs, with the body interpreted by `visit` for each step."""
        assert not self.ends_early
        states, sequences, invariants = self.split(inputs)
        collected = {}
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            items = [item(sequence, step) for sequence in sequences]
            results = self.body.interpret([*states, *items, *invariants], visit)
            states, collected[step] = results[: self.states], results[self.states :]
        columns = zip(*(collected[step] for step in range(self.length)), strict=True)
        return [*states, *map(stack, columns)]

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        return [
            (y.shape if i < self.states else (self.length, *y.shape), y.dtype)
            for i, y in enumerate(self.body.outputs)
        ]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        states, sequences, invariants = self.split(arrays)
        stacks = [np.empty(*kind) for kind in self.result_types([])[self.states :]]
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            if self.ends_early and not states[0]:
                break
            items = [sequence[step, ...] for sequence in sequences]
            results = evaluate(self.body, [*states, *items, *invariants])
            states = results[: self.states]
            for stacked, result in zip(stacks, results[self.states :], strict=True):
                stacked[step] = result
        return [*states, *stacks]

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        """Run the other way, computing each step again from the states that it began with."""
        require(not self.ends_early, "a loop that ends on a condition must be written out first")
        count = self.states
        _, sequences, invariants = self.split(node.inputs)
        history = node.outputs[len(node.outputs) - count :]  # `scan` collects these last
        collected = {i: dy for i, dy in enumerate(arriving) if i >= count and dy is not None}
        _, stepped, summed = self.split(range(len(wanted)))
        stepped, summed = ([i for i in group if wanted[i]] for group in (stepped, summed))

        def step(carried: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
            known = count + len(sequences)
            seeds = [
                *zip(self.body.outputs[:count], carried, strict=False),
                *zip((self.body.outputs[i] for i in collected), items[known:], strict=True),
            ]
            wrt = [self.body.inputs[i] for i in (*range(count), *summed, *stepped)]
            backward = Graph(self.body.inputs, dense_gradients(seeds, wrt))
            found = inline(backward, [*items[:known], *invariants])
            sums = [a + b for a, b in zip(carried[count:], found[count:], strict=False)]
            return [*found[:count], *sums], found[len(carried) :]

        pairs = zip(node.outputs[:count], arriving, strict=False)
        start = [zeros_like(final) if dy is None else dy for final, dy in pairs]
        start += [zeros_like(node.inputs[i]) for i in summed]
        walked = [*history, *sequences, *collected.values()]
        finals, stacks = scan(step, start, walked, reverse=not self.reverse)
        results = dict(zip((*range(count), *summed, *stepped), finals + stacks, strict=True))
        return [results.get(i) for i in range(len(wanted))]


def inline(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The outputs of `graph` with `inputs` in place of its own."""
    new = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if any(value in new for value in node.inputs):
            outputs = node.copy(new.get(value, value) for value in node.inputs)
            new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(value, value) for value in graph.outputs]


def trace_loop(
    step: Callable[[list[Value]], Sequence[Value]],
    states: Sequence[Value],
    sequences: Sequence[Value],
    reverse: bool,
    ends_early: bool = False,
) -> tuple[Value, ...]:
    """Build a loop node. What `step` computes from outer values alone stays outside it.

    `step` takes the states and then the items, and gives the states and then what is collected.
    """
    slots = [placeholder(state.shape, state.dtype) for state in states]
    slots += [placeholder(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    outputs = step(slots)

    varying, used = set(slots), list(outputs)
    for node in Graph(slots, outputs).nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            used += node.inputs
    invariants = [v for v in dict.fromkeys(used) if v not in varying and scalar_of(v) is None]
    invariant_slots = [placeholder(value.shape, value.dtype) for value in invariants]
    inner = inline(Graph(slots + invariants, outputs), slots + invariant_slots)

    body = Graph(slots + invariant_slots, inner)
    loop = Loop(body, len(states), len(sequences), sequences[0].shape[0], reverse, ends_early)
    return Node(loop, [*states, *sequences, *invariants]).outputs


def scan(
    step: Step, states: Sequence[Value], sequences: Sequence[Value], *, reverse: bool = False
) -> tuple[list[Value], list[Value]]:
    """Run `step` along `sequences`; return the final states and the stacked collected values."""
    count = len(states)

    def keeping_history(slots: list[Value]) -> list[Value]:
        next_states, collected = step(slots[:count], slots[count:])
        return [*next_states, *collected, *slots[:count]]  # for the gradient; dropped if unused

    outputs = trace_loop(keeping_history, states, sequences, reverse)
    return list(outputs[:count]), list(outputs[count : len(outputs) - count])
