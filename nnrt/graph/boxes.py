"""Averaging images over the bins of boxes, and its gradient. Each one's gradient is the other.

Images are (batch, height, width, channels), and results (boxes, rows, columns, channels). A box is
its image's index and its (left, top, right, bottom) in cells. Its size decides how many samples it
takes, so no graph of fixed shapes can compute this.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require
from nnrt.graph.core import Node, Primitive, Type, Value

MAX_SAMPLES = 2**20  # along one side of one box

# The cells that each bin reads along one axis, and their weights.
Bins = list[tuple[Array, Array]]


@dataclass(frozen=True)
class BoxOperation(Primitive):
    images: Shape
    bins: Shape
    samples: int  # along each side of a bin; 0: as many as the bin has cells
    may_refuse: ClassVar[bool] = True

    def _layout(self, box: Array) -> tuple[tuple[slice, slice], Bins, Bins]:
        """The part of the image that `box` reads, and its rows and columns within that part."""
        require(np.isfinite(box).all(), f"a box must be finite, found {box.tolist()}")
        left, top, right, bottom = box
        tall, rows = self._along(top, bottom, self.bins[0], self.images[1])
        wide, columns = self._along(left, right, self.bins[1], self.images[2])
        return (tall, wide), rows, columns

    def _along(self, start: Array, stop: Array, count: int, size: int) -> tuple[slice, Bins]:
        width = (stop - start) / count
        needed = self.samples or max(1.0, float(np.ceil(width)))
        require(
            needed * count <= MAX_SAMPLES,
            f"a box may take {MAX_SAMPLES} samples along a side, found one of {stop - start:g} "
            "cells",
        )
        samples = int(needed)
        steps = np.arange(count)[:, None] + (np.arange(samples) + 0.5) / samples
        points = float(start) + steps * float(width)
        counted = (points >= -1) & (points <= size) & bool(self.samples or width > 0)
        points = np.where(points > 0, np.minimum(points, size - 1), 0)
        first = int(points.min())
        bins = []
        for row in (row[kept] for row, kept in zip(points, counted, strict=True)):
            low = row.astype(np.intp)
            shares = np.concatenate([1 - (row - low), row - low]) / samples
            weights = np.bincount(np.concatenate([low, low + 1]) - first, shares)
            (cells,) = weights.nonzero()
            bins.append((cells, weights[cells].astype(start.dtype)))
        return slice(first, int(points.max()) + 2), bins


@dataclass(frozen=True)
class BoxAverage(BoxOperation):
    """(images, indices, boxes) -> the mean of each bin's bilinear samples"""

    def infer(self, images: Value, indices: Value, boxes: Value) -> Type:
        return (indices.size, *self.bins, self.images[-1]), images.dtype

    def evaluate(self, images: Array, indices: Array, boxes: Array) -> Array:
        result = np.empty((len(boxes), *self.bins, self.images[-1]), images.dtype)
        for averages, index, box in zip(result, indices, boxes, strict=True):
            region, rows, columns = self._layout(box)
            part = images[index][region]
            strips = np.stack([np.tensordot(weights, part[cells], 1) for cells, weights in rows])
            for column, (cells, weights) in enumerate(columns):
                averages[:, column] = weights @ strips[:, cells]
        return result

    def gradient(self, node: Node, dy: Value, index: int) -> Value | None:
        spread = BoxSpread(self.images, self.bins, self.samples)
        return None if index else spread(dy, *node.inputs[1:])


@dataclass(frozen=True)
class BoxSpread(BoxOperation):
    """(the gradient of the averages, indices, boxes) -> that of the images"""

    def infer(self, dy: Value, indices: Value, boxes: Value) -> Type:
        return self.images, dy.dtype

    def evaluate(self, dy: Array, indices: Array, boxes: Array) -> Array:
        result = np.zeros(self.images, dy.dtype)
        for averages, index, box in zip(dy, indices, boxes, strict=True):
            region, rows, columns = self._layout(box)
            part = result[index][region]
            strips = np.zeros((len(rows), *part.shape[1:]), result.dtype)
            for column, (cells, weights) in enumerate(columns):
                strips[:, cells] += weights[:, None] * averages[:, column, None]
            for strip, (cells, weights) in zip(strips, rows, strict=True):
                part[cells] += weights[:, None, None] * strip
        return result

    def gradient(self, node: Node, dy: Value, index: int) -> Value | None:
        average = BoxAverage(self.images, self.bins, self.samples)
        return None if index else average(dy, *node.inputs[1:])
