"""Evenly spaced numbers."""

import math
from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import require
from nnrt.functions.checks import finite
from nnrt.functions.registry import function
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cast
from nnrt.graph.indices import Arange
from nnrt.graph.sizes import is_symbolic, larger

_WIDE = np.dtype(np.float64)  # so that each number is rounded once


@function("Arange")
def arange(
    *, start: float, stop: float, step: float = 1.0, declared: Sequence[Shape], float_type: DType
) -> Value:
    """The numbers from `start` in steps of `step`, up to but not including `stop`."""
    if is_symbolic(stop) and (start, step) == (0, 1):
        return Arange(stop, float_type)()  # type: ignore[arg-type]
    largest = np.float32(max(abs(finite(start, "start")), abs(finite(stop, "stop"))))
    require(
        abs(finite(step, "step")) > np.spacing(np.nextafter(largest, np.float32(0))) / 2,
        f"step must be large enough to change a float32 near {largest:g}, found {step:g}",
    )
    # A file holds float32, whose rounding must not add a number: 0 to 1 by 0.01 has 100.
    stored = [np.float32(number) for number in (start, stop, step)]
    count = min(_count(*map(float, stored)), _count(*(float(str(number)) for number in stored)))
    if (count + 1,) in declared:  # nnabla adds the steps up, and may get one more
        count += 1
    require(count > 0, f"expected at least one number from {start:g} to {stop:g} by {step:g}")
    return cast(start + Arange(count, _WIDE)() * step, float_type)


@function("Linspace")
def linspace(*, start: float, stop: float, num: int, float_type: DType) -> Value:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    require(num >= 1, f"num must be at least 1, found {num}")
    share = Arange(num, _WIDE)() / larger(1, num - 1)
    return cast(finite(start, "start") * (1 - share) + finite(stop, "stop") * share, float_type)


def _count(start: float, stop: float, step: float) -> int:
    return math.ceil((stop - start) / step)
