"""The passes of the GPU contexts, and the plan that they lead to. Nothing here needs a device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cuda.calls import Call, Task, every_call, first_choices, sources_of
from nnrt.backends.cuda.empties import drop_empties
from nnrt.backends.cuda.joining import Joiner
from nnrt.backends.cuda.layouts import gains_from_channels_first, put_channels_first
from nnrt.backends.cuda.nccl import densify_messages
from nnrt.backends.cuda.passes import isolate_updates, square_in_one_pass, sum_gates
from nnrt.backends.cuda.products import lower_contractions, lower_convolutions
from nnrt.backends.cuda.refusals import flag_refusals
from nnrt.backends.cuda.selection import fuses, widen
from nnrt.backends.cuda.stages import arrange
from nnrt.base.arrays import Array
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.folding import fold_batch_norm, split_known
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.recompute import recompute_activations
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.planning import Planner
from nnrt.compiler.program import Computation, Precision
from nnrt.graph.core import FLOAT32, Graph, Node, Operation, Value

_CHEAP = 32  # operations, which is enough to compute a GELU again for its gradient


class Options(NamedTuple):
    cudnn: bool = False
    precision: Precision = "float32"
    recompute: bool = False

    @property
    def tensor_cores(self) -> bool:
        return self.precision != "float32"


class Plan(NamedTuple):
    tasks: Sequence[Task]
    feeds: Sequence[View]
    results: Sequence[View]  # but the empty ones
    has_flag: bool  # whether the first result says that the data passed their checks
    folded: Graph  # derives weights from the stored arrays
    resident: Mapping[Value, Buffer]  # the stored arrays and derived weights that steps use
    constants: dict[Buffer, Array]

    def calls(self) -> list[Call]:
        """Those of one step, where no device has had a say in the choices."""
        stages = arrange(list(first_choices(self.tasks)))
        return [call for stage in stages for call in stage.calls()]

    @property
    def sources(self) -> dict[str, str]:
        return sources_of([*self.tasks, *self.calls()])

    @property
    def host_operations(self) -> set[Operation]:
        """Those with no kernel, such as messages between processes."""
        return {call.work.op for call in every_call(self.tasks) if isinstance(call.work, Node)}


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
    planner = Planner(fuses, cheap=_CHEAP)
    steps = planner.plan(graph, list(views.values()), targets)
    outside = {view.buffer for view in (*views.values(), *results)}.union(planner.constants)
    used = {view.buffer.root for step in steps for view in step.views}
    resident = {x: views[x].buffer for x in graph.inputs[len(feeds) :] if views[x].buffer in used}
    constants = {buffer: array for buffer, array in planner.constants.items() if buffer in used}
    tasks = list(Joiner(steps, outside, options.cudnn, options.tensor_cores).tasks())
    return Plan(tasks, feeds, results, has_flag, folded, resident, constants)


def _optimize(graph: Graph, fixed: Sequence[Value], updates: int, options: Options) -> Graph:
    operand_type = np.dtype(np.float16) if options.precision == "half" else FLOAT32
    graph = fold_batch_norm(sink_transposes(simplify(graph), updates), fixed)
    if options.cudnn and not options.tensor_cores and gains_from_channels_first(graph):
        graph = put_channels_first(graph, updates)
    graph = simplify(lower_convolutions(graph, options.cudnn, options.tensor_cores, operand_type))
    graph = read_inside_padding(sum_gates(graph) if operand_type == FLOAT32 else graph)
    graph = square_in_one_pass(widen(lower_contractions(graph, operand_type)))
    return densify_messages(isolate_updates(simplify(graph), updates))
