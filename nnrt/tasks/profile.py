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
from nnrt.backends.cpu.lowering import Planned
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.timing import Peaks, StepTime, measure_peaks, time_steps
from nnrt.backends.cpu.workers import Workers
from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.frame import Frame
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

_SECONDS_OF_TIMING = 1.0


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


class Profile(NamedTuple):
    seconds: float  # of a whole call, Python included
    steps: list[StepTime]
    peaks: Peaks
    threads: int

    def share_of_peak(self, step: StepTime) -> float:
        """Of whichever limit the step is nearer. Winograd and cached data can pass 1."""
        computing = step.flops / self.peaks.flops_per_second
        moving = step.nbytes / self.peaks.bytes_per_second
        return max(computing, moving) / step.seconds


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
        planner = _Recorder(partial(_Planned, options=chosen))
        ran = planner.last_of(step_on(Context(name, planner, chosen.precision)), steps)
        plans = [program for program in ran if isinstance(program, _Planned)]
        return GpuProfile(name, [CallReport.of(call) for each in plans for call in each.calls])
    context = task.context(data)
    backend = context.backend
    result: Profile | GpuProfile
    if isinstance(backend, CudaBackend):
        on_device = _DeviceRecorder(backend)
        step = step_on(context._replace(backend=on_device))
        result = _time_gpu(context.name, backend, step, on_device.last_of(step, steps))
    elif isinstance(backend, CpuBackend):
        recorder = _Recorder(backend.compile)
        result = _time_cpu(backend, step_on(context._replace(backend=recorder)), recorder)
    else:
        raise NnrtError("numpy has no kernels to time; use `ctx='cpu'`")
    if trace:
        timed = result.steps if isinstance(result, Profile) else result.calls
        _write_trace(trace, timed, task.guard)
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


class _Recorded:
    """A program that remembers its last feeds."""

    def __init__(self, computation: Computation, program: Program) -> None:
        self.computation, self.program = computation, program
        self.feeds: Sequence[Array] | None = None

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        self.feeds = feeds
        return self.program.run(feeds)

    def refresh(self) -> None:
        self.program.refresh()


class _Recorder:
    """A back end to build an executor or a trainer on, which keeps the programs that it makes."""

    def __init__(self, make: Callable[[Computation], Program]) -> None:
        self._make, self.programs = make, list[_Recorded]()

    def compile(self, computation: Computation) -> Program:
        self.programs.append(_Recorded(computation, self._make(computation)))
        return self.programs[-1]

    def last_of(self, step: Callable[[], object], steps: int) -> list[Program]:
        """The programs of the last of `steps` steps, which is when every solver updates."""
        for _ in range(steps):
            for each in self.programs:
                each.feeds = None
            step()
        return [each.program for each in self.programs if each.feeds is not None]


class _DeviceRecorder(_Recorder, DeviceBackend):
    def __init__(self, backend: CudaBackend) -> None:
        super().__init__(backend.compile)
        self.copies = backend.copies


class _Planned:
    """A program that gives zeros. Only a size that later shapes follow is really computed."""

    def __init__(self, computation: Computation, options: Options) -> None:
        self._work, self.calls = computation, make_plan(computation, options).calls()

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
        results = self._work.results
        if [(y.size, y.dtype.kind) for y in results] == [(1, "i")]:
            return NumpyBackend().compile(self._work).run(feeds)
        return [np.zeros(y.shape, y.dtype) for y in results]

    def refresh(self) -> None:
        """It has derived nothing from the parameters."""


def _median_seconds(step: Callable[[], object]) -> float:
    times, end = list[float](), time.perf_counter() + _SECONDS_OF_TIMING
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _time_cpu(backend: CpuBackend, step: Callable[[], object], recorder: _Recorder) -> Profile:
    step()
    whole, steps = _median_seconds(step), []
    for each in recorder.programs:
        if isinstance(each.program, LoadedProgram) and each.feeds is not None:
            planned = Planned(
                each.computation, backend.target, precision=backend.precision, apart=True
            )
            with Workers(backend.target, backend.threads) as workers:
                program = backend.load(planned.executable(workers), each.computation)
            steps += time_steps(planned, program, each.feeds, _SECONDS_OF_TIMING)
    return Profile(whole, steps, measure_peaks(backend), backend.threads)


def _call_seconds(backend: CudaBackend, frame: Frame, call: Call, branch: int) -> float:
    device, action = backend.gpu.device, frame.action(call, branch, {})
    return device.clocked(action) if frame.is_on_host(call) else device.seconds([action])


def _time_gpu(
    ctx: str, backend: CudaBackend, step: Callable[[], object], programs: Sequence[Program]
) -> GpuProfile:
    """Timing repeats each call, the solver's too, and so spoils the parameters."""
    whole, device = _median_seconds(step), backend.gpu.device
    frames = [program.frame for program in programs if isinstance(program, CudaProgram)]
    with device:
        together = sum(min(device.clocked(x.replay) for _ in range(5)) for x in frames)
        calls = [
            CallReport.of(call)._replace(
                seconds=_call_seconds(backend, frame, call, branch),
                engine=engine.name if (engine := frame.engine(call)) else None,
            )
            for frame in frames
            for stage in frame.stages
            for branch, call in enumerate(stage)
        ]
    return GpuProfile(ctx, calls, device.name, whole, together)
