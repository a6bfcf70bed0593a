"""The programs of one computation, by the sizes of its data: in memory, and on disk.

A later process finds a plain cpu program by the description's bytes. It then parses nothing, runs
no pass and imports little.
"""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.loaded import LoadedProgram, SharedWeights
from nnrt.backends.cpu.target import host_target
from nnrt.base import cache
from nnrt.base.arrays import Array
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.base.locks import Lock
from nnrt.runtime.parameters import Parameters, Reader, Writer

if TYPE_CHECKING:
    from nnrt.compiler.program import DeviceCopies
    from nnrt.runtime.bound_network import BoundNetwork

Key = tuple[object, ...]
_MOST_QUESTIONS = 8 * MOST_PROGRAMS


@dataclass(eq=False, repr=False)
class Variant(Reader):
    """A program for data of one shape. If its network has a pending size, it computes only that."""

    key: Key
    bound: BoundNetwork | None = None  # one from disk has none
    is_plain: bool = True  # whether its feeds are just the inputs, and its results the outputs
    is_random: bool = False
    writes: bool = False
    empty_results: Mapping[int, Array] = field(default_factory=dict)  # by their positions


class Disk(NamedTuple):
    """Where a computation's plain programs are kept, and how they are loaded."""

    key: str
    threads: int
    shared: SharedWeights


class ProgramCache:
    """Keeps the latest programs. Making one delays no thread whose program is there."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.writer = parameters, Writer()
        self.copies: DeviceCopies | None = None
        self.disk: Disk | None = None
        self._variants, self._making = OrderedDict[Key, Variant](), Lock()

    def obtain(self, key: Key, make: Callable[[], Variant]) -> Variant:
        try:
            self._variants.move_to_end(key)
            return self._variants[key]
        except KeyError:
            pass
        with self._making.exclusive():
            variant = self._variants.get(key) or self._fetch(key) or self._keep(make())
            self._variants[key] = variant
            alike = [k for k, x in list(self._variants.items()) if _asks(x) == _asks(variant)]
            if len(alike) > (_MOST_QUESTIONS if _asks(variant) else MOST_PROGRAMS):
                del self._variants[alike[0]]
            return variant

    def run(self, variant: Variant, feeds: Sequence[Array]) -> list[Array]:
        writer = self.writer if variant.writes else None
        return self.parameters.run(variant, feeds, self.copies, writer)

    def _keep(self, variant: Variant) -> Variant:
        program, bound = variant.program, variant.bound
        if self.disk and bound and variant.is_plain and isinstance(program, LoadedProgram):
            entry = json.dumps([program.key, list(bound.parameters)])
            cache.keep(cache.key_for(self.disk.key, variant.key), entry.encode())
        return variant

    def _fetch(self, key: Key) -> Variant | None:
        if not (self.disk and (entry := cache.fetch(cache.key_for(self.disk.key, key)))):
            return None
        address, names = json.loads(entry)
        if not (content := cache.fetch(address)):
            return None
        stored, (_, threads, shared) = self.parameters.stored, self.disk
        executable, held = Executable.from_bytes(content), [stored[name] for name in names]
        program = LoadedProgram(executable, held, host_target(), threads, shared, address)
        return Variant(program, key)


def _asks(variant: Variant) -> bool:
    return variant.bound is not None and variant.bound.pending is not None
