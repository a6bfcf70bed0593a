"""Functions that make, rearrange or pass on values. The factory resolves -1 in `shape`."""

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axes_of, axis_of
from nnrt.functions.defaults import INPUT_SHAPE, ONES, ZEROS
from nnrt.functions.registry import function
from nnrt.graph import views
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.core import Value

_OPEN = 2**31 - 1  # how a file writes None in a slice


@function("Constant")
def constant(*, val: float = 0.0, shape: Shape = (), float_type: DType) -> Value:
    return views.full(shape, val, float_type)


@function("Identity")
def identity(x: Value) -> Value:
    return x


@function("Unlink")
def unlink(x: Value) -> Value:
    return stop_gradient(x)


@function("Reshape")
def reshape(x: Value, *, shape: Shape) -> Value:
    return views.reshape(x, shape)


@function("Transpose")
def transpose(x: Value, *, axes: Shape) -> Value:
    return views.transpose(x, axes_of(x, axes))


@function("Broadcast")
def broadcast(x: Value, *, shape: Shape) -> Value:
    return views.broadcast(x, shape)


@function("Concatenate")
def concatenate(first: Value, *rest: Value, axis: int = -1) -> Value:
    return views.concatenate([first, *rest], axis_of(first, axis))


@function("Slice")
def crop(x: Value, *, start: Shape = ZEROS, stop: Shape = INPUT_SHAPE, step: Shape = ONES) -> Value:
    """Python's rules. Short lists apply to the last axes."""
    require(
        max(len(start), len(stop), len(step)) <= x.ndim and 0 not in step,
        f"expected at most {x.ndim} bounds and no step of 0, found {start}, {stop} and {step}",
    )
    bounds = (
        [None if n == _OPEN else n for n in (_OPEN,) * (x.ndim - len(numbers)) + numbers]
        for numbers in (start, stop, step)
    )
    per_axis = zip(x.shape, *bounds, strict=True)
    return views.crop(x, (range(size)[slice(*limits)] for size, *limits in per_axis))
