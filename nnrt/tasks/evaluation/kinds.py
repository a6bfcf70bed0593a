"""What each output of a model means, as far as the user or the model itself says."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from nnrt.base.arrays import Shape
from nnrt.base.errors import ArgumentError, listing, no_such, require, require_one_of
from nnrt.network.network import Function, Network
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_FUNCTIONS, CLASS_LOSSES
from nnrt.tasks.evaluation.boxes import REGIONS, Grid, grid_of, is_list_of_boxes
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.samples import USUAL_LABEL
from nnrt.tasks.evaluation.scores import Decision

Kind = Literal[
    "classification",
    "binary",
    "anomaly",
    "regression",
    "segmentation",
    "detection",
    "generator",
    "none",
]
CLASS_KINDS = ("classification", "binary", "segmentation")

# A loss that is written out by hand starts with a subtraction.
_DISTANCES = {"SquaredError", "AbsoluteError", "HuberLoss", "EpsilonInsensitiveLoss", "Sub2"}
_ARITHMETIC = ("Add2", "Sub2", "Mul2", "Div2", "Pow2", "Broadcast", "Reshape")
_KEEP_THE_MEANING = ("Identity", "Reshape", "Transpose", "Interpolate")
_GIVE_LOGITS = ("Affine", "Convolution", "Deconvolution", "BatchNormalization", "BatchMatmul")
_NOISE = ("Normal", "Uniform", "Rand", "Randn")  # the types of generators, and of functions
_NEEDS = {
    "classification": "a score for each class",
    "binary": "one score, a pair of them, or a list of scores that each have their own label",
    "anomaly": "one score, or the shape of an input that it reconstructs",
    "segmentation": "the shape (classes, height, width) or (height, width)",
    "detection": "the shape (boxes, 5 + classes)",
}


@dataclass(frozen=True)
class Meaning:
    """With no `kind`, nothing has shown it yet, and `decision` is only how it could be classes."""

    output: str
    shape: Shape  # of one sample
    last: str  # the type of the function that gave it its values
    labels: Sequence[str] = ()  # the variables that may hold its labels, the likeliest first
    kind: Kind | None = None
    decision: Decision | None = None
    is_stated: bool = False  # by the user
    is_presumed: bool = False  # by custom alone, so that labels may show otherwise
    is_probability: bool = False  # each value is one by itself, or the logit of one
    mirrors: str = ""  # an input of the same shape
    is_suppressed: bool = False  # NmsDetection2d has chosen its boxes
    grid: Grid | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size > 1]

    def deciding(self, decision: Decision) -> "Meaning":
        """As an output whose classes follow from `decision`."""
        places = sum(size > 1 for size in decision.places)
        is_binary = decision.classes == 2 and not places
        kind: Kind = "segmentation" if places > 1 else "binary" if is_binary else "classification"
        return replace(self, kind=kind, decision=decision, is_presumed=False)

    def being(self, kind: Kind | None) -> "Meaning":
        """As an output that has no classes."""
        return replace(self, kind=kind, decision=None, is_presumed=False)


def stated_kinds(
    given: Kind | Mapping[str, Kind] | None, runners: Sequence[Runner]
) -> Mapping[str, Kind]:
    """What the user said, by output."""
    outputs = list(dict.fromkeys(y for x in runners if not x.gives_deviation for y in x.outputs))
    kinds = dict.fromkeys(outputs, given) if isinstance(given, str) else given or {}
    for kind in kinds.values():
        require_one_of(get_args(Kind), kind=kind)
    if isinstance(given, str) and given != "none" and len(outputs) > 1:
        example = {outputs[0]: given}
        raise ArgumentError(f"the outputs are {listing(outputs)}; name one, as in `kind={example}`")
    if unknown := [name for name in kinds if name not in outputs]:
        raise no_such("output", unknown, outputs)
    return kinds


def meanings_of(model: ModelData, runner: Runner, stated: Mapping[str, Kind]) -> list[Meaning]:
    clues, grid = _Clues(model, runner), grid_of(runner.outputs)
    meanings = []
    for output in runner.outputs:
        meaning = clues.meaning(output)
        if runner.gives_deviation:
            meaning = meaning.being("none")
        elif grid and output in grid.outputs and stated.get(output, "detection") == "detection":
            is_judged = output == grid.regions and "none" not in map(stated.get, grid.outputs)
            meaning = replace(meaning.being("detection" if is_judged else "none"), grid=grid)
        elif output in stated:
            meaning = _as_stated(meaning, stated[output])
        meanings.append(replace(meaning, labels=_labels_for(meaning, runner.inputs)))
    return meanings


def _labels_for(meaning: Meaning, inputs: Collection[str]) -> Sequence[str]:
    if meaning.kind in ("generator", "none"):
        return []
    if meaning.kind in ("anomaly", "detection"):
        return [x for x in (USUAL_LABEL, *[REGIONS] * bool(meaning.grid)) if x not in inputs]
    if meaning.is_stated and USUAL_LABEL not in (*meaning.labels, *inputs):
        return [*meaning.labels, USUAL_LABEL]
    return meaning.labels


def _as_stated(meaning: Meaning, kind: Kind) -> Meaning:
    meaning, shape, long = replace(meaning, is_stated=True), meaning.shape, meaning.long_axes
    decision = meaning.decision
    if kind == "segmentation" and len(long) == 2 and (len(shape) == 2 or 1 in shape):
        decision = Decision(shape, None, 0 if meaning.last in _GIVE_LOGITS else 0.5)
    if kind == "binary" and meaning.size > 1 and (meaning.size > 2 or meaning.is_probability):
        decision = None
    if kind in CLASS_KINDS and decision:
        decided = meaning.deciding(decision)
        if decided.kind == kind or kind == "classification":
            return decided
    fits = {
        "binary": len(long) <= 1,
        "anomaly": meaning.size == 1 or meaning.mirrors,
        "detection": is_list_of_boxes(shape),
    }
    require(
        fits.get(kind, kind not in _NEEDS),
        f"for `kind={kind!r}`, expected output {meaning.output!r} to have {_NEEDS.get(kind)}; "
        f"found shape {shape}",
    )
    return meaning.being(kind)


class _Target(NamedTuple):
    """Data that a loss compares a prediction with."""

    loss: str
    sizes: Mapping[str, int]  # of one sample of each variable that went into it


def _comparisons(
    network: Network, parameters: Collection[str], data: Collection[str]
) -> Iterator[tuple[Function, str]]:
    """The functions that end by comparing a prediction with an operand that is only `data`."""
    # Constants that only shift or scale, as a standardization does, predict nothing.
    layers = [
        function
        for function in network.functions
        if function.type not in _ARITHMETIC and any(x in parameters for x in function.inputs)
    ]
    fed = set(network.downstream(data))
    learned = set(network.downstream(y for layer in layers for y in layer.outputs))
    followed = set(network.upstream(x for layer in layers for x in layer.inputs))
    for function in network.functions:
        is_loss = function.type in _DISTANCES | CLASS_LOSSES | BINARY_LOSSES
        operands = fed.intersection(function.inputs)
        if is_loss and operands & learned and followed.isdisjoint(function.outputs):
            yield from ((function, operand) for operand in operands - learned)


def _targets(model: ModelData) -> Iterator[_Target]:
    description = model.description
    for job in description.optimizers.values():
        network = description.networks.get(job.network, Network(""))
        data = {x.variable: x.name for x in job.inputs if x.variable in network.variables}
        for function, operand in _comparisons(network, {*network.parameters()}, data):
            sources = data.keys() & network.upstream([operand])
            sizes = {data[x]: math.prod(network.variables[x].shape[1:]) for x in sources}
            yield _Target(function.type, sizes)


class _Clues:
    """What an executor's functions and inputs, and the model's losses, show of its outputs."""

    def __init__(self, model: ModelData, runner: Runner) -> None:
        self._runner, self._targets = runner, list(_targets(model))
        self._flow = Network("", functions=[call.function for call in runner.bound.graph.calls])
        self._producers, self._types = self._flow.producers(), model.function_types()
        self._is_untold = not model.description.optimizers
        data = [role.variable for role in runner.job.inputs]
        compared = _comparisons(self._flow, model.parameters.stored, data)
        self._errors = {y for function, _ in compared for y in function.outputs}
        self._noise = {role.variable for role in runner.job.generators if role.type in _NOISE}
        self._noise.update(y for y, maker in self._producers.items() if maker.type in _NOISE)

    def meaning(self, output: str) -> Meaning:
        runner, stem = self._runner, output.rstrip("'")  # Console calls the prediction of y, y'
        shape, sources = (
            runner.outputs[output],
            {*self._flow.upstream([runner.job.outputs[output]])},
        )
        fed = [
            x.name for x in runner.job.inputs if x.variable in sources and x.name in runner.inputs
        ]
        names = dict.fromkeys([stem, *[USUAL_LABEL] * (len(runner.outputs) == 1)])
        labels = [] if stem in fed else [name for name in names if name not in fed]
        size, last = math.prod(shape), self._last(output)
        losses = {x.loss for x in self._targets if size in map(x.sizes.get, labels)}
        mirrors = [name for name in fed if runner.inputs[name] == shape]
        if stem in fed and math.prod(runner.inputs[stem]) == size:
            mirrors.insert(0, stem)
        meaning = Meaning(
            output,
            shape,
            last,
            labels,
            is_probability=last == "Sigmoid" or bool(losses & BINARY_LOSSES),
            mirrors=next(iter(mirrors), ""),
            is_suppressed=any(self._maker(x).type == "NmsDetection2d" for x in sources),
        )
        is_target = any([*x.sizes] == [meaning.mirrors] for x in self._targets)
        if last not in CLASS_FUNCTIONS:
            if meaning.is_suppressed and is_list_of_boxes(shape):
                return meaning.being("detection")
            if meaning.mirrors and (meaning.mirrors == stem or (is_target and not losses)):
                return meaning.being("anomaly")
            if size == 1 and sources & self._errors and not losses:
                return meaning.being("anomaly")
            if losses and losses <= _DISTANCES:
                return meaning.being("regression")
        given = sum(math.prod(runner.inputs[name]) for name in fed)
        is_drawn = sources & self._noise and size > given and len(meaning.long_axes) > 1
        if not runner.inputs or (is_drawn and not losses and last not in CLASS_FUNCTIONS):
            return meaning.being("generator")
        return self._with_classes(meaning, losses)

    def _maker(self, variable: str) -> Function:
        return self._producers.get(variable) or Function("", "", [], [])

    def _last(self, output: str) -> str:
        maker = self._maker(self._runner.job.outputs[output])
        while maker.type in _KEEP_THE_MEANING:
            maker = self._maker(maker.inputs[0])
        return maker.type

    def _with_classes(self, meaning: Meaning, losses: Collection[str]) -> Meaning:
        runner, shape, long = self._runner, meaning.shape, meaning.long_axes
        maker = self._maker(runner.job.outputs[meaning.output])
        is_map = len(shape) == 3 and len(long) > 1
        is_lone = not long or (is_map and shape[0] == 1)
        if maker.type in CLASS_FUNCTIONS:
            axis = maker.arguments["axis"] % (len(shape) + 1) - 1
            return meaning.deciding(Decision(shape, axis)) if axis in long else meaning
        if is_lone and meaning.last == "Sigmoid":
            decision = Decision(shape, None)
            if self._is_untold:
                is_certain = not long or bool(self._types & BINARY_LOSSES)
            else:  # a GAN has such a loss too, but its targets are no data
                sizes = [
                    n for x in self._targets if x.loss in BINARY_LOSSES for n in x.sizes.values()
                ]
                is_certain = meaning.size in sizes
            is_certain &= bool(meaning.labels)
        elif is_lone and meaning.last in _GIVE_LOGITS and "SigmoidCrossEntropy" in losses:
            decision, is_certain = Decision(shape, None, 0), True
        elif len(long) == 1:
            decision, is_certain = Decision(shape, long[0]), runner.is_classifier(meaning.output)
        elif is_map and shape[0] > 1:
            decision = Decision(shape, 0)
            is_certain = bool(self._types & CLASS_LOSSES) and len(runner.outputs) == 1
            is_picture = shape[0] == 3 or shape[2] in (1, 3)
            if self._is_untold and not (is_certain or is_picture):
                return replace(meaning.deciding(decision), is_presumed=True)
        else:
            return meaning
        return meaning.deciding(decision) if is_certain else replace(meaning, decision=decision)
