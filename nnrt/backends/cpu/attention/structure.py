"""Finding attention by its structure: a product, masks, a softmax and a product."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.vector_math import ELEMENTS, has_vector_form
from nnrt.base.arrays import Shape
from nnrt.compiler.fusion import operation_cost
from nnrt.compiler.kernels import Apply, Incoming, Term
from nnrt.graph.contraction import Contract
from nnrt.graph.core import FLOAT32, Constant, Node, Value, is_scalar, scalar_of
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Reshape

_LONGEST_CHAIN = 12  # operations between the first product and the softmax
_LONGEST_MASK = 4  # operations in a row that are cheaper than reading their result
# Where the score may stand. In each, the result only rises or only falls with it.
_MONOTONIC = dict.fromkeys(("add", "subtract", "multiply", "maximum", "minimum"), (0, 1)) | {
    "divide": (0,),
    "negative": (0,),
    "tanh": (0,),
    "where": (1, 2),
}


class Found(NamedTuple):
    """`chain` leads from the first product to the softmax. `inside` has all that goes away."""

    chain: Sequence[Value]
    weights: Value
    zeroes_nan: bool
    inside: Collection[Value]


def is_named(x: Value, name: str) -> bool:
    return isinstance(x.op, Elementwise) and x.op.name == name


def find(op: object, inputs: Sequence[Value]) -> Found | None:
    if not isinstance(op, Contract) or op.summed != op.left[-1:] or inputs[0].dtype != FLOAT32:
        return None
    inside = _reshapes(inputs[0])
    guard = _nan_guard(inside[-1])
    inside += guard
    softmax = _softmax(inside[-1])
    if not softmax or not (chain := chain_to(softmax[-1], _LONGEST_CHAIN)):
        return None
    return Found(chain, inputs[0], bool(guard), {*inside, *softmax, *chain})


def _reshapes(x: Value) -> list[Value]:
    """`x`, and what it is a reshape of that keeps the last axis."""
    is_kept = isinstance(x.op, Reshape) and x.node.inputs[0].shape[-1:] == x.shape[-1:]
    return [x, *_reshapes(x.node.inputs[0])] if is_kept else [x]


def _nan_guard(x: Value) -> list[Value]:
    """If `x` is some weights with 0 for each NaN: the values that test them, and then those."""
    if not is_named(x, "where") or scalar_of(x.node.inputs[1]) != 0:
        return []
    test, _, weights = x.node.inputs
    nodes = [test.node]
    while len(nodes) < _LONGEST_CHAIN and isinstance(nodes[-1].op, Elementwise):
        sources = [value for value in nodes[-1].inputs if not is_scalar(value)]
        if sources == [weights, weights] and is_named(nodes[-1].output, "equal"):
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
    if not is_named(y, "divide") or not is_named(powers := y.node.inputs[0], "exp"):
        return []
    if not is_named(lowered := powers.node.inputs[0], "subtract"):
        return []
    total, (x, most) = y.node.inputs[1], lowered.node.inputs
    is_sum = total.op == Reduce("sum", last) and total.node.inputs == (powers,)
    is_max = most.op == Reduce("max", last) and most.node.inputs == (x,)
    return [total, powers, lowered, most, x] if is_sum and is_max else []


def chain_to(x: Value, room: int) -> list[Value]:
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
        if chain := chain_to(source, room - 1):
            return [*chain, x]
    return []


def formula(
    chain: Sequence[Value], masks: list[tuple[Value, Shape]], factor: float = 1
) -> tuple[Term, ...]:
    """Of the last of `chain`. What it reads is added to `masks`, with the shape it stretches to."""
    terms: list[Term] = [Incoming(0, FLOAT32)]
    if factor != 1:
        terms += (
            Constant(np.float32(factor).tobytes(), (), FLOAT32),
            Apply(Elementwise("multiply", FLOAT32), (0, 1)),
        )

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
    return tuple(terms)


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


class Matrices(NamedTuple):
    """A value, and the order of axes that makes it (batch, length, width)."""

    value: Value
    axes: tuple[int, ...]


class Gradients(NamedTuple):
    """`chain` leads from the softmax's gradient to that of the first product."""

    arriving: Matrices
    chain: Sequence[Value]
    # For the queries, keys and values: the product that gives it, and the order of its axes.
    results: Mapping[Node, tuple[int, tuple[int, ...]]]
    inside: Collection[Value]


def find_gradients(
    found: Found, mixing: Node, users: Mapping[Value, Sequence[Node]]
) -> Gradients | None:
    """Those that the softmax's own rule leads to, if no reshape or dropout lies between."""
    weights, factors = found.weights, _factors(found.chain[0])
    forward = _beside(mixing, weights)
    if not (factors and forward) or any(isinstance(x.op, Reshape) for x in found.inside):
        return None
    products = [x.output for x in users[weights] if is_named(x.outputs[0], "multiply")]
    if len(products) != 2 or found.zeroes_nan:
        return None
    weighted, slopes = products
    lowered = next((x for x in slopes.node.inputs if is_named(x, "subtract")), None)
    if lowered is None:
        return None
    spread, total = lowered.node.inputs
    is_rule = total.op == Reduce("sum", (weights.ndim - 1,)) and total.node.inputs == (weighted,)
    arriving = _factors(spread) if is_rule and spread in weighted.node.inputs else None
    if not arriving or arriving[1] != forward[1]:
        return None
    chain = [slopes]
    while len(next_ := users[chain[-1]]) == 1 and _keeps_zero(next_[0], chain[-1], mixing):
        chain.append(next_[0].output)
    wanted = {
        (chain[-1], -1, factors[1]): 0,
        (chain[-1], -2, factors[0]): 1,
        (weights, -2, arriving[0]): 2,
    }
    results = {
        node: (wanted[square, *use[:2]], use[2])
        for square in (chain[-1], weights)
        for node in users[square]
        if (use := _beside(node, square)) and (square, *use[:2]) in wanted
    }
    return Gradients(arriving[0], chain, results, {spread, weighted, total, lowered, *chain})


def _keeps_zero(node: Node, x: Value, mixing: Node) -> bool:
    """Whether it scales or masks `x`, with operands that the forward pass already has."""
    others = [value for value in node.inputs if value is not x]
    is_early = all(is_scalar(y) or y.node.serial < mixing.serial for y in others)
    if not (is_early and len(others) == len(node.inputs) - 1 and node.outputs[0].shape == x.shape):
        return False
    if is_named(node.output, "where"):
        return x is not node.inputs[0] and scalar_of(others[1]) == 0
    return is_named(node.output, "multiply") or (
        is_named(node.output, "divide") and x is node.inputs[0]
    )


def _factors(square: Value) -> tuple[Matrices, Matrices] | None:
    """Of a product that is (batch, queries, keys): the one along the queries comes first."""
    op = square.op
    if not isinstance(op, Contract) or op.batch != op.result[:-2] or len(op.summed) != 1:
        return None
    found = {
        own: Matrices(x, tuple(map(labels.index, (*op.batch, own, *op.summed))))
        for x, labels in zip(square.node.inputs, (op.left, op.right), strict=True)
        for own in op.result[-2:]
        if own in labels and len(labels) == square.ndim
    }
    return (found[op.result[-2]], found[op.result[-1]]) if len(found) == 2 else None


def _beside(node: Node, square: Value) -> tuple[int, Matrices, tuple[int, ...]] | None:
    """Of a product with `square`: which axis it sums, the other factor, and its result's axes."""
    if not isinstance(op := node.op, Contract):
        return None
    other = node.inputs[node.inputs[0] is square]
    op = op if node.inputs[0] is square else Contract(op.right, op.left, op.result)
    batch = op.left[:-2]
    if set(op.batch) != set(batch) or not len(op.summed) == len(op.columns) == len(op.rows) == 1:
        return None
    axes = tuple(map(op.right.index, batch + op.summed + op.columns))
    order = tuple(map((batch + op.rows + op.columns).index, op.result))
    return op.left.index(*op.summed) - square.ndim, Matrices(other, axes), order
