"""Reasons to end a run before its last epoch."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from types import FrameType

from nnrt.base.errors import require
from nnrt.training.communicator import ALONE, Communicator
from nnrt.training.history import epochs_without_gain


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

    def is_out_of_patience(self, rows: Sequence[Mapping[str, float]]) -> bool:
        return self.patience is not None and epochs_without_gain(rows) >= self.patience

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make Ctrl-C and SIGTERM ask for a stop between steps. A second Ctrl-C acts at once."""

        def request(number: int, frame: FrameType | None) -> None:
            if self._received == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        earlier = {number: signal.signal(number, request) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
