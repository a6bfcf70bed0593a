"""A finished program as plain numbers, which can be cached and run without any graph.

Memory is named by *spaces*. Space 0 is the arena of the call, and every other is one array that all
calls share: a constant, a stored array or a derived weight. Where sizes are free, each feed and
result has a space too. Offsets and strides count bytes. A *word* is the number of a value that the
script's formulas give for the sizes of a call.
"""

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.formulas import Formulas
from nnrt.base.stored import Stored
from nnrt.base.whole_numbers import Bounds, stored_bounds

if TYPE_CHECKING:
    from nnrt.graph.core import Operation

_PRIMITIVES = "nnrt.graph"
_PLAIN = ("bool", "int", "float", "str", "Size")

# The spaces that every script has. An offset in the second is a plain number.
ARENA, NOWHERE, ARGUMENTS, SCRATCH, FIRST_SPACE = range(5)
NO_KERNEL = -1  # at the ends of a loop, whose units are the distance to the other end


class Work(NamedTuple):
    """Units are independent, so any thread may do any of them with the same result."""

    units: int
    cycles: int  # a rough total
    setup: int = 0  # the cycles that each separate range of units pays again


class Code(NamedTuple):
    objects: Sequence[bytes]
    names: Sequence[str]  # the symbol of each kernel


class Window(NamedTuple):
    """An array at the address in one of the arguments. Its shape and strides are words."""

    argument: int
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: str


class NativeRun(NamedTuple):
    """The steps that one native call runs."""

    start: int
    stop: int


class HostRun(NamedTuple):
    """An operation's NumPy form. `origin` names its function in refusals."""

    op: "Operation"
    origin: str
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    has_symbols: bool  # among the operation's arguments


class HostLoop(NamedTuple):
    """A loop that has a step in NumPy. `control` is its first argument, as in a native one."""

    control: int
    runs: Sequence["Run"]


Run = NativeRun | HostRun | HostLoop


class Script(NamedTuple):
    symbols: Sequence[str]
    formulas: Formulas
    arena_bytes: int  # a word
    # A row for each step: its kernel, its first argument, and the words of its `Work`.
    steps: Array
    arguments: Array  # a row for each: a space, and the word of an offset in it
    feeds: Sequence[Window]
    results: Sequence[Window]
    runs: Sequence[Run]


class Derivation(NamedTuple):
    """Folds, transforms and packs the stored arrays in `sources`, which are its script's feeds."""

    digest: str  # equal for derivations that give the same results from the same sources
    sources: Sequence[tuple[int, Shape]]  # which stored array each is, and its shape
    targets: Sequence[tuple[int, int]]  # a space and its size
    script: Script


class Executable(NamedTuple):
    code: Code
    script: Script
    constants: Sequence[tuple[int, bytes]]  # a space and its content
    stored: Sequence[tuple[int, int, int]]  # a space, its size, and which stored array it is
    derivations: Sequence[Derivation]
    spaces: int  # how many there are
    settings: Sequence[bytes]  # numbers that count as further stored arrays
    assumed: Sequence[tuple[int, Bounds | None]]  # which stored array, and what it held
    has_alarm: bool  # a last result, which is NaN if one has been rounded to an integer

    def suits(self, stored: Sequence[Stored]) -> bool:
        """Whether compiling for these arrays would give this program again."""
        return all(stored_bounds(stored[number]) == bounds for number, bounds in self.assumed)

    def to_bytes(self) -> bytes | None:
        """None if a step in NumPy has arguments that are more than numbers and words."""
        scripts = [self.script, *(derivation.script for derivation in self.derivations)]
        runs = [run for script in scripts for run in script.runs]
        return pickle.dumps(self) if all(map(_is_plain, runs)) else None

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Only for nnrt's own cache, which holds machine code and so is trusted in any form."""
        executable: Self = pickle.loads(content)
        return executable


def _is_plain(run: Run) -> bool:
    """Whether it means the same in another process, and loads without the compiler."""
    if not isinstance(run, HostRun):
        return isinstance(run, NativeRun) or all(map(_is_plain, run.runs))
    package = type(run.op).__module__.rpartition(".")[0]
    arguments = (x for x in vars(run.op).values() if not isinstance(x, np.dtype))
    return package == _PRIMITIVES and all(type(x).__name__ in _PLAIN for x in arguments)
