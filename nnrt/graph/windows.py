"""Sliding windows over tensors laid out as (batch, spatial axes..., channels)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import ensure
from nnrt.graph.core import Node, Primitive, Type, Value
from nnrt.graph.sizes import is_symbolic, larger
from nnrt.graph.views import pad


class Slide(NamedTuple):
    """How a window moves along one axis: `count` windows, the first starting at `-before`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    count: int  # type: ignore[assignment]

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The padding that the last window needs."""
        return larger(0, (self.count - 1) * self.stride + self.reach - self.before - self.size)

    def padded(self) -> "Slide":
        """The same windows, over the input once it is padded."""
        return self._replace(size=self.before + self.size + self.after, before=0)


Slides = tuple[Slide, ...]


def counts(slides: Slides) -> Shape:
    return tuple(slide.count for slide in slides)


def kernel_shape(slides: Slides) -> Shape:
    return tuple(slide.kernel for slide in slides)


def sizes(slides: Slides) -> Shape:
    return tuple(slide.size for slide in slides)


def padding(slides: Slides) -> list[tuple[int, int]]:
    return [(0, 0), *((slide.before, slide.after) for slide in slides), (0, 0)]


def taps(slides: Slides) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each kernel position, with the index of the cells that it meets in the padded input."""
    for tap in itertools.product(*map(range, kernel_shape(slides))):
        cells = [
            slice(k * s.dilation, k * s.dilation + (s.count - 1) * s.stride + 1, s.stride)
            for k, s in zip(tap, slides, strict=True)
        ]
        yield tap, (slice(None), *cells)


@dataclass(frozen=True)
class Windows(Primitive):
    """A view of every window of a padded input: (batch, counts..., kernel..., channels)."""

    slides: Slides

    def infer(self, x: Value) -> Type:
        ensure(x.shape[1:-1] == sizes(self.slides))
        assert all(is_symbolic(slide) or slide == slide.padded() for slide in self.slides)
        return self.shape(x.shape), x.dtype

    def shape(self, source: Shape) -> Shape:
        return source[0], *counts(self.slides), *kernel_shape(self.slides), source[-1]

    def strides(self, source: Shape) -> Shape:
        """The strides of the windows, from those of the input."""
        pairs = list(zip(self.slides, source[1:-1], strict=True))
        between = [slide.stride * step for slide, step in pairs]
        within = [slide.dilation * step for slide, step in pairs]
        return source[0], *between, *within, source[-1]

    def evaluate(self, x: Array) -> Array:
        shape, strides = self.shape(x.shape), self.strides(x.strides)
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return OverlapAdd(self.slides)(dy)


@dataclass(frozen=True)
class OverlapAdd(Primitive):
    """Adds each window's cells back to where `Windows` took them from."""

    slides: Slides

    def infer(self, x: Value) -> Type:
        ensure(x.shape[1:-1] == counts(self.slides) + kernel_shape(self.slides))
        assert all(is_symbolic(slide) or slide == slide.padded() for slide in self.slides)
        return (x.shape[0], *sizes(self.slides), x.shape[-1]), x.dtype

    def evaluate(self, x: Array) -> Array:
        result = np.zeros((len(x), *sizes(self.slides), x.shape[-1]), x.dtype)
        for tap, cells in taps(self.slides):
            index: tuple[slice | int, ...] = (*(slice(None),) * len(cells), *tap)
            result[cells] += x[index]
        return result

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return Windows(self.slides)(dy)


def windows(x: Value, slides: Slides, fill: float = 0.0) -> Value:
    """Pad `x` with `fill` and view its windows."""
    return Windows(tuple(slide.padded() for slide in slides))(pad(x, padding(slides), fill))
