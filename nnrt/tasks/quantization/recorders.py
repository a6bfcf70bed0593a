"""The range of each variable over batches of data, and the 8-bit integers that cover it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require

Recorder = Literal["abs-max", "min-max", "moving-average"]
DECAY = 0.99  # of the moving average, for each batch
LEAST_SCALE = 1e-12  # for values that are all 0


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


class Grid(NamedTuple):
    """A level stands for `(level - zero_point) * scale`."""

    scale: float
    zero_point: int


class Levels(NamedTuple):
    lowest: int
    highest: int
    dtype: int  # as nnabla numbers them

    @property
    def arguments(self) -> dict[str, Any]:
        """Those with which QuantizeLinear is ONNX's operator."""
        return {"round_mode": "HALF_TO_EVEN", "narrow_range": False, "dtype": self.dtype}

    def over(self, span: Range) -> Grid:
        scale = max((span.most - span.least) / (self.highest - self.lowest), LEAST_SCALE)
        is_signed = self.lowest < 0
        return Grid(scale, 0 if is_signed else round(-span.least / scale))


SYMMETRIC = Levels(-127, 127, dtype=1)  # int8, for ranges with 0 in the middle
UNSIGNED = Levels(0, 255, dtype=2)  # uint8, for which ONNX Runtime has more kernels on x86
