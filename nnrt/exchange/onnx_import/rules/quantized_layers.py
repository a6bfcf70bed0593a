"""ONNX Runtime's layers with 8-bit weights, as exact integer products that are then scaled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnrt.exchange.onnx_import.algebra import move_axis, pick, retyped, transpose
from nnrt.exchange.onnx_import.rules.quantization import (
    integer_product,
    quantize,
    quantize_dynamically,
    quantized_convolution,
)
from nnrt.exchange.onnx_import.rules.recurrent import Product, recurrent
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import Tensor, constant
from nnrt.graph.core import FLOAT32


@rule("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = retyped(integer_product(a, b, a_zero, b_zero), FLOAT32) * (a_scale * b_scale)
    return y + bias if bias else y


@rule("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = quantize_dynamically(a)
    return scaled_product(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@rule("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    """With no `scale` and `zero`, the result stays in floats."""
    support(bool(scale) == bool(zero), "only one of y_scale and y_zero_point")
    a, b = (transpose(x, (1, 0)) if turned else x for x, turned in ((a, transA), (b, transB)))
    sums = integer_product(a, b, a_zero, b_zero)
    y = retyped(sums + bias if bias else sums, FLOAT32)
    factor = a_scale * alpha * b_scale
    return quantize(y * (factor / scale), constant(1, FLOAT32), zero) if scale else y * factor


@rule("com.microsoft.QLinearConv", like=quantized_convolution)
def convolution_in_any_layout(
    x: Tensor, *operands: Tensor, channels_last: int = 0, **settings: Any
) -> Tensor:
    channels = -1 if channels_last else 1
    y = quantized_convolution(move_axis(x, channels, 1), *operands, **settings)
    return move_axis(y, 1, channels)


@rule("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    scope: Scope,
) -> tuple[Tensor, ...]:
    """The input is quantized once, and the state at every step."""
    support(not input_forget, f"input_forget={input_forget}")
    driving = _products(weight, weight_scale, weight_zero)
    feeding_back = _products(recurrence, recurrence_scale, recurrence_zero)
    return recurrent(
        list(zip(driving, feeding_back, strict=True)),
        x,
        transpose(weight, (0, 2, 1)),
        transpose(recurrence, (0, 2, 1)),
        bias,
        lengths,
        h,
        c,
        peepholes,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        scope=replace(scope, operator="LSTM"),
    )


def _products(weight: Tensor, scale: Tensor, zero: Tensor) -> list[Product]:
    """One for each direction."""
    return [
        partial(dynamic_product, b=pick(weight, i), b_scale=pick(scale, i), b_zero=pick(zero, i))
        for i in range(weight.shape[0])
    ]
