"""What the processes on one machine share out: its cores and its GPUs."""

import os
import re
import socket
import sys
from contextlib import suppress

from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cuda import libraries
from nnrt.base.errors import NnrtError
from nnrt.parallel.group import MpiGroup

_WITHOUT_INDEX = re.compile(r"(auto|cuda|cudnn)(:[a-z].*)?")


class Machine:
    def __init__(self, group: MpiGroup) -> None:
        host = socket.gethostname()
        self._cores = os.sched_getaffinity(0) if sys.platform == "linux" else {0}
        places = group.collect((host, self._cores))
        self.count = len({name for name, _ in places})
        self._neighbours = [cores for name, cores in places if name == host]
        self._index = sum(name == host for name, _ in places[: group.rank])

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
