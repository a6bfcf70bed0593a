"""The way from a computation to the plan for a GPU. Nothing here needs a device."""

from collections.abc import Sequence
from typing import NamedTuple

from nnrt.backends.cuda.arranging import arrange, open_stages
from nnrt.backends.cuda.calls import Call, Task, every_call, first_choices, sources_of
from nnrt.backends.cuda.joining import Joiner
from nnrt.backends.cuda.passes import passes_for
from nnrt.backends.cuda.refusals import flag_refusals
from nnrt.backends.cuda.selection import fuses
from nnrt.compiler.driver import Lowered, Pipeline, lower
from nnrt.compiler.passes.empties import drop_empties
from nnrt.compiler.program import Computation, Precision
from nnrt.graph.core import Node, Operation

_CHEAP = 32  # operations, which is enough to compute a GELU again for its gradient


class Options(NamedTuple):
    cudnn: bool = False
    precision: Precision = "float32"
    recompute: bool = False


class Plan(NamedTuple):
    tasks: Sequence[Task]
    lowered: Lowered  # its results leave out the empty ones
    has_flag: bool  # whether the first result says that the data passed their checks
    symbols: Sequence[str] = ()

    def calls(self) -> list[Call]:
        """Those of one step, where no device has had a say in the choices."""
        if self.symbols:
            return [call for stage in open_stages(self.tasks) for call in stage]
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
    is_changing = computation.updates or computation.is_between_updates
    fixed = [] if is_changing else list(computation.stored)
    graph, has_flag = flag_refusals(computation.graph(), list(computation.updates))
    graph, updated = drop_empties(graph), [x for x in computation.updates if x.size != 0]
    passes = passes_for(fixed, len(updated), options.cudnn, options.precision)
    pipeline = Pipeline(passes, fuses, _CHEAP)
    lowered = lower(graph, len(computation.feeds), fixed, updated, pipeline, options.recompute)
    joiner = Joiner(lowered.steps, lowered.outside(), options.cudnn, options.precision != "float32")
    return Plan(joiner.tasks, lowered, has_flag, computation.symbols)
