"""`nnrt profile`"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from nnrt.runtime.executor import Executor, Request

from . import options
from .output import counted, note, show, show_json, show_table

if TYPE_CHECKING:
    from nnrt.base.guard import Guard
    from nnrt.graph.core import Origin
    from nnrt.runtime.contexts import Context
    from nnrt.runtime.model_data import ModelData
    from nnrt.tasks.gpu_profile import GpuProfile
    from nnrt.tasks.profile import Profile

    StepMaker = Callable[[Context], Callable[[], object]]

_MOST_FUNCTIONS, _MOST_ROWS = 3, 20


@click.command(epilog="Example: nnrt profile model.nnp -b 1 --trace trace.json")
@options.model
@options.parameters
@options.batch_size
@click.option("--train", is_flag=True, help="Time a training step instead of the executor.")
@click.option("--executor", "executor_name", metavar="NAME", help="Default: the file's first.")
@click.option(
    "--ctx",
    default="cpu",
    show_default=True,
    metavar="NAME",
    help="cpu, cuda[:N], cudnn[:N] or auto.",
)
@options.precision
@click.option(
    "--plan",
    is_flag=True,
    help="List the calls that a GPU would make, without timing them. This needs no GPU.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Kernels to list. Default: the {_MOST_ROWS} slowest, or all of a plan.",
)
@click.option("--trace", metavar="FILE", help="Write a trace that Perfetto opens.")
@options.threads
@options.sizes
@options.as_json
def profile(
    model: str,
    parameter_files: tuple[str, ...],
    batch_size: int | None,
    train: bool,
    executor_name: str | None,
    ctx: str,
    precision: str | None,
    plan: bool,
    top: int | None,
    trace: str | None,
    threads: int | None,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Time each kernel of MODEL, with random data."""
    from nnrt.base.errors import require
    from nnrt.base.guard import Guard
    from nnrt.exchange.reading import read_to_run
    from nnrt.runtime.contexts import open_context

    if plan and (trace or not ctx.startswith(("cuda", "cudnn"))):
        raise click.UsageError("--plan needs --ctx cuda or --ctx cudnn, and writes no --trace.")
    guard = Guard([model, *parameter_files])
    guard.spare_inputs(filter(None, [trace]))
    contents = read_to_run([model, *parameter_files], sizes)
    step_on = partial(_step, contents, train, executor_name, batch_size)
    # After so many steps, every optimizer has gathered its batches and updates.
    intervals = (max(1, each.update_interval) for each in contents.description.optimizers.values())
    steps = math.lcm(*intervals) if train else 1
    if plan:
        name, planned = _planned(contents, ctx, precision, step_on, steps)
        _report_calls(name, planned, top, as_json)
        return
    context = open_context(ctx, threads, precision=precision, description=contents.description)
    require(not context.name.startswith("numpy"), "numpy has no kernels to time; use --ctx cpu")
    if context.name != "cpu":
        timed = _timed_on_gpu(context, step_on, steps)
        _trace(trace, [(x.kind, x.functions, x.seconds or 0) for x in timed.calls], guard)
        _report_calls(context.name, timed, top or _MOST_ROWS, as_json)
        return
    result = measured(contents, threads, train, executor_name, batch_size)
    _trace(trace, [(step.kind, step.functions, step.seconds) for step in result.steps], guard)
    if as_json:
        rows = [step._asdict() | {"functions": _listed(step.functions)} for step in result.steps]
        show_json(result._asdict() | {"steps": rows, "peaks": result.peaks._asdict()})
    else:
        _show(result, top or _MOST_ROWS)


def measured(
    contents: ModelData,
    threads: int | None,
    train: bool = False,
    executor_name: str | None = None,
    batch_size: int | None = None,
) -> Profile:
    from nnrt.runtime.contexts import Context
    from nnrt.tasks.profile import Profiler

    profiler = Profiler(threads)
    context = Context("cpu", profiler)
    return profiler.profile(_step(contents, train, executor_name, batch_size, context))


def _planned(
    contents: ModelData, ctx: str, precision: str | None, step_on: StepMaker, steps: int
) -> tuple[str, GpuProfile]:
    from nnrt.runtime.contexts import Context, planned_context
    from nnrt.tasks.gpu_profile import GpuPlanner

    name, chosen = planned_context(ctx, precision, contents.description)
    planner = GpuPlanner(chosen)
    return name, planner.profile(step_on(Context(name, planner, chosen.precision)), steps)


def _timed_on_gpu(context: Context, step_on: StepMaker, steps: int) -> GpuProfile:
    from nnrt.backends.cuda.program import CudaBackend
    from nnrt.tasks.gpu_profile import GpuProfiler

    assert isinstance(context.backend, CudaBackend)
    profiler = GpuProfiler(context.backend)
    return profiler.profile(step_on(context._replace(backend=profiler)), steps)


def _step(
    contents: ModelData,
    train: bool,
    executor_name: str | None,
    batch_size: int | None,
    context: Context,
) -> Callable[[], object]:
    """A forward pass or a training step, on random data."""
    from nnrt.runtime.bound_network import random_inputs
    from nnrt.runtime.jobs import describe_executor
    from nnrt.training.controls import Controls
    from nnrt.training.stepper import Stepper

    if train:
        rows = {
            optimizer.name: batch_size for optimizer in contents.description.optimizers.values()
        }
        stepper = Stepper(contents, context, 0, Controls(), rows)
        shapes = {n: shape for o in stepper.optimizers for n, shape in o.bound.inputs.items()}
        return partial(stepper.step, random_inputs(shapes, 0))
    description = describe_executor(contents, executor_name, None)
    executor = Executor(contents, Request(batch_size=batch_size, seed=0, job=description), context)
    return partial(executor.forward, random_inputs(executor.inputs, 0))


def _trace(
    path: str | None, steps: Sequence[tuple[str, Sequence[Origin], float]], guard: Guard
) -> None:
    from nnrt.tasks.profile import write_trace

    if path:
        write_trace(path, steps, guard)
        note(f"Wrote {path}")


def _listed(functions: Sequence[Origin]) -> list[dict[str, str]]:
    return [origin._asdict() for origin in functions]


def _named(functions: Sequence[Origin]) -> str:
    more = f" +{len(functions) - _MOST_FUNCTIONS}" if len(functions) > _MOST_FUNCTIONS else ""
    return ", ".join(origin.name for origin in functions[:_MOST_FUNCTIONS]) + more or "-"


def _report_calls(ctx: str, result: GpuProfile, top: int | None, as_json: bool) -> None:
    calls = result.calls
    if as_json:
        listed = [call._asdict() | {"functions": _listed(call.functions)} for call in calls]
        show_json({"ctx": ctx} | result._asdict() | {"calls": listed})
        return
    megabytes = sum(call.nbytes for call in calls) / 1e6
    moved = f"{counted(len(calls), 'call')} on {ctx}, moving {megabytes:,.1f} MB"
    if result.seconds is None or result.device_seconds is None:
        show(moved)
        rows = [
            ("functions", "call", "MB"),
            *((_named(x.functions), x.kind, f"{x.nbytes / 1e6:.3f}") for x in calls[:top]),
        ]
        show()
        show_table(rows, numeric_from=2)
        return
    timed = sorted(((x.seconds or 0, x) for x in calls), key=lambda pair: -pair[0])
    total = sum(seconds for seconds, _ in timed)
    on_device = f"{1e3 * result.device_seconds:.3f} ms of it on the {result.device}"
    show(f"{1e3 * result.seconds:.3f} ms a step, {on_device}")
    show(f"{moved}, {1e3 * total:.3f} ms when timed one by one")
    table = [("functions", "call", "ms", "share", "GB/s")]
    for seconds, call in timed[:top]:
        kind = f"{call.kind} ({call.engine})" if call.engine else call.kind
        figures = (
            f"{1e3 * seconds:.4f}",
            f"{seconds / total:.0%}",
            f"{call.nbytes / seconds / 1e9:.0f}",
        )
        table.append((_named(call.functions), kind, *figures))
    show()
    show_table(table, numeric_from=2)


def _show(result: Profile, top: int) -> None:
    total, peaks = sum(step.seconds for step in result.steps), result.peaks
    show(f"{1e3 * result.seconds:.3f} ms a call on {counted(result.threads, 'thread')}")
    show(f"{counted(len(result.steps), 'step')}, {1e3 * total:.3f} ms when timed one by one")
    show(
        f"Measured peaks: {peaks.flops_per_second / 1e9:.0f} GFLOP/s, "
        f"{peaks.bytes_per_second / 1e9:.0f} GB/s"
    )
    rows = [("functions", "kernel", "ms", "share", "GFLOP/s", "GB/s", "of peak")]
    for step in sorted(result.steps, key=lambda step: -step.seconds)[:top]:
        rows.append(
            (
                _named(step.functions),
                step.kind,
                f"{1e3 * step.seconds:.3f}",
                f"{step.seconds / total:.0%}",
                f"{step.flops / step.seconds / 1e9:.0f}",
                f"{step.nbytes / step.seconds / 1e9:.0f}",
                f"{result.share_of_peak(step):.0%}",
            )
        )
    show()
    show_table(rows, numeric_from=2)
    if slow := [step for step in result.steps if step.kind == "NumPy"]:
        kinds = sorted({origin.type for step in slow for origin in step.functions})
        share = sum(step.seconds for step in slow) / total
        show()
        show(f"{counted(len(slow), 'step')} in NumPy, {share:.0%} of the time: {', '.join(kinds)}")
