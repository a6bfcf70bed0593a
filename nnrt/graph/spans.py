"""Ranges whose ends may be symbolic. With plain numbers they are Python's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from nnrt.base.arrays import ceil_div
from nnrt.graph.sizes import is_symbolic, larger, smaller

_PAST_ANY_END = 2**31 - 1


@dataclass(frozen=True)
class Span:
    """Use `span` and `length`. Taking it as a sequence needs its symbols as numbers."""

    start: int
    count: int
    step: int

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __len__(self) -> int:
        return int(self.count)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def span(start: int, count: int, step: int = 1) -> range:
    if is_symbolic((start, count, step)):
        return cast(range, Span(start, count, step))
    return range(start, start + count * step, step)


def length(cells: Any) -> int:
    return len(cells) if isinstance(cells, range) else cells.count


def sliced(size: int, start: int | None, stop: int | None, step: int | None = None) -> range:
    """The cells of an axis that a slice takes, by Python's rules."""
    if not is_symbolic((size, start, stop, step)):
        return range(size)[start:stop:step]
    step = int(step or 1)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(index: int | None, default: int) -> int:
        if index is None:
            return default
        if not is_symbolic(index) and abs(index) >= _PAST_ANY_END:
            return high if index > 0 else low
        return larger(index + size, low) if index < 0 else smaller(index, high)

    ends = (low, high) if step > 0 else (high, low)
    first, last = place(start, ends[0]), place(stop, ends[1])
    return span(first, larger(0, ceil_div(last - first, step)), step)
