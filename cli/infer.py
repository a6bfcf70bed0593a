"""`nnrt infer`"""

from __future__ import annotations

from typing import Any

import click

import nnrt

from . import options
from .output import note, show, show_json

_MOST_VALUES = 10


@click.command(epilog="Example: nnrt infer model.nnp cat.jpg --mean 0.5 --std 0.5")
@options.model
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@options.parameters
@options.batch_size
@click.option("-o", "--out", metavar="OUT.npz", help="Save one array for each output.")
@options.executor
@click.option("--network", metavar="NAME", help="Run a network that has no executor.")
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Return this variable of the network instead of its outputs. May be repeated.",
)
@options.count("--top", default=5, help="Classes to print.")
@options.labels
@options.recipe
@options.csv_style
@click.option("--mpi", is_flag=True, help="Split each image among the processes of an mpiexec.")
@options.running
@options.as_json
def infer(model: str, inputs: tuple[str, ...], mpi: bool, as_json: bool, **flags: Any) -> None:
    """Run MODEL on images, .npy, .npz, .csv, .wav, raw .bin files or folders.

    NAME=FILE picks the input. With no INPUT, the model runs on seeded random data.
    """
    with options.processes(mpi, split="space") as processes:
        context, notes, results, _ = nnrt.infer(model, *inputs, processes=processes, **flags)
    if not processes.is_leader:
        return
    note(*notes)
    if as_json:
        rows = [{k: x for k, x in each._asdict().items() if k != "top" or x} for each in results]
        show_json({"context": context, "notes": notes, "results": rows})
    else:
        for each in results:
            _show(each, several=results[0].output != results[-1].output)


def _show(result: nnrt.results.Prediction, several: bool) -> None:
    source, name, _, values, top = result
    title = name if source is None else f"{source} {name}" if several else source
    show(f"{title}:" if top else f"{title}: {_brief(result)}")
    for entry in top:
        line = f"  class {entry['class']:<{len(str(values.size - 1))}}  {entry['score']:.4f}"
        show(f"{line}  {entry['name']}" if "name" in entry else line)


def _brief(result: nnrt.results.Prediction) -> str:
    values = result.values
    if values.size <= _MOST_VALUES:
        return " ".join(f"{value:.6g}" for value in values.ravel())
    low, mean, high = values.min(), values.mean(), values.max()
    return f"shape {values.shape}, min {low:.6g}, mean {mean:.6g}, max {high:.6g}"
