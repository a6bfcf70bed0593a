"""Normalization. `beta` comes before `gamma`, and flags say which of them are there."""

from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.activations import relu
from nnrt.functions.checks import (
    axes_of,
    axis_of,
    expect_shape,
    finite,
    other_axes,
    require_divisor,
    require_mode,
    same_rank,
)
from nnrt.functions.logic import where
from nnrt.functions.registry import Stateful, function
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import sqrt
from nnrt.graph.marks import BatchMean, ByBatches
from nnrt.graph.reductions import collapsed, mean
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import broadcast, reshape

_BATCH_TRAITS = {"extra_outputs": True, "at_inference": lambda _: {"batch_stat": False}}


@function("BatchNormalization", state=slice(-2, None), **_BATCH_TRAITS)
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
    """Standardizes each channel, by the batch or by running statistics, then scales and shifts."""
    return _batch_normalized(x, parameters, axes, decay_rate, eps, batch_stat, no_scale, no_bias)


def _batch_normalized(
    x: Value,
    parameters: Sequence[Value],
    axes: Shape,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    no_scale: bool = False,
    no_bias: bool = False,
    synchronized: bool = False,
) -> Stateful:
    require(len(axes) == 1, f"axes must hold the one channel axis, found {axes}")
    finite(eps, "eps", least=0)
    finite(decay_rate, "decay_rate")
    reduced = other_axes(x, axes_of(x, axes))
    shape = collapsed(x, reduced)
    beta, gamma, running_mean, running_variance = _named(
        parameters, shape, beta=not no_bias, gamma=not no_scale, mean=True, variance=True
    )
    assert running_mean is not None and running_variance is not None
    if not batch_stat:
        scale = (1 if gamma is None else gamma) / sqrt(running_variance + eps)
        y = scale_and_shift(x - running_mean, scale, beta)
        return Stateful([y, running_mean, running_variance], {})

    def blended(old: Value, new: Value) -> Value:
        return decay_rate * old + (1 - decay_rate) * new

    def next_variance(batches: int, old: Value, biased: Value) -> Value:
        count = batches * x.size // biased.size  # one value has no unbiased variance
        if is_symbolic(count):
            number = constant(count, old.dtype)
            return where(number > 1, blended(old, biased * number / (number - 1)), old)
        return blended(old, biased * (count / (count - 1))) if count > 1 else old

    normal, average, variance = standardize(x, reduced, eps, BatchMean(synchronized))
    writes = {
        running_mean: stop_gradient(blended(running_mean, average)),
        running_variance: ByBatches(next_variance, synchronized).mark(running_variance, variance),
    }
    return Stateful([scale_and_shift(normal, gamma, beta), average, variance], writes)


@function("FusedBatchNormalization", state=slice(3, 5), **_BATCH_TRAITS)
def fused_batch_normalization(
    x: Value,
    beta: Value,
    gamma: Value,
    mean: Value,
    variance: Value,
    z: Value | None = None,
    *,
    axes: Shape = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
) -> Stateful:
    """Batch normalization, plus `z` if it is given, and then ReLU."""
    require_mode(nonlinearity, ["relu"], "nonlinearity")
    parameters = beta, gamma, mean, variance
    result = _batch_normalized(x, parameters, axes, decay_rate, eps, batch_stat)
    y, *statistics = result.outputs
    y = y if z is None else y + broadcast(same_rank(x, z), x.shape)
    return result._replace(outputs=[relu(y), *statistics])


@function("SyncBatchNormalization", state=slice(-2, None), **_BATCH_TRAITS)
def sync_batch_normalization(
    x: Value,
    beta: Value,
    gamma: Value,
    mean: Value,
    variance: Value,
    *,
    group: str = "world",
    axes: Shape = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
) -> Stateful:
    """Batch normalization for training in several processes. In one, it is the plain kind."""
    parameters = beta, gamma, mean, variance
    return _batch_normalized(x, parameters, axes, decay_rate, eps, batch_stat, synchronized=True)


@function("LayerNormalization", extra_outputs=True)
def layer_normalization(
    x: Value,
    *parameters: Value,
    batch_axis: Shape = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Sequence[Value]:
    """Standardizes each sample, then applies `gamma` and `beta`."""
    kept = axes_of(x, batch_axis, "batch_axis")
    beta, gamma = _named(parameters, collapsed(x, kept), beta=not no_bias, gamma=not no_scale)
    normal, average, variance = standardize(x, other_axes(x, kept), eps)
    return scale_and_shift(normal, gamma, beta), average, variance


@function("InstanceNormalization", extra_outputs=True)
def instance_normalization(
    x: Value,
    *parameters: Value,
    channel_axis: int = 1,
    batch_axis: Shape = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Sequence[Value]:
    """Standardizes each channel of each sample, then applies `gamma` and `beta`."""
    channel, *batch = axes_of(x, (channel_axis, *batch_axis), "channel_axis with batch_axis")
    reduced = other_axes(x, [channel, *batch])
    shape = collapsed(x, reduced)
    beta, gamma = _named(parameters, shape, batch, beta=not no_bias, gamma=not no_scale)
    normal, average, variance = standardize(x, reduced, eps)
    return scale_and_shift(normal, gamma, beta), average, variance


@function("GroupNormalization", extra_outputs=True)
def group_normalization(
    x: Value,
    *parameters: Value,
    num_groups: int = 1,
    channel_axis: int = 1,
    batch_axis: Shape = (0,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Sequence[Value]:
    """Standardizes each run of channels of each sample, then applies `gamma` and `beta`."""
    channel, *batch = axes_of(x, (channel_axis, *batch_axis), "channel_axis with batch_axis")
    channels = x.shape[channel]
    require_divisor(num_groups, channels, "num_groups")
    shape = collapsed(x, other_axes(x, [channel]))
    beta, gamma = _named(parameters, shape, beta=not no_bias, gamma=not no_scale)
    before, after = x.shape[:channel], x.shape[channel + 1 :]
    groups = reshape(x, (*before, num_groups, channels // num_groups, *after))
    kept = [channel, *(axis + (axis > channel) for axis in batch)]
    normal, average, variance = standardize(groups, other_axes(groups, kept), eps)
    return scale_and_shift(reshape(normal, x.shape), gamma, beta), average, variance


@function("TensorNormalization", extra_outputs=True)
def tensor_normalization(
    x: Value,
    *parameters: Value,
    axes: Shape = (1,),
    eps: float = 1e-05,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Sequence[Value]:
    """Standardizes over all axes but `axes`, then applies `gamma` and `beta`."""
    reduced = other_axes(x, axes_of(x, axes))
    beta, gamma = _named(parameters, collapsed(x, reduced), beta=not no_bias, gamma=not no_scale)
    normal, average, variance = standardize(x, reduced, eps)
    return scale_and_shift(normal, gamma, beta), average, variance


@function("WeightStandardization", extra_outputs=True)
def weight_standardization(
    w: Value, *, channel_axis: int = 0, eps: float = 1e-05
) -> Sequence[Value]:
    """Gives each channel of `w` mean 0 and variance 1."""
    return standardize(w, other_axes(w, [axis_of(w, channel_axis, "channel_axis")]), eps)


def standardize(
    x: Value, axes: Sequence[int], eps: float, over_batch: BatchMean | None = None
) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1 over `axes`, then the mean and the biased variance."""

    def mean_of(x: Value) -> Value:
        return over_batch.mark(mean(x, axes)) if over_batch else mean(x, axes)

    def moments(x: Value) -> tuple[Value, Value, Value]:
        average = mean_of(x)
        centred = x - average
        variance = mean_of(centred * centred)
        return average, variance, 1 / sqrt(variance + eps)

    def gradient(dy: Value, y: Value, x: Value) -> list[Value]:
        """Two passes over the data, where the derived gradient takes three."""
        return [(dy - mean_of(dy) - y * mean_of(dy * y)) * moments(x)[2]]

    finite(eps, "eps", least=0)
    average, variance, scale = moments(x)
    return with_gradient((x - average) * scale, [x], gradient), average, variance


def scale_and_shift(x: Value, gamma: Value | None, beta: Value | None) -> Value:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta


def _named(
    inputs: Sequence[Value], shape: Shape, shared: Sequence[int] = (), **present: bool
) -> list[Value | None]:
    """One entry for each name: the next input if that name is present, else None.

    Each has `shape`, but may have size 1 on the axes in `shared`.
    """

    def fitting(x: Value, name: str) -> Value:
        ones = [axis for axis in shared if x.ndim == len(shape) and x.shape[axis] == 1]
        return expect_shape(x, tuple(1 if i in ones else n for i, n in enumerate(shape)), name)

    names = [name for name, there in present.items() if there]
    require(
        len(inputs) == len(names),
        f"expected the inputs {', '.join(['x', *names])}; found {len(inputs) + 1} inputs",
    )
    found = {name: fitting(x, name) for name, x in zip(names, inputs, strict=True)}
    return [found.get(name) for name in present]
