"""Functions that make, rearrange or pass on values. The factory resolves -1 in `shape`."""

from collections.abc import Sequence

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axes_of, axis_of, expect_shape, not_nan
from nnrt.functions.defaults import INPUT_SHAPE, ONES, ZEROS
from nnrt.functions.registry import function
from nnrt.graph import core, views
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.core import Value
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.spans import sliced

OPEN = 2**31 - 1  # how a file writes None in a slice


@function("Constant")
def constant(*, val: float = 0.0, shape: Shape = (), float_type: DType) -> Value:
    """A tensor with `val` in every cell."""
    return views.full(shape, not_nan(val), float_type)


@function("Identity", any_type=True)
def identity(x: Value) -> Value:
    """The input, unchanged."""
    return x


@function("Unlink", any_type=True)
def unlink(x: Value) -> Value:
    """The input, with no gradient passing back."""
    return stop_gradient(x)


@function("Reshape", any_type=True)
def reshape(x: Value, *, shape: Shape) -> Value:
    """The same cells, in row-major order, in another shape."""
    return views.reshape(x, shape)


@function("Transpose", any_type=True)
def transpose(x: Value, *, axes: Shape) -> Value:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of the input."""
    return views.transpose(x, axes_of(x, axes))


@function("Broadcast", any_type=True)
def broadcast(x: Value, *, shape: Shape) -> Value:
    """Stretch axes of size 1, and add leading axes, to reach `shape`."""
    return views.broadcast(x, shape)


@function("Concatenate", any_type=True)
def concatenate(first: Value, *rest: Value, axis: int = -1) -> Value:
    """Join the inputs along an axis that they already have."""
    return views.concatenate([first, *rest], axis_of(first, axis))


@function("Slice", any_type=True)
def crop(x: Value, *, start: Shape = ZEROS, stop: Shape = INPUT_SHAPE, step: Shape = ONES) -> Value:
    """Cut each axis by Python's slicing rules; short lists apply to the last axes."""
    require(
        max(len(start), len(stop), len(step)) <= x.ndim and 0 not in step,
        f"expected at most {x.ndim} bounds and no step of 0, found {start}, {stop} and {step}",
    )
    bounds = (
        [None if n == OPEN else n for n in (OPEN,) * (x.ndim - len(numbers)) + numbers]
        for numbers in (start, stop, step)
    )
    per_axis = zip(x.shape, *bounds, strict=True)
    return views.crop(x, (sliced(*axis) for axis in per_axis))


@function("Split")
def split(x: Value, *, axis: int = 0, declared: Sequence[Shape]) -> Sequence[Value]:
    """One output for each index of `axis`, which is removed."""
    axis = axis_of(x, axis)
    count = x.shape[axis]
    require(
        not declared or len(declared) == count,
        f"expected {count} outputs for axis {axis} of shape {x.shape}, found {len(declared)}",
    )
    return [views.pick(x, index, axis) for index in range(count)]


@function("Stack", any_type=True)
def stack(first: Value, *rest: Value, axis: int = 0) -> Value:
    """Join inputs of one shape along a new axis."""
    parts = [first, *(expect_shape(x, first.shape, "every input") for x in rest)]
    rank = first.ndim + 1
    require(-rank <= axis < rank, f"axis must be from {-rank} to {rank - 1}, found {axis}")
    return views.stack(parts, axis % rank)


@function("BroadcastTo")
def broadcast_to(x: Value, y: Value, *, axis: int = -1) -> Value:
    """Stretch `y` to the shape of `x`, lined up from `axis`, or at the end if that is negative."""
    spare = x.ndim - y.ndim
    require(max(axis, 0) <= spare, f"shape {y.shape} does not fit into {x.shape} from axis {axis}")
    after = 0 if axis < 0 else spare - axis
    return views.broadcast(views.reshape(y, y.shape + (1,) * after), x.shape)


@function("Meshgrid")
def meshgrid(first: Value, *rest: Value, ij_indexing: bool = False) -> Sequence[Value]:
    """Coordinate grids from vectors. The first two axes are swapped, unless `ij_indexing`."""
    vectors = [first, *rest]
    for x in vectors:
        require(x.ndim == 1, f"every input must have one axis, found shape {x.shape}")
    axes = list(range(len(vectors)))
    if not ij_indexing:
        axes[:2] = axes[1::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return [
        views.broadcast(views.reshape(x, (x.size,) + (1,) * (len(axes) - axis - 1)), shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]


@function("Shape")
def shape_of(x: Value, *, start: int = 0, end: int = 0) -> Value:
    """The sizes of the axes from `start` up to `end`, where an `end` of 0 means all the rest."""
    sizes = x.shape[start : end or None]
    if is_symbolic(sizes):
        return views.stack([core.constant(size, x.dtype) for size in sizes])
    return core.constant(sizes, x.dtype)
