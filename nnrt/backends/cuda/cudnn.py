"""Convolution and its gradients by cuDNN, with the engine timed once for each shape."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_void_p
from itertools import islice
from typing import NamedTuple

from nnrt.backends.cuda.cudnn_api import CONSTANTS, Api, CudnnError, Descriptor
from nnrt.backends.cuda.device import Action, Device
from nnrt.backends.memory import View, row_major
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.windows import Slide

# The descriptor, its attributes' prefix, and the names of the two inputs and the output.
_OPERATIONS = {
    Convolve: ("FORWARD", "FORWARD", ("x", "w", "y")),
    InputGradient: ("BACKWARD_DATA", "BWD_DATA", ("dy", "w", "dx")),
    WeightGradient: ("BACKWARD_FILTER", "BWD_FILTER", ("x", "dy", "dw")),
}
_IDS = (1, 2, 3)
_BEST_ALIGNMENT = 16
_MOST_CONFIGURATIONS, _TIMED_ENGINES, _TIMED_RUNS = 64, 6, 5
_MOST_WORKSPACE = 2**30


class Problem(NamedTuple):
    op: Convolutional
    shapes: tuple[Shape, ...]  # of the two inputs and the output: dense, with channels last
    itemsize: int
    alignment: int
    tensor_cores: bool

    @classmethod
    def of(
        cls, op: Convolutional, views: Sequence[View], addresses: Sequence[int], tensor_cores: bool
    ) -> "Problem":
        for view in views:
            pairs = zip(view.shape, view.strides, row_major(view.shape), strict=True)
            assert all(size == 1 or step == dense for size, step, dense in pairs)
        shapes, itemsize = tuple(view.shape for view in views), views[0].buffer.dtype.itemsize
        return cls(op, shapes, itemsize, math.gcd(_BEST_ALIGNMENT, *addresses), tensor_cores)


class Engine(NamedTuple):
    plan: Descriptor
    workspace: int  # bytes


class Cudnn:
    def __init__(self, device: Device) -> None:
        self._device, self._api, self._handle = device, Api(), c_void_p()
        self._api.call("cudnnCreate", byref(self._handle))
        self._api.call("cudnnSetStream", self._handle, device.stream_handle)
        self._fastest: dict[Problem, Engine] = {}

    def engine(self, problem: Problem) -> Engine:
        if problem not in self._fastest:
            # Scratch tensors, because the real output may be a parameter.
            scratch = [
                self._device.allocate(math.prod(shape) * problem.itemsize)
                for shape in problem.shapes
            ]
            times, reason = {}, "none is offered"
            for engine in islice(self.candidates(problem), _TIMED_ENGINES):
                try:
                    times[engine] = self._time(engine, [block.ptr for block in scratch])
                except NnrtError as error:  # refused, or no room for its workspace
                    reason = str(error)
            if not times:
                raise NnrtError(
                    f"no cuDNN engine runs this convolution ({reason}); use the cuda context"
                )
            self._fastest[problem] = min(times, key=times.__getitem__)
        return self._fastest[problem]

    def action(self, engine: Engine, addresses: Sequence[int], workspace: int) -> Action:
        pack = self._api.describe(
            "VARIANT_PACK", unique_ids=_IDS, data_pointers=addresses, workspace=workspace
        )
        call, handle = self._api.call, self._handle
        return lambda: call("cudnnBackendExecute", handle, engine.plan.handle, pack.handle)

    def candidates(self, problem: Problem) -> Iterator[Engine]:
        """The engines that keep the precision asked for, the most promising first."""
        notes = ["REDUCED_PRECISION_REDUCTION"]
        notes += [] if problem.tensor_cores else ["TENSOR_CORE", "DOWN_CONVERT_INPUTS"]
        unwanted = {CONSTANTS[f"NUMERICAL_NOTE_{note}"] for note in notes}
        graph = self._graph(problem)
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
                    if unwanted.isdisjoint(engine.numbers("ENGINE_NUMERICAL_NOTE")):
                        plan = self._api.describe(
                            "EXECUTION_PLAN", handle=self._handle, engine_config=configuration
                        )
                        (workspace,) = plan.numbers("EXECUTION_PLAN_WORKSPACE_SIZE", 1)
                        if workspace <= _MOST_WORKSPACE or mode == "HEUR_MODE_FALLBACK":
                            yield Engine(plan, workspace)

    def _time(self, engine: Engine, addresses: Sequence[int]) -> float:
        workspace = self._device.allocate(engine.workspace)
        run = self.action(engine, addresses, workspace.ptr)
        run()  # loads the engine's code
        self._device.synchronize()
        replay = self._device.capture([run] * _TIMED_RUNS)  # as a step will run it
        replay()
        self._device.synchronize()
        start = time.perf_counter()
        replay()
        self._device.synchronize()
        return time.perf_counter() - start

    def _graph(self, problem: Problem) -> Descriptor:
        describe, slides, shapes = self._api.describe, problem.op.slides, problem.shapes
        if len(slides) == 1:  # as an image of one row
            slides = (Slide(1, 1, 1, 1, 0, 1), *slides)
            shapes = tuple((shape[0], 1, *shape[1:]) for shape in shapes)
        kind, prefix, names = _OPERATIONS[type(problem.op)]
        tensors = {
            name: describe(
                "TENSOR",
                data_type=CONSTANTS["DATA_FLOAT" if problem.itemsize == 4 else "DATA_HALF"],
                dimensions=_channels_second(shape),
                strides=_channels_second(row_major(shape)),
                unique_id=number,
                byte_alignment=problem.alignment,
            )
            for name, number, shape in zip(names, _IDS, shapes, strict=True)
        }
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
        operation = describe(
            f"OPERATION_CONVOLUTION_{kind}",
            f"OPERATION_CONVOLUTION_{prefix}",
            conv_desc=convolution,
            **tensors,
            alpha=1.0,
            beta=0.0,
        )
        return describe("OPERATIONGRAPH", ops=operation, handle=self._handle)


def _channels_second(items: Shape) -> Shape:
    return items[0], items[-1], *items[1:-1]
