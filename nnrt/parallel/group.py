"""Collectives on MPI. None blocks inside MPI, so a wait can give up its core, or be called off."""

import itertools
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cuda import libraries
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.compiler.program import Backend, DeviceBackend
from nnrt.graph.collectives import Transfers, rows_in
from nnrt.graph.reductions import Reducer

T = TypeVar("T")

_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}
_SECONDS_AWAKE = 0.003  # of a wait. Then it sleeps between looks, for a share of its length so far
_SHARE_ASLEEP = 0.01
_NAP = 0.0005  # the longest sleep

_give_way: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))
_WITHOUT_INDEX = re.compile(r"(auto|cuda|cudnn)(:[a-z].*)?")


class MpiGroup:
    """`check` is called during long waits, and may raise."""

    def __init__(self, comm: MPI.Intracomm, check: Callable[[], None]) -> None:
        self._comm, self._check = comm, check
        self.rank, self.size = comm.rank, comm.size
        self._tickets = itertools.cycle(range(2**16))
        self._sums: dict[int, tuple[MPI.Request, Array]] = {}
        self._lock, self._under_way = threading.Lock(), threading.Event()
        threading.Thread(target=self._drive, daemon=True).start()

    def barrier(self) -> None:
        self._wait(self._comm.Ibarrier())

    def collect(self, item: T) -> list[T]:
        self.barrier()
        return self._comm.allgather(item)

    def all_reduce(self, kind: Reducer, x: Array) -> Array:
        result = np.array(x, order="C")
        self._wait(self._comm.Iallreduce(MPI.IN_PLACE, result, _OPERATIONS[kind]))
        return result

    def all_gather(self, x: Array, rows: Sequence[int]) -> Array:
        x, result = np.ascontiguousarray(x), np.empty((sum(rows), *x.shape[1:]), x.dtype)
        self._wait(self._comm.Iallgatherv(x, (result, [count * x[0].size for count in rows])))
        return result

    def reduce_scatter(self, x: Array, rows: Sequence[int]) -> Array:
        x, result = np.ascontiguousarray(x), np.empty((rows[self.rank], *x.shape[1:]), x.dtype)
        self._wait(self._comm.Ireduce_scatter(x, result, [count * x[0].size for count in rows]))
        return result

    def exchange(self, x: Array, sends: Transfers, receives: Transfers) -> Array:
        x, result = np.ascontiguousarray(x), np.zeros((rows_in(receives), *x.shape[1:]), x.dtype)
        self._wait(
            *itertools.starmap(self._comm.Irecv, _pieces(result, receives)),
            *itertools.starmap(self._comm.Isend, _pieces(x, sends)),
        )
        return result

    def begin_sum(self, x: Array) -> int:
        result, ticket = np.array(x, order="C"), next(self._tickets)
        with self._lock:
            self._sums[ticket] = self._comm.Iallreduce(MPI.IN_PLACE, result), result
            self._under_way.set()
        return ticket

    def finish_sum(self, ticket: int) -> Array:
        with self._lock:
            request, result = self._sums.pop(ticket)
        self._wait(request)
        return result

    def _drive(self) -> None:
        """MPI moves data only while it is being called, and kernels do not call it."""
        while self._under_way.wait():
            time.sleep(_NAP)
            with self._lock:
                requests = [request for request, _ in self._sums.values()]
                if not requests or MPI.Request.Testall(requests):
                    self._under_way.clear()

    def _wait(self, *requests: MPI.Request) -> None:
        start = time.monotonic()
        while not MPI.Request.Testall(requests):
            if (waited := time.monotonic() - start) < _SECONDS_AWAKE:
                _give_way()
            else:
                self._check()
                time.sleep(min(waited * _SHARE_ASLEEP, _NAP))


def _pieces(x: Array, transfers: Transfers) -> Iterator[tuple[Array, int]]:
    end = 0
    for other, rows in transfers:
        end += rows
        yield x[end - rows : end], other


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
