"""Counter-based random numbers: a hash of (seed, step, function, element).

They are ordinary integer arithmetic, so they fuse, and agree across contexts and thread counts.
"""

import hashlib
import math
import os
import zlib
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import require
from nnrt.graph.core import FLOAT32, FLOAT64, UINT32, Value, placeholder
from nnrt.graph.elementwise import cast, cos, floor, log, sqrt
from nnrt.graph.indices import positions
from nnrt.graph.marks import FirstCounter
from nnrt.graph.views import broadcast, pick

_UNSEEDED = -1  # the `seed` argument of a function that fixes none
_FAIR_IN_24_BITS = 2**12


class Keys:
    """The key of each step of a run."""

    def __init__(self, seed: int | None) -> None:
        require(seed is None or seed >= 0, f"seed must not be negative, found {seed}")
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        # With no seed from the caller, functions that have their own still repeat from run to run.
        self._seeds = (self.seed, seed or 0)

    def at(self, step: int, repeat: int = 0) -> Array:
        texts = (f"{seed} {step} {repeat}".encode() for seed in self._seeds)
        return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), "<u4")


def key_placeholder() -> Value:
    return placeholder((4,), UINT32)


@dataclass(frozen=True)
class RandomStream:
    """The draws of the function called `name`."""

    key: Value
    name: str

    def branch(self, label: str) -> "RandomStream":
        """A stream that is independent of this one, and of its other branches."""
        return RandomStream(self.key, f"{self.name}\0{label}")

    def words(self, seed: int = _UNSEEDED, cells: int = 1) -> tuple[Value, Value]:
        """The two 32-bit numbers that decide this stream's draws in a step.

        The first is the lowest of `cells` counters.
        """
        salt = zlib.crc32(f"{seed} {self.name}".encode())
        start = 0 if seed == _UNSEEDED else 2
        first, second = (_mix(pick(self.key, start + index) ^ salt) for index in range(2))
        return FirstCounter(cells).mark(first), second

    def uniform(self, shape: Shape, dtype: DType, seed: int = _UNSEEDED) -> Value:
        """Multiples of 2**-24 in [0, 1)."""
        first, second = self.words(seed, math.prod(shape))
        bits = _mix(_mix(positions(shape, range(len(shape)), UINT32) + first) ^ second)
        return broadcast(cast(bits >> 8, dtype) * 2.0**-24, shape)

    def normal(self, shape: Shape, dtype: DType, seed: int = _UNSEEDED) -> Value:
        """Standard normal numbers, by the Box-Muller transform."""
        radius, turn = (self.branch(part).uniform(shape, dtype, seed) for part in ("r", "t"))
        return sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)

    def below(self, limit: int, shape: Shape, seed: int = _UNSEEDED) -> Value:
        """Whole numbers in [0, `limit`), in a float type that is wide enough to be fair."""
        if limit <= _FAIR_IN_24_BITS:
            return floor(self.uniform(shape, FLOAT32, seed) * limit)
        low_bits = self.branch("low bits").uniform(shape, FLOAT64, seed) * 2.0**-24
        return floor((self.uniform(shape, FLOAT64, seed) + low_bits) * limit)


def _mix(bits: Value) -> Value:
    """The 32-bit finalizer of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
