"""Checks on data as arithmetic, so that a step need not stop to ask the host."""

import functools
import math
from collections.abc import Sequence
from typing import NoReturn

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.graph.core import INT32, Graph, Node, Value
from nnrt.graph.elementwise import cast, logical_and, maximum, minimum, where
from nnrt.graph.evaluation import evaluate
from nnrt.graph.indices import Checked
from nnrt.graph.passes.rewriting import rewrite
from nnrt.graph.reductions import reduce
from nnrt.graph.refusal import Required
from nnrt.graph.views import reshape


def flag_refusals(graph: Graph, updated: Sequence[Value]) -> tuple[Graph, bool]:
    """Also says whether the graph has gained a first output, which is 0 if the data are refused.

    The last outputs replace the `updated` inputs, and then keep their old values. A check inside a
    loop stays as it is.
    """
    checks, flags = set(_checks(graph)), []

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node not in checks:
            return None
        result, valid = _indices(node.op, inputs[0]) if isinstance(node.op, Checked) else inputs
        flags.append(reshape(reduce("min", cast(valid, INT32), range(valid.ndim)), ()))
        return result

    if not checks:
        return graph, False
    outputs = rewrite(graph, rule).outputs
    flag, count = functools.reduce(minimum, flags), len(outputs) - len(updated)
    guarded = [where(flag > 0, new, old) for old, new in zip(updated, outputs[count:], strict=True)]
    return Graph(graph.inputs, [flag, *outputs[:count], *guarded]), True


def refuse(graph: Graph, arrays: Sequence[Array]) -> NoReturn:
    """Repeat the checks on the host, for their message."""
    evaluate(Graph(graph.inputs, [node.output for node in _checks(graph)]), arrays)
    raise NnrtError("an index or another value that is computed from the data is out of range")


def _checks(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Checked | Required)]


def _indices(op: Checked, numbers: Value) -> tuple[Value, Value]:
    """The indices, with 0 in place of each bad one, and which of them are good."""
    x = cast(numbers, "float64")
    below = {"refuse": -1, "wrap": -op.limit - 1, "skip": -math.inf}[op.negative]
    valid = logical_and(x > below, x < op.limit)
    indices = cast(where(valid, maximum(x, -1) if op.negative == "skip" else x, 0), INT32)
    if op.negative == "wrap":
        indices = where(indices < 0, indices + op.limit, indices)
    return indices, valid
