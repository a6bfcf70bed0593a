"""From symbolic sizes to the `Formulas` that compute them in each call."""

import functools
import operator
from collections.abc import Iterable, Sequence

from nnrt.base.formulas import Formulas, Guard, Operation, quotient
from nnrt.graph.sizes import RELATIONS, Condition, Factor, Size

_OPERATIONS: dict[str, Operation] = {"//": quotient, "min": min, "max": max}


class FormulaWriter:
    """Gives each distinct size the number of a word. `symbols` are in the order of a call's."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self._symbols = {name: word for word, name in enumerate(symbols)}
        self._constants: list[int | None] = [None] * len(symbols)
        self._steps: list[tuple[int, Operation, int, int]] = []
        self._words: dict[object, int] = {}

    def word(self, size: int) -> int:
        if (word := self._words.get(size)) is None:
            if isinstance(size, Size):
                products = (self._product(term, n) for term, n in size.terms.items())
                word = self.combine(operator.add, products)
            else:
                word = self._new(int(size))
            self._words[size] = word
        return word

    def combine(self, operation: Operation, words: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self._apply, operation), words)

    def formulas(self) -> Formulas:
        return Formulas([number or 0 for number in self._constants], list(self._steps))

    def _apply(self, operation: Operation, first: int, second: int) -> int:
        a, b = self._constants[first], self._constants[second]
        if a is not None and b is not None:
            return self.word(operation(a, b))
        if (operation, b) in ((operator.add, 0), (operator.mul, 1)):
            return first
        if (step := (operation, first, second)) not in self._words:
            self._words[step] = word = self._new(None)
            self._steps.append((word, *step))
        return self._words[step]

    def _product(self, factors: Sequence[Factor], coefficient: int) -> int:
        return self.combine(operator.mul, [*map(self._factor, factors), self.word(coefficient)])

    def _factor(self, factor: Factor) -> int:
        if factor.kind == "symbol":
            return self._symbols[factor.operands[0]]
        return self.combine(_OPERATIONS[factor.kind], map(self.word, factor.operands))

    def _new(self, constant: int | None) -> int:
        self._constants.append(constant)
        return len(self._constants) - 1


def guard_for(conditions: Iterable[Condition], symbols: Sequence[str]) -> Guard:
    writer = FormulaWriter(symbols)
    checks = [
        writer.combine(RELATIONS[x.relation], map(writer.word, (x.left, x.right)))
        for x in conditions
    ]
    return Guard(writer.formulas(), checks)
