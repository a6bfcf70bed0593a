"""Compiling many modules at once.

llvmlite runs one call at a time, and never gives back the memory that LLVM's code takes. So a large
program is compiled by short-lived processes, while this one writes the next module.
"""

import json
import queue
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, cast

from nnrt.backends.cpu import compiler
from nnrt.backends.cpu.target import Target

_MOST_WORKERS = 8
_SERVE = (
    "import json, sys; sys.path[:], target = json.loads(sys.argv[1]); "
    "from nnrt.backends.cpu.compiler import Target, serve; serve(Target(*target))"
)


def compile_all(sources: Iterator[str], target: Target, workers: int) -> Iterator[bytes]:
    """The object code of each source, in order. What no worker delivers is compiled here."""
    if not workers or not sys.executable or getattr(sys, "frozen", False):
        yield from (compiler.compile_object(source, target) for source in sources)
        return
    workers = min(workers, _MOST_WORKERS)
    idle = queue.SimpleQueue[subprocess.Popen[bytes] | None]()

    def compiled(source: str) -> bytes:
        worker = idle.get()
        try:
            return (worker and _ask(worker, source)) or compiler.compile_object(source, target)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in range(workers):
            idle.put(stack.enter_context(_started(target)))
        threads = ThreadPoolExecutor(workers, "nnrt-compile")
        stack.callback(threads.shutdown, cancel_futures=True)
        yield from threads.map(compiled, sources)


@contextmanager
def _started(target: Target) -> Iterator[subprocess.Popen[bytes] | None]:
    settings = json.dumps([list(map(str, sys.path)), [target.triple, target.cpu, target.features]])
    try:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is this process's to handle
        )
    except OSError:
        yield None
        return
    with suppress(BrokenPipeError), worker:
        try:
            yield worker
        finally:
            worker.kill()


def _ask(worker: subprocess.Popen[bytes], source: str) -> bytes:
    try:
        compiler.send(cast(BinaryIO, worker.stdin), source.encode())
        return compiler.receive(cast(BinaryIO, worker.stdout))
    except (OSError, MemoryError, OverflowError):  # the last two: it printed something else
        worker.kill()
        return b""
