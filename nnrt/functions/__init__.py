"""The functions that a model file can name, each a short definition over primitives."""

from nnrt.functions import (
    activations,
    arithmetic,
    layers,
    losses,
    normalization,
    pooling,
    recurrent,
    reductions,
    shapes,
    stochastic,
)
from nnrt.functions.registry import FUNCTIONS

__all__ = [
    "FUNCTIONS",
    "activations",
    "arithmetic",
    "layers",
    "losses",
    "normalization",
    "pooling",
    "recurrent",
    "reductions",
    "shapes",
    "stochastic",
]
