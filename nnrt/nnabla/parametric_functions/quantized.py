"""Layers for quantization-aware training and for pruning.

They train `W` and `b`, and compute with rounded copies, which each forward pass leaves in `W_q`
and `b_q`. An argument that ends in `_w` or `_b` goes to the quantizer of the weight or the bias.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.initializer import ConstantInitializer
from nnrt.nnabla.parameter import get_parameter_or_create
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    ZEROS,
    Init,
    Rng,
    Sizes,
    Weights,
    dense,
    filters,
    or_default,
    untrained,
)

__all__ = [
    "fixed_point_quantized_affine",
    "fixed_point_quantized_convolution",
    "min_max_quantize",
    "min_max_quantized_affine",
    "min_max_quantized_convolution",
    "pow2_quantized_affine",
    "pow2_quantized_convolution",
    "pruned_affine",
    "pruned_convolution",
]

Level: TypeAlias = float | Variable
_Rounding: TypeAlias = Callable[..., Variable] | None  # it takes a parameter, and `outputs`
_FIRST_RANGES = {"w": 2, "b": 6}  # either side of zero


def _rounded(
    own: Weights,
    w_init: Init,
    b_init: Init,
    with_bias: bool,
    round_w: _Rounding,
    round_b: _Rounding,
) -> tuple[Variable, Variable | None]:
    weight = own.weight(w_init)
    if round_w:
        weight = round_w(weight, outputs=[own.twin("W_q", w_init).data])
        weight.persistent = True
    bias = own.bias(b_init, with_bias)
    if round_b and bias is not None:
        copy = untrained("b_q", own.bias_shape, or_default(b_init, ZEROS))
        bias = round_b(bias, outputs=[copy.data])
        bias.persistent = True
    return weight, bias


def _fixed_point(is_on: bool, sign: bool, n: int, delta: float, is_fine: bool) -> _Rounding:
    settings: dict[str, Any] = {"sign": sign, "n": n, "delta": delta, "ste_fine_grained": is_fine}
    return functools.partial(apply, "FixedPointQuantize", **settings) if is_on else None


def _power_of_two(
    is_on: bool, sign: bool, with_zero: bool, n: int, m: int, is_fine: bool
) -> _Rounding:
    if not is_on:
        return None
    return functools.partial(
        apply, "Pow2Quantize", sign=sign, with_zero=with_zero, n=n, m=m, ste_fine_grained=is_fine
    )


def _pruning(is_on: bool, rate: float) -> _Rounding:
    return functools.partial(apply, "Prune", rate=rate) if is_on else None


def _min_max(
    letter: str,
    is_on: bool,
    lowest: Level,
    highest: Level,
    follows_data: bool,
    min_init: Init,
    max_init: Init,
    is_fine: bool,
    eps: float,
    is_fixed: bool,
) -> _Rounding:
    if not is_on:
        return None
    return functools.partial(
        min_max_quantize,
        ql_min=lowest,
        ql_max=highest,
        x_min_max=follows_data,
        ste_fine_grained=is_fine,
        eps=eps,
        qr_min_init=or_default(min_init, ConstantInitializer(-_FIRST_RANGES[letter])),
        qr_max_init=or_default(max_init, ConstantInitializer(_FIRST_RANGES[letter])),
        fix_parameters=is_fixed,
        name=f"min_max_quantize_{letter}",
    )


def _level(name: str, level: Level, rank: int) -> Any:
    return untrained(name, (1,) * rank, ConstantInitializer(level)) if np.isscalar(level) else level


@parametric_function_api("min_max_quantize")
def min_max_quantize(
    x: Variable,
    ql_min: Level = 0,
    ql_max: Level = 255,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    qr_min_init: Init = None,
    qr_max_init: Init = None,
    fix_parameters: bool = False,
    outputs: Any = None,
) -> Any:
    """Round to the levels `ql_min` to `ql_max`, spread over the range `qr_min` to `qr_max`.

    The range is trained. With `x_min_max` it is that of `x`, and with `ema` too, its running mean.
    """
    levels = _level("ql_min", ql_min, len(x.shape)), _level("ql_max", ql_max, len(x.shape))
    shape, is_trained = levels[0].shape, not (x_min_max and ema)
    ends = [
        get_parameter_or_create(
            name, shape, or_default(init, ConstantInitializer(end)), is_trained, not fix_parameters
        )
        for name, init, end in (("qr_min", qr_min_init, -6), ("qr_max", qr_max_init, 6))
    ]
    return apply(
        "MinMaxQuantize", x, *ends, *levels, decay=decay, x_min_max=x_min_max, ema=ema,
        ste_fine_grained=ste_fine_grained, eps=eps, outputs=outputs,
    )  # fmt: skip


@parametric_function_api("fp_quantized_affine")
def fixed_point_quantized_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 2**-4,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 2**-4,
    ste_fine_grained_b: bool = True,
) -> Any:
    """A dense layer whose parameters are `n`-bit multiples of `delta`."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    round_w = _fixed_point(quantize_w, sign_w, n_w, delta_w, ste_fine_grained_w)
    round_b = _fixed_point(quantize_b, sign_b, n_b, delta_b, ste_fine_grained_b)
    weight, bias = _rounded(own, w_init, b_init, with_bias, round_w, round_b)
    return apply("Affine", inp, weight, bias, base_axis=base_axis)


@parametric_function_api("fp_quantized_conv")
def fixed_point_quantized_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 2**-4,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 2**-4,
    ste_fine_grained_b: bool = True,
) -> Any:
    """A convolution whose parameters are `n`-bit multiples of `delta`."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last)
    round_w = _fixed_point(quantize_w, sign_w, n_w, delta_w, ste_fine_grained_w)
    round_b = _fixed_point(quantize_b, sign_b, n_b, delta_b, ste_fine_grained_b)
    return apply(
        "Convolution", inp, *_rounded(own, w_init, b_init, with_bias, round_w, round_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        channel_last=channel_last,
    )  # fmt: skip


@parametric_function_api("pow2_quantized_affine")
def pow2_quantized_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    with_zero_w: bool = False,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    with_zero_b: bool = False,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
) -> Any:
    """A dense layer whose parameters are `n`-bit powers of two, of at most `2**m`."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    round_w = _power_of_two(quantize_w, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
    round_b = _power_of_two(quantize_b, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
    weight, bias = _rounded(own, w_init, b_init, with_bias, round_w, round_b)
    return apply("Affine", inp, weight, bias, base_axis=base_axis)


@parametric_function_api("pow2_quantized_conv")
def pow2_quantized_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    with_zero_w: bool = False,
    sign_w: bool = True,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    with_zero_b: bool = False,
    sign_b: bool = True,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
) -> Any:
    """A convolution whose parameters are `n`-bit powers of two, of at most `2**m`."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters)
    round_w = _power_of_two(quantize_w, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
    round_b = _power_of_two(quantize_b, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
    return apply(
        "Convolution", inp, *_rounded(own, w_init, b_init, with_bias, round_w, round_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
    )  # fmt: skip


@parametric_function_api("min_max_quantized_affine")
def min_max_quantized_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    ql_min_w: Level = 0,
    ql_max_w: Level = 255,
    w_min_max: bool = False,
    qr_min_w_init: Init = None,
    qr_max_w_init: Init = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: Level = 0,
    ql_max_b: Level = 255,
    b_min_max: bool = False,
    qr_min_b_init: Init = None,
    qr_max_b_init: Init = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
) -> Any:
    """A dense layer whose parameters go through `min_max_quantize`."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    round_w = _min_max(
        "w", quantize_w, ql_min_w, ql_max_w, w_min_max, qr_min_w_init, qr_max_w_init,
        ste_fine_grained_w, eps, fix_parameters,
    )  # fmt: skip
    round_b = _min_max(
        "b", quantize_b, ql_min_b, ql_max_b, b_min_max, qr_min_b_init, qr_max_b_init,
        ste_fine_grained_b, eps, fix_parameters,
    )  # fmt: skip
    weight, bias = _rounded(own, w_init, b_init, with_bias, round_w, round_b)
    return apply("Affine", inp, weight, bias, base_axis=base_axis)


@parametric_function_api("min_max_quantized_conv")
def min_max_quantized_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    ql_min_w: Level = 0,
    ql_max_w: Level = 255,
    w_min_max: bool = False,
    qr_min_w_init: Init = None,
    qr_max_w_init: Init = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: Level = 0,
    ql_max_b: Level = 255,
    b_min_max: bool = False,
    qr_min_b_init: Init = None,
    qr_max_b_init: Init = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
) -> Any:
    """A convolution whose parameters go through `min_max_quantize`."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last)
    round_w = _min_max(
        "w", quantize_w, ql_min_w, ql_max_w, w_min_max, qr_min_w_init, qr_max_w_init,
        ste_fine_grained_w, eps, fix_parameters,
    )  # fmt: skip
    round_b = _min_max(
        "b", quantize_b, ql_min_b, ql_max_b, b_min_max, qr_min_b_init, qr_max_b_init,
        ste_fine_grained_b, eps, fix_parameters,
    )  # fmt: skip
    return apply(
        "Convolution", inp, *_rounded(own, w_init, b_init, with_bias, round_w, round_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        channel_last=channel_last,
    )  # fmt: skip


@parametric_function_api("pruned_affine")
def pruned_affine(
    inp: Variable,
    n_outmaps: int | Sequence[int],
    base_axis: int = 1,
    w_init: Init = None,
    b_init: Init = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
) -> Any:
    """A dense layer in which the smallest share `rate` of each parameter counts as zero."""
    own = dense(inp, n_outmaps, base_axis, rng, fix_parameters)
    round_w, round_b = _pruning(prune_w, rate_w), _pruning(prune_b, rate_b)
    weight, bias = _rounded(own, w_init, b_init, with_bias, round_w, round_b)
    return apply("Affine", inp, weight, bias, base_axis=base_axis)


@parametric_function_api("pruned_conv")
def pruned_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Sequence[int],
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Init = None,
    b_init: Init = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
) -> Any:
    """A convolution in which the smallest share `rate` of each parameter counts as zero."""
    own = filters(inp, outmaps, kernel, group, base_axis, rng, fix_parameters, channel_last)
    round_w, round_b = _pruning(prune_w, rate_w), _pruning(prune_b, rate_b)
    return apply(
        "Convolution", inp, *_rounded(own, w_init, b_init, with_bias, round_w, round_b),
        base_axis=base_axis, pad=pad, stride=stride, dilation=dilation, group=group,
        channel_last=channel_last,
    )  # fmt: skip
