"""What a plan may know of a size whose value comes with each call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from nnrt.graph.sizes import Size, hint_of, substituted


@dataclass(frozen=True)
class Computed:
    """A number that a launch needs, such as its grid. Unlike a `Size`, it has no algebra."""

    function: Callable[..., int]
    operands: tuple[int, ...]


def computed(function: Callable[..., int], *sizes: int) -> int:
    """`function(*sizes)`: now if they are numbers, or else in each call."""
    return cast(int, Computed(function, sizes)) if is_free(*sizes) else function(*sizes)


def is_free(*sizes: object) -> bool:
    return any(isinstance(size, Size | Computed) for size in sizes)


def typical(size: int) -> int:
    """For cost models. It is never 0 or 1 for a free size, which would suit only that value."""
    return max(2, hint_of(size)) if is_free(size) else size


class Numbers:
    """Gives any size its value in one call."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols
        self._known: dict[object, int] = {}

    def __call__(self, size: Any) -> int:
        if not isinstance(size, Size | Computed):
            return cast(int, size)
        if (number := self._known.get(size)) is None:
            if isinstance(size, Size):
                number = substituted(size, self.symbols)
            else:
                number = size.function(*map(self, size.operands))
            self._known[size] = number
        return number
