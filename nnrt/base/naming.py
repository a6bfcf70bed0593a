"""Choosing a name that is still free."""

from collections.abc import Collection


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or else `name_2`, `name_3`, ..."""
    candidates = (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)
