"""The table of rules. A rule's signature lists what it understands, and all else is refused.

Positional parameters are the node's inputs, and keyword-only ones its attributes, which get the
standard's defaults for the file's opset. `scope` is no attribute, but a `Scope`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from nnrt.base.errors import NnrtError
from nnrt.exchange.onnx_import.arrays import support
from nnrt.exchange.onnx_import.scope import Scope

Definition = TypeVar("Definition", bound=Callable[..., Any])
_HINTS = ("consumed_inputs",)  # of the first opsets, which change no result


class Rule:
    def __init__(self, definition: Callable[..., Any], like: Callable[..., Any] | None) -> None:
        self._definition, self._signature = definition, inspect.signature(definition)
        parameters = inspect.signature(like or definition).parameters.values()
        self._keywords = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}

    def unknown(self, attributes: Iterable[str]) -> list[str]:
        return [name for name in attributes if name not in self._keywords and name not in _HINTS]

    def apply(
        self,
        scope: Scope,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> Sequence[Any]:
        """The outputs. A definition gives a tuple for several, as a list is one sequence."""
        for name in self.unknown(attributes):
            value = attributes[name]
            support(name in defaults and value == defaults[name], f"{name}={value!r:.40}")
        given = {**defaults, **attributes, "scope": scope}
        keywords = {name: value for name, value in given.items() if name in self._keywords}
        try:
            self._signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise NnrtError(f"its inputs or attributes do not fit the operator: {error}") from None
        result = self._definition(*inputs, **keywords)
        return result if isinstance(result, tuple) else [result]


RULES: dict[str, Rule] = {}


def rule(
    *operators: str, like: Callable[..., Any] | None = None
) -> Callable[[Definition], Definition]:
    """`like` is another definition, whose attributes this one takes and passes on."""

    def register(definition: Definition) -> Definition:
        for operator in operators:
            assert operator not in RULES, operator
            RULES[operator] = Rule(definition, like)
        return definition

    return register
