"""What a network takes and gives, as far as that can be told without building it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape, as_numbers, as_type, working_type
from nnrt.base.errors import NnrtError, listing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Axes = tuple[int | str, ...]  # each a size, or the name of one that is free
Key = tuple[Any, ...]  # the shapes of the inputs, and the types that matter
Sizes = Mapping[str, int]  # the values of symbols


class Axis(NamedTuple):
    """An axis of an input, which a program may leave free."""

    symbol: str
    size: int  # that the executor was made for
    typical: int
    is_declared: bool  # or else it is free only where it has another size
    least: int = 1


class Intake(NamedTuple):
    """How a caller's data become a program's inputs."""

    types: Mapping[str, str | None]  # by input, where the network has types
    as_given: Sequence[str]  # the inputs whose own type changes the program
    axes: Sequence[Sequence[Axis]] = ()  # of each input. With none, each size has its own program
    has_own_program: bool = True  # whether the executor's own sizes get exact kernels

    def arrays(self, data: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = {}
        for name, dtype in self.types.items():
            if name not in data:
                raise NnrtError(f"expected the inputs {listing(self.types)}, found {listing(data)}")
            array = as_numbers(data[name], what := f"input {name!r}")
            arrays[name] = as_type(array, working_type(np.dtype(dtype)), what) if dtype else array
        return arrays

    def key(self, arrays: Mapping[str, Array]) -> Key:
        return *[x.shape for x in arrays.values()], *[arrays[n].dtype for n in self.as_given]

    def pattern(self, key: Key) -> tuple[Key, dict[str, int]]:
        """The key with a symbol for each free size, and the values of those."""
        shapes: Sequence[Any] = key[: len(self.axes)]
        own = [tuple(axis.size for axis in axes) for axes in self.axes]
        if list(map(len, shapes)) != list(map(len, own)) or (
            self.has_own_program and [*shapes] == own
        ):
            return key, {}
        sizes: dict[str, int] = {}

        def named(axis: Axis, size: int) -> int | str:
            if size < axis.least or (size == axis.size and not axis.is_declared):
                return size
            name = axis.symbol
            while sizes.setdefault(name, size) != size:  # a file may give unequal axes one name
                name += "'"
            return name

        free = (tuple(map(named, *pair)) for pair in zip(self.axes, shapes, strict=True))
        return (*free, *key[len(shapes) :]), sizes


class Interface(NamedTuple):
    ctx: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    input_axes: dict[str, Axes]
    output_types: dict[str, str]
    accepted: Sequence[str]  # also the inputs that these outputs do not need
    intake: Intake

    @classmethod
    def from_json(cls, text: bytes) -> Interface:
        ctx, *shapes, types, accepted, intake = json.loads(text)
        inputs, outputs, axes = ({name: tuple(x) for name, x in each.items()} for each in shapes)
        taken = Intake(*intake)
        taken = taken._replace(axes=[[Axis(*axis) for axis in each] for each in taken.axes])
        return cls(ctx, inputs, outputs, axes, types, accepted, taken)
