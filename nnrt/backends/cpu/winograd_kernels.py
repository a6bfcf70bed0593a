"""The generators for Winograd convolutions.

A thread transforms a block of tiles into its scratch space, multiplies, and transforms back, so
the enlarged tiles never leave its cache.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, cast

import numpy as np

from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, panel_widths
from nnrt.backends.cpu.ir import FLOAT, Index, Type, Var, dot, unravel
from nnrt.backends.cpu.register_tile import LINE, Prefetcher, RegisterTile
from nnrt.backends.cpu.target import SCRATCH_BYTES, Target
from nnrt.backends.cpu.toom_cook import Patch, Tiling
from nnrt.backends.cpu.winograd_primitives import WinogradConvolve, WinogradWeightGradient
from nnrt.backends.cpu.winograd_repair import TileRepair
from nnrt.base.arrays import Array, Shape, ceil_div
from nnrt.base.errors import ensure
from nnrt.compiler.kernels import Access, EpilogueKernel
from nnrt.compiler.memory import row_major
from nnrt.graph.sizes import is_surely_at_most, is_symbolic

_GRADIENT_BLOCK = 32  # tiles


class _Cells:
    """(cells, rows, width) in the scratch space. A gap keeps the cells in different cache sets."""

    def __init__(self, code: KernelCode, start: int, cells: int, rows: int, width: int) -> None:
        self._code, self._start, self.width = code, start, width
        self.pitch = (ceil_div(rows * width, LINE) | 1) * LINE
        self.end = start + cells * self.pitch
        ensure(4 * self.end <= SCRATCH_BYTES)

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


def _transform(matrices: Sequence[Array], cell: Callable[..., Var]) -> Iterator[Var]:
    """Apply a matrix along each axis of a tile, whose cells `cell` loads. In row-major order."""
    if not matrices:
        yield cell()
        return
    *outer, last = matrices
    columns = [
        list(_transform(outer, lambda *index, j=j: cell(*index, j))) for j in range(last.shape[1])
    ]
    for row in zip(*columns, strict=True):
        yield from _times(last, row)


def _first_result(tiling: Tiling, tile: Index) -> Index:
    dilation = tiling.slide.dilation
    if dilation == 1:
        return tile * tiling.outputs
    return tile // dilation * (tiling.outputs * dilation) + tile % dilation


class _Read(NamedTuple):
    """One cell along one axis of a tile. Outside the image, it reads the edge and masks that."""

    offset: Index
    mask: Var | None


def _reads(code: KernelCode, patch: Patch, tile: Index, stride: int, lanes: int) -> list[_Read]:
    start, reads = _first_result(patch.tiling, tile), []
    last = cast(int, _first_result(patch.tiling, patch.tiling.tiles - 1))
    for shift in patch.shifts():
        if is_surely_at_most(0, shift) and is_surely_at_most(last + shift + 1, patch.size):
            reads.append(_Read(start * stride + shift * stride, None))
        else:
            inside = (position := code.index(start + shift)).compare("ult", "", patch.size)
            mask = code.splat(inside.convert("sext", "i32"), lanes)
            reads.append(_Read(inside.select(position, 0) * stride, mask))
    return reads


def _transform_tiles(
    code: KernelCode,
    source: Access,
    patches: Sequence[Patch],
    grid: Shape,
    tiles: tuple[Index, Index],
    first_channel: Index,
    into: _Cells,
    lanes: int,
) -> None:
    """Transform `into.width` channels of a range of the (batch, spatial axes...) grid."""
    between, *strides, deep = source.strides
    with code.loop(*tiles) as tile:
        image, *place = unravel(tile, grid)
        axes = [_reads(code, *axis, lanes) for axis in zip(patches, place, strides, strict=True)]
        with code.loop(0, into.width // lanes) as group:
            start = image * between + (group * lanes + first_channel) * deep
            corner = code.offset(code.pointers[source.slot], start)
            cell = functools.partial(_load_cell, corner, axes, deep, lanes)
            target = into.at(0, tile - tiles[0], group * lanes)
            for number, value in enumerate(_transform([p.matrix for p in patches], cell)):
                code.store(value, code.offset(target, number * into.pitch))


def _load_cell(
    corner: Var, axes: Sequence[Sequence[_Read]], step: int, lanes: int, *index: int
) -> Var:
    code, reads = corner.code, [axis[i] for axis, i in zip(axes, index, strict=True)]
    address = functools.reduce(code.offset, (read.offset for read in reads), corner)
    value = code.load_strided(Type("float", lanes), address, step)
    for mask in (read.mask for read in reads if read.mask):
        value = (value.convert("bitcast", "i32") & mask).convert("bitcast", "float")
    return value


def emit_winograd(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work is one block of tiles times one panel of output channels."""
    op, lanes = kernel.op, target.lanes
    assert isinstance(op, WinogradConvolve)
    (x_shape, x), (w_shape, w), *_ = kernel.operands
    cells, panels, depth, width = w_shape
    assert w.strides[-1] == 1 and (depth == 1 or w.strides[-2] == width)
    grid, channels = op.grid(x_shape[0]), x_shape[-1]
    tiles, height = math.prod(grid), op.tile_rows
    blocks, patches = ceil_div(tiles, op.block), [tiling.input_patch for tiling in op.tilings]
    inputs = _Cells(code, 0, cells, op.block, channels)
    sums = _Cells(code, inputs.end, cells, op.block, width)
    share = ceil_div(width, op.block // height)

    ready = code.cell(code.index(-1))  # the block whose inputs are in the scratch space
    with code.loop(code.begin, code.end) as unit:
        block, panel = unravel(unit, (blocks, panels))
        first = code.index(block * op.block)
        last = (first + op.block).at_most(tiles)
        with code.when(ready.get().equals(block) ^ 1):
            _transform_tiles(code, x, patches, grid, (first, last), 0, inputs, lanes)
            ready.set(code.index(block))
        # Rows past the last tile hold stale numbers, and their sums are never read.
        with (
            code.loop(0, cells) as cell,
            code.loop(0, (last - first + height - 1) // height) as part,
        ):
            weights = code.offset(code.pointers[w.slot], dot([cell, panel], w.strides[:2]))
            ahead = None
            if 4 * math.prod(w_shape) > target.cache_bytes // 4:
                is_last = code.index(cell).equals(cells - 1)
                wrapped = code.index(w.strides[1] - (cells - 1) * w.strides[0])
                following = is_last.select(wrapped, w.strides[0])
                ahead = Prefetcher(code.offset(weights, following + part * share * depth), share)
            tile, top = RegisterTile(code, height, width, target), inputs.at(cell, part * height)
            with code.loop(0, depth) as k:
                scalars = [code.offset(code.offset(top, k), i * channels) for i in range(height)]
                tile.add_product(scalars, code.offset(weights, k * width))
                if ahead:
                    ahead.step()
            tile.store(sums.at(cell, part * height), width)
        with code.loop(first, last) as number:
            _finish_tile(code, kernel, sums, number - first, unravel(number, grid), panel, lanes)
    setup = op.block * cells * channels // lanes * 4
    return Work(
        blocks * panels, tiles * (cells * (depth + 8) * panels * width // lanes // 2), setup
    )


def _finish_tile(
    code: KernelCode,
    kernel: EpilogueKernel,
    sums: _Cells,
    row: Index,
    place: Sequence[Index],
    panel: Index,
    lanes: int,
) -> None:
    """Transform one tile back, and run the epilogue on those of its cells that lie in the image."""
    op, width = kernel.op, sums.width
    assert isinstance(op, WinogradConvolve)
    sides, shape = zip(*((tiling.side, tiling.outputs) for tiling in op.tilings), strict=True)
    results = code.stack(FLOAT, math.prod(shape) * width)
    with code.loop(0, width // lanes) as group:
        corner = sums.at(0, row, group * lanes)

        def cell(*index: int) -> Var:
            address = code.offset(corner, dot(index, row_major(sides)) * sums.pitch)
            return code.load(Type("float", lanes), address)

        for number, value in enumerate(_transform([t.matrices.output for t in op.tilings], cell)):
            code.store(value, code.offset(code.offset(results, group * lanes), number * width))
    starts = list(map(_first_result, op.tilings, place[1:]))
    TileRepair(code, kernel, results, [place[0], *starts], panel, lanes).emit()

    for columns in panel_widths(code, panel, op.outputs, width):
        with ExitStack() as loops:
            index, position = [], [place[0]]
            for tiling, start in zip(op.tilings, starts, strict=True):
                index.append(loops.enter_context(code.loop(0, _inside(code, tiling, start))))
                position.append(start + index[-1] * tiling.slide.dilation)
            values = code.offset(results, dot(index, row_major(shape)) * width)
            block = Block(code, [*position, panel * width], len(position))
            block.run_along(kernel.epilogue, [values], columns, lanes)


def _inside(code: KernelCode, tiling: Tiling, start: Index) -> Index:
    """How many of the results of the tile at `start` exist."""
    count, dilation = tiling.slide.count, tiling.slide.dilation
    if count % (tiling.outputs * dilation) == 0:
        return tiling.outputs
    return (code.index(count + dilation - 1 - start) // dilation).at_most(tiling.outputs)


def emit_winograd_gradient(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work sums one part of the tiles, for a block of inputs and a panel of outputs."""
    op, lanes = kernel.op, target.lanes
    assert isinstance(op, WinogradWeightGradient)
    (_, x), (dy_shape, dy) = kernel.operands
    parts, cells, inputs, outputs = kernel.shape
    grid = op.grid(dy_shape[0])
    x_patches, dy_patches = zip(
        *((t.input_patch, t.gradient_patch) for t in op.tilings), strict=True
    )
    tiles, height, width = math.prod(grid), op.tile_rows, op.tile_width
    sums = _Cells(code, 0, cells, op.inputs_block, width)
    count = min(
        _GRADIENT_BLOCK, (target.cache_bytes // 2 // 4 // cells) // (op.inputs_block + width)
    )
    left = _Cells(code, sums.end, cells, count, op.inputs_block)
    right = _Cells(code, left.end, cells, count, width)
    units = (parts, ceil_div(inputs, op.inputs_block), outputs // width)

    with code.loop(code.begin, code.end) as unit:
        part, block, panel = unravel(unit, units)
        start, stop = (code.index(n * tiles // parts) for n in (part, part + 1))
        channel = block * op.inputs_block
        rows = code.index(inputs - channel).at_most(op.inputs_block)
        turns = (stop - start + count - 1) // count
        # A part with no tiles must still clear its sums.
        with code.loop(0, turns.at_least(1) if is_symbolic(tiles) else turns) as turn:
            first = start + turn * count
            span = first, (first + count).at_most(stop)
            _transform_tiles(code, x, x_patches, grid, span, channel, left, lanes)
            _transform_tiles(code, dy, dy_patches, grid, span, panel * width, right, lanes)
            with code.loop(0, cells) as cell, code.loop(0, (rows + height - 1) // height) as strip:
                tile = RegisterTile(code, height, width, target)
                corner = sums.at(cell, strip * height)
                with code.loop(0, span[1] - first) as k:
                    top = left.at(cell, k, strip * height)
                    tile.add_product(
                        [code.offset(top, i) for i in range(height)], right.at(cell, k)
                    )
                with code.when(code.index(turn) > 0):
                    tile.add(corner, width)
                tile.store(corner, width)
        with code.loop(0, cells) as cell, code.loop(0, rows) as row:
            place = [part, cell, channel + row, panel * width]
            Block(code, place, 3).run_along(kernel.epilogue, [sums.at(cell, row)], width, lanes)
    return Work(math.prod(units), tiles * (cells * inputs * outputs // lanes // 2))
