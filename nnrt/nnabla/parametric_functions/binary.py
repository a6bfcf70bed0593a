"""Layers whose function itself rounds the weight `W`, to signs or to powers of two.

`Wb` gets the signs, and `alpha` each output's mean magnitude. `I` marks the weights that
incremental network quantization has fixed so far.
"""

from collections.abc import Sequence
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    ZEROS,
    Init,
    Rng,
    Sizes,
    dense,
    filters,
    or_default,
    untrained,
)

__all__ = [
    "binary_connect_affine",
    "binary_connect_convolution",
    "binary_weight_affine",
    "binary_weight_convolution",
    "inq_affine",
    "inq_convolution",
]


@parametric_function_api("bicon_affine")
def binary_connect_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Init = None,
    wb_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A dense layer that uses the signs of its weights."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    return apply(
        "BinaryConnectAffine", inp, own.weight(w_init), own.twin("Wb", wb_init),
        own.bias(b_init, with_bias), base_axis=base_axis, quantize_zero_to=quantize_zero_to,
    )  # fmt: skip


@parametric_function_api("bicon_conv")
def binary_connect_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Init = None,
    wb_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A convolution that uses the signs of its weights."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters)
    return apply(
        "BinaryConnectConvolution", inp, own.weight(w_init), own.twin("Wb", wb_init),
        own.bias(b_init, with_bias), base_axis=base_axis, pad=pad, stride=stride,
        dilation=dilation, group=group, quantize_zero_to=quantize_zero_to,
    )  # fmt: skip


@parametric_function_api("bwn_affine")
def binary_weight_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Init = None,
    wb_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A dense layer that uses the signs of its weights, times their mean magnitude."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    return apply(
        "BinaryWeightAffine", inp, own.weight(w_init), own.twin("Wb", wb_init),
        untrained("alpha", own.bias_shape, ZEROS), own.bias(b_init, with_bias),
        base_axis=base_axis, quantize_zero_to=quantize_zero_to,
    )  # fmt: skip


@parametric_function_api("bwn_conv")
def binary_weight_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Init = None,
    wb_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A convolution that uses the signs of its weights, times their mean magnitude."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters)
    return apply(
        "BinaryWeightConvolution", inp, own.weight(w_init), own.twin("Wb", wb_init),
        untrained("alpha", own.bias_shape, ZEROS), own.bias(b_init, with_bias),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        quantize_zero_to=quantize_zero_to,
    )  # fmt: skip


@parametric_function_api("inq_affine")
def inq_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Sequence[int] = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Init = None,
    i_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A dense layer that fixes half of its free weights at each of `inq_iterations`."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    return apply(
        "INQAffine", inp, own.weight(w_init), own.twin("I", or_default(i_init, ZEROS)),
        own.bias(b_init, with_bias), base_axis=base_axis, num_bits=num_bits,
        inq_iterations=inq_iterations, selection_algorithm=selection_algorithm, seed=seed,
    )  # fmt: skip


@parametric_function_api("inq_conv")
def inq_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Sequence[int] = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Init = None,
    i_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A convolution that fixes half of its free weights at each of `inq_iterations`."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters)
    return apply(
        "INQConvolution", inp, own.weight(w_init), own.twin("I", or_default(i_init, ZEROS)),
        own.bias(b_init, with_bias), base_axis=base_axis, pad=pad, stride=stride,
        dilation=dilation, group=group, num_bits=num_bits, inq_iterations=inq_iterations,
        selection_algorithm=selection_algorithm, seed=seed,
    )  # fmt: skip
