"""Determinants, inverses and factors of a stack of square matrices, of shape (count, n, n).

A matrix that has no inverse or no factor gives NaN, as a number outside a function's domain does.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.contraction import contract
from nnrt.graph.core import Node, Primitive, Type, Value
from nnrt.graph.elementwise import equal, where
from nnrt.graph.indices import positions
from nnrt.graph.views import reshape, transpose


@dataclass(frozen=True)
class Determinant(Primitive):
    """With `logarithm`, the logarithm of the determinant's magnitude."""

    logarithm: bool

    def infer(self, x: Value) -> Type:
        return x.shape[:1], x.dtype

    def evaluate(self, x: Array) -> Array:
        wide = x.astype(np.float64)
        result = np.linalg.slogdet(wide).logabsdet if self.logarithm else np.linalg.det(wide)
        return np.asarray(result, x.dtype)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        scale = dy if self.logarithm else dy * node.output
        return reshape(scale, (dy.size, 1, 1)) * transposed(Inverse()(*node.inputs))


@dataclass(frozen=True)
class Inverse(Primitive):
    def evaluate(self, x: Array) -> Array:
        return _each_or_nan(np.linalg.inv, x)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        turned = transposed(node.output)
        return -_product(_product(turned, dy), turned)


@dataclass(frozen=True)
class Cholesky(Primitive):
    """The lower factor. It reads the lower triangle, and its gradient is symmetric."""

    def evaluate(self, x: Array) -> Array:
        return _each_or_nan(np.linalg.cholesky, x)

    def gradient(self, node: Node, dy: Value, index: int) -> Value:
        """From Murray, "Differentiation of the Cholesky decomposition" (2016)."""
        factor = node.output
        row, column = positions(dy.shape, [1]), positions(dy.shape, [2])
        inner = _product(transposed(factor), dy)
        inner = where(equal(row, column), 0.5 * inner, where(row > column, inner, 0))
        inverse = Inverse()(factor)
        lopsided = _product(_product(transposed(inverse), inner), inverse)
        return 0.5 * (lopsided + transposed(lopsided))


def transposed(matrices: Value) -> Value:
    return transpose(matrices, (0, 2, 1))


def _product(a: Value, b: Value) -> Value:
    return contract(a, (0, 1, 2), b, (0, 2, 3), (0, 1, 3))


def _each_or_nan(solve: Callable[[Array], Array], matrices: Array) -> Array:
    wide = matrices.astype(np.float64)
    with suppress(np.linalg.LinAlgError):
        return solve(wide).astype(matrices.dtype)
    result = np.full(matrices.shape, np.nan, matrices.dtype)
    for index, matrix in enumerate(wide):
        with suppress(np.linalg.LinAlgError):
            result[index] = solve(matrix)
    return result
