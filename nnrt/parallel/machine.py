"""What the processes on one machine share out: its cores and its GPUs."""

import os
import re
import socket
import sys
from contextlib import suppress

from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cuda import libraries
from nnrt.base.errors import NnrtError
from nnrt.compiler.program import Backend, DeviceBackend
from nnrt.parallel.group import MpiGroup

_WITHOUT_INDEX = re.compile(r"(auto|cuda|cudnn)(:[a-z].*)?")


class Machine:
    def __init__(self, group: MpiGroup) -> None:
        self._group, self._host = group, socket.gethostname()
        self._cores = {0}
        if sys.platform == "linux":
            self._cores = os.sched_getaffinity(0)
        places = group.collect((self._host, self._cores))
        self.count = len({name for name, _ in places})
        self._neighbours = [cores for name, cores in places if name == self._host]
        self._index = sum(name == self._host for name, _ in places[: group.rank])

    def own_cores(self) -> int:
        """A launcher may have given each process cores of its own already."""
        sharing = sum(not self._cores.isdisjoint(cores) for cores in self._neighbours)
        return max(1, usable_cores() // sharing)

    def own_device(self, context: str) -> str:
        """The context's name with this process's GPU in it, unless it names one."""
        parts = _WITHOUT_INDEX.fullmatch(context)
        if parts and self._index and libraries.has_driver():
            with suppress(NnrtError, RuntimeError):  # opening the context will say what is wrong
                index = self._index % max(1, libraries.cupy_cuda().runtime.getDeviceCount())
                kind = "cudnn" if parts[1] == "auto" else parts[1]
                return f"{kind}:{index}{parts[2] or ''}"
        return context

    def link_gpus(self, backend: Backend) -> str | None:
        """Use NCCL if every process has it, and a GPU to itself. Says how GPUs will talk."""
        if not all(self._group.collect(isinstance(backend, DeviceBackend))):
            return None
        from nnrt.backends.cuda.nccl import Nccl
        from nnrt.backends.cuda.program import CudaBackend

        assert isinstance(backend, CudaBackend)
        group, device, nccl = self._group, backend.gpu.device, libraries.cupy_nccl()
        if any(group.collect(os.environ.get("NNRT_NCCL") == "0")):
            return "through the host"
        if len(set(group.collect((self._host, device.bus)))) < group.size:
            return "through the host, because some processes share a GPU"
        if not all(group.collect(nccl.available)):
            return "through the host, because NCCL is not installed"
        name = group.collect(b"" if group.rank else nccl.get_unique_id())[0]
        backend.nccl = Nccl(device, group.size, group.rank, name)
        return "through NCCL"
