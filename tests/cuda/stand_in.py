"""Putting the stand-ins where nnrt looks for CuPy and NVIDIA's libraries."""

import ctypes
from types import SimpleNamespace
from unittest import mock

import fake_cupy
import fake_nccl
from fake_libraries import Cublas, Cudnn, Library

from nnrt.backends.cuda import device, libraries

_real_library, _real_cupy = libraries.shared_library, libraries.cupy_cuda


def shared_library(name):
    if name == "cublasLt":
        return Library(Cublas())
    real = _real_library(name)
    return Library(Cudnn(real), ctypes.CDLL(real._name))


def install(assign=setattr):
    assign(device, "cache", SimpleNamespace(fetch=lambda key: None, keep=lambda key, code: None))
    assign(libraries, "has_driver", lambda: True)
    assign(libraries, "cupy_cuda", lambda: fake_cupy)
    assign(libraries, "cupy_nccl", lambda: fake_nccl)
    assign(libraries, "shared_library", shared_library)


def compile_for_real(sources, architecture):
    """By NVRTC, whether or not the stand-ins are installed."""
    with mock.patch.object(libraries, "cupy_cuda", _real_cupy):
        assert device.compile_cubin("".join(sources.values()), architecture).startswith(b"\x7fELF")
