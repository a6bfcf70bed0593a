"""Dense layers and convolutions whose weights are signs, scaled signs or powers of two."""

from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, finite
from nnrt.functions.defaults import SPATIAL_ONES, SPATIAL_ZEROS
from nnrt.functions.incremental_quantization import incremental_weight
from nnrt.functions.layers import affine, convolution
from nnrt.functions.registry import State, Stateful, function
from nnrt.graph.autodiff import stop_gradient, straight_through
from nnrt.graph.core import Value, constant
from nnrt.graph.elementwise import absolute, where
from nnrt.graph.random import RandomStream
from nnrt.graph.reductions import mean
from nnrt.graph.views import reshape

# The weight that the layer computes with, and what the function overwrites.
_Weight = tuple[Value, dict[Value, Value]]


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
    y = convolution(
        x,
        derived,
        bias,
        base_axis=base_axis,
        pad=pad,
        stride=stride,
        dilation=dilation,
        group=group,
    )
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
    derived, writes = _scaled_signs(
        weight, binary_weight, alpha, quantize_zero_to, range(weight.ndim)[:1]
    )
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
    derived, writes = _scaled_signs(
        weight, binary_weight, alpha, quantize_zero_to, range(1, weight.ndim)
    )
    y = convolution(
        x,
        derived,
        bias,
        base_axis=base_axis,
        pad=pad,
        stride=stride,
        dilation=dilation,
        group=group,
    )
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
    derived, writes = incremental_weight(
        weight,
        indicator_fixedweights,
        num_bits,
        inq_iterations,
        selection_algorithm,
        seed,
        random,
        state,
    )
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
    derived, writes = incremental_weight(
        weight,
        indicator_fixedweights,
        num_bits,
        inq_iterations,
        selection_algorithm,
        seed,
        random,
        state,
    )
    y = convolution(
        x,
        derived,
        bias,
        base_axis=base_axis,
        pad=pad,
        stride=stride,
        dilation=dilation,
        group=group,
    )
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
