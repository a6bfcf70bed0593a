"""Normalization and regularization."""

import math
from typing import Literal

from nnrt.base.arrays import Shape
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Scope
from nnrt.builder.sources import ONE, ZERO
from nnrt.builder.variables import Variable, apply, call


def batch_norm(
    x: Variable, *, axis: int = 1, decay: float = 0.9, eps: float = 1e-5, name: str | None = None
) -> Variable:
    """The batch's statistics in training, and the running ones at inference."""
    make, shape = Scope(name, "BatchNorm"), _only(x, axis)
    running = [make("mean", shape, ZERO, trainable=False), make("var", shape, ONE, trainable=False)]
    settings = {"axes": [axis % x.ndim], "decay_rate": decay, "eps": eps}
    made = call("BatchNormalization", [x, *_shift_and_scale(make, shape), *running], settings)
    made.at_inference = {"batch_stat": False}
    return made.outputs[0]


def instance_norm(x: Variable, *, eps: float = 1e-5, name: str | None = None) -> Variable:
    parameters = _shift_and_scale(Scope(name, "InstanceNorm"), _only(x, 1))
    return apply("InstanceNormalization", x, *parameters, eps=eps)


def group_norm(x: Variable, groups: int, *, eps: float = 1e-5, name: str | None = None) -> Variable:
    parameters = _shift_and_scale(Scope(name, "GroupNorm"), _only(x, 1))
    return apply("GroupNormalization", x, *parameters, num_groups=groups, channel_axis=1, eps=eps)


def layer_norm(
    x: Variable, *, base_axis: int = 1, eps: float = 1e-5, name: str | None = None
) -> Variable:
    """Normalizes over all axes from `base_axis` on."""
    outer = base_axis % x.ndim
    parameters = _shift_and_scale(Scope(name, "LayerNorm"), (1,) * outer + x.shape[outer:])
    return apply("LayerNormalization", x, *parameters, batch_axis=range(outer), eps=eps)


def filter_response_norm(x: Variable, *, eps: float = 1e-6, name: str | None = None) -> Variable:
    """Divides each map by its root mean square. `tlu` is the activation made for it."""
    beta, gamma = _shift_and_scale(Scope(name, "FilterResponseNorm"), _only(x, 1))
    power = F.mean(x * x, axes=range(2, x.ndim), keep_dims=True)
    return x * (power + eps) ** -0.5 * gamma + beta


def tlu(x: Variable, *, name: str | None = None) -> Variable:
    """A ReLU with a learned threshold for each channel."""
    return F.maximum2(x, Scope(name, "TLU")("tau", _only(x, 1), ZERO))


def local_response_norm(
    x: Variable,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    region: Literal["channels", "map"] = "channels",
) -> Variable:
    """x / (k + alpha * the mean square over `size` channels, or a square of that side) ** beta"""
    axes = [1] if region == "channels" else range(2, x.ndim)
    squares = x * x
    for axis in axes:
        widths = [0, 0] * (x.ndim - axis)
        widths[:2] = (size - 1) // 2, size // 2
        padded = F.pad(squares, pad_width=widths)
        shifts = (padded[*(slice(None),) * axis, i : i + 1 - size or None] for i in range(size))
        squares = F.add_n(*shifts) if size > 1 else squares
    cells = math.prod(size for _ in axes)
    return x * (k + alpha / cells * squares) ** -beta


def dropout(x: Variable, p: float = 0.5) -> Variable:
    """In training only."""
    made = call("Dropout", [x], {"p": p})
    made.at_inference = None
    return made.outputs[0]


def _only(x: Variable, axis: int) -> Shape:
    """The shape with one number for each index of `axis`."""
    return tuple(size if i == axis % x.ndim else 1 for i, size in enumerate(x.shape))


def _shift_and_scale(make: Scope, shape: Shape) -> tuple[Variable, Variable]:
    return make("beta", shape, ZERO), make("gamma", shape, ONE)
