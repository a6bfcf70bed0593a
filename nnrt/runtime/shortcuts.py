"""Finished cpu programs of an executor, in memory and in the cache.

They serve networks whose outputs follow from inputs and parameters alone. A later process finds one
by the description's bytes, and so parses nothing, runs no pass and imports little.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.loaded import LoadedProgram, SharedWeights
from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cpu.target import host_target
from nnrt.backends.cuda import libraries
from nnrt.base import cache
from nnrt.base.arrays import Array, Shape
from nnrt.base.limits import MAX_THREADS, MOST_PROGRAMS
from nnrt.base.locks import Recent
from nnrt.format.bundle import serialized_description
from nnrt.runtime.model_data import ModelData, Reader

if TYPE_CHECKING:
    from nnrt.backends.cpu.program import CpuBackend
    from nnrt.runtime.contexts import Context

_DEBUGGING_SWITCHES = ("NNRT_SKIP_PASSES", "NNRT_DUMP")


class Request(NamedTuple):
    """The arguments of `Model.executor`."""

    name: str | None
    network: str | None
    outputs: Sequence[str]
    batch_size: int | None
    ctx: str
    threads: int | None
    wrt: Sequence[str]
    seed: int | None


class Outline(NamedTuple):
    """What an executor tells without running."""

    ctx: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]


class Shortcuts:
    def __init__(self, model: ModelData, request: Request, context: Context | None) -> None:
        self._parameters, self._threads = model.parameters, request.threads or usable_cores()
        self._shared = SharedWeights()
        if context:
            self._shared = cast("CpuBackend", context.backend).shared_weights
        self._held: Recent[tuple[Shape, ...], Reader | None] = Recent(MOST_PROGRAMS)
        shapes = [(name, entry.shape) for name, entry in self._parameters.stored.items()]
        choice = request.name, request.network, tuple(request.outputs), request.batch_size
        types = model.typing and model.typing.types
        self._key = cache.key_for(
            serialized_description(model), types, shapes, choice, host_target().identity
        )

    @classmethod
    def open(cls, model: ModelData, request: Request, context: Context | None) -> Shortcuts | None:
        """None if the request is for more than plain runs on cpu, or may have to be refused.

        If the request's `context` is open already, derived weights are shared with its programs.
        """
        is_auto = request.ctx == "auto" and not (libraries.has_driver() and libraries.has_cupy())
        is_valid = (request.seed or 0) >= 0 and (
            request.threads is None or 1 <= request.threads <= MAX_THREADS
        )
        is_debugged = any(map(os.environ.get, _DEBUGGING_SWITCHES))
        is_special = request.wrt or model.parameters.made_up or model.template or is_debugged
        is_plain = (is_auto or request.ctx == "cpu") and is_valid and not is_special
        return cls(model, request, context) if is_plain else None

    def context(self) -> Context:
        """One whose programs share their derived weights with those from the cache."""
        from nnrt.backends.cpu.program import CpuBackend
        from nnrt.runtime.contexts import Context

        backend = CpuBackend(self._threads)
        backend.shared_weights = self._shared
        return Context("cpu", backend)

    def fetch_outline(self) -> Outline | None:
        if not (entry := cache.fetch(self._key)):
            return None
        ctx, *ports = json.loads(entry)
        inputs, outputs = ({name: tuple(shape) for name, shape in each.items()} for each in ports)
        return Outline(ctx, inputs, outputs)

    def keep_outline(self, outline: Outline) -> None:
        cache.keep(self._key, json.dumps(outline).encode())

    def run(self, arrays: Sequence[Array]) -> list[Array] | None:
        """None if there is no program yet for inputs of these shapes."""
        shapes = tuple([array.shape for array in arrays])
        reader = self._held.obtain(shapes, lambda: self._fetch(shapes))
        return self._parameters.run(reader, arrays) if reader else None

    def keep_program(self, arrays: Sequence[Array], reader: Reader, names: Sequence[str]) -> None:
        """`names` are those of the program's stored arrays."""
        if isinstance(program := reader.program, LoadedProgram):
            shapes = tuple(array.shape for array in arrays)
            self._held.obtain(shapes, lambda: reader)
            cache.keep(cache.key_for(self._key, shapes), json.dumps([program.key, names]).encode())

    def _fetch(self, shapes: tuple[Shape, ...]) -> Reader | None:
        if not (entry := cache.fetch(cache.key_for(self._key, shapes))):
            return None
        key, names = json.loads(entry)
        if not (content := cache.fetch(key)):
            return None
        executable, stored = Executable.from_bytes(content), self._parameters.stored
        held = [stored[name] for name in names]
        return Reader(
            LoadedProgram(executable, held, host_target(), self._threads, self._shared, key)
        )
