"""The values of one layer's properties, which may be expressions, macros or arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, listing, located, require, suggestion
from nnrt.console.diagrams import Layer
from nnrt.console.expressions import MOST_DEPTH, Numbers, evaluate
from nnrt.console.ini import MOST, Entry, as_choice, as_flag, as_whole, checked, shown

T = TypeVar("T")
_Chain = tuple[tuple["Properties", str], ...]  # the properties whose values wait for this one


class Properties:
    """`arguments` are those of the layer's network, and `unit` is the layer that stands for it."""

    def __init__(
        self, layer: Layer, arguments: Mapping[str, Properties], unit: Properties | None
    ) -> None:
        self.layer, self._arguments, self._unit = layer, arguments, unit
        self.inner: Mapping[str, Properties] = {}  # a unit's own arguments
        self.input: Shape | None = None  # without the batch axis
        self._values: dict[tuple[str, type], Any] = {}

    def entry(self, key: str) -> Entry:
        owner, key = self._owner(key)
        return owner.layer.properties.get(key) or Entry(owner.layer.kind.defaults[key])

    def at(self, key: str) -> located:
        return located(self.entry(key).place(key))

    def text(self, key: str, chain: _Chain = ()) -> str:
        return self._value(key, str, chain, Properties._text)

    def numbers(self, key: str, chain: _Chain = ()) -> Numbers:
        read = partial(Properties._numbers, is_whole=self._is_whole(key))
        return self._value(key, tuple, chain, read)

    def number(self, key: str) -> float:
        numbers = self.numbers(key)
        with self.at(key):
            require(len(numbers) == 1, f"expected one number, found {len(numbers)}")
        return numbers[0]

    def whole(self, key: str, least: int = -MOST) -> int:
        number = self.number(key)
        with self.at(key):
            return as_whole(number, least)

    def wholes(self, key: str, least: int = -MOST) -> Shape:
        numbers = self.numbers(key)
        with self.at(key):
            return tuple(as_whole(number, least) for number in numbers)

    def sizes(self, key: str) -> Shape:
        return self.wholes(key, least=1)

    def flag(self, key: str) -> bool:
        text = self.text(key)
        with self.at(key):
            return as_flag(text)

    def choice(self, key: str, choices: Collection[str]) -> str:
        text = self.text(key)
        with self.at(key):
            return as_choice(text, choices)

    def settle_arguments(self) -> None:
        """Of a unit whose input is known. No chain of names then leads out through it."""
        for argument in self.inner.values():
            kind = argument.entry("Type").text
            (argument.numbers if "Int" in kind or "Float" in kind else argument.text)("Value")

    def _owner(self, key: str) -> tuple[Properties, str]:
        """A unit sets its network's arguments, and inner properties as `Layer.Property`.

        Of those, the outermost unit's wins.
        """
        owner, inner = (self, key), self
        if (self.layer.type, key) == ("Argument", "Value"):
            unit, name = self._unit, self.layer.name
            return (unit, name) if unit and name in unit.layer.properties else owner
        while inner._unit:
            inner, key = inner._unit, f"{inner.layer.name}.{key}"
            owner = (inner, key) if key in inner.layer.properties else owner
        return owner

    def _is_whole(self, key: str) -> bool:
        if self.layer.type == "Argument":
            is_plain = re.fullmatch(r"[-0-9.]*", self.entry(key).text)  # Console takes it as it is
            return "Int" in self.entry("Type").text and not is_plain
        is_scale = key.endswith("Multiplier") and key != "Multiplier"
        return not is_scale and self.layer.kind.types.get(key, int) is int

    def _value(
        self, key: str, kind: type, chain: _Chain, read: Callable[[Properties, str, str, _Chain], T]
    ) -> T:
        if (key, kind) not in self._values:
            require((self, key) not in chain, f"{self._label(key)} depends on itself")
            require(len(chain) <= MOST_DEPTH, f"names nest past the limit of {MOST_DEPTH} levels")
            (owner, stated), entry = self._owner(key), self.entry(key)
            with located(entry.place(self._label(key))):
                self._values[key, kind] = read(owner, stated, entry.text, (*chain, (self, key)))
        return self._values[key, kind]  # type: ignore[no-any-return]

    def _label(self, key: str) -> str:
        return self.layer.name if self.layer.type == "Argument" else key

    def _target(self, name: str, asker: str) -> tuple[Properties, str]:
        """The layer's own properties hide the network's arguments, except from themselves."""
        if name != asker and name in self.inner:
            return self.inner[name], "Value"
        own = () if self.layer.type == "Argument" else self.layer.kind.defaults
        if name in own and (name != asker or name not in self._arguments):
            return self, name
        if name in self._arguments:
            return self._arguments[name], "Value"
        raise NnrtError(
            f"{shown(name)} is no macro, property or argument; the network's arguments are "
            f"{listing(self._arguments)}{suggestion(name, ['Input', *own, *self._arguments])}"
        )

    def _text(self, key: str, text: str, chain: _Chain) -> str:
        if not text.startswith("*"):
            return text
        if text == "*Name":
            return self.layer.name
        if text == "*Input":
            return ",".join(map(str, self._named("Input", key, chain)))
        target, name = self._target(_name_in(text), key)
        return target.text(name, chain)

    def _numbers(self, key: str, text: str, chain: _Chain, is_whole: bool) -> Numbers:
        if text == "*ConvolutionPaddingSize" and "BorderMode" in self.layer.kind.defaults:
            return self._padding(chain)
        if text in ("True", "False"):
            return (text == "True",)
        if text.startswith("*Calc "):
            return (self._calculated(text.removeprefix("*Calc "), key, chain),)
        if text.startswith("*"):
            return self._named(_name_in(text), key, chain)
        return evaluate(text, lambda name: self._named(name, key, chain), is_whole)

    def _named(self, name: str, asker: str, chain: _Chain) -> Numbers:
        if name == "Input":
            if self.input is None:
                raise NnrtError("it uses Input, but the layer has none")
            return self.input
        target, key = self._target(name, asker)
        return target.numbers(key, chain)

    def _padding(self, chain: _Chain) -> Numbers:
        mode = self.choice("BorderMode", ("valid", "same", "full"))
        kernel, dilation = self.numbers("KernelShape", chain), self.numbers("Dilation", chain)
        require(len(kernel) == len(dilation), "KernelShape and Dilation must be equally long")
        reaches = [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=True)]
        return tuple({"valid": 0, "same": n // 2, "full": n}[mode] for n in reaches)

    def _calculated(self, steps: str, key: str, chain: _Chain) -> float:
        """Steps such as `+*Input:*2` add or multiply, and a list counts as its product."""
        result = 0.0
        for step in map(str.strip, steps.split(":")):
            require(step[:1] in ("+", "*"), f"expected a step with + or *, found {shown(step)}")
            require(not step[1:].startswith("*Calc "), "*Calc cannot be nested")
            operand = math.prod(map(float, self._numbers(key, step[1:], chain, False)))
            result = checked(result + operand if step[0] == "+" else result * operand)
        return result


def _name_in(macro: str) -> str:
    """Spaces are dropped, as from the name itself. Other signs are left, to be refused."""
    return macro[1:].replace(" ", "")
