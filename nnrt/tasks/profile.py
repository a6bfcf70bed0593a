"""Where the time of a forward pass or a training step goes, on the cpu context."""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nnrt.backends.cpu.loaded import LoadedProgram
from nnrt.backends.cpu.planned import Planned
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.timing import Peaks, StepTime, measure_peaks, time_steps
from nnrt.base.arrays import Array
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.compiler.program import Computation, Program
from nnrt.graph.core import Origin


class Profile(NamedTuple):
    seconds: float  # of a whole call, Python included
    steps: list[StepTime]
    peaks: Peaks
    threads: int

    def share_of_peak(self, step: StepTime) -> float:
        """Of whichever limit the step is nearer. Winograd and cached data can pass 1."""
        limits = (
            step.flops / self.peaks.flops_per_second,
            step.nbytes / self.peaks.bytes_per_second,
        )
        return max(limits) / step.seconds


def write_trace(
    path: PathLike, steps: Iterable[tuple[str, Sequence[Origin], float]], guard: Guard
) -> None:
    """Each step's kind, functions and seconds, in the Trace Event format, which Perfetto opens."""
    events, start = [], 0.0
    for kind, functions, seconds in steps:
        name, length = ", ".join(origin.name for origin in functions) or kind, seconds * 1e6
        events.append(
            {"name": name, "cat": kind, "ph": "X", "ts": start, "dur": length, "pid": 0, "tid": 0}
        )
        start += length
    with guard.writing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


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


class Profiler:
    """A back end to build an executor or a trainer on. Then `profile` a call of that."""

    def __init__(self, threads: int | None) -> None:
        self._backend = CpuBackend(threads)
        self._programs: list[Recorded] = []

    def compile(self, computation: Computation) -> Program:
        self._programs.append(Recorded(computation, self._backend.compile(computation)))
        return self._programs[-1]

    def profile(self, call: Callable[[], object], seconds: float = 1.0) -> Profile:
        call()
        times = call_times(call, seconds)
        steps = []
        for each in self._programs:
            if isinstance(each.program, LoadedProgram) and each.feeds is not None:
                planned = Planned(each.computation, self._backend.target)
                program = self._backend.load(
                    planned.executable(self._backend.threads), each.computation
                )
                steps += time_steps(planned, program, each.feeds, seconds)
        return Profile(
            statistics.median(times), steps, measure_peaks(self._backend), self._backend.threads
        )
