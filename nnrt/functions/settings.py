"""Checks on the arguments that resampling, signal and random functions share."""

import math
from collections.abc import Collection, Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.functions.float_arguments import finite
from nnrt.graph.core import Value

# Tables along one axis are computed while the graph is built, and float32 counts only this far.
MAX_TABLE = 2**24


def require_mode(mode: str, known: Collection[str], name: str = "mode") -> None:
    require(mode in known, f"{name} must be one of {listing(known)}, found {mode!r}")


def require_finite(**arguments: float | Sequence[float]) -> None:
    for name, given in arguments.items():
        for number in given if isinstance(given, Sequence) else [given]:
            finite(number, name)


def require_positive(**arguments: float) -> None:
    for name, given in arguments.items():
        require(0 < given < math.inf, f"{name} must be positive and finite, found {given}")


def require_tables(sizes: Shape, name: str) -> None:
    require(
        all(1 <= size <= MAX_TABLE for size in sizes),
        f"{name} must be from 1 to {MAX_TABLE} on each axis, found {sizes}",
    )


def following_batch(shape: Shape, x: Value, declared: Sequence[Shape]) -> Shape:
    """`shape`, with the saved batch size replaced where the file's output keeps that of `x`."""
    if len(shape) == x.ndim > 1 and declared and declared[0][:1] == x.shape[:1]:
        return (x.shape[0], *shape[1:])
    return shape
