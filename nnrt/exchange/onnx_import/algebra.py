"""NumPy's common operations, written as nnabla's functions."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import DType, Shape, limits
from nnrt.base.errors import require
from nnrt.base.limits import check_memory
from nnrt.exchange.onnx_import.tensors import (
    Operand,
    Tensor,
    alike,
    apply,
    binary,
    constant,
    reshape,
    with_rank,
)
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import BOOL, FLOAT32
from nnrt.graph.sizes import agree, is_symbolic, joint_size, larger
from nnrt.graph.spans import length, sliced
from nnrt.graph.views import permuted, whole

Widths = Sequence[tuple[int, int]]  # cells before and after, for each of the last axes


def axis_in(rank: int, axis: int) -> int:
    require(-rank <= axis < rank, f"an axis must be from {-rank} to {rank - 1}, found {axis}")
    return axis % rank


def joint_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    joint: Any = tuple(map(joint_size, *((1,) * (rank - len(shape)) + shape for shape in shapes)))
    require(None not in joint, f"cannot broadcast {' and '.join(map(str, shapes))}")
    return joint  # type: ignore[no-any-return]


def full(shape: Shape, number: float, dtype: DType) -> Tensor:
    return broadcast(constant(number, dtype), shape)


def counting(count: int, axis: int, rank: int, dtype: DType) -> Tensor:
    """0, 1, 2... along `axis` of a tensor whose other axes have size 1."""
    if is_symbolic(count):
        return along(apply("Arange", dtype=dtype, start=0, stop=count, step=1), axis, rank)
    check_memory(8 * count)
    return along(constant(np.arange(count), dtype), axis, rank)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return reshape(vector, (vector.size if i == axis else 1 for i in range(rank)))


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis = axis_in(x.ndim + 1, axis)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes, unchanged = tuple(axes), tuple(range(x.ndim))
    require(tuple(sorted(axes)) == unchanged, f"{axes} is no order for the axes of {x.shape}")
    if axes == unchanged:
        return x
    if x.weight and x.shape == permuted(x.weight.shape, x.axes):
        order = permuted(x.axes, axes)
        return Tensor(permuted(x.shape, axes), x.dtype, weight=x.weight, axes=order)
    return apply("Transpose", x, axes=axes)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    axes = list(range(x.ndim))
    axes.insert(target % x.ndim, axes.pop(source))
    return transpose(x, axes)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    require(agree(joint_shape(x.shape, shape), shape), f"cannot broadcast {x.shape} to {shape}")
    if 0 in shape:
        return Tensor(shape, x.dtype)
    if x.array is not None and not is_symbolic(shape):
        check_memory(math.prod(shape) * x.dtype.itemsize)  # which the next step may need
        return constant(np.broadcast_to(x.array, shape), x.dtype)
    x = with_rank(x, len(shape))
    return x if x.shape == shape else apply("Broadcast", x, shape=shape)


def crop(x: Tensor, parts: dict[int, slice]) -> Tensor:
    """Slice some axes, by Python's rules."""
    slices = [parts.get(axis, slice(None)) for axis in range(x.ndim)]
    cells = [sliced(n, s.start, s.stop, s.step) for n, s in zip(x.shape, slices, strict=True)]
    if cells == list(whole(x.shape)):
        return x
    if 0 in (shape := tuple(map(length, cells))):
        return Tensor(shape, x.dtype)
    starts, stops, steps = zip(*map(_bounds, x.shape, slices, cells), strict=True)
    return apply("Slice", x, start=starts, stop=stops, step=steps)


def _bounds(size: int, part: slice, cells: range) -> tuple[int, int, int]:
    """As nnabla reads them. On a free axis, they still count from whichever end they did."""
    if is_symbolic((size, part.start, part.stop)):
        start, stop = (
            OPEN if n is None or (not is_symbolic(n) and abs(n) >= OPEN) else n
            for n in (part.start, part.stop)
        )
        return 0 if cells.start == 0 else start, OPEN if cells.stop == size else stop, cells.step
    cells = cells if len(cells) > 1 else range(cells.start, cells.start + 1)
    return cells.start, cells.stop if 0 <= cells.stop < size else OPEN, cells.step


def narrow(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return crop(x, {axis: slice(start, stop)})


def pick(x: Tensor, index: int, axis: int = 0) -> Tensor:
    """One index of `axis`, which is removed."""
    size = x.shape[axis]
    require(-size <= index < size, f"an index must be from {-size} to {size - 1}, found {index}")
    part = crop(x, {axis: slice(index, index + 1 or None)})
    return reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in alike(*parts) if not x.is_empty] or parts
    axis = axis_in(parts[0].ndim, axis)
    return apply("Concatenate", *parts, axis=axis) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([unsqueeze(x, axis) for x in parts], axis)


def pad(x: Tensor, widths: Widths, fill: Operand = 0) -> Tensor:
    """A negative width crops."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    fits = all(size >= 0 for size in shape)
    require(fits, f"the pads take more than there is of shape {x.shape}")
    x, fill = alike(cropped(x, widths), fill)
    if x.is_empty:
        return broadcast(reshape(fill, ()), shape)
    if x.shape == shape:
        return x
    numbers = [larger(0, width) for pair in widths for width in pair]
    while numbers[:2] == [0, 0]:
        del numbers[:2]
    if is_plain(fill):
        return apply("Pad", x, pad_width=numbers, constant_value=float(fill.number))
    inside = apply("Pad", full(x.shape, 1, BOOL), pad_width=numbers)
    return where(inside, apply("Pad", x, pad_width=numbers), fill)


def cropped(x: Tensor, widths: Widths) -> Tensor:
    """What the negative ones of `widths` leave."""
    ends = [
        slice(-before if before < 0 else 0, after if after < 0 else None)
        for before, after in widths
    ]
    return crop(x, dict(enumerate(ends)))


def is_plain(x: Tensor) -> bool:
    """Whether `x` is one number that an argument of a function holds exactly."""
    with np.errstate(over="ignore"):
        return x.number is not None and float(np.float32(x.number)) == x.number


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`."""
    if indices.number is not None:
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        return reshape(pick(x, int(indices.number), axis), shape)
    if not indices.ndim:
        return reshape(take(x, reshape(indices, (1,)), axis), x.shape[:axis] + x.shape[axis + 1 :])
    indices = from_the_start(indices, x.shape[axis])
    if x.weight and axis == 0 and x.ndim > 1:
        return apply("Embed", indices, x, dtype=x.dtype)
    return apply("Gather", x, indices, axis=axis)


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take_along_axis`, for indices that may be the smaller on any axis."""
    x = crop(x, {i: slice(size) for i, size in enumerate(indices.shape) if i != axis})
    indices = move_axis(from_the_start(indices, x.shape[axis]), axis, -1)
    y = apply("Gather", move_axis(x, axis, -1), indices, axis=x.ndim - 1, batch_dims=x.ndim - 1)
    return move_axis(y, -1, axis)


def from_the_start(indices: Tensor, size: int) -> Tensor:
    """Negative indices count from the end, where nnabla's functions refuse them."""
    return where(indices < 0, indices + size, indices)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    a, b = alike(if_true, if_false)
    shape = joint_shape(condition.shape, a.shape, b.shape)
    if (known := uniform(condition)) is not None:
        return broadcast(a if known else b, shape)
    return apply("Where", *(broadcast(x, shape) for x in (condition, a, b)), dtype=a.dtype)


def uniform(x: Tensor) -> Any:
    """The one number or size in all cells of a constant, if there is such."""
    while x.call and x.call.kind in ("Broadcast", "Reshape", "Identity"):
        x = x.call.inputs[0]
    if x.array is None or x.is_empty:
        return None
    return x.array.item(0) if (x.array == x.array.ravel()[:1]).all() else None


def equal(a: Operand, b: Operand) -> Tensor:
    return binary("Equal", a, b)


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else binary("Maximum2", x, low)
    return x if high is None else binary("Minimum2", x, high)


def round_to_even(x: Tensor) -> Tensor:
    """nnabla's Round sends halves away from zero."""
    is_half = equal(x - apply("Floor", x), 0.5)
    return where(is_half, apply("Round", x * 0.5) * 2, apply("Round", x))


def retyped(x: Tensor, dtype: DType) -> Tensor:
    """For numbers that need no rounding, and so stay as they are in a file of floats."""
    if x.dtype == dtype:
        return x
    if x.weight and dtype == FLOAT32:
        return Tensor(x.shape, dtype, weight=x.weight, axes=x.axes)
    return apply("Identity", x, dtype=dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype == BOOL and x.dtype != BOOL:
        return binary("NotEqual", x, 0)
    if dtype.kind in "iu" and x.dtype.kind == "f":
        down = apply("Floor", x)
        x = apply("Unlink", where((down if down.has_sizes else x) < 0, apply("Ceil", x), down))
    return retyped(x, dtype)


def reduce(kind: str, x: Tensor, axes: Sequence[int], keep_dims: bool = True) -> Tensor:
    """`kind` is Sum, Prod, Mean, Max or Min."""
    if not axes:
        return x
    if not x.is_empty:
        return apply(kind, x, axes=sorted(axes), keep_dims=bool(keep_dims))
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep_dims or i not in axes]
    low, high = limits(x.dtype)
    neutral = {"Sum": 0, "Prod": 1, "Mean": math.nan, "Max": low, "Min": high}[kind]
    return full(tuple(shape), neutral, x.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's. A product with one matrix is a dense layer."""
    a, b = alike(a, b)
    require(
        a.ndim and b.ndim and agree(a.shape[-1], b.shape[-min(2, b.ndim)]),
        f"cannot multiply matrices of shapes {a.shape} and {b.shape}",
    )
    if b.ndim == 1:
        return reshape(matmul(a, unsqueeze(b, 1)), a.shape[:-1])
    if a.ndim == 1:
        return reshape(matmul(unsqueeze(a, 0), b), b.shape[:-2] + b.shape[-1:])
    shape = (*joint_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.is_empty or b.is_empty:
        return full(shape, 0, a.dtype)
    if b.ndim == 2 and not is_symbolic(b.shape):
        return apply("Affine", a, b, base_axis=a.ndim - 1)
    rank = max(3, len(shape))
    return reshape(apply("BatchMatmul", with_rank(a, rank), with_rank(b, rank)), shape)
