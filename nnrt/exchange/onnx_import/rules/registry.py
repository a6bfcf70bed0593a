"""The table of rules. A rule's signature lists what it understands, and all else is refused.

Positional parameters are the node's inputs, and keyword-only ones its attributes, which get the
standard's defaults for the file's opset. `scope` is no attribute, but a `Scope`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnrt.base.arrays import DType
from nnrt.base.errors import NnrtError, require
from nnrt.exchange.onnx_import.answers import Answers
from nnrt.exchange.onnx_import.source import Graph, support
from nnrt.exchange.onnx_import.tensors import Tensor, call
from nnrt.graph.sizes import agree, is_symbolic

Definition = TypeVar("Definition", bound=Callable[..., Any])
_HINTS = ("consumed_inputs",)  # of the first opsets, which change no result


@dataclass(frozen=True)
class Scope:
    """What a rule knows besides its node's inputs and attributes."""

    operator: str
    opset: int
    outputs: int  # how many the node has, up to the last that is named
    answers: Answers
    run: Callable[[Graph, Sequence[Any]], list[Any]]  # translates a graph from an attribute

    def number(self, x: Tensor) -> Any:
        return self.numbers(_lone(x))[0]

    def numbers(self, x: Tensor | Sequence[Any] | None) -> list[Any]:
        """Of an input, or of the attribute that older opsets have in its place."""
        return [int(n) if is_symbolic(n) else n for n in self._cells(x, are_sizes=False)]

    def size(self, x: Tensor) -> Any:
        return self.sizes(_lone(x))[0]

    def sizes(self, x: Tensor | Sequence[Any] | None) -> list[Any]:
        """As `numbers`, for a rule that can take symbolic ones."""
        return self._cells(x, are_sizes=True)

    def _cells(self, x: Tensor | Sequence[Any] | None, are_sizes: bool) -> list[Any]:
        if not isinstance(x, Tensor):
            return list(x or ())
        return list(np.ravel(self.answers.values(x, are_sizes)).tolist())

    def counted(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        arguments: Mapping[str, Any],
        types: Sequence[DType],
    ) -> Sequence[Tensor]:
        """Call a function whose first output has a size that depends on data."""
        outputs = call(kind, inputs, arguments, types)
        if outputs[0].array is not None:
            return outputs
        return self.answers.counted(outputs[0], partial(call, kind, inputs, arguments, types))


def _lone(x: Tensor) -> Tensor:
    require(agree(x.size, 1), f"expected one number, found shape {x.shape}")
    return x


class Rule:
    def __init__(self, definition: Callable[..., Any]) -> None:
        self._definition, self._signature = definition, inspect.signature(definition)
        parameters = self._signature.parameters.values()
        self._keywords = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}

    def unknown(self, attributes: Iterable[str]) -> list[str]:
        known = {*self._keywords, *_HINTS} - {"scope"}
        return [name for name in attributes if name not in known]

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
    """`like` is a function whose attributes the definition also takes, with `**`, to pass on."""

    def register(definition: Any) -> Any:
        if like:
            *own, _ = inspect.signature(definition).parameters.values()
            more = inspect.signature(like).parameters.values()
            own += (p for p in more if p.kind == p.KEYWORD_ONLY)
            definition.__signature__ = inspect.Signature(own)
        for operator in operators:
            assert operator not in RULES, operator
            RULES[operator] = Rule(definition)
        return definition

    return register
