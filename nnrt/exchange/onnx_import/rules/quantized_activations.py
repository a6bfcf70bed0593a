"""ONNX Runtime's operators between 8-bit tensors: each dequantizes, computes and quantizes."""

from dataclasses import replace
from typing import Any

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import move_axis
from nnrt.exchange.onnx_import.rules.activations import along_axis, leaky_relu
from nnrt.exchange.onnx_import.rules.pooling import average_pool, global_average_pool, max_pool
from nnrt.exchange.onnx_import.rules.quantization import dequantize, quantize
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.tensors import Tensor, apply, constant


def _quantized_like(x: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """With no zero point to give the result a type, it has that of the input `x`."""
    return quantize(y, scale, zero or constant(0, x.dtype))


@rule("com.microsoft.QuantizeLinear")
def quantize_along(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantize(x, scale, zero, axis=axis)


@rule("com.microsoft.DequantizeLinear")
def dequantize_along(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return dequantize(x, scale, zero, axis=axis)


@rule("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_pair(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    scope: Scope,
) -> Tensor:
    first, second = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    y = first + second if scope.operator.endswith("Add") else first * second
    return _quantized_like(a, y, scale, zero)


@rule("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    return _quantized_like(x, apply("Sigmoid", dequantize(x, x_scale, x_zero)), scale, zero)


@rule("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _quantized_like(x, leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), scale, zero)


@rule("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor,
    *,
    axis: int = -1,
    opset: int,
    scope: Scope,
) -> Tensor:
    original = replace(scope, operator="Softmax", opset=opset)
    y = along_axis(dequantize(x, x_scale, x_zero), axis=axis, scope=original)
    return quantize(y, scale, zero)


@rule("com.microsoft.QLinearConcat")
def quantized_concatenation(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(inputs and len(inputs) % 3 == 0, "expected a scale and a zero point for each input")
    parts = [dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return quantize(algebra.concatenate(parts, axis), scale, zero)


@rule("com.microsoft.QLinearWhere")
def quantized_choice(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    y = algebra.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return quantize(y, scale, zero)


@rule("com.microsoft.QLinearAveragePool", like=average_pool)
def quantized_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **settings: Any,
) -> Tensor:
    channels = -1 if channels_last else 1
    floats = move_axis(dequantize(x, x_scale, x_zero), channels, 1)
    y = average_pool(floats, **settings)
    return _quantized_like(x, move_axis(y, 1, channels), scale, zero)


@rule("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    channels = -1 if channels_last else 1
    y = global_average_pool(move_axis(dequantize(x, x_scale, x_zero), channels, 1))
    return quantize(move_axis(y, 1, channels), scale, zero)


@rule("com.microsoft.NhwcMaxPool", like=max_pool)
def max_pool_channels_last(x: Tensor, **settings: Any) -> Tensor:
    return move_axis(max_pool(move_axis(x, -1, 1), **settings)[0], 1, -1)
