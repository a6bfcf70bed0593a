"""Placing all temporaries in one block, by lifetime."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from nnrt.base.arrays import CACHE_LINE, round_up
from nnrt.compiler.memory import Buffer, View


class Step(Protocol):
    @property
    def views(self) -> Sequence[View]: ...


class Arena(NamedTuple):
    nbytes: int
    offsets: dict[Buffer, int]


def lay_out(
    steps: Sequence[Step],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    elsewhere: Collection[Buffer],
) -> Arena:
    """Inputs are written before the steps and outputs read after. `elsewhere` needs no room."""
    used = [inputs, *([view.buffer.root for view in step.views] for step in steps), outputs]
    last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
    dying: dict[int, list[Buffer]] = defaultdict(list)
    heap, offsets = _Heap(), {}
    for time, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in offsets and buffer not in elsewhere:
                offsets[buffer] = heap.take(round_up(buffer.nbytes, CACHE_LINE))
                dying[last_use[buffer]].append(buffer)
        for buffer in dying.pop(time, ()):
            heap.give_back(offsets[buffer], round_up(buffer.nbytes, CACHE_LINE))
    return Arena(heap.end, offsets)


class _Heap:
    """Best fit, growing at the end."""

    def __init__(self) -> None:
        self.end = 0
        self._holes: list[tuple[int, int]] = []  # (start, stop), in order

    def take(self, size: int) -> int:
        fits = [
            (stop - start, i) for i, (start, stop) in enumerate(self._holes) if stop - start >= size
        ]
        if fits:
            room, index = min(fits)
            start, stop = self._holes[index]
            self._holes[index : index + 1] = [(start + size, stop)] if room > size else []
            return start
        at_end = self._holes and self._holes[-1][1] == self.end
        start = self._holes.pop()[0] if at_end else self.end
        self.end = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        stop = start + size
        first = last = bisect.bisect(self._holes, (start, stop))
        if first and self._holes[first - 1][1] == start:
            first -= 1
            start = self._holes[first][0]
        if last < len(self._holes) and self._holes[last][0] == stop:
            stop = self._holes[last][1]
            last += 1
        self._holes[first:last] = [(start, stop)]
