"""`nnrt infer`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnrt.runtime.jobs import choose_executor

from . import options
from .output import counted, note, reading_notes, show, show_json
from .processes import communicator_for

if TYPE_CHECKING:
    from nnrt.base.arrays import Array
    from nnrt.data.recipe import Recipe
    from nnrt.data.text import CsvStyle
    from nnrt.tasks.inference import Outputs

_MOST_VALUES = 10


def _npz_path(ctx: click.Context, option: click.Parameter, text: str | None) -> Path | None:
    if text is not None and not text.lower().endswith(".npz"):
        raise click.BadParameter(f"expected a name ending in .npz, found {text!r}")
    return None if text is None else Path(text)


@click.command(epilog="Example: nnrt infer model.nnp cat.jpg --mean 0.5 --std 0.5")
@options.model
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@options.parameters
@options.batch_size
@click.option(
    "-o",
    "--out",
    "out",
    metavar="OUT.npz",
    callback=_npz_path,
    help="Save one array for each output.",
)
@click.option("--executor", "executor_name", metavar="NAME", help="Default: the file's first.")
@click.option("--network", metavar="NAME", help="Run a network that has no executor.")
@click.option(
    "--output",
    "variables",
    multiple=True,
    metavar="NAME",
    help="Return this variable of the network instead of its outputs. May be repeated.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    metavar="N",
    help="Classes to print.",
)
@options.labels
@options.recipe
@options.csv_style
@click.option("--mpi", is_flag=True, help="Split each image among the processes of an mpiexec.")
@options.context
@options.precision
@options.threads
@options.seed
@options.sizes
@options.as_json
def infer(
    model: str,
    inputs: tuple[str, ...],
    parameter_files: tuple[str, ...],
    batch_size: int | None,
    out: Path | None,
    executor_name: str | None,
    network: str | None,
    variables: tuple[str, ...],
    top: int,
    labels: str | None,
    recipe: Recipe,
    style: CsvStyle,
    mpi: bool,
    ctx: str,
    precision: str | None,
    threads: int | None,
    seed: int,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Run MODEL on images, .npy, .npz, .csv, .wav, raw .bin files or folders.

    NAME=FILE picks the input. With no INPUT, the model runs on seeded random data.
    """
    from nnrt.base.guard import Guard
    from nnrt.data.arrays import write_npz
    from nnrt.data.class_names import read_labels
    from nnrt.exchange.reading import read_to_run
    from nnrt.tasks.inference import Inference

    with communicator_for(mpi, "space") as communicator:
        communicator.require_same_files("the model", map(Path, (model, *parameter_files)))
        contents = read_to_run([model, *parameter_files], sizes)
        contents, description = choose_executor(contents, executor_name, network, variables)
        context = communicator.context(ctx, threads, False, precision, contents.description)
        names = read_labels(labels, style)
        communicator.require_same(
            "options", (description.name, variables, batch_size, recipe, seed)
        )
        inference = Inference(contents, description, context, batch_size, seed, recipe, style)
        communicator.require_divisible(inference.bound)
        files = inference.assign(inputs) if inputs else {}
        every = [path for paths in files.values() for path in paths]
        communicator.require_same_files("the inputs", every)
        guard = Guard([model, *parameter_files, *every, *filter(None, [labels])])
        guard.spare_inputs(filter(None, [out]))
        outputs = inference.run_files(files) if inputs else inference.run_random()
    if not communicator.is_leader:
        return

    notes = [f"Ran {description.name!r} on {context.name}", *communicator.describe()]
    if not inputs and inference.executor.inputs:
        notes.append(f"No input was given, so these results are for random data (seed {seed})")
    prepared = f"Prepared {counted(inference.pictures, 'image')}"
    notes += reading_notes(inference.reading.journal, prepared)
    classifiers = inference.classifiers(outputs, names)
    if out:
        write_npz(out, outputs.arrays, guard)
        notes.append(f"Wrote {out}")

    for line in notes:
        note(line)
    results = _results(outputs, classifiers, top)
    if as_json:
        for result in results:
            result["values"] = result["values"].tolist()
        show_json({"context": context.name, "notes": notes, "results": results})
    else:
        for result in results:
            _show(result, several=len(outputs.arrays) > 1)


def _results(outputs: Outputs, classifiers: dict[str, list[str]], top: int) -> list[dict[str, Any]]:
    """One entry for each row of each output. `classifiers` has each one's class names, if any."""
    results = []
    for row, source in enumerate(outputs.sources or [None]):
        for name, array in outputs.arrays.items():
            values = array if source is None else array[row]
            result = {"input": source, "output": name, "shape": values.shape, "values": values}
            if name in classifiers:
                scores = values.ravel()
                best = (-scores).argsort(kind="stable")[:top]
                names = classifiers[name]
                result["top"] = [
                    {"class": int(i), "score": float(scores[i])}
                    | ({"name": names[i]} if names else {})
                    for i in best
                ]
            results.append(result)
    return results


def _show(result: dict[str, Any], several: bool) -> None:
    source, name = result["input"], result["output"]
    title = name if source is None else f"{source} {name}" if several else source
    if "top" in result:
        show(f"{title}:")
        digits = len(str(result["values"].size - 1))
        for entry in result["top"]:
            line = f"  class {entry['class']:<{digits}}  {entry['score']:.4f}"
            show(f"{line}  {entry['name']}" if "name" in entry else line)
    else:
        show(f"{title}: {_brief(result['values'])}")


def _brief(values: Array) -> str:
    if values.size <= _MOST_VALUES:
        return " ".join(f"{value:.6g}" for value in values.ravel())
    low, mean, high = values.min(), values.mean(), values.max()
    return f"shape {values.shape}, min {low:.6g}, mean {mean:.6g}, max {high:.6g}"
