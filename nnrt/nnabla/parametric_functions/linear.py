"""Dense layers, convolutions and embeddings, with a weight `W` and a bias `b`, and PReLU.

`apply_w` and `apply_b` take the parameter, and return what the layer is to use in its place.
"""

import math
from collections.abc import Sequence
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.initializer import ConstantInitializer, UniformInitializer
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    Init,
    Rng,
    Sizes,
    Transform,
    Weights,
    dense,
    filters,
    or_default,
    size_along,
    trained,
)

__all__ = [
    "affine",
    "convolution",
    "deconvolution",
    "deformable_convolution",
    "depthwise_convolution",
    "depthwise_deconvolution",
    "embed",
    "prelu",
]

_QUARTER = ConstantInitializer(0.25)


@parametric_function_api("affine")
def affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
) -> Any:
    """A dense layer, from the axes that begin at `base_axis` to the shape `n_outmaps`."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    weight, bias = own.weight(w_init, apply_w), own.bias(b_init, with_bias, apply_b)
    return apply("Affine", inp, weight, bias, base_axis=base_axis)


@parametric_function_api("conv")
def convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
) -> Any:
    """A convolution over as many axes as `kernel` has sizes."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last)
    return apply(
        "Convolution", inp, own.weight(w_init, apply_w), own.bias(b_init, with_bias, apply_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        channel_last=channel_last,
    )  # fmt: skip


@parametric_function_api("deconv")
def deconvolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Sizes = None,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
) -> Any:
    """A transposed convolution."""
    own = filters(
        inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last,
        is_transposed=True,
    )  # fmt: skip
    return apply(
        "Deconvolution", inp, own.weight(w_init, apply_w), own.bias(b_init, with_bias, apply_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        channel_last=channel_last, output_padding=output_padding,
    )  # fmt: skip


@parametric_function_api("deformable_conv")
def deformable_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    offset: Variable,
    mask: Variable | None = None,
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
) -> Any:
    """A convolution whose taps are moved by `offset`, and weighted by `mask`."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last)
    weight, bias = own.weight(w_init, apply_w), own.bias(b_init, with_bias, apply_b)
    return apply(
        "DeformableConvolution", inp, weight, offset, mask, bias, base_axis=base_axis, pad=pad,
        stride=stride, dilation=dilation, group=group, deformable_group=deformable_group,
        channel_last=channel_last,
    )  # fmt: skip


@parametric_function_api("depthwise_conv")
def depthwise_convolution(
    inp: Variable,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    multiplier: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """Each channel has `multiplier` filters of its own."""
    channels, taps = size_along(inp, base_axis), tuple(kernel)
    outmaps = channels * multiplier
    own = Weights((outmaps, *taps), (outmaps,), (outmaps, channels), taps, rng, fix_parameters)
    return apply(
        "DepthwiseConvolution", inp, own.weight(w_init), own.bias(b_init, with_bias),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, multiplier=multiplier,
    )  # fmt: skip


@parametric_function_api("depthwise_deconv")
def depthwise_deconvolution(
    inp: Variable,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    divisor: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """Each channel has one filter, and each output is the sum of `divisor` channels."""
    channels, taps = size_along(inp, base_axis), tuple(kernel)
    outmaps = channels // divisor
    own = Weights((channels, *taps), (outmaps,), (channels, channels), taps, rng, fix_parameters)
    return apply(
        "DepthwiseDeconvolution", inp, own.weight(w_init), own.bias(b_init, with_bias),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, divisor=divisor,
    )  # fmt: skip


@parametric_function_api("embed")
def embed(
    inp: Variable,
    n_inputs: int,
    n_features: int,
    initializer: Init = None,
    fix_parameters: bool = False,
    apply_w: Transform = None,
) -> Any:
    """The rows of `W` that `inp` numbers. By default they are uniform, with a variance of one."""
    init = or_default(initializer, UniformInitializer((-math.sqrt(3), math.sqrt(3))))
    table = trained("W", (n_inputs, n_features), init, fix_parameters)
    return apply("Embed", inp, table if apply_w is None else apply_w(table))


@parametric_function_api("prelu")
def prelu(
    inp: Variable,
    base_axis: int = 1,
    shared: bool = True,
    fix_parameters: bool = False,
    slope_init: Init = None,
) -> Any:
    """ReLU with a trained `slope` below zero: one in all if `shared`, else one for each channel."""
    shape = () if shared else (size_along(inp, base_axis),)
    slope = trained("slope", shape, or_default(slope_init, _QUARTER), fix_parameters)
    return apply("PReLU", inp, slope, base_axis=base_axis)
