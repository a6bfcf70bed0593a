"""Comparing what a consumer computes from an exported file with what nnrt does."""

import math
from collections.abc import Mapping

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.exchange.jobs import Verification

_RELATIVE = 1e-3  # of the largest magnitude in an output
_ABSOLUTE = 1e-6  # for an output that is only rounding noise


class MismatchError(NnrtError):
    """The exported model does not compute what the original does."""


def largest_difference(
    consumer: str, found: Mapping[str, Array], expected: Mapping[str, Array]
) -> Verification:
    """Refuse unless each expected array is found, within rounding."""
    largest = 0.0
    for name, reference in expected.items():
        fault = f"verification failed: in {consumer}, {name!r}"
        if found[name].shape != reference.shape:
            raise MismatchError(f"{fault} has shape {found[name].shape}, not {reference.shape}")
        ours, theirs = reference.astype(np.float64), found[name].astype(np.float64)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        limit = _ABSOLUTE + _RELATIVE * np.abs(ours[finite]).max(initial=0)
        difference = math.inf
        if np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            difference = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
        if difference > limit:
            raise MismatchError(
                f"{fault} differs from nnrt's by {difference:.1e}, past the limit of {limit:.1e}"
            )
        largest = max(largest, difference)
    return Verification(consumer, largest)
