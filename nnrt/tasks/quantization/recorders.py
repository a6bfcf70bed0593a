"""The range of each variable over batches of data."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require

Recorder = Literal["abs-max", "min-max", "moving-average"]
DECAY = 0.99  # of the moving average, for each batch


class Range(NamedTuple):
    """It includes 0, which padding and ReLU need exactly."""

    least: float
    most: float


def record(batches: Iterable[Mapping[str, Array]], recorder: Recorder) -> dict[str, Range]:
    """Each batch gives the values of the same variables."""
    extremes: dict[str, list[tuple[float, float]]] = {}
    for batch in batches:
        for name, values in batch.items():
            ends = float(values.min(initial=0)), float(values.max(initial=0))
            require(
                np.isfinite(ends).all(),
                f"variable {name!r} has no range, because these data make it NaN or infinite",
            )
            extremes.setdefault(name, []).append(ends)
    return {name: _combined(np.array(ends), recorder) for name, ends in extremes.items()}


def _combined(ends: Array, recorder: Recorder) -> Range:
    if recorder == "moving-average":
        # Normalized, so that the first batch does not outweigh the few that follow it.
        return Range(*np.average(ends, 0, DECAY ** np.arange(len(ends))[::-1]).tolist())
    if recorder == "abs-max":
        return Range(-float(abs(ends).max()), float(abs(ends).max()))
    return Range(float(ends.min()), float(ends.max()))
