"""`Solver`: the updates of parameters, which are compiled along with the passes before them."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.files import PathLike
from nnrt.format.schema import as_stored
from nnrt.graph.core import Value, placeholder
from nnrt.graph.elementwise import absolute, cast, equal, is_nan, maximum, sqrt
from nnrt.graph.reductions import sum_to
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.context import get_current_context, own_name
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.scheduler import backlog, flush
from nnrt.nnabla.engine.templates import Template, distinct, simple
from nnrt.nnabla.engine.terms import Step
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph import modes, passes
from nnrt.nnabla.graph.modes import Hook
from nnrt.nnabla.graph.nodes import Storage
from nnrt.training.solver_rules import DEFAULTS, RULES, Coefficients, Update


@dataclass
class SolverState:
    """What a solver remembers of one parameter, and how often it has updated it."""

    pstate: dict[str, Variable] = field(default_factory=dict)
    t: int = 0


class Solver:
    """Make one with a function of `solvers`."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name, self._rule, self._context = name, RULES[name], own_name(get_current_context())
        self.info = {n: x if isinstance(x, bool) else _rounded(x) for n, x in settings.items()}
        self._rate = self.info[self._rule.rate_argument]
        self._parameters = OrderedDict[str, Variable]()
        self._states = OrderedDict[str, SolverState]()
        self._slots = self._rule.slots[: None if self.info.get("amsgrad", True) else -1]
        self._takes = inspect.signature(self._rule.definition).parameters.__contains__
        self._decay: float | None = None  # for the next update, if that applies it
        self._templates: dict[Shape, Template] = {}
        self._formula = functools.lru_cache(4)(self._with_decay)

    def set_parameters(
        self, param_dict: Mapping[str, Variable], reset: bool = True, retain_state: bool = False
    ) -> None:
        """Without `reset`, these join the others. `retain_state` keeps what known names have."""
        if reset:
            self.remove_parameters(
                [n for n in self._parameters if not retain_state or n not in param_dict]
            )
        for name, x in param_dict.items():
            if not (retain_state and name in self._states):
                self._states[name] = SolverState({slot: Variable(x.shape) for slot in self._slots})
            self._parameters[name] = x
            for each in (x, *self._states[name].pstate.values()):
                each._storage.make_state()

    setup = set_parameters

    def get_parameters(self) -> OrderedDict[str, Variable]:
        return self._parameters.copy()

    def remove_parameters(self, keys: Iterable[str]) -> None:
        for name in list(keys):
            self._parameters.pop(name, None)
            self._states.pop(name, None)

    def clear_parameters(self) -> None:
        self.remove_parameters(self._parameters)

    def get_states(self) -> OrderedDict[str, SolverState]:
        """Their variables are the solver's own."""
        return OrderedDict((n, SolverState(dict(x.pstate), x.t)) for n, x in self._states.items())

    def set_states(self, states: Mapping[str, SolverState]) -> None:
        """Copy these. Each must be for a parameter that the solver has, and fit it."""
        for name, state in states.items():
            shapes = {slot: x.shape for slot, x in state.pstate.items()}
            if name not in self._parameters:
                raise UsageError(f"the solver has no parameter {name!r}; call set_parameters first")
            expected = dict.fromkeys(self._slots, self._parameters[name].shape)
            if shapes != expected:
                raise UsageError(f"the state of {name!r} must hold {expected}, found {shapes}")
        for name, state in states.items():
            self._states[name].t = int(state.t)
            for slot, x in state.pstate.items():
                self._states[name].pstate[slot].d = x.data.get_data("r")

    def save_states(self, path: PathLike) -> None:
        """As .h5 or .protobuf."""
        from nnrt.format.solver_state import ParameterState, write_state

        states = {
            name: ParameterState(x.t, {n: y.data.get_data("r") for n, y in x.pstate.items()})
            for name, x in self._states.items()
        }
        write_state(path, self.name, states)

    def load_states(self, path: PathLike) -> None:
        from nnrt.format.solver_state import read_state_file

        self.set_states(
            {
                name: SolverState({n: Variable.from_numpy_array(x) for n, x in slots.items()}, t)
                for name, (t, slots) in read_state_file(path).items()
            }
        )

    def learning_rate(self) -> float:
        return float(self._rate)

    def set_learning_rate(self, learning_rate: float) -> None:
        self._rate = _rounded(learning_rate)

    def zero_grad(self) -> None:
        for x in self._parameters.values():
            x._storage.grad.zero()

    def weight_decay_is_fused(self) -> bool:
        """Whether the update itself applies it, and the gradients stay as they are."""
        return bool(self.info.get("weight_decouple", self._takes("weight_decay")))

    def weight_decay(
        self, decay_rate: float, pre_hook: Hook | None = None, post_hook: Hook | None = None
    ) -> None:
        """For the next update."""
        if self.weight_decay_is_fused():
            self._decay = _rounded(decay_rate)
        elif decay_rate:
            self._change_gradients(_decayed, decay_rate, pre_hook, post_hook)

    def clip_grad_by_norm(
        self, clip_norm: float, pre_hook: Hook | None = None, post_hook: Hook | None = None
    ) -> None:
        """Each gradient by its own length."""
        if clip_norm:
            self._change_gradients(_clipped, clip_norm, pre_hook, post_hook)

    def scale_grad(
        self, scale: float, pre_hook: Hook | None = None, post_hook: Hook | None = None
    ) -> None:
        self._change_gradients(_scaled, scale, pre_hook, post_hook)

    def check_inf_grad(self, pre_hook: Hook | None = None, post_hook: Hook | None = None) -> bool:
        return self._finds(_infinities, pre_hook, post_hook)

    def check_nan_grad(self, pre_hook: Hook | None = None, post_hook: Hook | None = None) -> bool:
        return self._finds(_nans, pre_hook, post_hook)

    def check_inf_or_nan_grad(
        self, pre_hook: Hook | None = None, post_hook: Hook | None = None
    ) -> bool:
        return self._finds(_infinities_and_nans, pre_hook, post_hook)

    def update(
        self, update_pre_hook: Hook | None = None, update_post_hook: Hook | None = None
    ) -> None:
        """A parameter whose gradient is untouched since `zero_grad` stays as it is."""
        updated = self._write_updates(update_pre_hook, update_post_hook)
        passes.clear_spent()
        flush()
        self._decay = None
        for state in updated:
            state.t += 1

    def _write_updates(self, before: Hook | None, after: Hook | None) -> list[SolverState]:
        coefficients, _ = self._formula(self._decay)
        scalars = functools.cache(lambda t: [*map(float, coefficients.at(self._rate, 1, t))])
        updated = []
        for name, x in self._with_gradients(before, after):
            updated.append(state := self._states[name])
            targets = [x, *(state.pstate[slot]._storage for slot in self._slots)]
            weight, *slots = (each.term() for each in targets)
            tensors = [weight, x.grad.term(x.shape), *slots]
            step = Step(self._template(x.shape), tensors, scalars(state.t + 1))
            for number, target in enumerate(targets):
                target.data.assign(step.result(number))
        return updated

    def _with_decay(self, decay: float | None) -> tuple[Coefficients, Update]:
        """The decay changes only the coefficients, so one program serves any."""
        settings: dict[str, Any] = self.info.copy()
        coefficients = Coefficients(settings.pop(self._rule.rate_argument))
        if self._takes("wd"):
            settings |= {"weight_decay": 0, "wd": settings["wd"] if decay is None else decay}
        elif self._takes("weight_decay"):
            settings["weight_decay"] = coefficients.of(lambda _: decay or 0)
        return coefficients, self._rule.definition(coefficients, **settings)

    def _template(self, shape: Shape) -> Template:
        if shape not in self._templates:
            coefficients, update = self._formula(None)
            tensors = [placeholder(shape) for _ in range(2 + len(self._slots))]
            outputs = distinct(update(*tensors))
            self._templates[shape] = Template(tensors, outputs, coefficients.feeds)
        return self._templates[shape]

    def _with_gradients(
        self, before: Hook | None, after: Hook | None
    ) -> Iterator[tuple[str, Storage]]:
        first, last = modes.before_updates.along_with(before), modes.after_updates.along_with(after)
        backlog.begin(self._context)
        for name, x in self._parameters.items():
            if not x._storage.grad.is_zeroing:
                for hook in first:
                    hook()
                yield name, x._storage
                for hook in last:
                    hook()

    def _change_gradients(
        self, formula: Callable[..., Value], number: float, before: Hook | None, after: Hook | None
    ) -> None:
        for _, x in self._with_gradients(before, after):
            template = _template(formula, x.shape)
            step = Step(template, [x.grad.term(x.shape), x.term()], [float(number)])
            x.grad.assign(step.result(0))
        backlog.end()

    def _finds(self, count: Callable[..., Value], before: Hook | None, after: Hook | None) -> bool:
        total = Buffer(())
        for _, x in self._with_gradients(before, after):
            total.add(
                Step(_template(count, x.shape), [x.grad.term(x.shape), x.term()], [0]).result(0)
            )
        return bool(total.read())


def _rounded(number: float) -> float:
    return float(np.float32(number))


@functools.lru_cache(4096)
def _template(formula: Callable[..., Value], shape: Shape) -> Template:
    """`formula` takes a gradient, its weight and a number."""
    return simple(formula, shape, shape, scalars=1)


def _decayed(g: Value, w: Value, rate: Value) -> Value:
    return g + rate * w


def _clipped(g: Value, w: Value, limit: Value) -> Value:
    return limit * g / maximum(sqrt(sum_to(g * g, ())), limit)


def _scaled(g: Value, w: Value, factor: Value) -> Value:
    return g * factor


def _infinities(g: Value, *_: Value) -> Value:
    return sum_to(cast(equal(absolute(g), np.inf), g.dtype), ())


def _nans(g: Value, *_: Value) -> Value:
    return sum_to(cast(is_nan(g), g.dtype), ())


def _infinities_and_nans(g: Value, *_: Value) -> Value:
    return _infinities(g) + _nans(g)


def _maker(name: str) -> Callable[..., Solver]:
    stated = DEFAULTS[name] | _OTHER_DEFAULTS.get(name, {})
    signature = inspect.Signature(
        [
            inspect.Parameter(
                argument,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=stated.get(argument, zero),
            )
            for argument, zero in as_stored(name, {}, is_solver=True).items()
        ]
    )

    def make(*ordered: Any, **named: Any) -> Solver:
        (bound := signature.bind(*ordered, **named)).apply_defaults()
        return Solver(name, bound.arguments)

    make.__name__ = make.__qualname__ = name
    make.__dict__["__signature__"] = signature
    return make


_OTHER_DEFAULTS = {"Lamb": {"gamma_l": 0.0}}
MAKERS = {name: _maker(name) for name in DEFAULTS}
globals().update(MAKERS)


__getattr__ = missing_names(__name__)
