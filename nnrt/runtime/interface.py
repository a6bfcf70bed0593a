"""What a network takes and gives, as far as that can be told without building it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape, as_numbers, as_type, working_type
from nnrt.base.errors import NnrtError, listing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Axes = tuple[int | str, ...]  # each a size, or the name of one that is free


class Intake(NamedTuple):
    """How a caller's data become a program's inputs."""

    types: Mapping[str, str | None]  # by input, where the network has types
    as_given: Sequence[str]  # the inputs whose own type changes the program

    def arrays(self, data: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = {}
        for name, dtype in self.types.items():
            if name not in data:
                raise NnrtError(f"expected the inputs {listing(self.types)}, found {listing(data)}")
            array = as_numbers(data[name], what := f"input {name!r}")
            arrays[name] = as_type(array, working_type(np.dtype(dtype)), what) if dtype else array
        return arrays

    def key(self, arrays: Mapping[str, Array]) -> tuple[object, ...]:
        return *[x.shape for x in arrays.values()], *[arrays[n].dtype for n in self.as_given]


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
        return cls(ctx, inputs, outputs, axes, types, accepted, Intake(*intake))
