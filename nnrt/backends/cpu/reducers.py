"""Sums and extremes of vectors."""

import math
from functools import partial, reduce

import numpy as np

from nnrt.backends.cpu.ir import Var
from nnrt.base.arrays import ceil_div
from nnrt.graph.reductions import Reducer


def identity(how: Reducer, like: Var) -> Var:
    largest = math.inf if like.type.is_float else np.iinfo(np.int32).max
    return like.like({"sum": 0, "min": largest, "max": -largest - 1}[how])


def combine(how: Reducer, total: Var, value: Var) -> Var:
    if how == "sum":
        return total + value
    best = value.at_least(total) if how == "max" else value.at_most(total)
    return value.compare("", "uno", value).select(value, best) if value.type.is_float else best


def across_lanes(how: Reducer, vector: Var) -> Var:
    code, lanes = vector.code, vector.type.lanes
    if lanes <= 3:
        return reduce(partial(combine, how), (code.lane(vector, i) for i in range(lanes)))
    half = ceil_div(lanes, 2)  # an odd vector takes its last lane from the identity
    filler = identity(how, vector)
    low, high = (code.shuffle(vector, filler, range(start, start + half)) for start in (0, half))
    return across_lanes(how, combine(how, low, high))
