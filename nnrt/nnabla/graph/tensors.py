"""What variables and arrays have in common: a shape, and NumPy's operators."""

import math
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.nnabla.errors import UsageError, lacks
from nnrt.nnabla.graph.indexing import alike, get_item, is_tensor, reshaped, transposed
from nnrt.nnabla.graph.linking import call
from nnrt.nnabla.graph.nodes import Storage
from nnrt.nnabla.graph.signatures import apply


class Tensor:
    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # so that `np.float32(2) * x` comes to `__rmul__`
    _storage: Storage

    @property
    def shape(self) -> Shape:
        return self._storage.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size_from_axis(self, axis: int = -1) -> int:
        """The number of cells from `axis` on, or of all if that is negative."""
        return math.prod(self.shape[max(0, axis) :])

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(lacks(f"{type(self).__name__}.{name}"))

    def __getitem__(self, key: Any) -> Self:
        return get_item(self, key)  # type: ignore[no-any-return]

    def __add__(self, other: Any) -> Any:
        return _pair("Add2", self, other) or _scalar("AddScalar", self, as_number(other))

    def __sub__(self, other: Any) -> Any:
        return _pair("Sub2", self, other) or _scalar("AddScalar", self, -as_number(other))

    def __mul__(self, other: Any) -> Any:
        return _pair("Mul2", self, other) or _scalar("MulScalar", self, as_number(other))

    def __truediv__(self, other: Any) -> Any:
        return _pair("Div2", self, other) or _scalar("MulScalar", self, 1 / as_number(other))

    def __pow__(self, other: Any) -> Any:
        return _pair("Pow2", self, other) or _scalar("PowScalar", self, as_number(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Any:
        return call("RSubScalar", [self], {"val": as_number(other)})

    def __rtruediv__(self, other: Any) -> Any:
        return call("RDivScalar", [self], {"val": as_number(other)})

    def __rpow__(self, other: Any) -> Any:
        return call("RPowScalar", [self], {"val": as_number(other)})

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Self:
        return self

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)


def _pair(kind: str, x: Tensor, other: Any) -> Any:
    return call(kind, [x, other], {"inplace": False}) if isinstance(other, Tensor) else None


def _scalar(kind: str, x: Tensor, number: float) -> Any:
    return call(kind, [x], {"val": number, "inplace": False})


def as_number(operand: Any) -> float:
    if isinstance(operand, np.ndarray):
        if operand.size != 1:
            raise TypeError(
                f"an operand is a number, a variable or an NdArray; found an array of shape "
                f"{operand.shape}, which `Variable.from_numpy_array` can make a variable of"
            )
        operand = operand.item()
    return float(operand)


def matmul(a: Any, b: Any) -> Any:
    if not (is_tensor(a) and is_tensor(b) and a.ndim and b.ndim):
        raise UsageError("@ takes variables or NdArrays that have at least one axis")
    a, b = alike(a, b)
    if b.ndim <= 2:
        return apply("Affine", a, b, base_axis=a.ndim - 1) if a.ndim > 1 < b.ndim else dot(a, b)
    rows = a if a.ndim > 1 else reshaped(a, (1, a.size))
    rank = max(rows.ndim, b.ndim)
    y = apply("BatchMatmul", *(reshaped(x, (1,) * (rank - x.ndim) + x.shape) for x in (rows, b)))
    return y if a.ndim > 1 else reshaped(y, (*y.shape[:-2], y.shape[-1]))


def dot(a: Any, b: Any) -> Any:
    """Sums over the last axis of `a`, and the one before the last of `b`."""
    axis = max(0, b.ndim - 2)
    right = transposed(b, [axis, *(n for n in range(b.ndim) if n != axis)])
    left = reshaped(a, (math.prod(a.shape[:-1]), a.shape[-1]))
    y = apply("Affine", left, reshaped(right, (right.shape[0], math.prod(right.shape[1:]))))
    return reshaped(y, a.shape[:-1] + right.shape[1:])
