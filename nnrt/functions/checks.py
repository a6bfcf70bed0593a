"""Checks on arguments and shapes. Generated kernels check nothing, so these come first."""

import math
from collections.abc import Collection, Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.graph.core import Value
from nnrt.graph.sizes import agree, is_symbolic

# Tables along one axis are computed while the graph is built, and float32 counts only this far.
MAX_TABLE = 2**24


def axis_of(x: Value, axis: int, name: str = "axis") -> int:
    """Resolve an axis that may count from the end."""
    require(
        -x.ndim <= axis < x.ndim,
        f"{name} must be from {-x.ndim} to {x.ndim - 1} for shape {x.shape}, found {axis}",
    )
    return axis % x.ndim


def axes_of(x: Value, axes: Sequence[int], name: str = "axes") -> tuple[int, ...]:
    resolved = tuple(axis_of(x, axis, name) for axis in axes)
    require(len(set(resolved)) == len(resolved), f"{name} lists an axis twice: {tuple(axes)}")
    return resolved


def other_axes(x: Value, kept: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis not in kept)


def last_axes(x: Value, entries: Shape, channel_last: bool, name: str) -> range:
    """An axis for each of `entries`, at the end of `x` or just before its channels."""
    end = x.ndim - channel_last
    require(1 <= len(entries) <= end, f"{name} {entries} does not fit the axes of shape {x.shape}")
    return range(end - len(entries), end)


def expect_shape(x: Value, shape: Shape, name: str) -> Value:
    require(agree(x.shape, shape), f"expected {name} of shape {shape}, found {x.shape}")
    return x


def same_rank(x0: Value, x1: Value) -> Value:
    """`x1`, if it may broadcast with `x0`."""
    require(x0.ndim == x1.ndim, f"expected inputs of one rank, found {x0.shape} and {x1.shape}")
    return x1


def per_axis(values: Shape, count: int, name: str, least: int) -> Shape:
    require(
        len(values) == count and all(value >= least for value in values),
        f"{name} must be {count} numbers of at least {least}, found {values}",
    )
    return values


def following_batch(shape: Shape, x: Value, declared: Sequence[Shape]) -> Shape:
    """`shape`, with the saved batch size replaced where the file's output keeps that of `x`."""
    if len(shape) == x.ndim > 1 and declared and declared[0][:1] == x.shape[:1]:
        return (x.shape[0], *shape[1:])
    return shape


def require_tables(sizes: Shape, name: str) -> None:
    require(
        all(1 <= size <= MAX_TABLE for size in sizes),
        f"{name} must be from 1 to {MAX_TABLE} on each axis, found {sizes}",
    )


def require_divisor(divisor: int, count: int, name: str, noun: str = "channels") -> None:
    divides = divisor >= 1 and count % divisor == 0
    require(divides, f"{name} must divide the {count} {noun}, found {divisor}")


def require_mode(mode: str, known: Collection[str], name: str = "mode") -> None:
    require(mode in known, f"{name} must be one of {listing(known)}, found {mode!r}")


def finite(number: float, name: str, least: float = -math.inf) -> float:
    bound = f" of at least {least:g}" if math.isfinite(least) else ""
    require(
        math.isfinite(number) and number >= least,
        f"{name} must be a finite number{bound}, found {number:g}",
    )
    return number


def require_finite(**arguments: float | Sequence[float]) -> None:
    for name, given in arguments.items():
        for number in given if isinstance(given, Sequence) else [given]:
            finite(number, name)


def not_nan(number: float, name: str = "val") -> float:
    """For an operand, where infinity has a use: as a mask, a bound or a value to look for."""
    is_known = not (isinstance(number, Value) or is_symbolic(number))
    require(not (is_known and math.isnan(number)), f"{name} must be a number, found nan")
    return number


def require_positive(**arguments: float) -> None:
    for name, given in arguments.items():
        require(0 < given < math.inf, f"{name} must be positive and finite, found {given}")
