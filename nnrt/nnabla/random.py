"""The seeds of initializers and of random functions."""

import random

import numpy as np

from nnrt.base.arrays import Array
from nnrt.nnabla.errors import missing_names

pseed = 313
prng = np.random.RandomState(pseed)  # of the initializers that are given none
_keys = random.Random()


def set_parameter_seed(seed: int) -> None:
    global pseed, prng
    pseed, prng = seed, np.random.RandomState(seed)


def set_function_seed(seed: int) -> None:
    """For the functions that have no `seed` of their own."""
    _keys.seed(int(seed))


def seed(seed: int) -> None:
    set_parameter_seed(seed)
    set_function_seed(seed)


def next_key(runs: int) -> Array:
    """For a random function. One with its own seed reads only the half that counts its `runs`."""
    return np.array([_keys.getrandbits(32), _keys.getrandbits(32), runs, ~runs]).astype(np.uint32)


__getattr__ = missing_names(__name__)
