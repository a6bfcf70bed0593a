"""The one number that is explained, and its gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import listing, require, suggestion
from nnrt.data.class_names import Classes, require_use_for
from nnrt.network.description import Role
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_FUNCTIONS, CLASS_LOSSES
from nnrt.tasks.explanation.subject import Subject

_KEEP_THE_ORDER = ("Identity", "Reshape")
_SCORES, _OUTPUT, _LAYER = "<scores>", "<output>", "<layer>"


class Scores(NamedTuple):
    """Where an output's scores are. A softmax or a sigmoid would flatten their gradients."""

    variable: str
    before: str | None  # the type of the function that is left out
    axis: int  # of the classes
    is_map: bool  # whether it has scores for many places
    is_binary: bool  # whether it has one score, for class 1 against class 0
    are_amounts: bool  # whether the model was trained for something else than classes


def scores_of(subject: Subject, output: str) -> Scores:
    graph, model = subject.bound.graph, subject.model
    producers, variable = graph.network.producers(), subject.job.outputs[output]
    last = producers.get(variable)
    while last and last.type in _KEEP_THE_ORDER:
        last = producers.get(last.inputs[0])
    kinds, before = model.function_types(), None
    has_classes = bool(kinds & (CLASS_LOSSES | BINARY_LOSSES))
    are_amounts = bool(model.description.optimizers) and not has_classes
    if last and (last.type in CLASS_FUNCTIONS or (last.type == "Sigmoid" and not are_amounts)):
        variable, before, are_amounts = last.inputs[0], last.type, False

    shape = graph.value(variable).shape or (1,)
    long = [axis for axis, size in enumerate(shape) if size > 1 and axis >= subject.is_batched]
    if last and before in CLASS_FUNCTIONS:
        axis = last.arguments["axis"] % len(shape)
    else:  # maps have their channels first, and sequences last
        axis = 1 if len(long) > 1 and len(shape) > 3 else [len(shape) - 1, *long][-1]
    count = shape[axis] if axis in long else 1
    is_binary = count == 1 and (before == "Sigmoid" or bool(kinds & BINARY_LOSSES))
    is_map = bool({*long} - {axis})
    are_amounts |= not (before or has_classes) and (is_map or count == 1)
    return Scores(variable, before, axis, is_map, is_binary, are_amounts)


class Score:
    """One class's score, as a function of input `wrt`. In a map, it is the mean over its places.

    Its gradients are for that input, or else for the variable `layer`.
    """

    def __init__(
        self, subject: Subject, output: str, scores: Scores, wrt: str, layer: str | None, rows: int
    ) -> None:
        self._subject, self._scores, self._input = subject, scores, wrt
        self._wrt = _LAYER if layer else wrt
        variables = {_SCORES: scores.variable, _OUTPUT: subject.job.outputs[output], _LAYER: layer}
        job = replace(subject.job, results=[Role(x, name) for name, x in variables.items() if x])
        self._rows = subject.bound.length_for(rows) if subject.is_batched else 1
        self._executor = subject.executor_for(job, self._rows, [self._wrt])
        results = self._forward([subject.arrays[wrt]])
        self._shape = shape = results[_SCORES].shape
        self._own = {name: self._by_row(y)[0] for name, y in results.items()}
        is_single = scores.axis < subject.is_batched or not shape
        self._layout = (
            -1,
            1 if is_single else shape[scores.axis],
            math.prod(shape[scores.axis + 1 :]),
        )
        self._weights = np.zeros(self._own[_SCORES].size)
        require(
            np.isfinite(self._own[_SCORES]).all(),
            f"output {output!r} is NaN or infinite for this input, so there is nothing to explain",
        )

    @property
    def classes(self) -> int:
        return 2 if self._scores.is_binary else self._layout[1]

    def choose(self, wanted: int | str | None, labels: Sequence[str]) -> tuple[int, str | None]:
        """Settle the class, which by default is the model's answer. Gives its number and name."""
        scores, count = self._scores, self.classes
        require_use_for(labels, [count])
        names = labels or self._subject.class_names(count)
        table = self._own[_SCORES].reshape(self._layout)
        winners = (table[:, 0] >= 0).astype(int) if scores.is_binary else table.argmax(1)
        if wanted is not None:
            number = _number_of(wanted, names, count)
        elif scores.are_amounts and not names:
            require(
                not scores.is_map,
                "the output is a map that the model does not call classes; give `class_` with the "
                f"channel to explain, from 0 to {count - 1}",
            )
            number = 0
        else:  # in a map, class 0 is the background by custom
            number = int(np.bincount(winners[winners > 0], minlength=1).argmax())
        places = winners == number
        places |= not places.any() or (scores.are_amounts and not names)
        share = places / places.sum()
        self._is_against = scores.is_binary and number == 0
        weights = self._weights.reshape(self._layout)
        weights[:, 0 if scores.is_binary else number] = -share if self._is_against else share
        return number, names[number] if names else None

    @property
    def value(self) -> float:
        return self._weighed(self._own[_SCORES])

    @property
    def output_value(self) -> float:
        """What the output itself has for the class, such as a probability."""
        value = self._weighed(self._own[_OUTPUT])
        return 1 + value if self._is_against and self._scores.before else value

    @property
    def activations(self) -> Array:
        return np.asarray(self._own[_LAYER])

    def at(self, point: Array) -> float:
        return self._weighed(self._by_row(self._forward([point])[_SCORES])[0])

    def gradients(self, points: Iterator[Array]) -> Iterator[Array]:
        seed = np.tile(self._weights, self._rows).reshape(self._shape)
        while batch := [point for _, point in zip(range(self._rows), points, strict=False)]:
            self._forward(batch)
            found = self._executor.backward({_SCORES: seed})[self._wrt]
            require(np.isfinite(found).all(), "the score's gradients are NaN or infinite")
            yield from self._by_row(found)[: len(batch)]

    def _weighed(self, values: Array) -> float:
        chosen = self._weights != 0  # another class may have an infinity
        return float(values.ravel()[chosen] @ self._weights[chosen])

    def _forward(self, points: Sequence[Array]) -> dict[str, Array]:
        """Every batch is filled up, so that one program serves all."""
        inputs = {name: self._subject.arrays[name] for name in self._executor.inputs}
        if not self._subject.is_batched:
            return self._executor.forward(inputs | {self._input: points[0]})
        inputs = {name: np.stack([x] * self._rows) for name, x in inputs.items()}
        filled = np.stack([*points, *[points[-1]] * (self._rows - len(points))])
        return self._executor.forward(inputs | {self._input: filled})

    def _by_row(self, array: Array) -> Array:
        if not self._subject.is_batched:
            return np.expand_dims(array, 0)
        return array if len(array) == self._rows else array.reshape(self._rows, -1)


def _number_of(wanted: int | str, names: Sequence[str], count: int) -> int:
    """A name wins over the number that it spells."""
    number = Classes(names).number_of(wanted) if isinstance(wanted, str) else wanted
    if number is None and str(wanted).isdecimal() and len(str(wanted)) < 20:
        number = int(wanted)
    known = f", or one of {listing(names)}" if names else ""
    require(
        number is not None and 0 <= number < count,
        f"`class_` must be a number from 0 to {count - 1}{known}; found {wanted!r}"
        + suggestion(str(wanted), names),
    )
    return int(number or 0)
