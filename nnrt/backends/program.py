"""What every back end is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nnrt.base.arrays import Array
from nnrt.graph.core import Graph, Value


@dataclass(frozen=True)
class Computation:
    feeds: Sequence[Value]  # given anew in each call
    results: Sequence[Value]
    stored: Mapping[Value, Array] = field(default_factory=dict)  # parameters and solver state
    updates: Mapping[Value, Value] = field(default_factory=dict)  # stored value -> its next one

    def graph(self) -> Graph:
        return Graph([*self.feeds, *self.stored], [*self.results, *self.updates.values()])


class Program(Protocol):
    """Safe to call from several threads at once, unless it has updates."""

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """Return new arrays and apply the updates. A refusal leaves stored arrays as they were."""

    def refresh(self) -> None:
        """Take notice that someone else has changed the stored arrays."""


class Backend(Protocol):
    def compile(self, computation: Computation) -> Program: ...
