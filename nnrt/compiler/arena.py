"""Placing all temporaries in one block, by lifetime."""

import bisect
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from nnrt.base.arrays import CACHE_LINE, round_up
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.formulas import FormulaWriter
from nnrt.graph.sizes import hint_of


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
    heap, offsets = _Heap(), dict[Buffer, int]()
    for buffer in _lifetimes([inputs, *map(_roots, steps), outputs], elsewhere):
        if buffer in offsets:
            heap.give_back(offsets[buffer], round_up(buffer.nbytes, CACHE_LINE))
        else:
            offsets[buffer] = heap.take(round_up(buffer.nbytes, CACHE_LINE))
    return Arena(heap.end, offsets)


def lay_out_in_words(
    steps: Sequence[Step], elsewhere: Collection[Buffer], writer: FormulaWriter
) -> Arena:
    """For symbolic sizes. The arena's size and offsets are words of `writer`.

    Buffers take turns in slots, and a slot is as large as its largest at the sizes of the call.
    """
    slots: list[dict[int, None]] = []  # the sizes that each must hold
    homes, free = dict[Buffer, int](), list[int]()
    for buffer in _lifetimes(list(map(_roots, steps)), elsewhere):
        if buffer in homes:
            free.append(homes[buffer])
            continue
        size = buffer.nbytes
        # The slot that was used last is still in the cache.
        slot = min(reversed(free), key=lambda n: _misfit(size, slots[n]), default=len(slots))
        if slot < len(slots):
            free.remove(slot)
        else:
            slots.append({})
        homes[buffer], slots[slot][size] = slot, None
    starts = [writer.word(0)]
    for sizes in slots:
        largest = writer.combine(max, map(writer.word, sizes))
        room = writer.combine(round_up, [largest, writer.word(CACHE_LINE)])
        starts.append(writer.combine(operator.add, [room, starts[-1]]))
    return Arena(starts[-1], {buffer: starts[slot] for buffer, slot in homes.items()})


def _misfit(size: int, held: Collection[int]) -> int:
    """A slot that must grow counts for more than one with room to spare."""
    room = max(map(hint_of, held)) - hint_of(size)
    return room if room >= 0 else -4 * room


def _roots(step: Step) -> list[Buffer]:
    return [view.buffer.root for view in step.views]


def _lifetimes(used: Sequence[Sequence[Buffer]], elsewhere: Collection[Buffer]) -> Iterator[Buffer]:
    """Each buffer twice: before its first use, and after its last."""
    last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for time, buffers in enumerate(used):
        for buffer in buffers:
            if buffer in last_use and buffer not in elsewhere:
                dying[last_use.pop(buffer)].append(buffer)
                yield buffer
        yield from dying.pop(time, ())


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
