"""Checks on arguments and shapes. Generated kernels check nothing, so these come first."""

from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.graph.core import Value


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


def expect_shape(x: Value, shape: Shape, name: str) -> Value:
    require(x.shape == shape, f"expected {name} of shape {shape}, found {x.shape}")
    return x


def per_axis(values: Shape, count: int, name: str, least: int) -> Shape:
    require(
        len(values) == count and min(values, default=least) >= least,
        f"{name} must be {count} numbers of at least {least}, found {values}",
    )
    return values
