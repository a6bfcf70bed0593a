"""Matrix products by cuBLAS, through ctypes: CuPy refuses to call it during a capture."""

from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import partial
from typing import NamedTuple

from nnrt.backends.cuda import libraries
from nnrt.backends.cuda.device import Action, Device
from nnrt.backends.memory import View
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError

CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_STATUS_ALLOC_FAILED": 3,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    "CUDA_R_32F": 0,
    "CUDA_R_16F": 2,
}
_MATRIX = (c_void_p, c_int, c_int, c_longlong)  # address, type, leading dimension, batch stride
SIGNATURES: dict[str, Sequence[type]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),
    ),
}
_WORKSPACE = 32 * 2**20
_ONE, _ZERO = c_float(1), c_float(0)


class MatrixLayout(NamedTuple):
    transposed: bool  # columns are contiguous, not rows
    leading: int
    between: int  # the matrices of a batch


def matrix_layout(shape: Shape, strides: Shape) -> MatrixLayout | None:
    """How cuBLAS can read a (batch, rows, columns) view where it is, if it can."""
    between = strides[0] if shape[0] > 1 else 0
    for transposed, (outer, inner) in ((False, (1, 2)), (True, (2, 1))):
        leading = strides[outer] if shape[outer] > 1 else shape[inner]
        contiguous = shape[inner] == 1 or strides[inner] == 1
        if contiguous and shape[inner] <= leading < 2**31 and between >= 0:
            return MatrixLayout(transposed, leading, between)
    return None


class Cublas:
    def __init__(self, device: Device) -> None:
        self._functions = libraries.bind("cuBLAS", SIGNATURES)
        self._handle = handle = c_void_p()
        self._workspace = device.allocate(_WORKSPACE)
        self._call("cublasCreate_v2", byref(handle))
        self._call("cublasSetStream_v2", handle, device.stream_handle)  # resets the workspace
        self._call("cublasSetWorkspace_v2", handle, self._workspace.ptr, _WORKSPACE)
        wide_sums = CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        self._call("cublasSetMathMode", handle, wide_sums)

    def product(self, views: Sequence[View], addresses: Sequence[int], tf32: bool) -> Action:
        """`y = a @ b` for `views` (a, b, y). cuBLAS is column-major, so it computes `b.T @ a.T`."""
        batch, rows, columns = views[2].shape
        single = views[2].buffer.dtype.itemsize == 4
        kind = CONSTANTS["CUDA_R_32F" if single else "CUDA_R_16F"]
        compute = "CUBLAS_COMPUTE_32F_FAST_TF32" if tf32 and single else "CUBLAS_COMPUTE_32F"
        operations, matrices = [], []
        for view, address in zip(views, addresses, strict=True):
            layout = matrix_layout(view.shape, view.strides)
            assert layout is not None
            operations.append(CONSTANTS["CUBLAS_OP_T" if layout.transposed else "CUBLAS_OP_N"])
            matrices.append((address, kind, layout.leading, layout.between))
        a, b, y = matrices
        return partial(
            self._call,
            "cublasGemmStridedBatchedEx",
            *(self._handle, operations[1], operations[0], columns, rows, views[0].shape[2]),
            *(byref(_ONE), *b, *a, byref(_ZERO), *y),
            *(batch, CONSTANTS[compute], CONSTANTS["CUBLAS_GEMM_DEFAULT"]),
        )

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            full = status == CONSTANTS["CUBLAS_STATUS_ALLOC_FAILED"]
            cure = ": the GPU is out of memory; end other programs on it" if full else ""
            raise NnrtError(f"{name} failed with status {status}{cure}")
