"""Every function of the file format, with just the arguments that a file gives it."""

import functools
from collections.abc import Callable
from typing import Any

from nnrt.format.function_names import snake_case
from nnrt.functions import FUNCTIONS
from nnrt.nnabla.errors import lacks
from nnrt.nnabla.graph.signatures import public_function


@functools.cache
def _kinds() -> dict[str, str]:
    return {snake_case(kind): kind for kind, each in FUNCTIONS.items() if each.built_in}


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("__") or name not in _kinds():
        raise AttributeError(lacks(f"function {name}"))
    return public_function(_kinds()[name])


def __dir__() -> list[str]:
    return list(_kinds())
