"""Numbers, names and blocks as C text."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from nnrt.base.arrays import Array, Shape, ceil_div
from nnrt.base.names import Names
from nnrt.compiler.memory import coalesce
from nnrt.compiler.printer import literal, register_type

_LONGEST_NAME = 40
_NUMBERS_IN_LINE = 6
# A compiler reads a string many times faster than numbers, and in a fraction of the memory.
_MOST_NUMBERS = 2**16
_BYTES_IN_STRING = 1024  # C99 promises 4095
_ESCAPES = np.array([rb"\%03o" % byte for byte in range(256)])


def identifiers(names: Iterable[str]) -> list[str]:
    """Lower-case tails for identifiers, one for each name and all different."""
    stems = ("_".join(re.findall("[a-z0-9]+", name.lower())) for name in names)
    taken = Names()
    return [taken.fresh(stem[:_LONGEST_NAME].rstrip("_") or "unnamed") for stem in stems]


def quotable(text: str) -> str:
    """`text` with nothing that could end a comment, start a trigraph or join two lines."""
    return re.sub(r"[^A-Za-z0-9_ @/.,:'()\[\]-]", "_", text)


def is_raw(array: Array) -> bool:
    """Whether the array is written as little-endian bytes."""
    return array.size > _MOST_NUMBERS


def array_name(name: str, array: Array) -> str:
    return f"{name}.values" if is_raw(array) else name


def array_definition(name: str, array: Array, qualifiers: str) -> Iterator[str]:
    kind, flat = register_type(array.dtype), np.ravel(array)
    if is_raw(array):
        raw = flat.astype(flat.dtype.newbyteorder("<")).view(np.uint8)
        rows = f"[{ceil_div(raw.size, _BYTES_IN_STRING)}][{_BYTES_IN_STRING}]"
        yield f"{qualifiers} union {{\n  unsigned char bytes{rows};\n"
        yield f"  {kind} values[{flat.size}];\n}} {name} = {{{{\n"
        for start in range(0, raw.size, _BYTES_IN_STRING):
            yield f'"{_ESCAPES[raw[start : start + _BYTES_IN_STRING]].tobytes().decode()}",\n'
        yield "}};\n\n"
        return
    yield f"{qualifiers} {kind} {name}[{flat.size}] = {{\n"
    for start in range(0, flat.size, _NUMBERS_IN_LINE):
        yield f"  {', '.join(map(literal, flat[start : start + _NUMBERS_IN_LINE]))},\n"
    yield "};\n\n"


def summed(*terms: str) -> str:
    return " + ".join(term for term in terms if term != "0").replace("+ -", "- ") or "0"


def scaled(counter: str, stride: int) -> str:
    if stride == 0 or counter == "0":
        return "0"
    return counter if stride == 1 else f"{stride} * {counter}"


class Body:
    """The statements of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scratch_bytes = 0
        self._depth = 1

    def add(self, *lines: str) -> None:
        self.lines += ["  " * self._depth + line for line in lines]

    def scratch(self, name: str, dtype: str, *shape: int) -> None:
        """Static, because a small device's stack is smaller still."""
        self.add(
            f"static {register_type(np.dtype(dtype))} {name}{''.join(f'[{n}]' for n in shape)};"
        )
        self.scratch_bytes += math.prod(shape) * np.dtype(dtype).itemsize

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    @contextmanager
    def loop(self, counter: str, stop: int | str, start: int | str = 0) -> Iterator[None]:
        with self.block(f"for (ptrdiff_t {counter} = {start}; {counter} < {stop}; {counter}++)"):
            yield

    @contextmanager
    def nest(self, counter: str, shape: Shape, strides: Sequence[Shape]) -> Iterator[list[str]]:
        """As few loops as walk `shape`. Yields the offset that each set of strides has inside."""
        sizes, merged = coalesce(shape, strides)
        names = [f"{counter}{axis}" if len(sizes) > 1 else counter for axis in range(len(sizes))]
        with ExitStack() as loops:
            for name, size in zip(names, sizes, strict=True):
                loops.enter_context(self.loop(name, size))
            yield [summed(*map(scaled, names, steps)) for steps in merged]
