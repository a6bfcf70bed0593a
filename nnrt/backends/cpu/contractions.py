"""Putting each contraction in the form that suits vector code."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nnrt.compiler.memory import VIEWS, strides_of
from nnrt.compiler.passes.folding import known_values
from nnrt.compiler.passes.products import product_as_sum
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract, Labels
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import total
from nnrt.graph.sizes import hint_of, is_surely_at_most, is_symbolic
from nnrt.graph.views import Reshape, Transpose, contiguous, long_axes, reorders, reshape, transpose

# A sum this long with this few results is split, so that threads can share it.
_LONG_SUM, _FEW_RESULTS, _FEW_COLUMNS = 2048, 2**15, 128
_MOST_PARTS = 8


def orient_contractions(graph: Graph, fixed: Collection[Value]) -> Graph:
    """Leave only products whose result is (batch, rows, columns), with columns to fill vectors."""
    known, users = known_values(graph, fixed), graph.users()
    outside_loops = set(graph.nodes)
    matrices: dict[Value, tuple[Contract, Value, Value]] = {}  # how each product of two came about

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op, source = node.op, node.inputs[0] if node.inputs else None
        if source in matrices and len(users[source]) == 1:
            product, a, b = matrices[source]
            if isinstance(op, Reshape) and long_axes(node.output) == long_axes(source):
                matrices[node.output] = matrices[source]
            elif isinstance(op, Transpose) and reorders(source, op.axes):
                # As a pointwise filter's gradient is. The solver can then join the product.
                turned = replace(product, result=product.result[::-1])
                return reshape(_oriented(turned, a, b, packed_once=False), node.output.shape)
        if not isinstance(op, Contract):
            return None
        sizes = op.sizes(*(value.shape for value in inputs))
        op = Contract(
            *(
                tuple(i for i in labels if sizes[i] != 1)
                for labels in (op.left, op.right, op.result)
            )
        )
        a, b = (reshape(x, long_axes(x)) for x in inputs)
        # Weights are packed just once if they are known, or for all the turns of a loop.
        packed_once = node not in outside_loops or not known.isdisjoint(node.inputs)
        if len(op.rows) == len(op.columns) == 1 and not (op.batch or packed_once):
            matrices[node.output] = op, a, b
        return reshape(_oriented(op, a, b, packed_once), node.output.shape)

    return rewrite(graph, rule)


def _turning_pays(op: Contract, a: Value, b: Value, results: int) -> bool:
    """Whether packing `b` would transpose it, where the transposed product moves far less."""
    across = op.rows and op.columns and strides_of(b)[op.right.index(op.columns[-1])] != 1
    return bool(across) and not op.batch and hint_of(3 * (a.size + results)) < hint_of(b.size)


def _oriented(op: Contract, a: Value, b: Value, packed_once: bool) -> Value:
    sizes = op.sizes(a.shape, b.shape)
    is_symmetric = a.dtype.kind == "f"  # an integer kernel takes its weights on the right
    if is_symmetric and op.rows and (not op.columns or op.result[-1] in op.rows):
        op, a, b = Contract(op.right, op.left, op.result), b, a
    if not packed_once and _turning_pays(op, a, b, math.prod(sizes[i] for i in op.result)):
        op, a, b = Contract(op.right, op.left, op.result), b, a
    # With the channel as a batch axis, as in a depthwise layer, vectors run along the batch.
    depthwise = op.batch and op.batch[-1] in (op.result[-2:] if op.columns else op.result[-1:])
    narrow = is_surely_at_most(math.prod(sizes[label] for label in op.columns), 3)
    if not op.summed or not op.columns or (depthwise and (narrow or op.result[-1] in op.batch)):
        return product_as_sum(op, a, b, _loop_order(op, a, b))

    order = op.batch + op.rows + op.columns
    outermost, parts = _parts({label: sizes[label] for label in op.summed})
    depth, rows, results = (
        hint_of(math.prod(sizes[i] for i in axes)) for axes in (op.summed, op.rows, order)
    )
    if parts == 1 or depth < _LONG_SUM or results > _FEW_RESULTS or results > _FEW_COLUMNS * rows:
        y = Contract(op.left, op.right, order)(a, b)
    else:
        part = max(sizes) + 1
        sizes = sizes | {part: parts, outermost: sizes[outermost] // parts}
        left = _with_label_before(part, outermost, op.left)
        right = _with_label_before(part, outermost, op.right)
        a, b = (reshape(x, (sizes[i] for i in labels)) for x, labels in ((a, left), (b, right)))
        y = total(Contract(left, right, (part, *order))(a, b), [0])
        y = reshape(y, y.shape[1:])
    return transpose(y, map(order.index, op.result))


def _parts(summed: Mapping[int, int]) -> tuple[int, int]:
    """The label at which a long sum can be cut, and into how many parts."""
    for label, size in summed.items():
        if not is_symbolic(size):
            parts = max(n for n in range(1, _MOST_PARTS + 1) if size % n == 0)
            if parts > 1 or not is_symbolic(tuple(summed.values())):
                return label, parts
    label, size = next(iter(summed.items()))
    return label, size if len(summed) > 1 else 1


def _with_label_before(new: int, old: int, labels: Labels) -> Labels:
    at = labels.index(old)
    return (*labels[:at], new, *labels[at:])


def _loop_order(op: Contract, a: Value, b: Value) -> Labels:
    """A fused reduction loops in the larger input's order."""
    larger, smaller = (
        (op.left, op.right) if hint_of(a.size) >= hint_of(b.size) else (op.right, op.left)
    )
    last = larger[-1:] if larger[-1:] == op.result[-1:] else ()  # the axis for vectors stays last
    return (*(label for label in dict.fromkeys(larger + smaller) if label not in last), *last)


def copy_strided_operands(graph: Graph) -> Graph:
    """Copy a small strided operand of a product first: a kernel would gather it again and again."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not isinstance(node.op, Elementwise):
            return None
        operands = [contiguous(x) if _worth_copying(x, node.output) else x for x in inputs]
        return None if operands == list(inputs) else node.op(*operands)

    return rewrite(graph, rule)


def _worth_copying(x: Value, result: Value) -> bool:
    if not isinstance(x.op, VIEWS) or 4 * hint_of(x.size) > hint_of(result.size):
        return False
    steps = [step for size, step in zip(x.shape, strides_of(x), strict=True) if size != 1]
    return bool(steps) and steps[-1] not in (0, 1)
