"""Collectives on MPI. None blocks inside MPI, so a wait can give up its core, or be called off."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from nnrt.base.arrays import Array
from nnrt.graph.collectives import Transfers, rows_in
from nnrt.graph.reductions import Reducer

T = TypeVar("T")

_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}
_SECONDS_AWAKE = 0.003  # of a wait. Then it sleeps between looks, for a share of its length so far
_SHARE_ASLEEP = 0.01
_NAP = 0.0005  # the longest sleep

_give_way: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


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
