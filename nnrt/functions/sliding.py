"""What convolution and pooling share: the channels-last form that their primitives work in."""

import math
from collections.abc import Callable

from nnrt.base.errors import require
from nnrt.graph.core import Value
from nnrt.graph.views import move_axis, reshape
from nnrt.graph.windows import Slide, windows


def as_images(x: Value, rank: int, channel_last: bool) -> tuple[Value, Callable[[Value], Value]]:
    """`x` as (batch, `rank` spatial axes, channels), and a function that turns a result back."""
    batch = x.shape[: -rank - 1]
    images = reshape(x, (math.prod(batch), *x.shape[-rank - 1 :]))

    def restore(y: Value) -> Value:
        y = y if channel_last else move_axis(y, -1, 1)
        return reshape(y, batch + y.shape[1:])

    return (images if channel_last else move_axis(images, 1, -1)), restore


def windows_along(x: Value, axis: int, slide: Slide) -> Value:
    """`x` with `axis` replaced by two: the windows, and the cells of each."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows = reshape(x, (math.prod(before), x.shape[axis], math.prod(after)))
    return reshape(windows(rows, (slide,)), (*before, slide.count, slide.kernel, *after))


def window_count(size: int, reach: int, stride: int, pad: int) -> int:
    """nnabla rounds toward zero, so a window a little larger than its input gives one output."""
    slack = size + 2 * pad - reach
    require(
        slack > -stride,
        f"a window of {reach} does not fit an axis of size {size} with padding {pad}",
    )
    return max(slack, 0) // stride + 1
