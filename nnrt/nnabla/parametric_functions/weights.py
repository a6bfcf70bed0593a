"""The shapes and first values of the weights that dense and convolutional layers have."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from nnrt.base.arrays import Array, Shape
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import GraphError
from nnrt.nnabla.graph.signatures import whole_numbers
from nnrt.nnabla.initializer import (
    ConstantInitializer,
    UniformInitializer,
    calc_uniform_lim_glorot,
)
from nnrt.nnabla.parameter import get_parameter, get_parameter_or_create

if TYPE_CHECKING:
    from numpy.random import RandomState

Init: TypeAlias = Callable[..., Array] | Array | None
Inits: TypeAlias = Mapping[str, Init] | None  # by the names of parameters
Rng: TypeAlias = "RandomState | None"
Sizes: TypeAlias = Sequence[int] | None
Transform: TypeAlias = Callable[[Variable], Variable] | None

ZEROS, ONES = ConstantInitializer(0), ConstantInitializer(1)


def or_default(init: Init, default: Init) -> Init:
    """`or` would ask an array for its truth."""
    return default if init is None else init


def trained(name: str, shape: Sequence[int], init: Init, is_fixed: bool) -> Variable:
    return get_parameter_or_create(name, shape, init, True, not is_fixed)


def untrained(name: str, shape: Sequence[int], init: Init) -> Variable:
    return get_parameter_or_create(name, shape, init, False)


def size_along(x: Variable, axis: int) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise GraphError(f"a layer's input of shape {x.shape} has no axis {axis}")
    return x.shape[axis]


class Weights(NamedTuple):
    """One layer's. By default a weight is drawn within Glorot's bounds, and a bias is zero."""

    shape: Shape
    bias_shape: Shape
    maps: tuple[int, int]  # the two that Glorot's bounds are computed from
    kernel: Shape
    rng: Rng
    is_fixed: bool

    def glorot(self) -> UniformInitializer:
        return UniformInitializer(calc_uniform_lim_glorot(*self.maps, self.kernel), self.rng)

    def weight(self, init: Init, transform: Transform = None, name: str = "W") -> Variable:
        weight = trained(name, self.shape, self._initializer(name, init), self.is_fixed)
        return weight if transform is None else transform(weight)

    def twin(self, name: str, init: Init) -> Variable:
        """A parameter like the weight, which the forward pass writes and no solver does."""
        return untrained(name, self.shape, self._initializer(name, init))

    def bias(
        self, init: Init, is_wanted: bool, transform: Transform = None, name: str = "b"
    ) -> Variable | None:
        if not is_wanted:
            return None
        bias = trained(name, self.bias_shape, or_default(init, ZEROS), self.is_fixed)
        return bias if transform is None else transform(bias)

    def _initializer(self, name: str, init: Init) -> Init:
        """Define-by-run asks in every step, so nothing is computed for a parameter that exists."""
        return self.glorot() if init is None and get_parameter(name) is None else init


def dense(
    x: Variable, outputs: int | Sequence[int], base_axis: int, rng: Rng, is_fixed: bool
) -> Weights:
    width, sizes = math.prod(x.shape[base_axis:]), whole_numbers(outputs)
    return Weights((width, *sizes), sizes, (width, math.prod(sizes)), (1,), rng, is_fixed)


def filters(
    x: Variable,
    outmaps: int,
    kernel: Sequence[int],
    group: int,
    base_axis: int,
    rng: Rng,
    is_fixed: bool,
    channel_last: bool = False,
    is_transposed: bool = False,
) -> Weights:
    channels, taps = size_along(x, -1 if channel_last else base_axis), tuple(kernel)
    if group < 1 or channels % group or outmaps % group:
        raise GraphError(f"{group} groups cannot share {channels} inputs and {outmaps} outputs")
    first, second = (channels, outmaps) if is_transposed else (outmaps, channels)
    shape = (first, *taps, second // group) if channel_last else (first, second // group, *taps)
    return Weights(shape, (outmaps,), (channels, outmaps), taps, rng, is_fixed)
