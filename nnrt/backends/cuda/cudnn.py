"""Convolution and its gradients by cuDNN's backend API, through ctypes."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import partial
from typing import Any

from nnrt.backends.cuda import libraries
from nnrt.backends.cuda.calls import MOST_CELLS, Call, Engine, Epilogue, LibraryWork
from nnrt.backends.cuda.device import Action
from nnrt.backends.cuda.products import channels_last, channels_second, suits_cudnn
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.compiler.memory import View, row_major
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.windows import Slide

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
# The descriptor, its attributes' prefix, and the names of the two inputs and the output.
_OPERATIONS = {
    Convolve: ("FORWARD", "FORWARD", ("x", "w", "y")),
    InputGradient: ("BACKWARD_DATA", "BWD_DATA", ("dy", "w", "dx")),
    WeightGradient: ("BACKWARD_FILTER", "BWD_FILTER", ("x", "dy", "dw")),
}
_BEST_ALIGNMENT = 16
_MOST_CONFIGURATIONS = 64
_MOST_NUMBERS = 32
_MOST_WORKSPACE = 2**30
_FIRST_VIRTUAL = 100  # a tensor in memory is numbered by its place in the call


@dataclass(frozen=True)
class CudnnConvolution(LibraryWork):
    """On dense views."""

    op: Convolutional
    channels_first: bool = False

    def supports(self, epilogue: Epilogue) -> bool:
        """The forms that cuDNN has ready-made kernels for."""
        return not any(epilogue) or (isinstance(self.op, Convolve) and epilogue.bias)

    def takes(self, views: Sequence[View]) -> bool:
        return suits_cudnn(self.op) and all(0 < math.prod(x.shape) <= MOST_CELLS for x in views)


class CudnnError(NnrtError):
    """A call was refused. While engines are being tried, that is normal."""


class Descriptor:
    """It keeps alive the descriptors that it refers to."""

    def __init__(self, api: "Cudnn", kind: str, owner: "Descriptor | None" = None) -> None:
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


class Cudnn:
    def __init__(self) -> None:
        self.functions, self._handle = libraries.bind("cudnn", SIGNATURES), c_void_p()
        self.call("cudnnCreate", byref(self._handle))

    def call(self, name: str, *arguments: object) -> None:
        if status := self.functions[name](*arguments):
            text = ctypes.create_string_buffer(1024)
            self.functions["cudnnGetLastErrorString"](text, len(text))
            reason = text.value.decode(errors="replace")
            raise CudnnError(f"{name} failed with status {status}: {reason}")

    def describe(self, kind: str, prefix: str | None = None, /, **attributes: Any) -> Descriptor:
        """A finished descriptor. Its attributes' names start with `prefix`, or else `kind`."""
        descriptor = Descriptor(self, kind)
        for name, value in attributes.items():
            items = value if isinstance(value, Sequence) else [value]
            descriptor.set(f"{prefix or kind}_{name.upper()}", items)
        self.call("cudnnBackendFinalize", descriptor.handle)
        return descriptor

    def engines(self, call: Call) -> Iterator[Engine]:
        """Those that keep the precision asked for, the most promising first."""
        assert isinstance(call.work, CudnnConvolution)
        notes = ["REDUCED_PRECISION_REDUCTION"]
        notes += [] if call.work.tensor_cores else ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]
        unwanted = {CONSTANTS[f"NUMERICAL_NOTE_{note}"] for note in notes}
        graph, kind = self._graph(call, call.work), type(call.work.op).__name__
        for mode in ("HEUR_MODE_A", "HEUR_MODE_FALLBACK"):
            configurations = []
            with suppress(CudnnError):
                found = self.describe("ENGINEHEUR", operation_graph=graph, mode=CONSTANTS[mode])
                configurations = found.parts(
                    "ENGINEHEUR_RESULTS", "ENGINECFG", _MOST_CONFIGURATIONS
                )
            for configuration in configurations:
                with suppress(CudnnError):
                    (engine,) = configuration.parts("ENGINECFG_ENGINE", "ENGINE", 1)
                    compiles = CONSTANTS["BEHAVIOR_NOTE_RUNTIME_COMPILATION"]
                    if compiles in engine.numbers("ENGINE_BEHAVIOR_NOTE"):  # that takes seconds
                        continue
                    if unwanted.isdisjoint(engine.numbers("ENGINE_NUMERICAL_NOTE")):
                        plan = self.describe(
                            "EXECUTION_PLAN", handle=self._handle, engine_config=configuration
                        )
                        (workspace,) = plan.numbers("EXECUTION_PLAN_WORKSPACE_SIZE", 1)
                        (number,) = engine.numbers("ENGINE_GLOBAL_INDEX", 1)
                        if workspace <= _MOST_WORKSPACE or mode == "HEUR_MODE_FALLBACK":
                            bind, identity = partial(self._bind, plan), (kind, number)
                            yield Engine(f"engine {number}", workspace, bind, identity)

    def _bind(self, plan: Descriptor, addresses: Sequence[int], space: int, stream: int) -> Action:
        pack = self.describe(
            "VARIANT_PACK",
            unique_ids=range(1, len(addresses) + 1),
            data_pointers=addresses,
            workspace=space,
        )

        def action() -> None:
            self.call("cudnnSetStream", self._handle, stream)
            self.call("cudnnBackendExecute", self._handle, plan.handle, pack.handle)

        return action

    def _graph(self, call: Call, work: CudnnConvolution) -> Descriptor:
        describe, slides, epilogue = self.describe, work.op.slides, work.epilogue
        rank, is_first = len(slides) + 2, work.channels_first
        shapes = [view.shape for view in call.views]
        if epilogue.bias:
            shapes[-1] = (1, *shapes[-1], *(1,) * (rank - 2))
        # cuDNN always names the channels second, and the strides tell it the layout.
        turned = 0 if is_first else len(shapes) - epilogue.bias
        shapes[:turned] = map(channels_second, shapes[:turned])
        if len(slides) == 1:  # as an image of one row
            slides = (Slide(1, 1, 1, 1, 0, 1), *slides)
            shapes = [(*shape[:2], 1, *shape[2:]) for shape in shapes]
        single = call.views[0].buffer.dtype.itemsize == 4

        def tensor(shape: Shape, number: int) -> Descriptor:
            last = channels_second(row_major(channels_last(shape)))
            return describe(
                "TENSOR",
                data_type=CONSTANTS["DATA_FLOAT" if single else "DATA_HALF"],
                dimensions=shape,
                strides=row_major(shape) if is_first else last,
                unique_id=number,
                byte_alignment=math.gcd(_BEST_ALIGNMENT, call.alignment),
                is_virtual=number >= _FIRST_VIRTUAL,
            )

        a, b, y, *added = (tensor(shape, number) for number, shape in enumerate(shapes, 1))
        steps = [("ADD", {"bdesc": x}) for x in added] + [("RELU_FWD", {})] * epilogue.relu
        results = [*(tensor(shapes[2], _FIRST_VIRTUAL + n) for n in range(len(steps))), y]
        convolution = describe(
            "CONVOLUTION",
            comp_type=CONSTANTS["DATA_FLOAT"],
            conv_mode=CONSTANTS["CROSS_CORRELATION"],
            spatial_dims=len(slides),
            dilations=[slide.dilation for slide in slides],
            filter_strides=[slide.stride for slide in slides],
            pre_paddings=[slide.before for slide in slides],
            post_paddings=[slide.before for slide in slides],
        )
        kind, prefix, names = _OPERATIONS[type(work.op)]
        operations = [
            describe(
                f"OPERATION_CONVOLUTION_{kind}",
                f"OPERATION_CONVOLUTION_{prefix}",
                conv_desc=convolution,
                **dict(zip(names, (a, b, results[0]), strict=True)),
                alpha=1.0,
                beta=0.0,
            )
        ]
        for (mode, more), x, result in zip(steps, results, results[1:], strict=False):
            how = describe(
                "POINTWISE", mode=CONSTANTS[f"POINTWISE_{mode}"], math_prec=CONSTANTS["DATA_FLOAT"]
            )
            operations.append(
                describe("OPERATION_POINTWISE", pw_descriptor=how, xdesc=x, ydesc=result, **more)
            )
        return describe("OPERATIONGRAPH", ops=operations, handle=self._handle)
