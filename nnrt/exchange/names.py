"""Names that must not collide."""

from collections import Counter
from collections.abc import Iterable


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
