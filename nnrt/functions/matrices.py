"""Diagonals, triangles, determinants, inverses and factors."""

from nnrt.base.errors import require
from nnrt.functions.registry import function
from nnrt.graph.core import Value
from nnrt.graph.elementwise import cast, equal, where
from nnrt.graph.gathering import indexable
from nnrt.graph.indices import positions
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse, transposed
from nnrt.graph.sizes import agree, larger, smaller
from nnrt.graph.spans import span
from nnrt.graph.views import Place, broadcast, crop, move_axis, reshape, whole


@function("MatrixDiag")
def matrix_diag(x: Value) -> Value:
    """Square matrices that have the last axis of `x` on their diagonals."""
    require(x.ndim >= 1, "expected an input with at least one axis, found a single number")
    outer, size = x.shape[:-1], x.shape[-1]
    cells = Place((*outer, size * size), ((*whole(outer), _diagonal_cells(size)),))(x)
    return reshape(cells, (*outer, size, size))


@function("MatrixDiagPart")
def matrix_diag_part(x: Value) -> Value:
    """The diagonals of the square matrices on the last two axes."""
    require(
        x.ndim >= 2 and agree(*x.shape[-2:]),
        f"expected square matrices on the last two axes, found shape {x.shape}",
    )
    return diagonal(x, x.ndim - 2, x.ndim - 1)


@function("Trilu", any_type=True)
def trilu(x: Value, *, k: int = 0, upper: bool = True) -> Value:
    """Keep the upper or lower triangle of the last two axes, as far as diagonal `k`."""
    require(x.ndim >= 2, f"expected matrices on the last two axes, found shape {x.shape}")
    offset, k = _offsets(x, k)
    return where(offset >= k if upper else offset <= k, x, 0)


@function("EyeLike")
def eye_like(x: Value, *, k: int = 0) -> Value:
    """A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere."""
    require(x.ndim == 2, f"expected a matrix, found shape {x.shape}")
    return broadcast(cast(equal(*_offsets(x, k)), x.dtype), x.shape)


@function("BatchDet")
def batch_det(x: Value) -> Value:
    """The determinant of each matrix."""
    return Determinant(logarithm=False)(_square_matrices(x))


@function("BatchLogdet")
def batch_logdet(x: Value) -> Value:
    """The logarithm of the magnitude of each matrix's determinant."""
    return Determinant(logarithm=True)(_square_matrices(x))


@function("BatchInv")
def batch_inv(x: Value) -> Value:
    """The inverse of each matrix, or NaN for a singular one."""
    return Inverse()(_square_matrices(x))


@function("BatchCholesky")
def batch_cholesky(x: Value, *, upper: bool = False) -> Value:
    """The Cholesky factor of each matrix, or NaN for one that is not positive definite."""
    lower = Cholesky()(_square_matrices(x))
    return transposed(lower) if upper else lower


def diagonal(x: Value, first: int, second: int) -> Value:
    """Replace two axes of one size, `first` before `second`, by their diagonal as the last axis."""
    x = move_axis(move_axis(x, second, -1), first, -1)
    outer, size = x.shape[:-2], x.shape[-1]
    return crop(reshape(x, (*outer, size * size)), (*whole(outer), _diagonal_cells(size)))


def _diagonal_cells(size: int) -> range:
    return span(0, size, size + 1)


def _offsets(x: Value, k: int) -> tuple[Value, int]:
    """The diagonal that each cell is on, and `k` brought into the range of an index."""
    rows, columns = x.shape[-2:]
    offsets = positions(x.shape, [x.ndim - 1]) - positions(x.shape, [x.ndim - 2])
    return offsets, smaller(larger(k, -indexable(rows)), indexable(columns))


def _square_matrices(x: Value) -> Value:
    require(
        x.ndim == 3 and agree(*x.shape[1:]),
        f"expected square matrices, of shape (batch, n, n); found {x.shape}",
    )
    return x
