"""Finding the driver, CuPy and NVIDIA's libraries, and saying what to do if one is missing."""

import ctypes
import importlib.util
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from nnrt.base.errors import NnrtError, require

INSTALL = (
    "in nnrt's source folder, run pip install '.[cuda13]' "
    "(or '.[cuda12]' for a driver older than 580)"
)
_TITLES = {"cublasLt": "cuBLAS", "cudnn": "cuDNN"}


def has_driver() -> bool:
    """Far cheaper than importing CuPy."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def cupy_cuda() -> Any:
    """The module `cupy.cuda`."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise NnrtError(f"CuPy {cause}; {INSTALL}") from error
    return cupy.cuda


def cupy_nccl() -> Any:
    """The module `cupy.cuda.nccl`. If NCCL is not installed, its `available` is false."""
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module("cupy.cuda.nccl")


def shared_library(name: str) -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise NnrtError(
            f"{_TITLES[name]} cannot be loaded ({cause}). It needs its own package and "
            f"cuda-pathfinder 1.7 or later; {INSTALL}"
        ) from error


def require_cupys_cuda(title: str, major: int) -> None:
    """Packages for CUDA 12 and 13 can be installed side by side, but do not work together."""
    ours = cupy_cuda().runtime.runtimeGetVersion() // 1000
    require(
        major == ours,
        f"{title} is built for CUDA {major} and CuPy for CUDA {ours}, and one process cannot use "
        f"both; uninstall the nvidia-* and cupy-* packages, and then, {INSTALL}",
    )


def bind(name: str, signatures: Mapping[str, Sequence[type]]) -> dict[str, Any]:
    """A library's functions. Without `argtypes`, ctypes would cut pointers to 32 bits."""
    library, functions = shared_library(name), {}
    for symbol, argument_types in signatures.items():
        try:
            functions[symbol] = getattr(library, symbol)
        except AttributeError as error:
            raise NnrtError(
                f"this {_TITLES[name]} is too old: it lacks {symbol}; {INSTALL}"
            ) from error
        functions[symbol].argtypes = argument_types
    require_cupys_cuda(_TITLES[name], functions[f"{name}GetCudartVersion"]() // 1000)
    return functions
