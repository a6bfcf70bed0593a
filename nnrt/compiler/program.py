"""What every back end is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from nnrt.base.arrays import Array
from nnrt.base.stored import Stored
from nnrt.graph.core import Graph, Value

Precision = Literal["float32", "tf32", "half", "bf16"]  # of products and convolutions


class StoredArrays(Mapping[Value, Array]):
    """Looking an array up makes it resident."""

    def __init__(self, holders: Mapping[Value, Stored]) -> None:
        self.holders = holders

    def __getitem__(self, value: Value) -> Array:
        return self.holders[value].array

    def __contains__(self, value: object) -> bool:
        return value in self.holders

    def __iter__(self) -> Iterator[Value]:
        return iter(self.holders)

    def __len__(self) -> int:
        return len(self.holders)


@dataclass(frozen=True)
class Computation:
    feeds: Sequence[Value]  # given anew in each call
    results: Sequence[Value]
    stored: Mapping[Value, Array] = field(default_factory=dict)  # parameters and solver state
    updates: Mapping[Value, Value] = field(default_factory=dict)  # stored value -> its next one
    symbols: Sequence[str] = ()  # the free sizes, whose values come with each call
    # If so, its updates are only a network's own state, and it may raise `NeedsFloatsError`.
    is_inference: bool = False
    # Others change the stored arrays between its calls, so a device keeps nothing derived of them.
    is_between_updates: bool = False

    @property
    def fixed(self) -> list[Value]:
        """The stored values that are worth folding and packing ahead."""
        is_training = self.updates and not self.is_inference
        return [] if is_training else [x for x in self.stored if x not in self.updates]

    def holders(self) -> list[Stored]:
        """The stored arrays, without reading any that are still in their file."""
        if isinstance(self.stored, StoredArrays):
            return list(self.stored.holders.values())
        return [Stored(array) for array in self.stored.values()]

    def graph(self) -> Graph:
        return Graph([*self.feeds, *self.stored], [*self.results, *self.updates.values()])


class Program(Protocol):
    """Safe to call from several threads at once, unless it has updates."""

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        """Return new arrays and apply the updates. A refusal leaves stored arrays as they were.

        The caller has checked that `sizes` meet the conditions under which the graph was built.
        """

    def refresh(self) -> None:
        """Take notice that others have changed the stored arrays, or raise `OutdatedError`."""


class Backend(Protocol):
    def compile(self, computation: Computation) -> Program: ...


class SymbolicBackend:
    """A back end that compiles for free sizes. It raises `NumberNeededError` for any it cannot."""


class DeviceCopies(ABC):
    """Copies of the stored arrays in other memory. Updates stay there until `write_back`."""

    version = 0  # of the parameters, when the copies last took notice

    @abstractmethod
    def write_back(self) -> None:
        """Bring the stored arrays up to date."""

    @abstractmethod
    def invalidate(self) -> None:
        """Take notice that someone else has changed the stored arrays."""


class DeviceBackend:
    """A back end whose programs work on `copies`."""

    copies: DeviceCopies
