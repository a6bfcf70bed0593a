"""Processes that compile.

llvmlite runs one call at a time, and never gives back the memory that LLVM's code takes. So a large
program is compiled by short-lived processes, while this one writes the next module.
"""

import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, cast

from nnrt.backends.cpu import compiler
from nnrt.backends.cpu.target import Target
from nnrt.base.processes import NO_WINDOW, own_python

_MOST_WORKERS = 8
_SERVE = (
    "import json, sys; sys.path[:], target = json.loads(sys.argv[1]); "
    "from nnrt.backends.cpu.compiler import Target, serve; serve(Target(*target))"
)

_Answer = queue.SimpleQueue[bytes]
_Jobs = queue.SimpleQueue[tuple[str, _Answer] | None]


class Workers(ExitStack):
    """Up to `most` processes, from `start` until the context ends.

    `concurrent.futures` would not do: it takes no work during a fork, which waits for this, or
    once the main thread has ended.
    """

    def __init__(self, target: Target, most: int) -> None:
        super().__init__()
        self._target, self._most, self._jobs = target, min(most, _MOST_WORKERS), _Jobs()
        self.started = 0

    def start(self, leaving: int = 0) -> None:
        """`leaving` is the number of cores that this process is still busy on."""
        with suppress(OSError, RuntimeError):  # no more processes or threads
            while own_python() and self.started < self._most - leaving:
                worker = self.enter_context(_started(self._target))
                threading.Thread(target=_feed, args=(worker, self._jobs), daemon=True).start()
                self.callback(self._jobs.put, None)
                self.started += 1

    def compile(self, sources: Iterable[str]) -> Iterator[bytes]:
        """The object code of each source, in order. What no worker delivers is compiled here."""
        if not self.started:
            yield from (compiler.compile_object(source, self._target) for source in sources)
            return
        asked = []
        for source in sources:
            self._jobs.put(job := (source, _Answer()))
            asked.append(job)
        for source, answer in asked:
            yield answer.get() or compiler.compile_object(source, self._target)


@contextmanager
def _started(target: Target) -> Iterator[subprocess.Popen[bytes]]:
    settings = json.dumps([list(map(str, sys.path)), [target.triple, target.cpu, target.features]])
    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE, settings],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # Ctrl-C is this process's to handle. The second is how Windows is told.
        start_new_session=True,
        creationflags=NO_WINDOW,
    )
    try:
        yield worker
    finally:
        with suppress(OSError), worker:  # closing the pipe to a dead process may fail
            worker.kill()


def _feed(worker: subprocess.Popen[bytes], jobs: _Jobs) -> None:
    for source, answer in iter(jobs.get, None):
        answer.put(_ask(worker, source))


def _ask(worker: subprocess.Popen[bytes], source: str) -> bytes:
    try:
        compiler.send(cast(BinaryIO, worker.stdin), source.encode())
        return compiler.receive(cast(BinaryIO, worker.stdout))
    except (OSError, ValueError, MemoryError, OverflowError):  # it is gone, or printed other things
        worker.kill()
        return b""
