"""Ending every process when one fails or falls silent, with the cause said once."""

import os
import socket
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from mpi4py import MPI

_FAILED, _ALIVE, _DONE = range(3)  # tags
_TICK, _TICKS_PER_SIGN = 0.1, 5
_TICKS_TO_UNWIND = 20  # that the leader's main thread has to tidy up
_TICKS_FOR_LEADER = 100  # before a process that has failed speaks for itself


class OtherProcessFailed(BaseException):
    """Not an `Exception`, so that nothing handles it as this process's own."""


class Watch:
    """Each process tells the next that it is alive, and the leader if it fails."""

    def __init__(self, comm: MPI.Intracomm, patience: float, report: Callable[[str], None]) -> None:
        self._comm, self._patience, self._report = comm.Dup(), patience, report
        self._before, self._after = ((comm.rank + step) % comm.size for step in (-1, 1))
        self._failure: str | None = None
        self._closing, self._ending = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._failure:
            raise OtherProcessFailed(self._failure)

    def fail(self, cause: str) -> NoReturn:
        if self._comm.rank:
            cause = f"process {self._comm.rank} on {socket.gethostname()}: {cause}"
            sending = self._comm.isend(cause, 0, _FAILED)
            for _ in range(_TICKS_FOR_LEADER):
                sending.Test()
                time.sleep(_TICK)
        self._ending.acquire()  # for good: the other thread must not report as well
        self._report(cause)
        time.sleep(_TICK)  # for the launcher to pass it on
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add lines of its own
        MPI.COMM_WORLD.Abort(1)

    def close(self) -> None:
        """All processes have finished their work. MPI wants no message left unread."""
        self._closing.set()
        self._thread.join()
        self._sign(_DONE)
        status = MPI.Status()
        while status.tag != _DONE:
            self._comm.Recv(bytearray(), self._before, MPI.ANY_TAG, status)

    def _sign(self, tag: int) -> None:
        self._comm.Isend(b"", self._after, tag).Free()

    def _watch(self) -> None:
        # Ticks are counted, not seconds, so that a job may be suspended as a whole.
        ticks = silent = 0
        while not self._closing.wait(_TICK):
            if (ticks := ticks + 1) % _TICKS_PER_SIGN == 0:
                self._sign(_ALIVE)
            silent += 1
            while self._comm.Iprobe(self._before, _ALIVE):
                self._comm.Recv(bytearray(), self._before, _ALIVE)
                silent = 0
            if self._comm.Iprobe(MPI.ANY_SOURCE, _FAILED):
                self._failure = cause = self._comm.recv(tag=_FAILED)
                time.sleep(_TICK * _TICKS_TO_UNWIND)
                self.fail(cause)
            if silent * _TICK > self._patience:
                self.fail(
                    f"process {self._before} has given no sign of life for {self._patience:g} s. "
                    "It was killed or stopped, or its machine is out of reach"
                )
