"""Functions that continue a tensor past its edges, by mirroring, repeating or filling."""

from collections.abc import Callable

from nnrt.base.arrays import Shape, ceil_div
from nnrt.base.errors import require
from nnrt.functions import free_axes
from nnrt.functions.checks import axes_of, not_nan, require_mode
from nnrt.functions.defaults import LAST_AXIS, ZEROS
from nnrt.functions.registry import function
from nnrt.graph import views
from nnrt.graph.core import Value
from nnrt.graph.sizes import is_symbolic, larger, smaller
from nnrt.graph.spans import sliced

_PAD_MODES = ("constant", "reflect", "repeat")


@function("Pad", any_type=True)
def pad(
    x: Value, *, pad_width: Shape, mode: str = "constant", constant_value: float = 0.0
) -> Value:
    """Add cells to the last axes; `pad_width` holds a (before, after) pair for each."""
    require_mode(mode, _PAD_MODES)
    require(
        len(pad_width) % 2 == 0 and len(pad_width) <= 2 * x.ndim and all(n >= 0 for n in pad_width),
        f"pad_width must be at most {x.ndim} pairs of numbers from 0, found {pad_width}",
    )
    numbers = (0,) * (2 * x.ndim - len(pad_width)) + tuple(pad_width)
    widths = list(zip(numbers[::2], numbers[1::2], strict=True))
    if mode == "constant":
        return views.pad(x, widths, not_nan(constant_value, "constant_value"))
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            require(x.shape[axis], f"cannot {mode} the empty axis {axis} of shape {x.shape}")
            x = (_reflected if mode == "reflect" else _edged)(x, axis, before, after)
    return x


@function("Shift")
def shift(x: Value, *, shifts: Shape = ZEROS, border_mode: str = "nearest") -> Value:
    """Move the cells of the last axes toward higher indices, filling in from the border."""
    require(len(shifts) <= x.ndim, f"expected at most {x.ndim} shifts, found {shifts}")
    move: Callable[[Value, int, int], Value]
    move = _shift_mirrored if border_mode == "reflect" else _shift_edged
    for axis, distance in enumerate(shifts, x.ndim - len(shifts)):
        if distance and x.shape[axis] not in (0, 1):
            x = move(x, axis, distance)
    return x


@function("Flip", any_type=True)
def flip(x: Value, *, axes: Shape = LAST_AXIS) -> Value:
    """Reverse the order of the cells along `axes`."""
    flipped = axes_of(x, axes)
    steps = (-1 if axis in flipped else 1 for axis in range(x.ndim))
    region = (sliced(n, None, None, step) for n, step in zip(x.shape, steps, strict=True))
    return views.crop(x, region)


@function("Tile", any_type=True)
def tile(x: Value, *, reps: Shape) -> Value:
    """Repeat the whole of `x` along the last axes, as NumPy's `tile` does."""
    require(
        all(n >= (0 if is_symbolic(n) else 1) for n in reps),
        f"reps must be at least 1, found {reps}",
    )
    x = views.reshape(x, (1,) * (len(reps) - x.ndim) + x.shape)
    pairs = list(zip((1,) * (x.ndim - len(reps)) + tuple(reps), x.shape, strict=True))
    # Each repeated axis gets one in front of it, which is stretched and merged with it again.
    single = [n for count, size in pairs for n in ((1, size) if count != 1 else (size,))]
    many = tuple(n for count, size in pairs for n in ((count, size) if count != 1 else (size,)))
    stretched = views.broadcast(views.reshape(x, single), many)
    return views.reshape(stretched, (count * size for count, size in pairs))


def _repeated(x: Value, axis: int, count: int) -> Value:
    return tile(x, reps=(count,) + (1,) * (x.ndim - axis - 1))


def _backward(x: Value, axis: int, start: int, stop: int) -> Value:
    return flip(views.narrow(x, axis, start, stop), axes=(axis,))


def _edged(x: Value, axis: int, before: int, after: int) -> Value:
    size = x.shape[axis]
    if is_symbolic((before, after)):
        return free_axes.read(x, axis, free_axes.edged(size, -before, before + size + after))
    head = [_repeated(views.narrow(x, axis, 0, 1), axis, before)] if before else []
    tail = [_repeated(views.narrow(x, axis, size - 1, size), axis, after)] if after else []
    return views.concatenate([*head, x, *tail], axis)


def _reflected(x: Value, axis: int, before: int, after: int) -> Value:
    size = x.shape[axis]
    if is_symbolic((size, before, after)):
        return free_axes.read(x, axis, free_axes.reflected(size, -before, before + size + after))
    if max(before, after) < size:
        head = [_backward(x, axis, 1, before + 1)] if before else []
        tail = [_backward(x, axis, size - 1 - after, size - 1)] if after else []
        return views.concatenate([*head, x, *tail], axis)
    period = views.concatenate([x, _backward(x, axis, 1, size - 1)], axis) if size > 2 else x
    return _periodic(period, axis, -before, before + size + after)


def _periodic(period: Value, axis: int, start: int, count: int) -> Value:
    """`count` cells from `start` of an axis that repeats `period` without end."""
    start %= period.shape[axis]
    copies = ceil_div(start + count, period.shape[axis])
    return views.narrow(_repeated(period, axis, copies), axis, start, start + count)


def _shift_edged(x: Value, axis: int, distance: int) -> Value:
    size = x.shape[axis]
    if is_symbolic((size, distance)):
        start = larger(-size, smaller(-distance, size))
        return free_axes.read(x, axis, free_axes.edged(size, start, size))
    before, after = (min(max(n, 0), size - 1) for n in (distance, -distance))
    return _edged(views.narrow(x, axis, after, size - before), axis, before, after)


def _shift_mirrored(x: Value, axis: int, distance: int) -> Value:
    if is_symbolic((size := x.shape[axis], distance)):
        return free_axes.read(x, axis, free_axes.mirrored(size, -distance))
    period = views.concatenate([x, flip(x, axes=(axis,))], axis)
    return _periodic(period, axis, -distance, size)
