"""The part of cuDNN's backend API that convolution needs, through ctypes."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from nnrt.backends.cuda import libraries
from nnrt.base.errors import NnrtError

# Named as in cudnn_graph.h, without CUDNN_BACKEND_ and _DESCRIPTOR, CUDNN_TYPE_, CUDNN_ATTR_, and
# CUDNN_ in turn.
DESCRIPTORS = {
    "POINTWISE": 0,
    "CONVOLUTION": 1,
    "ENGINE": 2,
    "ENGINECFG": 3,
    "ENGINEHEUR": 4,
    "EXECUTION_PLAN": 5,
    "OPERATION_CONVOLUTION_FORWARD": 10,
    "OPERATION_CONVOLUTION_BACKWARD_FILTER": 11,
    "OPERATION_CONVOLUTION_BACKWARD_DATA": 12,
    "OPERATION_POINTWISE": 13,
    "OPERATIONGRAPH": 15,
    "VARIANT_PACK": 16,
    "TENSOR": 17,
}
TYPES: dict[str, tuple[int, Any]] = {
    "HANDLE": (0, c_void_p),
    "DATA_TYPE": (1, c_int),
    "BOOLEAN": (2, c_bool),
    "INT64": (3, c_int64),
    "FLOAT": (4, c_float),
    "VOID_PTR": (6, c_void_p),
    "CONVOLUTION_MODE": (7, c_int),
    "HEUR_MODE": (8, c_int),
    "NUMERICAL_NOTE": (11, c_int),
    "POINTWISE_MODE": (14, c_int),
    "BACKEND_DESCRIPTOR": (15, c_void_p),
    "BEHAVIOR_NOTE": (19, c_int),
}
_PART = "BACKEND_DESCRIPTOR"


def _operation(name: str, first: int, tensors: str) -> dict[str, tuple[int, str]]:
    """An operation's attributes are numbered in a row."""
    fields = ["ALPHA", "BETA", "CONV_DESC", *tensors.split()]
    return {
        f"OPERATION_CONVOLUTION_{name}_{field}": (first + i, "FLOAT" if i < 2 else _PART)
        for i, field in enumerate(fields)
    }


ATTRIBUTES = {
    "POINTWISE_MODE": (0, "POINTWISE_MODE"),
    "POINTWISE_MATH_PREC": (1, "DATA_TYPE"),
    "CONVOLUTION_COMP_TYPE": (100, "DATA_TYPE"),
    "CONVOLUTION_CONV_MODE": (101, "CONVOLUTION_MODE"),
    "CONVOLUTION_DILATIONS": (102, "INT64"),
    "CONVOLUTION_FILTER_STRIDES": (103, "INT64"),
    "CONVOLUTION_POST_PADDINGS": (104, "INT64"),
    "CONVOLUTION_PRE_PADDINGS": (105, "INT64"),
    "CONVOLUTION_SPATIAL_DIMS": (106, "INT64"),
    "ENGINEHEUR_MODE": (200, "HEUR_MODE"),
    "ENGINEHEUR_OPERATION_GRAPH": (201, _PART),
    "ENGINEHEUR_RESULTS": (202, _PART),
    "ENGINECFG_ENGINE": (300, _PART),
    "EXECUTION_PLAN_HANDLE": (400, "HANDLE"),
    "EXECUTION_PLAN_ENGINE_CONFIG": (401, _PART),
    "EXECUTION_PLAN_WORKSPACE_SIZE": (402, "INT64"),
    **_operation("FORWARD", 700, "W X Y"),
    **_operation("BWD_DATA", 706, "W DX DY"),
    **_operation("BWD_FILTER", 712, "DW X DY"),
    "OPERATION_POINTWISE_PW_DESCRIPTOR": (750, _PART),
    "OPERATION_POINTWISE_XDESC": (751, _PART),
    "OPERATION_POINTWISE_BDESC": (752, _PART),
    "OPERATION_POINTWISE_YDESC": (753, _PART),
    "OPERATIONGRAPH_HANDLE": (800, "HANDLE"),
    "OPERATIONGRAPH_OPS": (801, _PART),
    "TENSOR_BYTE_ALIGNMENT": (900, "INT64"),
    "TENSOR_DATA_TYPE": (901, "DATA_TYPE"),
    "TENSOR_DIMENSIONS": (902, "INT64"),
    "TENSOR_STRIDES": (903, "INT64"),
    "TENSOR_UNIQUE_ID": (906, "INT64"),
    "TENSOR_IS_VIRTUAL": (907, "BOOLEAN"),
    "VARIANT_PACK_UNIQUE_IDS": (1000, "INT64"),
    "VARIANT_PACK_DATA_POINTERS": (1001, "VOID_PTR"),
    "VARIANT_PACK_WORKSPACE": (1003, "VOID_PTR"),
    "ENGINE_GLOBAL_INDEX": (1301, "INT64"),
    "ENGINE_NUMERICAL_NOTE": (1303, "NUMERICAL_NOTE"),
    "ENGINE_BEHAVIOR_NOTE": (1305, "BEHAVIOR_NOTE"),
}
CONSTANTS = {
    "DATA_FLOAT": 0,
    "DATA_HALF": 2,
    "CROSS_CORRELATION": 1,
    "POINTWISE_ADD": 0,
    "POINTWISE_RELU_FWD": 100,
    "HEUR_MODE_FALLBACK": 2,
    "HEUR_MODE_A": 3,
    "NUMERICAL_NOTE_TENSOR_CORE": 0,
    "NUMERICAL_NOTE_DOWN_CONVERT_INPUTS": 1,
    "NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION": 2,
    "BEHAVIOR_NOTE_RUNTIME_COMPILATION": 0,
}
SIGNATURES: dict[str, Sequence[type]] = {
    "cudnnGetCudartVersion": (),
    "cudnnCreate": (c_void_p,),
    "cudnnSetStream": (c_void_p, c_void_p),
    "cudnnGetLastErrorString": (c_void_p, c_size_t),
    "cudnnBackendCreateDescriptor": (c_int, c_void_p),
    "cudnnBackendDestroyDescriptor": (c_void_p,),
    "cudnnBackendSetAttribute": (c_void_p, c_int, c_int, c_int64, c_void_p),
    "cudnnBackendGetAttribute": (c_void_p, c_int, c_int, c_int64, c_void_p, c_void_p),
    "cudnnBackendFinalize": (c_void_p,),
    "cudnnBackendExecute": (c_void_p, c_void_p, c_void_p),
}
_MOST_NUMBERS = 32


class CudnnError(NnrtError):
    """A call was refused. While engines are being tried, that is normal."""


class Api:
    def __init__(self) -> None:
        self.functions = libraries.bind("cudnn", SIGNATURES)

    def call(self, name: str, *arguments: object) -> None:
        if status := self.functions[name](*arguments):
            text = ctypes.create_string_buffer(1024)
            self.functions["cudnnGetLastErrorString"](text, len(text))
            reason = text.value.decode(errors="replace")
            raise CudnnError(f"{name} failed with status {status}: {reason}")

    def describe(self, kind: str, prefix: str | None = None, /, **attributes: Any) -> "Descriptor":
        """A finished descriptor. Its attributes' names start with `prefix`, or else `kind`."""
        descriptor = Descriptor(self, kind)
        for name, value in attributes.items():
            items = value if isinstance(value, Sequence) else [value]
            descriptor.set(f"{prefix or kind}_{name.upper()}", items)
        self.call("cudnnBackendFinalize", descriptor.handle)
        return descriptor


class Descriptor:
    """It keeps alive the descriptors that it refers to."""

    def __init__(self, api: Api, kind: str, owner: "Descriptor | None" = None) -> None:
        self._api, self._needs, self.handle = api, [owner], c_void_p()
        api.call("cudnnBackendCreateDescriptor", DESCRIPTORS[kind], byref(self.handle))
        destroy = api.functions["cudnnBackendDestroyDescriptor"]
        weakref.finalize(self, destroy, self.handle).atexit = False

    def set(self, name: str, items: Sequence[Any]) -> None:
        self._needs += (item for item in items if isinstance(item, Descriptor))
        *header, elements = _packed(name, items)
        self._api.call("cudnnBackendSetAttribute", self.handle, *header, elements)

    def numbers(self, name: str, most: int = _MOST_NUMBERS) -> list[int]:
        return self._get(name, [0] * most)

    def parts(self, name: str, kind: str, most: int) -> list["Descriptor"]:
        """cuDNN fills descriptors that the caller has made."""
        blanks = [Descriptor(self._api, kind, self) for _ in range(most)]
        return blanks[: len(self._get(name, blanks))]

    def _get(self, name: str, blanks: Sequence[Any]) -> list[int]:
        (*header, elements), found = _packed(name, blanks), c_int64()
        self._api.call("cudnnBackendGetAttribute", self.handle, *header, byref(found), elements)
        return list(elements[: found.value])


def _packed(name: str, items: Sequence[Any]) -> tuple[int, int, int, Any]:
    """An attribute's number, the number of its type, a count and the elements."""
    attribute, type_name = ATTRIBUTES[name]
    type_number, element = TYPES[type_name]
    values = (item.handle if isinstance(item, Descriptor) else item for item in items)
    return attribute, type_number, len(items), (element * len(items))(*values)
