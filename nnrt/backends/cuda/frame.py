"""A plan bound to device memory, as actions on the stream."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnrt.backends.cuda.calls import Call, Counters, Engine, LibraryWork, sources_of
from nnrt.backends.cuda.cublas import Cublas, Gemm
from nnrt.backends.cuda.cudnn import Cudnn
from nnrt.backends.cuda.device import Action, Block, Device, Kernels, run_all
from nnrt.backends.cuda.joining import MOST_BRANCHES, arrange
from nnrt.backends.cuda.nccl import Nccl, Sums
from nnrt.backends.cuda.pipeline import Plan
from nnrt.backends.cuda.printing import Code
from nnrt.backends.cuda.tuning import Tuner
from nnrt.base.arrays import CACHE_LINE, Array, round_up
from nnrt.compiler.arena import lay_out
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.collectives import Turn
from nnrt.graph.core import Node
from nnrt.graph.evaluation import run_node


class Gpu:
    """A device with its library handles and streams, which every context on it shares."""

    def __init__(self, index: int) -> None:
        self.device = device = Device(index)
        with device:
            self.cublas = Cublas()
            self.side_streams = [device.side_stream() for _ in range(MOST_BRANCHES - 1)]
        self.tuners = {timed: Tuner(device, self._engines, timed) for timed in (False, True)}

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        with self.device:
            return Cudnn()

    def _engines(self, call: Call) -> Iterator[Engine]:
        return (self.cublas if isinstance(call.work, Gemm) else self.cudnn).engines(call)


class Staging:
    """Arrays side by side in pinned memory and on the device, so that one copy moves them all."""

    def __init__(self, device: Device, views: Sequence[View]) -> None:
        size, starts = lay_out([], [view.buffer for view in views], [], ())
        self.host, self.block = device.pinned(size), device.allocate(size)
        self.arrays = [
            np.ndarray(x.shape, x.buffer.dtype, self.host, starts[x.buffer]) for x in views
        ]
        self.addresses = {buffer: self.block.ptr + at for buffer, at in starts.items()}


class Frame:
    """It owns all that its actions point to but `external`, so a graph may hold the addresses."""

    def __init__(
        self, plan: Plan, gpu: Gpu, external: dict[Buffer, int], timed: bool, nccl: Nccl | None
    ) -> None:
        self._device = device = gpu.device
        self._tuner, self._streams = gpu.tuners[timed], [None, *gpu.side_streams]
        self._nccl, self._sums = nccl, Sums()
        self._kernels, self._blocks = Kernels(), list[Block]()
        stages = arrange(self._tuner.choose(plan.tasks, self._kernels))
        self.stages = [stage.calls() for stage in stages]
        device.load(self._kernels, sources_of([call for calls in self.stages for call in calls]))

        buffers = dict.fromkeys(view.buffer for stage in stages for view in stage.views)
        counters = [buffer for buffer in buffers if isinstance(buffer, Counters)]
        arena = lay_out(stages, counters, counters, external)  # they come first, and stay
        start = self._allocate(arena.nbytes)
        device.fill(start, 0, sum(round_up(x.nbytes, CACHE_LINE) for x in counters))
        self._addresses = {x: start + offset for x, offset in arena.offsets.items()} | external
        needs = [0] * MOST_BRANCHES
        for branch, call in (pair for calls in self.stages for pair in enumerate(calls)):
            if engine := self.engine(call):
                needs[branch] = max(needs[branch], engine.workspace)
        self._workspaces = [self._allocate(need) for need in needs]
        self._segments = [
            ([action for calls in run for action in self._side_by_side(calls)], on_host)
            for on_host, run in itertools.groupby(self.stages, lambda x: self._is_on_host(x[0]))
        ]
        self._replays: list[Action] | None = None

    def run(self) -> None:
        for actions, _ in self._segments:
            run_all(actions)

    def replay(self) -> None:
        """As `run`, with one CUDA graph for each stretch between steps on the host."""
        if self._replays is None:
            self._replays = [
                action
                for actions, on_host in self._segments
                for action in (actions if on_host else [self._device.recorded(actions)])
            ]
        run_all(self._replays)

    def engine(self, call: Call) -> Engine | None:
        return self._tuner.engine(call) if isinstance(call.work, LibraryWork) else None

    def action(self, call: Call, branch: int, stream: Any = None) -> Action:
        """On the device's own stream, unless another is given."""
        device, work, addresses = self._device, call.work, call.addresses(self._addresses)
        if isinstance(work, Code):
            if work.takes_table:
                table = np.array(addresses, np.uint64)
                addresses = [self._allocate(table.nbytes)]
                device.upload(addresses[0], table)
                device.synchronize()
            return device.launcher(self._kernels, work, addresses, stream)
        if isinstance(work, LibraryWork):
            handle = stream.ptr if stream else device.stream_handle
            return self._tuner.engine(call).bind(addresses, self._workspaces[branch], handle)
        if self._nccl and isinstance(work.op, Turn):
            return self._nccl.action(call, addresses, self._sums)
        return functools.partial(_run_on_host, device, work, call.views, addresses)

    def _is_on_host(self, call: Call) -> bool:
        return isinstance(call.work, Node) and not (self._nccl and isinstance(call.work.op, Turn))

    def _allocate(self, size: int) -> int:
        self._blocks.append(self._device.allocate(size))
        return self._blocks[-1].ptr

    def _side_by_side(self, calls: Sequence[Call]) -> Iterator[Action]:
        """Each call of a stage but the first has a stream that branches off and joins again."""
        device, ends = self._device, []
        if calls[1:]:
            yield functools.partial(device.mark, start := device.event())
        for branch, (call, stream) in enumerate(zip(calls, self._streams, strict=False)):
            if stream:
                ends.append(device.event())
                yield functools.partial(stream.wait_event, start)
                yield self.action(call, branch, stream)
                yield functools.partial(ends[-1].record, stream)
        yield self.action(calls[0], 0)
        yield from (functools.partial(device.wait_for, end) for end in ends)


def _run_on_host(
    device: Device, node: Node, views: Sequence[View], addresses: Sequence[int]
) -> None:
    """For an operation that is the host's by nature, such as a message with no NCCL."""
    count = len(node.inputs)
    inputs = [_fetch(device, *pair) for pair in zip(views[:count], addresses, strict=False)]
    device.synchronize()
    dense = [np.empty(view.shape, view.buffer.dtype) for view in views[count:]]
    results = run_node(node, inputs)
    try:
        for array, result, address in zip(dense, results, addresses[count:], strict=True):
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
