"""Where functions and solvers run."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nnrt.nnabla.errors import UsageError, missing_names


@dataclass(init=False)
class Context:
    """The first of `backend` decides, as in "cudnn:half". `array_class` has no effect."""

    backend: list[str]
    array_class: str
    device_id: str

    def __init__(
        self, backend: Sequence[str] | None = None, array_class: str = "", device_id: str = "0"
    ) -> None:
        self.backend, self.array_class = list(backend or ["cpu:float"]), array_class
        self.device_id = str(device_id)


_current = [Context()]


def get_current_context() -> Context:
    return _current[-1]


def set_default_context(ctx: Context) -> None:
    own_name(ctx)
    _current[-1] = ctx


@contextmanager
def context_scope(ctx: Context) -> Iterator[None]:
    """Functions and solvers that are made in the block use `ctx`."""
    own_name(ctx)
    _current.append(ctx)
    try:
        yield
    finally:
        _current.pop()


def own_name(ctx: Context) -> str:
    """What the rest of nnrt calls it."""
    return _own_name(ctx.backend[0], ctx.device_id)


def chosen_kind(stated: str) -> str:
    """The user's choice wins over what a program has written in it."""
    return os.environ.get("NNRT_NNABLA_CONTEXT") or stated


@functools.cache
def _own_name(backend: str, device: str) -> str:
    kind, _, precision = backend.partition(":")
    kind = chosen_kind(kind)
    if kind not in ("cpu", "cuda", "cudnn") or precision not in ("", "float", "half"):
        raise UsageError(
            f"a context is cpu, cuda or cudnn, with :float or :half; found {kind}:{precision}"
        )
    return kind if kind == "cpu" else f"{kind}:{device or 0}:{precision or 'float'}"


__getattr__ = missing_names(__name__)
