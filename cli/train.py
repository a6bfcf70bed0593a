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


@click.command(
    epilog=options.examples(
        "nnrt train model.nnp -o results --epochs 10",
        "nnrt train model.nnp -o tuned --data train.csv --valid valid.csv --classes 4",
    )
)
@click.argument("model", required=False)
@options.parameters
@options.outdir(default="results", show_default=True, help="Write the results into this folder.")
@click.option(
    "-r",
    "--resume",
    is_flag=True,
    help="Go on from the checkpoint in the output folder. If there is none, training starts from "
    "the beginning.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace the results of an earlier run in the output folder."
)
@options.count(
    "--epochs",
    least=0,
    most=2**31,
    help="Train for N epochs in all, counting those before a --resume. Default: the number in the "
    "model file.",
)
@options.count(
    "--patience",
    help="Stop early once N epochs in a row have not lowered the validation error, valid_error, "
    "and keep the best epoch. If the model does not measure that error, the training loss is "
    "watched.",
)
@click.option(
    "--time-limit",
    type=_seconds,
    metavar="TIME",
    help="Save and stop once this much time has passed, such as 90s, 30m, 1.5h or 2d.",
)
@options.batch_size
@click.option(
    "--lr",
    "--learning-rate",
    "learning_rate",
    type=click.FloatRange(min=0),
    metavar="RATE",
    help="Use this learning rate for every optimizer. The model's schedule still changes it during "
    "the run. Default: the rate in the model file.",
)
@click.option(
    "--freeze",
    multiple=True,
    metavar="PATTERN",
    help="Leave the matching parameters unchanged. PATTERN is the name of a parameter or a layer, "
    "and may have wildcards, as in 'conv*'. Repeat the flag for several.",
)
@click.option(
    "--clip-norm",
    type=click.FloatRange(min=0, min_open=True),
    metavar="NORM",
    help="Scale the gradients down whenever their joint L2 norm is above NORM.",
)
@click.option(
    "--lr-dropout",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    help="Leave a random share of the weights, such as 0.5, out of each update.",
)
@click.option(
    "--augment",
    is_flag=True,
    help="Shift, zoom and turn the training pictures at random, and vary their brightness and "
    "contrast. Masks and boxes move with their picture.",
)
@click.option(
    "--flip",
    type=click.Choice(["horizontal", "vertical", "both"]),
    help="Mirror the training pictures at random in this direction. Do not use it where mirroring "
    "changes the class, as with digits or text.",
)
@options.count(
    "--seed",
    least=0,
    help="Start every random choice from this seed, so that a run can be repeated. Default: 0, or "
    "the checkpoint's with --resume.",
)
@click.option(
    "--data",
    type=Path,
    metavar="FILE",
    help="Fine-tune on this dataset, in place of those that the model names. `nnrt dataset` makes "
    "one.",
)
@click.option(
    "--valid",
    type=Path,
    metavar="FILE",
    help="Measure the validation error on this dataset, and keep the epoch in which it is lowest.",
)
@click.option(
    "--loss",
    type=click.Choice(_LOSSES),
    help="Train with this loss. Default: the model's own or, if it has none or --classes is given, "
    "one that suits its output.",
)
@options.count(
    "--classes", help="Replace the model's last weighted layer with a new one for N classes."
)
@options.mapping(
    "--dataset",
    "datasets",
    type=_named_file,
    metavar="NAME=FILE",
    help="Read the model's dataset NAME from FILE, as in Training=train.csv. `nnrt info` lists the "
    "names. Repeat the flag for several.",
)
@click.option(
    "--data-memory",
    type=_bytes,
    metavar="SIZE",
    help="Keep at most this much of the datasets in memory, such as 500MB. The other samples are "
    "read again when needed. Default: 1GiB.",
)
@options.recipe
@options.csv_style
@click.option(
    "--recompute",
    is_flag=True,
    help="Save memory at the cost of time. Only some of the layers' results are kept for the "
    "backward pass, and the others are computed again.",
)
@click.option(
    "--mpi", is_flag=True, help="Train together with the other processes that mpiexec has started."
)
@click.option(
    "--split",
    type=click.Choice(["data", "classes", "space"]),
    help="Choose what the processes of --mpi share out. data gives each its own batch, classes "
    "also gives each a part of the last layer, and space gives each a part of every picture. "
    "Default: data.",
)
@click.option(
    "--sync-bn",
    "sync_batch_norm",
    is_flag=True,
    help="With --mpi, make batch normalization use the batches of all processes together, rather "
    "than each one's own.",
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
    """Train MODEL on the datasets that it names, or fine-tune it on your own with --data.

    The trained model is written to results.nnp in the output folder. With --valid or --patience, or
    if the model file sets save_best, that is the epoch with the lowest validation error. Otherwise
    it is the last one. The folder also gets the checkpoint results_current_N.nnp, and the progress
    of the run in learning_curve.svg, metrics.jsonl and monitoring_report.yml.

    Ctrl-C saves a checkpoint and stops. Repeat the command with --resume to go on.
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
        cure = "to go on, add --resume to the same command"
        note(f"{cause} {place}. The run is saved in {latest}; {cure}")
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
