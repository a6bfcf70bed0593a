"""Normalizations of activations and of weights.

The shift is `beta` and the scale is `gamma`. Batch normalization also keeps a running `mean` and
`var`. `param_init` has initializers under these names.
"""

from collections.abc import Sequence
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.functions import normalization
from nnrt.nnabla.graph.signatures import apply, whole_numbers
from nnrt.nnabla.initializer import NormalInitializer, WeightNormalizationScaleInitializer
from nnrt.nnabla.parameter import get_parameter
from nnrt.nnabla.parametric_functions.scoping import parametric_function_api
from nnrt.nnabla.parametric_functions.weights import (
    ONES,
    ZEROS,
    Init,
    Inits,
    or_default,
    size_along,
    trained,
    untrained,
)

__all__ = [
    "_spectral_norm_v1",
    "batch_normalization",
    "fused_batch_normalization",
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "mean_subtraction",
    "spectral_norm",
    "sync_batch_normalization",
    "weight_normalization",
]


def _shape_along(x: Variable, axes: int | Sequence[int]) -> list[int]:
    shape = [1] * len(x.shape)
    for axis in whole_numbers(axes):
        shape[axis] = size_along(x, axis)
    return shape


def _shift_and_scale(
    shape: Sequence[int], inits: Inits, is_fixed: bool, no_scale: bool, no_bias: bool
) -> tuple[Variable | None, Variable | None]:
    inits = inits or {}
    return (
        None if no_bias else trained("beta", shape, inits.get("beta", ZEROS), is_fixed),
        None if no_scale else trained("gamma", shape, inits.get("gamma", ONES), is_fixed),
    )


def _with_statistics(
    x: Variable, axes: Sequence[int], inits: Inits, is_fixed: bool, no_scale: bool, no_bias: bool
) -> tuple[Variable | None, Variable | None, Variable, Variable]:
    shape, inits = _shape_along(x, axes), inits or {}
    return (
        *_shift_and_scale(shape, inits, is_fixed, no_scale, no_bias),
        untrained("mean", shape, inits.get("mean", ZEROS)),
        untrained("var", shape, inits.get("var", ONES)),
    )


@parametric_function_api("bn")
def batch_normalization(
    inp: Variable,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """With `batch_stat` it uses the batch's statistics, and moves the running ones towards them."""
    own = _with_statistics(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    return normalization.batch_normalization(
        inp, *own, axes, decay_rate, eps, batch_stat, output_stat
    )


@parametric_function_api("bn")
def fused_batch_normalization(
    inp: Variable,
    z: Variable | None = None,
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """Batch normalization, plus `z`, and then ReLU."""
    own = _with_statistics(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    return normalization.fused_batch_normalization(
        inp, *own, z, axes, decay_rate, eps, batch_stat, nonlinearity, output_stat
    )


@parametric_function_api("bn")
def sync_batch_normalization(
    inp: Variable,
    comm: Any,
    group: str = "world",
    axes: Sequence[int] = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """Batch normalization over the batches of all processes in `group`."""
    own = _with_statistics(inp, axes, param_init, fix_parameters, no_scale, no_bias)
    return normalization.sync_batch_normalization(
        inp, *own, comm, group, axes, decay_rate, eps, batch_stat, output_stat
    )


@parametric_function_api("layer_normalization")
def layer_normalization(
    inp: Variable,
    batch_axis: int | Sequence[int] = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """Each sample is normalized as a whole, and each of its elements has a shift and a scale."""
    shape = [
        n // across for n, across in zip(inp.shape, _shape_along(inp, batch_axis), strict=True)
    ]
    own = _shift_and_scale(shape, param_init, fix_parameters, no_scale, no_bias)
    return normalization.layer_normalization(inp, *own, batch_axis, eps, output_stat)


@parametric_function_api("instance_normalization")
def instance_normalization(
    inp: Variable,
    channel_axis: int = 1,
    batch_axis: int | Sequence[int] = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """Each channel of each sample is normalized."""
    shape = _shape_along(inp, channel_axis)
    own = _shift_and_scale(shape, param_init, fix_parameters, no_scale, no_bias)
    return normalization.instance_normalization(
        inp, *own, channel_axis, batch_axis, eps, output_stat
    )


@parametric_function_api("group_normalization")
def group_normalization(
    inp: Variable,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: int | Sequence[int] = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Inits = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    """Each group of channels of each sample is normalized."""
    shape = _shape_along(inp, channel_axis)
    own = _shift_and_scale(shape, param_init, fix_parameters, no_scale, no_bias)
    return normalization.group_normalization(
        inp, *own, num_groups, channel_axis, batch_axis, eps, output_stat
    )


@parametric_function_api("mean_subtraction")
def mean_subtraction(
    inp: Variable,
    base_axis: int = 1,
    update_running_mean: bool = True,
    fix_parameters: bool = False,
) -> Any:
    """Subtract the `mean` of the `t` batches so far. Neither is ever trained."""
    mean, count = untrained("mean", inp.shape[base_axis:], ZEROS), untrained("t", (1,), ZEROS)
    return normalization.mean_subtraction(inp, mean, count, base_axis, update_running_mean)


@parametric_function_api("spectral-norm")
def spectral_norm(
    w: Variable,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    u_init: Init = None,
    fix_parameters: bool = True,
) -> Any:
    """`w` over its largest singular value. Power iteration finds the vector `u`, not a solver."""
    vector = untrained("u", (size_along(w, dim),), or_default(u_init, NormalInitializer()))
    return apply("SpectralNorm", w, vector, dim=dim % len(w.shape), itr=itr, eps=eps, test=test)


@parametric_function_api("spectral-norm")
def _spectral_norm_v1(
    w: Variable,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    u_init: Init = None,
    fix_parameters: bool = True,
) -> Any:
    """The form of older parameter files: training leaves its result in `W_sn`, for `test`."""
    result = untrained("W_sn", w.shape, ZEROS)
    vector = untrained("u", (size_along(w, dim),), or_default(u_init, NormalInitializer()))
    if test:
        return result
    return apply("SpectralNorm", w, vector, dim=dim, itr=itr, eps=eps, outputs=[result.data])


@parametric_function_api("wn")
def weight_normalization(
    w: Variable, dim: int = 0, eps: float = 1e-12, g_init: Init = None, fix_parameters: bool = False
) -> Any:
    """Each slice of `w` along `dim` gets the trained length `g`, at first the one that it has."""
    shape = (size_along(w, dim),)
    if g_init is None and get_parameter("g") is None:
        g_init = WeightNormalizationScaleInitializer(w, dim, eps)
    length = trained("g", shape, g_init, fix_parameters)
    return apply("WeightNormalization", w, length, dim=dim, eps=eps)
