"""Branches, loops and sequences. Only tensors remain of them."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nnrt.base.errors import NnrtError, require
from nnrt.base.limits import TURNS
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, move_axis, pick
from nnrt.exchange.onnx_import.loop_bodies import LoopBody, Rows, outer_names
from nnrt.exchange.onnx_import.loops import choose, repeat, repeat_while, require_written
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.shapes import in_parts
from nnrt.exchange.onnx_import.source import Graph, support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, constant, reshape
from nnrt.graph.sizes import agree, larger


@rule("If")
def branch(
    condition: Tensor, *, then_branch: Graph, else_branch: Graph, scope: Scope
) -> tuple[Any, ...]:
    """Outside a loop, each way that the data take gets a program of its own."""
    if not scope.answers.varies(condition):
        return tuple(scope.run(then_branch if scope.number(condition) else else_branch, []))
    branches = then_branch, else_branch
    names = list(dict.fromkeys(name for graph in branches for name in outer_names(graph)))
    read = {
        name: x
        for name in names
        if isinstance(x := _outer(name, scope), Tensor) and scope.answers.varies(x)
    }
    runs = [partial(scope.run, replace(graph, inputs=list(read))) for graph in branches]
    return tuple(choose(condition, runs, list(read.values()), scope.answers))


def _outer(name: str, scope: Scope) -> Any:
    return scope.run(Graph([], [name], [], {}), [])[0]


@rule("Loop")
def loop(
    most: Tensor | None = None,
    goes_on: Tensor | None = None,
    *states: Any,
    body: Graph,
    scope: Scope,
) -> tuple[Any, ...]:
    form, answers = LoopBody(body, states), scope.answers
    is_counted = most and (not goes_on or (form.never_stops and algebra.uniform(goes_on)))
    if most and is_counted and not answers.varies(most):
        return _counted(form, larger(0, scope.size(most)), scope)
    answers.has_loops = True
    if answers.keeps_loops:
        with suppress(NnrtError):
            return _conditional(form, most, goes_on, scope)
    carried, rows = list(states), []
    for turn in range(scope.number(most)) if most else itertools.count():
        if goes_on and not scope.number(goes_on):
            break
        require_written(turn + 1, answers)
        condition, *results = scope.run(body, [constant(turn, INT64), constant(True), *carried])
        goes_on = condition if goes_on or not most else None
        carried = results[: len(states)]
        rows.append(results[len(states) :])
    support(rows or scope.outputs <= len(states), "collecting from a loop that never turns")
    return *carried, *(algebra.stack(column) for column in zip(*rows, strict=True))


def _counted(form: LoopBody, count: int, scope: Scope) -> tuple[Any, ...]:
    if count > TURNS.most:
        TURNS.check(int(count), "it would make")
    graph, walked = form.walking(lambda name: _outer(name, scope), count)
    kept = len(form.states)

    def step(states: list[Any], items: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        _, *results = scope.run(graph, [items[0], constant(True), *states, *items[1:]])
        return results[:kept], results[kept:]

    sequences = [algebra.counting(count, 0, 1, INT64), *walked]
    last, stacks = repeat(step, form.states, sequences, scope.answers)
    if count == 0 and len(graph.outputs) > 1 + kept:
        first = [constant(0, INT64), *(algebra.full(x.shape[1:], 0, x.dtype) for x in walked)]
        stacks = [Tensor((0, *y.shape), y.dtype) for y in step(list(form.states), first)[1]]
    return form.results(last, stacks)


def _conditional(
    form: LoopBody, most: Tensor | None, goes_on: Tensor | None, scope: Scope
) -> tuple[Any, ...]:
    """One that collects items runs twice, because their number must be known first."""
    kept, heeds = len(form.states), bool(goes_on or not most)

    def within(turn: Tensor, condition: Tensor | None) -> Tensor:
        condition = reshape(condition, ()) if condition and heeds else constant(True)
        return algebra.where(turn < reshape(most, ()), condition, False) if most else condition

    def step(slots: list[Tensor]) -> list[Tensor]:
        _, turn, *states = slots
        condition, *results = scope.run(form.graph, [turn, constant(True), *states])
        return [within(turn + 1, condition), turn + 1, *results[:kept]]

    first = constant(0, INT64)
    turns, *last = repeat_while(step, [within(first, goes_on), first, *form.states], scope.answers)
    if len(form.graph.outputs) == 1 + kept:
        return form.results(last, [])
    return _counted(form, scope.size(turns), scope)


@rule("Scan")
def scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scope: Scope,
) -> tuple[Tensor, ...]:
    support(scope.opset >= 9, "its form before opset 9")
    count = len(inputs) - num_scan_inputs
    scanned = itertools.zip_longest(inputs[count:], scan_input_axes, scan_input_directions)
    sequences = [
        _turned(move_axis(x, axis_in(x.ndim, axis or 0), 0), back) for x, axis, back in scanned
    ]
    lengths = [x.shape[0] for x in sequences]
    require(
        all(agree(n, lengths[0]) for n in lengths),
        f"expected inputs of one length, found {lengths}",
    )

    def step(states: list[Any], items: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        results = scope.run(body, [*states, *items])
        return results[:count], results[count:]

    states, stacks = repeat(step, inputs[:count], sequences, scope.answers)
    support(stacks or scope.outputs <= count, "collecting from a loop that never turns")
    collected = itertools.zip_longest(stacks, scan_output_axes, scan_output_directions)
    return *states, *(
        move_axis(_turned(y, back), 0, axis_in(y.ndim, axis or 0)) for y, axis, back in collected
    )


def _turned(x: Tensor, is_backward: int | None) -> Tensor:
    return algebra.crop(x, {0: slice(None, None, -1)}) if is_backward else x


@rule("SequenceConstruct", "SequenceEmpty")
def sequence(*items: Tensor, dtype: int = 0) -> list[Tensor]:
    return list(items)


@rule("SequenceLength")
def sequence_length(items: Sequence[Tensor]) -> Tensor:
    return constant(items.stack.shape[0] if isinstance(items, Rows) else len(items), INT64)


@rule("SequenceAt")
def sequence_at(items: Sequence[Tensor], position: Tensor, *, scope: Scope) -> Tensor:
    return items[_position(items, scope.number(position))]


@rule("SequenceInsert")
def sequence_insert(
    items: Sequence[Tensor], item: Tensor, position: Tensor | None = None, *, scope: Scope
) -> list[Tensor]:
    index = scope.number(position) if position else len(items)
    index = index if index == len(items) else _position(items, index)
    return [*items[:index], item, *items[index:]]


@rule("SequenceErase")
def sequence_erase(
    items: Sequence[Tensor], position: Tensor | None = None, *, scope: Scope
) -> list[Tensor]:
    index = _position(items, scope.number(position) if position else -1)
    return [*items[:index], *items[index + 1 :]]


def _position(items: Sequence[Tensor], index: int) -> int:
    require(-len(items) <= index < len(items), f"a sequence of {len(items)} has no item {index}")
    return index % len(items)


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int, scope: Scope
) -> list[Tensor]:
    axis = axis_in(x.ndim, axis)
    if split and split.ndim:
        return in_parts(x, axis, scope.numbers(split))
    if not split and not keepdims:
        return [pick(x, i, axis) for i in range(x.shape[axis])]
    step = scope.number(split) if split else 1
    return [algebra.narrow(x, axis, i, i + step) for i in range(0, x.shape[axis], step)]


@rule("ConcatFromSequence")
def concatenate_sequence(items: Sequence[Tensor], *, axis: int, new_axis: int) -> Tensor:
    if isinstance(items, Rows):
        if new_axis:
            return move_axis(items.stack, 0, axis_in(items.stack.ndim, axis))
        y = move_axis(items.stack, 0, axis := axis_in(items.stack.ndim - 1, axis))
        return reshape(
            y, (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :])
        )
    return algebra.stack(items, axis) if new_axis else algebra.concatenate(items, axis)


@rule("Optional", "OptionalGetElement")
def optional(x: Any = None, *, type: object = None) -> Any:
    return x


@rule("OptionalHasElement")
def has_element(x: Any = None) -> Tensor:
    return constant(x is not None)
