"""Products and convolutions as matrices whose cells a generated kernel finds for itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nnrt.backends.cuda.printing import (
    PACK,
    Writer,
    cell_of,
    each,
    is_multiple,
    is_packed,
    pack_steps,
)
from nnrt.backends.cuda.products import Convolution, Product, channels_last
from nnrt.base.arrays import Shape
from nnrt.compiler import printer
from nnrt.compiler.addressing import alignment, common_factor
from nnrt.compiler.kernels import Access, EpilogueKernel
from nnrt.compiler.memory import View
from nnrt.graph.convolution import Convolve, InputGradient
from nnrt.graph.windows import Slides, counts, kernel_shape, sizes

# Gives the offset of the cell at (`item`, `outer`, `depth`), and the conditions for it to exist.
Locator = Callable[[Writer], tuple[str, list[str]]]


class Operand(NamedTuple):
    """`outer` counts the rows of the left operand, or the columns of the right."""

    access: Access
    locate: Locator
    size: int  # of `outer`
    along_depth: bool  # whether neighbours in memory differ in `depth`
    is_packed: bool  # in that direction


class Matrices(NamedTuple):
    """`items` products. The first `row_axes` axes of the result count their rows."""

    kernel: EpilogueKernel
    items: int
    depth: int
    left: Operand
    right: Operand
    row_axes: int
    side_by_side: bool = False  # whether the items divide the result's columns, not its rows

    @classmethod
    def of(cls, kernel: EpilogueKernel, views: Sequence[View]) -> "Matrices":
        return (_product if isinstance(kernel.op, Product) else _convolution)(kernel, views)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return self.items, self.left.size, self.right.size, self.depth

    def reader(
        self, writer: Writer, name: str, x: Operand, along_depth: bool, multiples: tuple[int, int]
    ) -> None:
        """Define `name(outer, depth)`, which gives a pack of floats, with zeros beyond the edges.

        It is called up to the next of the `multiples` of each index.
        """
        lines, index = writer.lines, writer.index
        custom = f"[&]({index} outer, {index} depth)"
        whole = x.is_packed and x.along_depth == along_depth
        lines.append(f"auto {name if whole else f'{name}_cell'} = {custom} {{")
        offset, conditions = x.locate(writer)
        edges = zip(("outer", "depth"), (x.size, self.depth), multiples, strict=True)
        conditions += [
            f"{counter} < {writer.number(size)}"
            for counter, size, step in edges
            if not is_multiple(size, step)
        ]
        exists = " && ".join(conditions) or "true"
        if whole:
            pack = f"widened(load_pack(p{x.access.slot} + ({offset})))"
            lines.append(f"return {exists} ? {pack} : Pack<float>{{}}; }};")
            return
        lines.append(f"return {exists} ? {cell_of(x.access, offset)} : 0.f; }};")
        place = "outer, depth + {}" if along_depth else "outer + {}, depth"
        cells = ", ".join(f"{name}_cell({place.format(v)})" for v in range(PACK))
        lines.append(f"auto {name} = {custom} {{ return Pack<float>{{{{{cells}}}}}; }};")

    def conclude(self, writer: Writer, row: str, column: str, pack: str) -> None:
        """Run the epilogue on a `pack` of sums, the first being at `row` and `column` of `item`."""
        lines, index = writer.lines, writer.index
        shape, epilogue = self.kernel.shape, self.kernel.epilogue
        rows, columns, accesses = self.left.size, self.right.size, epilogue.accesses()
        down, across = range(self.row_axes), range(self.row_axes, len(shape))
        steps = pack_steps(shape, across, accesses) if is_multiple(columns, PACK) else None
        if not steps:
            lines.append(each("v", PACK))
            column += " + v"
        height, width = writer.number(rows), writer.number(columns)
        earlier = ("0", width) if self.side_by_side else (height, "0")
        lines += [
            f"if ({row} < {height} && {column} < {width}) {{",
            f"const {index} m = item * {earlier[0]} + {row}, n = item * {earlier[1]} + {column};",
        ]
        starts = writer.offsets("m", shape, down, accesses)
        ends = writer.offsets("n", shape, across, accesses)
        offsets = {access: f"{starts[access]} + {ends[access]}" for access in accesses}
        sums = [printer.rounded(f"{pack}.at[v]", self.left.access.dtype)]
        if steps:
            writer.run_packed(epilogue, offsets, steps, sums)
        else:
            writer.run(epilogue, offsets, sums)
        lines.append("}")


def _product(kernel: EpilogueKernel, views: Sequence[View]) -> Matrices:
    assert isinstance(kernel.op, Product)
    (shape, _), _ = kernel.operands
    batch, depth = shape[:-2], shape[-1]

    def operand(shape: Shape, access: Access, outer: int, inner: int) -> Operand:
        def locate(writer: Writer) -> tuple[str, list[str]]:
            (start,) = writer.offsets("item", batch, range(len(batch)), [access]).values()
            steps = access.strides[outer], access.strides[inner]
            return f"{start} + {writer.weighted(('outer', 'depth'), steps)}", []

        along = inner if access.strides[inner] == 1 else outer
        whole = access.strides[along] == 1 and is_multiple(shape[along], PACK)
        return Operand(
            access, locate, shape[outer], along == inner, whole and is_packed(views[access.slot])
        )

    left, right = operand(*kernel.operands[0], -2, -1), operand(*kernel.operands[1], -1, -2)
    return Matrices(kernel, math.prod(batch), depth, left, right, len(batch + kernel.op.rows))


def _convolution(kernel: EpilogueKernel, views: Sequence[View]) -> Matrices:
    """An item is a group. Windows are never copied out: a cell of padding is a condition."""
    assert isinstance(kernel.op, Convolution)
    op, is_first = kernel.op.op, kernel.op.channels_first
    (first, a), (second, b) = kernel.operands
    strides = a.strides
    if is_first:  # from here on, the axes are counted with the channels last
        first, second, strides = map(channels_last, (first, second, strides))
    taps, channels = math.prod(kernel_shape(op.slides)), first[-1] // op.groups

    def operand(access: Access, locate: Locator, size: int, along_depth: bool, run: int) -> Operand:
        whole = common_factor(run, alignment(views[access.slot])) % PACK == 0
        return Operand(access, locate, size, along_depth, whole)

    def plain(offset: str, **sizes: int) -> Locator:
        """In `offset`, `{x}` is the size `x`, and `{x}u` the same without a sign."""

        def locate(writer: Writer) -> tuple[str, list[str]]:
            text = offset
            for name, size in sizes.items():
                text = text.replace(f"{{{name}}}u", writer.unsigned(size))
                text = text.replace(f"{{{name}}}", writer.number(size))
            return text, []

        return locate

    window = partial(_window_cell, op.slides, first, strides, channels, is_first)
    depth, run = taps * channels, 1 if is_first else channels
    if isinstance(op, Convolve | InputGradient):
        if is_first:
            epilogue = kernel.epilogue.restrided(channels_last)
            kernel = replace(kernel, shape=channels_last(kernel.shape), epilogue=epilogue)
        *places, columns = *kernel.shape[:-1], kernel.shape[-1] // op.groups
        backward = isinstance(op, InputGradient)
        cell = partial(window, "outer", "depth", backward)
        left = operand(a, cell, math.prod(places), not is_first, run)
        named = {"channels": channels, "taps": taps, "columns": columns}
        if not backward:
            place = plain(
                "(item * {columns} + outer) * {depth} + depth", columns=columns, depth=depth
            )
            right = operand(b, place, columns, True, depth)
        elif is_first:
            row = "((item * {channels} + depth / {taps}u) * {columns} + outer)"
            place = plain(row + " * {taps} + depth % {taps}u", **named)
            right = operand(b, place, columns, True, 1)
        else:
            row = "((item * {channels} + depth % {channels}u) * {taps} + depth / {channels}u)"
            right = operand(
                b, plain(row + " * {columns} + outer", **named), columns, False, columns
            )
        return Matrices(kernel, op.groups, depth, left, right, len(places), side_by_side=True)
    rows, area = second[-1] // op.groups, math.prod(second[1:-1])
    if is_first:
        plane = "(depth / {area}u * {maps} + item * {rows} + outer)"
        place = plain(plane + " * {area} + depth % {area}u", area=area, maps=second[-1], rows=rows)
        left = operand(b, place, rows, True, area)
    else:
        place = plain("depth * {maps} + item * {rows} + outer", maps=second[-1], rows=rows)
        left = operand(b, place, rows, False, rows)
    right = operand(a, partial(window, "depth", "outer", False), depth, is_first, run)
    return Matrices(kernel, op.groups, second[0] * area, left, right, 1)


def _window_cell(
    slides: Slides,
    shape: Shape,
    strides: Shape,
    channels: int,
    channels_first: bool,
    pixel: str,
    cell: str,
    backward: bool,
    writer: Writer,
) -> tuple[str, list[str]]:
    """A `cell` of the window of a `pixel`, or, going `backward`, of the windows that it is in."""
    image, *places = writer.digits(pixel, (shape[0], *(sizes if backward else counts)(slides)))
    if channels_first:
        channel, *taps = writer.digits(cell, (channels, *kernel_shape(slides)))
    else:
        *taps, channel = writer.digits(cell, (*kernel_shape(slides), channels))
    positions, conditions, number = [], [], writer.number
    for axis, (slide, place, tap) in enumerate(zip(slides, places, taps, strict=True)):
        at, unsigned = f"at{axis}", f"(unsigned {writer.index})at{axis}"
        if backward:
            position = f"{place} + {number(slide.before)} - {tap} * {number(slide.dilation)}"
            conditions.append(f"{unsigned} < {number(slide.count * slide.stride)}")
            conditions += [f"{unsigned} % {number(slide.stride)} == 0"] * (slide.stride != 1)
            positions.append(f"{unsigned} / {number(slide.stride)}")
        else:
            start, within = f"{place} * {number(slide.stride)}", f"{tap} * {number(slide.dilation)}"
            position = f"{start} + {within} - {number(slide.before)}"
            conditions += [f"{unsigned} < {number(slide.size)}"] * (
                (slide.before, slide.after) != (0, 0)
            )
            positions.append(at)
        writer.lines.append(f"const {writer.index} {at} = {position};")
    digits = [image, *positions, f"(item * {number(channels)} + {channel})"]
    return writer.weighted(digits, strides), conditions
