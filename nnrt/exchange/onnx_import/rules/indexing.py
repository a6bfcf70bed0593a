"""Operators that read, write or select at indices from the data."""

import math

import numpy as np

from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import (
    axis_in,
    broadcast,
    counting,
    move_axis,
    pick,
    retyped,
    where,
)
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import (
    INT64,
    Tensor,
    alike,
    apply,
    binary,
    call,
    reshape,
)
from nnrt.functions.checks import require_mode
from nnrt.graph.sizes import is_symbolic

EXACT_FLOATS = 2**24  # nnabla's functions give indices in their input's type


@rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return algebra.take(x, indices, axis_in(x.ndim, axis))


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return algebra.take_along(x, indices, axis_in(x.ndim, axis))


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    coordinates, shape = move_axis(indices, -1, 0), indices.shape[:-1]
    if indices.is_empty:
        return Tensor(shape + x.shape[batch_dims + indices.shape[-1] :], x.dtype)
    batch = [_positions(shape, axis, indices) for axis in range(batch_dims)]
    parts = [algebra.unsqueeze(each, 0) for each in batch]
    return apply("GatherNd", x, algebra.concatenate([*parts, coordinates], 0))


def _positions(shape: tuple[int, ...], axis: int, like: Tensor) -> Tensor:
    return broadcast(counting(shape[axis], axis, len(shape), like.dtype), shape)


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(x, move_axis(indices, -1, 0), updates, reduction)


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    axis = axis_in(x.ndim, axis)
    parts = [indices if i == axis else _positions(indices.shape, i, indices) for i in range(x.ndim)]
    return _scatter(x, algebra.stack(parts), updates, reduction)


def _scatter(x: Tensor, coordinates: Tensor, updates: Tensor, reduction: str) -> Tensor:
    require_mode(reduction, ("none", "add", "mean", "mul", "max", "min"), "reduction")
    support(reduction != "mul", "reduction='mul'")
    x, updates = alike(x, updates)
    if updates.is_empty:
        return x
    if reduction in ("max", "min"):
        return _scatter_extreme(x, coordinates, updates, reduction)

    def written(target: Tensor, values: Tensor) -> Tensor:
        copy = apply("Identity", target)  # nnabla writes into it
        return apply("ScatterNd", values, coordinates, copy, shape=x.shape, add=reduction != "none")

    if reduction != "mean":
        return written(x, updates)
    support(x.dtype.kind == "f", "reduction='mean' of integers")
    counts = written(algebra.full(x.shape, 1, x.dtype), algebra.full(updates.shape, 1, x.dtype))
    return written(x, updates) / counts


def _scatter_extreme(x: Tensor, coordinates: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Of several writes to one cell the last stays, so they are sorted by their values."""
    numbers = reshape(counting(x.size, 0, 1, INT64), x.shape)
    cells, values = reshape(apply("GatherNd", numbers, coordinates), (-1,)), reshape(updates, (-1,))
    values, order = _sorted(values, 0, reverse=reduction == "min")
    cells = algebra.unsqueeze(algebra.take(cells, order, 0), 0)
    best = reshape(_scatter(reshape(x, (-1,)), cells, values, "none"), x.shape)
    return binary("Maximum2" if reduction == "max" else "Minimum2", x, best)


def _sorted(x: Tensor, axis: int, reverse: bool) -> tuple[Tensor, Tensor]:
    support(x.shape[axis] <= EXACT_FLOATS, f"sorting more than {EXACT_FLOATS} values")
    settings = {"axis": axis, "reverse": reverse, "with_index": True}
    values, order = call("Sort", [x], settings, [x.dtype, INT64])
    return values, order


@rule("TopK")
def top_k(
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
    scope: Scope,
) -> tuple[Tensor, ...]:
    axis, k = axis_in(x.ndim, axis), scope.size(count) if count else k
    require(0 <= k <= x.shape[axis], f"k must be from 0 to {x.shape[axis]}, found {k}")
    return tuple(algebra.narrow(y, axis, 0, k) for y in _sorted(x, axis, bool(largest)))


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    require_mode(mode, ("linear", "circular"))
    axis = axis_in(cache.ndim, axis)
    cells = counting(update.shape[axis], axis, cache.ndim, INT64)
    cells = cells + algebra.along(starts, 0, cache.ndim) if starts else cells
    cells = binary("Mod2", cells, cache.shape[axis], fmod=True) if mode == "circular" else cells
    return scatter_elements(cache, broadcast(cells, update.shape), update, axis=axis)


@rule("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, scope: Scope) -> Tensor:
    size, axis = scope.size(depth), axis_in(indices.ndim + 1, axis)
    size = size if is_symbolic(size) else int(size)
    cells = algebra.unsqueeze(algebra.cast(indices, INT64), axis)
    cells = algebra.from_the_start(cells, size) if scope.opset >= 11 else cells
    is_hot = algebra.equal(cells, counting(size, axis, cells.ndim, INT64))
    return where(is_hot, pick(values, 1), pick(values, 0))


@rule("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    steps = counting(x.shape[time_axis], time_axis, x.ndim, INT64)
    ends = algebra.along(retyped(lengths, INT64), batch_axis, x.ndim)
    cells = where(steps < ends, ends - 1 - steps, steps)
    return algebra.take_along(x, broadcast(cells, x.shape), time_axis)


@rule("NonZero")
def nonzero(x: Tensor, *, scope: Scope) -> Tensor:
    if x.is_empty:
        return Tensor((x.ndim, 0), INT64)
    mask = retyped(binary("NotEqual", reshape(x, x.shape or (1,)), 0), INT64)
    (cells,) = scope.counted("NonZero", [mask], {}, [INT64])
    return cells if x.ndim else Tensor((0, cells.shape[1]), INT64)


@rule("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None, scope: Scope) -> Tensor:
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis_in(x.ndim, axis))
    return algebra.take(x, pick(nonzero(condition, scope=scope), 0), axis)


@rule("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None, scope: Scope) -> tuple[Tensor, ...]:
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis_in(x.ndim, axis))
    if x.shape[axis] == 0:
        return x, *[Tensor((0,), INT64)] * 3
    support(x.size <= EXACT_FLOATS, f"an input of more than {EXACT_FLOATS} values")
    wide = x if x.dtype.itemsize >= 4 else retyped(x, INT64)
    settings = {"flatten": False, "axis": axis, "sorted": bool(sorted)}
    settings |= dict.fromkeys(("with_index", "with_inverse", "with_counts"), True)
    return tuple(scope.counted("Unique", [wide], settings, [x.dtype, *[INT64] * 3]))


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int,
    scope: Scope,
) -> Tensor:
    limit = scope.size(most) if most else 0
    # A free number of boxes may be 0, and then needs no form of its own.
    limit = min(limit, EXACT_FLOATS if is_symbolic(scores.shape[2]) else scores.shape[2])
    if limit <= 0 or scores.is_empty:
        return Tensor((0, 3), INT64)
    # nnabla keeps a score that equals the threshold, and ONNX does not.
    floor = np.nextafter(np.float32(scope.number(least)), np.inf) if least else -math.inf
    settings = {
        "center_point_box": center_point_box,
        "max_output_boxes_per_class": limit,
        "iou_threshold": scope.number(overlap) if overlap else 0.0,
        "score_threshold": float(floor),
    }
    return scope.counted("ONNXNonMaxSuppression", [boxes, scores], settings, [INT64])[0]
