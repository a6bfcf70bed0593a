"""Loops that stay loops. Their bodies are ordinary functions, which start from slots."""

from collections.abc import Sequence
from itertools import islice

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import require
from nnrt.base.limits import TURNS
from nnrt.functions.checks import axis_of, expect_shape
from nnrt.functions.registry import internal
from nnrt.graph.core import BOOL, Graph, Value, placeholder
from nnrt.graph.elementwise import cast, logical_not
from nnrt.graph.indices import required
from nnrt.graph.loop import inline, scan, trace_loop
from nnrt.graph.sizes import agree
from nnrt.graph.views import full, move_axis, reshape


@internal("Slot")
def slot(like: Value | None = None, *, without: int | None, size: Shape, type: DType) -> Value:
    """A state or an item in one turn: of this `size`, or `like` a value `without` an axis."""
    if like is None:
        return placeholder(size, type)
    axis = None if without is None else axis_of(like, without)
    return placeholder(tuple(n for i, n in enumerate(like.shape) if i != axis), like.dtype)


@internal("Loop")
def loop(
    *inputs: Value, states: int, walked: Shape, stacked: Shape, reverse: bool
) -> Sequence[Value]:
    """(first states, sequences, their slots, next states, items) -> (last states, stacked items)

    `walked` and `stacked` have the axis of each sequence and of each result.
    """
    given, count = iter(inputs), states + len(walked)
    first, sources, slots = (list(islice(given, n)) for n in (states, len(walked), count))
    body = _body(slots, list(given), first)
    sequences = [move_axis(x, axis, 0) for x, axis in zip(sources, walked, strict=True)]
    lengths = [x.shape[0] for x in sequences]
    require(
        all(agree(lengths[0], length) for length in lengths),
        f"expected sequences of one length, found {lengths}",
    )

    def step(carried: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = inline(body, [*carried, *items])
        return results[:states], results[states:]

    last, stacks = scan(step, first, sequences, reverse=reverse)
    return [*last, *(move_axis(y, 0, axis) for y, axis in zip(stacks, stacked, strict=True))]


@internal("Loop")
def conditional_loop(*inputs: Value, is_checked: bool) -> Sequence[Value]:
    """(first states, their slots, next states) -> last states

    It turns while the first is true. If it `is_checked`, the first result is true, and refuses a
    loop that does not end.
    """
    count = len(inputs) // 3
    first = inputs[:count]
    body = _body(inputs[count : 2 * count], inputs[2 * count :], first)
    turns = full((TURNS.most,), 0, BOOL)
    goes_on, *last = trace_loop(
        lambda slots: inline(body, slots[:count]), first, [turns], reverse=False, ends_early=True
    )
    if not is_checked:
        return [goes_on, *last]
    limit = f"{TURNS.most:,} turns, which the environment variable {TURNS.variable} sets"
    has_ended = logical_not(goes_on)
    return [required(has_ended, has_ended, f"expected it to end within {limit}"), *last]


def _body(slots: Sequence[Value], results: Sequence[Value], first: Sequence[Value]) -> Graph:
    following = [
        cast(reshape(expect_shape(y, x.shape, "a state"), x.shape), x.dtype)
        for x, y in zip(first, results, strict=False)
    ]
    return Graph(slots, [*following, *results[len(first) :]])
