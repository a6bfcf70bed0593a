"""Activations."""

import math
from collections.abc import Sequence

from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, counting, equal, retyped, where
from nnrt.exchange.onnx_import.rules.arithmetic import expm1
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, constant, reshape, with_rank
from nnrt.functions.checks import require_mode
from nnrt.graph.core import BOOL


@rule("Relu")
def relu(x: Tensor) -> Tensor:
    return apply("ReLU", x) if x.dtype.kind == "f" else algebra.clip(x, 0, None)


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return apply("LeakyReLU", x, alpha=alpha)


@rule("PRelu")
def prelu(x: Tensor, slope: Tensor, *, scope: Scope) -> Tensor:
    if scope.opset < 7 and slope.ndim == 1 < x.ndim:
        slope = algebra.along(slope, 1, x.ndim)
    long = [axis for axis, size in enumerate(with_rank(slope, x.ndim).shape) if size != 1]
    if len(long) > 1 or x.ndim < 2 or x.dtype.kind != "f":
        return where(x < 0, x * slope, x)
    return apply("PReLU", x, reshape(slope, (-1,)), base_axis=long[0] if long else 1)


@rule("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return apply("ELU", x, alpha=alpha)


@rule("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > 0, x, expm1(algebra.clip(x, None, 0) / alpha) * alpha)


@rule("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return apply("SELU", x, scale=gamma, alpha=alpha)


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return algebra.clip(x * alpha + beta, 0, 1)


@rule("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@rule("Swish")
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return apply("Swish", x) if alpha == 1 else x * apply("Sigmoid", x * alpha)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    require_mode(approximate, ("none", "tanh"), "approximate")
    if approximate == "tanh":
        return apply("GELU", x)
    return x * 0.5 * (apply("Erf", x * math.sqrt(0.5)) + 1)


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > alpha, x, 0)


@rule("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    bounds = (low.number if low else min, high.number if high else max)
    if bounds == (0, 6) and x.dtype.kind == "f":
        return apply("ReLU6", x)
    return algebra.clip(x, reshape(low, ()) if low else min, reshape(high, ()) if high else max)


@rule("Softmax", "LogSoftmax", "Hardmax")
def along_axis(x: Tensor, *, axis: int, scope: Scope) -> Tensor:
    axis = axis_in(x.ndim, axis)
    if x.is_empty:
        return x
    # Before opset 13, all the axes from this one on count as one.
    rows = reshape(x, (*x.shape[:axis], -1)) if scope.opset < 13 else x
    if scope.operator != "Hardmax":
        return reshape(apply(scope.operator, rows, axis=axis), x.shape)
    best = apply("Max", rows, dtype=INT64, axes=[axis], keep_dims=True, only_index=True)
    is_best = equal(best, counting(rows.shape[axis], axis, rows.ndim, INT64))
    return reshape(retyped(is_best, x.dtype), x.shape)


@rule("Dropout")
def dropout(
    x: Tensor,
    share: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    is_test: int = 0,
    scope: Scope,
) -> tuple[Tensor, Tensor]:
    if training_mode and scope.number(training_mode):
        support(share and scope.number(share) == 0, "training mode")
    return x, algebra.full(x.shape, 1, BOOL if scope.opset >= 10 else x.dtype)


@rule("Affine")
def affine(x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    return x * alpha + beta


@rule("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return apply("Tanh", x * beta) * alpha


@rule("ParametricSoftplus")
def scaled_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return apply("SoftPlus", x * beta) * alpha


@rule("ImageScaler")
def scale_image(x: Tensor, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Tensor:
    return x * scale + algebra.along(constant(bias, x.dtype), 1, x.ndim)
