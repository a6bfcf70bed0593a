"""The programs of one computation, by the sizes of its data: in memory, and on disk.

A later process finds a plain cpu program by the description's bytes. It then parses nothing, runs
no pass and imports little.
"""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.loaded import LoadedProgram, SharedWeights
from nnrt.backends.cpu.target import host_target
from nnrt.base import cache
from nnrt.base.arrays import Array
from nnrt.base.formulas import Guard
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.base.locks import Lock
from nnrt.base.whole_numbers import OutdatedError
from nnrt.runtime.interface import Intake, Key, Sizes
from nnrt.runtime.parameters import Compiled, Parameters, Reader, Writer

if TYPE_CHECKING:
    from nnrt.compiler.program import DeviceCopies
    from nnrt.runtime.bound_network import BoundNetwork
    from nnrt.runtime.stages import Stage

_MOST_CASES = 1024


class Check(NamedTuple):
    """The conditions that can be tested once the last of `symbols` has its value."""

    symbols: Sequence[str]
    guard: Guard

    def passes(self, sizes: Sizes) -> bool:
        return self.guard.holds([sizes[name] for name in self.symbols])


@dataclass(eq=False, repr=False)
class Variant:
    """The programs for all data whose shapes have one pattern, and whose sizes pass the checks."""

    pattern: Key
    checks: Sequence[Check]  # one before each stage
    plain: Compiled | None = None  # if its feeds are just the inputs, and its results the outputs
    stages: Sequence[Stage] = ()  # one from disk has none
    bound: BoundNetwork | None = None
    is_random: bool = False

    def accepts(self, sizes: Sizes) -> bool:
        """As far as `sizes` go. One that is pending has nothing to add once they go further."""
        known = [check for check in self.checks if all(name in sizes for name in check.symbols)]
        is_spent = self.bound and self.bound.is_pending and len(known) == len(self.checks)
        return not is_spent and all(check.passes(sizes) for check in known)


class Case(NamedTuple):
    """What serves data of one shape."""

    variant: Variant
    sizes: Sizes


class Disk(NamedTuple):
    """Where a computation's plain programs are kept, and how they are loaded."""

    key: str
    threads: int
    shared: SharedWeights


class _Shortcut(NamedTuple):
    check: Check
    executable: str  # its key
    symbols: Sequence[str]
    parameters: Sequence[str]


class ProgramCache:
    """Keeps the latest programs. Making one delays no thread whose program is there."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.writer = parameters, Writer()
        self.copies: DeviceCopies | None = None
        self.disk: Disk | None = None
        self.making = Lock()
        self._variants = OrderedDict[Variant, None]()  # the one that was used last comes last
        self._cases: dict[Key, Case] = {}

    def obtain(
        self,
        key: Key,
        intake: Intake,
        make: Callable[[Key, Sizes], Variant],
        measured: Sizes | None = None,
    ) -> Case:
        """`measured` has the sizes for which the variant that served `key` has proved wrong."""
        if not measured and (case := self._cases.get(key)):
            try:
                self._variants.move_to_end(case.variant)
                return case
            except KeyError:  # it has been dropped. `suppress` would slow every call
                pass
        pattern, given = intake.pattern(key)
        sizes = {**given, **(measured or {})}
        if not (variant := self._find(pattern, sizes)):
            with self.making.exclusive():
                variant = self._find(pattern, sizes) or self._add(
                    self._fetch(pattern, sizes) or self._keep(make(pattern, sizes))
                )
        if len(self._cases) >= _MOST_CASES:
            self._cases = {}
        self._cases[key] = case = Case(variant, given)
        return case

    def run(
        self, compiled: Compiled, feeds: Sequence[Array], sizes: Sizes, writes: bool = False
    ) -> list[Array]:
        """After an `OutdatedError`, nothing has changed, and the caller obtains a program anew."""
        reader, symbols = compiled
        values = [sizes[name] for name in symbols] if symbols else ()
        writer = self.writer if writes else None
        try:
            return self.parameters.run(reader, feeds, values, self.copies, writer)
        except OutdatedError:
            self._variants, self._cases = OrderedDict(), {}
            raise

    def _find(self, pattern: Key, sizes: Sizes) -> Variant | None:
        alike = (variant for variant in list(self._variants)[::-1] if variant.pattern == pattern)
        return next((variant for variant in alike if variant.accepts(sizes)), None)

    def _add(self, variant: Variant) -> Variant:
        """A pending one only leads to the next, which then does its work too."""
        kept = [x for x in list(self._variants) if not (x.bound and x.bound.is_pending)]
        self._variants = OrderedDict.fromkeys([*kept[1 - MOST_PROGRAMS :], variant])
        self._cases = {}
        return variant

    def _shortcuts(self, pattern: Key) -> list[_Shortcut]:
        entry = self.disk and cache.fetch(cache.key_for(self.disk.key, pattern))
        return pickle.loads(entry) if entry else []

    def _keep(self, variant: Variant) -> Variant:
        if self.disk and variant.plain and variant.bound:
            (reader, symbols), (check,) = variant.plain, variant.checks
            if isinstance(reader.program, LoadedProgram):
                new = _Shortcut(check, reader.program.key, symbols, list(variant.bound.parameters))
                entry = pickle.dumps([new, *self._shortcuts(variant.pattern)][:MOST_PROGRAMS])
                cache.keep(cache.key_for(self.disk.key, variant.pattern), entry)
        return variant

    def _fetch(self, pattern: Key, sizes: Sizes) -> Variant | None:
        for check, address, symbols, names in self._shortcuts(pattern):
            if self.disk and check.passes(sizes) and (content := cache.fetch(address)):
                stored, (_, threads, shared) = self.parameters.stored, self.disk
                executable, held = Executable.from_bytes(content), [stored[name] for name in names]
                if not executable.suits(held):
                    continue
                program = LoadedProgram(executable, held, host_target(), threads, shared, address)
                return Variant(pattern, [check], Compiled(Reader(program), symbols))
        return None
