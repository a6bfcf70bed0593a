"""Convolution and its gradients by cuDNN."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_void_p
from dataclasses import dataclass
from functools import partial

from nnrt.backends.cuda.calls import Call, Engine, Epilogue, LibraryWork
from nnrt.backends.cuda.cudnn_api import CONSTANTS, Api, CudnnError, Descriptor
from nnrt.backends.cuda.device import Action
from nnrt.backends.cuda.products import channels_last, channels_second
from nnrt.base.arrays import Shape
from nnrt.compiler.memory import row_major
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.windows import Slide

# The descriptor, its attributes' prefix, and the names of the two inputs and the output.
_OPERATIONS = {
    Convolve: ("FORWARD", "FORWARD", ("x", "w", "y")),
    InputGradient: ("BACKWARD_DATA", "BWD_DATA", ("dy", "w", "dx")),
    WeightGradient: ("BACKWARD_FILTER", "BWD_FILTER", ("x", "dy", "dw")),
}
_BEST_ALIGNMENT = 16
_MOST_CONFIGURATIONS = 64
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


class Cudnn:
    def __init__(self) -> None:
        self._api, self._handle = Api(), c_void_p()
        self._api.call("cudnnCreate", byref(self._handle))

    def engines(self, call: Call) -> Iterator[Engine]:
        """Those that keep the precision asked for, the most promising first."""
        assert isinstance(call.work, CudnnConvolution)
        notes = ["REDUCED_PRECISION_REDUCTION"]
        notes += [] if call.work.tensor_cores else ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]
        unwanted = {CONSTANTS[f"NUMERICAL_NOTE_{note}"] for note in notes}
        graph = self._graph(call, call.work)
        for mode in ("HEUR_MODE_A", "HEUR_MODE_FALLBACK"):
            configurations = []
            with suppress(CudnnError):
                found = self._api.describe(
                    "ENGINEHEUR", operation_graph=graph, mode=CONSTANTS[mode]
                )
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
                        plan = self._api.describe(
                            "EXECUTION_PLAN", handle=self._handle, engine_config=configuration
                        )
                        (workspace,) = plan.numbers("EXECUTION_PLAN_WORKSPACE_SIZE", 1)
                        (number,) = engine.numbers("ENGINE_GLOBAL_INDEX", 1)
                        if workspace <= _MOST_WORKSPACE or mode == "HEUR_MODE_FALLBACK":
                            yield Engine(f"engine {number}", workspace, partial(self._bind, plan))

    def _bind(self, plan: Descriptor, addresses: Sequence[int], space: int, stream: int) -> Action:
        pack = self._api.describe(
            "VARIANT_PACK",
            unique_ids=range(1, len(addresses) + 1),
            data_pointers=addresses,
            workspace=space,
        )

        def action() -> None:
            self._api.call("cudnnSetStream", self._handle, stream)
            self._api.call("cudnnBackendExecute", self._handle, plan.handle, pack.handle)

        return action

    def _graph(self, call: Call, work: CudnnConvolution) -> Descriptor:
        describe, slides, epilogue = self._api.describe, work.op.slides, work.epilogue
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
