"""Array types and allocation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nnrt.base.errors import NnrtError, require
from nnrt.base.limits import MAX_ELEMENTS, MAX_RANK, check_memory

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

CACHE_LINE = 64


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def aligned_zeros(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_memory(size)
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


def require_shape(shape: Shape, count: int, what: str) -> None:
    """That `count` values which a file gives for `what` make an array of `shape`."""
    require(
        min(shape, default=0) >= 0 and math.prod(shape) == count,
        f"{what} has shape {shape}, but {count} values",
    )
    require(
        len(shape) <= MAX_RANK and math.prod(filter(None, shape)) <= MAX_ELEMENTS,
        f"{what} has shape {shape}; the limits are {MAX_RANK} axes and {MAX_ELEMENTS:,} elements",
    )


def as_float32(data: ArrayLike) -> Array:
    """For a file's numbers, of which none may become infinite unnoticed."""
    try:
        with np.errstate(over="raise", invalid="ignore"):
            return np.asarray(data, np.float32, order="C")
    except FloatingPointError as error:
        raise NnrtError("it holds a number that is too large for float32") from error


def as_numbers(data: object, what: str) -> Array:
    """`data` as an array of real numbers, or a refusal that calls it `what`."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise NnrtError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in "fiub":
        raise NnrtError(f"{what} must hold real numbers, found type {array.dtype}")
    return array


def limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def working_type(dtype: DType) -> DType:
    """Half precision is computed in float32."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def as_type(array: Array, dtype: DType, what: str) -> Array:
    """Fractions are cut off, as from any index, but no integer may wrap around."""
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        low, high = limits(dtype)
        for number in (array.min().item(), array.max().item()):
            require(
                low <= number <= high,
                f"{what}: expected numbers that fit its type {dtype}, found {number}",
            )
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)
