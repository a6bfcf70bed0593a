"""`nnrt train`"""

from pathlib import Path

import click

from . import options
from .output import counted, note, show, show_json


@click.command(epilog="Example: nnrt train model.nnp -o results --epochs 10")
@options.model
@options.parameters
@click.option(
    "-o",
    "--outdir",
    type=Path,
    default="results",
    show_default=True,
    metavar="DIR",
    help="Where the results go.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier run's results.")
@click.option("--epochs", type=click.IntRange(min=0), metavar="N", help="Default: the file's.")
@options.batch_size
@options.context
@options.threads
@options.seed
@options.as_json
def train(
    model: str,
    parameter_files: tuple[str, ...],
    outdir: Path,
    overwrite: bool,
    epochs: int | None,
    batch_size: int | None,
    ctx: str,
    threads: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Train MODEL on the CSV datasets that it names.

    Writes results.nnp (the best epoch), results_current_<epoch>.nnp (the latest) and
    monitoring_report.yml.
    """
    from nnrt.base.errors import listing, require
    from nnrt.runtime.contents import Contents
    from nnrt.runtime.contexts import open_context
    from nnrt.training.results import BEST, ResultFolder
    from nnrt.training.run import TrainingRun

    from .progress import TrainingDisplay

    contents = Contents.read([model, *parameter_files])
    stored = len(contents.parameters)
    context = open_context(ctx, threads)
    run = TrainingRun(contents, context, epochs=epochs, batch_size=batch_size, seed=seed)
    folder = ResultFolder(outdir, contents, overwrite)

    total, steps = run.config.max_epoch, run.config.iter_per_epoch
    note(
        f"Training on {context.name}: {counted(total, 'epoch')} of {counted(steps, 'step')}, "
        f"batch size {run.batch_size}"
    )
    for name, dataset in run.datasets.items():
        note(f"Dataset {name!r}: {counted(len(dataset), 'row')} from {dataset.table.path}")
    if stored:
        note(f"Starting from {counted(stored, 'stored parameter')}")
    if run.initialized:
        note(
            f"Initialized {counted(len(run.initialized), 'parameter')}: "
            f"{listing(run.initialized, most=3)}"
        )

    with TrainingDisplay(total, steps) as display:
        history = run.train(folder, display)
    best = next((epoch for epoch in reversed(history) if epoch.saved_as_best), None)
    require(
        best or not history,
        f"valid_error was never finite, so there is no best epoch; the last is in {folder.latest}",
    )
    if as_json:
        show_json(
            {
                "context": context.name,
                "best": str(outdir / BEST),
                "best_epoch": best.number if best else 0,
                "latest": folder.latest and str(folder.latest),
                "epochs": [
                    {"epoch": e.number, "seconds": e.seconds, "values": e.values} for e in history
                ],
            }
        )
    elif best:
        values = ", ".join(f"{name} {value:.4g}" for name, value in best.values.items())
        show(f"Wrote {outdir / BEST}: epoch {best.number}, {values}")
    else:
        show(f"Wrote {outdir / BEST}: the initial parameters")
