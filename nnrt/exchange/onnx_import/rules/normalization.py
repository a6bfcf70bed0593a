"""Normalization. nnabla takes the shift before the scale, each with the rank of the input."""

import math
from collections.abc import Sequence

from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import along, axis_in, reduce, retyped
from nnrt.exchange.onnx_import.rules.arithmetic import sqrt
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, apply, call, reshape, with_rank
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import agree


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = reduce("Mean", x, axes)
    return mean, reduce("Mean", (x - mean) ** 2, axes)


@rule("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    support(spatial or scale.ndim == 1, "spatial=0")
    rows = algebra.unsqueeze(x, 1) if x.ndim == 1 else x
    beta, gamma, *running = (along(each, 1, rows.ndim) for each in (shift, scale, mean, variance))
    if not training_mode:
        settings = {"eps": epsilon, "decay_rate": momentum, "batch_stat": False}
        (y,) = call("BatchNormalization", [rows, beta, gamma, *running], settings, [x.dtype])
        return (reshape(y, x.shape),)
    batch = _moments(rows, [axis for axis in range(rows.ndim) if axis != 1])
    y = (rows - batch[0]) / sqrt(batch[1] + epsilon) * gamma + beta
    pairs = zip(running, batch, strict=True)
    updated = (reshape(old * momentum + new * (1 - momentum), (-1,)) for old, new in pairs)
    return reshape(y, x.shape), *updated


@rule("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float) -> Tensor:
    beta, gamma = along(shift, 1, x.ndim), along(scale, 1, x.ndim)
    return apply("InstanceNormalization", x, beta, gamma, eps=epsilon)


@rule("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Tensor:
    def per_channel(vector: Tensor) -> Tensor:
        """Before opset 21 there is one number for each group."""
        if not agree(vector.size, x.shape[1]):
            copies = (num_groups, x.shape[1] // num_groups)
            vector = algebra.broadcast(reshape(vector, (num_groups, 1)), copies)
        return along(vector, 1, x.ndim)

    beta, gamma = per_channel(shift), per_channel(scale)
    return apply("GroupNormalization", x, beta, gamma, num_groups=num_groups, eps=epsilon)


@rule("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    scope: Scope,
) -> tuple[Tensor, ...]:
    axis = axis_in(x.ndim, axis)
    given = [with_rank(each, x.ndim) for each in (shift, scale) if each]
    if axis and all(each.shape == (1,) * axis + x.shape[axis:] for each in given):
        settings = {"batch_axis": range(axis), "eps": epsilon, "no_bias": not shift}
        (y,) = call("LayerNormalization", [x, *given], settings, [x.dtype])
        if scope.outputs == 1:
            return (y,)
    mean, variance = _moments(x, range(axis, x.ndim))
    factor = 1 / sqrt(variance + epsilon)
    y = (x - mean) * factor * scale
    return y + shift if shift else y, retyped(mean, FLOAT32), retyped(factor, FLOAT32)


@rule("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    length = apply("Norm", x, p=float(p), axes=[axis_in(x.ndim, axis)], keep_dims=True)
    return x / algebra.where(algebra.equal(length, 0), 1, length)


@rule("LRN")
def local_response(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    squares = algebra.pad(squares, [((size - 1) // 2, size // 2), (0, 0)])
    sums = apply("SumPooling", squares, kernel=(size, 1), stride=(1, 1), pad=(0, 0))
    return x / (reshape(sums, x.shape) * (alpha / size) + bias) ** beta
