"""Normalization. `beta` comes before `gamma`, and flags say which of them are there."""

from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axes_of, expect_shape, other_axes
from nnrt.functions.registry import Stateful, function
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.core import Value
from nnrt.graph.elementwise import sqrt
from nnrt.graph.reductions import mean


@function("BatchNormalization", extra_outputs=True)
def batch_normalization(
    x: Value,
    *parameters: Value,
    axes: Shape = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Stateful:
    require(len(axes) == 1, f"axes must hold the one channel axis, found {axes}")
    reduced = other_axes(x, axes_of(x, axes))
    beta, gamma, running_mean, running_variance = _named(
        parameters,
        _collapsed(x, reduced),
        beta=not no_bias,
        gamma=not no_scale,
        mean=True,
        variance=True,
    )
    assert running_mean is not None and running_variance is not None
    if not batch_stat:
        scale = (1 if gamma is None else gamma) / sqrt(running_variance + eps)
        y = scale_and_shift(x - running_mean, scale, beta)
        return Stateful([y, running_mean, running_variance], {})

    normal, average, variance = standardize(x, reduced, eps)
    count = x.size // average.size
    batch = {running_mean: average}
    if count > 1:  # one value has no unbiased variance
        batch[running_variance] = variance * (count / (count - 1))
    writes = {
        old: stop_gradient(decay_rate * old + (1 - decay_rate) * new) for old, new in batch.items()
    }
    return Stateful([scale_and_shift(normal, gamma, beta), average, variance], writes)


@function("LayerNormalization", extra_outputs=True)
def layer_normalization(
    x: Value,
    *parameters: Value,
    batch_axis: Shape = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Sequence[Value]:
    kept = axes_of(x, batch_axis, "batch_axis")
    beta, gamma = _named(parameters, _collapsed(x, kept), beta=not no_bias, gamma=not no_scale)
    normal, average, variance = standardize(x, other_axes(x, kept), eps)
    return scale_and_shift(normal, gamma, beta), average, variance


def standardize(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1 over `axes`, then the mean and the biased variance."""

    def moments(x: Value) -> tuple[Value, Value, Value]:
        average = mean(x, axes)
        centred = x - average
        variance = mean(centred * centred, axes)
        return average, variance, 1 / sqrt(variance + eps)

    def gradient(dy: Value, y: Value, x: Value) -> list[Value]:
        """Two passes over the data, where the derived gradient takes three."""
        return [(dy - mean(dy, axes) - y * mean(dy * y, axes)) * moments(x)[2]]

    average, variance, scale = moments(x)
    return with_gradient((x - average) * scale, [x], gradient), average, variance


def scale_and_shift(x: Value, gamma: Value | None, beta: Value | None) -> Value:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta


def _collapsed(x: Value, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _named(inputs: Sequence[Value], shape: Shape, **present: bool) -> list[Value | None]:
    """One entry for each name: the next input if that name is present, else None."""
    names = [name for name, there in present.items() if there]
    require(
        len(inputs) == len(names),
        f"expected the inputs {', '.join(['x', *names])}; found {len(inputs) + 1} inputs",
    )
    found = {name: expect_shape(x, shape, name) for name, x in zip(names, inputs, strict=True)}
    return [found.get(name) for name in present]
