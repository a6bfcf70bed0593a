"""`nnrt profile`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import click

import nnrt

from . import options
from .output import counted, note, show, show_json, show_table

_MOST_FUNCTIONS, _MOST_ROWS = 3, 20


@click.command(epilog=options.examples("nnrt profile model.nnp -b 1 --trace trace.json"))
@options.model
@options.parameters
@options.batch_size
@click.option(
    "--train", is_flag=True, help="Time a training step, rather than a run of the executor."
)
@options.executor
@click.option(
    "--ctx",
    default="cpu",
    show_default=True,
    metavar="NAME",
    help="Choose the context to time. cpu uses this processor, and cuda and cudnn use an NVIDIA "
    "GPU (cudnn:1 is the second GPU). auto takes a GPU if one works, and otherwise cpu.",
)
@options.precision
@click.option(
    "--plan",
    is_flag=True,
    help="List the calls that a GPU would make, without running or timing them. This needs --ctx "
    "cuda or --ctx cudnn, but no GPU.",
)
@options.count(
    "--top",
    help=f"List only N kernels. Default: the {_MOST_ROWS} slowest, or all of them with --plan.",
)
@click.option(
    "--trace",
    metavar="FILE",
    help="Also write the times to this JSON file, which the trace viewer Perfetto opens.",
)
@options.threads
@options.sizes
@options.as_json
def profile(model: str, top: int | None, as_json: bool, **flags: Any) -> None:
    """Show where MODEL spends its time.

    The model runs on random data, and the slowest kernels are listed with their times. A kernel is
    a piece of compiled code that computes one or more of the network's functions.
    """
    result = nnrt.profile(model, **flags)
    if flags["trace"]:
        note(f"Wrote {flags['trace']}")
    if as_json:
        show_json(result)
    elif hasattr(result, "calls"):
        rows = top or (None if flags["plan"] else _MOST_ROWS)
        _show_calls(cast("nnrt.results.GpuProfile", result), rows)
    else:
        _show(result, top or _MOST_ROWS)


def _named(functions: Sequence[nnrt.results.Origin]) -> str:
    more = f" +{len(functions) - _MOST_FUNCTIONS}" if len(functions) > _MOST_FUNCTIONS else ""
    return ", ".join(origin.name for origin in functions[:_MOST_FUNCTIONS]) + more or "-"


def _show_calls(result: nnrt.results.GpuProfile, top: int | None) -> None:
    ctx, calls = result.ctx, result.calls
    megabytes = sum(call.nbytes for call in calls) / 1e6
    moved = f"{counted(len(calls), 'call')} on {ctx}, moving {megabytes:,.1f} MB"
    if result.seconds is None or result.device_seconds is None:
        show(moved)
        rows = [(_named(x.functions), x.kind, f"{x.nbytes / 1e6:.3f}") for x in calls[:top]]
        show()
        show_table([("functions", "call", "MB"), *rows], numeric_from=2)
        return
    timed = sorted(((x.seconds or 0, x) for x in calls), key=lambda pair: -pair[0])
    total = sum(seconds for seconds, _ in timed)
    on_device = f"{1e3 * result.device_seconds:.3f} ms of it on the {result.device}"
    show(f"{1e3 * result.seconds:.3f} ms a step, {on_device}")
    show(f"{moved}, {1e3 * total:.3f} ms when timed one by one")
    table = [("functions", "call", "ms", "share", "GB/s")]
    for seconds, call in timed[:top]:
        kind = f"{call.kind} ({call.engine})" if call.engine else call.kind
        cost = f"{1e3 * seconds:.4f}", f"{seconds / total:.0%}"
        table.append((_named(call.functions), kind, *cost, f"{call.nbytes / seconds / 1e9:.0f}"))
    show()
    show_table(table, numeric_from=2)


def _show(result: nnrt.results.Profile, top: int) -> None:
    total, peaks = sum(step.seconds for step in result.steps), result.peaks
    show(f"{1e3 * result.seconds:.3f} ms a call on {counted(result.threads, 'thread')}")
    show(f"{counted(len(result.steps), 'step')}, {1e3 * total:.3f} ms when timed one by one")
    show(
        f"Measured peaks: {peaks.flops_per_second / 1e9:.0f} GFLOP/s, "
        f"{peaks.bytes_per_second / 1e9:.0f} GB/s"
    )
    rows = [("functions", "kernel", "ms", "share", "GFLOP/s", "GB/s", "of peak")]
    for step in sorted(result.steps, key=lambda step: -step.seconds)[:top]:
        cost = f"{1e3 * step.seconds:.3f}", f"{step.seconds / total:.0%}"
        rates = f"{step.flops / step.seconds / 1e9:.0f}", f"{step.nbytes / step.seconds / 1e9:.0f}"
        of_peak = f"{result.share_of_peak(step):.0%}"
        rows.append((_named(step.functions), step.kind, *cost, *rates, of_peak))
    show()
    show_table(rows, numeric_from=2)
    if slow := [step for step in result.steps if step.kind == "NumPy"]:
        kinds = sorted({origin.type for step in slow for origin in step.functions})
        share = sum(step.seconds for step in slow) / total
        show()
        show(f"{counted(len(slow), 'step')} in NumPy, {share:.0%} of the time: {', '.join(kinds)}")
