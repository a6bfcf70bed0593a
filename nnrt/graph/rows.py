"""Telling whether a graph keeps the rows of a batch apart, so that they can run in any groups."""

import math

from nnrt.base.arrays import Shape
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import Node, SizeValue
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import ArgSort, Gather, RowRanks, ScatterAdd
from nnrt.graph.loop import Loop
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import name_of, symbols_in
from nnrt.graph.spans import span
from nnrt.graph.views import Place, Reshape, Slice, permuted, whole
from nnrt.graph.windows import OverlapAdd, Windows


def mixes_rows(node: Node, symbol: str) -> bool:
    """Whether a result for one index of an axis of size `symbol` may depend on the others."""

    def counts_rows(*sizes: object) -> bool:
        return symbol in symbols_in(sizes)

    def before_rows(shape: Shape) -> list[int]:
        return [math.prod(shape[:axis]) for axis, size in enumerate(shape) if counts_rows(size)]

    shape = node.inputs[0].shape if node.inputs else ()
    match node.op:
        case Reduce(_, axes):
            return counts_rows(permuted(shape, axes))
        case Cumulative(axis=axis) | Gather(axis) | ScatterAdd(axis) | ArgSort(axis):
            return counts_rows(shape[axis])
        case Contract() as op:
            sizes = op.sizes(shape, node.inputs[1].shape)
            return counts_rows(*(sizes[label] for label in op.summed))
        case Convolutional(slides) | Windows(slides) | OverlapAdd(slides):
            return counts_rows(slides)
        case Slice(region):
            per_axis = zip(shape, region, whole(shape), strict=True)
            return any(counts_rows(n) and taken != cells for n, taken, cells in per_axis)
        case Place(full, regions):
            row_axes = [axis for axis, size in enumerate(full) if counts_rows(size)]
            return any(r[axis] != span(0, full[axis]) for r in regions for axis in row_axes)
        case Reshape(target):
            was, now = before_rows(shape), before_rows(target)
            # Merged with an earlier axis, the rows are apart again once that is split off.
            return was != now and all(symbol in map(name_of, each) for each in (shape, target))
        case Fourier(rank):
            return counts_rows(shape[-rank - 1 :])
        case RowRanks():
            return counts_rows(shape)
        case SizeValue(size):
            return counts_rows(size)
        case Loop() as op:
            return counts_rows(op.length) or any(mixes_rows(x, symbol) for x in op.body.nodes)
    return False
