"""The generators for paired products, and for the balanced lines that they multiply."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nnrt.backends.cpu.dots import Paired
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, each_vector
from nnrt.backends.cpu.ir import FLOAT, Function, Index, Type, Var, dot, unravel
from nnrt.backends.cpu.pairing import ROUGHNESS, SAFE_SQUARES, SCALE, SIGNS, SURPLUS
from nnrt.backends.cpu.product_kernel import ProductGenerator, TileWork
from nnrt.backends.cpu.reducers import across_lanes
from nnrt.backends.cpu.register_tile import LINE
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.vector_math import absolute, square_root
from nnrt.base.arrays import round_up
from nnrt.compiler.kernels import EpilogueKernel

_MOST_ROUGHNESS = 8  # as a multiple of the largest of a row's results in one panel
_TERMS_AHEAD = 16
_GROUP = Paired.group


class _Line:
    """The notes on some lines, from two passes over their terms. `joined` ends each sum."""

    def __init__(
        self, code: Function, lanes: int, joined: Callable[[Var], Var] = lambda x: x
    ) -> None:
        zero = code.literal(Type("float", lanes), 0)
        self._squares, self._sizes, self._surplus, self._rough = (code.cell(zero) for _ in range(4))
        self._joined = joined

    def measure(self, x: Var) -> None:
        self._squares.set(self._squares.get() + x * x)
        self._sizes.set(self._sizes.get() + absolute(x))

    def scale(self, terms: int) -> Var:
        """The power of two that is nearest to the root mean square."""
        squares = self._joined(self._squares.get())
        power = (square_root(squares * (2 / terms)).seen_as("i32") & 0x7F800000).seen_as("float")
        return ((squares > SAFE_SQUARES[0]) & (squares < SAFE_SQUARES[1])).select(power, 1)

    def add_pair(self, product: Var) -> None:
        self._surplus.set(self._surplus.get() + product)
        self._rough.set(self._rough.get() + product * product)

    def notes(self, scale: Var) -> list[Var]:
        """A line of zeros gives zeros, however its sums are rounded."""
        is_zero, surplus = (
            self._joined(self._sizes.get()).equals(0),
            self._joined(self._surplus.get()),
        )
        roughness = square_root(self._joined(self._rough.get())) + absolute(surplus)
        roughness = (self._joined(self._squares.get()) < math.inf).select(roughness, math.inf)
        return [
            surplus,
            is_zero.select(scale.like(0), scale),
            is_zero.select(scale.like(-math.inf), roughness),
        ]


def emit_balanced_rows(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work is a row or, if the input is transposed, a vector of them."""
    (((*row_shape, terms), x),), lanes = kernel.operands, target.lanes
    rows, is_turned = math.prod(row_shape), x.strides[-1] != 1
    with code.loop(code.begin, code.end) as unit:
        place = unravel(unit * lanes if is_turned else unit, row_shape)
        source = code.offset(code.pointers[x.slot], dot(place, x.strides[:-1]))
        if is_turned:
            pitch = terms + LINE  # which keeps the rows in different sets of the cache
            with code.loop(0, terms // lanes) as square:
                corner = code.offset(source, square * lanes * x.strides[-1])
                _transpose(
                    corner, x.strides[-1], code.offset(code.scratch, square * lanes), pitch, lanes
                )
            with code.loop(0, lanes) as row:
                _balance_row(
                    code, kernel, code.offset(code.scratch, row * pitch), [place[0] + row], lanes
                )
        else:
            _balance_row(code, kernel, source, place, lanes)
    return Work(rows // lanes if is_turned else rows, rows * (terms // 2 + 32))


def _transpose(source: Var, step: int, target: Var, pitch: int, lanes: int) -> None:
    """One square. What lies beside it in the source comes next or soon."""
    code, places = source.code, [source.code.offset(source, n * step) for n in range(lanes)]
    for place in places:
        code.prefetch(code.offset(place, lanes))
    rows = [code.load(Type("float", lanes), place) for place in places]
    for n, column in enumerate(code.transposed(rows, lanes)):
        code.store(column, code.offset(target, n * pitch))


def _balance_row(
    code: KernelCode, kernel: EpilogueKernel, source: Var, place: Sequence[Index], lanes: int
) -> None:
    vector, terms = Type("float", lanes), kernel.operands[0][0][-1]
    signs = code.pack([code.literal(FLOAT, SIGNS[n % len(SIGNS)]) for n in range(lanes)])
    is_first = code.pack([code.literal(Type("i1"), n % _GROUP == 0) for n in range(lanes)])

    def cells() -> Iterator[tuple[Index, Var]]:
        for start, count in each_vector(code, terms, lanes, terms % lanes == 0):
            yield start, code.load_strided(vector, code.offset(source, start), 1, count)

    line = _Line(code, lanes, functools.partial(across_lanes, "sum"))
    for _, cell in cells():
        line.measure(cell)
    scale = line.scale(terms)
    factors = code.splat(1 / scale, lanes) * signs
    for start, cell in cells():
        _give(code, kernel, [*place, start], scaled := cell.rounded("", "fmul", factors))
        neighbours = code.shuffle(scaled, scaled, [n ^ 1 for n in range(lanes)])
        line.add_pair(is_first.select(scaled * neighbours, 0))
    notes = line.notes(scale)
    notes += [scale.like(0)] * (lanes - len(notes))
    _give(code, kernel, [*place, round_up(terms, lanes)], code.pack(notes))


def emit_balanced_columns(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """The first pass copies a panel to the scratch space, as its rows may lie far apart."""
    (((panels, terms, width), x),), lanes = kernel.operands, target.lanes
    vector, starts, steps = Type("float", lanes), range(0, width, lanes), kernel.shape[1] - 1
    with code.loop(code.begin, code.end) as panel:
        lines = [_Line(code, lanes) for _ in starts]
        source, (_, down, across) = (
            code.offset(code.pointers[x.slot], panel * x.strides[0]),
            x.strides,
        )
        if across != 1:
            with code.loop(0, len(starts) * (terms // lanes)) as square:
                left, top = (n * lanes for n in unravel(square, (len(starts), terms // lanes)))
                corner = code.offset(source, left * across + top)
                _transpose(
                    corner, across, code.offset(code.scratch, top * width + left), width, lanes
                )
        with code.loop(0, terms) as term:
            for line, start in zip(lines, starts, strict=True):
                own = code.offset(code.scratch, term * width + start)
                if across == 1:
                    code.prefetch(code.offset(source, (term + _TERMS_AHEAD) * down + start))
                    code.store(code.load(vector, code.offset(source, term * down + start)), own)
                line.measure(code.load(vector, own))
        for start in range(terms * width, steps * _GROUP * width, lanes):
            code.store(code.literal(vector, 0), code.offset(code.scratch, start))
        scales = [line.scale(terms) for line in lines]
        factors = [1 / scale for scale in scales]
        with code.loop(0, steps) as step:
            is_turned = (code.index(step) & 1).equals(1)
            for line, start, factor in zip(lines, starts, factors, strict=True):
                places = (
                    code.offset(code.scratch, (step * _GROUP + n) * width + start)
                    for n in range(_GROUP)
                )
                cells = [code.load(vector, at).rounded("", "fmul", factor) for at in places]
                cells[1] = is_turned.select(-cells[1], cells[1])
                line.add_pair(cells[0] * cells[1])
                for n, cell in enumerate(cells):
                    _give(code, kernel, [panel, step, start * _GROUP + n * lanes], cell)
        notes = list(map(_Line.notes, lines, scales))
        roughest = functools.reduce(Var.at_least, (each[ROUGHNESS] for each in notes))
        roughest = code.splat(across_lanes("max", roughest), lanes)
        for start, (surplus, scale, _) in zip(starts, notes, strict=True):
            for n, note in enumerate((surplus, scale, roughest, scale.like(0))):
                _give(code, kernel, [panel, steps, start * _GROUP + n * lanes], note)
    return Work(panels, panels * terms * width // 2)


def _give(code: KernelCode, kernel: EpilogueKernel, corner: Sequence[Index], vector: Var) -> None:
    piece = Piece((0,) * len(corner), vector.type.lanes)
    Block(code, corner, len(corner) - 1).run(kernel.epilogue, piece, [vector])


def emit_paired_product(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    return _PairedGenerator(code, kernel, target).emit()


class _PairedGenerator(ProductGenerator):
    def __init__(self, code: KernelCode, kernel: EpilogueKernel, target: Target) -> None:
        ((*rows, self.pitch), a), ((one, panels, steps, step), b) = kernel.operands
        without_notes = ((*rows, (steps - 1) * _GROUP), a), ((one, panels, steps - 1, step), b)
        super().__init__(code, replace(kernel, operands=without_notes), target)
        self.stays_in_registers, self.vector = False, Type("float", target.lanes)
        self.starts = range(0, self.width, target.lanes)

    def _finish(self, work: TileWork, sums: Var) -> None:
        code, lanes = self.code, self.target.lanes
        notes = code.offset(self._panel(work.panel), self.depth * self.width, Paired.element)
        columns = [
            [
                code.load(self.vector, code.offset(notes, start * _GROUP + n * lanes))
                for n in range(3)
            ]
            for start in self.starts
        ]
        with code.loop(work.tile.start, work.tile.stop) as row:
            own = code.offset(self._row(row), self.pitch - lanes)
            line = [code.splat(code.load(FLOAT, code.offset(own, n)), lanes) for n in range(3)]
            places = [code.offset(sums, row * self.width + start) for start in self.starts]
            results = [
                code.cell(code.load(self.vector, place) - (line[SURPLUS] + column[SURPLUS]))
                for place, column in zip(places, columns, strict=True)
            ]
            largest = functools.reduce(Var.at_least, (absolute(x.get()) for x in results))
            is_fine = largest * _MOST_ROUGHNESS > line[ROUGHNESS] + columns[0][ROUGHNESS]
            with code.when(is_fine.seen_as(f"i{lanes}").equals(0)):
                for result, plain in zip(results, self._plain_sums(row, work.panel), strict=True):
                    result.set(plain)
            for place, result, column in zip(places, results, columns, strict=True):
                code.store(result.get() * line[SCALE] * column[SCALE], place)
        super()._finish(work, sums)

    def _row(self, row: Index) -> Var:
        return self.code.offset(self.code.pointers[self.a.slot], row * self.pitch)

    def _panel(self, panel: Index) -> Var:
        return self.code.offset(
            self.code.pointers[self.b.slot], panel * self.b.strides[1], Paired.element
        )

    def _plain_sums(self, row: Index, panel: Index) -> list[Var]:
        code, lanes = self.code, self.target.lanes
        terms, first = self._row(row), self._panel(panel)
        sums = [
            [code.cell(code.literal(self.vector, 0)) for _ in range(_GROUP)] for _ in self.starts
        ]
        with code.loop(0, self.depth) as step:
            for start, cells in zip(self.starts, sums, strict=True):
                address = code.offset(first, step * self.width + start, Paired.element)
                for n in range(_GROUP):
                    column = code.load(self.vector, code.offset(address, n * lanes))
                    scalar = code.load(FLOAT, code.offset(terms, step * _GROUP + n))
                    cells[n].set(cells[n].get() + code.splat(scalar, lanes) * column)
        return [functools.reduce(operator.add, (cell.get() for cell in cells)) for cells in sums]
