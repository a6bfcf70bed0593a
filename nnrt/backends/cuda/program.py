"""Compiling a computation for a GPU, and running it."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from nnrt.backends.cuda.device import Block, Device
from nnrt.backends.cuda.frame import Frame, Gpu
from nnrt.backends.cuda.frames import Frames
from nnrt.backends.cuda.free_sizes import Numbers
from nnrt.backends.cuda.nccl import Nccl
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.refusals import refuse
from nnrt.base.arrays import CACHE_LINE, Array, aligned_zeros, round_up
from nnrt.base.errors import ensure
from nnrt.compiler.digests import described
from nnrt.compiler.program import Computation, DeviceBackend, DeviceCopies, Program, SymbolicBackend
from nnrt.graph.core import Graph, Value
from nnrt.graph.evaluation import stream
from nnrt.graph.sizes import hint_of, symbols_in
from nnrt.graph.substitution import resized, sizes_in

# By fingerprint, so that programs of one model share them.
SharedWeights = WeakValueDictionary[bytes, Array]
open_gpu = functools.cache(Gpu)


@dataclass(eq=False)
class Mirror:
    array: Array
    block: Block


class Mirrors(DeviceCopies):
    """All programs of one context share them. Only `write_back` activates the device itself."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._by_id: WeakValueDictionary[int, Mirror] = WeakValueDictionary()
        self._behind: WeakValueDictionary[int, Mirror] = WeakValueDictionary()
        self._ahead: set[Mirror] = set()

    def of(self, array: Array) -> Mirror:
        if (mirror := self._by_id.get(id(array))) is None:
            mirror = Mirror(array, self._device.allocate(array.nbytes))
            self._by_id[id(array)] = self._behind[id(array)] = mirror
        return mirror

    def changed_on_host(self, arrays: Iterable[Array]) -> None:
        self._behind.update({id(x): m for x in arrays if (m := self._by_id.get(id(x)))})

    def changed_on_device(self, mirrors: set[Mirror]) -> None:
        self._ahead |= mirrors

    def upload(self) -> None:
        while self._behind:
            _, mirror = self._behind.popitem()
            self._device.upload(mirror.block.ptr, mirror.array)

    def invalidate(self) -> None:
        with self._device:
            self._behind.update(self._by_id)
            self._ahead.clear()  # only a refused step can have left any

    def write_back(self) -> None:
        with self._device:
            for mirror in self._ahead:
                self._device.download(mirror.array, mirror.block.ptr)
            self._device.synchronize()
            self._ahead.clear()


class DerivedWeights:
    """The outputs of `graph`, at addresses that never change."""

    def __init__(self, graph: Graph, stored: Sequence[Array], shared: SharedWeights) -> None:
        self._graph, self._stored = graph, stored
        keys = _fingerprints(graph, stored)
        self.arrays = {
            x: array for x in graph.outputs if (array := shared.get(keys[x])) is not None
        }
        missing = [value for value in graph.outputs if value not in self.arrays]
        # One block, so that the system can back it with large pages.
        sizes = [value.size * value.dtype.itemsize for value in missing]
        block, start = aligned_zeros((sum(sizes) + CACHE_LINE * len(sizes),), "u1"), 0
        for value, size in zip(missing, sizes, strict=True):
            self.arrays[value] = block[start : start + size].view(value.dtype).reshape(value.shape)
            start += round_up(size, CACHE_LINE)
        self._compute(missing)
        shared.update({keys[value]: self.arrays[value] for value in missing})

    def refresh(self) -> None:
        if self._stored:  # or else they follow from constants alone
            self._compute(self._graph.outputs)

    def _compute(self, values: Collection[Value]) -> None:
        wanted = set(values)
        for value, array in stream(Graph(self._graph.inputs, values), self._stored):
            if value in wanted:
                self.arrays[value][...] = array


def _fingerprints(graph: Graph, stored: Sequence[Array]) -> dict[Value, bytes]:
    keys = {value: b"%d" % id(array) for value, array in zip(graph.inputs, stored, strict=True)}
    for node in graph.nodes:
        step = described(node.op), [keys[x] for x in node.inputs]
        for index, value in enumerate(node.outputs):
            keys[value] = hashlib.sha256(repr((step, index)).encode()).digest()
    return keys


class CudaProgram:
    """Calls from several threads take turns."""

    def __init__(self, computation: Computation, backend: "CudaBackend") -> None:
        self._work, self._mirrors, self._device = computation, backend.copies, backend.gpu.device
        self._plan = plan = make_plan(computation, backend.options)
        lowered, used = plan.lowered, plan.lowered.used()
        fixed = [computation.stored[value] for value in lowered.folded.inputs]
        if fixed:
            self._mirrors.write_back()
        self._weights = DerivedWeights(lowered.folded, fixed, backend.shared_weights)
        arrays = {**computation.stored, **self._weights.arrays}
        held = {buffer: arrays[x] for x, buffer in lowered.resident.items()} | lowered.constants
        held = {buffer: array for buffer, array in held.items() if buffer in used}
        ensure(all(array.nbytes == buffer.nbytes for buffer, array in held.items()))
        with self._device:
            self._held = {buffer: self._mirrors.of(array) for buffer, array in held.items()}
            updated = (x for x in computation.updates if x.size != 0)
            self._written = {self._held[lowered.resident[x]] for x in updated}
            addresses = {buffer: mirror.block.ptr for buffer, mirror in self._held.items()}
            symbols = symbols_in(sizes_in(computation.graph())) if computation.symbols else {}
            typical = [hint_of(symbols[name]) for name in computation.symbols]
            self._frames = Frames(
                plan, backend.gpu, addresses, typical, backend.options.cudnn, backend.nccl
            )
            if not computation.symbols:
                self._frames.at(())

    @property
    def frame(self) -> Frame:
        """Of a program with no free size."""
        return self._frames.at(())

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        device, number = self._device, Numbers(dict(zip(self._work.symbols, sizes, strict=True)))
        with device:
            frame = self._frames.at(sizes)
            for place, feed in zip(frame.feeds.arrays, feeds, strict=True):
                place[...] = feed
            try:
                self._mirrors.upload()
                device.upload(frame.feeds.address, frame.feeds.host)
                self._mirrors.changed_on_device(self._written)
                # The libraries load code in their first call, which a capture does not allow.
                frame.replay() if frame.has_run else frame.run()
                device.download(frame.results.host, frame.results.address)
            finally:
                device.synchronize()
            frame.has_run = True
            results: list[Array] = [np.array(result) for result in frame.results.arrays]
            if self._plan.has_flag and not results.pop(0):
                self._mirrors.write_back()
                arrays = [*frame.feeds.arrays, *self._work.stored.values()]
                unrepeatable = {resized(op, number) for op in self._plan.host_operations}
                refuse(resized(self._work.graph(), number), arrays, unrepeatable)
        filled = iter(results)
        return [
            np.empty(resized(y.shape, number), y.dtype) if y.size == 0 else next(filled)
            for y in self._work.results
        ]

    def refresh(self) -> None:
        if self._plan.lowered.folded.inputs:
            with self._device:
                self._mirrors.write_back()
                self._weights.refresh()
                self._mirrors.changed_on_host(self._weights.arrays.values())


class CudaBackend(DeviceBackend, SymbolicBackend):
    copies: Mirrors
    nccl: Nccl | None = None  # without it, messages to other processes pass through the host

    def __init__(self, index: int, options: Options) -> None:
        self.gpu, self.options = open_gpu(index), options
        if options.cudnn:
            _ = self.gpu.cudnn  # refuse now if it is missing
        self.copies, self.shared_weights = Mirrors(self.gpu.device), SharedWeights()

    def compile(self, computation: Computation) -> Program:
        return CudaProgram(computation, self)
