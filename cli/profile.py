"""`nnrt profile`"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import click

from . import options
from .output import counted, note, show, show_json, show_table

if TYPE_CHECKING:
    from nnrt.runtime.contents import Contents
    from nnrt.runtime.profile import Profile

_MOST_FUNCTIONS = 3


@click.command(epilog="Example: nnrt profile model.nnp -b 1 --trace trace.json")
@options.model
@options.parameters
@options.batch_size
@click.option("--train", is_flag=True, help="Time a training step instead of the executor.")
@click.option("--executor", "executor_name", metavar="NAME", help="Default: the file's first.")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    metavar="N",
    help="Kernels to list.",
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
    top: int,
    trace: str | None,
    threads: int | None,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Time each kernel of MODEL on the cpu context, with random data."""
    from nnrt.exchange.reading import read_to_run

    contents = read_to_run([model, *parameter_files], sizes)
    result = measured(contents, threads, train, executor_name, batch_size)
    if trace:
        result.write_trace(trace)
        note(f"Wrote {trace}")
    if as_json:
        steps = [
            step._asdict() | {"functions": [origin._asdict() for origin in step.functions]}
            for step in result.steps
        ]
        show_json(result._asdict() | {"steps": steps, "peaks": result.peaks._asdict()})
    else:
        _show(result, top)


def measured(
    contents: Contents,
    threads: int | None,
    train: bool = False,
    executor_name: str | None = None,
    batch_size: int | None = None,
) -> Profile:
    from nnrt.runtime.contexts import Context
    from nnrt.runtime.executor import describe_executor
    from nnrt.runtime.inference import random_inputs
    from nnrt.runtime.profile import Profiler
    from nnrt.runtime.rebinding import open_executor
    from nnrt.training.controls import Controls
    from nnrt.training.stepper import Stepper

    profiler = Profiler(threads)
    context = Context("cpu", profiler)
    if train:
        rows = {optimizer.name: batch_size for optimizer in contents.description.optimizer}
        stepper = Stepper(contents, context, 0, Controls(), rows)
        shapes = {n: shape for o in stepper.optimizers for n, shape in o.wiring.inputs.items()}
        return profiler.profile(partial(stepper.step, random_inputs(shapes, 0)))
    description = describe_executor(contents, executor_name, None)
    executor = open_executor(contents, description, context, batch_size, 0)
    return profiler.profile(partial(executor.forward, random_inputs(executor.inputs, 0)))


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
        names = [origin.name for origin in step.functions]
        more = f" +{len(names) - _MOST_FUNCTIONS}" if len(names) > _MOST_FUNCTIONS else ""
        rows.append(
            (
                ", ".join(names[:_MOST_FUNCTIONS]) + more or "-",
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
