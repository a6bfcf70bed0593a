"""The three methods, each as its paper has it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.progress import report_progress
from nnrt.tasks.explanation.layers import FeatureMap
from nnrt.tasks.explanation.score import Score

_STEPS = (32, 128, 512)  # each is tried only if the one before misses the tolerance
_TOLERANCE = 0.01
_ROUNDING = 1e-5  # of the sum of the attributions' sizes


class Integral(NamedTuple):
    attribution: Array
    baseline_score: float
    steps: int
    error: float  # the share of the score's change that the attributions' sum misses


def grad_cam(score: Score, x: Array, layer: FeatureMap) -> Array:
    """The layer's channels, weighted by their mean gradients, where their sum is positive."""
    (gradient,) = score.gradients(iter([x]))
    axis = -1 if layer.channel_last else -len(layer.shape) + 1
    activations, gradient = (np.moveaxis(each, axis, -1) for each in (score.activations, gradient))
    weights = gradient.reshape(-1, layer.shape[axis]).mean(0, np.float64)
    return np.asarray(np.maximum(activations @ weights, 0).reshape(layer.places))


def smoothgrad(score: Score, x: Array, samples: int, noise: float, seed: int) -> Array:
    """The mean gradient under noise, whose deviation is the share `noise` of the input's range."""
    random, deviation = np.random.default_rng(seed), noise * (float(np.ptp(x)) or 1)
    points = (random.normal(x, deviation, x.shape) for _ in range(samples))
    return _mean_gradient(score, points, samples)


def integrated_gradients(score: Score, x: Array, baseline: Array, steps: int | None) -> Integral:
    """By the midpoint rule. The result should add up to the score's change from the baseline."""
    start, path = score.at(baseline), x.astype(np.float64) - baseline
    require(np.isfinite(start), "the score is NaN or infinite at the baseline; see `baseline`")
    change = score.value - start
    for count in _STEPS if steps is None else [steps]:
        points = (baseline + (step + 0.5) / count * path for step in range(count))
        attribution = path * _mean_gradient(score, points, count)
        gap = abs(attribution.sum() - change) - _ROUNDING * np.abs(attribution).sum()
        error = float(gap / abs(change) if change else np.inf) if gap > 0 else 0.0
        if error <= _TOLERANCE:
            break
    return Integral(attribution, start, count, error)


def _mean_gradient(score: Score, points: Iterator[Array], count: int) -> Array:
    total = np.zeros(())
    for done, gradient in enumerate(score.gradients(points), 1):
        total = total + gradient.astype(np.float64)
        report_progress("Explaining", done, count)
    return total / count
