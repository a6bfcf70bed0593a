"""Reading images at positions that are computed when the graph runs.

Images are (count, spatial axes..., channels). `image` says which one to read, and `coordinates`
where, in cells, one value for each spatial axis. All of these broadcast against each other, and the
result has their shape and then the channels.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from nnrt.base.arrays import DType
from nnrt.base.errors import require
from nnrt.graph.core import INT32, Value
from nnrt.graph.elementwise import cast, clip, floor, logical_and, maximum, minimum, where
from nnrt.graph.gathering import gather
from nnrt.graph.indices import Arange
from nnrt.graph.views import reshape

Outside = Literal["zero", "edge"]


class _Tap(NamedTuple):
    """One cell along one axis, for each position."""

    cell: Value
    inside: Value | None  # None: the cell always counts


def counting(count: int, axis: int, rank: int, dtype: DType = INT32) -> Value:
    """0, 1, 2... along `axis` of a tensor whose other axes have size 1."""
    return reshape(Arange(count, dtype)(), (count if i == axis else 1 for i in range(rank)))


def sample_cells(
    images: Value, image: Value, coordinates: Sequence[Value], outside: Outside
) -> Value:
    """The cells at whole `coordinates`."""
    pairs = zip(coordinates, images.shape[1:-1], strict=True)
    return _read(images, image, [_tap(whole, size, outside) for whole, size in pairs])


def sample_linear(
    images: Value, image: Value, coordinates: Sequence[Value], outside: Outside
) -> Value:
    """A blend of the two neighbours along each axis."""
    axes = []
    for position, size in zip(coordinates, images.shape[1:-1], strict=True):
        position = clip(position, -2, size + 1)  # so that infinity has a fraction
        low = floor(position)
        share = _with_channels(position - low)
        axes.append((_tap(low, size, outside), _tap(low + 1, size, outside), share))

    def blend(taps: list[_Tap]) -> Value:
        if len(taps) == len(axes):
            return _read(images, image, taps)
        low, high, share = axes[len(taps)]
        return blend([*taps, low]) * (1 - share) + blend([*taps, high]) * share

    return blend([])


def _tap(whole: Value, size: int, outside: Outside) -> _Tap:
    # `maximum` turns NaN into 0. The second bound is for sizes that a float rounds up.
    cell = minimum(cast(minimum(maximum(whole, 0), size - 1), INT32), size - 1)
    return _Tap(cell, logical_and(whole >= 0, whole < size) if outside == "zero" else None)


def _read(images: Value, image: Value, taps: Sequence[_Tap]) -> Value:
    count, channels = math.prod(images.shape[:-1]), images.shape[-1]
    require(count < 2**31 - 128, f"cannot index the {count} cells of shape {images.shape[:-1]}")
    row = image
    for tap, size in zip(taps, images.shape[1:-1], strict=True):
        row = row * size + tap.cell
    cells = gather(reshape(images, (count, channels)), reshape(row, (row.size, 1)), 0)
    cells = reshape(cells, (*row.shape, channels))
    for tap in taps:
        if tap.inside is not None:
            cells = where(_with_channels(tap.inside), cells, 0)
    return cells


def _with_channels(x: Value) -> Value:
    return reshape(x, (*x.shape, 1))
