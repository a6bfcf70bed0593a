"""Refusing arguments and files with the ValueError that programs written for nnabla catch."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from nnrt.base.errors import NnrtError, listing
from nnrt.nnabla.errors import UsageError


def require_choice(name: str, value: object, known: Collection[object]) -> None:
    if value not in known:
        raise UsageError(f"`{name}` must be one of {listing(known, most=20)}, found {value!r}")


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Name `place` in a refusal of its content. A missing file remains a FileNotFoundError."""
    try:
        yield
    except NnrtError as error:
        raise UsageError(str(error)).within(place) from error
