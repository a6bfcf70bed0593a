"""Compiling a computation for the processor."""

from nnrt.backends.cpu.executable import Executable
from nnrt.backends.cpu.generation import machine_code
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.target import Target
from nnrt.base.errors import NnrtError
from nnrt.base.limits import check_memory
from nnrt.compiler.program import Computation


class Planned:
    def __init__(self, computation: Computation, target: Target, recompute: bool = False) -> None:
        self._target = target
        self.plan = make_plan(computation, target, recompute)
        try:
            check_memory(self.plan.arena.nbytes)
        except NnrtError as error:
            error.within(_largest_result(computation))
            raise
        self.lowering = Lowering(self.plan, list(computation.stored), target)

    def executable(self, threads: int) -> Executable:
        return self.lowering.executable(machine_code(self.lowering.kernels, self._target, threads))


def _largest_result(computation: Computation) -> str | None:
    nodes = (node for node in computation.graph().nodes if node.origin)
    node = max(nodes, key=lambda node: node.outputs[0].size, default=None)
    return f"with a result of shape {node.outputs[0].shape} from {node.origin}" if node else None
