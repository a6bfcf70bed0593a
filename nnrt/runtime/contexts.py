"""Choosing a back end by name."""

from typing import NamedTuple

from nnrt.backends.program import Backend
from nnrt.base.errors import NnrtError, require
from nnrt.base.limits import MAX_THREADS


class Context(NamedTuple):
    name: str
    backend: Backend


def open_context(name: str, threads: int | None, recompute: bool = False) -> Context:
    """A context that is asked for by name never falls back to another."""
    require(
        threads is None or 1 <= threads <= MAX_THREADS,
        f"threads must be from 1 to {MAX_THREADS}, found {threads}",
    )
    if name in ("cpu", "auto"):
        from nnrt.backends.cpu.program import CpuBackend

        return Context("cpu", CpuBackend(threads, recompute=recompute))
    if name == "numpy":
        require(not recompute, "recomputing needs the cpu context; numpy runs the graph as it is")
        from nnrt.backends.numpy.program import NumpyBackend

        return Context("numpy", NumpyBackend())
    raise NnrtError(f"context {name!r} is not available; choose cpu, numpy or auto")
