"""Where the time of a forward pass or a training step goes."""

import json
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np

from nnrt.backends.cpu.loaded import LoadedProgram
from nnrt.backends.cpu.planned import Planned
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.timing import Peaks, StepTime, measure_peaks, time_steps
from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.pipeline import Options, make_plan
from nnrt.backends.cuda.program import CudaBackend, CudaProgram
from nnrt.backends.numpy.program import NumpyBackend
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, require_argument
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.compiler.program import Computation, DeviceBackend, Program
from nnrt.graph.core import Origin
from nnrt.runtime.bound_network import random_inputs
from nnrt.runtime.contexts import Context, planned_context
from nnrt.runtime.executor import Executor, Request
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.options import Invocation, ModelLike, Running
from nnrt.training.controls import Controls
from nnrt.training.stepper import Stepper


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


def profile(
    model: ModelLike,
    *,
    train: bool = False,
    executor: str | None = None,
    plan: bool = False,
    trace: PathLike | None = None,
    **options: Unpack[Running],
) -> Profile | GpuProfile:
    """Time each kernel of a forward pass or of a training step, on random data.

    `plan` only lists the calls that a GPU would make, and needs none. `trace` is for Perfetto.
    """
    ctx = options.setdefault("ctx", "cpu")
    require_argument(
        not plan or (ctx.startswith(("cuda", "cudnn")) and not trace),
        "`plan=True` needs `ctx='cuda'` or `ctx='cudnn'`, and writes no `trace`",
    )
    task = Invocation(model, options, Running)
    task.guard.spare_inputs(filter(None, [trace]))
    data = task.read(to_change=True)
    step_on = partial(_step, data, train, executor, task.batch_size)
    # After so many steps, every optimizer has gathered its batches and updates.
    intervals = (max(1, each.update_interval) for each in data.description.optimizers.values())
    steps = math.lcm(*intervals) if train else 1
    if plan:
        name, chosen = planned_context(ctx, options.get("precision"), data.description)
        planner = GpuPlanner(chosen)
        return planner.profile(name, step_on(Context(name, planner, chosen.precision)), steps)
    context = task.context(data)
    result: Profile | GpuProfile
    if isinstance(context.backend, CudaBackend):
        timer = GpuProfiler(context.backend)
        result = timer.profile(context.name, step_on(context._replace(backend=timer)), steps)
    elif isinstance(context.backend, CpuBackend):
        profiler = Profiler(context.backend)
        result = profiler.profile(step_on(context._replace(backend=profiler)))
    else:
        raise NnrtError("numpy has no kernels to time; use `ctx='cpu'`")
    if trace:
        _write_trace(
            trace, result.steps if isinstance(result, Profile) else result.calls, task.guard
        )
    return result


def _step(
    model: ModelData, train: bool, name: str | None, batch_size: int | None, context: Context
) -> Callable[[], object]:
    if train:
        rows = dict.fromkeys(model.description.optimizers, batch_size)
        stepper = Stepper(model, context, 0, Controls(), rows)
        shapes = {n: shape for o in stepper.optimizers for n, shape in o.bound.inputs.items()}
        return partial(stepper.step, random_inputs(shapes, 0))
    request = Request(batch_size=batch_size, seed=0, job=describe_executor(model, name))
    executor = Executor(model, request, context)
    return partial(executor.forward, random_inputs(executor.inputs, 0))


def _write_trace(path: PathLike, steps: Iterable[StepTime | CallReport], guard: Guard) -> None:
    """In the Trace Event format."""
    events, start = [], 0.0
    for step in steps:
        kind, length = step.kind, (step.seconds or 0) * 1e6
        name = ", ".join(origin.name for origin in step.functions) or kind
        events.append(
            {"name": name, "cat": kind, "ph": "X", "ts": start, "dur": length, "pid": 0, "tid": 0}
        )
        start += length
    with guard.writing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


class Profiler:
    """A back end to build an executor or a trainer on. Then `profile` a call of that."""

    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend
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
