"""Rewriting the primitives that no function of the format matches into ones that some do."""

from collections.abc import Sequence

import numpy as np

from nnrt.compiler.passes.products import convolution_as_product
from nnrt.compiler.passes.rewriting import replace_all, rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.graph.convolution import WeightGradient
from nnrt.graph.core import INT32, Graph, Node, Value, constant
from nnrt.graph.gathering import gather, scatter_add
from nnrt.graph.loop import Loop
from nnrt.graph.spans import length
from nnrt.graph.views import Place, Region, pad, pick, reshape, stack, transpose
from nnrt.graph.windows import OverlapAdd, Slide, Windows


def decomposed(graph: Graph) -> Graph:
    graph = replace_all(unrolled(graph), WeightGradient, convolution_as_product)
    return simplify(rewrite(graph, by_indices))


def unrolled(graph: Graph) -> Graph:
    """With a copy of the body for each turn of a loop."""

    def visit(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, Loop):
            return node.op.unroll(inputs, visit, pick, stack)
        return node.copy(inputs)

    return Graph(graph.inputs, graph.interpret(graph.inputs, visit))


def by_indices(node: Node, inputs: Sequence[Value]) -> Value | None:
    """Windows as gathers, their overlaps as scatters, and each `Place` as plain padding."""
    match node.op:
        case Windows(slides):
            x = inputs[0]
            for axis, slide in enumerate(slides, 1):
                x = gather(x, _along(_cells(slide), axis, x), axis)
            pairs = (n for slide in slides for n in (slide.count, slide.kernel))
            x = reshape(x, (x.shape[0], *pairs, x.shape[-1]))
            return transpose(x, (0, *range(1, x.ndim - 1, 2), *range(2, x.ndim - 1, 2), x.ndim - 1))
        case OverlapAdd(slides):
            x, rank = inputs[0], len(slides)
            x = transpose(
                x, (0, *(a + i for a in range(1, rank + 1) for i in (0, rank)), x.ndim - 1)
            )
            x = reshape(x, (x.shape[0], *(s.count * s.kernel for s in slides), x.shape[-1]))
            for axis, slide in enumerate(slides, 1):
                x = scatter_add(x, _along(_cells(slide), axis, x), axis, slide.size)
            return x
        case Place(shape, regions, fill):
            first, *rest = (
                _placed(x, r, shape, fill) for x, r in zip(inputs, regions, strict=True)
            )
            assert not (fill and rest)
            return sum(rest, start=first)
    return None


def _placed(x: Value, region: Region, shape: Sequence[int], fill: float) -> Value:
    """One part of a `Place`, by padding alone."""
    widths = []
    for axis, (indices, size) in enumerate(zip(region, shape, strict=True)):
        if indices.step == 1:
            widths.append((indices.start, size - indices.start - length(indices)))
        else:
            x = scatter_add(x, _along(list(indices), axis, x), axis, size)
            widths.append((0, 0))
    return pad(x, widths, fill)


def _cells(slide: Slide) -> list[int]:
    starts = range(0, slide.count * slide.stride, slide.stride)
    return [start + tap * slide.dilation for start in starts for tap in range(slide.kernel)]


def _along(indices: Sequence[int], axis: int, like: Value) -> Value:
    return constant(np.reshape(indices, [-1 if i == axis else 1 for i in range(like.ndim)]), INT32)
