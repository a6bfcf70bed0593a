"""Dense layers and convolutions whose weights are signs, scaled signs or powers of two."""

from collections.abc import Sequence
from typing import NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, finite, require_mode
from nnrt.functions.defaults import SPATIAL_ONES, SPATIAL_ZEROS
from nnrt.functions.layers import Geometry, affine, convolve
from nnrt.functions.quantization import free_bits, nearest_exponent
from nnrt.functions.registry import State, Stateful, function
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
from nnrt.graph.reductions import mean, reduce, total
from nnrt.graph.views import reshape

# The weight that the layer computes with, and what the function overwrites.
_Weight = tuple[Value, dict[Value, Value]]
_SELECTIONS = ("largest_abs", "random")


class _FixingPlan(NamedTuple):
    """When the INQ layers fix weights to powers of two, and which ones."""

    bits: int
    iterations: Shape
    selection: str
    seed: int


@function("BinaryConnectAffine", state=slice(2, 3))
def binary_connect_affine(
    x: Value,
    weight: Value,
    binary_weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Stateful:
    """A dense layer on the signs of `weight`, which it stores in `binary_weight`."""
    derived, writes = _signs(weight, binary_weight, quantize_zero_to)
    return Stateful([affine(x, derived, bias, base_axis=base_axis)], writes)


@function("BinaryConnectConvolution", state=slice(2, 3))
def binary_connect_convolution(
    x: Value,
    weight: Value,
    binary_weight: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Stateful:
    """A convolution on the signs of `weight`, which it stores in `binary_weight`."""
    derived, writes = _signs(weight, binary_weight, quantize_zero_to)
    y = convolve(x, derived, bias, Geometry(base_axis, pad, stride, dilation, group))
    return Stateful([y], writes)


@function("BinaryWeightAffine", state=slice(2, 4))
def binary_weight_affine(
    x: Value,
    weight: Value,
    binary_weight: Value,
    alpha: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
) -> Stateful:
    """A dense layer on the signs of `weight` times each output's mean magnitude, `alpha`."""
    input_axes = range(weight.ndim)[:1]
    derived, writes = _scaled_signs(weight, binary_weight, alpha, quantize_zero_to, input_axes)
    return Stateful([affine(x, derived, bias, base_axis=base_axis)], writes)


@function("BinaryWeightConvolution", state=slice(2, 4))
def binary_weight_convolution(
    x: Value,
    weight: Value,
    binary_weight: Value,
    alpha: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    quantize_zero_to: float = 1.0,
) -> Stateful:
    """A convolution on the signs of `weight` times each output's mean magnitude, `alpha`."""
    input_axes = range(1, weight.ndim)
    derived, writes = _scaled_signs(weight, binary_weight, alpha, quantize_zero_to, input_axes)
    y = convolve(x, derived, bias, Geometry(base_axis, pad, stride, dilation, group))
    return Stateful([y], writes)


@function("INQAffine", state=slice(2, 3), at_inference=lambda _: {"inq_iterations": ()})
def inq_affine(
    x: Value,
    weight: Value,
    indicator_fixedweights: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Shape = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
    random: RandomStream,
    state: State,
) -> Stateful:
    """A dense layer that fixes more weights to powers of two at each of `inq_iterations`."""
    plan = _FixingPlan(num_bits, inq_iterations, selection_algorithm, seed)
    derived, writes = _partly_fixed(weight, indicator_fixedweights, plan, random, state)
    return Stateful([affine(x, derived, bias, base_axis=base_axis)], writes)


@function("INQConvolution", state=slice(2, 3), at_inference=lambda _: {"inq_iterations": ()})
def inq_convolution(
    x: Value,
    weight: Value,
    indicator_fixedweights: Value,
    bias: Value | None = None,
    *,
    base_axis: int = 1,
    pad: Shape = SPATIAL_ZEROS,
    stride: Shape = SPATIAL_ONES,
    dilation: Shape = SPATIAL_ONES,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Shape = (),
    selection_algorithm: str = "largest_abs",
    seed: int = -1,
    random: RandomStream,
    state: State,
) -> Stateful:
    """A convolution that fixes more weights to powers of two at each of `inq_iterations`."""
    plan = _FixingPlan(num_bits, inq_iterations, selection_algorithm, seed)
    derived, writes = _partly_fixed(weight, indicator_fixedweights, plan, random, state)
    y = convolve(x, derived, bias, Geometry(base_axis, pad, stride, dilation, group))
    return Stateful([y], writes)


def _signs(weight: Value, stored: Value, at_zero: float) -> _Weight:
    finite(at_zero, "quantize_zero_to")
    signs = where(weight > 0, 1, where(weight < 0, -1, constant(at_zero, weight.dtype)))
    expect_shape(stored, weight.shape, "binary_weight")
    return straight_through(signs, weight), {stored: signs}


def _scaled_signs(
    weight: Value, stored: Value, alpha: Value, at_zero: float, input_axes: Sequence[int]
) -> _Weight:
    signs, writes = _signs(weight, stored, at_zero)
    scale = stop_gradient(mean(absolute(weight), input_axes))
    require(
        alpha.size == scale.size,
        f"expected an alpha for each of the {scale.size} outputs, found shape {alpha.shape}",
    )
    return straight_through(signs * scale, weight), writes | {alpha: reshape(scale, alpha.shape)}


def _partly_fixed(
    weight: Value, indicator: Value, plan: _FixingPlan, random: RandomStream, state: State
) -> _Weight:
    """The weight of this pass, and what the pass overwrites."""
    bits, iterations, selection, seed = plan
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
