"""Compiling many modules at once.

llvmlite runs one call at a time, and never gives back the memory that LLVM's code takes. So a large
program is compiled by short-lived processes, while this one writes the next module.
"""

import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from nnrt.backends.cpu import compiler
from nnrt.backends.cpu.target import Target

_MOST_WORKERS = 8
_SERVE = (
    "import json, sys; sys.path[:], target = json.loads(sys.argv[1]); "
    "from nnrt.backends.cpu.compiler import Target, serve; serve(Target(*target))"
)

_Answer = queue.SimpleQueue[bytes]
_Jobs = queue.SimpleQueue[tuple[str, _Answer] | None]


def compile_all(sources: Iterator[str], target: Target, workers: int) -> Iterator[bytes]:
    """The object code of each source, in order. What no worker delivers is compiled here.

    `concurrent.futures` would not do: it takes no work during a fork, which waits for this, or
    once the main thread has ended.
    """
    # In a frozen program or a server that embeds Python, the executable is something else.
    has_python = Path(sys.executable or "").name.lower().startswith("python")
    jobs, started = _Jobs(), 0
    with ExitStack() as stack:
        with suppress(OSError, RuntimeError):  # no more processes or threads
            while has_python and started < min(workers, _MOST_WORKERS):
                worker = stack.enter_context(_started(target))
                threading.Thread(target=_feed, args=(worker, jobs), daemon=True).start()
                stack.callback(jobs.put, None)
                started += 1
        if not started:
            yield from (compiler.compile_object(source, target) for source in sources)
            return
        asked = []
        for source in sources:
            jobs.put(job := (source, _Answer()))
            asked.append(job)
        for source, answer in asked:
            yield answer.get() or compiler.compile_object(source, target)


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
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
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
