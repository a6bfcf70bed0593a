"""Lists of arithmetic expressions, such as `Input[0]/2,(Maps+1)*4`."""

import math
import re
from collections.abc import Callable, Sequence

from nnrt.base.errors import NnrtError, counted, require
from nnrt.console.ini import checked, shown

Numbers = tuple[float, ...]
MOST_DEPTH = 32  # of brackets, and of names that stand for other names

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<name>[^\W\d][\w.']*)|\S")
_Token = tuple[str, Numbers | None]  # its text, and the value of a number or a name


def evaluate(text: str, value_of: Callable[[str], Numbers], is_whole: bool) -> Numbers:
    """With `is_whole`, each quotient and each result is cut towards zero, as Console does."""
    tokens: list[_Token] = []
    for match in _TOKEN.finditer(text.rstrip().removesuffix(",")):
        if match["name"]:
            tokens.append((match[0], value_of(match[0])))
        else:
            tokens.append((match[0], (checked(float(match[0])),) if match["number"] else None))
    return _Parser(tokens, is_whole).numbers()


class _Parser:
    def __init__(self, tokens: Sequence[_Token], is_whole: bool) -> None:
        self._left: list[_Token] = [("", None), *reversed(tokens)]
        self._cut: Callable[[float], float] = math.trunc if is_whole else float

    def numbers(self) -> Numbers:
        found = [self._sum(0)]
        while self._take(","):
            found.append(self._sum(0))
        if self._left[-1][0]:
            raise self._unexpected("one of + - * / or a comma")
        return tuple(map(self._cut, found))

    def _take(self, *symbols: str) -> str:
        return self._left.pop()[0] if self._left[-1][0] in symbols else ""

    def _unexpected(self, expected: str) -> NnrtError:
        found = self._left[-1][0]
        return NnrtError(f"expected {expected}, found {shown(found) if found else 'nothing'}")

    def _sum(self, depth: int) -> float:
        require(depth <= MOST_DEPTH, f"its brackets nest past the limit of {MOST_DEPTH} levels")
        total = self._product(depth)
        while sign := self._take("+", "-"):
            total = checked(total + self._product(depth) * (1 if sign == "+" else -1))
        return total

    def _product(self, depth: int) -> float:
        result = self._factor(depth)
        while operator := self._take("*", "/"):
            factor = self._factor(depth)
            if operator == "*":
                result = checked(result * factor)
            else:
                require(factor, "it divides by zero")
                result = self._cut(checked(result / factor))
        return result

    def _factor(self, depth: int) -> float:
        sign = 1
        while mark := self._take("+", "-"):
            sign *= 1 if mark == "+" else -1
        if self._take("("):
            return sign * self._enclosed(depth, ")")
        name, values = self._left[-1]
        if values is None:
            raise self._unexpected("a number, a name or a bracket")
        self._left.pop()
        index = self._enclosed(depth, "]") if self._take("[") else 0
        require(
            0 <= index < len(values),
            f"{name} has {counted(len(values), 'number')}, so there is no {name}[{index:g}]",
        )
        return sign * values[int(index)]

    def _enclosed(self, depth: int, closer: str) -> float:
        value = self._sum(depth + 1)
        if not self._take(closer):
            raise self._unexpected(repr(closer))
        return value
