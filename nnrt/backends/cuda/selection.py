"""The generated kernels for primitives that fuse with nothing, and the types that they take."""

from collections.abc import Callable, Sequence

import numpy as np

from nnrt.backends.cuda import (
    along_axis,
    boxes,
    counting,
    distributions,
    fourier,
    linear_algebra,
    ordering,
)
from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.templates import KernelCall
from nnrt.base.arrays import DType
from nnrt.compiler.kernels import CustomKernel, HostStep
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.printer import has_expression
from nnrt.graph.boxes import BoxAverage, BoxSpread
from nnrt.graph.core import FLOAT32, INT32, Graph, Node, Primitive, SizeValue, Value
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.distributions import Choose, Draw
from nnrt.graph.elementwise import Elementwise, cast, elementwise, rint
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import ArgSort, Gather, RowRanks, ScatterAdd
from nnrt.graph.indices import Arange
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse
from nnrt.graph.reductions import Reduce
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import Place
from nnrt.graph.windows import OverlapAdd

# Each takes the primitive, the views of its inputs and the view of its result.
_Generators = dict[type, Callable[..., list[KernelCall]]]
_TEMPLATED: _Generators = {
    Cumulative: along_axis.running_totals,
    ArgSort: ordering.argsort,
    RowRanks: ordering.row_ranks,
    Survivors: ordering.survivors,
    Fourier: fourier.transform,
    Determinant: linear_algebra.each_matrix,
    Inverse: linear_algebra.each_matrix,
    Cholesky: linear_algebra.each_matrix,
    BoxAverage: boxes.over_bins,
    BoxSpread: boxes.spread,
    Draw: distributions.draw,
    Choose: distributions.choose,
}
_GENERATORS: _Generators = {
    **_TEMPLATED,
    Gather: along_axis.gather,
    ScatterAdd: along_axis.scatter,
    Arange: counting.count,
    SizeValue: counting.count,
}


def widen(graph: Graph) -> Graph:
    """Compute in a wider type wherever no kernel takes the node's own."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        match op := node.op:
            case Elementwise(name) if not has_expression(op):  # a real function of integers
                y = elementwise(name, *(cast(x, np.float64) for x in inputs))
                y = rint(y) if name == "power" else y
            case ScatterAdd() | OverlapAdd():
                dtype = _atomic_type(inputs[0].dtype)
                y = _retyped(node, [cast(inputs[0], dtype), *inputs[1:]], dtype)
            case Draw(distribution, parameters, shape, dtype) if dtype == np.float16:
                y = Draw(distribution, parameters, shape, FLOAT32)(*inputs)
            case Primitive() if type(op) in _TEMPLATED:
                wide = [cast(x, _no_half(x.dtype)) for x in inputs]
                y = _retyped(node, wide, _no_half(node.output.dtype))
            case _:
                return None
        return cast(y, node.output.dtype)

    return rewrite(graph, rule)


def _retyped(node: Node, inputs: Sequence[Value], dtype: DType) -> Value:
    """Its shape rule is not asked again, because that may need a free size as a number."""
    return Node(node.op, inputs, [(node.output.shape, dtype)]).output


def _no_half(dtype: DType) -> DType:
    return FLOAT32 if dtype == np.float16 else dtype


def _atomic_type(dtype: DType) -> DType:
    """One that `atomicAdd` takes."""
    if dtype.kind == "f":
        return np.promote_types(dtype, FLOAT32)
    return np.dtype(np.uint64) if dtype.itemsize == 8 else INT32


def fuses(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Reduce | Place | OverlapAdd | CustomKernel)


def node_calls(step: HostStep) -> list[Call]:
    """For a node that nothing is fused with. One with no kernel is left to NCCL or the host."""
    node, generate = step.node, _GENERATORS.get(type(step.node.op))
    kind, origins = type(node.op).__name__, step.origins
    found = generate(node.op, *step.views) if generate else [(node, step.views)]
    can_share = generate is counting.count
    read = {view.buffer for view in step.inputs}
    return [
        Call(
            kind,
            work,
            views,
            [n for n, x in enumerate(views) if x.buffer not in read],
            origins,
            can_share,
        )
        for work, views in found
    ]
