"""nnrt's refusals, as the kinds of exception that programs written for nnabla catch."""

from collections.abc import Callable
from typing import Any, NoReturn

from nnrt.base.errors import NnrtError

MISSING_LIST = 'The section "What is missing" of docs/from-nnabla.md lists what nnrt lacks.'


class GraphError(NnrtError, RuntimeError):
    """A function does not fit its inputs, or cannot be run on their data."""


class UsageError(NnrtError, ValueError, AssertionError):
    """An argument is wrong, or asks for what nnrt cannot do. nnabla raises either kind for that."""


class ExtensionError(NnrtError, ImportError):
    """A device or an optional package is not to be had."""


def lacks(name: str) -> str:
    return f"nnrt's version of nnabla has no {name.removeprefix('nnrt.')}. {MISSING_LIST}"


def missing_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a public module. Type checkers ask it for names made at import too."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(lacks(f"{module}.{name}"))

    return refuse
