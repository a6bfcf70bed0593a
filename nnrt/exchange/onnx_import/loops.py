"""Repeating a step, and choosing a branch: inside a program where that can be, or else on import.

A network that is saved has no loops, so there each turn is written out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import NnrtError, require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.answers import Answers
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, ancestry, call, constant, reshape
from nnrt.factory.measuring import UnmeasuredError
from nnrt.functions import FUNCTIONS, loops
from nnrt.graph.sizes import agree, is_symbolic

# (states, an item of each sequence) -> (the next states, items to collect)
Step = Callable[[list[Any], list[Tensor]], tuple[Sequence[Any], Sequence[Tensor]]]

MOST_WRITTEN_TURNS = 10_000
_FEW_TURNS = 8  # are faster written out


def repeat(
    step: Step,
    states: Sequence[Any],
    sequences: Sequence[Tensor],
    answers: Answers,
    reverse: bool = False,
) -> tuple[Sequence[Any], Sequence[Tensor]]:
    """Along the first axis of `sequences`. Returns the last states and the stacked items."""
    count = sequences[0].shape[0]
    if is_symbolic(count) or count > _FEW_TURNS:
        answers.has_loops = True
        if answers.keeps_loops or (answers.has_data and count > MOST_WRITTEN_TURNS):
            with suppress(NnrtError):
                return _rolled(step, states, sequences, answers, reverse)
    require_written(count, answers)
    rows = {}
    for turn in range(count)[:: -1 if reverse else 1]:
        states, rows[turn] = step(list(states), [algebra.pick(x, turn) for x in sequences])
    columns = zip(*(rows[turn] for turn in sorted(rows)), strict=True)
    return states, list(map(algebra.stack, columns))


def require_written(turns: int, answers: Answers) -> None:
    """That so many can be written out. Until there are data, a longer loop may yet stay one."""
    if turns > MOST_WRITTEN_TURNS and not answers.has_data:
        raise UnmeasuredError
    require(
        turns <= MOST_WRITTEN_TURNS,
        f"its turns differ in form, and are more than the limit of {MOST_WRITTEN_TURNS}",
    )


def repeat_while(
    step: Callable[[list[Tensor]], Sequence[Tensor]],
    states: Sequence[Tensor],
    answers: Answers,
    surely_ends: bool = False,
) -> Sequence[Tensor]:
    """The last states but the first, which says whether it goes on. Its turns must be alike."""
    states = [reshape(states[0], ()), *states[1:]]
    with _slots(states, answers) as slots:
        following = _regular(step(slots), states)
    inputs = [*states, *slots, *following]
    has_ended, *last = call(
        loops.conditional_loop, inputs, {"is_checked": not surely_ends}, [x.dtype for x in states]
    )
    # Each result depends on the check that the loop has ended.
    return last if surely_ends else [algebra.where(has_ended, y, y) for y in last]


def choose(
    condition: Tensor,
    branches: Sequence[Callable[[Sequence[Tensor]], Sequence[Tensor]]],
    given: Sequence[Tensor],
    answers: Answers,
) -> Sequence[Tensor]:
    """The first branch's results if `condition` holds, or else the second's.

    Each is a loop of at most one turn. What it reads is `given` as states, to stay inside it.
    """
    results = [algebra.full(y.shape, 0, y.dtype) for y in _tensors(branches[0](given))]
    for is_taken, branch in zip(
        (condition, algebra.equal(condition, False)), branches, strict=True
    ):

        def step(slots: list[Tensor], branch: Any = branch) -> list[Tensor]:
            read = slots[1 : 1 + len(given)]
            return [constant(False), *read, *branch(read)]

        results = list(
            repeat_while(step, [is_taken, *given, *results], answers, True)[len(given) :]
        )
    return results


def _rolled(
    step: Step, states: Sequence[Any], sequences: Sequence[Tensor], answers: Answers, reverse: bool
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    items = [Tensor(x.shape[1:], x.dtype) for x in sequences]
    with _slots([*states, *items], answers) as slots:
        following, collected = step(slots[: len(states)], slots[len(states) :])
        results = _regular([*following, *collected], states)
    settings = {"walked": (0,) * len(sequences), "stacked": (0,) * len(collected)}
    arguments = {"states": len(states), "reverse": reverse, **settings}
    inputs = [*states, *sequences, *slots, *results]
    outputs = call(loops.loop, inputs, arguments, [y.dtype for y in results])
    return outputs[: len(states)], outputs[len(states) :]


@contextmanager
def _slots(like: Sequence[Any], answers: Answers) -> Iterator[list[Tensor]]:
    slots = [_slot(x.shape, x.dtype) for x in _tensors(like)]
    answers.slots.update(slots)
    try:
        yield slots
    finally:
        answers.slots.difference_update(slots)


def _slot(shape: Shape, dtype: DType) -> Tensor:
    support(0 not in shape, "an empty state")
    return call(loops.slot, [], {"without": None, "size": shape, "type": dtype}, [dtype])[0]


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    support(all(isinstance(x, Tensor) for x in values), "a state that is no tensor")
    return values


def _regular(results: Sequence[Any], states: Sequence[Tensor]) -> list[Tensor]:
    """Every turn must be alike: in its states' shapes, and with no draws of its own."""
    new = (x.call for x in ancestry(_tensors(results)) if x.call and not x.call.label)
    support(not any(FUNCTIONS[made.kind].uses("random") for made in new), "a draw in each turn")
    pairs = zip(results, states, strict=False)
    support(
        all(y.dtype == x.dtype and agree(y.shape, x.shape) for y, x in pairs), "a changing state"
    )
    support(not any(y.is_empty for y in results), "an empty item")
    return list(results)
