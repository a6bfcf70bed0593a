"""Operators that rearrange, cut and join."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import require
from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, narrow, transpose
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.rules.windows import Numbers
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, binary, reshape
from nnrt.functions.checks import require_mode
from nnrt.graph.sizes import agree, is_equal, is_symbolic, larger


@rule("Identity")
def identity(x: Any) -> Any:
    return x


@rule("Reshape")
def to_shape(
    x: Tensor,
    target: Tensor | None = None,
    *,
    shape: Numbers = None,
    allowzero: int = 0,
    scope: Scope,
) -> Tensor:
    sizes = enumerate(scope.sizes(target or shape))
    return reshape(
        x, [n if allowzero or _stands(n, x, axis) else x.shape[axis] for axis, n in sizes]
    )


def _stands(size: int, x: Tensor, axis: int) -> bool:
    """A 0 means the size that the axis has, which is no other if that is 0 whenever `size` is."""
    divides = is_symbolic(size) and axis < x.ndim and x.shape[axis] % size == 0
    return divides or bool(size)


@rule("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    require(abs(axis) <= x.ndim, f"axis {axis} does not fit shape {x.shape}")
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def squeeze(
    x: Tensor, which: Tensor | None = None, *, axes: Numbers = None, scope: Scope
) -> Tensor:
    gone = {axis_in(x.ndim, axis) for axis in scope.numbers(which or axes)}
    if which is None and not axes:
        gone = {axis for axis, size in enumerate(x.shape) if is_equal(size, 1)}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@rule("Unsqueeze")
def unsqueeze(
    x: Tensor, which: Tensor | None = None, *, axes: Numbers = None, scope: Scope
) -> Tensor:
    added, shape = scope.numbers(which or axes), list(x.shape)
    for axis in sorted(axis_in(x.ndim + len(added), axis) for axis in added):
        shape.insert(axis, 1)
    return reshape(x, shape)


@rule("Transpose")
def permute(x: Tensor, *, perm: Numbers = None) -> Tensor:
    return transpose(x, [axis_in(x.ndim, axis) for axis in perm] if perm else range(x.ndim)[::-1])


@rule("Expand")
def expand(x: Tensor, shape: Tensor, *, scope: Scope) -> Tensor:
    return algebra.broadcast(x, algebra.joint_shape(x.shape, tuple(scope.sizes(shape))))


@rule("Tile")
def tile(x: Tensor, repeats: Tensor, *, scope: Scope) -> Tensor:
    counts = scope.sizes(repeats)
    require(len(counts) == x.ndim, f"expected {x.ndim} repeats, found {counts}")
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    if 0 in shape:
        return Tensor(shape, x.dtype)
    if all(1 in pair for pair in zip(x.shape, counts, strict=True)):
        return algebra.broadcast(x, shape)
    return apply("Tile", x, reps=counts)


@rule("Concat")
def concatenate(first: Tensor, *rest: Tensor, axis: int = 1) -> Tensor:
    return algebra.concatenate([first, *rest], axis)


@rule("Split")
def split_up(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    axis: int = 0,
    split: Numbers = None,
    num_outputs: int | None = None,
    scope: Scope,
) -> tuple[Tensor, ...]:
    axis = axis_in(x.ndim, axis)
    if sizes := scope.sizes(lengths or split):
        return tuple(in_parts(x, axis, sizes))
    count = num_outputs or scope.outputs
    step = ceil_div(x.shape[axis], count)
    wanted = range(min(count, scope.outputs))
    return tuple(narrow(x, axis, i * step, (i + 1) * step) for i in wanted)


def in_parts(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    require(
        agree(sum(sizes), x.shape[axis]) and all(size >= 0 for size in sizes),
        f"cannot split axis {axis} of shape {x.shape} into {sizes}",
    )
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [narrow(x, axis, start, stop) for start, stop in bounds]


@rule("Slice", "DynamicSlice")
def cut(
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    which: Tensor | None = None,
    strides: Tensor | None = None,
    *,
    starts: Numbers = None,
    ends: Numbers = None,
    axes: Numbers = None,
    scope: Scope,
) -> Tensor:
    starts, ends = scope.sizes(first or starts), scope.sizes(last or ends)
    axes = scope.numbers(which or axes) or range(len(starts))
    steps, parts = scope.numbers(strides) or [1] * len(starts), {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(x.ndim, axis)
        # Going backward from before the beginning, Python takes nothing and ONNX the first cell.
        start = larger(start, -x.shape[axis]) if step < 0 and start != -1 and start < 0 else start
        parts[axis] = slice(start, end, step)
    return algebra.crop(x, parts)


@rule("Pad")
def pad(
    x: Tensor,
    amounts: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
    pads: Numbers = None,
    value: float = 0,
    scope: Scope,
) -> Tensor:
    require_mode(mode, ("constant", "reflect", "edge", "wrap"))
    numbers, widths = scope.sizes(amounts or pads), [(0, 0)] * x.ndim
    chosen = scope.numbers(axes) if axes else range(x.ndim)
    require(len(numbers) == 2 * len(chosen), f"expected {2 * len(chosen)} pads, found {numbers}")
    for axis, before, after in zip(chosen, numbers, numbers[len(chosen) :], strict=False):
        widths[axis_in(x.ndim, axis)] = before, after
    if mode == "constant":
        return algebra.pad(x, widths, fill if fill and fill.size else value)
    x, widths = algebra.cropped(x, widths), [(larger(0, a), larger(0, b)) for a, b in widths]
    if mode != "wrap":
        flat = [width for pair in widths for width in pair]
        return apply("Pad", x, pad_width=flat, mode="repeat" if mode == "edge" else mode)
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            size = x.shape[axis]
            require(size, f"cannot wrap the empty axis {axis} of shape {x.shape}")
            cells = algebra.counting(before + size + after, 0, 1, INT64) + -before % size
            x = algebra.take(x, binary("Mod2", cells, size, fmod=True), axis)
    return x


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_mode(mode, ("DCR", "CRD"))
    batch, _, height, width = x.shape
    if mode == "DCR":
        split, order = (blocksize, blocksize, -1), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    blocks = transpose(reshape(x, (batch, *split, height, width)), order)
    return reshape(blocks, (batch, -1, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_mode(mode, ("DCR", "CRD"))
    batch, channels, rows, columns = *x.shape[:2], *(size // blocksize for size in x.shape[2:])
    blocks = reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (batch, -1, rows, columns))


@rule("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int, scope: Scope) -> Tensor:
    offset = scope.size(k) if k else 0
    return apply("Trilu", x, k=offset, upper=bool(upper)) if not x.is_empty else x


@rule("Crop")
def crop_border(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return algebra.crop(x, {2: slice(top, ends[0]), 3: slice(left, ends[1])})
