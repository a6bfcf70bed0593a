"""Whole-number arithmetic on the sizes of a call, in a form that runs without any graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Operation = Callable[[int, int], int]


class Formulas(NamedTuple):
    """Computes a list of *words*. The first are the given sizes, and others are constants."""

    constants: Sequence[int]  # with 0 in the place of every other word
    steps: Sequence[tuple[int, Operation, int, int]]  # a word, and how it follows from two others

    def at(self, sizes: Sequence[int]) -> list[int]:
        words = [*sizes, *self.constants[len(sizes) :]]
        for word, operation, first, second in self.steps:
            words[word] = operation(words[first], words[second])
        return words


class Guard(NamedTuple):
    """Conditions on the sizes of a call."""

    formulas: Formulas
    checks: Sequence[int]  # the words that must be true

    def holds(self, sizes: Sequence[int]) -> bool:
        return all(map(self.formulas.at(sizes).__getitem__, self.checks))


def quotient(dividend: int, divisor: int) -> int:
    """A formula may divide by the size of an empty axis, where its result does not matter."""
    return dividend // (divisor or 1)
