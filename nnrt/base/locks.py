"""Locks for threads that share a model, in a process that may fork.

A child has only the thread that forked. Whatever another thread was in the middle of would stay
half done there: a compilation, an import, a write to the parameters. So a fork waits for such work,
and the child gets every lock free.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

# In seconds. The work may need something that the forking thread holds, such as logging's lock.
_FORK_PATIENCE = 60.0


class Lock:
    """Held by one thread, or shared by many. It is not reentrant, and a copy of it is free."""

    def __init__(self) -> None:
        self._renew()
        _locks.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """For work that changes nothing and takes no other lock. A fork does not wait for it."""
        with (mine := threading.Lock()):
            try:
                with self._queue, self._gate:
                    self._sharers.add(mine)
                yield
            finally:
                self._sharers.discard(mine)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with forks_waiting(), self._alone():
            yield

    @contextmanager
    def _alone(self, deadline: float | None = None) -> Iterator[None]:
        with self._queue:  # so that a thread that has just left cannot overtake one that waits
            (gate := self._gate).acquire()
        try:
            for sharer in list(self._sharers):
                patience = -1 if deadline is None else max(0, deadline - time.monotonic())
                if sharer.acquire(timeout=patience):
                    sharer.release()
            yield
        finally:
            gate.release()

    def _renew(self) -> None:
        self._queue, self._gate = threading.Lock(), threading.Lock()
        self._sharers: set[threading.Lock] = set()  # each is held until its thread is done


class _Thread(threading.local):
    def __init__(self) -> None:
        self.delays_forks = False
        self.fork = ExitStack()  # what this thread holds while it forks


_locks = WeakSet[Lock]()
_forking, _thread = Lock(), _Thread()


@contextmanager
def forks_waiting() -> Iterator[None]:
    """Make a fork in any other thread wait for the end of the block."""
    if _thread.delays_forks:
        yield
        return
    try:
        _thread.delays_forks = True
        with _forking.shared():
            yield
    finally:
        _thread.delays_forks = False


def _before_fork() -> None:
    if not _thread.delays_forks:  # or else the others may be waiting for this thread
        _thread.fork.enter_context(_forking._alone(time.monotonic() + _FORK_PATIENCE))


def _after_fork() -> None:
    _thread.fork.close()


def _in_child() -> None:
    _after_fork()
    for lock in _locks:
        lock._renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
