"""Reverse-mode gradients, written as more graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnrt.base.arrays import Array
from nnrt.graph.core import Graph, Node, Primitive, Value, attribute
from nnrt.graph.reductions import sum_to
from nnrt.graph.views import zeros_like

# (dy, y, *inputs) -> a gradient for each input. It must use no value but those that it is given.
GradientRule = Callable[..., Sequence[Value | None]]


@dataclass(frozen=True)
class CustomGradient(Primitive):
    """Passes its first input on, and sends gradients to the others by `rule`."""

    rule: GradientRule

    def evaluate(self, y: Array, *others: Array) -> Array:
        return y

    def gradients(
        self, node: Node, arriving: Sequence[Value | None], wanted: Sequence[bool]
    ) -> Sequence[Value | None]:
        return [None, *self.rule(arriving[0], node.output, *node.inputs[1:])]


def with_gradient(y: Value, inputs: Sequence[Value], rule: GradientRule) -> Value:
    """`y`, with `rule` in place of its derived gradient.

    A rule may compute again what the forward pass did: repeated nodes are merged.
    """
    return CustomGradient(rule)(y, *inputs)


def stop_gradient(x: Value) -> Value:
    return with_gradient(x, [], lambda dy, y: [])


def straight_through(y: Value, x: Value) -> Value:
    """`y`, whose gradient goes to `x` unchanged."""
    return with_gradient(y, [x], lambda dy, y, x: [dy])


def gradients(seeds: Sequence[tuple[Value, Value]], wrt: Sequence[Value]) -> list[Value | None]:
    """Carry each (output, its gradient) back to `wrt`. None where no gradient arrives."""
    nodes = Graph([], [output for output, _ in seeds]).nodes
    active = set(wrt)
    for node in nodes:
        if not active.isdisjoint(node.inputs):
            active.update(output for output in node.outputs if output.dtype.kind == "f")

    found: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value) -> Value:
        gradient = sum_to(gradient, value.shape)
        found[value] = found[value] + gradient if value in found else gradient
        return found[value]

    for output, seed in seeds:
        accumulate(output, seed)
    for node in reversed(nodes):
        wanted = [value in active for value in node.inputs]
        if any(wanted) and any(output in found for output in node.outputs):
            results = node.op.gradients(node, [found.get(y) for y in node.outputs], wanted)
            for value, want, gradient in zip(node.inputs, wanted, results, strict=True):
                if want and gradient is not None:
                    attribute([accumulate(value, gradient)], node.origin)
    return [found.get(value) for value in wrt]


def dense_gradients(seeds: Sequence[tuple[Value, Value]], wrt: Sequence[Value]) -> list[Value]:
    """As `gradients`, with zeros where none arrives."""
    pairs = zip(wrt, gradients(seeds, wrt), strict=True)
    return [zeros_like(value) if gradient is None else gradient for value, gradient in pairs]
