"""Printing a kernel's scalar expression for a block of vectors."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from nnrt.backends.cpu import vector_math
from nnrt.backends.cpu.ir import INDEX, POINTER, Function, Index, Type, Var, clamped, dot
from nnrt.base.arrays import DType, Shape
from nnrt.compiler.kernels import Access, Apply, Expression, Incoming
from nnrt.graph.core import FLOAT32


class KernelCode(Function):
    """`kernel(arguments, begin, end, scratch)` does the units of work from `begin` to `end`.

    The arguments are a pointer for each slot, and then the value of each symbol.
    """

    def __init__(self, name: str, slots: int, symbols: Sequence[str]) -> None:
        super().__init__(name, [POINTER, INDEX, INDEX, POINTER])
        table, self.begin, self.end, self.scratch = self.parameters
        with self.on_entry():
            for number, symbol in enumerate(symbols, slots):
                self.symbols[symbol] = self.load(INDEX, self.offset(table, number, "i64"))
        self.pointers = [self.load(POINTER, self.offset(table, i, "ptr")) for i in range(slots)]


class Piece(NamedTuple):
    """One vector of a block: its distance from the block's corner, and its width."""

    shift: Shape
    width: int


@dataclass
class Block:
    """Straight-line code around one corner. Loads and operations that repeat are printed once."""

    code: KernelCode
    corner: Sequence[Index]
    vector_axis: int
    # An axis and the block's length along it. What is contiguous there is loaded and transposed.
    across: tuple[int, int] | None = None
    count: Var | None = None  # the lanes that exist, if the block is a vector that is cut short
    _seen: dict[object, Var] = field(default_factory=dict)

    def run(self, expression: Expression, piece: Piece, incoming: Sequence[Var] = ()) -> list[Var]:
        values: list[Var] = []
        for term in expression.terms:
            if isinstance(term, Access):
                value = self.load(term, piece)
            elif isinstance(term, Incoming):
                value = incoming[term.index].seen_as(vector_math.ELEMENTS[term.dtype])
            elif isinstance(term, Apply):
                operands = tuple(values[i] for i in term.operands)
                if (key := (term.op, operands)) not in self._seen:
                    operand_type = expression.terms[term.operands[-1]].dtype
                    self._seen[key] = vector_math.apply(term.op, operands, operand_type)
                value = self._seen[key]
            else:
                element = "i1" if term.dtype.kind == "b" else _stored_element(term.dtype)
                bits = FLOAT32 if element == "float" else f"i{term.dtype.itemsize}"
                number = term.evaluate().view(bits).item()
                value = self.code.literal(Type(element, piece.width), number)
            values.append(value)
        for term_index, access, accumulate in expression.stores:
            value = values[term_index]
            self.store(access, piece, value + self._read(access, piece) if accumulate else value)
        return values

    def run_along(
        self, epilogue: Expression, results: Sequence[Var], count: int, lanes: int
    ) -> None:
        """Run `epilogue` on `count` floats at each of `results`, which lie along the last axis."""
        for start in range(0, count, lanes):
            piece = Piece((0,) * self.vector_axis + (start,), min(lanes, count - start))
            places = (self.code.offset(result, start) for result in results)
            self.run(
                epilogue, piece, [self.code.load(Type("float", piece.width), x) for x in places]
            )

    def address(self, access: Access, shift: Shape, extra: Index = 0) -> Var:
        element = _stored_element(access.dtype)
        if access not in self._seen:
            start = dot(self.corner, access.strides)
            self._seen[access] = self.code.offset(self.code.pointers[access.slot], start, element)
        return self.code.offset(self._seen[access], dot(shift, access.strides) + extra, element)

    def load(self, access: Access, piece: Piece) -> Var:
        key = (access, dot(piece.shift, access.strides), piece.width)
        if key not in self._seen:
            if self.across and is_transposed(access, self.vector_axis, self.across[0]):
                self._load_transposed(access, piece, *self.across)
            if key not in self._seen:
                self._seen[key] = self._read(access, piece)
        return self._seen[key]

    def store(self, access: Access, piece: Piece, value: Var) -> None:
        code, step = self.code, access.strides[self.vector_axis]
        if access.dtype.kind == "b":
            value = value.convert("zext", "i8")
        if step == 1 and self.count:
            code.store_first(value, self.address(access, piece.shift), self.count)
        elif step == 1:
            code.store(value, self.address(access, piece.shift))
        else:
            for lane in range(piece.width):
                with code.when(self.count > lane) if self.count and lane else nullcontext():
                    place = self.address(access, piece.shift, lane * step)
                    code.store(code.lane(value, lane), place)

    def _read(self, access: Access, piece: Piece) -> Var:
        kind = Type(_stored_element(access.dtype), piece.width)
        step = access.strides[self.vector_axis]
        value = self.code.load_strided(kind, self.address(access, piece.shift), step, self.count)
        return value.compare("ne", "", 0) if access.dtype.kind == "b" else value

    def _load_transposed(self, access: Access, piece: Piece, axis: int, count: int) -> None:
        """Load the pieces along `axis` together, as rows, and swap rows for columns."""
        if min(piece.width, count) < 2:
            return
        code, step = self.code, access.strides[self.vector_axis]
        first = (*piece.shift[:axis], 0, *piece.shift[axis + 1 :])
        places = (self.address(access, first, n * step) for n in clamped(self.count, piece.width))
        rows = [code.load(Type("float", count), place) for place in places]
        for i, column in enumerate(code.transposed(rows, count)):
            self._seen[access, dot(first, access.strides) + i, piece.width] = column


def each_vector(
    code: Function, length: Index, lanes: int, is_whole: bool
) -> Iterator[tuple[Index, Var | None]]:
    """The body of a loop over this is printed for the whole vectors and for a short last one.

    It gets the vector's start, and the count of its lanes if it is the short one.
    """
    full = length // lanes
    with code.loop(0, full) as number:
        yield number * lanes, None
    if not is_whole:
        with code.when((rest := code.index(length - full * lanes)) > 0):
            yield full * lanes, rest


def panel_widths(code: Function, panel: Index, columns: int, width: int) -> Iterator[int]:
    """The body of a loop over this is printed for a whole panel and for a short last one."""
    full, tail = divmod(columns, width)
    if full:
        with code.when(code.index(panel) < full):
            yield width
    if tail:
        with code.when(code.index(panel).equals(full)):
            yield tail


def is_transposed(access: Access, vector_axis: int, axis: int) -> bool:
    strided = access.strides[vector_axis] not in (0, 1)
    return strided and access.strides[axis] == 1 and access.dtype == FLOAT32


def _stored_element(dtype: DType) -> str:
    """Types with no arithmetic here are still copied, as integers of their size."""
    return "float" if dtype == FLOAT32 else f"i{8 * dtype.itemsize}"
