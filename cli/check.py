"""`nnrt check`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from nnrt.base.errors import require

from . import options
from .output import counted, show, show_json

if TYPE_CHECKING:
    from nnrt.tasks.comparison import Comparison


@click.command(epilog="Example: nnrt check model.nnp --ctx cpu")
@options.model
@options.parameters
@options.batch_size
@click.option("--executor", "executor_name", metavar="NAME", help="Default: the file's first.")
@click.option("--network", metavar="NAME", help="Check a network that has no executor.")
@options.context
@options.precision
@options.threads
@options.seed
@options.sizes
@options.as_json
def check(
    model: str,
    parameter_files: tuple[str, ...],
    batch_size: int | None,
    executor_name: str | None,
    network: str | None,
    ctx: str,
    precision: str | None,
    threads: int | None,
    seed: int,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Compare a context with numpy on seeded random data, forward and backward.

    If they differ, it names the first function that does, and the exit status is 1.
    """
    from nnrt.exchange.reading import read
    from nnrt.runtime.contexts import open_context
    from nnrt.runtime.jobs import describe_executor
    from nnrt.tasks.comparison import Comparer

    contents = read([model, *parameter_files], sizes)
    description = describe_executor(contents, executor_name, network)
    context = open_context(ctx, threads, precision=precision, description=contents.description)
    comparer = Comparer(contents, description, context, batch_size, seed)
    results = [comparer.compare("forward"), comparer.compare("backward")]
    if as_json:
        show_json({"context": context.name} | {each.direction: _fields(each) for each in results})
    else:
        show(f"{description.name!r} on {context.name}, against numpy")
        for each in results:
            show(
                f"  {each.direction}: {'agrees' if each.agrees else 'differs'} in "
                f"{counted(each.arrays, 'array')}; relative error {each.error:.1e}, "
                f"limit {each.tolerance:.0e}"
            )
    for each in results:
        require(each.agrees, f"{context.name} differs from numpy {each.direction}, {_place(each)}")


def _fields(comparison: Comparison) -> dict[str, object]:
    first = comparison.first._asdict() if comparison.first else None
    return vars(comparison) | {"agrees": comparison.agrees, "first": first}


def _place(comparison: Comparison) -> str:
    if (first := comparison.first) is None:
        return "but only when its functions are fused"
    what = "its output" if comparison.direction == "forward" else "the gradient of"
    return (
        f"first in function {first.function!r} ({first.type}): "
        f"{what} {first.variable!r} has a relative error of {first.error:.1e}"
    )
