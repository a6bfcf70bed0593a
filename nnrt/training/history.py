"""The record of a run's epochs, and what follows from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

COST, DECIDING_MONITOR = "cost", "valid_error"


class Epoch(NamedTuple):
    number: int  # from 1
    values: dict[str, float]  # the cost, then each monitor that ran
    seconds: float
    samples_per_second: float | None
    saved_as_best: bool
    losses: Mapping[str, float] = {}  # of each optimizer that ran, if the model has several

    def as_record(self) -> dict[str, object]:
        """For scripts. JSON has no NaN or infinity; they become null."""
        values = {name: x if math.isfinite(x) else None for name, x in self.values.items()}
        return {
            "epoch": self.number,
            "seconds": self.seconds,
            "samples_per_second": self.samples_per_second,
            "saved_as_best": self.saved_as_best,
            "values": values,
        } | ({"losses": dict(self.losses)} if self.losses else {})


@dataclass
class Tally:
    """The epoch under way."""

    total: float = 0.0  # of the losses
    counted: int = 0  # iterations in which any optimizer was active
    seconds: float = 0.0
    # Only steps that compiled nothing, and no monitor or checkpoint.
    timed_samples: int = 0
    timed_seconds: float = 0.0
    # The sum of each optimizer's losses and the number of its steps, if the model has several.
    parts: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add(self, optimizer: str, loss: float) -> None:
        total, steps = self.parts.get(optimizer, (0.0, 0))
        self.parts = self.parts | {optimizer: (total + loss, steps + 1)}  # a display may be reading

    @property
    def losses(self) -> dict[str, float]:
        return {name: total / steps for name, (total, steps) in self.parts.items()}

    @property
    def cost(self) -> float:
        return self.total / max(1, self.counted)

    @property
    def samples_per_second(self) -> float | None:
        return self.timed_samples / self.timed_seconds if self.timed_seconds else None


def best_of(history: Sequence[Epoch]) -> Epoch | None:
    return next((epoch for epoch in reversed(history) if epoch.saved_as_best), None)


def is_lowest(error: float, history: Sequence[Epoch]) -> bool:
    """Whether `error` is at or below that of every epoch that was saved as the best."""
    earlier = (e.values.get(DECIDING_MONITOR, math.inf) for e in history if e.saved_as_best)
    return math.isfinite(error) and not any(other < error for other in earlier)


def epochs_without_gain(history: Sequence[Epoch]) -> int:
    """Epochs since the last new low of the validation error or, if there is none, of the cost."""
    name = DECIDING_MONITOR if any(DECIDING_MONITOR in e.values for e in history) else COST
    lowest, since = math.inf, 0
    for epoch in history:
        value = epoch.values.get(name, math.nan)
        lowest, since = (value, 0) if -math.inf < value < lowest else (lowest, since + 1)
    return since
