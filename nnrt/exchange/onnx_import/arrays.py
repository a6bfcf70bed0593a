"""ONNX's element types, and the values of its tensors."""

import math
import os
import stat
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from nnrt.base.arrays import Array, DType, working_type
from nnrt.base.errors import NnrtError, UnsupportedError, located, require
from nnrt.base.limits import check_memory

_TYPES = {
    "FLOAT": "f4",
    "FLOAT16": "f2",
    "DOUBLE": "f8",
    "BOOL": "?",
    **{f"INT{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
}
_NAMES = {code: name for name, code in TensorProto.DataType.items()}


def support(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"{what} is not supported")


def element_type(code: int) -> DType:
    name = _NAMES.get(code, f"number {code}")
    support(name in _TYPES, f"the type {name.lower()}")
    return np.dtype(_TYPES[name])


def type_code(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def read_array(tensor: TensorProto, model: Path | None) -> Array:
    """`model` is the file that `tensor` is from."""
    with located(f"tensor {tensor.name!r}"):
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        require(min(shape, default=0) >= 0, f"expected no negative size, found shape {shape}")
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                if model is None:
                    raise NnrtError("its data are in another file, so load the model by its path")
                array = _read_external(tensor, dtype, model)
            else:
                array = onnx.numpy_helper.to_array(tensor)
        except ValueError as error:
            raise NnrtError(f"its data are damaged, or do not fit shape {shape}") from error
        return np.asarray(array, working_type(dtype))


def read_sparse_array(sparse: onnx.SparseTensorProto, model: Path | None) -> Array:
    values, indices = read_array(sparse.values, model), read_array(sparse.indices, model)
    check_memory(math.prod(sparse.dims) * values.itemsize)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _read_external(tensor: TensorProto, dtype: DType, model: Path) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", ""))
    path = Path(os.path.realpath(model.parent / location))
    # A download cache links both files into one folder of its own.
    is_beside = path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent
    require(
        is_beside and not location.is_absolute() and ".." not in location.parts,
        f"external data must be in the model's own folder, found {str(location)!r}",
    )
    with located(f"external data {str(location)!r}"):
        require(stat.S_ISREG(path.stat().st_mode), "expected a plain file")
        offset, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
        size, length = count * dtype.itemsize, path.stat().st_size
        require(
            int(entries.get("length", size)) == size,
            f"expected a length of {size} bytes, found {entries.get('length')}",
        )
        require(
            0 <= offset <= length - size,
            f"expected {size} bytes from offset {offset}, found a file of {length}",
        )
        check_memory(size)
        values = np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)
    return values.reshape(tuple(tensor.dims))
