"""Training as the file describes it, from its datasets to its result files."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from nnrt.base.arrays import Array, aligned_zeros, ceil_div
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.data.recipe import Recipe
from nnrt.format.solver_state import read_state
from nnrt.runtime.model_data import ModelData
from nnrt.training.checkpoint import Checkpoint, HeldArray, RunState, Settings, Snapshot
from nnrt.training.controls import Controls
from nnrt.training.epochs import Ending, EpochLoop, Observer, Stopper, Turn
from nnrt.training.feeding import Feed
from nnrt.training.history import DECIDING_MONITOR, Epoch, is_lowest
from nnrt.training.monitor import Monitor, Span
from nnrt.training.preparation import Setup
from nnrt.training.results import ResultFolder, epoch_of
from nnrt.training.stepper import Stepper, steps_for

_ALWAYS_MONITORED = 5  # the first epochs
_DEFAULT_MONITOR_INTERVAL = 10
_SECONDS_BETWEEN_CHECKPOINTS = 180  # within an epoch
_MOST_NNABLA_EPOCHS = 10**6  # a file's name is all that gives their number


class TrainingRun(EpochLoop):
    def __init__(
        self, setup: Setup, folder: ResultFolder, stopper: Stopper, observer: Observer
    ) -> None:
        super().__init__(setup.stepper, stopper, setup.config.max_epoch, observer)
        self.setup, self._folder, self._config = setup, folder, setup.config
        self._model, self._communicator = setup.stepper.model, setup.stepper.communicator
        self.keeps_lowest |= setup.config.save_best
        self._saved_at = time.monotonic()

    @property
    def steps_into_epoch(self) -> int:
        return self.stepper.iteration - len(self.history) * self._config.iter_per_epoch

    def resume(self, checkpoint: Checkpoint) -> None:
        """Go on from `checkpoint` as if there had been no break. This writes nothing."""
        restore(self.setup, checkpoint)
        with located(checkpoint.path):
            state = checkpoint.run or self._state_after(epoch_of(checkpoint.path))
            self.history, self.tally = state.history, state.tally
            self.stepper.iteration = self._same_place(state)
        for name, order in self.setup.orders.items():
            order.position = state.positions.get(name, 0)
        if not self._folder.had_best and not self._is_at_best():
            self.history = [epoch._replace(saved_as_best=False) for epoch in self.history]

    def _same_place(self, state: RunState) -> int:
        """The iteration that is as far into the epoch, with this run's batch size and processes."""
        length = self._model.description.training.iter_per_epoch
        before = state.steps_per_epoch or steps_for(length, state.batches)
        now = self._config.iter_per_epoch
        steps = state.iteration - len(self.history) * before
        require(
            0 <= steps <= before,
            f"it is damaged: step {state.iteration} is not in epoch {len(self.history) + 1}",
        )
        return len(self.history) * now + (steps and ceil_div(steps * now, before))

    def _state_after(self, epochs: int) -> RunState:
        """What a checkpoint of nnabla's leaves out, as far as it can be worked out."""
        require(epochs <= _MOST_NNABLA_EPOCHS, f"expected at most {_MOST_NNABLA_EPOCHS} epochs")
        state, feeds = self._state(), [self.setup.feeds[o] for o in self.stepper.optimizers]
        state.iteration = epochs * self._config.iter_per_epoch
        taken = state.iteration * state.batches
        state.positions = {name: taken * f.batch_size for f in feeds for name in f.datasets}
        report = self._communicator.led(self._folder.read_report)
        state.history = history_from_report(report, epochs)
        return state

    def train(self) -> Ending:
        folder = self._folder
        folder.sweep()
        if self.history:  # a kill may have come between a checkpoint and these files
            self._write_results()
        elif not self._config.max_epoch and not folder.latest:
            self.stepper.require_finite_parameters()
            folder.write_initial(as_model(self._model))
        try:
            ending = self.run()
            if self.steps_into_epoch and ending in (Ending.INTERRUPTED, Ending.TIME_LIMIT):
                self._write_checkpoint()
            if ending is Ending.TIME_LIMIT and not any(e.saved_as_best for e in self.history):
                self.stepper.require_finite_parameters()
                folder.write_best(as_model(self._model))  # the time was asked for a model
        finally:
            folder.finish()
        return ending

    def first_bad_update(self, last_iteration: int) -> str | None:
        """Go over the steps again, to describe the update that spoilt the weights, if one did."""
        stepper, parameters = self.stepper, self._model.parameters
        if stepper.spoilt_parameters():
            return None
        while stepper.iteration <= last_iteration:
            for optimizer, batch, *_ in self.setup.next_turns():
                before = {name: parameters[name] for name in optimizer.bound.parameters}
                stepper.run(optimizer, batch)
                if names := stepper.spoilt_parameters():
                    parameters.update(before)
                    return (
                        f"{stepper.model.label}: optimizer {optimizer.description.name!r}: the "
                        f"update of step {stepper.iteration + 1} put NaN or infinity into "
                        f"{listing(names, most=3)}: {stepper.explain(optimizer, batch)}"
                    )
            stepper.iteration += 1
        return None

    def _steps(self) -> Iterator[list[Turn]]:
        while self.steps_into_epoch < self._config.iter_per_epoch:
            yield self.setup.next_turns()

    def _after_step(self) -> Ending | None:
        share = self.stepper.iteration / (self.epochs * self._config.iter_per_epoch)
        self._folder.write_progress(f"Training : cost={self.tally.cost:.6f} ({share:.2%})")
        if self.steps_into_epoch < self._config.iter_per_epoch:
            if ending := self.stopper.due():
                return ending
            unsaved = time.monotonic() - self._saved_at
            if self._communicator.highest(unsaved > _SECONDS_BETWEEN_CHECKPOINTS):
                self._write_checkpoint()
        return None

    def _validate(self, number: int) -> dict[str, float] | Ending | None:
        return self._monitor_all() if self._is_monitored(number) else None

    def _after_epoch(self) -> None:
        self._write_checkpoint()
        self._write_results()

    def _is_monitored(self, epoch: int) -> bool:
        interval = self._config.monitor_interval or _DEFAULT_MONITOR_INTERVAL
        is_due = epoch <= _ALWAYS_MONITORED or epoch % interval == 0
        return is_due or epoch == self._config.max_epoch or bool(self.stopper.patience)

    def _monitor_all(self) -> dict[str, float] | Ending:
        """If a signal cuts them short they will run again, so what they wrote is undone."""
        monitors, stored = self.setup.monitors, self._model.parameters.stored
        written = {x for monitor in monitors for x in monitor.bound.writes}
        arrays = [
            stored[name].array if name in bound.parameters else bound.buffer(name)
            for bound in (monitor.bound for monitor in monitors)
            for name, value in (bound.parameters | bound.preset).items()
            if value in written
        ]
        before, values = [array.copy() for array in arrays], {}
        for monitor in monitors:
            if (value := self._monitor(monitor)) is None:
                self._model.parameters.settle()
                for array, earlier in zip(arrays, before, strict=True):
                    array[...] = earlier
                self._model.parameters.written_by(None)
                return Ending.INTERRUPTED
            values[monitor.description.name] = value
        return values

    def _monitor(self, monitor: Monitor) -> float | None:
        name, feed = monitor.description.name, self.setup.feeds[monitor]
        count = max(map(len, feed.datasets.values()), default=feed.batch_size)
        total = 0.0
        spans = itertools.pairwise(itertools.chain(monitor.spans(count), [None]))
        for number, (span, following) in enumerate(spans):
            if self.stopper.due() is Ending.INTERRUPTED or span is None:
                return None
            batch = feed.batch(rows := _rows(feed, span))
            if following:
                feed.prefetch(_rows(feed, following))
            with located(self._model.label), feed.blaming(rows):
                total += self._communicator.over_batches(monitor.total(batch, number, span.real))
            share = span.done / count
            self._folder.write_progress(
                f'Evaluating "{name}" : error={total / span.done:.6f} ({share:.2%})'
            )
            self.observer.monitoring(name, share)
        return total / count

    def _state(self) -> RunState:
        setup = self.setup
        return RunState(
            setup.settings,
            setup.layout,
            self.stepper.iteration,
            {name: order.position for name, order in setup.orders.items()},
            self.tally,
            self.history,
            self._communicator.batches,
            self._config.iter_per_epoch,
            setup.digests,
        )

    def _write_checkpoint(self) -> None:
        self.stepper.require_finite_parameters()
        self._folder.write_checkpoint(len(self.history), as_checkpoint(self.stepper, self._state()))
        self._saved_at = time.monotonic()

    def _is_at_best(self) -> bool:
        return bool(self.history) and self.history[-1].saved_as_best and not self.steps_into_epoch

    def _write_results(self) -> None:
        """These come after the checkpoint, because they can be made again from it."""
        if self._is_at_best():
            self._folder.write_best(as_model(self._model))
        self._folder.write_history(self.history)


def _rows(feed: Feed, span: Span) -> Mapping[str, Array]:
    return {name: span.positions % len(dataset) for name, dataset in feed.datasets.items()}


def as_model(model: ModelData) -> Snapshot:
    """The model as it is now, with no state of a run."""
    return Snapshot(model.description, model.parameters.stored, model.attachments)


def as_checkpoint(stepper: Stepper, run: RunState) -> Snapshot:
    stepper.model.parameters.settle()
    memories = [optimizer.memory for optimizer in stepper.optimizers]
    arrays = [HeldArray(None, name, x) for (name, _), x in stepper.model.buffers.items()]
    arrays += [HeldArray(m.id.name, *entry) for m in memories for entry in m.accumulated().items()]
    solvers = {memory.id: memory.state() for memory in memories}
    return replace(as_model(stepper.model), run=run, solvers=solvers, arrays=arrays)


def inherited(given: Settings, checkpoint: Checkpoint | None) -> tuple[Settings, list[str]]:
    """Fill what was not given from the checkpoint. Also returns what was given otherwise."""
    if checkpoint is None or checkpoint.run is None:
        return given, []
    before, now = (
        each._asdict() | asdict(each.controls) | {"controls": None}
        for each in (checkpoint.run.settings, given)
    )
    merged: dict[str, Any] = {n: before[n] if x in (None, ()) else x for n, x in now.items()}
    changed = [name for name in merged if merged[name] != before[name]]
    merged["controls"] = Controls(**{name: merged.pop(name) for name in asdict(given.controls)})
    return Settings(**merged), changed


def inherit_recipe(model: ModelData, given: Recipe, checkpoint: Checkpoint | None) -> list[str]:
    """Save the user's recipe, over the checkpoint's. Returns the settings in which they differ."""
    before = Recipe.saved_in(checkpoint.model.attachments if checkpoint else {})
    model.attachments = given.over(before).added_to(model.attachments)
    return [name for name, x in given.given.items() if checkpoint and x != getattr(before, name)]


def restore(setup: Setup, checkpoint: Checkpoint) -> None:
    """Put a checkpoint's numbers in place. No step may have run yet."""
    stepper, model, saved = setup.stepper, setup.stepper.model, checkpoint.model
    with located(checkpoint.path):
        try:
            _require_same_run(model, checkpoint, setup.layout)
            for name, digest in checkpoint.run.digests.items() if checkpoint.run else ():
                if setup.digests.get(name, digest) != digest:
                    path = setup.datasets[name].table.path
                    raise NnrtError(f"the samples of {path} are not those that it was trained with")
            for name, parameter in saved.parameters.items():
                if name in model.parameters:
                    model.parameters[name] = parameter.array
        except NnrtError as error:
            raise NnrtError(
                f"it belongs to another run: {error}. To train on from its weights, "
                "pass it with `parameters` and choose another folder with `out`"
            ) from error
        for memory in (optimizer.memory for optimizer in stepper.optimizers):
            summed = {x.name: x.array for x in checkpoint.arrays if x.optimizer == memory.id.name}
            memory.restore(read_state(memory.id, saved.description, saved.attachments), summed)
    for _, name, array in (held for held in checkpoint.arrays if held.optimizer is None):
        model.buffers.setdefault((name, array.shape), aligned_zeros(array.shape))[...] = array


def _require_same_run(
    model: ModelData, checkpoint: Checkpoint, layout: Mapping[str, int | str]
) -> None:
    ours, theirs = set(model.parameters), set(checkpoint.model.parameters)
    if any(network.has_types for network in model.description.networks.values()):
        # A checkpoint may have other constants of an ONNX file, and fewer of its weights.
        theirs = {name for name in theirs if not name.startswith("constant/")}
        ours &= theirs
    if checkpoint.run is None:  # nnabla saves only the parameters of the networks that it built
        ours &= theirs
    require(
        ours == theirs, f"only one of the two has the parameters {listing(sorted(ours ^ theirs))}"
    )
    saved = checkpoint.run.layout if checkpoint.run else layout
    for fact in {**saved, **layout}:
        before, now = saved.get(fact, "none"), layout.get(fact, "none")
        require(before == now, f"{fact} was {before}, and is now {now}")


def history_from_report(report: Mapping[int, dict[str, float]], epochs: int) -> list[Epoch]:
    """The history behind a checkpoint of nnabla's, which holds none."""
    history: list[Epoch] = []
    for number in range(1, epochs + 1):
        values = report.get(number, {})
        best = is_lowest(values.get(DECIDING_MONITOR, math.nan), history)
        history.append(Epoch(number, values, 0.0, None, best))
    return history
