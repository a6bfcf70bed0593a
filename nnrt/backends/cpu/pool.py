"""The one thread pool. Workers spin in native code while there is work, and sleep here."""

import atexit
import ctypes
import math
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnrt.backends.cpu.library import Library
from nnrt.backends.cpu.pool_layout import RANGES, SPACING, YIELD
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target, host_target
from nnrt.base import cache
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.base.limits import MAX_THREADS
from nnrt.base.locks import Lock

_CYCLES_WORTH_SHARING = 4_000
_CYCLES_PER_CHUNK = 12_000
_MOST_CHUNKS_PER_THREAD = 32


def pool_key(target: Target) -> str:
    return cache.key_for("pool", target.identity)


class Pool:
    def __init__(self) -> None:
        target = host_target()
        if not (code := cache.fetch(key := pool_key(target))):
            from nnrt.backends.cpu.compiler import compile_object
            from nnrt.backends.cpu.pool_code import pool_source

            cache.keep(key, code := compile_object(pool_source(target), target))
        self._library = Library([code], target)
        address, number = ctypes.c_void_p, ctypes.c_int64
        self._lead = ctypes.CFUNCTYPE(None, address, address, number, number, address)(
            self._library.address("lead")
        )
        self._follow = ctypes.CFUNCTYPE(None, address, number, address)(
            self._library.address("follow")
        )
        self._reset()
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._board = aligned_zeros((RANGES + SPACING * MAX_THREADS,), "i8")
        self._board[YIELD] = _yield_function()
        self._address = self._board.ctypes.data
        self._in_use = threading.Lock()
        self._wanted = 0
        self._closed = False
        self._workers: list[threading.Thread] = []
        self._asleep: dict[int, threading.Lock] = {}

    def run(self, steps: int, count: int, threads: int, scratch: int) -> None:
        """Run `count` steps of the table at address `steps`. If the pool is taken, run alone."""
        if threads == 1 or not self._in_use.acquire(blocking=False):
            self._lead(self._address, steps, count, 1, scratch)
            return
        try:
            self._wanted = threads
            if self._asleep or len(self._workers) < threads - 1:
                self._wake(threads)
            self._lead(self._address, steps, count, threads, scratch)
        finally:
            self._wanted = 0
            self._in_use.release()

    def _wake(self, threads: int) -> None:
        for index in range(1, threads):
            if index > len(self._workers) and not self._closed:
                worker = threading.Thread(
                    target=self._work, args=(index,), name=f"nnrt-{index}", daemon=True
                )
                try:
                    worker.start()
                except RuntimeError:  # the process may have no more threads; the caller does more
                    return
                self._workers.append(worker)
            elif alarm := self._asleep.pop(index, None):
                alarm.release()

    def _work(self, index: int) -> None:
        scratch = aligned_zeros((SCRATCH_BYTES,), "u1")
        alarm = threading.Lock()
        alarm.acquire()
        while not self._closed:
            self._follow(self._address, index, scratch.ctypes.data)
            self._asleep[index] = alarm
            # A call that began just now has not seen this worker lie down.
            missed = self._wanted > index or self._closed
            if not missed or self._asleep.pop(index, None) is None:
                alarm.acquire()

    def _close(self) -> None:
        """Workers must leave the generated code before the interpreter unloads it."""
        self._closed = True
        self._wake(len(self._workers) + 1)
        for worker in self._workers:
            worker.join(timeout=1)


_pool: Pool | None = None
_creation = Lock()


def shared_pool() -> Pool:
    global _pool
    if _pool is None:
        with _creation.exclusive():
            _pool = _pool or Pool()
    return _pool


def chunk_counts(units: Array, cycles: Array, setup: Array, threads: int) -> Array:
    """Into how many claims to cut each step. Several each let a fast thread help a slow one."""
    sharers = np.minimum(threads, cycles // (_CYCLES_WORTH_SHARING // 2))
    smallest = np.maximum(sharers, 1) * np.maximum(_CYCLES_PER_CHUNK, 30 * setup)
    each = np.minimum(_MOST_CHUNKS_PER_THREAD, -(-cycles // smallest))
    return np.where(sharers < 2, 1, np.minimum(units, sharers * each))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, capped by its container's quota."""
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, b" ".join((cgroup / f).read_bytes() for f in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return min(cores, MAX_THREADS)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
