"""The primitive that every product becomes, once its operands are laid out for register tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnrt.backends.cpu.dots import Dot
from nnrt.backends.cpu.register_tile import FLOATS
from nnrt.base.arrays import Array
from nnrt.compiler.kernels import CustomKernel
from nnrt.compiler.memory import View
from nnrt.graph.contraction import multiplied
from nnrt.graph.core import Type, Value


@dataclass(frozen=True)
class TiledProduct(CustomKernel):
    """(batch, rows, sum) x (batch, sections, panels, sum, panel width) -> (batch, rows, columns)

    Batch, rows and sum may each have several axes. A register tile is `tile_rows` by one panel.
    Each section gives a result of its own, and an epilogue can combine them. Where the columns
    are free, they come as one panel, and the kernel packs `cut` of them at a time.

    If a step of `dot` takes several terms, the panel has those of each column side by side.
    Any further inputs are its settings, which have the panels' shape.
    """

    batch_rank: int
    row_rank: int
    columns: int
    tile_rows: int
    cut: int = 0
    dot: Dot = FLOATS
    recurs: bool = False  # whether it runs in each turn of a loop

    def takes(self, number: int, view: View) -> bool:
        """A step that takes several terms reads them as whole words."""
        if number or self.dot.group == 1:
            return True
        return view.has_dense_rows and all(
            n * view.buffer.dtype.itemsize % 4 == 0 for n in view.stretched(view.shape).strides[:-1]
        )

    def infer(self, a: Value, *_: Value) -> Type:
        return (*a.shape[: self.batch_rank + self.row_rank], self.columns), self.dot.result

    def result_types(self, inputs: Sequence[Value]) -> Sequence[Type]:
        return [self.infer(*inputs)] * inputs[1].shape[self.batch_rank]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        sections = zip(*(np.moveaxis(x, self.batch_rank, 0) for x in arrays[1:]), strict=True)
        return [self.evaluate(arrays[0], *section) for section in sections]

    def evaluate(self, a: Array, b: Array, *settings: Array) -> Array:
        """For one section."""
        outer = a.shape[: self.batch_rank + self.row_rank]
        batch, depth = math.prod(outer[: self.batch_rank]), math.prod(a.shape[len(outer) :])
        b = b.reshape(*b.shape[:-1], -1, self.dot.element_bytes // b.itemsize)
        a, b = self.dot.numbers(a, b, *(x[..., None] for x in settings))
        b = np.moveaxis(b.swapaxes(-1, -2), self.batch_rank, -2).reshape(batch, depth, -1)
        product = multiplied(a.reshape(batch, -1, depth), b[..., : self.columns])
        return product.reshape(*outer, self.columns)
