"""Inverses and factors, which ONNX lacks, as elimination written out column by column.

Matrices are (count, n, n). The work is in float64, as it is in nnrt.
"""

import math

import numpy as np

from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import absolute, cast, equal, log, sqrt, where
from nnrt.graph.gathering import gather
from nnrt.graph.indices import positions
from nnrt.graph.linear_algebra import transposed
from nnrt.graph.reductions import first_position, reduce, total
from nnrt.graph.views import broadcast, concatenate, narrow, reshape

MAX_ORDER = 64  # each column costs about twenty nodes


def fits(matrices: Value) -> bool:
    return matrices.shape[-1] <= MAX_ORDER


def inverse(matrices: Value) -> Value:
    n = matrices.shape[-1]
    identity = broadcast(constant(np.eye(n), matrices.dtype), matrices.shape)
    reduced, rows, pivots = _gauss_jordan(concatenate([matrices, identity], 2))
    result = gather(narrow(reduced, 2, n, 2 * n), rows, 1)
    regular = reduce("min", absolute(pivots), [1]) > 0
    return cast(where(regular, result, math.nan), matrices.dtype)


def log_determinant(matrices: Value) -> Value:
    _, _, pivots = _gauss_jordan(matrices)
    return cast(reshape(total(log(absolute(pivots)), [1]), matrices.shape[:1]), matrices.dtype)


def _gauss_jordan(a: Value) -> tuple[Value, Value, Value]:
    """The reduced matrices, the row that was each column's pivot, and the pivots. No row moves."""
    a, n = cast(a, np.float64), a.shape[1]
    index = broadcast(positions(a.shape, [1]), (1, n, 1))
    used = index < 0
    rows, pivots = [], []
    for k in range(n):
        column = narrow(a, 2, k, k + 1)
        size = where(used, -1, absolute(column))
        best = first_position(equal(size, reduce("max", size, [1])), [1], n - 1)
        pivot, chosen = gather(column, best, 1), equal(index, best)
        row = gather(a, best, 1) / where(equal(pivot, 0), 1, pivot)
        a, used = where(chosen, row, a - column * row), used ^ chosen
        rows.append(best)
        pivots.append(pivot)
    return a, concatenate(rows, 1), concatenate(pivots, 1)


def cholesky(matrices: Value) -> Value:
    a, index = cast(matrices, np.float64), positions(matrices.shape, [1])
    columns, pivots = [], []
    for k in range(a.shape[1]):
        column = narrow(a, 2, k, k + 1)
        pivots.append(narrow(column, 1, k, k + 1))
        columns.append(where(index >= k, column / sqrt(pivots[-1]), 0))
        a = a - columns[-1] * transposed(columns[-1])
    definite = reduce("min", cast(concatenate(pivots, 1) > 0, a.dtype), [1]) > 0
    return cast(where(definite, concatenate(columns, 2), math.nan), matrices.dtype)
