"""The processes that train together. This one is alone; `nnrt.parallel` has the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require
from nnrt.format import files
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context

if TYPE_CHECKING:
    from nnrt.format.bundle import Bundle
    from nnrt.graph.core import Value
    from nnrt.network.description import Job
    from nnrt.runtime.model_data import ModelData
    from nnrt.training.checkpoint import Snapshot

T = TypeVar("T")


class Communicator:
    """Every process calls the methods that need the others, in the same order."""

    size = 1
    is_leader = True  # the one that prints and writes
    batches = 1  # that a step takes
    batch_index = 0  # which of them is this process's
    holds_whole_network = True

    def describe(self) -> list[str]:
        return []

    def collect(self, item: T) -> list[T]:
        """Every process's `item`."""
        return [item]

    def led(self, work: Callable[[], T]) -> T:
        """The result of `work`, which only the leader does."""
        return self.collect([work()] if self.is_leader else [])[0][0]

    def highest(self, number: int) -> int:
        return number

    def over_batches(self, number: float) -> float:
        """The sum over a step's batches."""
        return number

    def require_same(self, what: str, item: object) -> None:
        """Refuse to go on unless every process has an equal `item`."""
        first, *others = self.collect(item)
        for rank, other in enumerate(others, 1):
            require(
                other == first,
                f"all processes need the same {what}: process 0 has {first}, "
                f"and process {rank} has {other}",
            )

    def require_same_files(self, what: str, paths: Iterable[Path]) -> None:
        """As `require_same`, for the contents of files."""

    def require_divisible(self, bound: BoundNetwork) -> None:
        """Refuse to share out an inference that has nothing to share."""

    def own_share(self, context: str, threads: int | None) -> tuple[str, int | None]:
        """The context and the threads that this process takes of its machine."""
        return context, threads

    def joined(self, own: Context) -> Context:
        """A context that computes this process's part of the work on `own`."""
        return own

    def read(self, path: Path) -> Bundle:
        """A model file, with this process's slices of whatever is divided."""
        return files.read([path])

    def write(self, path: Path, snapshot: Snapshot) -> None:
        files.write(path, snapshot.bundle())

    def divide(self, model: ModelData) -> None:
        """Decide which parameters are held in slices, once the description is final."""

    def held_shape(self, parameter: str, shape: Shape) -> Shape:
        return shape

    def held(self, parameter: str, array: Array) -> Array:
        """This process's slice, if `array` is all of a divided parameter or of its state."""
        return array

    def bound(
        self, model: ModelData, job: Job, roots: Sequence[str], batch_size: int | None
    ) -> BoundNetwork:
        return BoundNetwork(model, job, roots, batch_size)

    def values(self, bound: BoundNetwork, names: Sequence[str]) -> list[Value]:
        """These variables, for this process's batch."""
        return [bound.graph.value(name) for name in names]

    def averaged(self, bound: BoundNetwork, values: Mapping[Value, Value]) -> dict[Value, Value]:
        """Each value's mean over a step's batches. Its key is the parameter or state it is for."""
        return dict(values)


ALONE = Communicator()
