"""What every export target is asked and answers, and how its result is compared with nnrt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.base.guard import Guard

_RELATIVE = 1e-3  # of the largest magnitude in an output
_ABSOLUTE = 1e-6  # for an output that is only rounding noise


@dataclass(frozen=True)
class Options:
    executor: str | None = None
    network: str | None = None
    batch_size: int | None = None
    inference_only: bool = False
    fold: bool = False
    verify: bool = True
    opset: int | None = None
    api_level: int | None = None
    nnb_version: int | None = None
    settings: str | None = None  # the path of NNB's fixed-point settings
    default_type: str | None = None
    guard: Guard = field(default_factory=Guard, compare=False)


@dataclass(frozen=True)
class Verification:
    """The result ran in `consumer` and agreed with nnrt."""

    consumer: str
    difference: float  # the largest, in any output


# An axis is a size, or a name if the size is free.
Axes = Sequence[int | str]


@dataclass(frozen=True)
class Report:
    format: str
    files: Sequence[str]
    inputs: Mapping[str, Axes] = field(default_factory=dict)
    outputs: Mapping[str, Axes] = field(default_factory=dict)
    details: Mapping[str, int | str] = field(default_factory=dict)  # particular to the format
    verification: Verification | None = None
    notes: Sequence[str] = ()  # such as why nothing was verified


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
