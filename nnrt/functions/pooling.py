"""Pooling."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnrt.base.arrays import Array, DType, Shape, ceil_div
from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, last_axes, per_axis, require_tables
from nnrt.functions.defaults import KERNEL, SPATIAL_ZEROS
from nnrt.functions.registry import function
from nnrt.functions.sliding import as_images, bounded, window_count
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import FLOAT32, Value, constant
from nnrt.graph.elementwise import cast, maximum, minimum
from nnrt.graph.indices import Arange
from nnrt.graph.reductions import Reducer, mean, reduce
from nnrt.graph.sizes import is_surely_at_most, is_symbolic
from nnrt.graph.views import reshape
from nnrt.graph.windows import Slide, Slides, counts, windows


@function("MaxPooling")
def max_pooling(
    x: Value,
    *,
    kernel: Shape,
    stride: Shape = KERNEL,
    ignore_border: bool = True,
    pad: Shape = SPATIAL_ZEROS,
    channel_last: bool = False,
    declared: Sequence[Shape],
) -> Value:
    """The largest cell of each window over the last axes."""
    return _pooled("max", x, kernel, stride, ignore_border, pad, channel_last, declared)


@function("AveragePooling")
def average_pooling(
    x: Value,
    *,
    kernel: Shape,
    stride: Shape = KERNEL,
    ignore_border: bool = True,
    pad: Shape = SPATIAL_ZEROS,
    channel_last: bool = False,
    including_pad: bool = True,
    declared: Sequence[Shape],
) -> Value:
    """The mean of each window over the last axes."""
    return _pooled(
        "mean", x, kernel, stride, ignore_border, pad, channel_last, declared, including_pad
    )


@function("SumPooling")
def sum_pooling(
    x: Value,
    *,
    kernel: Shape,
    stride: Shape = KERNEL,
    ignore_border: bool = True,
    pad: Shape = SPATIAL_ZEROS,
    channel_last: bool = False,
    declared: Sequence[Shape],
) -> Value:
    """The sum of each window over the last axes."""
    return _pooled("sum", x, kernel, stride, ignore_border, pad, channel_last, declared)


@function("MaxPoolingBackward")
def max_pooling_backward(
    dy: Value,
    x: Value,
    *,
    kernel: Shape,
    stride: Shape = KERNEL,
    ignore_border: bool = True,
    pad: Shape = SPATIAL_ZEROS,
    channel_last: bool = False,
) -> Value:
    """Add each cell of `dy` at the place where max pooling finds its window's largest `x`."""
    y = _pooled("max", x, kernel, stride, ignore_border, pad, channel_last, [dy.shape])
    return dense_gradients([(y, expect_shape(dy, y.shape, "dy"))], [x])[0]


@function("GlobalAveragePooling")
def global_average_pooling(x: Value) -> Value:
    """The mean of each channel, with shape (batch, channels, 1, 1)."""
    require(x.ndim >= 2, f"expected a batch axis and a channel axis, found shape {x.shape}")
    return reshape(mean(x, range(2, x.ndim)), (*x.shape[:2], 1, 1))


def _pooled(
    kind: Literal["max", "mean", "sum"],
    x: Value,
    kernel: Shape,
    stride: Shape,
    ignore_border: bool,
    pad: Shape,
    channel_last: bool,
    declared: Sequence[Shape],
    including_pad: bool = True,
) -> Value:
    rank = len(last_axes(x, kernel, channel_last, "the kernel"))
    per_axis(kernel, rank, "kernel", 1)
    stride = per_axis(stride or kernel, rank, "stride", 1)
    per_axis(pad, rank, "pad", 0)
    bare = x.ndim == rank  # no channel axis
    images, restore = as_images(reshape(x, (1,) * bare + x.shape), rank, channel_last)
    axes = list(zip(images.shape[1:-1], kernel, stride, pad, strict=True))
    if ignore_border:
        found = tuple(window_count(*axis) for axis in axes)
    else:
        found = tuple(ceil_div(size + p, s) for size, _, s, p in axes)
        # Up to nnabla 1.0.10 both paddings counted. Only the declared shape tells.
        old = tuple(ceil_div(size + 2 * p, s) for size, _, s, p in axes)
        if not channel_last and declared and declared[0][-rank:] == old:
            found = old
    counted = zip(axes, found, strict=True)
    slides = tuple(Slide(size, k, s, 1, p, count) for (size, k, s, p), count in counted)
    if kind == "max" or not including_pad:
        _require_real_cells(slides)
    y = _reduce_windows("max" if kind == "max" else "sum", images, slides)
    if kind == "mean":
        y = y / _divisor(slides, including_pad, x.dtype)
    return reshape(y, found) if bare else restore(y)


def _reduce_windows(kind: Reducer, images: Value, slides: Slides) -> Value:
    cells = windows(images, bounded(map(_trimmed, slides)), -math.inf if kind == "max" else 0.0)
    pooled = reduce(kind, cells, range(1 + len(slides), cells.ndim - 1))
    return reshape(pooled, (images.shape[0], *counts(slides), images.shape[-1]))


def _trimmed(slide: Slide) -> Slide:
    """Without the kernel's ends that meet only padding, so that a huge kernel costs nothing."""
    if is_symbolic(slide):
        return slide
    end = min(slide.kernel, slide.before + slide.size)
    start = min(max(0, slide.before - (slide.count - 1) * slide.stride), end - 1)
    return slide._replace(kernel=end - start, before=slide.before - start)


def _divisor(slides: Slides, including_pad: bool, dtype: DType) -> Value:
    require_tables(counts(slides), "the output size")
    if is_symbolic(slides):
        factors = [
            cast(_free_cells(slides, axis, including_pad), dtype) for axis in range(len(slides))
        ]
    else:
        cells: tuple[Array, ...] = np.ix_(*(_cells(slide, including_pad) for slide in slides))
        if all(np.ptp(along) == 0 for along in cells):
            return constant(math.prod(along.max() for along in cells), dtype)
        factors = [constant(np.expand_dims(along, (0, -1)), dtype) for along in cells]
    return math.prod(factors[1:], start=factors[0])


def _cells(slide: Slide, including_pad: bool) -> Array:
    """How many cells of each window count. What hangs over beyond the padding never does."""
    starts = np.arange(slide.count, dtype=np.float64) * slide.stride - slide.before
    margin = slide.before if including_pad else 0
    return np.minimum(starts + slide.kernel, slide.size + margin) - np.maximum(starts, -margin)


def _free_cells(slides: Slides, axis: int, including_pad: bool) -> Value:
    """`_cells` of one of `slides`, computed when the graph runs."""
    slide = slides[axis]
    margin = slide.before if including_pad else 0
    end = (slide.count - 1) * slide.stride - slide.before + slide.kernel
    if margin == slide.before and is_surely_at_most(end, slide.size + margin):
        return constant(slide.kernel, FLOAT32)
    starts = Arange(slide.count, FLOAT32)() * slide.stride - slide.before
    cells = minimum(starts + slide.kernel, slide.size + margin) - maximum(starts, -margin)
    return reshape(cells, (1, *(slide.count if i == axis else 1 for i in range(len(slides))), 1))


def _require_real_cells(slides: Slides) -> None:
    for s in slides:
        require(
            s.before < s.kernel and (s.count - 1) * s.stride - s.before < s.size,
            f"with kernel {s.kernel} and pad {s.before}, a window lies wholly in the padding",
        )
