"""Quantized tensors and the operators on them. Sums of products are exact."""

from typing import Any

import numpy as np

from nnrt.base.arrays import limits
from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import along, axis_in, matmul, retyped
from nnrt.exchange.onnx_import.rules.layers import convolution
from nnrt.exchange.onnx_import.rules.registry import rule
from nnrt.exchange.onnx_import.source import element_type, support
from nnrt.exchange.onnx_import.tensors import Tensor, apply, call, constant, reshape, with_rank
from nnrt.graph.core import FLOAT32, FLOAT64, INT32
from nnrt.graph.sizes import agree, is_symbolic

_NNABLA_TYPES = {"int8": 1, "uint8": 2}


def _fitted(setting: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, as floats that stretch over `x`."""
    setting = retyped(setting, FLOAT32)
    if setting.size == 1:
        return reshape(setting, (1,) * x.ndim)
    axis = axis_in(x.ndim, axis)
    if not block_size:
        return along(setting, axis, x.ndim)
    return algebra.take(setting, constant(np.arange(x.shape[axis]) // block_size), axis)


def _as_floats(x: Tensor) -> Tensor:
    """What a quantizer has just rounded need not pass through its integer type."""
    narrowing = x.made_by("Identity")
    made = narrowing and narrowing.inputs[0].made_by("QuantizeLinear")
    if made and made.arguments["dtype"] == _NNABLA_TYPES.get(x.dtype.name):
        return made.outputs[0]
    return retyped(x, FLOAT32)


@rule("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else element_type(output_dtype) if output_dtype else np.dtype("u1")
    support(dtype.kind in "iu" and dtype.itemsize <= 2, f"quantizing to {dtype}")
    step, offset = (_fitted(each, x, axis, block_size) for each in (scale, zero or constant(0)))
    x = retyped(x, FLOAT32)
    if dtype.name in _NNABLA_TYPES:
        settings = {"round_mode": "HALF_TO_EVEN", "dtype": _NNABLA_TYPES[dtype.name]}
        (y,) = call("QuantizeLinear", [x, step, offset], settings, [FLOAT32])
    else:
        y = algebra.clip(algebra.round_to_even(x / step) + offset, *limits(dtype))
    return retyped(y, dtype)


@rule("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if block_size and scale.ndim == x.ndim and not is_symbolic(x.shape):
        at = axis_in(x.ndim, axis)
        if x.shape[at] == scale.shape[at] * block_size:  # an axis for the blocks needs no gather
            split = (*x.shape[:at], scale.shape[at], block_size, *x.shape[at + 1 :])
            step, offset = (
                reshape(retyped(each, FLOAT32), (*each.shape[: at + 1], 1, *each.shape[at + 1 :]))
                for each in (scale, with_rank(zero or constant(0), x.ndim))
            )
            blocks = apply("Reshape", _as_floats(x), shape=split)
            return reshape(apply("DequantizeLinear", blocks, step, offset), x.shape)
    step, offset = (_fitted(each, x, axis, block_size) for each in (scale, zero or constant(0)))
    return apply("DequantizeLinear", _as_floats(x), step, offset)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = algebra.clip(algebra.reduce("Min", x, range(x.ndim), keep_dims=False), None, 0)
    high = algebra.clip(algebra.reduce("Max", x, range(x.ndim), keep_dims=False), 0, None)
    scale = algebra.where(high > low, (high - low) / 255, 1)
    zero = quantize(0 - low, scale)
    return quantize(x, scale, zero), scale, zero


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """`axis` is the one that a vector of zero points lies along."""
    support(x.dtype.name in _NNABLA_TYPES, f"the type {x.dtype}")
    return _steps(x) - _on_axis(_steps(zero), axis, x.ndim) if zero else _steps(x)


def _steps(x: Tensor) -> Tensor:
    """A weight passes through its integer type, which shows a compiler its range."""
    return apply("Identity", x, dtype=FLOAT32) if x.weight else _as_floats(x)


def _on_axis(setting: Tensor, axis: int, rank: int) -> Tensor:
    return along(setting, axis % rank, rank) if setting.ndim == 1 else with_rank(setting, rank)


@rule("MatMulInteger")
def integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a, b, rows = _centred(a, a_zero, -2), _centred(b, b_zero, -1), max(0, b.ndim - 2)
    require(agree(a.shape[-1], b.shape[rows]), f"cannot multiply shapes {a.shape} and {b.shape}")
    return retyped(matmul(retyped(a, FLOAT64), retyped(b, FLOAT64)), INT32)


@rule("ConvInteger", like=convolution)
def integer_convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    pair = _centred(x, x_zero, 1), _centred(weight, weight_zero, 0)
    return retyped(convolution(*(retyped(each, FLOAT64) for each in pair), **settings), INT32)


def _requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    return quantize(retyped(sums, FLOAT32) * factor, constant(1, FLOAT32), zero)


@rule("QLinearMatMul")
def quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = integer_product(a, b, a_zero, b_zero)
    return _requantized(sums, _on_axis(a_scale, -2, sums.ndim) * b_scale / scale, zero)


@rule("QLinearConv", like=convolution)
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    sums = integer_convolution(x, weight, x_zero, weight_zero, **settings)
    sums = sums + along(bias, 1, sums.ndim) if bias else sums
    return _requantized(sums, x_scale * along(weight_scale, 1, sums.ndim) / scale, zero)
