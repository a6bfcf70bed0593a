"""First values for parameters. From the same generator they are the numbers that nnabla draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnrt.nnabla import random
from nnrt.nnabla.errors import missing_names

random_float_type = np.float32


def _floats(values: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(values, random_float_type)


class BaseInitializer:
    """Called with a shape, an initializer returns an array of that shape."""

    def __call__(self, shape: Sequence[int]) -> NDArray[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape)")

    def __repr__(self) -> str:
        settings = (repr(value) for name, value in vars(self).items() if name != "rng")
        return f"{type(self).__name__}({', '.join(settings)})"


class NormalInitializer(BaseInitializer):
    """Normal numbers round zero, with the standard deviation `sigma`."""

    def __init__(self, sigma: float = 1.0, rng: np.random.RandomState | None = None) -> None:
        self.sigma, self.rng = sigma, rng or random.prng

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return _floats(self.rng.standard_normal(shape) * self.sigma)


class UniformInitializer(BaseInitializer):
    """Uniform numbers from `lim[0]` up to `lim[1]`."""

    def __init__(
        self, lim: Sequence[float] = (-1, 1), rng: np.random.RandomState | None = None
    ) -> None:
        self.lim, self.rng = lim, rng or random.prng

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return _floats(self.rng.uniform(self.lim[0], self.lim[1], shape))


class UniformIntInitializer(BaseInitializer):
    """Whole numbers that are at least `lim[0]` and less than `lim[1]`."""

    def __init__(
        self, lim: Sequence[int] = (0, 10), rng: np.random.RandomState | None = None
    ) -> None:
        self.lim, self.rng = lim, rng or random.prng

    def __call__(self, shape: Sequence[int]) -> NDArray[np.integer]:
        return self.rng.randint(self.lim[0], self.lim[1], shape)


class RangeInitializer(BaseInitializer):
    """Counts along the last axis."""

    def __init__(self, start: float = 0, step: float = 1) -> None:
        self.start, self.step = start, step

    def __call__(self, shape: Sequence[int]) -> NDArray[Any]:
        return np.broadcast_to(np.arange(shape[-1]) * self.step + self.start, shape)


class ConstantInitializer(BaseInitializer):
    """One number everywhere, or an array that is broadcast to the shape."""

    def __init__(self, value: ArrayLike = 0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return _floats(np.ones(shape, random_float_type) * _floats(self.value))


class OrthogonalInitializer(BaseInitializer):
    """`gain` times a matrix with orthonormal rows or columns, whose rows are the first axis."""

    def __init__(self, gain: float = 1.0, rng: np.random.RandomState | None = None) -> None:
        self.gain, self.rng = gain, rng or random.prng

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        rows, columns = shape[0], math.prod(shape[1:])
        factors = np.linalg.svd(self.rng.standard_normal((rows, columns)), full_matrices=False)
        return _floats(self.gain * (factors.U if rows >= columns else factors.Vh).reshape(shape))


class WeightNormalizationScaleInitializer(BaseInitializer):
    """The norm of each slice of the variable `w` along `dim`: the scale that keeps `w` as it is."""

    def __init__(self, w: Any, dim: int = 0, eps: float = 1e-12) -> None:
        self.w, self.dim, self.eps = w.get_unlinked_variable(), dim, eps

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        weights = self.w.d
        others = tuple(np.delete(np.arange(weights.ndim), self.dim))
        return _floats(np.sqrt(np.square(weights).sum(others) + self.eps))


def calc_normal_std_he_forward(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """He's standard deviation, which keeps the variance of activations."""
    return _root_over_fan(2, inmaps, kernel)


def calc_normal_std_he_backward(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """He's standard deviation, which keeps the variance of gradients."""
    return _root_over_fan(2, outmaps, kernel)


def calc_normal_std_glorot(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """Glorot's standard deviation."""
    return _root_over_fan(2, inmaps + outmaps, kernel)


def calc_uniform_lim_glorot(
    inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)
) -> tuple[float, float]:
    """The bounds of a uniform distribution with Glorot's standard deviation."""
    bound = _root_over_fan(6, inmaps + outmaps, kernel)
    return -bound, bound


def _root_over_fan(numerator: int, maps: int, kernel: Sequence[int]) -> float:
    root: float = np.sqrt(numerator / (maps * np.prod(kernel)))
    return root


__getattr__ = missing_names(__name__)
