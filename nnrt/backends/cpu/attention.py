"""Attention as one kernel, found by its structure: a product, masks, a softmax and a product."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.vector_math import ELEMENTS, has_vector_form
from nnrt.base.arrays import Array, Shape
from nnrt.compiler.fusion import operation_cost
from nnrt.compiler.kernels import Apply, CustomKernel, Incoming, Term
from nnrt.compiler.memory import strides_of
from nnrt.compiler.passes.products import aligned
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract
from nnrt.graph.core import FLOAT32, Constant, Graph, Node, Type, Value, is_scalar, scalar_of
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import is_surely_at_most, is_symbolic
from nnrt.graph.views import Reshape, contiguous, move_axis, reshape, transpose

_LONGEST_CHAIN = 12  # operations between the first product and the softmax
_LONGEST_MASK = 4  # operations in a row that are cheaper than reading their result
_WIDEST_HEAD = 1024  # which the scratch space has room for
_FEW_QUERIES = 7  # would leave the kernel's vectors half empty
# Where the score may stand. In each, the result only rises or only falls with it.
_MONOTONIC = dict.fromkeys(("add", "subtract", "multiply", "maximum", "minimum"), (0, 1)) | {
    "divide": (0,),
    "negative": (0,),
    "tanh": (0,),
    "where": (1, 2),
}


@dataclass(frozen=True)
class Attention(CustomKernel):
    """(queries, keys, values, masks...) -> (batch, queries, width of the values)

    The first three are (batch, length, width) and each mask is (batch, queries, keys). The batch
    may have several axes, and any axis of size 1 stretches. The last term of `scoring` goes into
    the softmax: its input 0 is a query times a key, and the others are the masks.
    """

    scoring: tuple[Term, ...]
    zeroes_nan: bool  # in a row of weights, as PyTorch does where every key is masked

    def infer(self, q: Value, k: Value, v: Value, *masks: Value) -> Type:
        return (*q.shape[:-1], v.shape[-1]), FLOAT32

    def evaluate(self, q: Array, k: Array, v: Array, *masks: Array) -> Array:
        inputs, terms = [q @ k.swapaxes(-1, -2), *masks], list[Array]()
        for term in self.scoring:
            if isinstance(term, Apply):
                terms.append(term.op.evaluate(*(terms[i] for i in term.operands)))
            else:
                assert isinstance(term, Incoming | Constant)
                terms.append(inputs[term.index] if isinstance(term, Incoming) else term.evaluate())
        powers = np.exp(terms[-1] - terms[-1].max(-1, keepdims=True, initial=-np.inf))
        weights = powers / powers.sum(-1, keepdims=True)
        return np.asarray((np.nan_to_num(weights) if self.zeroes_nan else weights) @ v)


class _Found(NamedTuple):
    """`chain` leads from the first product to the softmax. `inside` has all that goes away."""

    chain: Sequence[Value]
    weights: Value
    zeroes_nan: bool
    inside: Collection[Value]


def fuse_attention(graph: Graph) -> Graph:
    if not any(_is(node.outputs[0], "exp") for node in graph.nodes):
        return graph
    users, outputs, wanted = graph.users(), set(graph.outputs), set[Node]()
    for node in graph.nodes:
        if found := _found(node.op, node.inputs):
            readers = {node, *(x.node for x in found.inside)}
            if all(x not in outputs and readers.issuperset(users[x]) for x in found.inside):
                wanted.add(node)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        found = _found(node.op, inputs) if node in wanted else None
        return found and _fused(found, node.op, inputs[1])

    return rewrite(graph, rule) if wanted else graph


def _is(x: Value, name: str) -> bool:
    return isinstance(x.op, Elementwise) and x.op.name == name


def _found(op: object, inputs: Sequence[Value]) -> _Found | None:
    if not isinstance(op, Contract) or op.summed != op.left[-1:] or inputs[0].dtype != FLOAT32:
        return None
    inside = _reshapes(inputs[0])
    guard = _nan_guard(inside[-1])
    inside += guard
    softmax = _softmax(inside[-1])
    if not softmax or not (chain := _chain(softmax[-1], _LONGEST_CHAIN)):
        return None
    return _Found(chain, inputs[0], bool(guard), {*inside, *softmax, *chain})


def _reshapes(x: Value) -> list[Value]:
    """`x`, and what it is a reshape of that keeps the last axis."""
    is_kept = isinstance(x.op, Reshape) and x.node.inputs[0].shape[-1:] == x.shape[-1:]
    return [x, *_reshapes(x.node.inputs[0])] if is_kept else [x]


def _nan_guard(x: Value) -> list[Value]:
    """If `x` is some weights with 0 for each NaN: the values that test them, and then those."""
    if not _is(x, "where") or scalar_of(x.node.inputs[1]) != 0:
        return []
    test, _, weights = x.node.inputs
    nodes = [test.node]
    while len(nodes) < _LONGEST_CHAIN and isinstance(nodes[-1].op, Elementwise):
        sources = [value for value in nodes[-1].inputs if not is_scalar(value)]
        if sources == [weights, weights] and _is(nodes[-1].output, "equal"):
            answer = np.array([np.nan, 1], FLOAT32)
            for node in reversed(nodes):
                (answer,) = node.op.run(
                    [x.op.run(())[0] if is_scalar(x) else answer for x in node.inputs]
                )
            return [*(node.output for node in nodes), weights] * (answer.tolist() == [True, False])
        if len(sources) != 1:
            break
        nodes.append(sources[0].node)
    return []


def _softmax(y: Value) -> list[Value]:
    """If `y` is a softmax along the last axis: the values that make it, and then its input."""
    last = (y.ndim - 1,)
    if not _is(y, "divide") or not _is(powers := y.node.inputs[0], "exp"):
        return []
    if not _is(lowered := powers.node.inputs[0], "subtract"):
        return []
    total, (x, most) = y.node.inputs[1], lowered.node.inputs
    is_sum = total.op == Reduce("sum", last) and total.node.inputs == (powers,)
    is_max = most.op == Reduce("max", last) and most.node.inputs == (x,)
    return [total, powers, lowered, most, x] if is_sum and is_max else []


def _chain(x: Value, room: int) -> list[Value]:
    """The values from a product to `x`, each of which follows from the one before."""
    op, inputs = x.op, x.node.inputs
    if isinstance(op, Contract):
        is_plain = len(op.summed) == 1 and op.columns[-1:] == op.result[-1:]
        return [x] if is_plain else []
    places = _MONOTONIC.get(op.name, ()) if isinstance(op, Elementwise) else ()
    sources = [
        inputs[i] for i in places if inputs[i].shape == x.shape and inputs.count(inputs[i]) == 1
    ]
    for source in (sources or _reshapes(x)[1:2]) if room else ():
        if chain := _chain(source, room - 1):
            return [*chain, x]
    return []


def _fused(found: _Found, second: object, values: Value) -> Value | None:
    first = found.chain[0].op
    assert isinstance(first, Contract) and isinstance(second, Contract)
    if len(second.columns) != 1:
        return None
    scores, weights = found.chain[0], found.weights
    # Reshapes on the way merge and split the batch. The kernel takes its finest form.
    outer = max((_without_ones(x.shape[:-1]) for x in (*found.chain, weights)), key=len)
    rows, key, depth = first.result[:-1], first.result[-1:], first.summed
    queries, keys = scores.node.inputs
    q = _refined(aligned(queries, first.left, rows + depth), scores.shape[:-1], outer)
    k = _refined(aligned(keys, first.right, rows + key + depth), scores.shape[:-1], outer)
    values = aligned(values, second.right, second.left + second.columns)
    v = _refined(values, weights.shape[:-1], outer)
    terms, leaves = _scoring(found.chain)
    masks = [_refined(_with_rank(x, len(shape)), shape[:-1], outer) for x, shape in leaves]
    if q is None or k is None or v is None or None in masks or not outer:
        return None
    widths = q.shape[-1], v.shape[-1]
    if (
        is_symbolic(widths)
        or max(widths) > _WIDEST_HEAD
        or is_surely_at_most(outer[-1], _FEW_QUERIES)
    ):
        return None
    if q.shape[:-1] != outer or k.shape[-3] != 1 or v.shape[-3] != 1:
        return None
    if any(x.dtype not in ELEMENTS for x, _ in leaves):
        return None
    k, v = (reshape(x, (*x.shape[:-3], *x.shape[-2:])) for x in (k, v))
    q = q if strides_of(q)[-1] == 1 else contiguous(q)
    y = Attention(terms, found.zeroes_nan)(
        q, k, v, *(_along_queries(x) for x in masks if x is not None)
    )
    y = reshape(y, (*weights.shape[:-1], widths[1]))
    return transpose(y, map((second.left[:-1] + second.columns).index, second.result))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _refined(x: Value, coarse: Shape, fine: Shape) -> Value | None:
    """The leading axes of `x` stretch to `coarse`. Split them so that they stretch to `fine`."""
    shape: list[int] = []
    for size, own in zip(coarse, x.shape, strict=False):
        start = len(shape)
        ends = (n for n in range(start, len(fine) + 1) if math.prod(fine[start:n]) == size)
        if (end := next(ends, None)) is None:
            return None
        shape += fine[start:end] if own != 1 else [1] * (end - start)
    return reshape(x, (*shape, *x.shape[len(coarse) :]))


def _scoring(chain: Sequence[Value]) -> tuple[tuple[Term, ...], list[tuple[Value, Shape]]]:
    """Also its masks, each with the shape that it stretches to."""
    terms: list[Term] = [Incoming(0, FLOAT32)]
    masks: list[tuple[Value, Shape]] = []

    def term(x: Value, shape: Shape) -> int:
        if isinstance(x.op, Constant) and x.size == 1:
            terms.append(x.op)
        elif isinstance(x.op, Elementwise) and _is_square(x) and _follows_from_lines(x):
            terms.append(Apply(x.op, tuple([term(value, shape) for value in x.node.inputs])))
        else:
            masks.append((x, shape))
            terms.append(Incoming(len(masks), x.dtype))
        return len(terms) - 1

    for before, x in itertools.pairwise(chain):
        if isinstance(x.op, Elementwise):
            score = len(terms) - 1
            operands = [score if y is before else term(y, x.shape) for y in x.node.inputs]
            terms.append(Apply(x.op, tuple(operands)))
    return tuple(terms), masks


def _is_square(x: Value) -> bool:
    return x.ndim > 1 and 1 not in x.shape[-2:]


def _follows_from_lines(mask: Value, room: int = _LONGEST_MASK) -> bool:
    """Whether it is a short formula of rows and columns, as a causal one is of positions."""
    if not _is_square(mask):
        return True
    is_cheap = (
        isinstance(op := mask.op, Elementwise) and has_vector_form(op) and operation_cost(op) == 1
    )
    if not (room and is_cheap and mask.dtype in ELEMENTS):
        return False
    return all(_follows_from_lines(x, room - 1) for x in mask.node.inputs)


def _along_queries(mask: Value) -> Value:
    """The kernel's vectors run along the queries."""
    if mask.shape[-2] == 1 or strides_of(mask)[-2] in (0, 1):
        return mask
    return move_axis(contiguous(move_axis(mask, -2, -1)), -1, -2)
