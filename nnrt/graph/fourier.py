"""The discrete Fourier transform."""

from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import ensure
from nnrt.graph.core import Node, Primitive, Type, Value


@dataclass(frozen=True)
class Fourier(Primitive):
    """Transforms the `rank` axes before the last, which holds (real, imaginary). Never scales."""

    rank: int
    inverse: bool

    def infer(self, x: Value) -> Type:
        ensure(x.ndim > self.rank and x.shape[-1] == 2)
        return x.shape, x.dtype

    def evaluate(self, x: Array) -> Array:
        real = np.ascontiguousarray(x, np.promote_types(x.dtype, np.float32))
        numbers = real.view(np.promote_types(real.dtype, np.complex64))[..., 0]
        axes = range(-self.rank, 0)
        if self.inverse:
            result = np.fft.ifftn(numbers, axes=axes, norm="forward")
        else:
            result = np.fft.fftn(numbers, axes=axes)
        return np.stack([result.real, result.imag], axis=-1, dtype=x.dtype)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        return Fourier(self.rank, not self.inverse)(dy)
