"""`nnrt train`"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import nnrt

from . import options
from .output import is_terminal, note, show, show_json

_LOSSES = ["cross-entropy", "binary-cross-entropy", "squared-error", "absolute-error", "huber"]
_SIGNAL_STATUS = 128  # plus the signal's number, as shells report it
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTE_UNITS = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    """A number with an optional unit."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) *([a-z]*)", text.lower())
    if not match or match[2] not in units:
        raise click.BadParameter(f"expected something like {example}, found {text!r}")
    return float(match[1]) * units[match[2]]


def _seconds(text: str) -> float:
    return _quantity(text, _TIME_UNITS, "90s, 30m or 1.5h")


def _bytes(text: str) -> int:
    return int(_quantity(text, _BYTE_UNITS, "500MB or 2GiB"))


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise click.BadParameter(f"expected NAME=FILE, found {text!r}")
    return name, Path(file)


@click.command(epilog="Example: nnrt train model.nnp -o results --epochs 10")
@click.argument("model", required=False)
@options.parameters
@options.outdir(default="results", show_default=True, help="Where the results go.")
@click.option("-r", "--resume", is_flag=True, help="Go on from the folder's checkpoint.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier run's results.")
@options.count("--epochs", least=0, most=2**31, help="Default: the file's.")
@options.count("--patience", help="Stop early after N epochs with no lower valid_error.")
@click.option(
    "--time-limit", type=_seconds, metavar="TIME", help="Save and stop after 90s, 30m, 2h, ..."
)
@options.batch_size
@click.option(
    "--lr",
    "--learning-rate",
    "learning_rate",
    type=click.FloatRange(min=0),
    metavar="RATE",
    help="Default: the file's. Its schedule still applies.",
)
@click.option(
    "--freeze",
    multiple=True,
    metavar="PATTERN",
    help="Leave these parameters or layers as they are, such as 'conv*'. May be repeated.",
)
@click.option(
    "--clip-norm",
    type=click.FloatRange(min=0, min_open=True),
    metavar="NORM",
    help="Scale the gradients down to this joint norm.",
)
@click.option(
    "--lr-dropout",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    help="Leave this random share of the weights out of each update.",
)
@click.option(
    "--augment",
    is_flag=True,
    help="Shift, zoom, turn and relight training pictures at random. Masks and boxes follow.",
)
@click.option(
    "--flip",
    type=click.Choice(["horizontal", "vertical", "both"]),
    help="Mirror half of the training pictures, if that leaves their classes right.",
)
@options.count("--seed", least=0, help="Seeds every random choice. Default: 0.")
@click.option("--data", type=Path, metavar="FILE", help="Fine-tune on this dataset.")
@click.option("--valid", type=Path, metavar="FILE", help="Validate on this dataset.")
@click.option("--loss", type=click.Choice(_LOSSES), help="The loss to fine-tune with.")
@options.count("--classes", help="Replace the last weighted layer with one for N classes.")
@options.mapping(
    "--dataset",
    "datasets",
    type=_named_file,
    metavar="NAME=FILE",
    help="Where one of the model's own datasets is. May be repeated.",
)
@click.option(
    "--data-memory",
    type=_bytes,
    metavar="SIZE",
    help="The most memory for decoded samples, such as 500MB.",
)
@options.recipe
@options.csv_style
@click.option(
    "--recompute", is_flag=True, help="Keep fewer activations, and compute the others again."
)
@click.option("--mpi", is_flag=True, help="Train with the other processes of an mpiexec.")
@click.option(
    "--split",
    type=click.Choice(["data", "classes", "space"]),
    help="What the processes share out: the batches (the default), the last layer's classes "
    "as well, or each image.",
)
@click.option(
    "--sync-bn",
    "sync_batch_norm",
    is_flag=True,
    help="Take batch statistics over all processes' batches.",
)
@options.context
@options.precision
@options.threads
@options.sizes
@options.as_json
@click.option("-c", "--config", hidden=True)
@click.option("-C", "--context", hidden=True)
@click.option("-O", "--enable-ooc", is_flag=True, hidden=True, expose_value=False)
@click.option("-m", "--ooc-gpu-memory-size", hidden=True, expose_value=False)
@click.option("-w", "--ooc-window-length", hidden=True, expose_value=False)
def train(
    model: str | None,
    config: str | None,
    context: str | None,
    mpi: bool,
    split: str | None,
    sync_batch_norm: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train MODEL on the datasets that it names, or fine-tune it on --data.

    Writes results.nnp (the best epoch), results_current_<epoch>.nnp (the checkpoint),
    monitoring_report.yml, metrics.jsonl and learning_curve.svg. Ctrl-C saves and stops, and
    --resume goes on.
    """
    model, flags["ctx"] = options.one_model(model, config), context or flags["ctx"]
    if not mpi and (split or sync_batch_norm):
        raise click.UsageError("--split and --sync-bn need --mpi")
    with options.processes(mpi, split=split or "data", sync_batch_norm=sync_batch_norm) as joined:
        try:
            result, signal = nnrt.train(model, processes=joined, observer=_display(), **flags), 0
        except nnrt.Interrupted as stop:
            result, signal = stop.result, stop.signal
        _report(result, as_json)
        if config:  # nnabla's scripts look for the last line of its log
            is_cut_short = result.ending in ("interrupted", "time_limit")
            note("Training Incompleted." if is_cut_short else "Training Completed.")
        if signal:
            raise SystemExit(_SIGNAL_STATUS + signal)


def _display() -> nnrt.Observer:
    if is_terminal():
        from .live_table import LiveTable  # only a terminal pays for importing rich

        return LiveTable()
    from .progress import PlainLines

    return PlainLines()


def _report(result: nnrt.results.TrainingResult, as_json: bool) -> None:
    _, ending, best, best_epoch, latest, epochs, place = result
    if cause := {"interrupted": "Interrupted", "time_limit": "Reached the time limit"}.get(ending):
        note(f"{cause} {place}. The run is saved in {latest}; go on with --resume")
    elif ending == "early_stop":
        note(f"Stopped early {place}, as the last epochs brought no gain")
    if as_json:
        show_json(result._asdict() | {"epochs": [epoch.as_record() for epoch in epochs]})
    elif best_epoch:
        values = ", ".join(f"{name} {x:.4g}" for name, x in epochs[best_epoch - 1].values.items())
        show(f"Wrote {best}: epoch {best_epoch}, {values}")
    elif ending == "time_limit":
        show(f"Wrote {best}: the parameters {place}")
    elif not latest:
        show(f"Wrote {best}: the initial parameters")
