"""Dense layers, convolutions and matrix products."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axis_of, expect_shape, per_axis, require_divisor
from nnrt.functions.defaults import SPATIAL_ONES, SPATIAL_ZEROS
from nnrt.functions.registry import function
from nnrt.functions.sliding import as_images, bounded, window_count
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.convolution import Convolve, InputGradient
from nnrt.graph.core import Value
from nnrt.graph.sizes import agree, joint_size
from nnrt.graph.views import broadcast, move_axis, reshape, transpose
from nnrt.graph.windows import Slide, Slides, sizes


class Geometry(NamedTuple):
    """The arguments that every kind of convolution has."""

    base_axis: int
    pad: Shape
    stride: Shape
    dilation: Shape
    group: int
    channel_last: bool = False


@function("Affine", any_type=True)
def affine(x: Value, weight: Value, bias: Value | None = None, *, base_axis: int = 1) -> Value:
    """A dense layer: the axes from `base_axis` on, flattened, times `weight`, plus `bias`."""
    features = x.shape[axis_of(x, base_axis, "base_axis") :]
    require(
        weight.ndim >= 2 and agree(weight.shape[0], math.prod(features)),
        f"expected a weight of shape ({math.prod(features)}, outputs) for an input of shape "
        f"{x.shape}, found {weight.shape}",
    )
    units = weight.shape[1:]
    y = tensordot(x, reshape(weight, features + units), len(features))
    return add_bias(y, bias, units)


@function("BatchMatmul", any_type=True)
def batch_matmul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    """Multiply the matrices in the last two axes; the axes before them broadcast."""
    batch: Any = tuple(map(joint_size, a.shape[:-2], b.shape[:-2]))
    require(
        a.ndim == b.ndim >= 3
        and None not in batch
        and agree(a.shape[-2 if transpose_a else -1], b.shape[-1 if transpose_b else -2]),
        f"expected matrices that fit, in inputs of one rank from 3; found {a.shape} and {b.shape}",
    )
    *outer, row, column, summed = range(len(batch) + 3)
    return contract(
        broadcast(a, batch + a.shape[-2:]),
        [*outer, summed, row] if transpose_a else [*outer, row, summed],
        broadcast(b, batch + b.shape[-2:]),
        [*outer, column, summed] if transpose_b else [*outer, summed, column],
        [*outer, row, column],
    )


@function("Convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    channel_last: bool = False,
) -> Value:
    """Slide each filter of `weight` over the spatial axes of `x`, and add `bias`."""
    geometry = Geometry(base_axis, pad, stride, dilation, group, channel_last)
    return convolve(x, weight, bias, geometry)


@function("DepthwiseConvolution")
def depthwise_convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    multiplier: int = 1,
) -> Value:
    """Convolve each channel alone, with `multiplier` filters of its own."""
    channels = x.shape[axis_of(x, base_axis, "base_axis")]
    require(
        weight.shape[:1] == (channels * multiplier,),
        f"expected {channels} x {multiplier} filters, found a weight of shape {weight.shape}",
    )
    filters = reshape(weight, (weight.shape[0], 1, *weight.shape[1:]))
    return convolve(x, filters, bias, Geometry(base_axis, pad, stride, dilation, channels))


@function("Deconvolution")
def deconvolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Shape = SPATIAL_ZEROS,
) -> Value:
    """The transposed convolution: each cell of `x` adds a scaled filter to the output."""
    geometry = Geometry(base_axis, pad, stride, dilation, group, channel_last)
    return _deconvolve(x, weight, bias, geometry, output_padding)


@function("DepthwiseDeconvolution")
def depthwise_deconvolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    divisor: int = 1,
) -> Value:
    """Deconvolve each channel alone, and add up each run of `divisor` channels."""
    channels = x.shape[axis_of(x, base_axis, "base_axis")]
    require_divisor(divisor, channels, "divisor")
    require(
        weight.shape[:1] == (channels,),
        f"expected {channels} filters, found a weight of shape {weight.shape}",
    )
    geometry = Geometry(base_axis, pad, stride, dilation, channels // divisor)
    return _deconvolve(x, reshape(weight, (channels, 1, *weight.shape[1:])), bias, geometry)


def convolve(x: Value, weight: Value, bias: Value | None, geometry: Geometry) -> Value:
    images, filters, slides, restore = convolution_parts(x, weight, geometry)
    y = Convolve(slides, geometry.group)(images, filters)
    return restore(add_bias(y, bias, y.shape[-1:]))


def convolution_parts(
    x: Value, weight: Value, geometry: Geometry
) -> tuple[Value, Value, Slides, Callable[[Value], Value]]:
    """The checked images, filters and slides, and a function that turns a result back."""
    _, pad, stride, dilation, group, _ = geometry
    images, filters, restore = _operands(x, weight, geometry)
    require(
        agree(images.shape[-1], filters.shape[-2] * group),
        f"a weight of shape {weight.shape} in {group} group(s) expects "
        f"{filters.shape[-2] * group} input channels, found {images.shape[-1]} in shape {x.shape}",
    )
    axes = zip(images.shape[1:-1], filters.shape[:-2], stride, dilation, pad, strict=True)
    slides = tuple(
        Slide(size, k, s, d, p, window_count(size, (k - 1) * d + 1, s, p))
        for size, k, s, d, p in axes
    )
    return images, filters, bounded(slides), restore


def _deconvolve(
    x: Value, weight: Value, bias: Value | None, geometry: Geometry, output_padding: Shape = ()
) -> Value:
    _, pad, stride, dilation, group, _ = geometry
    images, filters, restore = _operands(x, weight, geometry)
    extra = per_axis(output_padding or (0,) * len(stride), len(stride), "output_padding", 0)
    require(
        all(e < s for e, s in zip(extra, stride, strict=True)),
        f"output_padding must be under the stride {stride}, found {extra}",
    )
    require(
        agree(images.shape[-1], filters.shape[-1]),
        f"a weight of shape {weight.shape} expects {filters.shape[-1]} input channels, "
        f"found {images.shape[-1]} in shape {x.shape}",
    )
    axes = zip(images.shape[1:-1], filters.shape[:-2], stride, dilation, pad, extra, strict=True)
    slides = tuple(
        Slide((count - 1) * s + (k - 1) * d + 1 - 2 * p + e, k, s, d, p, count)
        for count, k, s, d, p, e in axes
    )
    require(
        all(n >= 1 for n in sizes(slides)),
        f"pad {pad} leaves nothing of the output for shape {x.shape}",
    )
    y = InputGradient(bounded(slides), group)(images, filters)
    return restore(add_bias(y, bias, y.shape[-1:]))


def _operands(
    x: Value, weight: Value, geometry: Geometry
) -> tuple[Value, Value, Callable[[Value], Value]]:
    """As `as_images`, with a file's weight as (kernel..., channels per group, filters)."""
    base_axis, pad, stride, dilation, group, channel_last = geometry
    rank = x.ndim - axis_of(x, base_axis, "base_axis") - 1
    require(rank >= 1, f"base_axis {base_axis} leaves shape {x.shape} no spatial axis")
    require(
        weight.ndim == rank + 2,
        f"expected a weight with {rank} kernel axes for shape {x.shape}, found {weight.shape}",
    )
    per_axis(pad, rank, "pad", 0)
    per_axis(stride, rank, "stride", 1)
    per_axis(dilation, rank, "dilation", 1)
    require_divisor(group, weight.shape[0], "group", "filters")
    images, restore = as_images(x, rank, channel_last)
    if channel_last:
        return images, move_axis(weight, 0, -1), restore
    return images, transpose(weight, (*range(2, weight.ndim), 1, 0)), restore


def add_bias(y: Value, bias: Value | None, units: Shape) -> Value:
    return y if bias is None else y + broadcast(expect_shape(bias, units, "a bias"), y.shape)
