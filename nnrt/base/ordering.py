"""Dependency order that stays close to a given one."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def depth_first(items: Iterable[T], needs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield each item once, just after whatever it needs that has not come yet.

    Unlike `graphlib`'s order, this keeps a value's uses near its making, which saves memory.
    """
    seen: set[T] = set()
    pending = [(item, False) for item in reversed(list(items))]
    while pending:
        item, ready = pending.pop()
        if ready:
            yield item
        elif item not in seen:
            seen.add(item)
            pending.append((item, True))
            pending += ((need, False) for need in reversed(list(needs(item))))
