"""`nnrt check`"""

from __future__ import annotations

from typing import Any

import click

import nnrt

from . import options
from .output import counted, show, show_json


@click.command(epilog=options.examples("nnrt check model.nnp --ctx cpu"))
@options.model
@options.parameters
@options.batch_size
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Check the network with this name, rather than an executor's. `nnrt info` lists the "
    "names.",
)
@options.running
@options.as_json
def check(model: str, as_json: bool, **flags: Any) -> None:
    """Check that a context computes the same results as numpy, the reference context.

    MODEL runs on both with the same random data, and its outputs and gradients are compared. If
    they differ, the command fails and names the first function that differs.
    """
    result = nnrt.check(model, **flags)
    comparisons = result.forward, result.backward
    if as_json:
        show_json(result)
    else:
        show(f"{result.executor!r} on {result.context}, against numpy")
        for each in comparisons:
            show(
                f"  {each.direction}: {'agrees' if each.agrees else 'differs'} in "
                f"{counted(each.arrays, 'array')}; relative error {each.error:.1e}, "
                f"limit {each.tolerance:.0e}"
            )
    for each in (each for each in comparisons if not each.agrees):
        raise nnrt.NnrtError(
            f"{result.context} differs from numpy {each.direction}, {_place(each)}"
        )


def _place(comparison: nnrt.results.Comparison) -> str:
    if (first := comparison.first) is None:
        return "but only when its functions are fused"
    what = "its output" if comparison.direction == "forward" else "the gradient of"
    return (
        f"first in function {first.function!r} ({first.type}): "
        f"{what} {first.variable!r} has a relative error of {first.error:.1e}"
    )
