"""The generator for fused elementwise work and reductions: pooling and depthwise layers too."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, is_transposed, panel_widths
from nnrt.backends.cpu.ir import Cell, Index, Var, dot, unravel
from nnrt.backends.cpu.reducers import across_lanes, combine, identity
from nnrt.backends.cpu.target import Target
from nnrt.base.arrays import Shape, ceil_div
from nnrt.compiler.fusion import operation_cost
from nnrt.compiler.kernels import Access, Apply, MapKernel
from nnrt.compiler.memory import coalesce, row_major, span
from nnrt.graph.reductions import Reducer
from nnrt.graph.sizes import hint_of, hints, is_surely_at_most, is_symbolic
from nnrt.graph.views import permuted

_LARGEST_BLOCK = 512  # terms in one block of straight-line code
_FEW_TAPS, _ENOUGH_SUMS = 16, 5
_ENOUGH_UNITS = 256
_ROWS_AHEAD = 32
_ANY_LENGTH = (
    2**10 * 3**2 * 5 * 7 * 11
)  # stands for a free one: it is long, and any block divides it
_LONGEST_RUN = (
    256  # terms that an accumulator takes, in a sum of free length, before it starts anew
)


@dataclass(frozen=True)
class Blocking:
    vector_axis: int
    sizes: tuple[int, ...]  # the block's length along each axis
    across: int | None = None  # the axis along which loads are transposed
    split_accumulators: bool = False  # unrolled turns of a reduction each get their own


def coalesced(kernel: MapKernel) -> MapKernel:
    """The same kernel with as few axes as possible, and at least one."""
    # Walking the reduced axes alone is one more set of strides, which keeps the two kinds apart.
    reduced = tuple(step * (i in kernel.axes) for i, step in enumerate(row_major(kernel.shape)))
    old = [reduced, *(access.strides for access in kernel.accesses())]
    shape, new = coalesce(kernel.shape, old)
    change = {before: after or (0,) for before, after in zip(old, new, strict=True)}
    return replace(
        kernel,
        shape=shape or (1,),
        axes=tuple(axis for axis, step in enumerate(change[reduced]) if step != 0),
        body=kernel.body.restrided(change.__getitem__),
        epilogue=kernel.epilogue.restrided(change.__getitem__),
    )


def choose_blocking(kernel: MapKernel, target: Target) -> Blocking:
    shape = [_ANY_LENGTH if is_symbolic(size) else size for size in kernel.shape]
    axes = range(len(shape))
    vector_axis = min(reversed(axes), key=lambda axis: cycles(kernel, axis, target))
    sizes = [min(shape[axis], target.lanes) if axis == vector_axis else 1 for axis in axes]
    terms = len(kernel.body.terms) + 1

    if not kernel.reductions:
        for axis in axes if terms * target.lanes <= _LARGEST_BLOCK else ():
            if any(is_transposed(load, vector_axis, axis) for load in kernel.body.loads()):
                sizes[axis] = min(shape[axis], target.lanes)
                return Blocking(vector_axis, tuple(sizes), across=axis)
        return Blocking(vector_axis, tuple(sizes))

    room = max(1, target.registers * 3 // 8 // len(kernel.reductions))  # for accumulators
    window = math.prod(shape[axis] for axis in kernel.axes)
    is_filter = vector_axis not in kernel.axes and any(
        is_shared(x, kernel) for x in kernel.body.loads()
    )
    is_small = window * terms <= _LARGEST_BLOCK // 2 and not (is_filter and window > _FEW_TAPS)
    unrolled = vector_axis not in kernel.axes and is_small
    if unrolled:
        for axis in kernel.axes:
            sizes[axis] = shape[axis]
        room = min(room, 8, _LARGEST_BLOCK // (window * terms + len(kernel.epilogue.terms)))
    # Neighbouring results that share a load are computed together.
    for axis in reversed(axes):
        shares = any(x.strides[axis] == 0 and is_shared(x, kernel) for x in kernel.body.loads())
        if shares and axis != vector_axis and axis not in kernel.axes and room > 1:
            sizes[axis] = _even_block(shape[axis], room)
            room //= sizes[axis]
    if unrolled:
        return Blocking(vector_axis, tuple(sizes))
    together, last = math.prod(sizes) // sizes[vector_axis], kernel.axes[-1]
    if is_filter and together >= _ENOUGH_SUMS:  # with a row of taps, they share the input's loads
        sizes[last] = _even_block(shape[last], max(1, _LARGEST_BLOCK // (terms * together)))
        return Blocking(vector_axis, tuple(sizes))
    # Several accumulators hide the latency of each.
    # Their number decides the order of the sums, so it must not depend on what else is fused in.
    room = max(1, target.registers // 8 // together)
    vectors = _even_block(ceil_div(shape[vector_axis], target.lanes), room)
    sizes[vector_axis] = min(shape[vector_axis], vectors * target.lanes)
    if last != vector_axis:
        sizes[last] = _even_block(shape[last], room // vectors)
    return Blocking(vector_axis, tuple(sizes), split_accumulators=True)


def cycles(kernel: MapKernel, vector_axis: int, target: Target) -> float:
    """A rough time for the kernel with its vectors along `vector_axis`."""
    shape = [max(1, hint_of(size)) for size in kernel.shape]
    length = shape[vector_axis]
    width = length / ceil_div(length, target.lanes)
    cost = 1 + sum(operation_cost(t.op) for t in kernel.body.terms if isinstance(t, Apply)) / 2
    cost += sum(1 if x.strides[vector_axis] in (0, 1) else width for x in kernel.body.loads())
    cost += sum(2 if x.access.strides[vector_axis] == 1 else 3 * width for x in kernel.body.stores)
    size = math.prod(shape)
    results = size // math.prod(shape[axis] for axis in kernel.axes)
    finish = len(kernel.epilogue.terms)
    finish_each = finish + 8 if vector_axis in kernel.axes else finish / width
    return size * cost / width + results * finish_each


def is_shared(load: Access, kernel: MapKernel) -> bool:
    """Whether it changes along the sum but serves several results, as a filter does."""
    return any(load.strides[axis] != 0 for axis in kernel.axes) and any(
        step == 0 for axis, step in enumerate(load.strides) if axis not in kernel.axes
    )


def _even_block(length: int, most: int) -> int:
    """A block up to `most` that divides `length`, if that costs little: a tail doubles the code."""
    dividing = max(size for size in range(1, most + 1) if length % size == 0)
    return dividing if 2 * dividing >= min(most, length) else min(most, length)


class _Span(NamedTuple):
    start: Index
    length: int
    filled: Var | None = None  # how many of these cells exist, if not all


_Position = Mapping[int, _Span]  # by axis


def emit_map(code: KernelCode, kernel: MapKernel, target: Target) -> Work:
    return _MapGenerator(code, coalesced(kernel), target).emit()


def emit_whole_map(code: KernelCode, kernel: MapKernel, target: Target) -> Work:
    """As a part of one unit of another kernel's work."""
    return _MapGenerator(code, coalesced(kernel), target).emit(enough_units=1)


class _MapGenerator:
    def __init__(self, code: KernelCode, kernel: MapKernel, target: Target) -> None:
        self.code, self.kernel, self.target = code, kernel, target
        self.blocking = choose_blocking(kernel, target)
        self.axes = range(len(kernel.shape))
        self.blocks = list(map(ceil_div, kernel.shape, self.blocking.sizes))

    def emit(self, enough_units: int = _ENOUGH_UNITS) -> Work:
        kernel = self.kernel
        kept = [axis for axis in self.axes if axis not in kernel.axes]
        shared: list[int] = []  # the axes that units of work divide
        units = 1
        for axis in kept:
            if hint_of(units) < enough_units and not self._collides(axis):
                shared.append(axis)
                units *= self.blocks[axis]
        order = shared + [axis for axis in kept if axis not in shared]
        compute = self._reduce if kernel.reductions else self._map
        with self._each_unit(shared) as numbers:
            for position in self._positions(order, {}, numbers):
                compute(position)
        size, total = (
            math.prod(kernel.shape),
            cycles(kernel, self.blocking.vector_axis, self.target),
        )
        if is_symbolic(size):
            return Work(units, size * math.ceil(16 * total / max(1, hint_of(size))) // 16)
        return Work(units, int(total))

    @contextmanager
    def _each_unit(self, shared: Sequence[int]) -> Iterator[dict[int, Index]]:
        """Loop over the units of work, giving the number of the block on each `shared` axis."""
        if not shared:
            yield {}
            return
        # The last shared axis is a plain inner loop, so that only each row pays for divisions.
        *outer, last = shared
        code, count = self.code, self.blocks[last]
        with code.loop(code.begin // count, (code.end + (count - 1)) // count) as row:
            first = code.index(row * count)
            numbers = dict(zip(outer, unravel(row, permuted(self.blocks, outer)), strict=True))
            begin, end = (code.begin - first).at_least(0), (code.end - first).at_most(count)
            with code.loop(begin, end) as number:
                yield numbers | {last: number if count != 1 else 0}

    def _collides(self, axis: int) -> bool:
        """Whether two indices of `axis` may add to one cell, so that one thread must do both."""
        targets = [store.access.strides for store in self.kernel.body.stores if store.accumulate]
        return not all(_stands_apart(axis, self.kernel.shape, strides) for strides in targets)

    def _positions(
        self, axes: Sequence[int], position: _Position, numbers: Mapping[int, Index]
    ) -> Iterator[_Position]:
        """The body of a loop over this runs for every block of `axes` that has these `numbers`."""
        if not axes:
            yield position
            return
        axis, *others = axes
        for part in self._spans(axis, numbers.get(axis)):
            yield from self._positions(others, {**position, axis: part}, numbers)

    def _spans(self, axis: int, number: Index | None) -> Iterator[_Span]:
        """One block of `axis`, or with no `number` all. A short last block gets its own code."""
        code, size = self.code, self.blocking.sizes[axis]
        whole = self.kernel.shape[axis] // size
        tail = self.kernel.shape[axis] - whole * size
        is_ragged = is_symbolic(whole) and tail != 0
        if is_ragged and number is not None:
            with code.when(code.index(number) < whole):
                yield _Span(number * size, size)
            with code.when(code.index(number).equals(whole)):
                yield from self._remainder(axis, whole * size, tail)
        elif number is None:
            with code.loop(0, whole) as each:
                yield _Span(each * size, size)
            if is_ragged:
                yield from self._remainder(axis, whole * size, tail)
            elif tail != 0:
                yield _Span(whole * size, tail)
        elif tail != 0:
            for length in panel_widths(code, number, self.kernel.shape[axis], size):
                yield _Span((number if length == size else whole) * size, length)
        else:
            yield _Span(number * size, size)

    def _remainder(self, axis: int, start: int, length: int) -> Iterator[_Span]:
        """What whole blocks leave of a free axis: one cell at a time, or one masked vector."""
        code, lanes = self.code, self.target.lanes
        step = lanes if axis == self.blocking.vector_axis else 1
        with code.loop(0, ceil_div(length, step)) as number:
            count = code.index(length - number * step) if step > 1 else None
            yield _Span(start + number * step, step, count and count.at_most(lanes))

    def _block(self, position: _Position) -> Block:
        corner = [position[axis].start if axis in position else 0 for axis in self.axes]
        across = self.blocking.across
        transposed = None if across is None else (across, position[across].length)
        along = self.blocking.vector_axis
        count = position[along].filled if along in position else None
        return Block(self.code, corner, along, transposed, count)

    def _pieces(self, position: _Position) -> Iterator[Piece]:
        vector_axis, lanes = self.blocking.vector_axis, self.target.lanes
        steps = [range(0, position[a].length, lanes if a == vector_axis else 1) for a in self.axes]
        for shift in itertools.product(*steps):
            yield Piece(shift, min(lanes, position[vector_axis].length - shift[vector_axis]))

    def _map(self, position: _Position) -> None:
        block = self._block(position)
        for piece in self._pieces(position):
            block.run(self.kernel.body, piece)

    def _reduce(self, position: _Position) -> None:
        code, kernel = self.code, self.kernel
        start = code.bookmark()
        accumulators: dict[Piece, list[Cell]] = {}

        def result_of(shift: Shape) -> Shape:
            return tuple(0 if axis in kernel.axes else shift[axis] for axis in self.axes)

        earlier: dict[Cell, Cell] = {}  # the sums that each accumulator has handed on
        is_free = is_symbolic(permuted(kernel.shape, kernel.axes))
        run = code.cell(code.index(0)) if is_free else None
        for inner in self._positions(kernel.axes, position, {}):
            block = self._block(inner)
            self._prefetch_column(block, inner)
            for piece in self._pieces(inner):
                values = block.run(kernel.body, piece)
                terms = [(how, self._term(values, term)) for how, term in kernel.reductions]
                if block.count and self.blocking.vector_axis in kernel.axes:
                    mask = code.first_lanes(block.count, piece.width)
                    terms = [(how, mask.select(x, identity(how, x))) for how, x in terms]
                if not self.blocking.split_accumulators:
                    piece = piece._replace(shift=result_of(piece.shift))
                if piece not in accumulators:
                    accumulators[piece] = [code.cell(identity(*term), start) for term in terms]
                for cell, (how, value) in zip(accumulators[piece], terms, strict=True):
                    cell.set(combine(how, cell.get(), value))
            if run:
                self._hand_on(accumulators.values(), earlier, run, start)
        for cell, total in earlier.items():
            cell.set(cell.get() + total.get())

        parts: dict[Shape, list[list[Cell]]] = defaultdict(list)
        for piece, cells in accumulators.items():
            parts[result_of(piece.shift)].append(cells)
        block = self._block(position)
        for shift, rows in parts.items():
            results = [
                self._finish(how, [cell.get() for cell in cells])
                for (how, _), *cells in zip(kernel.reductions, *rows, strict=True)
            ]
            block.run(kernel.epilogue, Piece(shift, results[0].type.lanes), results)

    def _hand_on(
        self,
        accumulators: Iterable[Sequence[Cell]],
        earlier: dict[Cell, Cell],
        run: Cell,
        start: list[str],
    ) -> None:
        """After each `run` of terms, add the sums to the `earlier` ones, to keep them accurate."""
        code, kinds = self.code, [how for how, _ in self.kernel.reductions]
        pairs = (pair for cells in accumulators for pair in zip(kinds, cells, strict=True))
        if not (sums := [cell for how, cell in pairs if how == "sum" and cell.type.is_float]):
            return
        run.set(length := run.get() + 1)
        with code.when(length.equals(_LONGEST_RUN)):
            run.set(code.index(0))
            for cell in sums:
                zero = code.literal(cell.type, 0)
                if cell not in earlier:
                    earlier[cell] = code.cell(zero, start)
                earlier[cell].set(earlier[cell].get() + cell.get())
                cell.set(zero)

    def _prefetch_column(self, block: Block, position: _Position) -> None:
        """Summing down a few columns of a large array skips lines, which defeats the hardware."""
        kernel, across = self.kernel, self.blocking.vector_axis
        loops = [axis for axis in kernel.axes if self.blocks[axis] != 1]
        if not loops or across in kernel.axes or self.blocks[across] == 1:
            return
        for x in kernel.body.accesses():
            if (
                x.strides[across] == 1
                and 8 * span(hints(kernel.shape), hints(x.strides)) > self.target.cache_bytes
            ):
                places = {dot(piece.shift, x.strides): piece for piece in self._pieces(position)}
                ahead = _ROWS_AHEAD * x.strides[loops[-1]]
                for piece in places.values():
                    self.code.prefetch(block.address(x, piece.shift, ahead))

    def _term(self, values: Sequence[Var], index: int) -> Var:
        """A depthwise layer's product joins its sum as one multiply-add."""
        terms = self.kernel.body.terms
        if isinstance(term := terms[index], Apply) and term.op.name == "multiply":
            factors = (terms[i] for i in term.operands)
            if any(isinstance(x, Access) and is_shared(x, self.kernel) for x in factors):
                return values[term.operands[0]] * values[term.operands[1]]
        return values[index]

    def _finish(self, how: Reducer, partials: Sequence[Var]) -> Var:
        """One result from its accumulators."""
        by_width = itertools.groupby(sorted(partials, key=lambda x: x.type), lambda x: x.type)
        totals = [reduce(partial(combine, how), same) for _, same in by_width]
        if self.blocking.vector_axis in self.kernel.axes:
            totals = [across_lanes(how, total) for total in totals]
        return reduce(partial(combine, how), totals)


def _stands_apart(axis: int, shape: Shape, strides: Shape) -> bool:
    """Whether an offset tells the index along `axis`, as a digit of a mixed-radix number would."""
    step = strides[axis]
    period = step * shape[axis] if step != 0 else 1
    others = [(shape[a], strides[a]) for a in range(len(shape)) if a != axis]
    finer = sum((size - 1) * stride for size, stride in others if stride % period != 0)
    return is_surely_at_most(finer + 1, step)
