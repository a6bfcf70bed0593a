"""`nnrt info`"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import click

import nnrt

from . import options
from .output import counted, show, show_json, show_table


@click.command(epilog=options.examples("nnrt info model.nnp -b 1"))
@options.model
@options.parameters
@options.batch_size
@click.option(
    "-v",
    "--verbose",
    is_flag=True,
    help="Also list every parameter, and the functions of every network.",
)
@options.sizes
@options.as_json
def info(model: str, verbose: bool, as_json: bool, **flags: Any) -> None:
    """Show what MODEL holds, without running it.

    It lists each executor and network with the shapes of its inputs and outputs, its number of
    parameters, its floating-point operations (FLOPs) and the memory that it needs. If the model can
    be trained, its optimizers, monitors and datasets follow.
    """
    summary = nnrt.info(model, **flags)
    if as_json:
        show_json(summary)
    elif not summary.unsupported:
        _show_model(summary, verbose)
    if summary.problem:
        raise nnrt.NnrtError(summary.problem).within(", ".join(summary.files))


def _show_model(summary: nnrt.results.ModelSummary, verbose: bool) -> None:
    values = sum(map(math.prod, summary.parameters.values()))
    stored = counted(len(summary.parameters), "stored parameter")
    size = f" with {counted(values, 'value')} ({_bytes(4 * values)})" if values else ""
    show(f"{', '.join(summary.files)}: {stored}{size}")
    if axes := summary.dynamic_axes:
        show(f"Dynamic axes, shown at {', '.join(f'{n}={size}' for n, size in axes.items())}")
    if verbose or not (summary.networks or summary.executors):
        show_table([(name, str(shape)) for name, shape in summary.parameters.items()], 2)

    parts = [(f"Executor {e.name!r} on network {e.network!r}", e) for e in summary.executors]
    parts += [(f"Network {network.name!r}", network) for network in summary.networks]
    for index, (title, part) in enumerate(parts):
        show()
        _show_network(title, part, with_functions=verbose or index == 0)

    if summary.optimizers:
        show()
        epochs, steps = summary.training.values()
        show(f"Training: {counted(epochs, 'epoch')} of {counted(steps, 'step')}")
    for kind, entries in (
        ("optimizer", summary.optimizers),
        ("monitor", summary.monitors),
        ("dataset", summary.datasets),
    ):
        for entry in entries:
            details = ", ".join(f"{key} {value!r}" for key, value in entry.items() if key != "name")
            show(f"  {kind} {entry['name']!r}: {details}")


def _show_network(title: str, part: nnrt.results.NetworkSummary, with_functions: bool) -> None:
    if part.problem:
        show(f"{title} cannot run: {part.problem}")
        return
    show(title if part.built_when_run else f"{title}, batch size {part.batch_size}")
    show(f"  inputs:  {_shapes(part.inputs, part.types)}")
    show(f"  outputs: {_shapes(part.outputs, part.types)}")
    if part.conditions:
        show(f"  it needs: {'; '.join(part.conditions)}")
    if part.built_when_run:
        show(f"  its functions are chosen as it runs: {part.built_when_run}")
        return
    show(
        f"  {counted(len(part.functions), 'function')}, {counted(part.parameters, 'parameter')}, "
        f"{part.flops:,} FLOPs a batch"
    )
    show(
        f"  planned memory: {_bytes(part.arena_bytes)} of activations, "
        f"{_bytes(4 * part.parameters)} of weights"
    )
    if with_functions and part.functions:
        rows = [
            (f.name, f.type, ", ".join(map(str, f.outputs)), f"{f.parameters:,}", f"{f.flops:,}")
            for f in part.functions
        ]
        show()
        show_table([("function", "type", "output", "parameters", "FLOPs"), *rows], numeric_from=3)


def _shapes(shapes: Mapping[str, tuple[int, ...]], types: Mapping[str, str]) -> str:
    typed = (f"{name} {shape} {types[name]}" for name, shape in shapes.items())
    return ", ".join(each.removesuffix(" float32") for each in typed) or "none"


def _bytes(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
