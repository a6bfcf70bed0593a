"""A finished program as plain numbers, which can be cached and run without any graph.

Memory is named by *spaces*. Space 0 is the arena of the call, and every other is one array that all
calls share: a constant, a stored array or a derived weight. Offsets and strides count bytes.
"""

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from nnrt.graph.core import Operation

_PRIMITIVES = "nnrt.graph"


class Work(NamedTuple):
    """Units are independent, so any thread may do any of them with the same result."""

    units: int
    cycles: float  # a rough total
    setup: float = 0  # the cycles that each separate range of units pays again


class Code(NamedTuple):
    """Kernel number `n` has the symbol `kernel_name(n)` and does `work[n]`."""

    objects: Sequence[bytes]
    work: Sequence[Work]


class Window(NamedTuple):
    space: int
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: str


class NativeRun(NamedTuple):
    """Kernels that one native call runs in turn. Each takes the next `counts[i]` pointers."""

    kernels: Sequence[int]
    counts: Sequence[int]
    spaces: Sequence[int]
    offsets: Sequence[int]


class HostRun(NamedTuple):
    """An operation's NumPy form. `origin` names its function in refusals."""

    op: "Operation"
    origin: str
    inputs: Sequence[Window]
    outputs: Sequence[Window]


class Script(NamedTuple):
    arena_bytes: int
    feeds: Sequence[Window]
    results: Sequence[Window]
    runs: Sequence[NativeRun | HostRun]


class Derivation(NamedTuple):
    """Folds, transforms and packs the stored arrays in `sources`, which are its script's feeds."""

    digest: str  # equal for derivations that give the same results from the same sources
    sources: Sequence[int]
    targets: Sequence[tuple[int, int]]  # a space and its size
    script: Script


class Executable(NamedTuple):
    code: Code
    script: Script
    constants: Sequence[tuple[int, bytes]]  # a space and its content
    stored: Sequence[tuple[int, int, int]]  # a space, its size, and which stored array it is
    derivations: Sequence[Derivation]

    def to_bytes(self) -> bytes | None:
        """None if a step in NumPy has arguments that are more than numbers and words."""
        scripts = [self.script, *(derivation.script for derivation in self.derivations)]
        steps = (run for script in scripts for run in script.runs if isinstance(run, HostRun))
        return pickle.dumps(self) if all(_is_plain(step.op) for step in steps) else None

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Only for nnrt's own cache, which holds machine code and so is trusted in any form."""
        executable: Self = pickle.loads(content)
        return executable


def kernel_name(number: int) -> str:
    return f"kernel{number}"


def _is_plain(op: "Operation") -> bool:
    """Whether it means the same in another process, and loads without the compiler."""
    package = type(op).__module__.rpartition(".")[0]
    return package == _PRIMITIVES and {*map(type, vars(op).values())} <= {bool, int, float, str}
