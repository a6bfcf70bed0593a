"""Pooling, resizing and warping."""

import math

import numpy as np

from nnrt.base.arrays import ceil_div
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Padding, Scope, Sizes, margins_for, per_axis
from nnrt.builder.sources import ZERO
from nnrt.builder.variables import Variable, apply, table


def max_pool(
    x: Variable, kernel: Sizes, *, stride: Sizes | None = None, padding: Padding = "valid"
) -> Variable:
    """`stride` is the kernel unless it is given."""
    return _pool("MaxPooling", x, kernel, stride, padding)


def min_pool(
    x: Variable, kernel: Sizes, *, stride: Sizes | None = None, padding: Padding = "valid"
) -> Variable:
    return -_pool("MaxPooling", -x, kernel, stride, padding)


def average_pool(
    x: Variable, kernel: Sizes, *, stride: Sizes | None = None, padding: Padding = "valid"
) -> Variable:
    """Padding does not count."""
    return _pool("AveragePooling", x, kernel, stride, padding, including_pad=False)


def blur_pool(x: Variable, kernel: int = 3, *, stride: int = 2) -> Variable:
    """Downsampling without aliasing: a binomial filter over the reflected image."""
    rank = len(per_axis(x, kernel))
    row = np.array([math.comb(kernel - 1, i) for i in range(kernel)]) / 2 ** (kernel - 1)
    window = math.prod(np.ix_(*[row] * rank))
    filters = table(np.broadcast_to(window, (x.shape[1], *[kernel] * rank)))
    x = F.pad(x, pad_width=[(kernel - 1) // 2, kernel // 2] * rank, mode="reflect")
    return F.depthwise_convolution(x, filters, stride=[stride] * rank)


def resize_bilinear(x: Variable, size: Sizes, *, align_corners: bool = False) -> Variable:
    return F.interpolate(
        x,
        output_size=per_axis(x, size),
        mode="linear",
        align_corners=align_corners,
        half_pixel=not align_corners,
    )


def spatial_transformer(
    x: Variable, features: Variable, *, size: Sizes | None = None, name: str | None = None
) -> Variable:
    """Warps `x` by an affine map, at first the identity, that is predicted from `features`."""
    size = x.shape[2:] if size is None else per_axis(x, size)
    identity, make = np.eye(len(size), len(size) + 1), Scope(name, "SpatialTransformer")
    w = make("W", (math.prod(features.shape[1:]), *identity.shape), ZERO)
    theta = F.affine(features, w, make("b", identity.shape, identity))
    return F.warp_by_grid(x, F.affine_grid(theta, size=size))


def _pool(
    kind: str, x: Variable, kernel: Sizes, stride: Sizes | None, padding: Padding, **settings: bool
) -> Variable:
    if x.ndim == 3:  # nnabla has no 1-D pooling
        kernel, stride = ((1, *per_axis(x, n)) for n in (kernel, stride or kernel))
        padding = padding if isinstance(padding, str) else (0, *per_axis(x, padding))
        y = _pool(kind, x.reshape(*x.shape[:2], 1, x.shape[2]), kernel, stride, padding, **settings)
        return y.reshape(*y.shape[:2], y.shape[3])
    kernel, stride = per_axis(x, kernel), per_axis(x, stride or kernel)
    margins = margins_for(x, padding, kernel, stride)
    even = all(before == after for before, after in margins)
    pad = [before for before, _ in margins]
    y = apply(kind, x, kernel=kernel, stride=stride, pad=pad, ignore_border=even, **settings)
    wanted = tuple(map(ceil_div, x.shape[2:], stride))
    return y if even or y.shape[2:] == wanted else y[:, :, *map(slice, wanted)]
