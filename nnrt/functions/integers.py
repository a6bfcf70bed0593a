"""The functions whose result depends on the type of their inputs."""

import numpy as np

from nnrt.functions.checks import require_mode, same_rank
from nnrt.functions.registry import function
from nnrt.graph.core import BOOL, INT32, UINT32, Value
from nnrt.graph.elementwise import cast, elementwise, logical_and, where
from nnrt.graph.indices import checked, required

_SHIFTS = {"LEFT": "shift_left", "RIGHT": "shift_right"}


@function("Mod2", keeps_integers=True, any_type=True)
def mod2(x0: Value, x1: Value, *, fmod: bool = False) -> Value:
    """The remainder of `x0 / x1`: with the sign of `x0` for floats or `fmod`, else that of `x1`."""
    # The type of `x0` decides, but is widened to hold an integer divisor.
    joint = np.promote_types(x0.dtype, same_rank(x0, x1).dtype)
    dtype = x0.dtype if joint.kind == "f" else joint
    if dtype.kind != "f" and x1.dtype.kind == "f":  # processors cast the others differently
        bounds = np.iinfo(dtype)
        fits = logical_and(x1 >= float(bounds.min), x1 < float(bounds.max + 1))
        x1 = required(x1, fits, f"the divisor of integers must fit their type {dtype}")
    divisor = cast(x1, dtype)
    if dtype.kind != "f":  # integers have no NaN to give
        divisor = required(divisor, cast(divisor, BOOL), "an integer divisor must not be 0")
    rest = elementwise("fmod", cast(x0, dtype), divisor)
    if fmod or dtype.kind != "i":
        return rest
    return where(logical_and(cast(rest, BOOL), (rest < 0) ^ (divisor < 0)), rest + divisor, rest)


@function("BitShift", keeps_integers=True)
def bit_shift(x: Value, shift: Value, *, direction: str = "LEFT") -> Value:
    """`x` moved `shift` bits to the "LEFT" or "RIGHT". All but unsigned types count as 32 bits."""
    require_mode(direction, _SHIFTS, "direction")
    bits, distance = _unsigned(x, "a number to shift"), _unsigned(same_rank(x, shift), "a shift")
    fits = distance < 8 * bits.dtype.itemsize
    moved = elementwise(_SHIFTS[direction], bits, cast(where(fits, distance, 0), bits.dtype))
    y = where(fits, moved, 0)
    return cast(y, x.dtype) if x.dtype.kind == "f" else y


def _unsigned(x: Value, noun: str) -> Value:
    if x.dtype.kind == "u":
        return x
    return cast(checked(x, np.iinfo(INT32).max, noun=noun), UINT32)
