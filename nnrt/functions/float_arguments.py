"""Checks on float arguments, which a file may give as NaN or infinity."""

import math

from nnrt.base.errors import require


def finite(number: float, name: str, least: float = -math.inf) -> float:
    bound = f" of at least {least:g}" if math.isfinite(least) else ""
    require(
        math.isfinite(number) and number >= least,
        f"{name} must be a finite number{bound}, found {number:g}",
    )
    return number


def not_nan(number: float, name: str = "val") -> float:
    """For an operand, where infinity has a use: as a mask, a bound or a value to look for."""
    require(not math.isnan(number), f"{name} must be a number, found nan")
    return number
