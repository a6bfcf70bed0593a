"""Which outputs are classes, and which variable of the data holds their labels."""

import math
import warnings
from collections.abc import Sequence

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtWarning, SampleError, listing
from nnrt.data.class_names import class_names_in
from nnrt.evaluation.runner import Runner
from nnrt.evaluation.samples import USUAL_LABEL, Samples
from nnrt.evaluation.scores import Decision, Tally
from nnrt.format.messages import arguments
from nnrt.runtime.contents import Contents

_CLASS_FUNCTIONS = ("Softmax", "LogSoftmax")
_CLASS_LOSSES = {"SoftmaxCrossEntropy", "CategoricalCrossEntropy"}
_BINARY_LOSSES = {"SigmoidCrossEntropy", "BinaryCrossEntropy"}


def label_variables(runner: Runner, output: str) -> list[str]:
    """Console calls the prediction of `y` `y'`."""
    names = [output.rstrip("'"), *[USUAL_LABEL] * (len(runner.outputs) == 1)]
    if names[0] in runner.inputs:
        return []  # it reconstructs its input
    return [name for name in dict.fromkeys(names) if name not in runner.inputs]


def decision_for(contents: Contents, runner: Runner, output: str) -> tuple[Decision | None, bool]:
    """How the output would give classes, and whether the model itself says that it does."""
    shape, call = runner.outputs[output], runner.last_calls[output]
    last = call.function.type if call else ""
    kinds = {f.type for network in contents.description.network for f in network.function}
    untold = not contents.description.optimizer
    long = [axis for axis, size in enumerate(shape) if size > 1]
    is_map = len(shape) == 3 and len(long) > 1
    if call and last in _CLASS_FUNCTIONS:
        axis = arguments(call.function)["axis"] % (len(shape) + 1) - 1
        return (Decision(shape, axis), True) if axis in long else (None, False)
    if last == "Sigmoid" and (not long or (is_map and shape[0] == 1)):
        is_binary = bool(kinds & _BINARY_LOSSES) or (untold and not long)
        return Decision(shape, None), is_binary and bool(label_variables(runner, output))
    if len(long) == 1:
        return Decision(shape, long[0]), runner.is_classifier(output)
    if is_map and shape[0] > 1:
        trained_on_classes = bool(kinds & _CLASS_LOSSES) and len(runner.outputs) == 1
        is_picture = shape[0] == 3 or shape[2] in (1, 3)
        return Decision(shape, 0), trained_on_classes or (untold and not is_picture)
    return None, False


class Judge:
    """Counts the classes of one output."""

    def __init__(self, tally: Tally, label: tuple[str, Shape] | None, scale: int) -> None:
        self.tally, self._label, self._scale = tally, label, scale

    @property
    def shapes(self) -> dict[str, Shape]:
        """What it needs from the dataset."""
        return dict([self._label] if self._label else [])

    def expected(self, labels: Array) -> Array:
        return self.tally.decision.expected(
            labels if self._scale == 1 else (labels * self._scale).round()
        )

    def add(self, scores: Array, labels: Sequence[Array]) -> Array:
        """`labels` has an array for each of `shapes`. Returns the predicted classes."""
        predicted = self.tally.decision.predicted(scores)
        self.tally.add(predicted, self.expected(labels[0]) if labels else None)
        return predicted


def judge_for(contents: Contents, runner: Runner, output: str, samples: Samples) -> Judge | None:
    """None unless the model, or else a column of valid labels, shows that these are classes."""
    decision, is_certain = decision_for(contents, runner, output)
    if decision is None:
        return None
    dataset, label, scale = samples.dataset, None, 1
    name = next((name for name in label_variables(runner, output) if name in dataset), None)
    if name and (shape := decision.label_shape(dataset.columns[name].sample_shape())) is not None:
        label = name, shape
    is_single = label is not None and math.prod(label[1]) == 1
    if not (is_certain or (is_single and decision.axis is not None)):
        return None
    if label and decision.axis is not None:
        scale = dataset.columns[label[0]].divisor  # an image of labels holds them unscaled
    names = list(samples.class_names.get(name or "", ()))
    saved = class_names_in(contents.attachments, decision.classes)
    if saved and names and saved[: len(names)] != names:
        warnings.warn(
            f"the model's classes are {listing(saved)}, but those of the data are {listing(names)}",
            NnrtWarning,
            stacklevel=2,
        )
    if names:
        names = [*names, *map(str, range(len(names), decision.classes))]
    judge = Judge(Tally(output, decision, saved or names, label is not None), label, scale)
    for rows, labels in dataset.numbers(label[0]) if label else ():
        try:
            judge.expected(labels.reshape(len(rows), *judge.shapes[name or ""]))
        except SampleError as error:
            if not is_certain:
                return None
            raise error.within(
                f"{dataset.table.place(rows[error.row])}: variable {name!r}"
            ) from None
    return judge
