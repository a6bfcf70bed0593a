"""Matrix products by cuBLASLt, through ctypes: CuPy refuses to call cuBLAS during a capture."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from nnrt.backends.cuda import libraries
from nnrt.backends.cuda.calls import MOST_CELLS, Call, Engine, LibraryWork
from nnrt.backends.cuda.device import Action
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.compiler.memory import View
from nnrt.graph.sizes import hint_of

CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_STATUS_ALLOC_FAILED": 3,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUDA_R_32F": 0,
    "CUDA_R_16F": 2,
    "CUBLASLT_EPILOGUE_DEFAULT": 1,
    "CUBLASLT_EPILOGUE_RELU": 2,
    "CUBLASLT_EPILOGUE_BIAS": 4,
    "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": 2,
}
# By the kind of descriptor: its attributes' prefix in cublasLt.h, and their numbers and types.
ATTRIBUTES: dict[str, tuple[str, dict[str, tuple[int, Any]]]] = {
    "MatmulDesc": (
        "CUBLASLT_MATMUL_DESC",
        {
            "transa": (3, c_int),
            "transb": (4, c_int),
            "epilogue": (7, c_uint32),
            "bias_pointer": (8, c_void_p),
        },
    ),
    "MatrixLayout": (
        "CUBLASLT_MATRIX_LAYOUT",
        {"batch_count": (5, c_int), "strided_batch_offset": (6, c_int64)},
    ),
    "MatmulPreference": (
        "CUBLASLT_MATMUL_PREF",
        {
            "max_workspace_bytes": (1, c_uint64),
            "reduction_scheme_mask": (3, c_uint32),
            **{f"min_alignment_{x}_bytes": (n, c_uint32) for n, x in enumerate("abcd", 5)},
        },
    ),
}
SIGNATURES: dict[str, Sequence[type]] = {
    "cublasLtGetCudartVersion": (),
    "cublasLtCreate": (c_void_p,),
    "cublasLtMatmulDescCreate": (c_void_p, c_int, c_int),
    "cublasLtMatrixLayoutCreate": (c_void_p, c_int, c_uint64, c_uint64, c_int64),
    "cublasLtMatmulPreferenceCreate": (c_void_p,),
    **{f"cublasLt{kind}SetAttribute": (c_void_p, c_int, c_void_p, c_size_t) for kind in ATTRIBUTES},
    **{f"cublasLt{kind}Destroy": (c_void_p,) for kind in ATTRIBUTES},
    "cublasLtMatmulAlgoGetHeuristic": (*[c_void_p] * 7, c_int, c_void_p, c_void_p),
    "cublasLtMatmul": (*[c_void_p] * 14, c_size_t, c_void_p),
}
_MOST_WORKSPACE = 32 * 2**20
_MOST_ALGORITHMS = 8
_ONE, _ZERO = c_float(1), c_float(0)


class HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", c_float),
        ("reserved", c_int * 4),
    )


@dataclass(frozen=True)
class Gemm(LibraryWork):
    """`y = a @ b`, on views of (batch, rows, columns)."""

    def takes(self, views: Sequence[View]) -> bool:
        layouts = [matrix_layout(x.shape, x.strides) for x in views[: 3 + self.epilogue.residual]]
        counts = all(0 < size <= MOST_CELLS for view in views for size in view.shape)
        return counts and all(layouts) and not any(x and x.transposed for x in layouts[2:])


class MatrixLayout(NamedTuple):
    transposed: bool  # columns are contiguous, not rows
    leading: int
    between: int  # the matrices of a batch


def matrix_layout(shape: Shape, strides: Shape) -> MatrixLayout | None:
    """How cuBLAS can read a (batch, rows, columns) view where it is, if it can.

    With free sizes this is only likely, so each call must ask again.
    """
    between = strides[0] if shape[0] != 1 else 0
    for transposed, (outer, inner) in ((False, (1, 2)), (True, (2, 1))):
        leading = strides[outer] if shape[outer] != 1 else shape[inner]
        contiguous = shape[inner] == 1 or strides[inner] == 1
        if (
            contiguous
            and hint_of(shape[inner]) <= hint_of(leading) < 2**31
            and hint_of(between) >= 0
        ):
            return MatrixLayout(transposed, leading, between)
    return None


class _Descriptor(c_void_p):
    """It is destroyed with its last reference."""


class Cublas:
    def __init__(self) -> None:
        self._functions = libraries.bind("cublasLt", SIGNATURES)
        self._handle = c_void_p()
        self._call("cublasLtCreate", byref(self._handle))

    def engines(self, call: Call) -> Iterator[Engine]:
        """The most promising first. cuBLAS is column-major, so it computes `b.T @ a.T`."""
        work, (a, b, y, *rest) = call.work, call.views
        assert isinstance(work, Gemm)
        epilogue, single = work.epilogue, y.buffer.dtype.itemsize == 4
        (right, transb), (left, transa), (result, _) = map(self._layout, (a, b, y))
        layouts = left, right, self._layout(rest[0])[0] if epilogue.residual else result, result
        compute = "CUBLAS_COMPUTE_32F" + "_FAST_TF32" * (work.tensor_cores and single)
        steps = [CONSTANTS[f"CUBLASLT_EPILOGUE_{x}"] for x in ("BIAS", "RELU")]
        code = steps[0] * epilogue.bias | steps[1] * epilogue.relu
        operation = partial(
            self._describe,
            *("MatmulDesc", CONSTANTS[compute], CONSTANTS["CUDA_R_32F"]),
            transa=transa,
            transb=transb,
            epilogue=code or CONSTANTS["CUBLASLT_EPILOGUE_DEFAULT"],
        )
        wishes = {f"min_alignment_{x}_bytes": call.alignment for x in "abcd"}
        if not single:  # parts of a sum must not be rounded to float16
            wishes["reduction_scheme_mask"] = CONSTANTS["CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"]
        preference = self._describe(
            "MatmulPreference", max_workspace_bytes=_MOST_WORKSPACE, **wishes
        )
        found, count = (HeuristicResult * _MOST_ALGORITHMS)(), c_int()
        self._call(
            "cublasLtMatmulAlgoGetHeuristic",
            *(self._handle, operation(), *layouts, preference, len(found), found, byref(count)),
        )

        def bind(way: HeuristicResult, addresses: Sequence[int], space: int, stream: int) -> Action:
            a, b, y, *rest = addresses
            c, beta = (rest[0], _ONE) if epilogue.residual else (y, _ZERO)
            return partial(
                self._call,
                "cublasLtMatmul",
                *(self._handle, operation(bias_pointer=rest[-1] if epilogue.bias else 0)),
                *(byref(_ONE), b, layouts[0], a, layouts[1], byref(beta), c, layouts[2]),
                *(y, layouts[3], way.algo, space, way.workspaceSize, stream),
            )

        for number, way in enumerate(found[: count.value]):
            if not way.state:
                name, identity = f"algorithm {number}", (compute, bytes(way.algo))
                yield Engine(name, way.workspaceSize, partial(bind, way), identity)

    def _layout(self, view: View) -> tuple[_Descriptor, int]:
        """The transpose of `view` as a column-major matrix, and the operation that gives it."""
        layout, (batch, rows, columns) = matrix_layout(view.shape, view.strides), view.shape
        assert layout is not None
        descriptor = self._describe(
            "MatrixLayout",
            CONSTANTS["CUDA_R_32F" if view.buffer.dtype.itemsize == 4 else "CUDA_R_16F"],
            *((rows, columns) if layout.transposed else (columns, rows)),
            layout.leading,
            batch_count=batch,
            strided_batch_offset=layout.between,
        )
        return descriptor, CONSTANTS["CUBLAS_OP_T" if layout.transposed else "CUBLAS_OP_N"]

    def _describe(self, kind: str, *arguments: int, **attributes: int) -> _Descriptor:
        descriptor, destroy = _Descriptor(), self._functions[f"cublasLt{kind}Destroy"]
        self._call(f"cublasLt{kind}Create", byref(descriptor), *arguments)
        weakref.finalize(descriptor, destroy, descriptor.value).atexit = False
        for name, value in attributes.items():
            number, c_type = ATTRIBUTES[kind][1][name]
            content = byref(c_type(value)), ctypes.sizeof(c_type)
            self._call(f"cublasLt{kind}SetAttribute", descriptor, number, *content)
        return descriptor

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            full = status == CONSTANTS["CUBLAS_STATUS_ALLOC_FAILED"]
            cure = ": the GPU is out of memory; end other programs on it" if full else ""
            raise NnrtError(f"{name} failed with status {status}{cure}")
