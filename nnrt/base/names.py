"""Names that must not collide."""

from collections import Counter
from collections.abc import Collection, Iterable


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._suffixes = Counter[str]()

    def fresh(self, wish: str) -> str:
        """`wish`, with a number after it if it is taken."""
        name = wish
        while name in self._taken:
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._taken.add(name)
        return name


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or else `name_2`, `name_3`, ..."""
    candidates = (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)
