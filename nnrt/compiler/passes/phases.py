"""A strided convolution as an unstrided one, with the phases of the stride as further channels."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape, ceil_div
from nnrt.graph.core import Value
from nnrt.graph.views import crop, inverse, pad, reshape, transpose, whole
from nnrt.graph.windows import Slide, Slides, kernel_shape, sizes


class Phases:
    """A strided axis must not be dilated. With no stride at all, nothing changes."""

    def __init__(self, slides: Slides) -> None:
        self._given = slides
        self._strides = tuple(slide.stride for slide in slides)
        self.count = math.prod(self._strides)
        self.slides = tuple(map(_unstrided, slides))
        self._margins = [slide.before if slide.stride > 1 else 0 for slide in slides]

    def split_images(self, x: Value) -> Value:
        lengths = self._spanned(sizes(self.slides))
        return self._split(
            _framed(x, [0, *self._margins, 0], (x.shape[0], *lengths, x.shape[-1])), 1
        )

    def join_images(self, x: Value) -> Value:
        x = self._joined(x, 1)
        shape = (x.shape[0], *sizes(self._given), x.shape[-1])
        return _framed(x, [0, *(-margin for margin in self._margins), 0], shape)

    def split_filters(self, w: Value) -> Value:
        lengths = self._spanned(kernel_shape(self.slides))
        return self._split(_framed(w, [0] * w.ndim, (*lengths, *w.shape[-2:])), 0)

    def join_filters(self, w: Value) -> Value:
        w = self._joined(w, 0)
        return crop(w, whole((*kernel_shape(self._given), *w.shape[-2:])))

    def _spanned(self, lengths: Shape) -> list[int]:
        return [length * stride for length, stride in zip(lengths, self._strides, strict=True)]

    def _split(self, x: Value, first: int) -> Value:
        """The spatial axes begin at `first`, and the channels follow them."""
        if self.count == 1:
            return x
        end = first + len(self._strides)
        before, spatial, (channels, *after) = x.shape[:first], x.shape[first:end], x.shape[end:]
        pairs = [(n // stride, stride) for n, stride in zip(spatial, self._strides, strict=True)]
        x = reshape(x, (*before, *(n for pair in pairs for n in pair), channels, *after))
        x = transpose(x, self._phases_last(first, x.ndim))
        return reshape(x, (*x.shape[:end], self.count * channels, *after))

    def _joined(self, x: Value, first: int) -> Value:
        if self.count == 1:
            return x
        end = first + len(self._strides)
        before, spatial, (channels, *after) = x.shape[:first], x.shape[first:end], x.shape[end:]
        after = [channels // self.count, *after]
        x = reshape(x, (*before, *spatial, *self._strides, *after))
        x = transpose(x, inverse(self._phases_last(first, x.ndim)))
        return reshape(x, (*before, *self._spanned(spatial), *after))

    def _phases_last(self, first: int, rank: int) -> list[int]:
        end = first + 2 * len(self._strides)
        return [*range(first), *range(first, end, 2), *range(first + 1, end, 2), *range(end, rank)]


def _unstrided(slide: Slide) -> Slide:
    if slide.stride == 1:
        return slide
    assert slide.dilation == 1
    kernel = ceil_div(slide.kernel, slide.stride)
    return Slide(slide.count + kernel - 1, kernel, 1, 1, 0, slide.count)


def _framed(x: Value, shifts: Sequence[int], shape: Shape) -> Value:
    """`x` moved by `shifts`, and cut or filled with zeros to `shape`."""
    axes = list(zip(x.shape, shifts, shape, strict=True))
    x = pad(x, [(max(0, shift), max(0, new - old - shift)) for old, shift, new in axes])
    return crop(x, (range(start := max(0, -shift), start + new) for _, shift, new in axes))
