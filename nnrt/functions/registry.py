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

        It is usually a symbol, which may be 0. Where there are no data, `guess` stands in.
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
Body = TypeVar("Body", bound=Callable[..., Result])


class Traits(NamedTuple):
    """What tools must know of a function, beyond its definition."""

    extra_outputs: bool = False  # those after the first are optional, and no argument asks for them
    # Integer arrays arrive with their own type, even from nnabla's files.
    keeps_integers: bool = False
    any_type: bool = False  # in a network with types, the definition holds for each of them
    selector: int | None = None  # then, the one input that may have another type than the rest
    state: slice = slice(0)  # the inputs that it keeps up to date itself, and no solver may change
    # The arguments that change outside training, from those that it has.
    at_inference: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    augments: bool = False  # it changes its input at random, for training alone
    sees_gradient_size: bool = False  # so that scaling the loss would change what it does


class Definition:
    def __init__(
        self,
        definition: Callable[..., Result],
        traits: Traits | None = None,
        built_in: bool = True,
    ) -> None:
        self.definition, self.traits, self.built_in = definition, traits or Traits(), built_in
        parameters = inspect.signature(definition).parameters.values()
        self.inputs = [p for p in parameters if p.kind != p.KEYWORD_ONLY]
        self._keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
        self.arguments = [
            p for p in parameters if p.name in self._keywords and p.name not in SERVICES
        ]

    def uses(self, keyword: str) -> bool:
        return keyword in self._keywords

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call that was written in Python, with tuples as a file has them."""
        defaults = {p.name: p.default for p in self.arguments if p.default is not p.empty}
        stated = {n: tuple(x) if isinstance(x, list | range) else x for n, x in given.items()}
        return defaults | stated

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


FUNCTIONS: dict[str, Definition] = {}


def function(*names: str, **traits: Any) -> Callable[[Body], Body]:
    """Register a definition under the names that files use for it, with its `Traits`."""

    def register(definition: Body) -> Body:
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = Definition(definition, Traits(**traits))
        return definition

    return register


class InternalType(str):
    """The type of a function that only nnrt puts in a network, and only to run it.

    No file can name one, and no network that holds one is saved.
    """

    definition: Definition


def internal(name: str) -> Callable[[Callable[..., Result]], InternalType]:
    def made_of(definition: Callable[..., Result]) -> InternalType:
        kind = InternalType(name)
        kind.definition = Definition(definition, Traits(keeps_integers=True))
        return kind

    return made_of
