"""Functions that read or write at indices from the data."""

import math

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axis_of, expect_shape
from nnrt.functions.registry import function
from nnrt.graph import gathering
from nnrt.graph.autodiff import straight_through
from nnrt.graph.core import INT32, Value
from nnrt.graph.elementwise import absolute, cast, equal, where
from nnrt.graph.gathering import add_rows, argsort, indexable, per_row, take
from nnrt.graph.indices import checked, positions
from nnrt.graph.sizes import agree
from nnrt.graph.views import crop, full, narrow, pad, pick, reshape, whole


@function("Embed", any_type=True, selector=0)
def embed(x0: Value, w: Value) -> Value:
    """Look up each index of `x0` among the rows of `w`."""
    require(w.ndim >= 1, "expected a weight with a row for each index, found a single number")
    return take(w, checked(x0, w.shape[0]))


@function("Gather", any_type=True, selector=1)
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    """Take `indices` along `axis`, separately for each index of the first `batch_dims` axes."""
    axis = axis_of(x, axis)
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    require(
        0 <= shared <= min(axis, indices.ndim) and agree(x.shape[:shared], indices.shape[:shared]),
        f"batch_dims must count axes before axis {axis} that shapes {x.shape} and "
        f"{indices.shape} share, found {batch_dims}",
    )
    each = indices.shape[shared:]
    along = (1,) * (axis - shared) + (math.prod(each),) + (1,) * (x.ndim - axis - 1)
    cells = reshape(checked(indices, x.shape[axis]), x.shape[:shared] + along)
    return reshape(gathering.gather(x, cells, axis), x.shape[:axis] + each + x.shape[axis + 1 :])


@function("GatherNd", any_type=True, selector=1)
def gather_nd(x: Value, indices: Value) -> Value:
    """NumPy's `x[tuple(indices)]`: the coordinates lie along the first axis of `indices`."""
    cells, flat = _flat_cells(indices, x.shape)
    return take(reshape(x, flat), cells)


@function("ScatterNd", any_type=True, selector=1)
def scatter_nd(
    data: Value, indices: Value, out: Value | None = None, *, shape: Shape, add: bool = False
) -> Value:
    """Write or `add` `data` at the coordinates `tuple(indices)` of `out`, or of zeros."""
    if out is not None:  # the first entry of `shape` may be the batch size of the saved file
        shape = expect_shape(out, out.shape[:1] + shape[1:] if shape else out.shape, "out").shape
    require(all(n >= 0 for n in shape), f"shape must have no negative size, found {shape}")
    cells, flat = _flat_cells(indices, shape)
    expect_shape(data, cells.shape + flat[1:], "data")
    cells = reshape(cells, (cells.size,))
    rows = reshape(data, cells.shape + flat[1:])
    if not add:  # a row that is overwritten still gets the gradient
        rows = straight_through(where(per_row(_is_last(cells), rows), rows, 0), rows)
    y = add_rows(rows, cells, flat[0])
    if out is not None:
        out = reshape(out, flat)
        writes = add_rows(full(cells.shape, 1, y.dtype), cells, flat[0])
        y = y + out if add else where(per_row(writes > 0, y), y, out)
    return reshape(y, shape)


@function("ScatterAdd")
def scatter_add(x0: Value, indices: Value, x1: Value, *, axis: int = 0) -> Value:
    """Add each cell of `x1` to `x0`, at the position along `axis` that `indices` gives for it."""
    axis = axis_of(x0, axis)
    require(
        x0.ndim == indices.ndim == x1.ndim
        and all(
            size <= x1.shape[i] and (i == axis or size <= x0.shape[i])
            for i, size in enumerate(indices.shape)
        ),
        f"expected indices that fit inside {x1.shape} and, but for axis {axis}, inside "
        f"{x0.shape}; found shape {indices.shape}",
    )
    length = x0.shape[axis]
    updates = crop(x1, whole(indices.shape))
    added = gathering.scatter_add(updates, checked(indices, length), axis, length)
    return x0 + pad(added, [(0, n - m) for n, m in zip(x0.shape, added.shape, strict=True)])


@function("OneHot")
def one_hot(x: Value, *, shape: Shape) -> Value:
    """Replace the coordinates on the last axis by zeros of `shape` with a 1 at that place."""
    require(
        x.shape[-1:] == (len(shape),) and shape and all(n >= 1 for n in shape),
        f"expected a positive size for each coordinate on the last axis of {x.shape}, "
        f"found shape {shape}",
    )
    outer = x.shape[:-1]
    marks = []
    for axis, size in enumerate(shape):
        number = reshape(pick(x, axis, len(outer)), outer + (1,) * len(shape))
        fits = absolute(number) < 2.0**31
        index = cast(where(fits, number, 0), INT32)
        index = where(fits, where(index < 0, index + indexable(size), index), -1)
        marks.append(cast(equal(index, positions(outer + shape, [len(outer) + axis])), x.dtype))
    return math.prod(marks[1:], start=marks[0])


def _flat_cells(indices: Value, shape: Shape) -> tuple[Value, Shape]:
    """Merge the axes that the coordinates address: the index on that axis, and the new shape."""
    require(
        indices.ndim >= 1 and 1 <= indices.shape[0] <= len(shape),
        f"expected 1 to {len(shape)} coordinates on the first axis of indices, "
        f"found shape {indices.shape}",
    )
    addressed = shape[: indices.shape[0]]
    length = indexable(math.prod(addressed))
    cells, *others = (checked(pick(indices, i), size, "wrap") for i, size in enumerate(addressed))
    for size, coordinate in zip(addressed[1:], others, strict=True):
        cells = cells * size + coordinate
    return cells, (length, *shape[len(addressed) :])


def _is_last(cells: Value) -> Value:
    """Whether no later entry has the same value."""
    order = argsort(cells, 0)
    ordered = take(cells, order)
    following = narrow(pad(ordered, [(0, 1)], -1), 0, 1, cells.size + 1)
    return equal(add_rows(cast(equal(ordered, following), INT32), order, cells.size), 0)
