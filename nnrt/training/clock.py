"""The data names that ask how far training has come."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.network.description import TrainingConfig
from nnrt.runtime.bound_network import BoundNetwork

CLOCK_NAMES = ("%iter", "%max_iter", "%epoch", "%epochf", "%max_epoch", "%progress")


def rows_of(data: Mapping[str, ArrayLike], bound: BoundNetwork) -> int:
    """The batch size of `data`."""
    names = (name for name in bound.inputs if name in data)
    return bound.rows_in({n: as_numbers(data[n], f"input {n!r}").shape for n in names})


def with_clock(
    data: Mapping[str, ArrayLike], bound: BoundNetwork, config: TrainingConfig, iteration: int
) -> Mapping[str, ArrayLike]:
    """Add the inputs that `CLOCK_NAMES` fill."""
    wanted = [port for port in bound.ports if port.name in CLOCK_NAMES]
    if not wanted:
        return data
    per_epoch = max(1, config.iter_per_epoch)
    last = config.max_epoch * per_epoch
    numbers = (
        iteration,
        last,
        iteration // per_epoch,
        iteration / per_epoch,
        config.max_epoch,
        iteration / max(1, last),
    )
    clock = dict(zip(CLOCK_NAMES, numbers, strict=True))
    rows = rows_of(data, bound)
    filled: dict[str, Array] = {
        port.name: np.full(port.shape_at(rows), float(clock[port.name])) for port in wanted
    }
    return {**filled, **data}
