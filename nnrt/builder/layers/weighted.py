"""Dense layers, convolutions, and the last layer of a network that learns embeddings."""

import math
from collections.abc import Sequence
from typing import Literal

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Init, Padding, Scope, Sizes, margins_for, per_axis
from nnrt.builder.sources import GLOROT, ZERO
from nnrt.builder.variables import Variable, call

_USUAL_MARGINS = {"arcface": 0.5, "cosface": 0.35, "sphereface": 1.35}
_LIMITS = {"arcface": (0, math.pi / 2), "cosface": (0, 2), "sphereface": (1, 8)}
_ALMOST_ONE = 1 - 1e-6  # at 1, the angle's gradient is infinite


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
    pad, extra = [max(0, n) // 2 for n in excess], [max(0, -n) for n in excess]
    y = F.deconvolution(x, w, b, pad=pad, stride=stride, output_padding=extra)
    odd = [n > 0 and n % 2 == 1 for n in excess]
    return y[:, :, *(slice(-1 if cut else None) for cut in odd)] if any(odd) else y


def _padded(x: Variable, margins: Sequence[tuple[int, int]]) -> tuple[Variable, Shape]:
    """A convolution pads both sides alike, so what is uneven is added first."""
    if all(before == after for before, after in margins):
        return x, tuple(before for before, _ in margins)
    return F.pad(x, pad_width=[n for pair in margins for n in pair]), (0,) * len(margins)


def margin_softmax(
    x: Variable,
    label: Variable,
    classes: int,
    *,
    kind: Literal["arcface", "cosface", "sphereface"] = "arcface",
    margin: float | None = None,
    scale: float = 64.0,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    """Scores for `softmax_cross_entropy`: `scale` times the cosine of `x` and each class's weights.

    In training only, the labelled class's cos(t) becomes cos(t + margin) for "arcface",
    cos(t) - margin for "cosface" and cos(margin * t) for "sphereface".
    """
    require(kind in _LIMITS, f"margin_softmax: kind must be {listing(_LIMITS)}, found {kind!r}")
    margin, (least, most) = _USUAL_MARGINS[kind] if margin is None else margin, _LIMITS[kind]
    require(
        least <= margin <= most,
        f"margin_softmax: the margin of {kind} must be from {least} to {most:.3g}, found {margin}",
    )
    require(0 < scale < math.inf, f"margin_softmax: scale must be above 0, found {scale}")
    require(
        x.ndim == 2 and label.shape == (x.shape[0], 1),
        "margin_softmax: expected features of shape (batch, size) and labels of shape (batch, 1), "
        f"found {x.shape} and {label.shape}",
    )
    w = Scope(name, "MarginSoftmax")("W", (x.shape[1], classes), init)
    cosines = F.affine(F.norm_normalization(x, axes=(1,)), F.norm_normalization(w, axes=(0,)))
    is_label = F.one_hot(label, shape=(classes,))
    own = F.sum(cosines * is_label, axes=(1,), keep_dims=True)
    made = call("Add2", [cosines, is_label * (_with_margin(own, kind, margin) - own)], {})
    made.at_inference = None
    return made.outputs[0] * scale


def _with_margin(cosine: Variable, kind: str, margin: float) -> Variable:
    """Each form goes on falling where its plain formula would rise again."""
    if kind == "cosface":
        return cosine - margin
    angle = F.acos(F.minimum_scalar(F.maximum_scalar(cosine, val=-_ALMOST_ONE), val=_ALMOST_ONE))
    if kind == "arcface":
        beyond = cosine - (1 - math.cos(margin))
        return F.where(angle < math.pi - margin, F.cos(angle + margin), beyond)
    angle, result = angle * margin, F.cos(angle * margin)
    for turns in range(1, math.ceil(margin)):
        later = F.cos(angle) * (-1) ** turns - 2 * turns
        result = F.where(angle < turns * math.pi, result, later)
    return result
