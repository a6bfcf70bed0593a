"""The epoch loop, and the reasons to end it early.

`run` feeds it from a file's datasets, and `fitting` from a caller's data.
"""

from __future__ import annotations

import math
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from nnrt.base.errors import require
from nnrt.training.communicator import ALONE, Communicator
from nnrt.training.history import (
    COST,
    DECIDING_MONITOR,
    Epoch,
    Tally,
    epochs_without_gain,
    is_lowest,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnrt.training.optimizer import Optimizer
    from nnrt.training.stepper import Stepper

_STOPPING_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":  # Ctrl-Break is all that one program can send to another there
    _STOPPING_SIGNALS.append(signal.SIGBREAK)


class Observer:
    """Hears how `nnrt.train` goes. Override the methods that are of interest."""

    def note(self, line: str) -> None:
        """A sentence about the set-up or the data."""

    def started(self, epochs: int, steps_per_epoch: int, history: Sequence[Epoch]) -> None:
        """`history` has the epochs before a resumed run."""

    def stepped(self, epoch: int, iteration: int, tally: Tally) -> None:
        """After each step. `tally.cost` is the epoch's mean loss so far."""

    def monitoring(self, name: str, share: float) -> None:
        """After each batch of a monitor."""

    def finished(self, epoch: Epoch) -> None:
        """After each epoch, once it is saved."""

    def ended(self) -> None:
        """After the last step, even one that failed."""


class Ending(StrEnum):
    COMPLETED = "completed"
    EARLY = "early_stop"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"


class Stopper:
    """The time limit counts from when this is made. If one process is to stop, all are."""

    def __init__(
        self,
        patience: int | None = None,
        time_limit: float | None = None,
        communicator: Communicator = ALONE,
    ) -> None:
        require(patience is None or patience >= 1, f"patience must be at least 1, found {patience}")
        require(
            time_limit is None or time_limit > 0,
            f"the time limit must be above 0 seconds, found {time_limit}",
        )
        self.patience, self._communicator = patience, communicator
        self.signal = 0  # the one that `due` last found in any process
        self._received = 0
        self._deadline = time.monotonic() + (time_limit or math.inf)

    def due(self) -> Ending | None:
        """Whether to stop now, even within an epoch."""
        is_late = time.monotonic() >= self._deadline
        self.signal, late = divmod(self._communicator.highest(2 * self._received + is_late), 2)
        if self.signal:
            return Ending.INTERRUPTED
        return Ending.TIME_LIMIT if late else None

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make Ctrl-C and SIGTERM ask for a stop between steps. A second Ctrl-C acts at once."""

        def request(number: int, frame: object) -> None:
            if self._received == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number

        is_main = threading.current_thread() is threading.main_thread()
        numbers = _STOPPING_SIGNALS if is_main else []
        earlier = {number: signal.signal(number, request) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


class Turn(NamedTuple):
    """One optimizer's data for one iteration."""

    optimizer: Optimizer
    batch: Mapping[str, ArrayLike]
    rows: int = 0
    blaming: AbstractContextManager[None] = nullcontext()  # says where a refused sample is from


class EpochLoop(ABC):
    def __init__(self, stepper: Stepper, stopper: Stopper, epochs: int, observer: Observer) -> None:
        self.stepper, self.stopper, self.epochs, self.observer = stepper, stopper, epochs, observer
        self.history, self.tally = list[Epoch](), Tally()
        self.keeps_lowest = bool(stopper.patience)  # as the best epoch, and not the latest

    @abstractmethod
    def _steps(self) -> Iterator[Sequence[Turn]]:
        """Those that are left of the epoch under way."""

    def _after_step(self) -> Ending | None:
        """A reason to stop here, within the epoch."""
        return None

    @abstractmethod
    def _validate(self, number: int) -> Mapping[str, float] | Ending | None:
        """The monitors' values after that epoch. None if they are not due."""

    @abstractmethod
    def _after_epoch(self) -> None:
        """Keep what the last epoch of `history` has reached."""

    def run(self) -> Ending:
        while not (ending := self._ending() or self._epoch()):
            pass
        return ending

    def _ending(self) -> Ending | None:
        if len(self.history) >= self.epochs:
            return Ending.COMPLETED
        if self.stopper.patience and epochs_without_gain(self.history) >= self.stopper.patience:
            return Ending.EARLY
        return None

    def _epoch(self) -> Ending | None:
        tally, number, start = self.tally, len(self.history) + 1, time.perf_counter()
        for turns in self._steps():
            self._step(turns, number, start)
            if ending := self._after_step():
                return ending
            start = time.perf_counter()
        if isinstance(errors := self._validate(number), Ending):
            return errors
        values, best = {COST: tally.cost, **(errors or {})}, errors is not None
        if DECIDING_MONITOR in values and self.keeps_lowest:
            best = is_lowest(values[DECIDING_MONITOR], self.history)
        seconds = tally.seconds + time.perf_counter() - start
        pace = tally.samples_per_second
        self.history.append(Epoch(number, values, seconds, pace, best, tally.losses))
        self.tally = Tally()
        self._after_epoch()
        self.observer.finished(self.history[-1])
        return self._ending() or self.stopper.due()

    def _step(self, turns: Sequence[Turn], epoch: int, start: float) -> None:
        stepper, tally, compilations = self.stepper, self.tally, self.stepper.compilations
        for optimizer, batch, _, blaming in turns:
            with blaming:
                tally.total += (loss := stepper.run_checked(optimizer, batch, epoch))
            if len(stepper.optimizers) > 1:
                tally.add(optimizer.description.name, loss)
        stepper.iteration += 1
        seconds = time.perf_counter() - start
        tally.counted += bool(turns)
        tally.seconds += seconds
        if stepper.compilations == compilations:
            rows = max((turn.rows for turn in turns), default=0)
            tally.timed_samples += rows * stepper.communicator.batches
            tally.timed_seconds += seconds
        self.observer.stepped(epoch, stepper.iteration, tally)
