"""`nnrt train`"""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options, train_options
from .output import counted, note, recipe_notes, show, show_json
from .processes import communicator_for

if TYPE_CHECKING:
    from collections.abc import Sequence

    from nnrt.training.checkpoint import Checkpoint, Settings
    from nnrt.training.communicator import Communicator
    from nnrt.training.preparation import Setup
    from nnrt.training.results import ResultFolder
    from nnrt.training.run import TrainingRun
    from nnrt.training.stopping import Ending, Stopper

_TAKEN = "another run is training into this folder; wait for it, or choose another with -o"
_SIGNAL_STATUS = 128  # plus the signal's number, as shells report it


@click.command(epilog="Example: nnrt train model.nnp -o results --epochs 10")
@click.argument("model", required=False)
@options.parameters
@train_options.folder
@train_options.duration
@options.batch_size
@train_options.controls
@train_options.data
@options.recipe
@options.csv_style
@train_options.recompute
@train_options.processes
@options.context
@options.precision
@options.threads
@options.sizes
@options.as_json
@train_options.nnabla_spellings
def train(**flags: Any) -> None:
    """Train MODEL on the datasets that it names, or fine-tune it on --data.

    Writes results.nnp (the best epoch), results_current_<epoch>.nnp (the checkpoint),
    monitoring_report.yml, metrics.jsonl and learning_curve.svg. Ctrl-C saves and stops, and
    --resume goes on.
    """
    given = train_options.Flags.of(flags)
    with communicator_for(given.mpi, given.split, given.sync_bn) as communicator:
        for flag, value in given.common().items():
            communicator.require_same(flag, value)
        communicator.require_same_files(
            "the model", map(Path, (given.model, *given.parameter_files))
        )
        _train(given, communicator)


def _train(given: train_options.Flags, communicator: Communicator) -> None:
    from nnrt.base.claims import claimed
    from nnrt.base.guard import Guard
    from nnrt.training.results import ResultFolder
    from nnrt.training.stepper import DivergenceError
    from nnrt.training.stopping import Stopper

    from .progress import display_for

    stopper = Stopper(given.patience, given.time_limit, communicator)
    guard = Guard([given.model, *given.parameter_files], given.overwrite)
    with claimed(given.outdir, _TAKEN) if communicator.is_leader else nullcontext():
        folder = ResultFolder(
            given.outdir, communicator, guard, resume=given.resume, overwrite=given.overwrite
        )
        setup, run, lines = _open_run(given, folder, stopper, communicator)
        guard.protect(setup.files)
        folder.spare_inputs()
        try:
            with stopper.catching_signals():
                for line in lines:
                    note(line)
                setup.journal.on_first_change(_tell_of_conversion)
                with display_for(setup, run.history) as display:
                    ending = run.train(display)
        except DivergenceError as error:
            cause = _spoiling_update(setup, given, folder, stopper) or error
            kept = f"The last good checkpoint is {folder.latest}. " if folder.latest else ""
            raise DivergenceError(
                f"{cause}. {kept}Check the data, or try a lower --lr or --clip-norm"
            ) from error
    _report(setup, run, folder, ending, given.as_json)
    if given.as_nnabla:
        is_cut_short = ending in ("interrupted", "time_limit")
        note("Training Incompleted." if is_cut_short else "Training Completed.")
    if ending == "interrupted" and stopper.signal:
        raise SystemExit(_SIGNAL_STATUS + stopper.signal)


def _open_run(
    given: train_options.Flags, folder: ResultFolder, stopper: Stopper, communicator: Communicator
) -> tuple[Setup, TrainingRun, list[str]]:
    """The run, at the folder's checkpoint if it has one, and lines that describe it."""
    from nnrt.training import checkpoint as checkpoints
    from nnrt.training.run import TrainingRun

    checkpoint = None
    if folder.latest:
        communicator.require_same_files("the checkpoint", [folder.latest])
        checkpoint = checkpoints.read(folder.latest, communicator)
    setup, lines = _prepare(given, checkpoint, communicator)
    run = TrainingRun(setup, folder, stopper)
    if checkpoint:
        run.resume(checkpoint)
        lines.append(f"Resuming from {checkpoint.path}, {_place(run)}")
    elif given.resume:
        lines.append(f"There is nothing to resume in {given.outdir}, so this run starts afresh")
    return setup, run, lines


def _spoiling_update(
    failed: Setup, given: train_options.Flags, folder: ResultFolder, stopper: Stopper
) -> str | None:
    """Weights that are not finite show only the effect. The cause lies in an earlier step."""
    from nnrt.training.replay import first_bad_update

    if not failed.stepper.spoilt_parameters():
        return None
    note("Some weights are no longer finite. Repeating the last steps to find the cause")
    again, *_ = _open_run(given, folder, stopper, failed.stepper.communicator)
    return first_bad_update(again, failed.stepper.iteration)


def _prepare(
    given: train_options.Flags, checkpoint: Checkpoint | None, communicator: Communicator
) -> tuple[Setup, list[str]]:
    from nnrt.data.storage import DEFAULT_MEMORY_BUDGET
    from nnrt.exchange.reading import is_onnx, read
    from nnrt.training.finetune import retarget
    from nnrt.training.preparation import Setup, read_model
    from nnrt.training.resuming import inherit_recipe, inherited

    settings, changed = inherited(_settings(given), checkpoint)
    if is_onnx(given.model) or given.sizes:
        contents = read([given.model, *given.parameter_files], given.sizes)
    else:
        contents = read_model(given.model, given.parameter_files, communicator)
    changed += inherit_recipe(contents, given.recipe, checkpoint)
    context = communicator.context(
        given.ctx, given.threads, given.recompute, given.precision, contents.description
    )
    chosen = retarget(
        contents,
        data=given.data,
        valid=given.valid,
        loss=given.loss,
        classes=given.classes,
        batch_size=settings.batch_size,
        datasets=given.datasets,
        style=given.style,
    )
    inherit_recipe(contents, given.recipe, checkpoint)  # again, as a new loss drops a saved crop
    setup = Setup(
        contents,
        context,
        settings,
        epochs=given.epochs,
        memory_budget=DEFAULT_MEMORY_BUDGET if given.data_memory is None else given.data_memory,
        fresh_solvers=bool(checkpoint or given.data or given.classes or given.loss),
        recipe=given.recipe,
        moved=given.datasets,
        style=given.style,
        communicator=communicator,
    )
    typed = [*filter(None, [given.data, given.valid]), *given.datasets.values()]
    setup.name_data_from(given.outdir, typed)
    lines = [*chosen, *setup.notes, *_plan(setup)]
    lines += (f"{line}; saved with the model" for line in recipe_notes(setup.journal))
    if not checkpoint:
        lines += _starting_point(setup)
    if changed:
        names = ", ".join(name.replace("_", " ") for name in changed)
        lines.append(f"Changed since the checkpoint: {names}. This run will differ from the first")
    return setup, lines


def _tell_of_conversion(path: str, changes: Sequence[str]) -> None:
    note(f"{path} was {' and '.join(changes)}. So is any other image that needs it")


def _settings(given: train_options.Flags) -> Settings:
    from nnrt.training.checkpoint import Settings
    from nnrt.training.controls import Controls

    controls = Controls(given.learning_rate, given.freeze, given.clip_norm, given.lr_dropout)
    return Settings(given.seed, given.batch_size, controls)


def _plan(setup: Setup) -> list[str]:
    from nnrt.base.errors import listing

    config, stepper = setup.config, setup.stepper
    lines = [
        f"Training on {stepper.context.name}: {counted(config.max_epoch, 'epoch')} of "
        f"{counted(config.iter_per_epoch, 'step')}, batch size {setup.batch_size}",
        *stepper.communicator.describe(),
    ]
    for name, dataset in setup.datasets.items():
        lines.append(f"Dataset {name!r}: {counted(len(dataset), 'row')} from {dataset.table.path}")
    if frozen := list(filter(setup.settings.controls.freezes, stepper.model.parameters)):
        lines.append(f"Froze {counted(len(frozen), 'parameter')}: {listing(frozen, most=3)}")
    return lines


def _starting_point(setup: Setup) -> list[str]:
    from nnrt.base.errors import listing

    lines, new = [], setup.initialized
    if stored := len(setup.stepper.model.parameters) - len(new):
        lines.append(f"Starting from {counted(stored, 'stored parameter')}")
    if setup.stepper.restored:
        lines.append(f"Restored the stored solver state of {listing(setup.stepper.restored)}")
    if new:
        lines.append(f"Initialized {counted(len(new), 'parameter')}: {listing(new, most=3)}")
    return lines


def _place(run: TrainingRun) -> str:
    if run.steps_into_epoch:
        return f"after step {run.steps_into_epoch:,} of epoch {len(run.history) + 1}"
    return f"after epoch {len(run.history)}"


def _report(
    setup: Setup, run: TrainingRun, folder: ResultFolder, ending: Ending, as_json: bool
) -> None:
    from nnrt.base.errors import require
    from nnrt.training.history import best_of
    from nnrt.training.results import BEST, as_record
    from nnrt.training.stopping import Ending

    best, path = best_of(run.history), folder.path / BEST
    saved = f"{_place(run)}. The run is saved in {folder.latest}; go on with --resume"
    if ending is Ending.INTERRUPTED:
        note(f"Interrupted {saved}")
    elif ending is Ending.TIME_LIMIT:
        note(f"Reached the time limit {saved}")
    else:
        if ending is Ending.EARLY:
            note(f"Stopped early {_place(run)}, as the last epochs brought no gain")
        require(
            best or not run.history,
            f"no epoch with a finite valid_error was saved as {path}; the last is {folder.latest}",
        )
    if as_json:
        show_json(
            {
                "context": setup.stepper.context.name,
                "ending": ending.value,
                "best": str(path) if path.exists() else None,
                "best_epoch": best.number if best else 0,
                "latest": folder.latest and str(folder.latest),
                "epochs": [as_record(epoch) for epoch in run.history],
            }
        )
    elif best:
        values = ", ".join(f"{name} {value:.4g}" for name, value in best.values.items())
        show(f"Wrote {path}: epoch {best.number}, {values}")
    elif ending is Ending.TIME_LIMIT:
        show(f"Wrote {path}: the parameters {_place(run)}")
    elif not folder.latest:
        show(f"Wrote {path}: the initial parameters")
