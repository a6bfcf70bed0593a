"""Learning-rate schedules."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnrt.base.errors import NnrtError, require
from nnrt.network.description import SolverSpec

# The iteration, from 0, to a factor on the solver's rate.
Schedule = Callable[[int], float]


class Pace(NamedTuple):
    """How a run's steps relate to the batches that the file counts."""

    batches: int = 1  # that a step takes
    epoch: float = 1.0  # the run's batches in an epoch, over the file's
    run: float = 1.0  # the run's epochs, over the file's

    def interval(self, count: int) -> float:
        """The steps between two decays, which is as many epochs however long the run is."""
        if self.epoch == 1:
            return max(1, count // self.batches)
        return max(1, count) * self.epoch / self.batches

    def mark(self, count: float) -> float:
        """The batch that is as far through the run."""
        return count if self.epoch * self.run == 1 else round(count * self.epoch * self.run)


def schedule_of(solver: SolverSpec, pace: Pace = Pace()) -> Schedule:  # noqa: B008 - immutable
    decay, kind = _decay(solver, pace), solver.warmup
    require(kind in ("", "None", "Linear"), f"expected the warm-up 'Linear', found {kind!r}")
    warmup = pace.mark(solver.warmup_steps) // pace.batches
    length = max(1, warmup) if kind == "Linear" else 1
    return lambda i: decay(i) * min(1, (i + 1) / length)


def _decay(solver: SolverSpec, pace: Pace) -> Schedule:
    given = solver.schedule_arguments
    match solver.schedule:
        case "":
            return _exponential(solver.decay or 1, pace.interval(solver.decay_interval))
        case "Exponential":
            return _exponential(given["gamma"], pace.interval(given["iter_interval"]))
        case "Step":
            steps = [pace.mark(count) // pace.batches for count in given["iter_steps"]]
            return lambda i: _power(given["gamma"], sum(step <= i for step in steps))
        case "Polynomial":
            progress = _progress(given["max_iter"], pace)
            return lambda i: _power(1 - progress(i), given["power"])
        case "Cosine":
            progress = _progress(given["max_iter"], pace)
            return lambda i: (1 + math.cos(math.pi * progress(i))) / 2
    raise NnrtError(
        "expected the schedule 'Exponential', 'Step', 'Polynomial' or 'Cosine', "
        f"found {solver.schedule!r}"
    )


def _exponential(gamma: float, interval: float) -> Schedule:
    return lambda i: _power(gamma, i // interval)


def _progress(max_iter: float, pace: Pace) -> Schedule:
    """From 0 to 1, where it stays."""
    require(max_iter > 0, f"the schedule's max_iter must be above 0, found {max_iter:g}")
    end = pace.mark(max_iter) if math.isfinite(max_iter) else max_iter
    steps = (end if pace.batches == 1 else end // pace.batches) or 1
    return lambda i: min(1, i / steps)


def _power(base: float, exponent: float) -> float:
    """Infinite where Python would raise: the loss then shows what went wrong."""
    with np.errstate(all="ignore"):
        return float(np.float64(base) ** exponent)
