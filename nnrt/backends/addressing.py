"""Where a plan's views are in each turn of its loops."""

from collections.abc import Iterator, Mapping, Sequence

from nnrt.backends.kernels import HostStep, Launch, Repeat, Step
from nnrt.backends.memory import Buffer, View

Turns = Mapping[object, int]  # the turn that each enclosing loop is in


def unrolled(steps: Sequence[Step], turns: Turns) -> Iterator[tuple[Launch | HostStep, Turns]]:
    """A loop's turns share their code and differ only in addresses."""
    for step in steps:
        if isinstance(step, Repeat):
            for turn in range(step.count):
                yield from unrolled(step.steps, {**turns, step: turn})
        else:
            yield step, turns


def locate(view: View, turns: Turns) -> tuple[Buffer, int]:
    """The buffer that owns the view's memory, and the view's offset there in bytes."""
    buffer, offset = view.buffer, view.offset
    while alias := buffer.alias:
        buffer = alias.buffer
        offset += alias.offset + alias.advance * turns.get(alias.loop, 0)
    return buffer, offset * buffer.dtype.itemsize
