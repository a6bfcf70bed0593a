"""Choosing the method, the layer and the baseline, and putting the result together."""

import math
import os
import warnings
from pathlib import Path
from typing import Literal, NamedTuple, Unpack, get_args

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import (
    NnrtWarning,
    located,
    require,
    require_argument,
    require_at_least,
    require_one_of,
)
from nnrt.base.files import PathLike
from nnrt.base.limits import EVALUATIONS
from nnrt.runtime.jobs import describe_executor
from nnrt.tasks.explanation import methods
from nnrt.tasks.explanation.layers import FeatureMap, Layers
from nnrt.tasks.explanation.pictures import drawable, picture_of
from nnrt.tasks.explanation.score import Score, Scores, scores_of
from nnrt.tasks.explanation.subject import Inputs, Subject
from nnrt.tasks.explanation.views import View, view_of
from nnrt.tasks.options import ClassNames, Invocation, ModelLike, RunningOnFiles

Method = Literal["grad-cam", "smoothgrad", "integrated-gradients"]
_TITLES = dict(
    zip(get_args(Method), ("Grad-CAM", "SmoothGrad", "Integrated gradients"), strict=True)
)
_OWNERS: dict[str, Method] = {
    "layer": "grad-cam",
    "samples": "smoothgrad",
    "noise": "smoothgrad",
    "steps": "integrated-gradients",
    "baseline": "integrated-gradients",
}
_SAMPLES, _NOISE, _ROWS = 48, 0.15, 16
_NOTABLE_ERROR = 0.05


class Feature(NamedTuple):
    """A column of a table with its value, or a channel of a series."""

    name: str
    value: float | None
    attribution: float


class Explanation(NamedTuple):
    context: str
    notes: list[str]
    file: Path | None
    method: Method
    input: str
    output: str
    is_class: bool
    class_number: int  # or else the position of an amount in the output
    class_name: str | None
    value: float  # what the output has for it, such as a probability
    score: float  # what is explained: that, before any softmax or sigmoid
    layer: str | None  # for Grad-CAM
    baseline_score: float | None  # for integrated gradients
    features: list[Feature]  # for a table or a series, the weightiest first
    attribution: Array  # in the shape of the sample or, for Grad-CAM, of the layer's map


def explain(
    model: ModelLike,
    inputs: Inputs,
    out: PathLike | None = None,
    *,
    method: Method | None = None,
    class_: int | str | None = None,
    layer: str | None = None,
    samples: int | None = None,
    noise: float | None = None,
    steps: int | None = None,
    baseline: PathLike | Array | float | None = None,
    row: int | None = None,
    wrt: str | None = None,
    output: str | None = None,
    executor: str | None = None,
    network: str | None = None,
    labels: ClassNames | None = None,
    features: ClassNames | None = None,
    **options: Unpack[RunningOnFiles],
) -> Explanation:
    """Find what in one sample decided a class's score, and draw that into the PNG file `out`.

    `inputs` is a file or an array, or else several `NAME=FILE` texts or arrays by name.
    """
    settings = {"layer": layer, "samples": samples, "noise": noise, "steps": steps}
    method = _stated_method(method, settings | {"baseline": baseline})
    require_at_least(1, samples=samples, steps=steps)
    require_at_least(0, row=row)
    require_argument(0 <= (noise or 0) < math.inf, f"`noise` must be at least 0, found {noise}")
    require_argument(
        out is None or Path(out).suffix.lower() == ".png",
        f"`out`: expected a name ending in .png, found {str(out)!r}",
    )
    EVALUATIONS.check(samples or steps or 0, "it would take")
    task = Invocation(model, options, RunningOnFiles)
    context = task.context(data := task.read())
    subject = Subject(task, data, describe_executor(data, executor, network), context, inputs, row)
    wrt, output = subject.input_called(wrt), subject.output_called(output)
    x, view = subject.arrays[wrt], view_of(subject, wrt, task.labels(features))
    met = subject.reading.journal
    task.recipe.require_use(bool(met.pictures), bool(met.sounds))
    task.guard.protect(lambda: [baseline] if isinstance(baseline, str | os.PathLike) else [])
    task.guard.spare_inputs(filter(None, [out]))

    with located(data.label):
        scores = scores_of(subject, output)
        may_change = method is None and subject.executor.input_types[wrt].kind == "f"
        method, place = _method_and_layer(subject, wrt, scores, view, method, layer)
    changes = []
    layer, rows = place and place.variable, task.batch_size or _ROWS
    score = Score(subject, output, scores, wrt, layer, 1 if place else rows)
    number, name = score.choose(class_, names := task.labels(labels))
    is_class, start = bool(name) or not scores.are_amounts, None
    # Where a dense layer reads the map, the places' gradients differ and their means may cancel.
    if place and not (attribution := methods.grad_cam(score, x, place)).any() and may_change:
        changes.append("Grad-CAM's map is empty, so another method explains this result")
        method, place, layer = "integrated-gradients", None, None
        score = Score(subject, output, scores, wrt, layer, rows)
        score.choose(number, names)
    if place:
        how = f"at {drawable(place.variable, 'the layer')}"
    elif method == "smoothgrad":
        samples, noise = samples or _SAMPLES, _NOISE if noise is None else noise
        attribution = methods.smoothgrad(score, x, samples, noise, task.seed)
        how = f"over {samples:,} samples with noise of {noise:g}"
    else:
        origin, called = _baseline(subject, wrt, view, baseline)
        attribution, start, steps, error = methods.integrated_gradients(score, x, origin, steps)
        how = f"in {steps:,} steps from {called}, whose score is {start:.4g}"
        _check_sum(attribution, score.value - start, error)

    notes = [f"Ran {subject.job.name!r} on {context.name}", *subject.notes, *met.summary()]
    notes += [*changes, heading := f"{_TITLES[method]} {how}"]
    if not is_class and score.classes > 1 and class_ is None:
        notes.append(f"Took the first of {score.classes:,} amounts; `class_` picks another")
    if not attribution.any():
        cure = "; try another `layer` or `method`" if place else ""
        notes.append(
            f"{_TITLES[method]} finds nothing in the input that speaks for this result{cure}"
        )
    if out is not None:
        titles = [_result_line(score, scores.before, is_class, number, name), heading]
        is_signed = method == "integrated-gradients" or view.kind == "table"
        with task.guard.writing(out) as file:
            picture_of(view, x, attribution, place, is_signed, titles).save(file, "PNG")
        notes.append(f"Wrote {out}")
    return Explanation(
        context.name,
        notes,
        None if out is None else Path(out),
        method,
        wrt,
        output,
        is_class,
        number,
        name,
        score.output_value,
        score.value,
        layer,
        start,
        [] if place else _features(view, x, attribution),
        attribution.astype(np.float32),
    )


def _stated_method(method: Method | None, settings: dict[str, object]) -> Method | None:
    """A setting that only one method has chooses that method."""
    require_one_of((None, *_TITLES), method=method)
    for name in (name for name, value in settings.items() if value is not None):
        method = method or _OWNERS[name]
        require_argument(method == _OWNERS[name], f"`{name}` is for {_OWNERS[name]}, not {method}")
    return method


def _method_and_layer(
    subject: Subject, wrt: str, scores: Scores, view: View, method: Method | None, name: str | None
) -> tuple[Method, FeatureMap | None]:
    graph, source = subject.bound.graph, subject.variable_of(wrt)
    require(
        scores.variable in graph.network.downstream([source])[1:],
        f"no layer leads from input {wrt!r} to the score; see `wrt` and `output`",
    )
    layers = Layers(graph, source, scores.variable, subject.bound.rows if subject.is_batched else 1)
    layer = layers.last() if name is None else layers.called(name)
    fits = layer is not None and (
        len(layer.places) == 2
        if view.kind == "picture"
        else view.kind == "series" and math.prod(layer.places) in layer.places
    )
    if method is None:
        suits = layer and fits and view.kind == "picture" and not layers.has_attention_after(layer)
        method = "grad-cam" if suits else "integrated-gradients"
    if method == "grad-cam":
        require(
            fits,
            "Grad-CAM needs a convolution whose map lies over a picture, or along a series; "
            "choose one with `layer`, or give `method='integrated-gradients'`",
        )
        return method, layer
    require(
        subject.executor.input_types[wrt].kind == "f",
        f"input {wrt!r} holds whole numbers, which have no gradients; only Grad-CAM needs none",
    )
    return method, None


def _baseline(
    subject: Subject, wrt: str, view: View, given: PathLike | Array | float | None
) -> tuple[Array, str]:
    """Also what to call it. A row of zeros is a poor stand-in where the data's mean is known."""
    shape = subject.arrays[wrt].shape
    if given is not None:
        return subject.like(given, wrt), "the given baseline"
    if view.recipe:
        return view.black().reshape(shape), "a black picture"
    if (mean := subject.subtracted_mean(wrt)) is not None:
        return mean, "the data's mean"
    return np.zeros(shape), "zeros"


def _check_sum(attribution: Array, change: float, error: float) -> None:
    require(
        attribution.any() or not change,
        "the score has no gradient for the input, as where that holds indices or is rounded",
    )
    if error > _NOTABLE_ERROR:
        warnings.warn(
            f"the attributions add up to {attribution.sum():.4g}, but the score changes by "
            f"{change:.4g}; more `steps` mend that, unless the network rounds or has jumps",
            NnrtWarning,
            stacklevel=3,
        )


def _result_line(
    score: Score, before: str | None, is_class: bool, number: int, name: str | None
) -> str:
    line = f"{'Class' if is_class else 'Amount'} {number}"
    if shown := drawable(name or "", ""):
        line += f" ({shown})"
    if not before:
        return f"{line}: {score.value:.6g}"
    line += f": {score.output_value:.4f}"
    return f"{line}, from a score of {score.value:.4g} before {before}"


def _features(view: View, x: Array, attribution: Array) -> list[Feature]:
    if not view.names:
        return []
    sums = view.arranged(attribution).reshape(len(view.names), -1).sum(1).tolist()
    values = x.ravel().tolist() if view.kind == "table" else [None] * len(sums)
    return sorted(map(Feature, view.names, values, sums), key=lambda each: -abs(each.attribution))
