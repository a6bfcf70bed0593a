"""Normalizations. `beta` and `gamma` may be None, and `output_stat` adds the mean and variance."""

import math
from collections.abc import Sequence
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.function import PythonFunction
from nnrt.nnabla.graph.indexing import reshaped, transposed
from nnrt.nnabla.graph.signatures import apply, whole_numbers

__all__ = [
    "batch_normalization", "fused_batch_normalization", "group_normalization",
    "instance_normalization", "layer_normalization", "mean_subtraction",
    "sync_batch_normalization", "tensor_normalization", "weight_standardization",
]  # fmt: skip


def _normalized(
    kind: str, x: Any, beta: Any, gamma: Any, *rest: Any, output_stat: bool, **given: Any
) -> Any:
    flags: dict[str, Any] = {"no_bias": beta is None, "no_scale": gamma is None}
    return apply(kind, x, beta, gamma, *rest, count=3 if output_stat else 1, **flags, **given)


def _completed(
    x: Any, axes: Sequence[int], given: Sequence[Any], fills: Sequence[float]
) -> list[Any]:
    """With a tensor of these `fills` for each that is None."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    tensors = [each or type(x)(shape) for each in given]
    for tensor, each, number in zip(tensors, given, fills, strict=True):
        if each is None:
            tensor._storage.data.fill(number)
    return tensors


def _channel_axes(x: Any, axes: Any, batch_stat: bool, *statistics: Any) -> list[int]:
    if not (batch_stat or all(statistics)):
        raise UsageError("without batch_stat, batch normalization needs a mean and a variance")
    return [axis + x.ndim * (axis < 0) for axis in whole_numbers(axes)]


def batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """With several `axes`, each of their combinations is a channel."""
    axes = _channel_axes(x, axes, batch_stat, mean, variance)
    inputs = [x, beta, gamma, *_completed(x, axes, [mean, variance], [0, 1])]
    settings = {"decay_rate": decay_rate, "eps": eps, "batch_stat": batch_stat}
    if len(axes) == 1:
        return _normalized(
            "BatchNormalization", *inputs, output_stat=output_stat, axes=axes, **settings
        )
    order = [*sorted(axes), *(axis for axis in range(x.ndim) if axis not in axes)]
    turned, channels = transposed(x, order), math.prod(x.shape[axis] for axis in axes)
    rows = [each and apply("Reshape", each, shape=(channels, -1)) for each in (turned, *inputs[1:])]
    found = _normalized("BatchNormalization", *rows, output_stat=output_stat, axes=[0], **settings)
    y, *statistics = found if output_stat else [found]
    y = transposed(reshaped(y, turned.shape), list(map(order.index, range(x.ndim))))
    return (y, *(reshaped(each, inputs[-1].shape) for each in statistics)) if output_stat else y


def fused_batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    z: Any = None,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """Batch normalization, plus `z`, and then ReLU."""
    axes = _channel_axes(x, axes, batch_stat, mean, variance)
    inputs = _completed(x, axes, [beta, gamma, mean, variance], [0, 1, 0, 1])
    return apply(
        "FusedBatchNormalization", x, *inputs, z, count=3 if output_stat else 1, axes=axes,
        decay_rate=decay_rate, eps=eps, batch_stat=batch_stat, nonlinearity=nonlinearity,
    )  # fmt: skip


class _MeanOfProcesses(PythonFunction):
    def __init__(self, comm: Any, group: str) -> None:
        super().__init__()
        self._comm, self._group = comm, group

    def min_outputs(self) -> int:
        return 1

    def setup_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        outputs[0].data.copy_from(self._mean(inputs[0].data))

    def backward_impl(self, inputs: list[Variable], outputs: list[Variable], *_: Any) -> None:
        inputs[0].grad += self._mean(outputs[0].grad)

    def _mean(self, x: Any) -> Any:
        self._comm.all_reduce([copy := x * 1], division=True, group=self._group)
        return copy


def sync_batch_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    mean: Any,
    variance: Any,
    comm: Any,
    group: str = "world",
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """Batch normalization over the equal batches of all processes in `group`."""
    processes = len(comm.find_group(group)) if comm and batch_stat else 1
    if processes == 1:
        return batch_normalization(
            x, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat, output_stat
        )
    axes = _channel_axes(x, axes, batch_stat)
    beta, gamma, mean, variance = _completed(x, axes, [beta, gamma, mean, variance], [0, 1, 0, 1])
    others = [axis for axis in range(x.ndim) if axis not in axes]

    def pooled(x: Any) -> Any:
        return _MeanOfProcesses(comm, group)(apply("Mean", x, axes=others, keep_dims=True))

    centred = x - (average := pooled(x))
    spread, count = pooled(centred * centred), processes * x.size // average.size
    y = centred * (spread + eps) ** -0.5 * gamma + beta
    for old, new in ((mean, average), (variance, spread * (count / (count - 1)))):
        written = apply("Assign", old, old * decay_rate + new * (1 - decay_rate))
        y.parent.after = [*y.parent.after, written._node]
    return (y, average, spread) if output_stat else y


def layer_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    return _normalized(
        "LayerNormalization",
        x,
        beta,
        gamma,
        output_stat=output_stat,
        batch_axis=batch_axis,
        eps=eps,
    )


def instance_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    settings = {"channel_axis": channel_axis, "batch_axis": batch_axis, "eps": eps}
    return _normalized("InstanceNormalization", x, beta, gamma, output_stat=output_stat, **settings)


def group_normalization(
    x: Any,
    beta: Any,
    gamma: Any,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    settings = {
        "num_groups": num_groups,
        "channel_axis": channel_axis,
        "batch_axis": batch_axis,
        "eps": eps,
    }
    return _normalized("GroupNormalization", x, beta, gamma, output_stat=output_stat, **settings)


def tensor_normalization(
    x: Any,
    axes: Any,
    beta: Any = None,
    gamma: Any = None,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    return _normalized(
        "TensorNormalization", x, beta, gamma, output_stat=output_stat, axes=axes, eps=eps
    )


def weight_standardization(
    w: Any, channel_axis: int = 0, eps: float = 1e-05, output_stat: bool = False
) -> Any:
    count = 3 if output_stat else 1
    return apply("WeightStandardization", w, count=count, channel_axis=channel_axis, eps=eps)


def mean_subtraction(
    x: Any, mean: Any, t: Any, base_axis: int = 1, update_running_mean: bool = True
) -> Any:
    return apply(
        "MeanSubtraction", x, mean, t, base_axis=base_axis, update_running_mean=update_running_mean
    )
