"""The solvers. Each writes one parameter's update as graph, which is compiled into the step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.core import Value, placeholder
from nnrt.graph.elementwise import absolute, maximum, minimum, sqrt, where
from nnrt.graph.reductions import sum_to

# (weight, gradient, *slots) -> (new weight, *new slots)
Update = Callable[..., Sequence[Value]]
Definition = TypeVar("Definition", bound=Callable[..., Update])


class Now(NamedTuple):
    """Where training stands at one update."""

    rate: float  # as scheduled
    factor: float  # the scheduled rate over the solver's own
    t: float  # the number of the update, from 1


class Coefficients:
    """Scalars that change from update to update. They are worked out in float64 and fed."""

    def __init__(self, base_rate: float) -> None:
        self._base_rate = base_rate
        self.feeds: list[Value] = []
        self._formulas: list[Callable[[Now], float]] = []

    def of(self, formula: Callable[[Now], float]) -> Value:
        self._formulas.append(formula)
        self.feeds.append(placeholder(()))
        return self.feeds[-1]

    def rate(self) -> Value:
        return self.of(lambda now: now.rate)

    def at(self, rate: float, factor: float, t: int) -> list[Array]:
        """A `rate` other than the first acts as a schedule does, as in nnabla."""
        change = rate / self._base_rate if self._base_rate else 1
        now = Now(rate * factor, factor * change, np.float64(t))
        with np.errstate(all="ignore"):
            return [np.array(formula(now), np.float32) for formula in self._formulas]


class Rule(NamedTuple):
    type: str
    definition: Callable[..., Update]
    rate_argument: str
    slots: tuple[str, ...]  # as nnabla names them in a saved state


RULES: dict[str, Rule] = {}
_MOMENTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_BOUNDS = {"final_lr": 0.1, "gamma": 1e-3}
# nnabla's. The first setting of each is its learning rate.
DEFAULTS: dict[str, dict[str, float]] = {
    "Sgd": {"lr": 1e-3},
    "SgdW": {"lr": 1e-3, "momentum": 0.9, "wd": 1e-4},
    "Momentum": {"lr": 1e-3, "momentum": 0.9},
    "Nesterov": {"lr": 1e-3, "momentum": 0.9},
    "Lars": {"lr": 1e-3, "momentum": 0.9, "coefficient": 1e-3, "eps": 1e-6},
    "Adagrad": {"lr": 1e-2, "eps": 1e-8},
    "Adadelta": {"lr": 1.0, "decay": 0.95, "eps": 1e-6},
    "RMSprop": {"lr": 1e-3, "decay": 0.9, "eps": 1e-8},
    "RMSpropGraves": {"lr": 1e-4, "decay": 0.95, "momentum": 0.9, "eps": 1e-4},
    "Adam": {"alpha": 1e-3, **_MOMENTS},
    "AdamW": {"alpha": 1e-3, **_MOMENTS, "wd": 1e-4},
    "Adamax": {"alpha": 2e-3, **_MOMENTS},
    "AMSGRAD": {"alpha": 1e-3, **_MOMENTS},
    "AdaBound": {"alpha": 1e-3, **_MOMENTS, **_BOUNDS},
    "AMSBound": {"alpha": 1e-3, **_MOMENTS, **_BOUNDS},
    "AdaBelief": {"alpha": 1e-3, **_MOMENTS},
    "Lamb": {"eta": 1e-3, **_MOMENTS, "eps": 1e-6, "gamma_l": 1e-6, "gamma_u": 10.0},
    "Lion": {"lr": 1e-4, "beta1": 0.9, "beta2": 0.99},
}


def solver(
    *names: str, rate: str = "lr", slots: tuple[str, ...] = ()
) -> Callable[[Definition], Definition]:
    """Register a solver. Its keyword arguments are the file's, less the one called `rate`.

    One that takes `weight_decay` applies it itself. The others get it added to their gradient.
    """

    def register(definition: Definition) -> Definition:
        RULES.update(dict.fromkeys(names, Rule(names[0], definition, rate, slots)))
        return definition

    return register


def _averaged(average: Value, latest: Value, decay: float) -> Value:
    return decay * average + (1 - decay) * latest


def _norm(x: Value) -> Value:
    return sqrt(sum_to(x * x, ()))


def _decayed(c: Coefficients, update: Update, weight_decay: float, wd: float) -> Update:
    """Decoupled weight decay: it follows the schedule, but not the solver's own rate."""
    strength = weight_decay if weight_decay > 0 else wd
    share = c.of(lambda now: now.factor * strength)

    def decayed(w: Value, *rest: Value) -> list[Value]:
        moved, *slots = update(w, *rest)
        return [moved - share * w, *slots]

    return decayed


@solver("Sgd", "SGD")
def sgd(c: Coefficients) -> Update:
    rate = c.rate()
    return lambda w, g: [w - rate * g]


@solver("Momentum", slots=("m",))
def heavy_ball(c: Coefficients, *, momentum: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, m: Value) -> list[Value]:
        m = momentum * m + rate * g
        return [w - m, m]

    return update


@solver("SgdW", slots=("m",))
def sgdw(c: Coefficients, *, momentum: float, wd: float, weight_decay: float) -> Update:
    return _decayed(c, heavy_ball(c, momentum=momentum), weight_decay, wd)


@solver("Nesterov", slots=("m",))
def nesterov(c: Coefficients, *, momentum: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, m: Value) -> list[Value]:
        ahead = momentum * m - rate * g
        return [w - momentum * m + (1 + momentum) * ahead, ahead]

    return update


@solver("Lars", slots=("v",))
def lars(
    c: Coefficients, *, momentum: float, coefficient: float, eps: float, weight_decay: float
) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, v: Value) -> list[Value]:
        size = _norm(w)
        pull = _norm(g) + weight_decay * size
        pull = where(pull < eps, pull + eps, pull)
        local_rate = where(size < eps, rate, rate * coefficient * size / pull)
        v = momentum * v + local_rate * (g + weight_decay * w)
        return [w - v, v]

    return update


@solver("Adagrad", slots=("v",))
def adagrad(c: Coefficients, *, eps: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, v: Value) -> list[Value]:
        v = v + g * g
        return [w - rate * g / (sqrt(v) + eps), v]

    return update


@solver("Adadelta", slots=("e_sqr_grad", "e_sqr_delta"))
def adadelta(c: Coefficients, *, decay: float, eps: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, v: Value, d: Value) -> list[Value]:
        v = _averaged(v, g * g, decay)
        delta = g * sqrt((d + eps) / (v + eps))
        return [w - rate * delta, v, _averaged(d, delta * delta, decay)]

    return update


@solver("RMSprop", slots=("v",))
def rmsprop(c: Coefficients, *, decay: float, eps: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, v: Value) -> list[Value]:
        v = _averaged(v, g * g, decay)
        return [w - rate * g / (sqrt(v) + eps), v]

    return update


@solver("RMSpropGraves", slots=("n", "g", "d"))
def rmsprop_graves(c: Coefficients, *, decay: float, momentum: float, eps: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, n: Value, m: Value, d: Value) -> list[Value]:
        n, m = _averaged(n, g * g, decay), _averaged(m, g, decay)
        # Rounding can take the variance of a steady gradient below zero.
        d = momentum * d - rate * g / sqrt(maximum(0, n - m * m) + eps)
        return [w + d, n, m, d]

    return update


def _adaptive(
    c: Coefficients,
    betas: tuple[float, float],
    eps: float,
    bias_correction: bool = True,
    bounded: Callable[[Value], Value] | None = None,
) -> Update:
    """Adam and its kin. A third slot, if there is one, keeps the highest second moment."""
    beta1, beta2 = betas
    if bias_correction:
        step = c.of(lambda now: now.rate * np.sqrt(1 - beta2**now.t) / (1 - beta1**now.t))
    else:
        step = c.rate()

    def update(w: Value, g: Value, m: Value, v: Value, *highest: Value) -> list[Value]:
        m, v = _averaged(m, g, beta1), _averaged(v, g * g, beta2)
        seconds = [v, *(maximum(h, v) for h in highest)]
        rates = step / (sqrt(seconds[-1]) + eps)
        return [w - m * (bounded(rates) if bounded else rates), m, *seconds]

    return update


def _narrowing(c: Coefficients, final_lr: float, gamma: float) -> Callable[[Value], Value]:
    """Bounds on each weight's rate, which close in on `final_lr`."""
    low = c.of(lambda now: final_lr * now.factor * (1 - 1 / (gamma * now.t + 1)))
    high = c.of(lambda now: final_lr * now.factor * (1 + 1 / (gamma * now.t)))
    return lambda rates: minimum(high, maximum(low, rates))


@solver("Adam", rate="alpha", slots=("mean", "var"))
def adam(c: Coefficients, *, beta1: float, beta2: float, eps: float) -> Update:
    return _adaptive(c, (beta1, beta2), eps)


@solver("AdamW", rate="alpha", slots=("mean", "var"))
def adamw(
    c: Coefficients, *, beta1: float, beta2: float, eps: float, wd: float, weight_decay: float
) -> Update:
    return _decayed(c, _adaptive(c, (beta1, beta2), eps), weight_decay, wd)


@solver("AMSGRAD", rate="alpha", slots=("m", "v", "v_hat"))
def amsgrad(
    c: Coefficients, *, beta1: float, beta2: float, eps: float, bias_correction: bool
) -> Update:
    return _adaptive(c, (beta1, beta2), eps, bias_correction)


@solver("AdaBound", rate="alpha", slots=("mean", "var"))
def adabound(
    c: Coefficients, *, beta1: float, beta2: float, eps: float, final_lr: float, gamma: float
) -> Update:
    return _adaptive(c, (beta1, beta2), eps, bounded=_narrowing(c, final_lr, gamma))


@solver("AMSBound", rate="alpha", slots=("m", "v", "v_hat"))
def amsbound(
    c: Coefficients,
    *,
    beta1: float,
    beta2: float,
    eps: float,
    final_lr: float,
    gamma: float,
    bias_correction: bool,
) -> Update:
    return _adaptive(c, (beta1, beta2), eps, bias_correction, _narrowing(c, final_lr, gamma))


@solver("Adamax", rate="alpha", slots=("m", "u"))
def adamax(c: Coefficients, *, beta1: float, beta2: float, eps: float) -> Update:
    step = c.of(lambda now: now.rate / (1 - beta1**now.t))

    def update(w: Value, g: Value, m: Value, u: Value) -> list[Value]:
        m, u = _averaged(m, g, beta1), maximum(beta2 * u, absolute(g))
        return [w - step * m / (u + eps), m, u]

    return update


def _rectifier(beta2: float, t: float) -> float:
    """RAdam's factor on the step, or 0 while too few updates have been seen to trust a variance."""
    limit = 2 / (1 - beta2) - 1
    p = limit - 2 * t * beta2**t / (1 - beta2**t)
    if p <= 4:
        return 0
    return float(np.sqrt((p - 4) * (p - 2) * limit / ((limit - 4) * (limit - 2) * p)))


@solver("AdaBelief", rate="alpha", slots=("mean", "var", "s_max"))  # the last only with amsgrad
def adabelief(
    c: Coefficients,
    *,
    beta1: float,
    beta2: float,
    eps: float,
    wd: float,
    amsgrad: bool,
    weight_decouple: bool,
    fixed_decay: bool,
    rectify: bool,
    weight_decay: float,
) -> Update:
    strength = weight_decay if weight_decay > 0 else wd
    kept = c.of(lambda now: 1 - strength * (1 if fixed_decay else now.rate))
    rate, step = c.rate(), c.of(lambda now: now.rate / (1 - beta1**now.t))
    correction = c.of(lambda now: 1 - beta2**now.t)
    trust = c.of(lambda now: _rectifier(beta2, now.t) if rectify else 1)

    def update(w: Value, g: Value, m: Value, v: Value, *highest: Value) -> list[Value]:
        w, g = (w * kept, g) if weight_decouple else (w, g + weight_decay * w)
        m = _averaged(m, g, beta1)
        v = _averaged(v, (g - m) * (g - m), beta2)
        seconds = [v, maximum(highest[0], v) + eps] if amsgrad else [v + eps]
        change = trust * step * m / (sqrt(seconds[-1] / correction) + eps)
        return [w - where(trust > 0, change, rate * m), m, *seconds]

    return update


@solver("Lamb", rate="eta", slots=("mean", "var"))
def lamb(
    c: Coefficients,
    *,
    beta1: float,
    beta2: float,
    gamma_l: float,
    gamma_u: float,
    eps: float,
    bias_correction: bool,
    weight_decay: float,
) -> Update:
    rate = c.rate()
    first = c.of(lambda now: 1 - beta1**now.t if bias_correction else 1)
    second = c.of(lambda now: 1 - beta2**now.t if bias_correction else 1)

    def update(w: Value, g: Value, m: Value, v: Value) -> list[Value]:
        m, v = _averaged(m, g, beta1), _averaged(v, g * g, beta2)
        direction = m / first / (sqrt(v / second) + eps) + weight_decay * w
        length = _norm(direction)
        trust = where(length > eps, minimum(gamma_u, maximum(gamma_l, _norm(w))) / length, 1)
        return [w - rate * trust * direction, m, v]

    return update


@solver("Lion", slots=("m",))
def lion(c: Coefficients, *, beta1: float, beta2: float, weight_decay: float) -> Update:
    rate = c.rate()

    def update(w: Value, g: Value, m: Value) -> list[Value]:
        blend = _averaged(m, g, beta1)
        sign = where(blend > 0, 1, where(blend < 0, -1, blend))  # zero and NaN stay as they are
        return [w - rate * (sign + weight_decay * w), _averaged(m, g, beta2)]

    return update
