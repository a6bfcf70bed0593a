"""Solvers and learning-rate schedules, with nnabla's defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nnrt.base.errors import listing, require
from nnrt.format.schema import as_stored, as_stored_solver
from nnrt.network.description import SolverSpec
from nnrt.training.solver_rules import DEFAULTS

SolverName = Literal[
    "Sgd", "SgdW", "Momentum", "Nesterov", "Lars", "Adagrad", "Adadelta", "RMSprop",
    "RMSpropGraves", "Adam", "AdamW", "Adamax", "AMSGRAD", "AdaBound", "AMSBound", "AdaBelief",
    "Lamb", "Lion",
]  # fmt: skip


@dataclass(frozen=True)
class Schedule:
    """How the learning rate falls, by steps. Make one with the methods of this class."""

    _kind: str
    _settings: dict[str, object]

    @classmethod
    def cosine(cls, steps: int) -> "Schedule":
        return cls("Cosine", {"max_iter": steps})

    @classmethod
    def polynomial(cls, steps: int, power: float = 1.0) -> "Schedule":
        return cls("Polynomial", {"max_iter": steps, "power": power})

    @classmethod
    def exponential(cls, factor: float, every: int = 1) -> "Schedule":
        return cls("Exponential", {"gamma": factor, "iter_interval": every})

    @classmethod
    def step(cls, factor: float, at: Sequence[int]) -> "Schedule":
        return cls("Step", {"gamma": factor, "iter_steps": list(at)})


class Solver:
    """`settings` are the solver's own, as the file names them: `momentum`, `beta1`, ..."""

    def __init__(
        self,
        name: SolverName,
        rate: float | None = None,
        *,
        weight_decay: float = 0.0,
        schedule: Schedule | None = None,
        warmup_steps: int = 0,
        **settings: float,
    ) -> None:
        require(name in DEFAULTS, f"expected a solver from {listing(DEFAULTS, 18)}, found {name!r}")
        known = as_stored(name, {}, is_solver=True)
        unknown = [key for key in settings if key not in known]
        require(not unknown, f"{name} has no setting {listing(unknown)}; it has {listing(known)}")
        chosen = DEFAULTS[name] | settings
        arguments = chosen if rate is None else chosen | {next(iter(chosen)): rate}
        spec = SolverSpec(name, arguments, weight_decay)
        if warmup_steps:
            spec.warmup, spec.warmup_steps = "Linear", warmup_steps
        if schedule:
            spec.schedule, spec.schedule_arguments = schedule._kind, schedule._settings
        self._spec = as_stored_solver(spec)
