"""A small builder of LLVM IR, so that generators read as loops and arithmetic."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from nnrt.graph.sizes import Factor, Size


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element == "float"

    @property
    def suffix(self) -> str:
        """As in the names of intrinsics."""
        element = {"float": "f32", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


FLOAT, INDEX, POINTER, VOID = Type("float"), Type("i64"), Type("ptr"), Type("void")


@dataclass(frozen=True)
class Var:
    """A register or a literal. `//` and `%` are for numbers that are not negative."""

    code: Function
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Var | float) -> Var:
        return other if isinstance(other, Var) else self.code.literal(self.type, other)

    def binary(self, for_integers: str, for_floats: str, other: Var | float) -> Var:
        opcode = f"{for_floats} contract" if self.type.is_float else for_integers
        return self.code.emit(self.type, f"{opcode} {self}, {self.like(other).name}")

    def compare(self, for_integers: str, for_floats: str, other: Var | float) -> Var:
        opcode = f"fcmp {for_floats}" if self.type.is_float else f"icmp {for_integers}"
        return self.code.emit(self.type.of("i1"), f"{opcode} {self}, {self.like(other).name}")

    def convert(self, opcode: str, element: str) -> Var:
        return self.code.emit(self.type.of(element), f"{opcode} {self} to {self.type.of(element)}")

    def seen_as(self, element: str) -> Var:
        """The same bits, in as many lanes of another type as they fill."""
        bits = [
            32 if name == "float" else 16 if name == "bfloat" else int(name[1:])
            for name in (self.type.element, element)
        ]
        kind = Type(element, self.type.lanes * bits[0] // bits[1])
        return self if kind == self.type else self.code.emit(kind, f"bitcast {self} to {kind}")

    def select(self, if_true: Var, if_false: Var | float) -> Var:
        return self.code.emit(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def equals(self, other: Var | float) -> Var:
        return self.compare("eq", "oeq", other)

    def at_least(self, other: Var | float) -> Var:
        """The larger of the two, or `other` if either is NaN."""
        return (self > other).select(self, other)

    def at_most(self, other: Var | float) -> Var:
        return (self < other).select(self, other)

    def __add__(self, other: Var | float) -> Var:
        return self if self.type == INDEX and other == 0 else self.binary("add", "fadd", other)

    def __mul__(self, other: Var | float) -> Var:
        return self if other == 1 else self.binary("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def rounded(self, for_integers: str, for_floats: str, other: Var) -> Var:
        """As `binary`, but never merged with a neighbour into a multiply-add."""
        opcode = for_floats if self.type.is_float else for_integers
        return self.code.emit(self.type, f"{opcode} {self}, {other.name}")

    def __sub__(self, other: Var | float) -> Var:
        return self.binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> Var:
        return self.like(other) - self

    def __neg__(self) -> Var:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __truediv__(self, other: Var | float) -> Var:
        return self.binary("sdiv", "fdiv", other)

    def __rtruediv__(self, other: float) -> Var:
        return self.like(other) / self

    def __floordiv__(self, other: Var | int) -> Var:
        return self if other == 1 else self.binary("udiv", "", other)

    def __mod__(self, other: Var | int) -> Var:
        return self.binary("urem", "", other)

    def __and__(self, other: Var | int) -> Var:
        return self.binary("and", "", other)

    def __or__(self, other: Var | int) -> Var:
        return self.binary("or", "", other)

    def __xor__(self, other: Var | int) -> Var:
        return self.binary("xor", "", other)

    def __lshift__(self, other: Var | int) -> Var:
        return self.binary("shl", "", other)

    def __rshift__(self, other: Var | int) -> Var:
        return self.binary("ashr", "", other)

    def __lt__(self, other: Var | float) -> Var:
        return self.compare("slt", "olt", other)

    def __gt__(self, other: Var | float) -> Var:
        return self.compare("sgt", "ogt", other)


Index = Var | int


class Cell(NamedTuple):
    """A variable. LLVM keeps it in a register."""

    address: Var
    type: Type

    def get(self) -> Var:
        return self.address.code.load(self.type, self.address)

    def set(self, value: Var) -> None:
        self.address.code.store(value, self.address)


class Function:
    def __init__(self, name: str, parameters: Sequence[Type]) -> None:
        self.name = name
        self.parameters = [Var(self, kind, f"%p{i}") for i, kind in enumerate(parameters)]
        self.declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._sections: list[list[str]] = [self._entry, []]
        self._count = 0
        self.symbols: dict[str, Var] = {}
        self._sizes: dict[Size, Var] = {}

    def __str__(self) -> str:
        body = "\n".join(line for section in self._sections for line in section)
        head = f"define void @{self.name}({', '.join(map(str, self.parameters))})"
        return f'{head} nounwind "prefer-vector-width"="512" {{\n{body}\nret void\n}}'

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def line(self, text: str) -> None:
        self._sections[-1].append(text)

    def emit(self, kind: Type, text: str) -> Var:
        result = Var(self, kind, self._fresh("%v"))
        self.line(f"{result.name} = {text}")
        return result

    def literal(self, kind: Type, number: float) -> Var:
        if isinstance(number, Size):
            assert kind == INDEX
            return self._size(number)
        if kind.is_float:
            (single,) = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", single).hex()
        else:
            text = str(int(number))
        return Var(self, kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")

    def index(self, number: Index) -> Var:
        return number if isinstance(number, Var) else self.literal(INDEX, number)

    def _size(self, size: Size) -> Var:
        """Computed once, on entry."""
        if size not in self._sizes:
            products = (math.prod(map(self._factor, term)) * n for term, n in size.terms.items())
            with self.on_entry():
                self._sizes[size] = self.index(sum(products))
        return self._sizes[size]

    def _factor(self, factor: Factor) -> Var:
        if factor.kind == "symbol":
            return self.symbols[factor.operands[0]]
        a, b = map(self.index, factor.operands)
        if factor.kind != "//":
            return a.at_most(b) if factor.kind == "min" else a.at_least(b)
        b = b.at_least(1)  # see `formulas.quotient`
        return (a < 0).select(a - (b - 1), a) / b

    def intrinsic(self, name: str, result: Type, *arguments: Var) -> Var:
        kinds = ", ".join(str(argument.type) for argument in arguments)
        self.declarations[f"declare {result} @llvm.{name}({kinds})"] = None
        call = f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, call)
        self.line(call)
        return Var(self, VOID, "")

    # Memory

    def offset(self, pointer: Var, count: Index, element: str = "float") -> Var:
        if count == 0:
            return pointer
        steps = self.index(count)
        return self.emit(steps.type.of("ptr"), f"getelementptr {element}, {pointer}, {steps}")

    def load(self, kind: Type, address: Var) -> Var:
        return self.emit(kind, f"load {kind}, {address}, align 1")

    def load_strided(self, kind: Type, address: Var, step: int, count: Var | None = None) -> Var:
        """With a `count`, which is at least 1, the lanes after that many touch no memory."""
        scalar = Type(kind.element)
        if count and step == 1:
            mask, zero = self.first_lanes(count, kind.lanes), self.literal(kind, 0)
            name = f"masked.load.{kind.suffix}.p0"
            return self.intrinsic(name, kind, address, self._unaligned, mask, zero)
        if count and step != 0:
            places = (
                self.offset(address, n * step, kind.element) for n in clamped(count, kind.lanes)
            )
            return self.pack([self.load(scalar, place) for place in places])
        if step == 1 or kind.lanes == 1:
            return self.load(kind, address)
        if step == 0:
            return self.splat(self.load(scalar, address), kind.lanes)
        if step == 2:
            # Ends on the last element wanted: one more might lie outside the buffer.
            span = self.load(Type(kind.element, 2 * kind.lanes - 1), address)
            return self.shuffle(span, span, range(0, 2 * kind.lanes, 2))
        places = (self.offset(address, i * step, kind.element) for i in range(kind.lanes))
        return self.pack([self.load(scalar, place) for place in places])

    def store(self, value: Var, address: Var) -> None:
        self.line(f"store {value}, {address}, align 1")

    def store_first(self, value: Var, address: Var, count: Var) -> None:
        mask, name = (
            self.first_lanes(count, value.type.lanes),
            f"masked.store.{value.type.suffix}.p0",
        )
        self.intrinsic(name, VOID, value, address, self._unaligned, mask)

    @property
    def _unaligned(self) -> Var:
        return self.literal(Type("i32"), 1)

    def prefetch(self, address: Var) -> None:
        """Into the second-level cache: strided rows would evict each other from the first.

        Any address is safe.
        """
        flags = (self.literal(Type("i32"), flag) for flag in (0, 2, 1))
        self.intrinsic("prefetch.p0", VOID, address, *flags)

    def stack(self, kind: Type, count: int = 1) -> Var:
        address = Var(self, POINTER, self._fresh("%s"))
        self._entry.append(f"{address.name} = alloca [{count} x {kind}], align 64")
        return address

    @contextmanager
    def on_entry(self) -> Iterator[None]:
        """Code that goes before all other."""
        self._sections.append(self._entry)
        yield
        self._sections.pop()

    def bookmark(self) -> list[str]:
        """A place where `cell` can set a variable that is only discovered later."""
        self._sections.append([])
        return self._sections[-2]

    def cell(self, initial: Var, at: list[str] | None = None) -> Cell:
        address = self.stack(initial.type)
        (self._sections[-1] if at is None else at).append(f"store {initial}, {address}")
        return Cell(address, initial.type)

    # Vectors

    def shuffle(self, first: Var, second: Var, lanes: Sequence[int]) -> Var:
        if len(lanes) == 1:
            return self.lane(first, lanes[0])
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        kind = Type(first.type.element, len(lanes))
        return self.emit(kind, f"shufflevector {first}, {second}, {mask}")

    def splat(self, scalar: Var, lanes: int) -> Var:
        if lanes == 1:
            return scalar
        kind = Type(scalar.type.element, lanes)
        first = self.emit(kind, f"insertelement {kind} poison, {scalar}, i32 0")
        return self.shuffle(first, first, [0] * lanes)

    def first_lanes(self, count: Var, lanes: int) -> Var:
        """A mask."""
        numbers = Var(self, Type("i32", lanes), f"<{', '.join(f'i32 {i}' for i in range(lanes))}>")
        return numbers < self.splat(count.convert("trunc", "i32"), lanes)

    def transposed(self, rows: Sequence[Var], width: int) -> list[Var]:
        """The first `width` columns of these vectors."""
        side = 1 << (max(len(rows), width) - 1).bit_length()
        square = [self.shuffle(row, row, [min(i, width) for i in range(side)]) for row in rows]
        square += square[-1:] * (side - len(rows))
        half = side // 2
        for _ in range(half.bit_length()):  # interleaving the halves log2(side) times transposes
            square = [
                self.shuffle(
                    square[i],
                    square[i + half],
                    [start + j // 2 + j % 2 * side for j in range(side)],
                )
                for i in range(half)
                for start in (0, half)
            ]
        return [self.shuffle(column, column, range(len(rows))) for column in square[:width]]

    def look_up(self, table: Sequence[float], index: Index) -> Var:
        cells = ", ".join(str(self.literal(FLOAT, number)) for number in table)
        return self.emit(
            FLOAT, f"extractelement <{len(table)} x float> <{cells}>, {self.index(index)}"
        )

    def lane(self, vector: Var, index: int) -> Var:
        if vector.type.lanes == 1:
            return vector
        return self.emit(Type(vector.type.element), f"extractelement {vector}, i32 {index}")

    def pack(self, scalars: Sequence[Var]) -> Var:
        kind = Type(scalars[0].type.element, len(scalars))
        vector = Var(self, kind, "poison")
        for index, scalar in enumerate(scalars):
            vector = self.emit(kind, f"insertelement {vector}, {scalar}, i32 {index}")
        return vector

    # Control flow

    @contextmanager
    def when(self, condition: Var) -> Iterator[None]:
        inside, after = self._fresh("then"), self._fresh("after")
        self.line(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator[Exit]:
        top, after = self._fresh("loop"), self._fresh("after")
        self.line(f"br label %{top}\n{top}:")
        yield Exit(self, after)
        self.line(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Index, stop: Index) -> Iterator[Index]:
        if isinstance(start, int) and stop == start + 1:
            yield start
            return
        counter = self.cell(self.index(start))
        with self.when(self.index(start) < stop), self.forever() as leave:
            index = counter.get()
            yield index
            counter.set(following := index + 1)
            leave.when(following.equals(stop))


class Exit(NamedTuple):
    code: Function
    label: str

    def when(self, condition: Var) -> None:
        onward = self.code._fresh("next")
        self.code.line(f"br {condition}, label %{self.label}, label %{onward}\n{onward}:")


def module_source(functions: Sequence[Function]) -> str:
    declarations = {line: None for function in functions for line in function.declarations}
    return "\n".join([*declarations, *map(str, functions)])


def clamped(count: Var | None, lanes: int) -> list[Index]:
    """The number of each lane, or that of the last one within `count`."""
    return [*range(lanes)] if count is None else [0, *map((count - 1).at_most, range(1, lanes))]


def unravel(flat: Index, shape: Sequence[int]) -> list[Index]:
    """The row-major coordinates of `flat`."""
    coordinates: list[Index] = []
    for size in reversed(shape[1:]):
        coordinates.append(flat % size if size != 1 else 0)
        flat = flat // size
    return [flat if shape[0] != 1 else 0, *reversed(coordinates)] if shape else []


def dot(coordinates: Sequence[Index], strides: Sequence[int]) -> Index:
    total: Index = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        if stride != 0:
            total = total + coordinate * stride
    return total
