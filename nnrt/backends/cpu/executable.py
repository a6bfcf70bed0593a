"""A finished program as plain numbers, which can be cached and run without any graph.

Memory is named by *spaces*. Space 0 is the arena of the call, and every other is one array that all
calls share: a constant, a stored array or a derived weight. Offsets and strides count bytes.
"""

import base64
import importlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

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

    @classmethod
    def from_json(cls, data: Any) -> Self:
        runs = [
            HostRun(_operation(**row[0]), row[1], *map(_windows, row[2:]))
            if isinstance(row[0], dict)
            else NativeRun(*row)
            for row in data[3]
        ]
        return cls(data[0], _windows(data[1]), _windows(data[2]), runs)


class Derivation(NamedTuple):
    """Folds, transforms and packs the stored arrays in `sources`, which are its script's feeds."""

    recipe: str  # equal for derivations that give the same results from the same sources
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
        constants = [(space, _as_text(content)) for space, content in self.constants]
        parts = [self.code.to_json(), self.script, constants, self.stored, self.derivations]
        try:
            return json.dumps(parts, default=_operation_as_json).encode()
        except TypeError:
            return None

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


def _windows(rows: Any) -> list[Window]:
    return [Window(*row) for row in rows]


def _operation_as_json(op: object) -> dict[str, Any]:
    package, _, module = type(op).__module__.rpartition(".")
    if package != _PRIMITIVES or not {*map(type, vars(op).values())} <= {bool, int, float, str}:
        raise TypeError(op)
    return {"module": module, "name": type(op).__name__, "arguments": vars(op)}


def _operation(module: str, name: str, arguments: dict[str, Any]) -> Any:
    return getattr(importlib.import_module(f"{_PRIMITIVES}.{module}"), name)(**arguments)


def _as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()
