"""Branches, loops and sequences. They are resolved on import, so only tensors remain."""

import itertools
from collections.abc import Sequence
from typing import Any

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, pick
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.shapes import in_parts
from nnrt.exchange.onnx_import.source import Graph, support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, constant

_MOST_TURNS = 10_000
_TOO_OFTEN = f"it turns more often than the limit of {_MOST_TURNS}"


@rule("If")
def branch(
    condition: Tensor, *, then_branch: Graph, else_branch: Graph, scope: Scope
) -> tuple[Any, ...]:
    return tuple(scope.run(then_branch if scope.number(condition) else else_branch, []))


@rule("Loop")
def loop(
    most: Tensor | None = None,
    goes_on: Tensor | None = None,
    *states: Any,
    body: Graph,
    scope: Scope,
) -> tuple[Any, ...]:
    carried, rows = list(states), []
    for turn in range(scope.number(most)) if most else itertools.count():
        if goes_on and not scope.number(goes_on):
            break
        require(turn < _MOST_TURNS, _TOO_OFTEN)
        condition, *results = scope.run(body, [constant(turn, INT64), constant(True), *carried])
        goes_on = condition if goes_on or not most else None
        carried = results[: len(states)]
        rows.append(results[len(states) :])
    support(rows or scope.outputs <= len(states), "collecting from a loop that never turns")
    return *carried, *(algebra.stack(column) for column in zip(*rows, strict=True))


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
    states, columns, rows = list(inputs[:count]), [], []
    scanned = itertools.zip_longest(inputs[count:], scan_input_axes, scan_input_directions)
    for x, axis, backward in scanned:
        axis = axis_in(x.ndim, axis or 0)
        require(x.shape[axis] <= _MOST_TURNS, _TOO_OFTEN)
        columns.append([pick(x, i, axis) for i in range(x.shape[axis])][:: -1 if backward else 1])
    for items in zip(*columns, strict=True):
        results = scope.run(body, [*states, *items])
        states = results[:count]
        rows.append(results[count:])
    support(rows or scope.outputs <= count, "collecting from a loop that never turns")
    series = zip(*rows, strict=True)
    collected = itertools.zip_longest(series, scan_output_axes, scan_output_directions)
    stacks = [algebra.stack(ys[:: -1 if back else 1], axis or 0) for ys, axis, back in collected]
    return *states, *stacks


@rule("SequenceConstruct", "SequenceEmpty")
def sequence(*items: Tensor, dtype: int = 0) -> list[Tensor]:
    return list(items)


@rule("SequenceLength")
def sequence_length(items: list[Tensor]) -> Tensor:
    return constant(len(items), INT64)


@rule("SequenceAt")
def sequence_at(items: list[Tensor], position: Tensor, *, scope: Scope) -> Tensor:
    return items[_position(items, scope.number(position))]


@rule("SequenceInsert")
def sequence_insert(
    items: list[Tensor], item: Tensor, position: Tensor | None = None, *, scope: Scope
) -> list[Tensor]:
    index = scope.number(position) if position else len(items)
    index = index if index == len(items) else _position(items, index)
    return [*items[:index], item, *items[index:]]


@rule("SequenceErase")
def sequence_erase(
    items: list[Tensor], position: Tensor | None = None, *, scope: Scope
) -> list[Tensor]:
    index = _position(items, scope.number(position) if position else -1)
    return items[:index] + items[index + 1 :]


def _position(items: list[Tensor], index: int) -> int:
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
def concatenate_sequence(items: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    return algebra.stack(items, axis) if new_axis else algebra.concatenate(items, axis)


@rule("Optional", "OptionalGetElement")
def optional(x: Any = None, *, type: object = None) -> Any:
    return x


@rule("OptionalHasElement")
def has_element(x: Any = None) -> Tensor:
    return constant(x is not None)
