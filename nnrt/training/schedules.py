"""Learning-rate schedules."""

import math
from collections.abc import Callable

import numpy as np

from nnrt.base.errors import NnrtError, require
from nnrt.format import model_pb2 as pb

# The iteration, from 0, to a factor on the solver's rate.
Schedule = Callable[[int], float]


def schedule_of(solver: pb.Solver, batches: int = 1) -> Schedule:
    """The file counts batches, of which a step takes `batches`."""
    decay, kind = _decay(solver, batches), solver.lr_warmup_scheduler_type
    require(kind in ("", "None", "Linear"), f"expected the warm-up 'Linear', found {kind!r}")
    warmup = solver.linear_warmup_scheduler_param.warmup_iter // batches
    length = max(1, warmup) if kind == "Linear" else 1
    return lambda i: decay(i) * min(1, (i + 1) / length)


def _decay(solver: pb.Solver, batches: int) -> Schedule:
    match solver.lr_scheduler_type:
        case "":
            return _exponential(solver.lr_decay or 1, solver.lr_decay_interval // batches)
        case "Exponential":
            exponential = solver.exponential_scheduler_param
            return _exponential(exponential.gamma, exponential.iter_interval // batches)
        case "Step":
            gamma, steps = (
                solver.step_scheduler_param.gamma,
                [count // batches for count in solver.step_scheduler_param.iter_steps],
            )
            return lambda i: _power(gamma, sum(step <= i for step in steps))
        case "Polynomial":
            polynomial = solver.polynomial_scheduler_param
            progress = _progress(polynomial.max_iter, batches)
            return lambda i: _power(1 - progress(i), polynomial.power)
        case "Cosine":
            progress = _progress(solver.cosine_scheduler_param.max_iter, batches)
            return lambda i: (1 + math.cos(math.pi * progress(i))) / 2
    raise NnrtError(
        "expected the schedule 'Exponential', 'Step', 'Polynomial' or 'Cosine', "
        f"found {solver.lr_scheduler_type!r}"
    )


def _exponential(gamma: float, interval: int) -> Schedule:
    return lambda i: _power(gamma, i // max(1, interval))


def _progress(max_iter: float, batches: int) -> Schedule:
    """From 0 to 1, where it stays."""
    require(max_iter > 0, f"the schedule's max_iter must be above 0, found {max_iter:g}")
    steps = max_iter if batches == 1 else max(1, max_iter // batches)
    return lambda i: min(1, i / steps)


def _power(base: float, exponent: float) -> float:
    """Infinite where Python would raise: the loss then shows what went wrong."""
    with np.errstate(all="ignore"):
        return float(np.float64(base) ** exponent)
