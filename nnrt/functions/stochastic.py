"""Dropout, and draws from distributions."""

import math
from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, per_axis, require_finite, require_positive
from nnrt.functions.registry import function
from nnrt.graph.autodiff import with_gradient
from nnrt.graph.core import Value
from nnrt.graph.distributions import Choose, Draw
from nnrt.graph.elementwise import cast, minimum
from nnrt.graph.gathering import gather, scatter_add
from nnrt.graph.random import RandomStream
from nnrt.graph.views import reshape


@function("Dropout", extra_outputs=True, augments=True)
def dropout(x: Value, *, p: float = 0.5, seed: int = -1, random: RandomStream) -> Sequence[Value]:
    """Zero each cell with probability `p`, and scale the others by 1 / (1 - p)."""
    require(0 <= p < 1, f"p must be at least 0 and under 1, found {p}")
    mask = cast(random.uniform(x.shape, x.dtype, seed) >= p, x.dtype)
    return x * mask * (1 / (1 - p)), mask  # files from nnabla 1.20 to 1.23 list the mask


@function("Rand")
def rand(
    *,
    low: float = 0.0,
    high: float = 1.0,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """Uniform numbers from `low` up to, but not including, `high`."""
    _require_interval(low, high)
    share = random.uniform(_sizes(shape), float_type, seed)
    half = share * (high / 2 - low / 2)  # the whole width may overflow
    return _under(low + half + half, high)


@function("Randint")
def randint(
    *,
    low: int = 0,
    high: int = 1,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """Uniform whole numbers from `low` up to, but not including, `high`."""
    _require_interval(low, high)
    return _under(cast(random.below(high - low, _sizes(shape), seed) + low, float_type), high)


@function("Randn")
def randn(
    *,
    mu: float = 0.0,
    sigma: float = 1.0,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """Normal numbers with mean `mu` and standard deviation `sigma`."""
    require_finite(mu=mu, sigma=sigma)
    return mu + sigma * random.normal(_sizes(shape), float_type, seed)


@function("RandBinomial")
def rand_binomial(
    *,
    n: int = 1,
    p: float = 0.5,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """The number of successes in `n` tries, each with probability `p`."""
    require(n >= 0, f"n must not be negative, found {n}")
    require(0 <= p <= 1, f"p must be from 0 to 1, found {p}")
    return Draw("binomial", (n, p), _sizes(shape), float_type)(*random.words(seed))


@function("RandBeta")
def rand_beta(
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """Numbers from the beta distribution."""
    require_positive(alpha=alpha, beta=beta)
    return Draw("beta", (alpha, beta), _sizes(shape), float_type)(*random.words(seed))


@function("RandGamma")
def rand_gamma(
    *,
    k: float = 0.5,
    theta: float = 1.0,
    shape: Shape = (),
    seed: int = -1,
    random: RandomStream,
    float_type: DType,
) -> Value:
    """Numbers from the gamma distribution with shape `k` and scale `theta`."""
    require_positive(k=k, theta=theta)
    return Draw("gamma", (k, theta), _sizes(shape), float_type)(*random.words(seed))


@function("RandomChoice")
def random_choice(
    x: Value,
    w: Value,
    *,
    shape: Shape = (),
    replace: bool = True,
    seed: int = -1,
    random: RandomStream,
) -> Value:
    """Draw from the last axis of `x` with weights `w`; that axis becomes `shape`."""
    require(x.ndim >= 1, "expected x with an axis to draw from, found a scalar")
    expect_shape(w, x.shape, "w")
    count, size = math.prod(_sizes(shape)), x.shape[-1]
    require(replace or count <= size, f"cannot draw {count} of {size} without replacement")
    items, weights = (reshape(value, (x.size // size, size)) for value in (x, w))
    drawn = Choose(count, replace)(weights, *random.words(seed))

    def gradient(dy: Value, y: Value, x: Value, w: Value, drawn: Value) -> list[Value | None]:
        spread = scatter_add(dy, drawn, 1, size)
        return [spread, spread, None]

    y = with_gradient(gather(items, drawn, 1), [items, weights, drawn], gradient)
    return reshape(y, x.shape[:-1] + (shape or (1,)))


def _sizes(shape: Shape) -> Shape:
    return per_axis(shape, len(shape), "shape", 1)


def _require_interval(low: float, high: float) -> None:
    require_finite(low=low, high=high)
    require(low < high, f"low must be under high, found {low} and {high}")


def _under(x: Value, high: float) -> Value:
    """Rounding can reach `high`, which is excluded."""
    bound = np.asarray(high, x.dtype)
    return minimum(x, float(np.nextafter(bound, -np.inf, dtype=x.dtype)))
