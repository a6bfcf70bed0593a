"""The generator for reading at indices: embeddings, warps and resampling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nnrt.backends.cpu.dots import INT8, UINT8
from nnrt.backends.cpu.executable import Work
from nnrt.backends.cpu.expressions import Block, KernelCode, Piece, each_vector, panel_widths
from nnrt.backends.cpu.ir import INDEX, Index, Type, Var, clamped, dot, unravel
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.vector_math import ELEMENTS
from nnrt.base.arrays import ceil_div
from nnrt.compiler.kernels import CustomKernel, EpilogueKernel
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.core import FLOAT32, Graph, Node, Value
from nnrt.graph.gathering import Gather
from nnrt.graph.sizes import is_symbolic

_TYPES = (FLOAT32, INT8, UINT8)


@dataclass(frozen=True)
class FusedGather(Gather, CustomKernel):
    """A `Gather` that takes on the elementwise work after it."""


def fuse_gathers(graph: Graph) -> Graph:
    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(node.op, Gather) and node.output.dtype in _TYPES:
            return FusedGather(node.op.axis)(*inputs)
        return None

    return rewrite(graph, rule)


def emit_gather(code: KernelCode, kernel: EpilogueKernel, target: Target) -> Work:
    """A unit of work is one row of the result."""
    assert isinstance(kernel.op, FusedGather)
    axis, shape, lanes = kernel.op.axis, kernel.shape, target.lanes
    (x_shape, x), (index_shape, indices) = kernel.operands
    along = max((i for i, size in enumerate(shape) if size != 1), default=0)
    x_steps = [0 if i == axis or x_shape[i] == 1 else step for i, step in enumerate(x.strides)]
    index_steps = [
        0 if size == 1 else step for size, step in zip(index_shape, indices.strides, strict=True)
    ]
    rows = [1 if i == along else size for i, size in enumerate(shape)]

    element = ELEMENTS[x.dtype]

    def cell(base: Var, index_address: Var) -> Var:
        # Indices are checked or clamped before they come here. This only keeps a fault inside x.
        index = code.load(Type("i32"), index_address).convert("zext", INDEX.element)
        return code.offset(base, index.at_most(x_shape[axis] - 1) * x.strides[axis], element)

    with code.loop(code.begin, code.end) as row:
        corner = unravel(row, rows)
        for start, width, count in _vectors(code, shape[along], lanes):
            corner[along] = start
            base = code.offset(code.pointers[x.slot], dot(corner, x_steps), element)
            first = code.offset(code.pointers[indices.slot], dot(corner, index_steps), "i32")
            if index_steps[along] == 0 or width == 1:
                kind = Type(element, width)
                vector = code.load_strided(kind, cell(base, first), x_steps[along], count)
            else:
                cells = (
                    cell(
                        code.offset(base, i * x_steps[along], element),
                        code.offset(first, i * index_steps[along], "i32"),
                    )
                    for i in clamped(count, width)
                )
                vector = code.pack([code.load(Type(element), address) for address in cells])
            block = Block(code, corner, along, count=count)
            block.run(kernel.epilogue, Piece((0,) * len(shape), width), [vector])
    size = math.prod(shape)
    return Work(math.prod(rows), 2 * size if index_steps[along] != 0 else 4 * size // lanes)


def _vectors(code: KernelCode, length: int, lanes: int) -> Iterator[tuple[Index, int, Var | None]]:
    """Each one's start and width and, where a mask cuts it short, its count of lanes."""
    if is_symbolic(length):
        yield from (
            (start, lanes, count)
            for start, count in each_vector(code, length, lanes, length % lanes == 0)
        )
        return
    with code.loop(0, ceil_div(length, lanes)) as part:
        yield from (
            (part * lanes, width, None) for width in panel_widths(code, part, length, lanes)
        )
