"""The body of an ONNX Loop, read for what scripts write in place of sequences.

They pick item `turn` of an outer tensor, and append results to a list. As sequences, both cost
only an address in each turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.source import Graph, Node
from nnrt.exchange.onnx_import.tensors import Tensor


class Rows(Sequence[Tensor]):
    """A sequence of tensors that are stacked already. Taking it apart needs its length."""

    def __init__(self, stack: Tensor) -> None:
        self.stack = stack

    def __len__(self) -> int:
        return int(self.stack.shape[0])

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [algebra.pick(self.stack, row) for row in chosen]
        return algebra.pick(self.stack, chosen)


class LoopBody:
    """In `graph`, a list that only grows is an item that is collected, and not a state."""

    def __init__(self, body: Graph, states: Sequence[Any]) -> None:
        require(
            len(body.inputs) == 2 + len(states) < 2 + len(body.outputs),
            f"its body takes {len(body.inputs)} inputs and gives {len(body.outputs)} outputs, "
            f"which does not fit {len(states)} states",
        )
        reads = [name for node in body.all_nodes() for name in node.inputs] + [*body.outputs]
        appends = {
            node.outputs[0]: node
            for node in body.nodes
            if node.operator == "SequenceInsert" and len(list(filter(None, node.inputs))) == 2
            if reads.count(node.inputs[0]) == reads.count(node.outputs[0]) == 1
        }
        self._lists = {
            number: node
            for number, state in enumerate(states)
            if (node := appends.get(body.outputs[1 + number])) and state == []
            if node.inputs[0] == body.inputs[2 + number]
        }
        self._count, kept = len(states), [n for n in range(len(states)) if n not in self._lists]
        self.states = [states[number] for number in kept]
        items = [
            *(node.inputs[1] for node in self._lists.values()),
            *body.outputs[1 + len(states) :],
        ]
        self.graph = replace(
            body,
            inputs=[*body.inputs[:2], *(body.inputs[2 + number] for number in kept)],
            outputs=[body.outputs[0], *(body.outputs[1 + number] for number in kept), *items],
            nodes=[node for node in body.nodes if not any(node is x for x in self._lists.values())],
        )

    @property
    def never_stops(self) -> bool:
        """Whether it gives back the condition that it got, or a constant that is true."""
        graph, name = self.graph, self.graph.outputs[0]
        for node in reversed(graph.nodes):
            if name in node.outputs and node.operator == "Constant":
                return bool(np.all(node.attributes.get("value", False)))
            if name in node.outputs and node.operator in ("Identity", "Cast"):
                name = node.inputs[0]
        return name == graph.inputs[1] or bool(np.all(graph.initializers.get(name, False)))

    def walking(self, outer: Callable[[str], Any], count: int) -> tuple[Graph, list[Tensor]]:
        """The graph with one more input for each item that it picks, and their sequences."""
        graph, names = self.graph, outer_names(self.graph)
        inputs, nodes, sequences = list(graph.inputs), list[Node](), list[Tensor]()
        for node in graph.nodes:
            if (
                node.operator == "Gather"
                and list(node.inputs[1:]) == inputs[:1]
                and node.inputs[0] in names
            ):
                x = outer(node.inputs[0])
                axis = algebra.axis_in(x.ndim, node.attributes.get("axis", 0))
                if count <= x.shape[axis]:
                    inputs.append(node.outputs[0])
                    sequences.append(algebra.move_axis(algebra.narrow(x, axis, 0, count), axis, 0))
                    continue
            nodes.append(node)
        return replace(graph, inputs=inputs, nodes=nodes), sequences

    def results(self, states: Sequence[Any], stacks: Sequence[Tensor]) -> tuple[Any, ...]:
        """In the order of the node's outputs."""
        kept, items = iter(states), iter(stacks)
        last = [Rows(next(items)) if n in self._lists else next(kept) for n in range(self._count)]
        return *last, *items


def outer_names(graph: Graph) -> list[str]:
    """The values that it reads from the graphs round it."""
    own, names = {"", *graph.inputs, *graph.initializers}, list[str]()
    for node in graph.nodes:
        inner = (x for x in node.attributes.values() if isinstance(x, Graph))
        names += (
            x
            for x in (*node.inputs, *(n for each in inner for n in outer_names(each)))
            if x not in own
        )
        own.update(node.outputs)
    return list(dict.fromkeys([*names, *(name for name in graph.outputs if name not in own)]))
