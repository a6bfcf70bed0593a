"""The first values of parameters."""

import math
import re
import zlib
from collections.abc import Callable

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, require
from nnrt.base.limits import check_memory

_SCALED = re.compile(r"(Normal|Uniform)(Affine|Convolution|CLConv)(He|HeForward|HeBackward|Glorot)")


def initial_values(kind: str, multiplier: float, shape: Shape, name: str, seed: int = 0) -> Array:
    """Each name has its own stream, so values do not depend on what else was initialized."""
    check_memory(4 * math.prod(shape))
    return initializer(kind, multiplier, shape, name, seed)(shape)


def initializer(
    kind: str, multiplier: float, shape: Shape, name: str, seed: int = 0
) -> Callable[[Shape], Array]:
    """Gives the rows of `initial_values` in order, in blocks of the shapes that are asked for."""
    if kind == "":
        return lambda block: np.zeros(block, np.float32)
    if kind == "Constant":
        return lambda block: np.full(block, multiplier, np.float32)
    if kind == "Range":
        row = np.arange(shape[-1]) if shape else 0
        return lambda block: np.full(block, multiplier * row, np.float32)

    if match := _SCALED.fullmatch(kind):
        kind, layer, rule = match.groups()
        multiplier *= _fan_scale(kind, layer, rule, shape)
    random = np.random.default_rng([seed, 0, zlib.crc32(name.encode())])
    if kind == "Normal":
        return lambda block: np.asarray(multiplier * random.standard_normal(block, np.float32))
    if kind == "Uniform":
        return lambda block: np.asarray(multiplier * (2 * random.random(block, np.float32) - 1))
    raise NnrtError(f"unknown initializer {kind!r}")


def _fan_scale(distribution: str, layer: str, rule: str, shape: Shape) -> float:
    least = 1 if layer == "Affine" else 3
    require(len(shape) >= least, f"a {layer} initializer needs {least} axes, found shape {shape}")
    if layer == "Affine":
        inputs, outputs, area = shape[0], math.prod(shape[1:]), 1
    elif layer == "Convolution":
        inputs, outputs, area = shape[-3], shape[0], shape[-2] * shape[-1]
    else:
        inputs, outputs, area = shape[-1], shape[0], shape[1] * shape[2]
    fan = {"Glorot": inputs + outputs, "HeBackward": outputs}.get(rule, inputs)
    return math.sqrt((2 if distribution == "Normal" else 6) / (area * fan))
