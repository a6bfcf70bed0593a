"""The passes of the GPU contexts, and the plan that they lead to. Nothing here needs a device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.arena import Arena, lay_out
from nnrt.backends.cuda.empties import drop_empties
from nnrt.backends.cuda.nccl import densify_messages
from nnrt.backends.cuda.products import (
    LibraryConvolution,
    MatrixProduct,
    lower_contractions,
    lower_convolutions,
)
from nnrt.backends.cuda.refusals import flag_refusals
from nnrt.backends.cuda.selection import fuses, kernel_calls, widen
from nnrt.backends.cuda.templates import KernelCall
from nnrt.backends.kernels import HostStep, Step, leaf_steps
from nnrt.backends.memory import Buffer, View
from nnrt.backends.planning import Planner
from nnrt.backends.program import Computation, Precision
from nnrt.base.arrays import Array
from nnrt.graph.core import FLOAT32, Graph, Operation, Value
from nnrt.graph.passes.folding import fold_batch_norm, split_known
from nnrt.graph.passes.layout import sink_transposes
from nnrt.graph.passes.recompute import recompute_activations
from nnrt.graph.passes.simplify import simplify
from nnrt.graph.passes.split_sums import split_reductions


class Options(NamedTuple):
    cudnn: bool = False
    precision: Precision = "float32"
    recompute: bool = False


class Plan(NamedTuple):
    steps: Sequence[Step]
    calls: Mapping[Step, Sequence[KernelCall]]  # for the steps that run as generated kernels
    arena: Arena
    feeds: Sequence[View]
    results: Sequence[View]  # but the empty ones
    has_flag: bool  # whether the first result says that the data passed their checks
    folded: Graph  # derives weights from the stored arrays
    resident: Mapping[Value, Buffer]  # the stored arrays and derived weights that steps use
    constants: dict[Buffer, Array]

    @property
    def sources(self) -> dict[str, str]:
        return {code.name: code.source for calls in self.calls.values() for code, _ in calls}

    @property
    def host_operations(self) -> set[Operation]:
        """Those with no kernel, such as messages between processes."""
        rest = (step for step in leaf_steps(self.steps) if step not in self.calls)
        ops = (step.node.op for step in rest if isinstance(step, HostStep))
        return {op for op in ops if not isinstance(op, MatrixProduct | LibraryConvolution)}


def make_plan(computation: Computation, options: Options) -> Plan:
    fixed = [] if computation.updates else list(computation.stored)
    graph, has_flag = flag_refusals(computation.graph(), list(computation.updates))
    graph, updated = drop_empties(graph), [x for x in computation.updates if x.size]
    folded, graph = split_known(_optimize(graph, fixed, len(updated), options), fixed)
    count = len(graph.outputs) - len(updated)
    if options.recompute and updated:
        graph = recompute_activations(graph, count)

    views = {value: View.fresh(value) for value in graph.inputs}
    feeds = [views[value] for value in computation.feeds]
    results = [View.fresh(value) for value in graph.outputs[:count]]
    targets = [view.buffer for view in (*results, *(views[value] for value in updated))]
    planner = Planner(fuses)
    steps = planner.plan(graph, list(views.values()), targets)
    outside = {view.buffer for view in (*views.values(), *results)}.union(planner.constants)
    used = {view.buffer.root for step in steps for view in step.views}
    resident = {x: views[x].buffer for x in graph.inputs[len(feeds) :] if views[x].buffer in used}
    constants = {buffer: array for buffer, array in planner.constants.items() if buffer in used}
    calls = _generate(steps)
    arena = lay_out(steps, [], [], outside)
    return Plan(steps, calls, arena, feeds, results, has_flag, folded, resident, constants)


def _optimize(graph: Graph, fixed: Sequence[Value], updates: int, options: Options) -> Graph:
    operand_type = np.dtype(np.float16) if options.precision == "half" else FLOAT32
    graph = fold_batch_norm(sink_transposes(simplify(graph), updates), fixed)
    graph = lower_convolutions(graph, options.cudnn, operand_type)
    graph = lower_contractions(simplify(graph), operand_type)
    return densify_messages(simplify(split_reductions(widen(graph))))


def _generate(steps: Sequence[Step]) -> dict[Step, list[KernelCall]]:
    """A step's scratch memory joins its outputs, so that the arena has room for it."""
    calls: dict[Step, list[KernelCall]] = {}
    for step in leaf_steps(steps):
        if found := kernel_calls(step):
            calls[step] = found
            if isinstance(step, HostStep):
                known = {view.buffer for view in step.views}
                scratch = [x for _, views in found for x in views if x.buffer not in known]
                step.outputs = [*step.outputs, *scratch]
    return calls
