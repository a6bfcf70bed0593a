"""A finished program as plain numbers, which can be cached and run without any graph.

Memory is named by *spaces*. Space 0 is the arena of the call, and every other is one array that all
calls share: a constant, a stored array or a derived weight. Offsets and strides count bytes.
"""

import base64
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from nnrt.base.arrays import Array


class Work(NamedTuple):
    """Units are independent, so any thread may do any of them with the same result."""

    units: int
    cycles: float  # a rough total
    setup: float = 0  # the cycles that each separate range of units pays again


class Code(NamedTuple):
    """Kernel number `n` has the symbol `kernel_name(n)` and does `work[n]`."""

    objects: Sequence[bytes]
    work: Sequence[Work]

    def to_json(self) -> Any:
        return [list(map(_as_text, self.objects)), self.work]

    @classmethod
    def from_json(cls, data: Any) -> Self:
        return cls(list(map(base64.b64decode, data[0])), [Work(*row) for row in data[1]])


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
    compute: Callable[[Sequence[Array]], Sequence[Array]]
    inputs: Sequence[Window]
    outputs: Sequence[Window]


class Script(NamedTuple):
    arena_bytes: int
    feeds: Sequence[Window]
    results: Sequence[Window]
    runs: Sequence[NativeRun | HostRun]

    @classmethod
    def from_json(cls, data: Any) -> Self:
        feeds, results = ([Window(*row) for row in rows] for rows in data[1:3])
        return cls(data[0], feeds, results, [NativeRun(*row) for row in data[3]])


class Derivation(NamedTuple):
    """Folds, transforms and packs the stored arrays in `sources`, which are its script's feeds."""

    recipe: str  # equal for derivations that give the same results from the same sources
    sources: Sequence[int]
    targets: Sequence[tuple[int, int]]  # a space and its size
    script: Script


class Image(NamedTuple):
    code: Code
    script: Script
    constants: Sequence[tuple[int, bytes]]  # a space and its content
    stored: Sequence[tuple[int, int, int]]  # a space, its size, and which stored array it is
    derivations: Sequence[Derivation]

    @property
    def is_plain(self) -> bool:
        """Whether it is only numbers, with no step in Python."""
        scripts = [self.script, *(derivation.script for derivation in self.derivations)]
        return all(isinstance(run, NativeRun) for script in scripts for run in script.runs)

    def to_bytes(self) -> bytes:
        constants = [(space, _as_text(content)) for space, content in self.constants]
        return json.dumps([self.code.to_json(), self.script, constants, *self[3:]]).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        code, script, constants, stored, derivations = json.loads(content)
        return cls(
            Code.from_json(code),
            Script.from_json(script),
            [(space, base64.b64decode(text)) for space, text in constants],
            stored,
            [Derivation._make([*row[:3], Script.from_json(row[3])]) for row in derivations],
        )


def kernel_name(number: int) -> str:
    return f"kernel{number}"


def _as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()
