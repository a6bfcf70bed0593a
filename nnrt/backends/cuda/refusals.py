"""Checks on data as arithmetic, so that a step need not stop to ask the host."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import NoReturn

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.graph.boxes import MAX_SAMPLES, BoxOperation
from nnrt.graph.core import INT32, Graph, Node, Operation, Value, attribute, constant
from nnrt.graph.distributions import Choose
from nnrt.graph.elementwise import absolute, cast, ceil, logical_and, maximum, minimum, where
from nnrt.graph.evaluation import evaluate
from nnrt.graph.indices import Checked, Required
from nnrt.graph.loop import Loop, trace_loop
from nnrt.graph.reductions import reduce, total
from nnrt.graph.views import narrow, reshape

FLAGGED = (Checked, Required, BoxOperation, Choose)


def flag_refusals(graph: Graph, updated: Sequence[Value]) -> tuple[Graph, bool]:
    """Also says whether the graph has gained a first output, which is 0 if the data are refused.

    The last outputs replace the `updated` inputs, and then keep their old values.
    """
    if not any(map(_checks, graph.nodes)):
        return graph, False
    *outputs, flag = _flagged(graph, graph.inputs)
    count = len(outputs) - len(updated)
    guarded = [where(flag > 0, new, old) for old, new in zip(updated, outputs[count:], strict=True)]
    return Graph(graph.inputs, [flag, *outputs[:count], *guarded]), True


def refuse(graph: Graph, arrays: Sequence[Array], unrepeatable: Collection[Operation]) -> NoReturn:
    """Repeat the checks on the host, for their message.

    Those that follow an `unrepeatable` operation are left out: other processes would not join in.
    """
    unknown: set[Value] = set()
    for node in graph.nodes:
        if node.op in unrepeatable or not unknown.isdisjoint(node.inputs):
            unknown.update(node.outputs)
    checked = [y for node in graph.nodes if _checks(node) for y in node.outputs if y not in unknown]
    evaluate(Graph(graph.inputs, checked), arrays)
    raise NnrtError("an index or another value that is computed from the data is out of range")


def _checks(node: Node) -> bool:
    if isinstance(node.op, Loop):
        return any(map(_checks, node.op.body.nodes))
    return isinstance(node.op, FLAGGED)


def _flagged(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The outputs for `inputs`, then the flag. Bad data give results that are safe to use."""
    flags = []

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not _checks(node):
            return node.copy(operands)
        *results, valid = _with_validity(node, operands)
        flags.append(_all(valid))
        attribute([*results, flags[-1]], node.origin)
        return results

    return [*graph.interpret(inputs, visit), functools.reduce(minimum, flags)]


def _all(valid: Value) -> Value:
    if valid.size == 0:
        return constant(1, INT32)
    return reshape(reduce("min", cast(valid, INT32), range(valid.ndim)), ())


def _with_validity(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """The node's outputs, then a value that has a 0 if it would refuse."""
    match op := node.op:
        case Loop(ends_early=True):
            return _ending_at_refusal(op, inputs)
        case Loop(body, reverse=reverse):  # it also collects each turn's flag
            states, sequences, invariants = op.split(inputs)
            return trace_loop(
                lambda slots: _flagged(body, slots + invariants), states, sequences, reverse
            )
        case Checked():
            return _indices(op, inputs[0])
        case BoxOperation():
            valid = _all(_good_boxes(op, inputs[2]))
            return op(*inputs[:2], where(valid > 0, inputs[2], 0)), valid
        case Choose():
            weights = inputs[0]
            enough = total(cast(weights > 0, INT32), [1]) >= (1 if op.replace else op.count)
            usable = logical_and(weights >= 0, weights < math.inf)
            return op(*inputs), minimum(_all(usable), _all(enough))
    assert isinstance(op, Required)
    return inputs


def _ending_at_refusal(loop: Loop, inputs: Sequence[Value]) -> Sequence[Value]:
    """Such a loop collects nothing, so the flag is one more state. Bad data might never end it."""
    states, sequences, invariants = loop.split(inputs)

    def step(slots: list[Value]) -> list[Value]:
        own = [*slots[: loop.states], *slots[loop.states + 1 :], *invariants]
        goes_on, *others, flag = _flagged(loop.body, own)
        return [where(flag > 0, goes_on, False), *others, minimum(flag, slots[loop.states])]

    return trace_loop(step, [*states, constant(1, INT32)], sequences, loop.reverse, ends_early=True)


def _good_boxes(op: BoxOperation, boxes: Value) -> Value:
    good = absolute(boxes) < math.inf
    for corner, bins in zip((1, 0), op.bins, strict=True):
        start, stop = (narrow(boxes, 1, at, at + 1) for at in (corner, corner + 2))
        if not op.samples:  # or else the function has checked their number
            good = logical_and(good, ceil((stop - start) / bins) <= MAX_SAMPLES // bins)
    return good


def _indices(op: Checked, numbers: Value) -> tuple[Value, Value]:
    """The indices, with 0 in place of each bad one, and which of them are good."""
    x = cast(numbers, "float64")
    below = {"refuse": -1, "wrap": -op.limit - 1, "skip": -math.inf}[op.negative]
    valid = logical_and(x > below, x < op.limit)
    indices = cast(where(valid, maximum(x, -1) if op.negative == "skip" else x, 0), INT32)
    if op.negative == "wrap":
        indices = where(indices < 0, indices + op.limit, indices)
    return indices, valid
