"""The noise of `stateful` as commit 0136efc drew it, to compare with the runs that it stored."""

import zlib
from dataclasses import dataclass

import numpy as np

from nnrt.graph.core import FLOAT32, Primitive
from nnrt.graph.random import Keys
from nnrt.runtime import bound_network

# A monitor's seed is the run's plus the number of steps so far.
_SEEDS_AND_STEPS = {
    Keys(seed).at(step).tobytes(): (seed, step) for seed in range(32) for step in range(32)
}


@dataclass(frozen=True)
class _ReleasedNormal(Primitive):
    name: str
    shape: tuple

    def infer(self, key):
        return self.shape, FLOAT32

    def evaluate(self, key):
        entropy = [*_SEEDS_AND_STEPS[key.tobytes()], zlib.crc32(self.name.encode())]
        return np.random.default_rng(entropy).standard_normal(self.shape, np.float32)


def draw_as_released(monkeypatch):
    """This holds only for the numpy context."""

    def generated(role, shape, random):
        return _ReleasedNormal(random.name, shape)(random.key) * role.multiplier

    monkeypatch.setattr(bound_network, "generated", generated)
