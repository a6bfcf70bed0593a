"""Convolution and its two gradients. Each one's gradients are the other two.

Images are (batch, spatial axes..., channels) and weights (kernel..., inputs per group, outputs).
"""

from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import ensure
from nnrt.graph.core import Node, Primitive, Type, Value
from nnrt.graph.sizes import agree
from nnrt.graph.windows import Slides, counts, kernel_shape, padding, sizes, taps


@dataclass(frozen=True)
class Convolutional(Primitive):
    slides: Slides
    groups: int

    def _by_group(self, x: Array) -> Array:
        """(..., groups * channels) as (groups, everything else, channels)."""
        return x.reshape(-1, self.groups, x.shape[-1] // self.groups).swapaxes(0, 1)


@dataclass(frozen=True)
class Convolve(Convolutional):
    """(x, weights) -> y"""

    def infer(self, x: Value, w: Value) -> Type:
        ensure(agree(x.shape[1:], (*sizes(self.slides), w.shape[-2] * self.groups)))
        return (x.shape[0], *counts(self.slides), w.shape[-1]), x.dtype

    def evaluate(self, x: Array, w: Array) -> Array:
        x = np.pad(x, padding(self.slides))
        y = sum(
            self._by_group(x[cells]) @ self._by_group(w[tap]) for tap, cells in taps(self.slides)
        )
        return np.swapaxes(y, 0, 1).reshape(len(x), *counts(self.slides), w.shape[-1])

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        x, w = node.inputs
        if index == 0:
            return InputGradient(self.slides, self.groups)(dy, w)
        return WeightGradient(self.slides, self.groups)(x, dy)


@dataclass(frozen=True)
class InputGradient(Convolutional):
    """(dy, weights) -> dx. This is also the transposed convolution."""

    def infer(self, dy: Value, w: Value) -> Type:
        ensure(agree(dy.shape[1:], (*counts(self.slides), w.shape[-1])))
        return (dy.shape[0], *sizes(self.slides), w.shape[-2] * self.groups), dy.dtype

    def evaluate(self, dy: Array, w: Array) -> Array:
        padded = [slide.padded().size for slide in self.slides]
        dx = np.zeros((len(dy), *padded, w.shape[-2] * self.groups), dy.dtype)
        grouped = self._by_group(dy)
        for tap, cells in taps(self.slides):
            part = grouped @ self._by_group(w[tap]).swapaxes(1, 2)
            dx[cells] += part.swapaxes(0, 1).reshape(*dy.shape[:-1], dx.shape[-1])
        return dx[:, *(slice(s.before, s.before + s.size) for s in self.slides)]

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        source, w = node.inputs
        if index == 0:
            return Convolve(self.slides, self.groups)(dy, w)
        return WeightGradient(self.slides, self.groups)(dy, source)


@dataclass(frozen=True)
class WeightGradient(Convolutional):
    """(x, dy) -> the weights' gradient"""

    def infer(self, x: Value, dy: Value) -> Type:
        return (*kernel_shape(self.slides), x.shape[-1] // self.groups, dy.shape[-1]), x.dtype

    def evaluate(self, x: Array, dy: Array) -> Array:
        x, dy = np.pad(x, padding(self.slides)), self._by_group(dy)
        parts = [self._by_group(x[cells]).swapaxes(1, 2) @ dy for _, cells in taps(self.slides)]
        shape = (*kernel_shape(self.slides), x.shape[-1] // self.groups, -1)
        return np.stack(parts).swapaxes(1, 2).reshape(shape)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        x, source = node.inputs
        if index == 0:
            return InputGradient(self.slides, self.groups)(source, dy)
        return Convolve(self.slides, self.groups)(x, dy)
