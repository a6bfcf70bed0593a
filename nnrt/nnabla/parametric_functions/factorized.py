"""Layers whose weight is a product of factors of rank `r`.

The initializer gives a whole weight, perhaps a trained one, and the factors start as the best
approximation of that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parameter import get_parameter
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    Init,
    Rng,
    Sizes,
    Weights,
    dense,
    filters,
    or_default,
    trained,
)

__all__ = ["cpd3_convolution", "svd_affine", "svd_convolution"]


def _factors(
    own: Weights,
    init: Init,
    rank: int,
    shapes: Mapping[str, Sequence[int]],
    factorize: Callable[[Array], Sequence[Array]],
) -> list[Variable]:
    if rank < 1:
        raise UsageError(f"the rank `r` must be at least 1, found {rank}")
    values: Sequence[Init] = [None] * len(shapes)
    if any(get_parameter(name) is None for name in shapes):
        init = or_default(init, own.glorot())
        whole = np.asarray(init(own.shape) if callable(init) else init)
        if whole.size != math.prod(own.shape):
            raise UsageError(f"expected a weight of shape {own.shape}, found {whole.shape}")
        pairs = zip(factorize(whole.reshape(own.shape)), shapes.values(), strict=True)
        values = [factor.reshape(shape) for factor, shape in pairs]
    return [
        trained(name, shape, value, own.is_fixed)
        for (name, shape), value in zip(shapes.items(), values, strict=True)
    ]


def _truncated_svd(matrices: Array, rank: int) -> tuple[Array, Array]:
    """The left factor carries the singular values."""
    if rank > (most := min(matrices.shape[-2:])):
        raise UsageError(f"the rank `r` of this weight is at most {most}, found {rank}")
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    return left[..., :rank] * values[..., None, :rank], right[..., :rank, :]


def _polyadic(
    tensor: Array, rank: int, rounds: int, tolerance: float, ridge: float, rng: Rng
) -> list[Array]:
    """A matrix of `rank` columns for each of three axes, by alternating least squares."""
    rng = rng or np.random.RandomState(313)
    factors: list[Array] = [np.zeros((len(tensor), rank))]
    factors += [rng.rand(size, rank).astype(tensor.dtype) for size in tensor.shape[1:]]
    scales, last_error = np.ones(rank), math.inf
    for turn in range(rounds):
        for axis in range(3):
            a, b = factors[:axis] + factors[axis + 1 :]
            gram = (a.T @ a) * (b.T @ b) + ridge * np.eye(rank)
            products = np.einsum("ijr,jr->ir", np.moveaxis(tensor, axis, 0) @ b, a)
            solved = products @ np.linalg.pinv(gram)
            scales = np.maximum(solved.max(0), 1) if turn else np.linalg.norm(solved, axis=0)
            factors[axis] = solved / np.where(scales, scales, 1)
        rebuilt = (factors[0][:, None] * scales * factors[1]) @ factors[2].T
        error = np.square(tensor - rebuilt).sum()
        if abs(error - last_error) < tolerance * np.square(tensor).sum():
            break
        last_error = error
    return [factors[0] * scales, *factors[1:]]


@parametric_function_api("svd_affine")
def svd_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    r: int,
    base_axis: int = 1,
    uv_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """Two dense layers, `U` and `V`, with `r` features between them."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    width = own.shape[0]
    shapes = {"U": (width, r), "V": (r, *own.bias_shape)}
    u, v = _factors(own, uv_init, r, shapes, lambda w: _truncated_svd(w.reshape(width, -1), r))
    narrow = apply("Affine", inp, u, base_axis=base_axis)
    return apply(
        "Affine", narrow, v, own.bias(b_init, with_bias), base_axis=base_axis % len(inp.shape)
    )


@parametric_function_api("svd_conv")
def svd_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    r: int,
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    uv_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
) -> Any:
    """A depthwise convolution `U`, with `r` filters for each channel, and a pointwise one `V`."""
    own = filters(inp, outmaps, kernel, 1, base_axis, rng, fix_parameters)
    channels, point = own.shape[1], (1,) * len(kernel)

    def factorize(weight: Array) -> Sequence[Array]:
        left, right = _truncated_svd(weight.reshape(outmaps, channels, -1).transpose(1, 2, 0), r)
        return left.transpose(0, 2, 1), right.transpose(2, 0, 1)

    shapes = {"U": (channels * r, *kernel), "V": (outmaps, channels * r, *point)}
    u, v = _factors(own, uv_init, r, shapes, factorize)
    y = apply(
        "DepthwiseConvolution", inp, u, base_axis=base_axis, pad=pad, stride=stride,
        dilation=dilation, multiplier=r,
    )  # fmt: skip
    return apply("Convolution", y, v, own.bias(b_init, with_bias), base_axis=base_axis)


@parametric_function_api("cpd3_conv")
def cpd3_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    r: int,
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    oik_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    max_iter: int = 500,
    stopping_criterion: float = 1e-05,
    lambda_reg: float = 0.0,
) -> Any:
    """A pointwise convolution `I` to `r` channels, a depthwise one `K`, and a pointwise one `O`.

    The search for them ends after `max_iter` rounds, or when the relative squared error changes by
    less than `stopping_criterion`. `lambda_reg` penalizes their squares.
    """
    own = filters(inp, outmaps, kernel, 1, base_axis, rng, fix_parameters)
    channels, point = own.shape[1], (1,) * len(kernel)

    def factorize(weight: Array) -> Sequence[Array]:
        tensor = weight.reshape(outmaps, channels, -1)
        outputs, inputs, taps = _polyadic(tensor, r, max_iter, stopping_criterion, lambda_reg, rng)
        return inputs.T, outputs, taps.T

    shapes = {"I": (r, channels, *point), "O": (outmaps, r, *point), "K": (r, *kernel)}
    narrowing, widening, taps = _factors(own, oik_init, r, shapes, factorize)
    y = apply("Convolution", inp, narrowing, base_axis=base_axis)
    y = apply(
        "DepthwiseConvolution",
        y,
        taps,
        base_axis=base_axis,
        pad=pad,
        stride=stride,
        dilation=dilation,
    )
    return apply("Convolution", y, widening, own.bias(b_init, with_bias), base_axis=base_axis)
