"""What convolution and pooling share: the channels-last form that their primitives work in."""

import math
from collections.abc import Callable, Iterable

from nnrt.base.errors import require
from nnrt.base.limits import MAX_ELEMENTS
from nnrt.graph.core import Value
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.views import move_axis, reshape
from nnrt.graph.windows import Slide, Slides, windows


def as_images(x: Value, rank: int, channel_last: bool) -> tuple[Value, Callable[[Value], Value]]:
    """`x` as (batch, `rank` spatial axes, channels), and a function that turns a result back."""
    batch = x.shape[: -rank - 1]
    images = reshape(x, (math.prod(batch), *x.shape[-rank - 1 :]))

    def restore(y: Value) -> Value:
        y = y if channel_last else move_axis(y, -1, 1)
        return reshape(y, batch + y.shape[1:])

    return (images if channel_last else move_axis(images, 1, -1)), restore


def bounded(slides: Iterable[Slide]) -> Slides:
    """The same windows, in numbers that cannot overflow an offset."""
    slides = tuple(
        s._replace(
            stride=s.stride if s.count not in (0, 1) or is_symbolic(s) else min(s.stride, s.size),
            dilation=s.dilation if s.kernel > 1 or is_symbolic(s) else min(s.dilation, s.size),
        )
        for s in slides
    )
    padded = tuple(s.padded().size for s in slides)
    require(
        math.prod(padded) <= MAX_ELEMENTS,
        f"the padded size {padded} is past the limit of {MAX_ELEMENTS} elements",
    )
    return slides


def windows_along(x: Value, axis: int, slide: Slide) -> Value:
    """`x` with `axis` replaced by two: the windows, and the cells of each."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows = reshape(x, (math.prod(before), x.shape[axis], math.prod(after)))
    return reshape(windows(rows, bounded([slide])), (*before, slide.count, slide.kernel, *after))


def window_count(size: int, reach: int, stride: int, pad: int) -> int:
    """nnabla rounds toward zero, so a window a little larger than its input gives one output."""
    slack = size + 2 * pad - reach
    require(
        slack > -stride,
        f"a window of {reach} does not fit an axis of size {size} with padding {pad}",
    )
    return slack // stride + 1 if slack >= 0 else 1
