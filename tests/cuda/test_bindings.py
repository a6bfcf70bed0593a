"""nnrt's calls, against the installed CuPy and the headers of cuBLAS and cuDNN."""

import ast
import ctypes
import inspect
import operator
import re
import subprocess
import sys

import cupy
import fake_cupy
import headers
import pytest

from nnrt.backends.cuda import cublas, cudnn, device, libraries
from nnrt.backends.cuda.calls import Call, Epilogue
from nnrt.backends.cuda.cudnn import CudnnConvolution
from nnrt.backends.cuda.program import open_gpu
from nnrt.backends.cuda.templates import scratch
from nnrt.base.errors import NnrtError
from nnrt.graph.convolution import Convolve, InputGradient, WeightGradient
from nnrt.graph.windows import Slide

# The other tests run nnrt's calls on the stand-in, so it must take what CuPy takes.
CALLS = """Device Stream.__init__ Stream.synchronize Stream.begin_capture Stream.end_capture
Stream.wait_event Event.__init__ Event.record get_elapsed_time driver.ctxGetCurrent
driver.ctxSetCurrent runtime.setDevice runtime.runtimeGetVersion runtime.memsetAsync
Graph.launch Module.load Module.get_function MemoryPool MemoryPool.malloc MemoryPool.free_all_blocks
alloc_pinned_memory runtime.getDeviceCount nvrtc.getSupportedArchs
runtime.getDeviceProperties runtime.memGetInfo runtime.memcpyAsync nvrtc.getVersion
nvrtc.createProgram nvrtc.compileProgram nvrtc.getCUBIN nvrtc.getProgramLog nvrtc.destroyProgram"""


def documented_parameters(function):
    """A compiled function has its signature as the first line of its docstring."""
    listed = re.match(r"[\w.]+\((.*?)\)", function.__doc__)[1]
    return [part.split("=")[0].split(":")[0].split()[-1] for part in listed.split(",") if part]


@pytest.mark.parametrize("path", CALLS.split())
def test_the_stand_in_has_cupys_signatures(path):
    real, fake = map(operator.attrgetter(path), (cupy.cuda, fake_cupy))
    ours = list(inspect.signature(fake).parameters)
    if path.endswith("__init__"):  # it may have further parameters, which nnrt does not use
        assert list(inspect.signature(real).parameters)[: len(ours)] == ours
    else:
        assert documented_parameters(real) == ours


def test_every_name_that_nnrt_takes_from_cupy_exists():
    owners = {
        "cuda": cupy.cuda,
        "self._cuda": cupy.cuda,
        "runtime": cupy.cuda.runtime,
        "nvrtc": cupy.cuda.nvrtc,
        "module": cupy.cuda.Module,
        "self._stream": cupy.cuda.Stream,
        "self._pool": cupy.cuda.MemoryPool,
        "self._device": cupy.cuda.Device,
    }
    nodes = ast.walk(ast.parse(inspect.getsource(device)))
    paths = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    found = [
        operator.attrgetter(path.removeprefix(f"{name}."))(owner)
        for path in paths
        for name, owner in owners.items()
        if re.fullmatch(rf"{name}\.[\w.]+", path) and path != "self._stream.ptr"
    ]
    assert len(found) > 25
    assert cupy.cuda.Stream.null.ptr == 0
    assert cupy.cuda.runtime.memcpyHostToDevice == fake_cupy.HOST_TO_DEVICE
    assert cupy.cuda.runtime.memcpyDeviceToHost == fake_cupy.DEVICE_TO_HOST
    assert cupy.cuda.runtime.memcpyDeviceToDevice == fake_cupy.DEVICE_TO_DEVICE


def test_cupy_takes_the_arguments_of_a_launch():
    """An empty `Function` gets as far as CUDA, which refuses it. Wrong arguments do not."""
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    with pytest.raises(RuntimeError):
        function((1,), (32,), (2**40,), stream=cupy.cuda.Stream.null)
    with pytest.raises(TypeError):
        function((1,), (32,), ("address",), stream=cupy.cuda.Stream.null)


_CUBLAS_POINTERS = ("Desc_t", "Layout_t", "Preference_t")


def c_type(declared):
    if declared.endswith(("*", "Handle_t", "Stream_t", "Descriptor_t", *_CUBLAS_POINTERS)):
        return ctypes.c_void_p
    plain = {"size_t": ctypes.c_size_t, "int64_t": ctypes.c_int64, "int": ctypes.c_int}
    plain["uint64_t"] = ctypes.c_uint64
    if re.fullmatch(r"(cuda|cublas|cudnn)\w+", declared):  # an enum
        return ctypes.c_int
    return (plain | {"long long int": ctypes.c_longlong})[declared]


@pytest.mark.parametrize(("name", "module"), [("cublasLt", cublas), ("cudnn", cudnn)])
def test_prototypes(name, module):
    assert libraries.bind(name, module.SIGNATURES).keys() == module.SIGNATURES.keys()
    for function, types in module.SIGNATURES.items():
        assert [
            c_type(kind) for kind, _ in headers.parameters(name.removesuffix("Lt"), function)
        ] == [*types]


def test_constants():
    ours = cublas.CONSTANTS | {
        f"{prefix}_{name.upper()}": number
        for prefix, attributes in cublas.ATTRIBUTES.values()
        for name, (number, _) in attributes.items()
    }
    assert ours.items() <= headers.constants("cublas").items()
    ours = {f"CUDNN_{name}": number for name, number in cudnn.CONSTANTS.items()}
    ours |= {f"CUDNN_BACKEND_{name}_DESCRIPTOR": n for name, n in cudnn.DESCRIPTORS.items()}
    ours |= {f"CUDNN_TYPE_{name}": number for name, (number, _) in cudnn.TYPES.items()}
    ours |= {f"CUDNN_ATTR_{name}": number for name, (number, _) in cudnn.ATTRIBUTES.items()}
    assert ours.items() <= headers.constants("cudnn").items()


def test_the_fields_of_a_heuristic_result():
    (body,) = re.findall(r"\{([^{}]*)\} cublasLtMatmulHeuristicResult_t", headers.text("cublas"))
    ours = [name for name, _ in cublas.HeuristicResult._fields_]
    assert re.findall(r"(\w+)(?:\[4\])?;", body) == ours
    assert re.search(r"uint64_t data\[8\];\s*\} cublasLtMatmulAlgo_t", headers.text("cublas"))


@pytest.mark.parametrize("kind", [Convolve, InputGradient, WeightGradient])
def test_true_float32_leaves_out_the_tensor_core_engines(gpu, kind):
    image, weights = (32, 56, 56, 64), (64, 3, 3, 64)
    shapes = (image, image, weights) if kind is WeightGradient else (image, weights, image)
    op = kind((Slide(56, 3, 1, 1, 1, 56),) * 2, 1)
    views = [scratch(shape, "f4") for shape in shapes]
    calls = (Call("", CudnnConvolution(Epilogue(), on, op), views, [2]) for on in (False, True))
    exact, fast = (len(list(open_gpu(0).cudnn.engines(call))) for call in calls)
    assert 0 < exact < fast


def test_a_compiler_error_is_a_refusal_with_the_log():
    with pytest.raises(NnrtError, match="undeclared_name"):
        device.compile_cubin("__global__ void k() { undeclared_name; }", "90")


def test_the_real_cupy_without_a_device_gives_a_refusal():
    script = (
        "from nnrt.backends.cuda import libraries; libraries.has_driver = lambda: True\n"
        "from nnrt_cli.main import main; main(['devices'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    assert re.search(r"cudnn +unavailable +the (NVIDIA )?driver", done.stdout)
    assert "auto chooses cpu" in done.stdout
