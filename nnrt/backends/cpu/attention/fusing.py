"""The pass that puts the attention kernels in the place of what `structure` finds."""

import math
from collections.abc import Sequence

from nnrt.backends.cpu.attention.primitives import Attention, AttentionGradients, Normalizers
from nnrt.backends.cpu.attention.structure import (
    Found,
    Gradients,
    find,
    find_gradients,
    formula,
    is_named,
)
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.vector_math import ELEMENTS
from nnrt.base.arrays import Shape, ceil_div
from nnrt.compiler.memory import strides_of
from nnrt.compiler.passes.products import aligned
from nnrt.compiler.passes.rewriting import Scratch, rewrite
from nnrt.graph.contraction import Contract
from nnrt.graph.core import Graph, Node, Value, scalar_of
from nnrt.graph.reductions import total
from nnrt.graph.sizes import is_surely_at_most, is_symbolic
from nnrt.graph.views import Reshape, Transpose, contiguous, move_axis, narrow, reshape, transpose

_WIDEST_HEAD = 1024  # which the scratch space has room for
_FEW_QUERIES = 7  # would leave the kernel's vectors half empty
_FEW_SCORES = 2**18  # in a head. With fewer, keeping them is faster than computing them again
_PART_FLOATS = 2**16  # in the gradients of a part of the keys


def fuse_attention(graph: Graph, target: Target) -> Graph:
    assert isinstance(graph, Scratch)  # so values that are not replaced stay the same
    if not any(is_named(node.outputs[0], "exp") for node in graph.nodes):
        return graph
    users, outputs, wanted = graph.users(), set(graph.outputs), dict[Node, Gradients | None]()
    for node in graph.nodes:
        if found := find(node.op, node.inputs):
            gradients = (
                find_gradients(found, node, users) if _is_long(found, node, target) else None
            )
            inside = {*found.inside, *(gradients.inside if gradients else ())}
            readers = {node, *(x.node for x in inside), *(gradients.results if gradients else ())}
            if all(x not in outputs and readers.issuperset(users[x]) for x in inside):
                wanted[node] = gradients
    replaced: dict[Value, Value] = {}
    backward: dict[Node, tuple[_Fused, Gradients]] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node in backward:
            fused, gradients = backward[node]
            (which, axes), (dy, order) = gradients.results[node], gradients.arriving
            y = transpose(
                fused.gradients(gradients, transpose(replaced.get(dy, dy), order))[which], axes
            )
        elif node in wanted and (found := find(node.op, inputs)):
            if not (fused := _Fused(found, node.op, inputs[1], not wanted[node])).fits():
                return None
            y = fused.result()
            if own := wanted[node]:
                backward.update(dict.fromkeys(own.results, (fused, own)))
        else:
            return None
        return replaced.setdefault(node.output, y)

    return rewrite(graph, rule) if wanted else graph


def _is_long(found: Found, mixing: Node, target: Target) -> bool:
    """Whether the gradients' kernel can take it, and would pay."""
    shape, first = found.weights.shape, found.chain[0]
    assert isinstance(first.op, Contract) and isinstance(mixing.op, Contract)
    depth = first.op.sizes(*(x.shape for x in first.node.inputs))[first.op.summed[0]]
    widths = [mixing.output.shape[mixing.op.result.index(i)] for i in mixing.op.columns]
    if is_symbolic((*shape[-2:], depth)) or len(shape) < 2 or math.prod(shape[-2:]) < _FEW_SCORES:
        return False
    return widths == [depth] and depth % target.lanes == 0


class _Fused:
    """Reshapes on the way merge and split the batch. The kernels take its finest form."""

    def __init__(self, found: Found, second: object, values: Value, is_alone: bool) -> None:
        scores, weights = found.chain[0], found.weights
        first = scores.op
        assert isinstance(first, Contract) and isinstance(second, Contract)
        self._found, self._second = found, second
        shapes = (tuple(n for n in x.shape[:-1] if n != 1) for x in (*found.chain, weights))
        self._outer = max(shapes, key=len)
        rows, (queries, keys) = first.result[:-1], scores.node.inputs
        self._masks: list[tuple[Value, Shape]] = []
        factor = 1.0
        if is_alone:  # with no gradient, whose products would need the scaled factors
            (queries, factor), (keys, other) = _unscaled(queries), _unscaled(keys)
            factor *= other
        self._scoring = formula(found.chain, self._masks, factor)
        self._given = [
            (aligned(queries, first.left, rows + first.summed), scores.shape),
            (aligned(keys, first.right, first.result + first.summed), scores.shape),
            (aligned(values, second.right, second.left + second.columns), weights.shape),
        ]
        self._gradients: list[Value] = []

    def fits(self) -> bool:
        parts = [_refined(*each, self._outer) for each in (*self._given, *self._masks)]
        if None in parts or not self._outer or len(self._second.columns) != 1:
            return False
        q, k, v, *masks = (x for x in parts if x is not None)
        widths = q.shape[-1], v.shape[-1]
        return (
            not is_symbolic(widths)
            and max(widths) <= _WIDEST_HEAD
            and not is_surely_at_most(self._outer[-1], _FEW_QUERIES)
            and q.shape[:-1] == self._outer
            and k.shape[-3] == v.shape[-3] == 1
            and all(x.dtype in ELEMENTS for x in masks)
        )

    def result(self) -> Value:
        second, operands = self._second, self._operands()
        self._y = Attention(self._scoring, self._found.zeroes_nan)(*operands)
        y = reshape(self._y, (*self._found.weights.shape[:-1], self._y.shape[-1]))
        return transpose(y, map((second.left[:-1] + second.columns).index, second.result))

    def gradients(self, found: Gradients, dy: Value) -> Sequence[Value]:
        """For the queries, keys and values, each as (batch, length, width)."""
        if not self._gradients:
            sloping, batch = formula(found.chain, self._masks), dy.shape[:-2]
            (q, k, v, *masks), dy = self._operands(), reshape(dy, self._y.shape)
            (queries, width), keys, axis = q.shape[-2:], k.shape[-2], q.ndim - 1
            part = ceil_div(keys, ceil_div(keys * width, _PART_FLOATS))
            normalizers = Normalizers(self._scoring)(q, k, *masks)
            mean = total(self._y * dy, [axis])
            rows = AttentionGradients(self._scoring, sloping, part)(
                q, k, v, dy, normalizers, mean, *masks
            )
            parts = rows.shape[-3]
            dq = total(narrow(rows, axis, 2 * part, 2 * part + queries), [axis - 1])
            self._gradients = [reshape(dq, (*batch, queries, width))]
            for start in (0, part):
                own = reshape(
                    narrow(rows, axis, start, start + part), (*batch, parts * part, width)
                )
                self._gradients.append(narrow(own, len(batch), 0, keys))
        return self._gradients

    def _operands(self) -> list[Value]:
        parts = (_refined(*each, self._outer) for each in (*self._given, *self._masks))
        q, k, v, *masks = (x for x in parts if x is not None)
        k, v = (reshape(x, (*x.shape[:-3], *x.shape[-2:])) for x in (k, v))
        return [q, k, v, *map(_along_queries, masks)]


def _unscaled(x: Value) -> tuple[Value, float]:
    """Without a constant factor, which costs nothing among the masks."""
    if isinstance(x.op, Reshape | Transpose):
        source, factor = _unscaled(x.node.inputs[0])
        return x if factor == 1 else x.op(source), factor
    if is_named(x, "multiply") and (factor := scalar_of(x.node.inputs[1])) and 0.01 < factor < 1:
        return reshape(x.node.inputs[0], x.shape), factor
    return x, 1


def _refined(x: Value, shape: Shape, fine: Shape) -> Value | None:
    """`x` stretches to all but the last axis of `shape`. Split those to stretch to `fine`."""
    given = (1,) * (len(shape) - x.ndim) + x.shape
    sizes: list[int] = []
    for size, own in zip(shape[:-1], given, strict=False):
        start = len(sizes)
        ends = (n for n in range(start, len(fine) + 1) if math.prod(fine[start:n]) == size)
        if (end := next(ends, None)) is None:
            return None
        sizes += fine[start:end] if own != 1 else [1] * (end - start)
    return reshape(x, (*sizes, *given[len(shape) - 1 :]))


def _along_queries(mask: Value) -> Value:
    """The kernels' vectors run along the queries."""
    if mask.shape[-2] == 1 or strides_of(mask)[-2] in (0, 1):
        return mask
    return move_axis(contiguous(move_axis(mask, -2, -1)), -1, -2)
