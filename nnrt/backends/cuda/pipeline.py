"""The passes of the GPU contexts, and the plan that they lead to. Nothing here needs a device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.arena import Arena, lay_out
from nnrt.backends.cuda.along_axis import LONGEST_SORT, argsort_code, cumulative_code, indexed_code
from nnrt.backends.cuda.cublas import matrix_layout
from nnrt.backends.cuda.printing import Code, map_code
from nnrt.backends.cuda.products import MatrixProduct, lower_contractions, lower_convolutions
from nnrt.backends.cuda.refusals import flag_refusals
from nnrt.backends.cuda.scalars import has_expression
from nnrt.backends.kernels import (
    Access,
    Apply,
    Expression,
    HostStep,
    Incoming,
    Launch,
    MapKernel,
    Step,
    Store,
    leaf_steps,
)
from nnrt.backends.memory import Buffer, View
from nnrt.backends.planning import Planner
from nnrt.backends.program import Computation, Precision
from nnrt.base.arrays import Array
from nnrt.graph.core import FLOAT32, Constant, Graph, Node, Value
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.gathering import ArgSort, Gather, ScatterAdd
from nnrt.graph.passes.folding import fold_batch_norm, split_known
from nnrt.graph.passes.layout import sink_transposes
from nnrt.graph.passes.recompute import recompute_activations
from nnrt.graph.passes.simplify import simplify
from nnrt.graph.passes.split_sums import split_reductions
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Place
from nnrt.graph.windows import OverlapAdd

_ATOMIC = ("float32", "float64", "int32", "uint32")  # the types that `atomicAdd` takes

KernelCall = tuple[Code, Sequence[View]]


class Options(NamedTuple):
    cudnn: bool = False
    precision: Precision = "float32"
    recompute: bool = False


class Plan(NamedTuple):
    steps: Sequence[Step]
    calls: Mapping[Step, Sequence[KernelCall]]  # for the steps that run as generated kernels
    arena: Arena
    feeds: Sequence[View]
    results: Sequence[View]
    has_flag: bool  # whether the first result says that the data passed their checks
    folded: Graph  # derives weights from the stored arrays
    resident: Mapping[Value, Buffer]  # the stored arrays and derived weights that steps use
    constants: dict[Buffer, Array]

    @property
    def sources(self) -> dict[str, str]:
        return {code.name: code.source for calls in self.calls.values() for code, _ in calls}


def make_plan(computation: Computation, options: Options) -> Plan:
    updated = list(computation.updates)
    fixed = [] if updated else list(computation.stored)
    graph, has_flag = flag_refusals(computation.graph(), updated)
    folded, graph = split_known(_optimize(graph, fixed, len(updated), options), fixed)
    count = len(graph.outputs) - len(updated)
    if options.recompute and updated:
        graph = recompute_activations(graph, count)

    views = {value: View.fresh(value) for value in graph.inputs}
    feeds = [views[value] for value in computation.feeds]
    results = [View.fresh(value) for value in graph.outputs[:count]]
    targets = [view.buffer for view in (*results, *(views[value] for value in updated))]
    planner = Planner(_fuses)
    steps = planner.plan(graph, list(views.values()), targets)
    outside = {view.buffer for view in (*views.values(), *results)}.union(planner.constants)
    used = {view.buffer.root for step in steps for view in step.views}
    resident = {x: views[x].buffer for x in graph.inputs[len(feeds) :] if views[x].buffer in used}
    constants = {buffer: array for buffer, array in planner.constants.items() if buffer in used}
    calls: dict[Step, list[KernelCall]] = {
        step: found for step in leaf_steps(steps) if (found := _kernel_calls(step))
    }
    arena = lay_out(steps, [], [], outside)
    return Plan(steps, calls, arena, feeds, results, has_flag, folded, resident, constants)


def _optimize(graph: Graph, fixed: Sequence[Value], updates: int, options: Options) -> Graph:
    operand_type = np.dtype(np.float16) if options.precision == "half" else FLOAT32
    graph = fold_batch_norm(sink_transposes(simplify(graph), updates), fixed)
    graph = lower_convolutions(graph, options.cudnn, operand_type)
    graph = lower_contractions(simplify(graph), operand_type)
    return simplify(split_reductions(graph))


def _fuses(node: Node) -> bool:
    match node.op:
        case Elementwise() as op:
            return has_expression(op)
        case OverlapAdd():
            return node.output.dtype.name in _ATOMIC
    return isinstance(node.op, Reduce | Place)


def _kernel_calls(step: Launch | HostStep) -> list[KernelCall]:
    """There are none for a step that a library or the host runs."""
    if isinstance(step, Launch):
        assert isinstance(step.kernel, MapKernel)
        return [(map_code(step.kernel, len(step.views)), step.views)]
    match step.node.op:
        case Gather(axis):
            table, indices, items = step.views
            return [(indexed_code(table, indices, items, axis, add=False), step.views)]
        case ScatterAdd(axis) if step.node.output.dtype.name in _ATOMIC:
            items, indices, table = step.views
            add = indexed_code(table, indices, items, axis, add=True)
            return [(map_code(_clearing(table), 1), [table]), (add, [table, indices, items])]
        case Cumulative() as op:
            return [(cumulative_code(op, *step.views), step.views)]
        case ArgSort(axis) if step.node.output.shape[axis] <= LONGEST_SORT:
            x, order = step.views
            return [(argsort_code(x, order, axis), step.views)]
        case MatrixProduct() if not all(matrix_layout(x.shape, x.strides) for x in step.inputs):
            return [(map_code(_strided_product(*step.views), 3), step.views)]
    return []


def _clearing(view: View) -> MapKernel:
    dtype = view.buffer.dtype
    zero = Constant(bytes(dtype.itemsize), (), dtype)
    return MapKernel(view.shape, Expression((zero,), (Store(0, Access(0, view.strides, dtype)),)))


def _strided_product(a: View, b: View, y: View) -> MapKernel:
    """Inside a loop, an operand may turn out to have strides that cuBLAS cannot follow."""
    dtype = y.buffer.dtype
    left = Access(0, (*a.strides[:2], 0, a.strides[2]), dtype)
    right = Access(1, (b.strides[0], 0, b.strides[2], b.strides[1]), dtype)
    body = Expression((left, right, Apply(Elementwise("multiply", FLOAT32), (0, 1))))
    epilogue = Expression((Incoming(0, FLOAT32),), (Store(0, Access(2, (*y.strides, 0), dtype)),))
    return MapKernel((*y.shape, a.shape[2]), body, (3,), (("sum", 2),), epilogue)
