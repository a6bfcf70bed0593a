"""An optimizer's solver and schedule."""

from collections.abc import Mapping

from nnrt.base.errors import require
from nnrt.console.ini import Section, as_choice, as_number, as_whole
from nnrt.format.schema import as_stored, as_stored_solver
from nnrt.network.description import SolverSpec

_ADAM = {"alpha": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_BOUNDED = _ADAM | {"final_lr": 0.1, "gamma": 1e-3}
_BELIEF = dict.fromkeys(("amsgrad", "weight_decouple", "fixed_decay", "rectify"), 0)
_DEFAULTS: Mapping[str, Mapping[str, float]] = {
    "AdaBelief": {**_ADAM, "wd": 1e-4, **_BELIEF},
    "AdaBound": _BOUNDED,
    "Adadelta": {"lr": 1.0, "decay": 0.95, "eps": 1e-6},
    "Adagrad": {"lr": 0.01, "eps": 1e-8},
    "Adam": _ADAM,
    "Adamax": _ADAM | {"alpha": 2e-3},
    "AdamW": _ADAM | {"wd": 1e-4},
    "AMSBound": _BOUNDED,
    "AMSGRAD": _ADAM,
    "Lars": {"lr": 1e-3, "momentum": 0.9, "coefficient": 1e-3, "eps": 1e-6},
    "Momentum": {"lr": 0.01, "momentum": 0.9},
    "Nesterov": {"lr": 0.01, "momentum": 0.9},
    "RMSprop": {"lr": 1e-3, "decay": 0.9, "eps": 1e-8},
    "Sgd": {"lr": 0.01},
    "SgdW": {"lr": 1e-3, "momentum": 0.9, "wd": 1e-4},
}
_LABELS = {
    "lr": "LearningRate", "eps": "Epsilon", "wd": "Weight Decay", "amsgrad": "AMSGrad",
    "weight_decouple": "WD Decouple", "fixed_decay": "Fixed Decay", "final_lr": "FinalLR",
}  # fmt: skip
_SCHEDULES = ("Exponential", "Step", "Polynomial", "Cosine")
_EPOCHS, _STEPS = "0", "1"
# Such a project can be drawn and run. Only training reads the schedule, and refuses this one.
_UNCOUNTED = "counted in epochs of unknown length; give the main dataset's NumData in the project"


class Calendar:
    """Turns the epochs of one optimizer's settings into steps. `steps` is 0 if it is not known."""

    def __init__(self, section: Section, epochs: int, steps: int) -> None:
        self._section, self._steps, self.run = section, steps, epochs * steps

    def is_in_epochs(self, unit: str) -> bool:
        default = _STEPS if unit == "LearningRateUpdateIntervalUnit" else _EPOCHS
        return self._section.choice(unit, (_EPOCHS, _STEPS), default) == _EPOCHS

    def steps(self, count: int, unit: str) -> int:
        return count * self._steps if self.is_in_epochs(unit) else count

    def lacks(self, unit: str) -> bool:
        return not self._steps and self.is_in_epochs(unit)

    def span(self) -> tuple[int, int]:
        """The first and the last step in which the optimizer works, from 1. 0 leaves one open."""
        first, last = (self._section.whole(key, -1, least=-1) for key in ("RangeFrom", "RangeTo"))
        start = self.steps(first - 1, "RangeUnit") + 1 if first > 0 else 0
        return start, self.steps(max(0, last), "RangeUnit")


def read_solver(section: Section, calendar: Calendar) -> SolverSpec:
    with section.at("LearningRateControl"):
        require(
            "SolverName" in section.entries or "LearningRateControl" not in section.entries,
            "this is an early form of a solver; name it with SolverName, or save the project again",
        )
    kind = section.choice("SolverName", _DEFAULTS, "Adam")
    solver = SolverSpec(kind, _arguments(section, kind), section.number("WeightDecay", 0))
    is_uncounted = _schedule(solver, section, calendar)
    solver.warmup = section.choice("LearningRateWarmupScheduler", ("None", "Linear"), "None")
    if solver.warmup == "Linear":
        length, unit = section.whole("LearningRateWarmupLength", 0), "LearningRateWarmupLengthUnit"
        solver.warmup_steps = calendar.steps(length, unit)
        is_uncounted |= length > 0 and calendar.lacks(unit)
    has_span = section.whole("RangeFrom", -1, -1) > 1 or section.whole("RangeTo", -1, -1) > 0
    if is_uncounted or (has_span and calendar.lacks("RangeUnit")):
        solver.schedule, solver.schedule_arguments = f"{solver.schedule}, {_UNCOUNTED}", {}
    return as_stored_solver(solver)


def _arguments(section: Section, kind: str) -> dict[str, object]:
    given = dict(_DEFAULTS[kind])
    names = {_LABELS.get(name, name.title()): name for name in given}
    for key in section.counted("SolverParameterNum", "SolverParameterName_#", section.entries):
        with section.at(key):
            name = names[as_choice(section.text(key), names)]
        given[name] = section.number(key.replace("Name", ""))
    zeros = as_stored(kind, {}, is_solver=True)
    return {name: type(zeros[name])(value) for name, value in given.items()}


def _schedule(solver: SolverSpec, section: Section, calendar: Calendar) -> bool:
    """Whether it needs the length of an epoch, and lacks it."""
    solver.schedule = section.choice("LearningRateScheduler", _SCHEDULES, "Exponential")
    given, unit = solver.schedule_arguments, "LearningRateUpdateIntervalUnit"
    if solver.schedule in ("Cosine", "Polynomial"):
        given["max_iter"] = calendar.run  # training refuses 0 by itself
        if solver.schedule == "Polynomial":
            given["power"] = section.number("LearningRatePower", 1)
        return False
    given["gamma"] = gamma = section.number("LearningRateMultiplier", 1)
    if solver.schedule == "Exponential":
        interval = calendar.steps(section.whole("LearningRateUpdateInterval", 1), unit)
        given["iter_interval"], solver.decay, solver.decay_interval = interval, gamma, interval
    else:
        with section.at("LearningRateSteps"):
            texts = filter(str.strip, section.text("LearningRateSteps", "").split(","))
            marks = [as_whole(as_number(text), least=0) for text in texts]
        given["iter_steps"] = tuple(calendar.steps(mark, unit) for mark in marks)
    return gamma != 1 and calendar.lacks(unit)
