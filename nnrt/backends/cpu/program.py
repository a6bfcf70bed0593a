"""Compiling a computation for the processor, and running it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnrt.backends.addressing import unrolled
from nnrt.backends.cpu.compiler import Library
from nnrt.backends.cpu.frame import Entry, Frame
from nnrt.backends.cpu.generation import distinct_kernels, generate
from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.pool import chunk_count, usable_cores
from nnrt.backends.cpu.target import Target, host_target
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.backends.program import Computation
from nnrt.backends.weights import DerivedWeights, SharedWeights
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.base.limits import check_memory


class Bound(NamedTuple):
    frame: Frame
    feeds: Sequence[Array]
    actions: Sequence[Callable[[], None]]
    results: Sequence[Array]


class CpuProgram:
    def __init__(self, computation: Computation, backend: "CpuBackend") -> None:
        self._threads = backend.threads
        self.plan = plan = make_plan(computation, backend.target, backend.recompute)
        try:
            check_memory(plan.arena.nbytes)
        except NnrtError as error:
            error.within(_largest_result(computation))
            raise
        kernels, target = distinct_kernels(plan.steps), backend.target
        self._library = library = Library(repr(kernels), lambda: generate(kernels, target), target)
        self._entries = {
            kernel: Entry(
                library.address(name), units, chunk_count(units, cycles, setup, self._threads)
            )
            for kernel, (name, (units, cycles, setup)) in zip(
                kernels, library.notes.items(), strict=True
            )
        }
        fixed = [computation.stored[value] for value in plan.folded.inputs]
        self._weights = DerivedWeights(plan.folded, fixed, backend.shared_weights)
        arrays = {**computation.stored, **self._weights.arrays}
        for value, array in arrays.items():  # native code trusts these sizes
            assert array.flags.c_contiguous and array.nbytes == plan.resident[value].nbytes
        self._external = plan.constants | {plan.resident[x]: array for x, array in arrays.items()}
        self._idle = [self.bind()]

    def bind(self) -> Bound:
        plan = self.plan
        frame = Frame(plan.arena, self._external, self._entries, self._threads)
        feeds = [frame.array(view, {}) for view in plan.feeds]
        results = [frame.array(view, {}) for view in plan.results]
        return Bound(frame, feeds, frame.actions(unrolled(plan.steps, {})), results)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        try:
            bound = self._idle.pop()
        except IndexError:
            bound = self.bind()
        try:
            for place, feed in zip(bound.feeds, feeds, strict=True):
                place[...] = feed
            for action in bound.actions:
                action()
            return [result.copy() for result in bound.results]
        finally:
            self._idle.append(bound)

    def refresh(self) -> None:
        self._weights.refresh()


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
