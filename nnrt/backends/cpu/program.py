"""Compiling a computation for the processor."""

from nnrt.backends.cpu.generation import machine_code
from nnrt.backends.cpu.loaded import LoadedProgram, SharedWeights
from nnrt.backends.cpu.lowering import Lowering
from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.pool import usable_cores
from nnrt.backends.cpu.target import Target, host_target
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.backends.program import Computation
from nnrt.base.errors import NnrtError
from nnrt.base.limits import check_memory


class CpuProgram(LoadedProgram):
    """A program that still knows its plan."""

    def __init__(self, computation: Computation, backend: "CpuBackend") -> None:
        target, threads = backend.target, backend.threads
        self.plan = plan = make_plan(computation, target, backend.recompute)
        try:
            check_memory(plan.arena.nbytes)
        except NnrtError as error:
            error.within(_largest_result(computation))
            raise
        self.lowering = lowering = Lowering(plan, list(computation.stored), target)
        image = lowering.image(machine_code(lowering.kernels, target, threads))
        super().__init__(image, computation.holders(), target, threads, backend.shared_weights)


def _largest_result(computation: Computation) -> str | None:
    nodes = (node for node in computation.graph().nodes if node.origin)
    node = max(nodes, key=lambda node: node.outputs[0].size, default=None)
    return f"with a result of shape {node.outputs[0].shape} from {node.origin}" if node else None


class CpuBackend:
    """The thread count changes only who does the work, never the result."""

    def __init__(
        self, threads: int | None = None, target: Target | None = None, recompute: bool = False
    ) -> None:
        self.recompute = recompute
        self.threads = threads or usable_cores()
        self.target = target or host_target()
        self.shared_weights = SharedWeights()

    def compile(self, computation: Computation) -> CpuProgram | NumpyProgram:
        if any(y.size == 0 for node in computation.graph().nodes for y in node.outputs):
            return NumpyProgram(computation)  # data selected nothing, and no kernel is that small
        return CpuProgram(computation, self)
