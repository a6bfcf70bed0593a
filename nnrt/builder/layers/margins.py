"""The last layer of a network that learns embeddings."""

import math
from typing import Literal

from nnrt.base.errors import listing, require
from nnrt.builder import functions as F
from nnrt.builder.layers.common import Init, Scope
from nnrt.builder.sources import GLOROT
from nnrt.builder.variables import Variable, call

_USUAL_MARGINS = {"arcface": 0.5, "cosface": 0.35, "sphereface": 1.35}
_LIMITS = {"arcface": (0, math.pi / 2), "cosface": (0, 2), "sphereface": (1, 8)}
_ALMOST_ONE = 1 - 1e-6  # at 1, the angle's gradient is infinite


def margin_softmax(
    x: Variable,
    label: Variable,
    classes: int,
    *,
    kind: Literal["arcface", "cosface", "sphereface"] = "arcface",
    margin: float | None = None,
    scale: float = 64.0,
    init: Init = GLOROT,
    name: str | None = None,
) -> Variable:
    """Scores for `softmax_cross_entropy`: `scale` times the cosine of `x` and each class's weights.

    In training only, the labelled class's cos(t) becomes cos(t + margin) for "arcface",
    cos(t) - margin for "cosface" and cos(margin * t) for "sphereface".
    """
    require(kind in _LIMITS, f"margin_softmax: kind must be {listing(_LIMITS)}, found {kind!r}")
    margin, (least, most) = _USUAL_MARGINS[kind] if margin is None else margin, _LIMITS[kind]
    require(
        least <= margin <= most,
        f"margin_softmax: the margin of {kind} must be from {least} to {most:.3g}, found {margin}",
    )
    require(0 < scale < math.inf, f"margin_softmax: scale must be above 0, found {scale}")
    require(
        x.ndim == 2 and label.shape == (x.shape[0], 1),
        "margin_softmax: expected features of shape (batch, size) and labels of shape (batch, 1), "
        f"found {x.shape} and {label.shape}",
    )
    w = Scope(name, "MarginSoftmax")("W", (x.shape[1], classes), init)
    cosines = F.affine(F.norm_normalization(x, axes=(1,)), F.norm_normalization(w, axes=(0,)))
    is_label = F.one_hot(label, shape=(classes,))
    own = F.sum(cosines * is_label, axes=(1,), keep_dims=True)
    made = call("Add2", [cosines, is_label * (_with_margin(own, kind, margin) - own)], {})
    made.at_inference = None
    return made.outputs[0] * scale


def _with_margin(cosine: Variable, kind: str, margin: float) -> Variable:
    """Each form goes on falling where its plain formula would rise again."""
    if kind == "cosface":
        return cosine - margin
    angle = F.acos(F.minimum_scalar(F.maximum_scalar(cosine, val=-_ALMOST_ONE), val=_ALMOST_ONE))
    if kind == "arcface":
        beyond = cosine - (1 - math.cos(margin))
        return F.where(angle < math.pi - margin, F.cos(angle + margin), beyond)
    angle, result = angle * margin, F.cos(angle * margin)
    for turns in range(1, math.ceil(margin)):
        later = F.cos(angle) * (-1) ** turns - 2 * turns
        result = F.where(angle < turns * math.pi, result, later)
    return result
