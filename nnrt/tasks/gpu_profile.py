"""The calls of a forward pass or a training step on a GPU: as planned, or as run and timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.program import CudaBackend, CudaProgram
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import Array
from nnrt.compiler.program import Computation, DeviceBackend, Program
from nnrt.graph.core import Origin


def call_times(call: Callable[[], object], seconds: float) -> list[float]:
    times, end = list[float](), time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


class Recorded:
    """A program that remembers its last feeds."""

    def __init__(self, computation: Computation, program: Program) -> None:
        self.computation, self.program = computation, program
        self.feeds: Sequence[Array] | None = None

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        self.feeds = feeds
        return self.program.run(feeds)

    def refresh(self) -> None:
        self.program.refresh()


class CallReport(NamedTuple):
    """One kernel launch or library call."""

    kind: str
    functions: list[Origin]
    nbytes: int
    seconds: float | None = None
    engine: str | None = None  # the one that its library runs

    @classmethod
    def of(cls, call: Call) -> "CallReport":
        return cls(call.kind, [x for x in dict.fromkeys(call.origins) if x], call.nbytes)


class GpuProfile(NamedTuple):
    """A plan has only the calls."""

    ctx: str
    calls: list[CallReport]
    device: str | None = None
    seconds: float | None = None  # of a whole step, with Python and the copies
    device_seconds: float | None = None  # of its calls, replayed together


def _fullest_step(
    programs: list[Recorded], step: Callable[[], object], steps: int
) -> list[Program]:
    """The programs of the last of `steps` steps, which is when every solver updates."""
    for _ in range(steps):
        for each in programs:
            each.feeds = None
        step()
    return [each.program for each in programs if each.feeds is not None]


class GpuProfiler(DeviceBackend):
    """A back end to build an executor or a trainer on. Then `profile` a call of that.

    Timing repeats each call, the solver's too, and so spoils the parameters.
    """

    def __init__(self, backend: CudaBackend) -> None:
        self._backend, self.copies = backend, backend.copies
        self._programs: list[Recorded] = []

    def compile(self, computation: Computation) -> Program:
        self._programs.append(Recorded(computation, self._backend.compile(computation)))
        return self._programs[-1]

    def profile(
        self, ctx: str, step: Callable[[], object], steps: int, seconds: float = 1.0
    ) -> GpuProfile:
        programs = _fullest_step(self._programs, step, steps)
        whole, device = statistics.median(call_times(step, seconds)), self._backend.gpu.device
        frames = [program.frame for program in programs if isinstance(program, CudaProgram)]
        with device:
            together = sum(min(device.clocked(x.replay) for _ in range(5)) for x in frames)
            calls = [
                CallReport.of(call)._replace(
                    seconds=device.seconds([frame.action(call, branch)]),
                    engine=engine.name if (engine := frame.engine(call)) else None,
                )
                for frame in frames
                for stage in frame.stages
                for branch, call in enumerate(stage)
            ]
        return GpuProfile(ctx, calls, device.name, whole, together)


class _Planned:
    """A program that gives zeros. Only a size that later shapes follow is really computed."""

    def __init__(self, computation: Computation, options: Options) -> None:
        self._work, self.calls = computation, make_plan(computation, options).calls()

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        results = self._work.results
        if [(y.size, y.dtype.kind) for y in results] == [(1, "i")]:
            return NumpyBackend().compile(self._work).run(feeds)
        return [np.zeros(y.shape, y.dtype) for y in results]

    def refresh(self) -> None:
        """It has derived nothing from the parameters."""


class GpuPlanner:
    """As `GpuProfiler`, with no GPU and no times."""

    def __init__(self, options: Options) -> None:
        self._options, self._programs = options, list[Recorded]()

    def compile(self, computation: Computation) -> Program:
        self._programs.append(Recorded(computation, _Planned(computation, self._options)))
        return self._programs[-1]

    def profile(self, ctx: str, step: Callable[[], object], steps: int) -> GpuProfile:
        programs = _fullest_step(self._programs, step, steps)
        plans = [program for program in programs if isinstance(program, _Planned)]
        return GpuProfile(ctx, [CallReport.of(call) for plan in plans for call in plan.calls])
