"""Convolutions that do more than slide one filter: fused, deformable, adaptive, and correlation."""

import math
from collections.abc import Callable

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions import activations, padding
from nnrt.functions.checks import (
    axis_of,
    expect_shape,
    per_axis,
    require_divisor,
    require_finite,
    require_mode,
)
from nnrt.functions.defaults import SPATIAL_ONES, SPATIAL_ZEROS
from nnrt.functions.image_sampling import counting, sample_linear
from nnrt.functions.layers import Geometry, add_bias, convolution_parts, convolve
from nnrt.functions.normalization import batch_normalization
from nnrt.functions.registry import Stateful, function
from nnrt.functions.sliding import as_images, bounded, windows_along
from nnrt.graph import views
from nnrt.graph.contraction import contract
from nnrt.graph.core import Value
from nnrt.graph.elementwise import where
from nnrt.graph.loop import scan
from nnrt.graph.reductions import total
from nnrt.graph.sizes import agree
from nnrt.graph.views import broadcast, crop, full, move_axis, pick, reshape
from nnrt.graph.windows import Slide, Slides, counts, kernel_shape, sizes, windows


@function("FusedConvolution")
def fused_convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    beta: Value | None = None,
    gamma: Value | None = None,
    mean: Value | None = None,
    variance: Value | None = None,
    z: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    channel_last: bool = False,
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    nonlinearity_args: tuple[float, ...] = (),
    pad_mode: str = "constant",
    constant_value: float = 0.0,
) -> Stateful:
    """Pad, convolve, add `bias` or batch-normalize, add `z`, and apply `nonlinearity`."""
    activate = _activation(nonlinearity or "identity", nonlinearity_args)
    # A file leaves inputs out with no placeholder, so only their count and ranks tell them apart.
    rest = [value for value in (bias, beta, gamma, mean, variance, z) if value is not None]
    require(len(rest) in (0, 1, 2, 4, 5), f"expected 2, 3, 4, 6 or 7 inputs, found {len(rest) + 2}")
    statistics, rest = (rest[:4], rest[4:]) if len(rest) >= 4 else ([], rest)
    has_bias = len(rest) == 2 or (not statistics and len(rest) == 1 and rest[0].ndim == 1)
    bias = rest.pop(0) if has_bias else None

    base_axis = axis_of(x, base_axis, "base_axis")
    x, pad = _padded(x, base_axis, pad, pad_mode or "constant", constant_value, channel_last)
    y = convolve(x, weight, bias, Geometry(base_axis, pad, stride, dilation, group, channel_last))
    result = Stateful([y], {})
    if statistics:
        axes = (-1 if channel_last else base_axis,)
        result = batch_normalization(
            y, *statistics, axes=axes, decay_rate=decay_rate, eps=eps, batch_stat=batch_stat
        )
    y = result.outputs[0]
    if rest:
        require(rest[0].ndim == y.ndim, f"expected z of shape {y.shape}, found {rest[0].shape}")
        y = y + broadcast(rest[0], y.shape)
    return Stateful([activate(y)], result.writes)


def _activation(name: str, arguments: tuple[float, ...]) -> Callable[[Value], Value]:
    known: dict[str, Callable[[Value], Value]] = {
        "identity": lambda y: y,
        "relu": activations.relu,
        "sigmoid": activations.sigmoid,
        "tanh": activations.tanh,
        "leaky_relu": lambda y: activations.leaky_relu(y, alpha=arguments[0]),
        "elu": lambda y: activations.elu(y, alpha=arguments[0]),
        "relu6": activations.relu6,
    }
    require_mode(name, known, "nonlinearity")
    require_finite(nonlinearity_args=arguments)
    require(
        name not in ("leaky_relu", "elu") or len(arguments) == 1,
        f"nonlinearity_args must hold the alpha of {name}, found {arguments}",
    )
    return known[name]


def _padded(
    x: Value, base_axis: int, pad: Shape, mode: str, fill: float, channel_last: bool
) -> tuple[Value, Shape]:
    """`x` with the padding that a convolution cannot add itself, and the padding that is left."""
    require_mode(mode, ("constant", "reflect", "repeat"), "pad_mode")
    rank = x.ndim - base_axis - 1
    require(
        len(pad) in (rank, 2 * rank) and min(pad, default=0) >= 0,
        f"pad must be {rank} or {2 * rank} numbers of at least 0, found {pad}",
    )
    widths = pad if len(pad) > rank else tuple(width for width in pad for _ in range(2))
    if mode == "constant" and fill == 0 and widths[::2] == widths[1::2]:
        return x, widths[::2]
    widths += (0, 0) * channel_last
    return padding.pad(x, pad_width=widths, mode=mode, constant_value=fill), (0,) * rank


@function("DeformableConvolution")
def deformable_convolution(
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value | None = None,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
) -> Value:
    """A 2-D convolution whose taps are moved by `offset`, y before x, and scaled by `mask`."""
    if bias is None and mask is not None and mask.ndim == 1:
        mask, bias = None, mask
    geometry = Geometry(base_axis, pad, stride, dilation, group, channel_last)
    images, filters, slides, restore = convolution_parts(x, weight, geometry)
    require(len(slides) == 2, f"expected 2 spatial axes, found {len(slides)} in shape {x.shape}")
    batch, channels = images.shape[0], images.shape[-1]
    require_divisor(deformable_group, channels, "deformable_group")
    require(
        all((s.count - 1) * s.stride < s.size for s in slides),
        f"pad {pad} puts outputs past the offset map of size {sizes(slides)}",
    )
    taps = (deformable_group, *kernel_shape(slides))

    def at_outputs(maps: Value, each: int, name: str) -> Value:
        """(batch, rows, columns, deformable groups, kernel rows, kernel columns, `each`)"""
        depth = each * math.prod(taps)
        last = (*sizes(slides), depth) if channel_last else (depth, *sizes(slides))
        maps, _ = as_images(expect_shape(maps, x.shape[:-3] + last, name), 2, channel_last)
        used = (range(0, s.count * s.stride, s.stride) for s in slides)
        maps = crop(maps, (range(batch), *used, range(depth)))
        return reshape(maps, (*maps.shape[:3], *taps, each))

    cells = _displaced(images, slides, at_outputs(offset, 2, "an offset"))
    if mask is not None:
        cells = cells * at_outputs(mask, 1, "a mask")
    leading, area = (batch, *counts(slides)), math.prod(taps[1:])
    cells = reshape(move_axis(cells, 3, 5), (*leading, area, group, channels // group))
    filters = reshape(filters, (area, channels // group, group, filters.shape[-1] // group))
    *outer, tap, part, source, target = range(7)
    left, right = [*outer, tap, part, source], [tap, source, part, target]
    y = contract(cells, left, filters, right, [*outer, part, target])
    units = weight.shape[:1]
    return restore(add_bias(reshape(y, leading + units), bias, units))


def _displaced(images: Value, slides: Slides, offsets: Value) -> Value:
    """What each moved tap reads: the shape of `offsets`, with a group's channels last."""
    batch, groups = images.shape[0], offsets.shape[3]
    split = reshape(images, (*images.shape[:3], groups, images.shape[3] // groups))
    planes = reshape(move_axis(split, 3, 1), (batch * groups, *sizes(slides), split.shape[-1]))
    coordinates = []
    for axis, s in enumerate(slides):
        starts = counting(s.count, 1 + axis, 6, images.dtype) * s.stride - s.before
        regular = starts + counting(s.kernel, 4 + axis, 6, images.dtype) * s.dilation
        moved = regular + pick(offsets, axis, axis=6)
        # A tap that rests on the padding, as it does at zero offset, has no gradient.
        coordinates.append(where(moved <= -1, -2, moved))
    plane = counting(batch, 0, 6) * groups + counting(groups, 3, 6)
    return sample_linear(planes, plane, coordinates, "zero")


@function("AdaptiveSeparableConvolution")
def adaptive_separable_convolution(
    x: Value, vertical_kernel: Value, horizontal_kernel: Value
) -> Value:
    """Filter each pixel with the outer product of its own vertical and horizontal kernels."""
    kernels = (vertical_kernel, horizontal_kernel)
    found = f"found shapes {x.shape}, {vertical_kernel.shape} and {horizontal_kernel.shape}"
    require(
        all(value.ndim == 4 and agree(value.shape[0], x.shape[0]) for value in (x, *kernels)),
        f"expected inputs of rank 4 with one batch size, {found}",
    )
    down, across = (
        Slide(size, kernel.shape[1], 1, 1, 0, size - kernel.shape[1] + 1)
        for size, kernel in zip(x.shape[2:], kernels, strict=True)
    )
    require(
        all(1 <= down.count <= k.shape[2] and 1 <= across.count <= k.shape[3] for k in kernels),
        f"expected kernels that fit into x, with maps that cover the output; {found}",
    )
    sides = down.count, across.count
    vertical, horizontal = (crop(k, views.whole(k.shape[:2] + sides)) for k in kernels)
    shape = (*x.shape[:2], down.count, across.count)
    per_pixel = (shape[0], 1, *shape[2:])
    horizontal = reshape(move_axis(horizontal, 1, -1), (*per_pixel, across.kernel))

    # One kernel row at a time: all taps at once would take memory by the kernel's area.
    def add_row(sums: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        filtered = reshape(total(windows_along(items[0], 3, across) * horizontal, [4]), shape)
        return [sums[0] + filtered * reshape(items[1], per_pixel)], []

    rows = [move_axis(windows_along(x, 2, down), 3, 0), move_axis(vertical, 1, 0)]
    return scan(add_row, [full(shape, 0, x.dtype)], rows)[0][0]


@function("PatchCorrelation")
def patch_correlation(
    x1: Value,
    x2: Value,
    *,
    patch: Shape = (1, 1),
    shift: Shape = (0, 0),
    patch_step: Shape = (1, 1),
    shift_step: Shape = (1, 1),
    padding: Shape = (0, 0, 0, 0),
) -> Value:
    """For channels-last images, the sum of `x1` times `x2` over each patch, at each shift."""
    require(x1.ndim == 4, f"expected x1 of rank 4, found shape {x1.shape}")
    expect_shape(x2, x1.shape, "x2")
    x2 = reshape(x2, x1.shape)  # in the same symbols
    for name, steps in (("patch", patch), ("patch_step", patch_step), ("shift_step", shift_step)):
        per_axis(steps, 2, name, 1)
    per_axis(shift, 2, "shift", 0)
    per_axis(padding, 4, "padding", 0)
    batch, height, width, channels = x1.shape
    down, across = (
        Slide(size, 2 * reach // step + 1, 1, step, reach, size)
        for size, reach, step in zip((height, width), shift, shift_step, strict=True)
    )
    slacks = (height + sum(padding[:2]) - patch[0], width + sum(padding[2:]) - patch[1])
    require(
        all(n >= 0 for n in slacks),
        f"the patch {patch} does not fit shape {x1.shape} with padding {padding}",
    )
    patches = bounded(
        Slide(size, k, s, 1, before, slack // s + 1)
        for size, k, s, before, slack in zip(
            (height, width), patch, patch_step, padding[::2], slacks, strict=True
        )
    )
    unshifted = reshape(x1, (batch, height, width, 1, channels))

    # One vertical shift at a time: all at once would take memory by the number of shifts.
    def correlate(_: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        return [], [total(unshifted * windows_along(items[0], 2, across), [4])]

    _, (products,) = scan(correlate, [], [move_axis(windows_along(x2, 1, down), 2, 0)])
    shifts = (down.kernel, across.kernel)
    products = reshape(move_axis(products, 0, 3), (batch, height, width, math.prod(shifts)))
    return reshape(total(windows(products, patches), [3, 4]), (batch, *counts(patches), *shifts))
