"""Normalization."""

from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.functions.checks import axes_of
from nnrt.functions.normalization import scale_and_shift
from nnrt.graph.core import Value, constant
from nnrt.graph.views import move_axis, reshape


def _gamma_and_beta(
    parameters: tuple[Value, ...], arguments: dict[str, Any]
) -> tuple[Value | None, Value | None]:
    given = iter(parameters)
    beta, gamma = (None if arguments.get(no) else next(given) for no in ("no_bias", "no_scale"))
    return gamma, beta


def _filled(pair: tuple[Value | None, Value | None], shape: Shape) -> list[Value]:
    """ONNX needs both a scale and a shift."""
    return [
        constant(np.full(shape, neutral), np.float32) if x is None else reshape(x, shape)
        for x, neutral in zip(pair, (1, 0), strict=True)
    ]


@op_for("BatchNormalization", "SyncBatchNormalization")
def batch_normalization(x: Value, *parameters: Value, arguments: dict[str, Any]) -> Value:
    only_if(not arguments["batch_stat"] and x.ndim >= 2)
    (axis,) = axes_of(x, arguments["axes"])
    shape = (x.shape[axis],)
    y = operator(
        "BatchNormalization",
        move_axis(x, axis, 1),
        *_filled(_gamma_and_beta(parameters, arguments), shape),
        *(reshape(statistic, shape) for statistic in parameters[-2:]),
        epsilon=arguments["eps"],
    )
    return move_axis(y, 1, axis)


@op_for("FusedBatchNormalization")
def fused_batch_normalization(x: Value, *others: Value, arguments: dict[str, Any]) -> Value:
    y = batch_normalization(x, *others[:4], arguments=arguments)
    return operator("Relu", sum(others[4:], start=y))


@op_for("LayerNormalization")
def layer_normalization(
    x: Value, *parameters: Value, arguments: dict[str, Any], opset: int
) -> Value:
    kept = sorted(axes_of(x, arguments["batch_axis"]))
    axis = len(kept)
    only_if(opset >= 17 and kept == list(range(axis)) and axis < x.ndim)
    pair = _filled(_gamma_and_beta(parameters, arguments), x.shape[axis:])
    return operator("LayerNormalization", x, *pair, axis=axis, epsilon=arguments["eps"])


def _require_images(x: Value, arguments: dict[str, Any]) -> None:
    axes = axes_of(x, (*arguments["batch_axis"], arguments["channel_axis"]))
    only_if(axes == (0, 1) and x.ndim >= 3)


@op_for("InstanceNormalization")
def instance_normalization(x: Value, *parameters: Value, arguments: dict[str, Any]) -> Value:
    _require_images(x, arguments)
    only_if(all(each.size == x.shape[1] for each in parameters))
    pair = _filled(_gamma_and_beta(parameters, arguments), x.shape[1:2])
    return operator("InstanceNormalization", x, *pair, epsilon=arguments["eps"])


@op_for("GroupNormalization")
def group_normalization(
    x: Value, *parameters: Value, arguments: dict[str, Any], opset: int
) -> Value:
    _require_images(x, arguments)
    groups, eps = arguments["num_groups"], arguments["eps"]
    pair = _gamma_and_beta(parameters, arguments)
    if opset >= 21:  # before, the operator had one scale for each group
        scales = _filled(pair, x.shape[1:2])
        return operator("GroupNormalization", x, *scales, num_groups=groups, epsilon=eps)
    # The form that PyTorch writes, which runtimes know.
    rows = reshape(x, (x.shape[0], groups, x.size // x.shape[0] // groups))
    y = operator("InstanceNormalization", rows, *_filled((None, None), (groups,)), epsilon=eps)
    return scale_and_shift(reshape(y, x.shape), *pair)
