"""The generators for Winograd convolutions.

A thread transforms a block of tiles into its scratch space, multiplies, and transforms back, so
the enlarged tiles never leave its cache.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnrt.backends.cpu.expressions import Block, KernelCode, panel_widths
from nnrt.backends.cpu.image import Work
from nnrt.backends.cpu.ir import FLOAT, Index, Type, Var, dot, unravel
from nnrt.backends.cpu.register_tile import LINE, Prefetcher, RegisterTile
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.backends.cpu.winograd import WinogradConvolve, WinogradWeightGradient, matrices
from nnrt.backends.kernels import Access, HeadKernel
from nnrt.backends.memory import row_major
from nnrt.base.arrays import Array, Shape, ceil_div

_GRADIENT_BLOCK = 32  # tiles


class _Cells:
    """(cells, rows, width) in the scratch space. A gap keeps the cells in different cache sets."""

    def __init__(self, code: KernelCode, start: int, cells: int, rows: int, width: int) -> None:
        self._code, self._start, self.width = code, start, width
        self.pitch = (ceil_div(rows * width, LINE) | 1) * LINE
        self.end = start + cells * self.pitch
        assert 4 * self.end <= SCRATCH_BYTES

    def at(self, cell: Index, row: Index, column: Index = 0) -> Var:
        corner = self._code.offset(self._code.scratch, row * self.width + column)
        return self._code.offset(corner, cell * self.pitch + self._start)


def _combination(weights: Array, vectors: Sequence[Var]) -> Var:
    terms = [
        (float(weight), vector) for weight, vector in zip(weights, vectors, strict=True) if weight
    ]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total * first
    for weight, vector in rest:
        total = total - vector if weight == -1 else total + vector * weight
    return total


def _times(matrix: Array, vectors: Sequence[Var]) -> list[Var]:
    """Rows for opposite points differ only in the sign of their odd terms, and share the rest."""
    results: list[Var] = []
    parity = [index % 2 for index in range(len(vectors))]
    while len(results) < len(matrix):
        row, *others = matrix[len(results) :]
        odd = row * parity
        if others and odd.any() and (row - odd).any() and np.allclose(others[0], row - 2 * odd):
            evens, odds = _combination(row - odd, vectors), _combination(odd, vectors)
            results += [evens + odds, evens - odds]
        else:
            results.append(_combination(row, vectors))
    return results


def _transform(matrix: Array, columns: Iterable[Sequence[Var]]) -> Iterator[Var]:
    """matrix @ tile @ matrix.T, row by row, from the tile's columns."""
    for row in zip(*(_times(matrix, column) for column in columns), strict=True):
        yield from _times(matrix, row)


def _transform_tiles(
    code: KernelCode,
    source: Access,
    matrix: Array,
    grid: Shape,
    tiles: tuple[Index, Index],
    first_channel: Index,
    into: _Cells,
    lanes: int,
) -> None:
    """Transform `into.width` channels of a range of the (batch, rows, columns) grid."""
    m, side, vector = len(matrix) - 2, matrix.shape[1], Type("float", lanes)
    _, down, across, deep = source.strides
    with code.loop(*tiles) as tile, code.loop(0, into.width // lanes) as group:
        image, row, column = unravel(tile, grid)
        position = dot([image, row * m, column * m, group * lanes + first_channel], source.strides)
        corner = code.offset(code.pointers[source.slot], position)
        columns = (
            [
                code.load_strided(vector, code.offset(corner, i * down + j * across), deep)
                for i in range(side)
            ]
            for j in range(side)
        )
        target = into.at(0, tile - tiles[0], group * lanes)
        for cell, value in enumerate(_transform(matrix, columns)):
            code.store(value, code.offset(target, cell * into.pitch))


def emit_winograd(code: KernelCode, kernel: HeadKernel, target: Target) -> Work:
    """A unit of work is one block of tiles times one panel of output channels."""
    op, lanes = kernel.op, target.lanes
    assert isinstance(op, WinogradConvolve)
    (x_shape, x), (w_shape, w) = kernel.operands
    panels, cells, channels, width = w_shape
    assert w.strides[1:] == row_major(w_shape)[1:]
    grid = (x_shape[0], (x_shape[1] - 2) // op.m, (x_shape[2] - 2) // op.m)
    tiles, height = math.prod(grid), op.tile_rows
    blocks = ceil_div(tiles, op.block)
    inputs = _Cells(code, 0, cells, op.block, channels)
    sums = _Cells(code, inputs.end, cells, op.block, width)
    share = ceil_div(width, op.block // height)

    ready = code.cell(code.index(-1))  # the block whose inputs are in the scratch space
    with code.loop(code.begin, code.end) as unit:
        block, panel = unravel(unit, (blocks, panels))
        first = code.index(block * op.block)
        last = (first + op.block).at_most(tiles)
        with code.when(ready.get().equals(block) ^ 1):
            _transform_tiles(code, x, matrices(op.m).input, grid, (first, last), 0, inputs, lanes)
            ready.set(code.index(block))
        # Rows past the last tile hold stale numbers, and their sums are never read.
        with (
            code.loop(0, cells) as cell,
            code.loop(0, (last - first + height - 1) // height) as part,
        ):
            weights = code.offset(code.pointers[w.slot], dot([panel, cell], w.strides[:2]))
            ahead = None
            if 4 * math.prod(w_shape) > target.cache_bytes // 4:
                ahead = Prefetcher(code.offset(weights, (part * share + width) * channels), share)
            tile, top = RegisterTile(code, height, width, target), inputs.at(cell, part * height)
            with code.loop(0, channels) as k:
                scalars = [code.offset(code.offset(top, k), i * channels) for i in range(height)]
                tile.add_product(scalars, code.offset(weights, k * width))
                if ahead:
                    ahead.step()
            tile.store(sums.at(cell, part * height), width)
        with code.loop(first, last) as number:
            _finish_tile(code, kernel, sums, number - first, unravel(number, grid), panel, lanes)
    setup = op.block * cells * channels / lanes * 4
    return Work(blocks * panels, tiles * cells * channels * panels * width / lanes / 2, setup)


def _finish_tile(
    code: KernelCode,
    kernel: HeadKernel,
    sums: _Cells,
    row: Index,
    place: Sequence[Index],
    panel: Index,
    lanes: int,
) -> None:
    """Transform one tile back, and run the epilogue on those of its cells that lie in the image."""
    op, width = kernel.op, sums.width
    assert isinstance(op, WinogradConvolve)
    m, side, vector = op.m, op.m + 2, Type("float", lanes)
    results = code.stack(FLOAT, m * m * width)
    with code.loop(0, width // lanes) as group:
        corner = sums.at(0, row, group * lanes)
        columns = (
            [
                code.load(vector, code.offset(corner, (i * side + j) * sums.pitch))
                for i in range(side)
            ]
            for j in range(side)
        )
        for cell, value in enumerate(_transform(matrices(m).output, columns)):
            code.store(value, code.offset(code.offset(results, group * lanes), cell * width))

    image, top, left = place[0], place[1] * m, place[2] * m
    inside = [
        m if size % m == 0 else code.index(size - start).at_most(m)
        for size, start in zip(op.size, (top, left), strict=False)
    ]
    for columns_here in panel_widths(code, panel, op.size[2], width):
        with code.loop(0, inside[0]) as i, code.loop(0, inside[1]) as j:
            block = Block(code, [image, top + i, left + j, panel * width], 3)
            block.run_along(
                kernel.epilogue, code.offset(results, (i * m + j) * width), columns_here, lanes
            )


def emit_winograd_gradient(code: KernelCode, kernel: HeadKernel, target: Target) -> Work:
    """A unit of work sums one part of the tiles, for a block of inputs and a panel of outputs."""
    op, lanes = kernel.op, target.lanes
    assert isinstance(op, WinogradWeightGradient)
    (_, x), (dy_shape, dy) = kernel.operands
    parts, cells, inputs, outputs = kernel.shape
    grid = (dy_shape[0], dy_shape[1] // op.m, dy_shape[2] // op.m)
    tiles, height, width = math.prod(grid), op.tile_rows, op.tile_width
    sums = _Cells(code, 0, cells, op.inputs_block, width)
    count = min(
        _GRADIENT_BLOCK, (target.cache_bytes // 2 // 4 // cells) // (op.inputs_block + width)
    )
    left = _Cells(code, sums.end, cells, count, op.inputs_block)
    right = _Cells(code, left.end, cells, count, width)
    units = (parts, inputs // op.inputs_block, outputs // width)

    with code.loop(code.begin, code.end) as unit:
        part, block, panel = unravel(unit, units)
        start, stop = (code.index(n * tiles // parts) for n in (part, part + 1))
        with code.loop(0, (stop - start + count - 1) // count) as turn:
            first = start + turn * count
            span = first, (first + count).at_most(stop)
            _transform_tiles(
                code, x, matrices(op.m).input, grid, span, block * op.inputs_block, left, lanes
            )
            _transform_tiles(
                code, dy, matrices(op.m).output.T, grid, span, panel * width, right, lanes
            )
            with code.loop(0, cells) as cell, code.loop(0, op.inputs_block // height) as strip:
                tile, corner = (
                    RegisterTile(code, height, width, target),
                    sums.at(cell, strip * height),
                )
                with code.when(code.index(turn) > 0):
                    tile.load(corner, width)
                with code.loop(0, span[1] - first) as k:
                    top = left.at(cell, k, strip * height)
                    tile.add_product(
                        [code.offset(top, i) for i in range(height)], right.at(cell, k)
                    )
                tile.store(corner, width)
        with code.loop(0, cells) as cell, code.loop(0, op.inputs_block) as row:
            place = [part, cell, block * op.inputs_block + row, panel * width]
            Block(code, place, 3).run_along(kernel.epilogue, sums.at(cell, row), width, lanes)
    return Work(math.prod(units), tiles * cells * inputs * outputs / lanes / 2)
