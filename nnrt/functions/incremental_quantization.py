"""Incremental network quantization: weights become powers of two, a share at a time."""

from nnrt.base.arrays import Shape
from nnrt.functions.checks import expect_shape, require_mode
from nnrt.functions.quantization import free_bits, nearest_exponent
from nnrt.functions.registry import State
from nnrt.graph.autodiff import stop_gradient, straight_through
from nnrt.graph.core import INT32, Value, constant
from nnrt.graph.elementwise import (
    absolute,
    cast,
    clip,
    equal,
    logical_and,
    logical_not,
    power,
    where,
)
from nnrt.graph.gathering import add_rows, argsort
from nnrt.graph.indices import Arange
from nnrt.graph.random import RandomStream
from nnrt.graph.reductions import reduce, total
from nnrt.graph.views import reshape

_SELECTIONS = ("largest_abs", "random")


def incremental_weight(
    weight: Value,
    indicator: Value,
    bits: int,
    iterations: Shape,
    selection: str,
    seed: int,
    random: RandomStream,
    state: State,
) -> tuple[Value, dict[Value, Value]]:
    """The weight of this pass, and what the pass overwrites."""
    require_mode(selection, _SELECTIONS, "selection_algorithm")
    exponents = 2.0 ** (free_bits(bits, 1, "num_bits") - 1)
    free = equal(expect_shape(indicator, weight.shape, "indicator_fixedweights"), 0)
    last_weight, last_fixed = state("weight", weight.shape), state("fixed", weight.shape)
    restored = where(last_fixed > 0, last_weight, weight)  # undoes the solver's step

    writes = {}
    if iterations:
        passes = state("passes", ())
        writes[passes] = passes + 1
        if len(iterations) > 1:
            if selection == "random":
                chosen = random.uniform(weight.shape, weight.dtype, seed) < 0.5
            else:
                chosen = _larger_half(restored, free)
            matches = cast(equal(constant(iterations[:-1], passes.dtype), passes), INT32)
            due = reshape(total(matches, [0]), ()) > 0
            free = logical_and(free, logical_not(logical_and(due, chosen)))
        free = logical_and(free, logical_not(equal(passes, iterations[-1])))

    new = straight_through(where(free, restored, _powers_of_two(restored, exponents)), weight)
    fixed = cast(logical_not(free), weight.dtype)
    writes |= {weight: new, indicator: fixed, last_weight: stop_gradient(new), last_fixed: fixed}
    return new, writes


def _larger_half(weight: Value, free: Value) -> Value:
    """Marks the larger half of the free weights, rounded down."""
    size = weight.size
    order = argsort(reshape(where(free, -absolute(weight), 1), (size,)), 0)
    ranks = add_rows(Arange(size, INT32)(), order, size)
    count = total(reshape(cast(free, INT32), (size,)), [0])
    return reshape(ranks + 1 < count - ranks, weight.shape)


def _powers_of_two(weight: Value, exponents: float) -> Value:
    """Round to zero or to one of `exponents` powers, the highest of which suits the largest."""
    magnitude = absolute(weight)
    highest = _exponent(reduce("max", magnitude, range(weight.ndim)))
    lowest = highest + (1 - exponents)
    rounded = power(2, clip(_exponent(magnitude), lowest, highest))
    rounded = where(magnitude < power(2, lowest - 1), 0, rounded)
    return where(weight < 0, -rounded, rounded)


def _exponent(magnitude: Value) -> Value:
    """`floor(log2(magnitude * 4 / 3))`, with no rounding error where it steps."""
    nearest = nearest_exponent(magnitude)
    return where(magnitude < 0.75 * power(2, nearest), nearest - 1, nearest)
