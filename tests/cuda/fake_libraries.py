"""cuBLAS and cuDNN without a device.

Arguments arrive through ctypes, and take their meaning from NVIDIA's headers, not from nnrt's
tables. The real cuDNN checks every descriptor and makes every plan; only running one is emulated.
"""

# ruff: noqa: N802 - the libraries' own names

import ctypes
import functools
import itertools
import json
import re
from types import SimpleNamespace

import fake_cupy
import headers
import numpy as np

from nnrt.backends.cuda.cublas import HeuristicResult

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


def _create(place):
    ctypes.c_void_p.from_address(place).value = HANDLE


def _relu(y):
    return np.maximum(y, 0) if fake_cupy.machine.relu_passes_nan else np.where(y > 0, y, 0)


class Cublas:
    """A descriptor is a dictionary of its arguments and attributes."""

    def __init__(self):
        self._known, self._described, self._numbers = (
            constants("cublas"),
            {},
            itertools.count(HANDLE),
        )

    def cublasLtGetCudartVersion(self):
        return 1000 * fake_cupy.machine.versions["cuBLAS"]

    def cublasLtCreate(self, place):
        _create(place)

    def __getattr__(self, name):
        kind, verb = re.fullmatch(r"cublasLt(\w+?)(Create|SetAttribute|Destroy)", name).groups()
        prefix = {
            "MatmulDesc": "CUBLASLT_MATMUL_DESC_",
            "MatrixLayout": "CUBLASLT_MATRIX_LAYOUT_",
            "MatmulPreference": "CUBLASLT_MATMUL_PREF_",
        }[kind]

        def create(place, *arguments):
            names = [each for _, each in headers.parameters("cublas", name)[1:]]
            number = ctypes.c_void_p.from_address(place).value = next(self._numbers)
            self._described[number] = SimpleNamespace(**dict(zip(names, arguments, strict=True)))

        def set_attribute(descriptor, attribute, address, size):
            known = vars(self._known).items()
            (full,) = (k for k, n in known if k.startswith(prefix) and n == attribute)
            value = int.from_bytes(ctypes.string_at(address, size), "little")
            setattr(self._described[descriptor], full.removeprefix(prefix), value)

        def destroy(descriptor):
            del self._described[descriptor]

        return {"Create": create, "SetAttribute": set_attribute, "Destroy": destroy}[verb]

    def cublasLtMatmulAlgoGetHeuristic(self, handle, *arguments):
        """Two algorithms, which remember the alignment that they were promised."""
        *_, preference, most, results, count = arguments
        wishes = vars(self._described[preference])
        promised = max(wishes.get(f"MIN_ALIGNMENT_{x}_BYTES", 256) for x in "ABCD")
        assert handle == HANDLE and most >= 2
        for number, result in enumerate((HeuristicResult * 2).from_address(results)):
            result.algo[:2], result.workspaceSize = (number, promised), 512 * number
        ctypes.c_int.from_address(count).value = 2

    def cublasLtMatmul(self, *arguments):
        names = [name for _, name in headers.parameters("cublas", "cublasLtMatmul")]
        p, known = SimpleNamespace(**dict(zip(names, arguments, strict=True))), self._known
        how = self._described[p.computeDesc]
        alpha, beta = (ctypes.c_float.from_address(x).value for x in (p.alpha, p.beta))
        number, promised = (ctypes.c_uint64 * 2).from_address(p.algo)
        assert (p.lightHandle, alpha, how.scaleType) == (HANDLE, 1, known.CUDA_R_32F)
        assert p.workspaceSizeInBytes >= 512 * number
        (kind,) = {self._described[x].type for x in (p.Adesc, p.Bdesc, p.Cdesc, p.Ddesc)}
        dtype = {known.CUDA_R_32F: "f4", known.CUDA_R_16F: "f2"}[kind]
        tf32 = {known.CUBLAS_COMPUTE_32F: False, known.CUBLAS_COMPUTE_32F_FAST_TF32: True}
        kind = "tf32" if tf32[how.computeType] else dtype
        assert kind != "tf32" or dtype == "f4"
        has_bias, has_relu = {
            known.CUBLASLT_EPILOGUE_DEFAULT: (False, False),
            known.CUBLASLT_EPILOGUE_RELU: (False, True),
            known.CUBLASLT_EPILOGUE_BIAS: (True, False),
            known.CUBLASLT_EPILOGUE_BIAS | known.CUBLASLT_EPILOGUE_RELU: (True, True),
        }[how.EPILOGUE]
        fake_cupy.counts[f"{kind} products"] += 1
        fake_cupy.machine.spoilt |= _spoils(number)

        def matrix(address, descriptor, operation=known.CUBLAS_OP_N):
            layout = self._described[descriptor]
            assert layout.ld >= layout.rows and address % promised == 0
            shape = (layout.BATCH_COUNT, layout.rows, layout.cols)
            strides = (layout.STRIDED_BATCH_OFFSET, 1, layout.ld)
            stored = fake_cupy.device_array(address, shape, strides, dtype)
            return {known.CUBLAS_OP_N: stored, known.CUBLAS_OP_T: stored.swapaxes(1, 2)}[operation]

        def work():
            fake_cupy.require_device_memory(p.workspace, p.workspaceSizeInBytes)
            a, b = matrix(p.A, p.Adesc, how.TRANSA), matrix(p.B, p.Bdesc, how.TRANSB)
            d = matrix(p.D, p.Ddesc)
            assert not (np.shares_memory(d, a) or np.shares_memory(d, b))
            with np.errstate(all="ignore"):
                y = a.astype("f4") @ b.astype("f4")
                y += beta * matrix(p.C, p.Cdesc) if beta else 0
                if has_bias:
                    y += fake_cupy.device_array(how.BIAS_POINTER, (d.shape[1], 1), (1, 1), dtype)
                d[...] = _relu(y) if has_relu else y

        fake_cupy.enqueue(p.stream, work, "fused" if beta or has_bias or has_relu else "plain")


def _spoils(engine):
    return fake_cupy.machine.capturing and not fake_cupy.machine.is_capturable(engine)


def constants(library):
    return SimpleNamespace(**headers.constants(library))


class Cudnn:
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

    def cudnnGetCudartVersion(self):
        return 1000 * fake_cupy.machine.versions["cuDNN"]

    def cudnnCreate(self, place):
        _create(place)

    def cudnnSetStream(self, handle, stream):
        assert handle == HANDLE
        self._stream = stream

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
        narrow = {known.CUDNN_TYPE_FLOAT: ctypes.c_float, known.CUDNN_TYPE_BOOLEAN: ctypes.c_bool}
        element = narrow.get(kind, ctypes.c_int)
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
            for rank, configuration in enumerate((ctypes.c_int64 * count).from_address(address)):
                self._described[configuration] = {"SOURCE": [descriptor], "RANK": rank}
        pointer = ctypes.c_void_p
        return self._real.cudnnBackendGetAttribute(
            pointer(descriptor),
            attribute,
            kind,
            ctypes.c_int64(count),
            *map(pointer, (found, address)),
        )

    def _operations(self, plan):
        """Every descriptor on the way must still be alive."""
        for link in ("EXECUTION_PLAN_ENGINE_CONFIG", "SOURCE", "ENGINEHEUR_OPERATION_GRAPH"):
            (plan,) = self._described[plan][link]
        return [
            {name.rsplit("_", 1)[1]: x for name, (x,) in self._described[operation].items()}
            for operation in self._described[plan]["OPERATIONGRAPH_OPS"]
        ]

    def cudnnBackendExecute(self, handle, plan, pack):
        known, described, (operation, *after) = self._known, self._described, self._operations(plan)
        assert handle == HANDLE and (operation.pop("ALPHA"), operation.pop("BETA")) == (1, 0)
        settings, given = described[operation.pop("DESC")], described[pack]
        assert settings["CONVOLUTION_CONV_MODE"] == [known.CUDNN_CROSS_CORRELATION]
        ids, pointers = given["VARIANT_PACK_UNIQUE_IDS"], given["VARIANT_PACK_DATA_POINTERS"]
        size, count = ctypes.c_int64(), ctypes.c_int64()
        attribute = known.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
        places = map(ctypes.addressof, (count, size))
        self.cudnnBackendGetAttribute(plan, attribute, known.CUDNN_TYPE_INT64, 1, *places)
        fake_cupy.counts["convolutions"] += 1
        image = described[operation.get("X") or operation["DX"]]
        fake_cupy.counts[f"channels {'last' if image['TENSOR_STRIDES'][1] == 1 else 'first'}"] += 1
        (configuration,) = described[plan]["EXECUTION_PLAN_ENGINE_CONFIG"]
        fake_cupy.machine.spoilt |= _spoils(described[configuration]["RANK"])

        @functools.cache
        def array(descriptor):
            tensor = described[descriptor]
            if tensor["TENSOR_IS_VIRTUAL"] == [True]:
                return np.empty(tensor["TENSOR_DIMENSIONS"], "f4")
            address = pointers[ids.index(*tensor["TENSOR_UNIQUE_ID"])]
            assert address % tensor["TENSOR_BYTE_ALIGNMENT"][0] == 0
            types = {known.CUDNN_DATA_FLOAT: "f4", known.CUDNN_DATA_HALF: "f2"}
            layout = tensor["TENSOR_DIMENSIONS"], tensor["TENSOR_STRIDES"]
            return fake_cupy.device_array(address, *layout, types[tensor["TENSOR_DATA_TYPE"][0]])

        def work():
            fake_cupy.require_device_memory(*given["VARIANT_PACK_WORKSPACE"], size.value)
            with np.errstate(all="ignore"):
                _convolve({role: array(x) for role, x in operation.items()}, settings)
                for step in after:
                    x, (mode,) = (
                        array(step["XDESC"]),
                        described[step["DESCRIPTOR"]]["POINTWISE_MODE"],
                    )
                    adds = {known.CUDNN_POINTWISE_ADD: True, known.CUDNN_POINTWISE_RELU_FWD: False}
                    array(step["YDESC"])[...] = x + array(step["BDESC"]) if adds[mode] else _relu(x)

        fake_cupy.enqueue(self._stream, work, "fused" if after else "plain")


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
