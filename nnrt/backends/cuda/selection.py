"""The generated kernels for primitives that fuse with nothing, and the types that they take."""

from collections.abc import Sequence

import numpy as np

from nnrt.backends.cuda import boxes, distributions, fourier, linear_algebra, ordering
from nnrt.backends.cuda.along_axis import indexed_code, running_totals
from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.printing import Code, elementwise_code
from nnrt.backends.cuda.templates import KernelCall
from nnrt.base.arrays import DType
from nnrt.compiler.kernels import Access, CustomKernel, Expression, HostStep, MapKernel, Store
from nnrt.compiler.memory import View
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.printer import has_expression
from nnrt.graph.boxes import BoxAverage, BoxOperation, BoxSpread
from nnrt.graph.core import FLOAT32, INT32, Constant, Graph, Node, Value
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.distributions import Choose, Draw
from nnrt.graph.elementwise import Elementwise, cast, elementwise, rint
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import ArgSort, Gather, RowRanks, ScatterAdd
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse
from nnrt.graph.reductions import Reduce
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import Place
from nnrt.graph.windows import OverlapAdd

_TEMPLATED = (
    *(ArgSort, RowRanks, Survivors, Cumulative, Choose, BoxOperation),
    *(Fourier, Determinant, Inverse, Cholesky),
)


def widen(graph: Graph) -> Graph:
    """Compute in a wider type wherever no kernel takes the node's own."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        match op := node.op:
            case Elementwise(name) if not has_expression(op):  # a real function of integers
                y = elementwise(name, *(cast(x, np.float64) for x in inputs))
                y = rint(y) if name == "power" else y
            case ScatterAdd() | OverlapAdd():
                y = op(cast(inputs[0], _atomic_type(inputs[0].dtype)), *inputs[1:])
            case Draw(distribution, parameters, shape, dtype) if dtype == np.float16:
                y = Draw(distribution, parameters, shape, FLOAT32)(*inputs)
            case _ if isinstance(op, _TEMPLATED):
                y = op(*(cast(x, FLOAT32) if x.dtype == np.float16 else x for x in inputs))
            case _:
                return None
        return cast(y, node.output.dtype)

    return rewrite(graph, rule)


def _atomic_type(dtype: DType) -> DType:
    """One that `atomicAdd` takes."""
    if dtype.kind == "f":
        return np.promote_types(dtype, FLOAT32)
    return np.dtype(np.uint64) if dtype.itemsize == 8 else INT32


def fuses(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Reduce | Place | OverlapAdd | CustomKernel)


def node_calls(step: HostStep) -> list[Call]:
    """For a node that nothing is fused with. One with no kernel is left to NCCL or the host."""
    kind, origins = type(step.node.op).__name__, [step.node.origin]
    found: list[tuple[Code | Node, Sequence[View]]] = [*_kernel_calls(step)]
    read = {view.buffer for view in step.inputs}
    return [
        Call(kind, work, views, [n for n, x in enumerate(views) if x.buffer not in read], origins)
        for work, views in found or [(step.node, step.views)]
    ]


def _kernel_calls(step: HostStep) -> list[KernelCall]:
    views = step.views
    match op := step.node.op:
        case Gather(axis):
            table, indices, items = views
            return [(indexed_code(table, indices, items, axis, add=False), views)]
        case ScatterAdd(axis):
            items, indices, table = views
            add = indexed_code(table, indices, items, axis, add=True)
            return [_clearing(table), (add, [table, indices, items])]
        case Cumulative():
            return running_totals(op, *views)
        case ArgSort(axis):
            return ordering.argsort(views[0], views[1], axis)
        case RowRanks():
            return ordering.row_ranks(*views)
        case Survivors():
            return ordering.survivors(op, *views)
        case Fourier():
            return fourier.transform(op, *views)
        case Determinant():
            return linear_algebra.determinant(op, *views)
        case Inverse():
            return linear_algebra.inverse(*views)
        case Cholesky():
            return linear_algebra.cholesky(*views)
        case BoxAverage():
            return boxes.over_bins(op, *views)
        case BoxSpread():
            averages, indices, corners, images = views
            return [_clearing(images), *boxes.over_bins(op, images, indices, corners, averages)]
        case Draw():
            return distributions.draw(op, *views)
        case Choose():
            return distributions.choose(op, *views)
    return []


def _clearing(view: View) -> KernelCall:
    dtype = view.buffer.dtype
    zero = Constant(bytes(dtype.itemsize), (), dtype)
    body = Expression((zero,), (Store(0, Access(0, view.strides, dtype)),))
    return elementwise_code(MapKernel(view.shape, body), [view]), [view]
