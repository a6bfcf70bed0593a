"""cuBLAS and cuDNN without a device.

Arguments arrive through ctypes, and take their meaning from NVIDIA's headers, not from nnrt's
tables. The real cuDNN checks every descriptor and makes every plan; only running one is emulated.
"""

# ruff: noqa: N802, N815 - the libraries' own names

import ctypes
import itertools
import json
from types import SimpleNamespace

import fake_cupy
import headers
import numpy as np

HANDLE = 2**41  # above 32 bits
H100 = {
    "deviceVer": 900, "driverVer": 13000, "deviceName": "H100", "cudaDeviceId": 0, "pciDeviceId": 0,
    "isTccDriver": 0, "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
    "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "supportCoopLaunch": 1,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120,
    "l2CacheSize": 52428800, "totalGlobalMem": 85000000000,
}  # fmt: skip


class Symbol:
    """A Python function whose arguments are converted by `argtypes`, as a C function's are."""

    def __init__(self, function):
        self._function, self.argtypes = function, None

    def __call__(self, *arguments):
        received = []
        for kind, argument in zip(self.argtypes, arguments, strict=True):
            kind.from_param(argument)
            is_pointer = kind is ctypes.c_void_p
            received.append((ctypes.cast(argument, kind) if is_pointer else kind(argument)).value)
        return self._function(*received) or 0


class Library:
    """`emulated` has the functions that need a device. The others are those of `real`."""

    def __init__(self, emulated, real=None):
        self._emulated, self._real = emulated, real

    def __getattr__(self, name):
        function = getattr(self._emulated, name, None)
        return Symbol(function) if function else getattr(self._real, name)


class _Handle:
    def create(self, place):
        ctypes.c_void_p.from_address(place).value = HANDLE

    def set_stream(self, handle, stream):
        assert handle == HANDLE
        self.stream, self.workspace = stream, None


class Cublas(_Handle):
    cublasCreate_v2, cublasSetStream_v2 = _Handle.create, _Handle.set_stream

    def cublasSetWorkspace_v2(self, handle, address, size):
        fake_cupy.require_device_memory(address, size)
        assert handle == HANDLE and address % 256 == 0
        self.workspace = address

    def cublasSetMathMode(self, handle, mode):
        assert handle == HANDLE

    def cublasGemmStridedBatchedEx(self, *arguments):
        names = [name for _, name in headers.parameters("cublas", "cublasGemmStridedBatchedEx")]
        p, known = SimpleNamespace(**dict(zip(names, arguments, strict=True))), constants("cublas")
        assert p.handle == HANDLE and self.workspace and p.Atype == p.Btype == p.Ctype
        assert [ctypes.c_float.from_address(x).value for x in (p.alpha, p.beta)] == [1, 0]
        dtype = {known.CUDA_R_32F: "f4", known.CUDA_R_16F: "f2"}[p.Atype]
        tf32 = {known.CUBLAS_COMPUTE_32F: False, known.CUBLAS_COMPUTE_32F_FAST_TF32: True}
        kind = "tf32" if tf32[p.computeType] else dtype
        assert kind != "tf32" or dtype == "f4"
        fake_cupy.counts[f"{kind} products"] += 1

        def matrix(address, operation, rows, columns, leading, between):
            if operation == known.CUBLAS_OP_T:
                stored = matrix(address, known.CUBLAS_OP_N, columns, rows, leading, between)
                return stored.swapaxes(1, 2)
            assert operation == known.CUBLAS_OP_N and leading >= rows
            shape = (p.batchCount, rows, columns)
            return fake_cupy.device_array(address, shape, (between, 1, leading), dtype)

        def work():
            a = matrix(p.A, p.transa, p.m, p.k, p.lda, p.strideA)
            b = matrix(p.B, p.transb, p.k, p.n, p.ldb, p.strideB)
            c = matrix(p.C, known.CUBLAS_OP_N, p.m, p.n, p.ldc, p.strideC)
            assert not (np.may_share_memory(c, a) or np.may_share_memory(c, b))
            with np.errstate(all="ignore"):
                c[...] = a.astype("f4") @ b.astype("f4")

        fake_cupy.enqueue(self.stream, work)


def constants(library):
    return SimpleNamespace(**headers.constants(library))


class Cudnn(_Handle):
    cudnnCreate, cudnnSetStream = _Handle.create, _Handle.set_stream

    def __init__(self, real):
        self._real, self._known, self._described = real, constants("cudnn"), {}
        self._names = {n: k for k, n in vars(self._known).items() if k.startswith("CUDNN_ATTR_")}
        self._properties = properties = ctypes.c_void_p()
        kind, text = self._known.CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, json.dumps(H100).encode()
        assert not real.cudnnBackendCreateDescriptor(kind, ctypes.byref(properties))
        attribute = self._known.CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION
        assert not self._set(
            properties.value, attribute, self._known.CUDNN_TYPE_CHAR, len(text) + 1, text
        )
        assert not real.cudnnBackendFinalize(properties)

    def _set(self, descriptor, attribute, kind, count, elements):
        return self._real.cudnnBackendSetAttribute(
            ctypes.c_void_p(descriptor), attribute, kind, ctypes.c_int64(count), elements
        )

    def cudnnBackendDestroyDescriptor(self, descriptor):
        self._described.pop(descriptor, None)
        return self._real.cudnnBackendDestroyDescriptor(ctypes.c_void_p(descriptor))

    def cudnnBackendSetAttribute(self, descriptor, attribute, kind, count, address):
        known, name = self._known, self._names[attribute].removeprefix("CUDNN_ATTR_")
        wide = ("HANDLE", "INT64", "VOID_PTR", "BACKEND_DESCRIPTOR")
        element = ctypes.c_float if kind == known.CUDNN_TYPE_FLOAT else ctypes.c_int
        if kind in [getattr(known, f"CUDNN_TYPE_{each}") for each in wide]:
            element = ctypes.c_int64
        values = list((element * count).from_address(address))
        self._described.setdefault(descriptor, {})[name] = values
        if name in ("EXECUTION_PLAN_HANDLE", "ENGINEHEUR_MODE"):  # a description for the device
            owner = getattr(known, f"CUDNN_ATTR_{name.rsplit('_', 1)[0]}_DEVICEPROP")
            part = known.CUDNN_TYPE_BACKEND_DESCRIPTOR
            assert not self._set(descriptor, owner, part, 1, ctypes.byref(self._properties))
        if name.endswith("_HANDLE"):
            assert values == [HANDLE] and kind == known.CUDNN_TYPE_HANDLE
            return 0
        return self._set(descriptor, attribute, kind, count, ctypes.c_void_p(address))

    def cudnnBackendGetAttribute(self, descriptor, attribute, kind, count, found, address):
        if attribute == self._known.CUDNN_ATTR_ENGINEHEUR_RESULTS:
            for configuration in (ctypes.c_int64 * count).from_address(address):
                self._described[configuration] = {"SOURCE": [descriptor]}
        pointer = ctypes.c_void_p
        return self._real.cudnnBackendGetAttribute(
            pointer(descriptor),
            attribute,
            kind,
            ctypes.c_int64(count),
            *map(pointer, (found, address)),
        )

    def _operation(self, plan):
        """Every descriptor on the way must still be alive."""
        links = "EXECUTION_PLAN_ENGINE_CONFIG SOURCE ENGINEHEUR_OPERATION_GRAPH OPERATIONGRAPH_OPS"
        for link in links.split():
            (plan,) = self._described[plan][link]
        return {name.rsplit("_", 1)[1]: x for name, (x,) in self._described[plan].items()}

    def cudnnBackendExecute(self, handle, plan, pack):
        known, described, operation = self._known, self._described, self._operation(plan)
        assert handle == HANDLE and (operation.pop("ALPHA"), operation.pop("BETA")) == (1, 0)
        settings, given = described[operation.pop("DESC")], described[pack]
        assert settings["CONVOLUTION_CONV_MODE"] == [known.CUDNN_CROSS_CORRELATION]
        ids, pointers = given["VARIANT_PACK_UNIQUE_IDS"], given["VARIANT_PACK_DATA_POINTERS"]
        size, count = ctypes.c_int64(), ctypes.c_int64()
        attribute = known.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
        places = map(ctypes.addressof, (count, size))
        self.cudnnBackendGetAttribute(plan, attribute, known.CUDNN_TYPE_INT64, 1, *places)
        fake_cupy.counts["convolutions"] += 1

        def array(tensor):
            address = pointers[ids.index(*tensor["TENSOR_UNIQUE_ID"])]
            assert address % tensor["TENSOR_BYTE_ALIGNMENT"][0] == 0
            types = {known.CUDNN_DATA_FLOAT: "f4", known.CUDNN_DATA_HALF: "f2"}
            layout = tensor["TENSOR_DIMENSIONS"], tensor["TENSOR_STRIDES"]
            return fake_cupy.device_array(address, *layout, types[tensor["TENSOR_DATA_TYPE"][0]])

        def work():
            fake_cupy.require_device_memory(*given["VARIANT_PACK_WORKSPACE"], size.value)
            with np.errstate(all="ignore"):
                _convolve({role: array(described[x]) for role, x in operation.items()}, settings)

        fake_cupy.enqueue(self.stream, work)


def _convolve(tensors, settings):
    """Tensors are (N, C, spatial...), and filters (K, C per group, kernel...)."""
    output = "DX" if "DX" in tensors else "DW" if "DW" in tensors else "Y"
    arrays = {role[-1]: x.astype("f8") for role, x in tensors.items()}
    arrays[output[-1]][...] = 0
    x, w, y = (arrays[role] for role in "XWY")
    before, after, strides, dilations = (
        settings[f"CONVOLUTION_{name}"]
        for name in ("PRE_PADDINGS", "POST_PADDINGS", "FILTER_STRIDES", "DILATIONS")
    )
    inside = [slice(start, start + size) for start, size in zip(before, x.shape[2:], strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    inputs, outputs = w.shape[1], len(w) * w.shape[1] // x.shape[1]
    for group, *tap in itertools.product(range(len(w) // outputs), *map(range, w.shape[2:])):
        cells = [
            slice(k * d, k * d + (n - 1) * s + 1, s)
            for k, d, n, s in zip(tap, dilations, y.shape[2:], strides, strict=True)
        ]
        maps = slice(group * outputs, (group + 1) * outputs)
        xs, ws, ys = (
            x[:, group * inputs : (group + 1) * inputs, *cells],
            w[maps, :, *tap],
            y[:, maps],
        )
        if output == "Y":
            ys += np.einsum("nc...,kc->nk...", xs, ws)
        elif output == "DX":
            xs += np.einsum("nk...,kc->nc...", ys, ws)
        else:
            ws += np.tensordot(ys, xs, [[0, *range(2, x.ndim)]] * 2)
    tensors[output][...] = {"Y": y, "DX": x[:, :, *inside], "DW": w}[output]
