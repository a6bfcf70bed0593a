"""The draws of `nnrt.graph.distributions`, with a thread for each element's sequence."""

import math

from nnrt.backends.cuda.along_axis import running_totals
from nnrt.backends.cuda.ordering import argsort
from nnrt.backends.cuda.templates import KernelCall, Lines, per_thread, scratch
from nnrt.compiler.memory import View
from nnrt.graph.core import INT32
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.distributions import FEW_TRIES, Choose, Draw
from nnrt.graph.gathering import ArgSort

_UNIFORM = """
typedef unsigned long long Bits;
auto mix = [](Bits bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
};
const Bits step = 0x9E3779B97F4A7C15ull;
Bits state = mix(((Bits)first(0) << 32 | second(0)) + i * step);
auto uniform = [&]() { return ((mix(state += step) >> 12) + 0.5) / (1ull << 52); };
"""
# Each call of `uniform` has its own statement, because C leaves the order of operands open.
_LOG_GAMMA = """
auto log_gamma = [&](double shape) {
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  double x, v, bar;
  do {
    x = sqrt(-2 * log(uniform()));
    x *= cos(tau * uniform());
    bar = uniform();
    const double root = 1 + x / sqrt(9 * d);
    v = root * root * root;
  } while (v <= 0 || log(bar) >= x * x / 2 + d * (1 - v + log(v)));
  return log(d * v) + (shape < 1 ? log(uniform()) / shape : 0);
};
auto beta = [&](double alpha, double other) {
  const double own = log_gamma(alpha);
  return 1 / (1 + exp(log_gamma(other) - own));
};
"""
_DRAWS = {
    "gamma": "y(at) = exp(log_gamma(a)) * b;",
    "beta": "y(at) = beta(a, b);",
    "binomial": """
Index left = a, won = 0;
double p = b;
while (left > few_tries) {
  const Index half = left / 2;
  const double median = beta(half + 1, left - half);
  if (median < p) won += half + 1, left -= half + 1, p = (p - median) / (1 - median);
  else left = half, p /= median;
}
while (left--) won += uniform() < p;
y(at) = won;
""",
}
_CLOCKS = "times(row, at) = weights(row, at) > 0 ? -log(uniform()) / weights(row, at) : infinity;"
_SEARCH = """
const double point = uniform();
Index low = 0, high = length - 1;
while (low < high) {
  const Index middle = (low + high) / 2;
  if (bounds(row, middle) / bounds(row, length - 1) <= point) low = middle + 1; else high = middle;
}
chosen(row, at) = low;
"""


def draw(op: Draw, first: View, second: View, y: View) -> list[KernelCall]:
    tensors = {**_words(first, second), "y": Lines(y, ())}
    body = _UNIFORM + _LOG_GAMMA + _DRAWS[op.distribution]
    a, b = op.parameters
    numbers = {"a": a, "b": b, "tau": math.tau, "few_tries": FEW_TRIES}
    return [per_thread({"at": math.prod(op.shape)}, tensors, body, **numbers)]


def choose(op: Choose, weights: View, first: View, second: View, chosen: View) -> list[KernelCall]:
    """Bad weights, which are refused afterwards, still give indices that are in range."""
    (rows, length), words = weights.shape, _words(first, second)
    each_choice = {"row": rows, "at": op.count}
    if op.replace:
        bounds = scratch(weights.shape)
        tensors: dict[str, View | Lines] = {**words, "bounds": bounds, "chosen": chosen}
        return [
            *running_totals(Cumulative("sum", 1, False), weights, bounds),
            per_thread(each_choice, tensors, _UNIFORM + _SEARCH, length=length),
        ]
    times, order = scratch(weights.shape), scratch(weights.shape, INT32)
    tensors = {**words, "weights": weights, "times": times}
    copy = "chosen(row, at) = order(row, at);"
    return [
        per_thread({"row": rows, "at": length}, tensors, _UNIFORM + _CLOCKS, infinity=math.inf),
        *argsort(ArgSort(1), times, order),
        per_thread(each_choice, {"order": order, "chosen": chosen}, copy),
    ]


def _words(first: View, second: View) -> dict[str, Lines]:
    return {"first": Lines(first, ()), "second": Lines(second, ())}
