"""`nnrt infer`"""

from __future__ import annotations

from typing import Any

import click

import nnrt

from . import options
from .output import note, show, show_json

_MOST_VALUES = 10


@click.command(
    epilog=options.examples(
        "nnrt infer model.nnp cat.jpg",
        "nnrt infer model.nnp photos -o scores.npz",
        "nnrt infer model.onnx cat.jpg --preset imagenet",
    )
)
@options.model
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@options.parameters
@options.batch_size
@click.option(
    "-o",
    "--out",
    metavar="OUT.npz",
    help="Save all results in this NumPy file, with one array for each output.",
)
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Run the network with this name, rather than an executor's. `nnrt info` lists the names.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Return the network's variable with this name, such as a layer's features, in place of "
    "the usual outputs. Repeat the flag for several.",
)
@options.count("--top", default=5, help="Print the N classes with the highest scores.")
@options.labels
@options.recipe
@options.csv_style
@click.option(
    "--mpi",
    is_flag=True,
    help="Split each picture among the processes that mpiexec has started. This is for pictures "
    "that are too large for one process.",
)
@options.running
@options.as_json
def infer(model: str, inputs: tuple[str, ...], mpi: bool, as_json: bool, **flags: Any) -> None:
    """Run MODEL on your files, and print its answers.

    Each INPUT is a picture, a .wav sound, a NumPy array (.npy or .npz), numbers as text (.csv, .tsv
    or .txt), raw float32 numbers (.bin), or a folder of such files. If the model has several
    inputs, give each as NAME=FILE. With no INPUT, the model runs on random data.

    A classifier's best classes are printed with their scores, and other outputs in brief. Use -o or
    --json to get every value.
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
