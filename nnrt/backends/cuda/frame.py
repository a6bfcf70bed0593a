"""A plan bound to device memory, as actions on the stream."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.addressing import Turns, locate, unrolled
from nnrt.backends.cuda.cublas import Cublas
from nnrt.backends.cuda.cudnn import Cudnn, Problem
from nnrt.backends.cuda.device import Action, Device
from nnrt.backends.cuda.nccl import Nccl, Sums
from nnrt.backends.cuda.pipeline import Plan
from nnrt.backends.cuda.products import LibraryConvolution, MatrixProduct
from nnrt.backends.kernels import HostStep, Step
from nnrt.backends.memory import Buffer, View
from nnrt.base.arrays import CACHE_LINE, Array, round_up
from nnrt.base.errors import located
from nnrt.graph.collectives import Turn
from nnrt.graph.evaluation import run_node


class Gpu:
    """A device with its library handles, which every context on it shares."""

    def __init__(self, index: int) -> None:
        self.device = Device(index)
        with self.device.active():
            self.cublas = Cublas(self.device)

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        with self.device.active():
            return Cudnn(self.device)


class Staging:
    """Arrays side by side in pinned memory and on the device, so that one copy moves them all."""

    def __init__(self, device: Device, views: Sequence[View]) -> None:
        sizes = (round_up(view.buffer.nbytes, CACHE_LINE) for view in views)
        *starts, size = itertools.accumulate(sizes, initial=0)
        self.host, self.block = device.pinned(size), device.allocate(size)
        pairs = list(zip(views, starts, strict=True))
        self.arrays = [np.ndarray(v.shape, v.buffer.dtype, self.host, at) for v, at in pairs]
        self.addresses = {view.buffer: self.block.ptr + at for view, at in pairs}


class _Segment(NamedTuple):
    actions: Sequence[Action]
    on_host: bool


class Frame:
    """It owns all that its actions point to but `external`, so a graph may hold the addresses."""

    def __init__(
        self,
        plan: Plan,
        gpu: Gpu,
        external: Mapping[Buffer, int],
        tensor_cores: bool,
        nccl: Nccl | None,
    ) -> None:
        self._plan, self._gpu, self._tensor_cores = plan, gpu, tensor_cores
        self._device = device = gpu.device
        self._nccl, self._sums = nccl, Sums()
        self._kernels = device.load(plan.sources)
        self._arena = device.allocate(plan.arena.nbytes)
        self._addresses = {b: self._arena.ptr + at for b, at in plan.arena.offsets.items()}
        self._addresses.update(external)
        steps = list(unrolled(plan.steps, {}))
        self._engines = {}
        for position, (step, turns) in enumerate(steps):
            if isinstance(step, HostStep) and isinstance(step.node.op, LibraryConvolution):
                addresses = self._locate(step.views, turns)
                problem = Problem.of(step.node.op.op, step.views, addresses, tensor_cores)
                with located(step.node.origin):
                    self._engines[position] = gpu.cudnn.engine(problem)
        largest = max((engine.workspace for engine in self._engines.values()), default=0)
        self._workspace = device.allocate(largest)
        actions = (x for i, (step, turns) in enumerate(steps) for x in self._bind(i, step, turns))
        self._segments = [
            _Segment([action for action, _ in run], on_host)
            for on_host, run in itertools.groupby(actions, lambda pair: pair[1])
        ]
        self._replays: list[Action] | None = None

    def run(self) -> None:
        for segment in self._segments:
            for action in segment.actions:
                action()

    def replay(self) -> None:
        """As `run`, with one CUDA graph for each stretch between steps on the host."""
        if self._replays is None:
            self._replays = [
                action
                for actions, on_host in self._segments
                for action in (actions if on_host else [self._device.capture(actions)])
            ]
        for action in self._replays:
            action()

    def _locate(self, views: Sequence[View], turns: Turns) -> list[int]:
        places = (locate(view, turns) for view in views)
        return [self._addresses[root] + offset for root, offset in places]

    def _bind(self, position: int, step: Step, turns: Turns) -> Iterator[tuple[Action, bool]]:
        """The step's actions, and whether each runs on the host."""
        gpu, addresses = self._gpu, self._locate(step.views, turns)
        if step in self._plan.calls:
            for (name, _, grid, block), views in self._plan.calls[step]:
                arguments = self._locate(views, turns)
                yield self._device.launcher(self._kernels[name], grid, block, arguments), False
        elif position in self._engines:
            yield gpu.cudnn.action(self._engines[position], addresses, self._workspace.ptr), False
        else:
            assert isinstance(step, HostStep)
            if isinstance(step.node.op, MatrixProduct):
                yield gpu.cublas.product(step.views, addresses, self._tensor_cores), False
            elif self._nccl and isinstance(step.node.op, Turn):
                yield self._nccl.action(step, addresses, self._sums), False
            else:
                yield functools.partial(_run_on_host, self._device, step, addresses), True


def _run_on_host(device: Device, step: HostStep, addresses: Sequence[int]) -> None:
    """For an operation that is the host's by nature, such as a message with no NCCL."""
    inputs = [_fetch(device, *pair) for pair in zip(step.inputs, addresses, strict=False)]
    device.synchronize()
    dense = [np.empty(view.shape, view.buffer.dtype) for view in step.outputs]
    results = run_node(step.node, inputs)
    try:
        for array, result, address in zip(dense, results, addresses[len(inputs) :], strict=True):
            array[...] = result
            device.upload(address, array)
    finally:
        device.synchronize()


def _fetch(device: Device, view: View, address: int) -> Array:
    """Start to copy the stretch of memory that holds `view`, whose strides may be negative."""
    dtype = view.buffer.dtype
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    strides = tuple(step * dtype.itemsize for step in view.strides)
    reaches = [(size - 1) * step for size, step in zip(view.shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    stretch = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    device.download(stretch, address - before)
    return np.ndarray(view.shape, dtype, stretch, before, strides)
