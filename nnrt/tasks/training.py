"""Training a model on its datasets, or fine-tuning it on others, into a folder of results."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Unpack, get_args

from nnrt.base.entries import STANDARDIZATION
from nnrt.base.errors import counted, listing, located, require, require_at_least, require_one_of
from nnrt.base.files import PathLike
from nnrt.base.folders import claimed
from nnrt.data.augmentation import Flip
from nnrt.data.recipe import Recipe
from nnrt.data.storage import DEFAULT_MEMORY_BUDGET
from nnrt.exchange.reading import described, is_nnb, is_onnx, is_project
from nnrt.runtime.recipes import require_standardization
from nnrt.tasks.options import Invocation, ModelLike, RunningOnFiles
from nnrt.training import checkpoint as checkpoints
from nnrt.training.checkpoint import Checkpoint, Settings
from nnrt.training.communicator import Communicator
from nnrt.training.controls import Controls
from nnrt.training.epochs import Ending, Observer, Stopper
from nnrt.training.finetune import Retargeting, forget_solver_state, retarget
from nnrt.training.history import Epoch, best_of
from nnrt.training.preparation import Setup, read_model
from nnrt.training.results import ResultFolder
from nnrt.training.run import TrainingRun, inherit_recipe, inherited
from nnrt.training.standardizing import adopt_recipe, standardize
from nnrt.training.stepper import DivergenceError

_TAKEN = "another run is training into this folder; wait for it, or choose another with `out`"


class TrainingResult(NamedTuple):
    context: str
    ending: Ending
    best: Path | None  # results.nnp, if there is one
    best_epoch: int  # 0 if none was saved as the best
    latest: Path | None  # the checkpoint
    epochs: list[Epoch]
    place: str  # how far the run has come, in words


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped `train`, which has saved the run."""

    def __init__(self, result: TrainingResult, signal: int) -> None:
        super().__init__(f"the run is saved in {result.latest}")
        self.result, self.signal = result, signal


def train(
    model: ModelLike,
    out: PathLike = "results",
    *,
    resume: bool = False,
    overwrite: bool = False,
    epochs: int | None = None,
    patience: int | None = None,
    time_limit: float | None = None,
    learning_rate: float | None = None,
    freeze: str | Sequence[str] = (),
    clip_norm: float | None = None,
    lr_dropout: float | None = None,
    augment: bool = False,
    flip: Flip | None = None,
    data: PathLike | None = None,
    valid: PathLike | None = None,
    loss: str | None = None,
    classes: int | None = None,
    datasets: Mapping[str, PathLike] | None = None,
    data_memory: int | None = None,
    recompute: bool = False,
    processes: Communicator | None = None,
    observer: Observer | None = None,
    **options: Unpack[RunningOnFiles],
) -> TrainingResult:
    """Train on the datasets that the model names, or fine-tune on `data`. Results go into `out`.

    A `Model` that is given stays as it is. `time_limit` is in seconds, and `data_memory` in bytes.
    """
    require_at_least(0, epochs=epochs, data_memory=data_memory)
    require_one_of((None, *get_args(Flip)), flip=flip)
    task = Invocation(model, options, RunningOnFiles, overwrite, processes)
    patterns = (freeze,) if isinstance(freeze, str) else tuple(freeze)
    controls = Controls(learning_rate, patterns, clip_norm, lr_dropout)
    settings = Settings(options.get("seed"), task.batch_size, controls, augment or None, flip)
    moved = {name: Path(file) for name, file in (datasets or {}).items()}
    data, valid = Path(data) if data else None, Path(valid) if valid else None
    target = Retargeting(data, valid, loss, classes, moved)
    alike = {"resume": resume, "overwrite": overwrite, "epochs": epochs, "patience": patience}
    _require_agreement(task, settings, target, alike)
    budget = DEFAULT_MEMORY_BUDGET if data_memory is None else data_memory
    stopper, out = Stopper(patience, time_limit, task.processes), Path(out)
    with claimed(out, _TAKEN) if task.processes.is_leader else nullcontext():
        folder = ResultFolder(out, task.processes, task.guard, resume=resume, overwrite=overwrite)
        job = _Training(task, folder, stopper, settings, target, epochs, budget, recompute)
        result = job.run(observer or Observer(), resume)
    if result.ending is Ending.INTERRUPTED:
        raise Interrupted(result, stopper.signal)
    return result


def _require_agreement(
    task: Invocation, settings: Settings, target: Retargeting, more: Mapping[str, Any]
) -> None:
    """Every process must be given these alike. Files count by their contents."""
    given = {**more, **asdict(settings.controls), "batch_size": settings.batch_size}
    given |= {"seed": settings.seed, "loss": target.loss, "classes": target.classes}
    given |= {"augment": settings.augment, "flip": settings.flip}
    for what, value in {
        "command": "train",
        **{f"`{name}`": value for name, value in given.items()},
        "use of `data` and `valid`": (bool(target.data), bool(target.valid)),
        "options for pictures and sounds": task.recipe,
        "CSV options": task.style,
    }.items():
        task.processes.require_same(what, value)


class _Training(NamedTuple):
    task: Invocation
    folder: ResultFolder
    stopper: Stopper
    settings: Settings
    target: Retargeting
    epochs: int | None
    memory_budget: int
    recompute: bool

    def run(self, observer: Observer, resume: bool) -> TrainingResult:
        folder = self.folder
        run, lines = self._open(observer)
        if resume and not folder.latest:
            lines.append(f"There is nothing to resume in {folder.path}, so this run starts afresh")
        self.task.guard.protect(run.setup.files)
        folder.spare_inputs()
        try:
            with self.stopper.catching_signals():
                ending = _observed(run, lines)
        except DivergenceError as error:
            cause = None
            if run.stepper.spoilt_parameters():  # which shows only the effect of an earlier step
                observer.note(
                    "Some weights are no longer finite. Repeating the last steps to find the cause"
                )
                again, _ = self._open(observer)
                cause = again.first_bad_update(run.stepper.iteration)
            kept = f"The last good checkpoint is {folder.latest}. " if folder.latest else ""
            raise DivergenceError(
                f"{cause or error}. {kept}Check the data, or try a lower `learning_rate` or "
                "`clip_norm`"
            ) from error
        best, path = best_of(run.history), folder.best
        require(
            best or not run.history or ending in (Ending.INTERRUPTED, Ending.TIME_LIMIT),
            f"no epoch with a finite valid_error was saved as {path}; the last is {folder.latest}",
        )
        saved = path if path.exists() else None, best.number if best else 0, folder.latest
        return TrainingResult(run.stepper.context.name, ending, *saved, run.history, _place(run))

    def _open(self, observer: Observer) -> tuple[TrainingRun, list[str]]:
        """The run, at the folder's checkpoint if it has one, and lines that describe it."""
        checkpoint = None
        if latest := self.folder.latest:
            self.task.processes.require_same_files("the checkpoint", [latest])
            checkpoint = checkpoints.read(latest, self.task.processes.read(latest))
        setup, lines = self._prepare(checkpoint)
        run = TrainingRun(setup, self.folder, self.stopper, observer)
        if checkpoint:
            run.resume(checkpoint)
            lines.append(f"Resuming from {checkpoint.path}, {_place(run)}")
        return run, lines

    def _prepare(self, checkpoint: Checkpoint | None) -> tuple[Setup, list[str]]:
        task, target = self.task, self.target
        settings, changed = inherited(self.settings, checkpoint)
        if task.loaded or task.sizes or is_onnx(task.paths[0]) or any(map(is_nnb, task.paths)):
            model = described(task.read(to_change=True))
        elif is_project(task.paths[0]):
            from nnrt.exchange.console_import import read_console

            model = read_console(task.paths, datasets=target.datasets, data=target.data)
        else:
            model = read_model(task.paths[0], task.paths[1:], task.processes)
        has_heard = Recipe.saved_in(model.attachments).sample_rate is not None
        changed += inherit_recipe(model, task.recipe, checkpoint)
        context = task.context(model, self.recompute)
        lines = retarget(model, target, settings, task.style, is_resumed=checkpoint is not None)
        inherit_recipe(model, task.recipe, checkpoint)  # again, as a new loss drops a saved crop
        adopt_recipe(model, task.style, has_heard)
        with located(model.label):
            lines += standardize(model, bool(settings.controls.freeze))
        require_standardization(model)
        if checkpoint:  # which brings its own
            forget_solver_state(model)
        setup = Setup(
            model,
            context,
            settings,
            epochs=self.epochs,
            memory_budget=self.memory_budget,
            recipe=task.recipe,
            moved=target.datasets,
            style=task.style,
            communicator=task.processes,
        )
        typed = [*filter(None, [target.data, target.valid]), *target.datasets.values()]
        setup.name_data_from(self.folder.path, typed)
        lines += [*setup.notes, *_plan(setup)]
        lines += (f"{line}; saved with the model" for line in setup.journal.recipes())
        if not checkpoint:
            lines += _starting_point(setup)
        if names := ", ".join(name.replace("_", " ") for name in changed):
            lines.append(
                f"Changed since the checkpoint: {names}. This run will differ from the first"
            )
        return setup, lines


def _observed(run: TrainingRun, lines: Sequence[str]) -> Ending:
    observer, config = run.observer, run.setup.config
    for line in lines:
        observer.note(line)

    def tell(path: str, changes: Sequence[str]) -> None:
        observer.note(f"{path} was {' and '.join(changes)}. So is any other image that needs it")

    run.setup.journal.on_first_change(tell)
    observer.started(config.max_epoch, config.iter_per_epoch, run.history)
    try:
        return run.train()
    finally:
        observer.ended()


def _plan(setup: Setup) -> list[str]:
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
    lines, new = [], setup.initialized
    weights = [x for x in setup.stepper.model.parameters if not x.startswith(STANDARDIZATION)]
    if stored := len(weights) - len(new):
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
