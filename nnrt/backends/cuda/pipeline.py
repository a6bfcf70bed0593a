"""The passes of the GPU contexts, and the plan that they lead to. Nothing here needs a device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cuda.calls import Call, Task, every_call, first_choices, sources_of
from nnrt.backends.cuda.empties import drop_empties
from nnrt.backends.cuda.joining import Joiner, arrange
from nnrt.backends.cuda.nccl import densify_messages
from nnrt.backends.cuda.passes import (
    gains_from_channels_first,
    isolate_updates,
    put_channels_first,
    square_in_one_pass,
    sum_gates,
)
from nnrt.backends.cuda.products import lower_contractions, lower_convolutions
from nnrt.backends.cuda.refusals import flag_refusals
from nnrt.backends.cuda.selection import fuses, widen
from nnrt.base.arrays import Array
from nnrt.compiler.driver import Pass, Pipeline, lower
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.folding import fold_batch_norm
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.simplify import simplify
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
    pipeline = Pipeline(_passes(fixed, len(updated), options), fuses, _CHEAP)
    lowered = lower(graph, len(computation.feeds), fixed, updated, pipeline, options.recompute)
    (steps, feeds, results, folded, resident, constants), used = lowered, lowered.used()
    tasks = list(Joiner(steps, lowered.outside(), options.cudnn, options.tensor_cores).tasks())
    resident = {x: buffer for x, buffer in resident.items() if buffer in used}
    constants = {buffer: array for buffer, array in constants.items() if buffer in used}
    return Plan(tasks, feeds, results, has_flag, folded, resident, constants)


def _passes(fixed: Sequence[Value], updates: int, options: Options) -> list[Pass]:
    dtype = np.dtype(np.float16) if options.precision == "half" else FLOAT32
    cudnn, tensor_cores = options.cudnn, options.tensor_cores

    def choose_layout(graph: Graph) -> Graph:
        gains = cudnn and not tensor_cores and gains_from_channels_first(graph)
        return put_channels_first(graph, updates) if gains else graph

    return [
        ("simplify", simplify),
        ("layout", lambda graph: sink_transposes(graph, updates)),
        ("batch-norm", lambda graph: fold_batch_norm(graph, fixed)),
        ("layout", choose_layout),
        ("convolutions", lambda graph: lower_convolutions(graph, cudnn, tensor_cores, dtype)),
        ("simplify", simplify),
        ("gates", lambda graph: sum_gates(graph) if dtype == FLOAT32 else graph),
        ("padding", read_inside_padding),
        ("products", lambda graph: square_in_one_pass(widen(lower_contractions(graph, dtype)))),
        ("updates", lambda graph: densify_messages(isolate_updates(simplify(graph), updates))),
    ]
