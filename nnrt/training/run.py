"""The epoch loop: training as the file describes it, from its datasets to its result files."""

import itertools
import time
from collections.abc import Mapping
from typing import Protocol

from nnrt.base.arrays import Array, ceil_div
from nnrt.base.errors import located, require
from nnrt.training.checkpoint import Checkpoint, RunState
from nnrt.training.feeding import Feed
from nnrt.training.history import COST, DECIDING_MONITOR, Epoch, Tally, is_lowest
from nnrt.training.monitor import Monitor, Span
from nnrt.training.preparation import Setup
from nnrt.training.results import ResultFolder, epoch_of
from nnrt.training.resuming import as_checkpoint, as_model, history_from_report, restore
from nnrt.training.stepper import steps_for
from nnrt.training.stopping import Ending, Stopper

_ALWAYS_MONITORED = 5  # the first epochs
_DEFAULT_MONITOR_INTERVAL = 10
_SECONDS_BETWEEN_CHECKPOINTS = 180  # within an epoch
_MOST_NNABLA_EPOCHS = 10**6  # a file's name is all that gives their number


class Observer(Protocol):
    def stepped(self, epoch: int, iteration: int, tally: Tally) -> None: ...

    def monitoring(self, name: str, share: float) -> None: ...

    def finished(self, epoch: Epoch) -> None: ...


class TrainingRun:
    def __init__(self, setup: Setup, folder: ResultFolder, stopper: Stopper) -> None:
        self._setup, self._folder, self._stopper = setup, folder, stopper
        self._stepper, self._config = setup.stepper, setup.config
        self._model, self._communicator = setup.stepper.model, setup.stepper.communicator
        self._state = RunState(setup.settings, setup.layout, batches=self._communicator.batches)
        self._state.steps_per_epoch = self._config.iter_per_epoch
        self._state.digests, self._saved_at = setup.digests, time.monotonic()

    @property
    def history(self) -> list[Epoch]:
        return self._state.history

    @property
    def steps_into_epoch(self) -> int:
        return self._stepper.iteration - len(self.history) * self._config.iter_per_epoch

    def resume(self, checkpoint: Checkpoint) -> None:
        """Go on from `checkpoint` as if there had been no break. This writes nothing."""
        restore(self._setup, checkpoint)
        with located(checkpoint.path):
            self._state = state = checkpoint.run or self._state_after(epoch_of(checkpoint.path))
            self._stepper.iteration = self._same_place(state)
        state.settings, state.batches = self._setup.settings, self._communicator.batches
        state.steps_per_epoch, state.digests = self._config.iter_per_epoch, self._setup.digests
        for name, order in self._setup.orders.items():
            order.position = state.positions.get(name, 0)
        if not self._folder.had_best and not self._is_at_best():
            state.history = [epoch._replace(saved_as_best=False) for epoch in self.history]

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
        state, feeds = self._state, [self._setup.feeds[o] for o in self._stepper.optimizers]
        state.iteration = epochs * self._config.iter_per_epoch
        taken = state.iteration * state.batches
        state.positions = {name: taken * f.batch_size for f in feeds for name in f.datasets}
        state.history = history_from_report(
            self._communicator.led(self._folder.read_report), epochs
        )
        return state

    def train(self, observer: Observer) -> Ending:
        folder = self._folder
        folder.sweep()
        if self.history:  # a kill may have come between a checkpoint and these files
            self._write_results()
        elif not self._config.max_epoch and not folder.latest:
            self._stepper.require_finite_parameters()
            folder.write_initial(as_model(self._model))
        try:
            while not (ending := self._ending()):
                if ending := self._epoch(observer):
                    if self.steps_into_epoch:
                        self._write_checkpoint()
                    break
            if ending is Ending.TIME_LIMIT and not any(e.saved_as_best for e in self.history):
                self._stepper.require_finite_parameters()
                folder.write_best(as_model(self._model))  # the time was asked for a model
        finally:
            folder.clear_progress()
        return ending

    def _ending(self) -> Ending | None:
        if len(self.history) >= self._config.max_epoch:
            return Ending.COMPLETED
        if self._stopper.is_out_of_patience([epoch.values for epoch in self.history]):
            return Ending.EARLY
        return None

    def _epoch(self, observer: Observer) -> Ending | None:
        """Finish the epoch under way, unless there is a reason to stop, which is returned."""
        tally, number = self._state.tally, len(self.history) + 1
        while self.steps_into_epoch < self._config.iter_per_epoch:
            self._step(number, tally)
            observer.stepped(number, self._stepper.iteration, tally)
            if self.steps_into_epoch < self._config.iter_per_epoch:
                if ending := self._stopper.due():
                    return ending
                unsaved = time.monotonic() - self._saved_at
                if self._communicator.highest(unsaved > _SECONDS_BETWEEN_CHECKPOINTS):
                    self._write_checkpoint()

        start, values = time.perf_counter(), {COST: tally.cost}
        if best := self._is_monitored(number):
            if (errors := self._monitor_all(observer)) is None:
                return Ending.INTERRUPTED
            values |= errors
            if DECIDING_MONITOR in values and (self._config.save_best or self._stopper.patience):
                best = is_lowest(values[DECIDING_MONITOR], self.history)
        seconds = tally.seconds + time.perf_counter() - start
        self.history.append(Epoch(number, values, seconds, tally.samples_per_second, best))
        self._state.tally = Tally()
        self._write_checkpoint()
        self._write_results()
        observer.finished(self.history[-1])
        return None if self._ending() else self._stopper.due()

    def _step(self, epoch: int, tally: Tally) -> None:
        stepper, start = self._stepper, time.perf_counter()
        compilations, turns = stepper.compilations, self._setup.next_turns()
        for optimizer, feed, rows, batch in turns:
            with feed.blaming(rows):
                tally.total += stepper.run_checked(optimizer, batch, epoch)
        stepper.iteration += 1

        seconds = time.perf_counter() - start
        tally.counted += bool(turns)
        tally.seconds += seconds
        if stepper.compilations == compilations:
            size = max((turn.feed.batch_size for turn in turns), default=0)
            tally.timed_samples += size * self._communicator.batches
            tally.timed_seconds += seconds
        share = stepper.iteration / (self._config.max_epoch * self._config.iter_per_epoch)
        self._folder.write_progress(f"Training : cost={tally.cost:.6f} ({share:.2%})")

    def _is_monitored(self, epoch: int) -> bool:
        interval = self._config.monitor_interval or _DEFAULT_MONITOR_INTERVAL
        is_due = epoch <= _ALWAYS_MONITORED or epoch % interval == 0
        return is_due or epoch == self._config.max_epoch or bool(self._stopper.patience)

    def _monitor_all(self, observer: Observer) -> dict[str, float] | None:
        """None if a signal cut them short. They will run again, so what they wrote is undone."""
        monitors, stored = self._setup.monitors, self._model.parameters.stored
        written = {x for monitor in monitors for x in monitor.bound.writes}
        arrays = [
            stored[name].array if name in bound.parameters else bound.buffer(name)
            for bound in (monitor.bound for monitor in monitors)
            for name, value in (bound.parameters | bound.preset).items()
            if value in written
        ]
        before, values = [array.copy() for array in arrays], {}
        for monitor in monitors:
            if (value := self._monitor(monitor, observer)) is None:
                self._model.parameters.settle()
                for array, earlier in zip(arrays, before, strict=True):
                    array[...] = earlier
                self._model.parameters.written_by(None)
                return None
            values[monitor.description.name] = value
        return values

    def _monitor(self, monitor: Monitor, observer: Observer) -> float | None:
        name, feed = monitor.description.name, self._setup.feeds[monitor]
        count = max(map(len, feed.datasets.values()), default=feed.batch_size)
        total = 0.0
        spans = itertools.pairwise(itertools.chain(monitor.spans(count), [None]))
        for number, (span, following) in enumerate(spans):
            if self._stopper.due() is Ending.INTERRUPTED or span is None:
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
            observer.monitoring(name, share)
        return total / count

    def _write_checkpoint(self) -> None:
        state = self._state
        self._stepper.require_finite_parameters()
        state.iteration = self._stepper.iteration
        state.positions = {name: order.position for name, order in self._setup.orders.items()}
        self._folder.write_checkpoint(len(self.history), as_checkpoint(self._stepper, state))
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
