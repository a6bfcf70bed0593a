"""Compiling a computation for a GPU, and running it."""

import functools
from collections.abc import Sequence

import numpy as np

from nnrt.backends.cuda.frame import Frame, Gpu, Staging
from nnrt.backends.cuda.mirrors import Mirrors
from nnrt.backends.cuda.nccl import Nccl
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.refusals import refuse
from nnrt.backends.cuda.weights import DerivedWeights, SharedWeights
from nnrt.base.arrays import Array
from nnrt.compiler.program import Computation, DeviceBackend, Program

open_gpu = functools.cache(Gpu)


class CudaProgram:
    """Calls from several threads take turns."""

    def __init__(self, computation: Computation, backend: "CudaBackend") -> None:
        self._work, self._mirrors, self._device = computation, backend.copies, backend.gpu.device
        self._plan = plan = make_plan(computation, backend.options)
        fixed = [computation.stored[value] for value in plan.folded.inputs]
        if fixed:
            self._mirrors.write_back()
        self._weights = DerivedWeights(plan.folded, fixed, backend.shared_weights)
        arrays = {**computation.stored, **self._weights.arrays}
        held = {buffer: arrays[value] for value, buffer in plan.resident.items()} | plan.constants
        assert all(array.nbytes == buffer.nbytes for buffer, array in held.items())
        with self._device:
            self._held = {buffer: self._mirrors.of(array) for buffer, array in held.items()}
            self._written = {self._held[plan.resident[x]] for x in computation.updates if x.size}
            self._feeds = Staging(self._device, plan.feeds)
            self._results = Staging(self._device, plan.results)
            external = {buffer: mirror.block.ptr for buffer, mirror in self._held.items()}
            external |= self._feeds.addresses | self._results.addresses
            self.frame = Frame(plan, backend.gpu, external, backend.options.cudnn, backend.nccl)
        self._is_warm = False

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        device = self._device
        with device:
            for place, feed in zip(self._feeds.arrays, feeds, strict=True):
                place[...] = feed
            try:
                self._mirrors.upload()
                device.upload(self._feeds.block.ptr, self._feeds.host)
                self._mirrors.changed_on_device(self._written)
                # The libraries load code in their first call, which a capture does not allow.
                self.frame.replay() if self._is_warm else self.frame.run()
                device.download(self._results.host, self._results.block.ptr)
            finally:
                device.synchronize()
            self._is_warm = True
            results: list[Array] = [np.array(result) for result in self._results.arrays]
            if self._plan.has_flag and not results.pop(0):
                self._mirrors.write_back()
                arrays = [*self._feeds.arrays, *self._work.stored.values()]
                refuse(self._work.graph(), arrays, self._plan.host_operations)
        filled = iter(results)
        return [next(filled) if y.size else np.empty(y.shape, y.dtype) for y in self._work.results]

    def refresh(self) -> None:
        if self._plan.folded.inputs:
            with self._device:
                self._mirrors.write_back()
                self._weights.refresh()
                self._mirrors.changed_on_host(self._weights.arrays.values())


class CudaBackend(DeviceBackend):
    copies: Mirrors
    nccl: Nccl | None = None  # without it, messages to other processes pass through the host

    def __init__(self, index: int, options: Options) -> None:
        self.gpu, self.options = open_gpu(index), options
        if options.cudnn:
            _ = self.gpu.cudnn  # refuse now if it is missing
        self.copies, self.shared_weights = Mirrors(self.gpu.device), SharedWeights()

    def compile(self, computation: Computation) -> Program:
        return CudaProgram(computation, self)
