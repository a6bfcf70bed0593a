"""The table of functions. A definition's signature is the only list of its inputs and arguments.

Positional parameters are the inputs, in file order. Keyword-only ones are the file's arguments, by
name; those that a definition does not name are ignored. Three more are there on request: `random`,
the function's `RandomStream`; `declared`, the shapes that the file gives its outputs; and
`float_type`, the working float type.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from nnrt.base.errors import require
from nnrt.graph.core import Value


class Stateful(NamedTuple):
    """The result of a function that also overwrites inputs, such as running statistics."""

    outputs: Sequence[Value]
    writes: Mapping[Value, Value]


Result = Value | Sequence[Value] | Stateful
Definition = TypeVar("Definition", bound=Callable[..., Result])


class Function:
    def __init__(self, definition: Callable[..., Result]) -> None:
        self.definition = definition
        parameters = inspect.signature(definition).parameters.values()
        self.arguments = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
        self.inputs = [p for p in parameters if p.kind != p.KEYWORD_ONLY]

    def apply(self, inputs: Sequence[Value], arguments: Mapping[str, Any]) -> Stateful:
        self._check_count(len(inputs))
        chosen = {name: arguments[name] for name in self.arguments}
        for name, value in chosen.items():
            require(not (isinstance(value, float) and math.isnan(value)), f"{name} must not be NaN")
        result = self.definition(*inputs, **chosen)
        if isinstance(result, Stateful):
            return result
        return Stateful([result] if isinstance(result, Value) else result, {})

    def _check_count(self, count: int) -> None:
        single = [p for p in self.inputs if p.kind != p.VAR_POSITIONAL]
        least = sum(p.default is p.empty for p in single)
        if len(single) < len(self.inputs):
            require(count >= least, f"expected at least {least} inputs, found {count}")
        else:
            span = f"{least} to {len(single)}" if least < len(single) else least
            require(least <= count <= len(single), f"expected {span} inputs, found {count}")


FUNCTIONS: dict[str, Function] = {}


def function(*names: str) -> Callable[[Definition], Definition]:
    """Register a definition under the names that files use for it."""

    def register(definition: Definition) -> Definition:
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = Function(definition)
        return definition

    return register
