"""Dense layers and convolutions."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Init, Padding, Scope, Sizes, margins_for, per_axis
from nnrt.builder.sources import GLOROT, ZERO
from nnrt.builder.variables import Variable


def dense(
    x: Variable,
    units: int,
    *,
    base_axis: int = 1,
    bias: bool = True,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    """A fully connected layer over all axes from `base_axis` on."""
    features, make = x.shape[base_axis:], Scope(name, "Dense")
    require(
        features and -1 not in features,
        f"dense: base_axis {base_axis} does not fit shape {x.shape}",
    )
    w = make("W", (math.prod(features), units), init)
    return F.affine(x, w, make("b", (units,), ZERO) if bias else None, base_axis=base_axis % x.ndim)


def convolution(
    x: Variable,
    filters: int,
    kernel: Sizes,
    *,
    stride: Sizes = 1,
    padding: Padding = "same",
    dilation: Sizes = 1,
    groups: int = 1,
    bias: bool = True,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    kernel, stride, dilation = (per_axis(x, n) for n in (kernel, stride, dilation))
    require(
        groups >= 1 and x.shape[1] % groups == 0,
        f"{groups} groups do not divide {x.shape[1]} channels",
    )
    make, area = Scope(name, "Convolution"), math.prod(kernel)
    inputs = x.shape[1] // groups
    w = make("W", (filters, inputs, *kernel), init, (inputs * area, filters // groups * area))
    x, pad = _padded(x, margins_for(x, padding, kernel, stride, dilation))
    b = make("b", (filters,), ZERO) if bias else None
    return F.convolution(x, w, b, pad=pad, stride=stride, dilation=dilation, group=groups)


def depthwise_convolution(
    x: Variable,
    kernel: Sizes,
    *,
    multiplier: int = 1,
    stride: Sizes = 1,
    padding: Padding = "same",
    dilation: Sizes = 1,
    bias: bool = True,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    kernel, stride, dilation = (per_axis(x, n) for n in (kernel, stride, dilation))
    make, area, filters = Scope(name, "Depthwise"), math.prod(kernel), x.shape[1] * multiplier
    w = make("W", (filters, *kernel), init, (area, area * multiplier))
    x, pad = _padded(x, margins_for(x, padding, kernel, stride, dilation))
    b = make("b", (filters,), ZERO) if bias else None
    return F.depthwise_convolution(
        x, w, b, pad=pad, stride=stride, dilation=dilation, multiplier=multiplier
    )


def transposed_convolution(
    x: Variable,
    filters: int,
    kernel: Sizes,
    *,
    stride: Sizes = 1,
    padding: Padding = "same",
    bias: bool = True,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    """The reverse of `convolution` in shape: "same" gives size * stride outputs."""
    kernel, stride = per_axis(x, kernel), per_axis(x, stride)
    make, area = Scope(name, "TransposedConvolution"), math.prod(kernel)
    w = make("W", (x.shape[1], filters, *kernel), init, (x.shape[1] * area, filters * area))
    b = make("b", (filters,), ZERO) if bias else None
    if padding != "same":
        pad = [before for before, _ in margins_for(x, padding, kernel, stride)]
        return F.deconvolution(x, w, b, pad=pad, stride=stride)
    excess = [k - s for k, s in zip(kernel, stride, strict=True)]
    y = F.deconvolution(
        x,
        w,
        b,
        pad=[max(0, n) // 2 for n in excess],
        stride=stride,
        output_padding=[max(0, -n) for n in excess],
    )
    odd = [n > 0 and n % 2 == 1 for n in excess]
    return y[:, :, *(slice(-1 if cut else None) for cut in odd)] if any(odd) else y


def _padded(x: Variable, margins: Sequence[tuple[int, int]]) -> tuple[Variable, Shape]:
    """A convolution pads both sides alike, so what is uneven is added first."""
    if all(before == after for before, after in margins):
        return x, tuple(before for before, _ in margins)
    return F.pad(x, pad_width=[n for pair in margins for n in pair]), (0,) * len(margins)
