"""A plan bound to device memory, as actions on the stream."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnrt.backends.cuda.arranging import MOST_BRANCHES
from nnrt.backends.cuda.calls import Call, Engine, LibraryWork, Repetition, sources_of
from nnrt.backends.cuda.cublas import Cublas, Gemm
from nnrt.backends.cuda.cudnn import Cudnn
from nnrt.backends.cuda.device import Action, Block, Device, Kernels, run_all
from nnrt.backends.cuda.nccl import Nccl, Sums
from nnrt.backends.cuda.printing import Code
from nnrt.backends.cuda.rooms import Layout, Rooms
from nnrt.backends.cuda.sizing import Stages
from nnrt.backends.cuda.tuning import QuickTuner, Tuner
from nnrt.base.arrays import Array
from nnrt.compiler.addressing import Turns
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
        self.quick_tuner = QuickTuner(device, self._engines)

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        with self.device:
            return Cudnn()

    def _engines(self, call: Call) -> Iterator[Engine]:
        return (self.cublas if isinstance(call.work, Gemm) else self.cudnn).engines(call)


class Setting(NamedTuple):
    """What the frames of one program share."""

    gpu: Gpu
    kernels: Kernels
    rooms: Rooms
    held: Mapping[Buffer, int]  # the addresses of the weights
    nccl: Nccl | None


class Frame:
    """Calls with no free size and no choice left. It is valid until its rooms move."""

    def __init__(
        self,
        setting: Setting,
        tuner: Tuner,
        stages: Stages,
        layout: Layout,
        feeds: Sequence[View],
        results: Sequence[View],
    ) -> None:
        gpu, self._kernels, rooms, held, self._nccl = setting
        self._device, self._streams = gpu.device, [None, *gpu.side_streams]
        self.stages, self._sums, self._tables = stages, Sums(), list[Block]()
        missing, needs = [], [0] * MOST_BRANCHES
        self._engines: dict[Call, Engine] = {}
        for branch, call in _with_branches(stages):
            if isinstance(call.work, LibraryWork):
                self._engines[call] = engine = tuner.engine(call)
                needs[branch] = max(needs[branch], engine.workspace)
            elif isinstance(call.work, Code) and call.work.name not in self._kernels:
                missing.append(call)
        if missing:
            self._device.load(self._kernels, sources_of(missing))
        self._addresses = {**rooms.addresses(layout), **held}
        self._workspaces = rooms.workspaces(needs)
        self.feeds, self.results = rooms.staging(layout, feeds, results)
        self._segments = [
            (self._actions(run, {}), on_host)
            for on_host, run in itertools.groupby(stages, lambda x: self.is_on_host(x[0]))
        ]
        self._replays: list[Action] | None = None
        self.has_run = False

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
        return self._engines.get(call)

    def action(self, call: Call, branch: int, turns: Turns, stream: Any = None) -> Action:
        """On the device's own stream, unless another is given."""
        device, work, addresses = self._device, call.work, call.addresses(self._addresses, turns)
        if isinstance(work, Code):
            if work.takes_table:
                table = np.array(addresses, np.uint64)
                self._tables.append(device.allocate(table.nbytes))
                addresses = [self._tables[-1].ptr]
                device.upload(addresses[0], table)
                device.synchronize()
            return device.launcher(self._kernels, work, addresses, stream)
        if isinstance(work, LibraryWork):
            handle = stream.ptr if stream else device.stream_handle
            return self._engines[call].bind(addresses, self._workspaces[branch], handle)
        if isinstance(work, Repetition):
            if work.ends_early:  # nothing moves from turn to turn
                body = self._actions(work.stages, turns)
                return functools.partial(_run_while, device, addresses[0], work.count, body)
            each = (self._actions(work.stages, {**turns, work.loop: n}) for n in range(work.count))
            return functools.partial(run_all, list(itertools.chain.from_iterable(each)))
        assert isinstance(work, Node)
        if self._nccl and isinstance(work.op, Turn):
            return self._nccl.action(call, addresses, self._sums)
        return functools.partial(_run_on_host, device, work, call.views, addresses)

    def is_on_host(self, call: Call) -> bool:
        """Whether the host must wait for the device in it, so that no graph can hold it."""
        if isinstance(work := call.work, Repetition):
            return work.ends_early or any(self.is_on_host(stage[0]) for stage in work.stages)
        return isinstance(work, Node) and not (self._nccl and isinstance(work.op, Turn))

    def _actions(self, stages: Iterable[Sequence[Call]], turns: Turns) -> list[Action]:
        return [action for calls in stages for action in self._side_by_side(calls, turns)]

    def _side_by_side(self, calls: Sequence[Call], turns: Turns) -> Iterator[Action]:
        """Each call of a stage but the first has a stream that branches off and joins again."""
        device, ends = self._device, []
        if calls[1:]:
            yield functools.partial(device.mark, start := device.event())
        for branch, (call, stream) in enumerate(zip(calls, self._streams, strict=False)):
            if stream:
                ends.append(device.event())
                yield functools.partial(stream.wait_event, start)
                yield self.action(call, branch, turns, stream)
                yield functools.partial(ends[-1].record, stream)
        yield self.action(calls[0], 0, turns)
        yield from (functools.partial(device.wait_for, end) for end in ends)


def _with_branches(stages: Stages) -> Iterator[tuple[int, Call]]:
    for stage in stages:
        for branch, call in enumerate(stage):
            if isinstance(call.work, Repetition):
                yield from _with_branches(call.work.stages)
            else:
                yield branch, call


def _run_while(device: Device, flag: int, most: int, body: Sequence[Action]) -> None:
    """`flag` is the address of a bool, which the host reads before each turn."""
    goes_on = np.empty(1, np.uint8)
    for _ in range(most):
        device.download(goes_on, flag)
        device.synchronize()
        if not goes_on[0]:
            return
        run_all(body)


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
