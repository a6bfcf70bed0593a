"""The table of functions. A definition's signature is the only list of its inputs and arguments.

Positional parameters are the inputs, in file order. Keyword-only ones are the file's arguments, by
name; those that a definition does not name are ignored. Their defaults are the builder's: a file
always supplies every argument. Whoever builds the graph supplies the keywords in `SERVICES`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.graph.core import Value

SERVICES = {
    "random",  # RandomStream: this function's draws
    "declared",  # Sequence[Shape]: the shapes that the file gives its outputs; empty in the builder
    "float_type",  # DType: the working float type
    "measure",  # Measure
    "state",  # State
}


class Measure(Protocol):
    def __call__(self, count: Value, guess: int) -> int:
        """The value of a one-element `count`, for an output shape that depends on data.

        The graph is cut here, and its rest built for each count that occurs. Until there are
        data, `guess` stands in.
        """


class State(Protocol):
    def __call__(self, name: str, shape: Shape) -> Value:
        """A variable of this function's own that starts as zeros and is never saved."""


class Stateful(NamedTuple):
    """The result of a function that also overwrites inputs, such as running statistics."""

    outputs: Sequence[Value]
    writes: Mapping[Value, Value]
    # What a backward pass overwrites, with the gradient that arrives at the paired value.
    captures: Mapping[Value, Value] = MappingProxyType({})


Result = Value | Sequence[Value] | Stateful
Definition = TypeVar("Definition", bound=Callable[..., Result])


class Function:
    def __init__(
        self,
        definition: Callable[..., Result],
        extra_outputs: bool = False,
        keeps_integers: bool = False,
        built_in: bool = True,
    ) -> None:
        self.definition, self.built_in = definition, built_in
        self.extra_outputs, self.keeps_integers = extra_outputs, keeps_integers
        parameters = inspect.signature(definition).parameters.values()
        self.inputs = [p for p in parameters if p.kind != p.KEYWORD_ONLY]
        self._keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
        self.arguments = [
            p for p in parameters if p.name in self._keywords and p.name not in SERVICES
        ]

    def uses(self, keyword: str) -> bool:
        return keyword in self._keywords

    def apply(self, inputs: Sequence[Value], arguments: Mapping[str, Any]) -> Stateful:
        self._check_count(len(inputs))
        chosen = {name: arguments[name] for name in self._keywords}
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


def function(
    *names: str, extra_outputs: bool = False, keeps_integers: bool = False
) -> Callable[[Definition], Definition]:
    """Register a definition under the names that files use for it.

    `extra_outputs`: the outputs after the first are optional, and no argument asks for them.
    `keeps_integers`: integer arrays arrive with their own type; other functions see only floats.
    """

    def register(definition: Definition) -> Definition:
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = Function(definition, extra_outputs, keeps_integers)
        return definition

    return register
