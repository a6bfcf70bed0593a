"""`NdArray`: a tensor with no graph, on which functions act at once."""

from __future__ import annotations

import math
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnrt.base.arrays import Array, DType, Shape
from nnrt.compiler.memory import row_major
from nnrt.graph.core import FLOAT32
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.scheduler import backlog
from nnrt.nnabla.errors import GraphError, UsageError, missing_names
from nnrt.nnabla.graph.indexing import stretched, with_item
from nnrt.nnabla.graph.nodes import Storage
from nnrt.nnabla.graph.signatures import apply, whole_numbers
from nnrt.nnabla.graph.tensors import Tensor


class NdArray(Tensor):
    """It starts as zeros."""

    __slots__ = ("_storage",)
    _node = None

    def __init__(self, *shape: Any) -> None:
        self._storage = Storage(checked_shape(shape[0] if len(shape) == 1 else shape))

    @classmethod
    def _of(cls, storage: Storage) -> NdArray:
        array = cls.__new__(cls)
        array._storage = storage
        return array

    @classmethod
    def from_numpy_array(cls, nparr: ArrayLike) -> Self:
        """A copy, of the same type."""
        array = cls((values := np.asarray(nparr)).shape)
        array.data = values
        return array

    def __repr__(self) -> str:
        return f"<NdArray({self.shape}) at {id(self):#x}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NdArray) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Buffer, Shape]:
        return self._storage.data, self.shape

    @property
    def strides(self) -> list[int]:
        return list(row_major(self.shape))

    @property
    def dtype(self) -> DType:
        if (dtype := self._storage.data.dtype) is None:
            raise GraphError("this array has no type yet, because nothing has been stored in it")
        return dtype

    @property
    def data(self) -> Array:
        """The cells themselves: what is written to this array takes effect."""
        return for_user(self._storage.data.on_loan(), self.shape)

    @data.setter
    def data(self, value: ArrayLike) -> None:
        write(self._storage.data, self.shape, value)

    def get_data(self, mode: str = "rw", dtype: DTypeLike | None = None) -> Array:
        """With "r", an array that cannot be written. With "w", one whose cells may be anything."""
        if mode not in ("r", "w", "rw"):
            raise UsageError(f"mode must be 'r', 'w' or 'rw', found {mode!r}")
        if mode != "r":
            return self.data if dtype is None else self.cast(dtype)
        values = np.array(self._storage.data.read(), dtype).reshape(self.shape)
        values.flags.writeable = False
        return values

    def cast(self, dtype: DTypeLike, ctx: object = None) -> Any:
        """Change its type. Without a context, the result is as for `data`."""
        buffer = self._storage.data
        if ctx is None:
            return buffer.on_loan(np.dtype(dtype)).reshape(self.shape)
        if buffer.dtype != np.dtype(dtype):
            buffer.on_loan(np.dtype(dtype))
        return None

    def zero(self) -> None:
        self._storage.data.zero()

    def fill(self, value: float) -> None:
        self._storage.data.fill(float(value))

    def clear(self) -> None:
        self._storage.data.fill(0)

    @property
    def zeroing(self) -> bool:
        """Whether nothing has touched it since `zero`. Solvers skip such gradients."""
        return self._storage.data.is_zeroing

    def copy_from(self, arr: NdArray, use_current_context: bool = True) -> Self:
        if not isinstance(arr, NdArray) or arr.size != self.size:
            raise UsageError(f"expected an NdArray of {self.size} cells to copy, found {arr!r}")
        dtype = arr._storage.data.dtype or FLOAT32
        self._storage.data.assign(arr._storage.term(dtype))
        backlog.end()
        return self

    def view(self, shape: Any) -> NdArray:
        """The same cells in another shape."""
        if math.prod(sizes := checked_shape(shape)) != self.size:
            raise GraphError(f"cannot view shape {self.shape} as {sizes}")
        return NdArray._of(Storage(sizes, self._storage.data))

    def narrow(self, dim: int, start: int, length: int) -> NdArray:
        """`length` rows of the same cells. Work on either array is then never put off."""
        if dim != 0 or not 0 <= start <= start + length <= (self.shape or (-1,))[0]:
            raise GraphError(
                f"expected rows on axis 0 of shape {self.shape}, "
                f"found {length} from {start} on axis {dim}"
            )
        rows = self.data[start : start + length]
        return NdArray._of(Storage(rows.shape, self._storage.data.part(rows)))

    def bool_fill(self, mask: Any, value: float) -> None:
        apply("BoolFill", self, stretched(mask, self.shape), value=value, outputs=[self])

    masked_fill = bool_fill

    def __setitem__(self, key: Any, value: Any) -> None:
        with_item(self, key, value, self)

    def __iadd__(self, other: Any) -> Self:
        return self.copy_from(self + other)

    def __isub__(self, other: Any) -> Self:
        return self.copy_from(self - other)

    def __imul__(self, other: Any) -> Self:
        return self.copy_from(self * other)

    def __itruediv__(self, other: Any) -> Self:
        return self.copy_from(self / other)

    def __ipow__(self, other: Any) -> Self:
        return self.copy_from(self**other)


class _OneCell(np.ndarray):
    """Programs take `int` and `float` of a lone cell with axes, which NumPy no longer allows."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else for_user(np.asarray(array), array.shape)


def for_user(cells: Array, shape: Shape) -> Array:
    return (
        cells.reshape(shape).view(_OneCell) if shape and cells.size == 1 else cells.reshape(shape)
    )


def checked_shape(sizes: Any) -> Shape:
    if min(shape := whole_numbers(sizes), default=0) < 0:
        raise UsageError(f"a size cannot be negative, found shape {shape}")
    return shape


def write(buffer: Buffer, shape: Shape, value: ArrayLike) -> None:
    """The buffer takes the type of an array, and float32 for a number."""
    values = np.asarray(value)
    if values.dtype.kind not in "fiub":
        raise TypeError(f"expected numbers to store, found {type(value).__name__}")
    # Checked first, so that a refusal loses nothing.
    cells = values if values.shape == shape else _fitted(values, shape)
    is_whole = values.dtype.kind in "iu" and abs(values) > 2**24 if np.isscalar(value) else True
    keeps_type = is_whole and not (buffer.is_state and values.dtype.kind == "f")
    dtype = values.dtype.newbyteorder("=") if keeps_type else FLOAT32
    buffer.on_loan(dtype, keeps_values=False).reshape(shape)[...] = cells


def _fitted(values: Array, shape: Shape) -> Array:
    spare = max(0, values.ndim - len(shape))
    is_padded = values.shape[:spare] == (1,) * spare
    return np.broadcast_to(values.reshape(values.shape[spare * is_padded :]), shape)


Storage.as_array = NdArray._of


__getattr__ = missing_names(__name__)
