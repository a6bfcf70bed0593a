"""One product for the queries, keys and values that dense layers make of the same rows."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.attention.primitives import Attention
from nnrt.backends.cpu.attention.structure import is_named
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract
from nnrt.graph.core import Graph, Node, Value, constant
from nnrt.graph.views import Reshape, Transpose, concatenate, narrow, reshape


class _Layer(NamedTuple):
    """Its weights are inputs of the graph, so the first layer can take those of the others."""

    result: Value
    weights: Value
    bias: Value | None


def join_projections(graph: Graph, fixed: Collection[Value]) -> Graph:
    if not any(isinstance(node.op, Attention) for node in graph.nodes):
        return graph
    users, given = graph.users(), set(fixed)
    users.update({y: [] for y in graph.outputs})
    families: dict[tuple[object, Value], list[_Layer]] = defaultdict(list)
    for node in graph.nodes:
        if layer := _layer(node, users, given):
            families[node.op, node.inputs[0]].append(layer)
    firsts = {_product_of(family[0]): family for family in families.values() if len(family) > 1}
    parts: dict[Node, Value] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if family := firsts.get(node):
            y = _joined(node, inputs[0], family)
            ends = itertools.accumulate((layer.weights.shape[1] for layer in family), initial=0)
            for layer, cut in zip(family, itertools.pairwise(ends), strict=True):
                parts[layer.result.node] = narrow(y, y.ndim - 1, *cut)
        return parts.get(node)

    return rewrite(graph, rule) if firsts else graph


def _layer(
    node: Node, users: Mapping[Value, Sequence[Node]], given: Collection[Value]
) -> _Layer | None:
    """If only attention reads its result. Any other work is better in the product's epilogue."""

    def is_attended(x: Value) -> bool:
        return bool(users[x]) and all(
            isinstance(user.op, Attention)
            or (isinstance(user.op, Reshape | Transpose) and is_attended(user.output))
            for user in users[x]
        )

    op = node.op
    if (
        not isinstance(op, Contract)
        or op.batch
        or len(op.summed) != 1
        or op.right != op.summed + op.result[-1:]
    ):
        return None
    y, weights, bias = node.output, node.inputs[1], None
    if len(users[y]) == 1 and is_named(total := users[y][0].outputs[0], "add"):
        y, bias = total, total.node.inputs[total.node.inputs[0] is y]
        if bias.shape[-1:] != (bias.size,) or bias.size != weights.shape[1]:
            return None
        bias = bias.node.inputs[0] if isinstance(bias.op, Reshape) else bias
    is_stored = weights in given and (bias is None or bias in given)
    return _Layer(y, weights, bias) if is_stored and is_attended(y) else None


def _product_of(layer: _Layer) -> Node:
    candidates = (layer.result, *layer.result.node.inputs)
    return next(x.node for x in candidates if isinstance(x.op, Contract))


def _joined(product: Node, x: Value, family: Sequence[_Layer]) -> Value:
    assert isinstance(product.op, Contract)
    y = product.op(x, concatenate([layer.weights for layer in family], 1))
    if all(layer.bias is None for layer in family):
        return y
    biases = [
        constant(np.zeros(w.shape[1]), w.dtype) if bias is None else reshape(bias, w.shape[1:])
        for _, w, bias in family
    ]
    return y + reshape(concatenate(biases, 0), (*(1,) * (y.ndim - 1), y.shape[-1]))
