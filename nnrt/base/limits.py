"""Bounds on what a file may ask for. Environment variables move those that are a `Limit`."""

import os
import re
from typing import NamedTuple

from nnrt.base.errors import NnrtError

# Keeps every byte offset far inside 64 bits, and fits large images at the builder's batch sizes.
MAX_ELEMENTS = 2**50
# NumPy allows 64 axes; convolution and pooling need up to twice those of their input.
MAX_RANK = 32
MAX_THREADS = 256
MOST_PROGRAMS = 8  # that an executor keeps, each for one size of input

_ALWAYS_FITS = 2**28
_BEYOND_COUNTING = 10**24
UNITS = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


class Limit(NamedTuple):
    """Its variable is read at every check, so a program may set it at any time."""

    variable: str
    default: int
    unit: str

    def chosen(self) -> int | None:
        if not (text := os.environ.get(self.variable, "").strip()):
            return None
        match = re.fullmatch(r"(\d{1,24}(?:\.\d*)?(?:e\d\d?)?) *([a-z]*)", text.lower())
        if not match or match[2] not in UNITS:
            raise NnrtError(
                f"{self.variable}: expected an amount such as 1000, 200M or 4GiB, found {text!r}"
            )
        return round(float(match[1]) * UNITS[match[2]])

    @property
    def most(self) -> int:
        return self.default if (chosen := self.chosen()) is None else chosen

    def check(self, amount: int, subject: str) -> None:
        """`subject` begins the refusal, and the amount follows it."""
        if amount > self.most:
            raise self.refusal(f"{subject} {self.spelled(amount)},")

    def refusal(self, subject: str) -> NnrtError:
        return NnrtError(
            f"{subject} past the limit of {self.spelled(self.most)}; "
            f"the environment variable {self.variable} sets it"
        )

    def spelled(self, amount: int) -> str:
        if amount > _BEYOND_COUNTING:
            return f"over 10^24 {self.unit}"
        if self.unit == "bytes" and amount >= 2**20:
            scale, name = (2**30, "GiB") if amount >= 2**30 else (2**20, "MiB")
            return f"{amount / scale:,.1f} {name}"
        return f"{amount:,} {self.unit}"


# Counts only what unpacking adds to a file's own size: real weights hardly compress.
UNPACKED = Limit("NNRT_MAX_UNPACKED", 2**29, "bytes")
NESTING = Limit("NNRT_MAX_NESTING", 100, "levels")
LOOP_COPIES = Limit("NNRT_MAX_LOOP_COPIES", 500_000, "variables and functions")
TURNS = Limit("NNRT_MAX_TURNS", 1_000_000, "turns")
EVALUATIONS = Limit("NNRT_MAX_EVALUATIONS", 10_000, "passes")
PIXELS = Limit("NNRT_MAX_PIXELS", 89_478_485, "pixels")  # Pillow's own default
_MEMORY = Limit("NNRT_MAX_MEMORY", _ALWAYS_FITS, "bytes")


def check_growth(added: int) -> None:
    UNPACKED.check(added, "unpacking it would add")


def check_memory(size: int) -> None:
    """Refuse a block that the machine cannot hold, before the system kills the process for it."""
    if limit := _exceeded_by(size):
        raise limit.refusal(f"needs {limit.spelled(size)} of memory,")


def fits_memory(size: int) -> bool:
    return _exceeded_by(size) is None


def _exceeded_by(size: int) -> Limit | None:
    if size <= _MEMORY.most:
        return None
    import psutil

    limit = _MEMORY._replace(default=psutil.virtual_memory().total)
    return limit if size > limit.most else None
