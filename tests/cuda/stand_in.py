"""Putting the stand-ins where nnrt looks for CuPy and NVIDIA's libraries."""

import ctypes
from types import SimpleNamespace
from unittest import mock

import fake_cupy
import host_kernels
from fake_libraries import Cublas, Cudnn, Library

from nnrt.backends.cuda import device, libraries
from nnrt.backends.cuda.products import LibraryConvolution, MatrixProduct
from nnrt.backends.kernels import leaf_steps

_real_library, _real_cupy = libraries.shared_library, libraries.cupy_cuda


def shared_library(name):
    if name == "cuBLAS":
        return Library(Cublas())
    real = _real_library(name)
    return Library(Cudnn(real), ctypes.CDLL(real._name))


def install(assign=setattr):
    assign(device, "cache", SimpleNamespace(fetch=lambda key: None, keep=lambda key, code: None))
    assign(libraries, "has_driver", lambda: True)
    assign(libraries, "cupy_cuda", lambda: fake_cupy)
    assign(libraries, "shared_library", shared_library)


def compile_for_real(sources, architecture):
    """By NVRTC, whether or not the stand-ins are installed."""

    def compile_some(texts):
        return device.compile_cubin("".join(texts), architecture)

    with mock.patch.object(libraries, "cupy_cuda", _real_cupy):
        cubins = host_kernels.in_batches(compile_some, [sources[name] for name in sorted(sources)])
    assert cubins and all(cubin.startswith(b"\x7fELF") for cubin in cubins)


def host_operations(plan):
    others = [step.node.op for step in leaf_steps(plan.steps) if step not in plan.calls]
    return [op for op in others if not isinstance(op, MatrixProduct | LibraryConvolution)]
