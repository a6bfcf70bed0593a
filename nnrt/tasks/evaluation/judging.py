"""Which outputs are classes, and which variable of the data holds their labels."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import SampleError, require
from nnrt.data.class_names import Classes, class_names_in, names_for_outputs
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_FUNCTIONS, CLASS_LOSSES
from nnrt.tasks.evaluation.runner import Runner
from nnrt.tasks.evaluation.samples import USUAL_LABEL, Samples
from nnrt.tasks.evaluation.scores import Decision, Tally


def label_variables(runner: Runner, output: str) -> list[str]:
    """Console calls the prediction of `y` `y'`."""
    names = [output.rstrip("'"), *[USUAL_LABEL] * (len(runner.outputs) == 1)]
    if names[0] in runner.inputs:
        return []  # it reconstructs its input
    return [name for name in dict.fromkeys(names) if name not in runner.inputs]


def decision_for(model: ModelData, runner: Runner, output: str) -> tuple[Decision | None, bool]:
    """How the output would give classes, and whether the model itself says that it does."""
    shape, call = runner.outputs[output], runner.last_calls[output]
    last = call.function.type if call else ""
    kinds = model.function_types()
    untold = not model.description.optimizers
    long = [axis for axis, size in enumerate(shape) if size > 1]
    is_map = len(shape) == 3 and len(long) > 1
    if call and last in CLASS_FUNCTIONS:
        axis = call.function.arguments["axis"] % (len(shape) + 1) - 1
        return (Decision(shape, axis), True) if axis in long else (None, False)
    if last == "Sigmoid" and (not long or (is_map and shape[0] == 1)):
        is_binary = bool(kinds & BINARY_LOSSES) or (untold and not long)
        return Decision(shape, None), is_binary and bool(label_variables(runner, output))
    if len(long) == 1:
        return Decision(shape, long[0]), runner.is_classifier(output)
    if is_map and shape[0] > 1:
        trained_on_classes = bool(kinds & CLASS_LOSSES) and len(runner.outputs) == 1
        is_picture = shape[0] == 3 or shape[2] in (1, 3)
        return Decision(shape, 0), trained_on_classes or (untold and not is_picture)
    return None, False


class Judge:
    """Counts the classes of one output."""

    def __init__(self, tally: Tally, label: tuple[str, Shape] | None) -> None:
        self.tally, self._label = tally, label

    @property
    def shapes(self) -> dict[str, Shape]:
        """What it needs from the dataset."""
        return dict([self._label] if self._label else [])

    def expected(self, labels: Array) -> Array:
        return self.tally.decision.expected(labels)

    def add(self, scores: Array, labels: Sequence[Array]) -> Array:
        """`labels` has an array for each of `shapes`. Returns the predicted classes."""
        predicted = self.tally.decision.predicted(scores)
        self.tally.add(predicted, self.expected(labels[0]) if labels else None)
        return predicted


def judge_for(
    model: ModelData, runner: Runner, output: str, samples: Samples, given: Sequence[str]
) -> Judge | None:
    """None unless the model, or else a column of valid labels, shows that these are classes.

    `given` has the user's names for the classes, if any.
    """
    decision, is_certain = decision_for(model, runner, output)
    if decision is None:
        return None
    dataset, label = samples.dataset, None
    name = next((name for name in label_variables(runner, output) if name in dataset), "")
    stored = dataset.columns[name].sample_shape() if name else ()
    if name and (shape := decision.label_shape(stored)) is not None:
        label = name, shape
    is_single = label is not None and math.prod(label[1]) == 1
    if not (is_certain or (is_single and decision.axis is not None)):
        return None
    # One class for a whole picture says nothing of a map, which may just hold features.
    is_unrelated = math.prod(stored) == 1 < math.prod(decision.places)
    require(
        label or not name or is_unrelated or len(runner.outputs) > 1,
        f"{dataset.table.path}: the labels in {name!r} have shape {stored}, but output {output!r} "
        f"needs {decision.places}, or {decision.shape} if they are one-hot; a picture of labels "
        "must be grey or have a palette",
    )
    saved = class_names_in(model.attachments, decision.classes)
    shown = given if len(given) == decision.classes else saved
    if label and (own := dataset.class_names.get(name)):
        known = next((x for x in (shown, saved) if Classes(x).knows_any(own)), None)
        # The saved names are those of one output, and the user's may be translations.
        if known is None and (not saved or len(runner.outputs) > 1):
            known = names_for_outputs(own, decision.classes)
            shown = shown if shown is given else known[: decision.classes]
        cure = "`labels` gives the outputs other names, in their order"
        dataset.renumber(name, known or saved, cure)
    judge = Judge(Tally(output, decision, shown, label is not None), label)
    for rows, labels in dataset.numbers(name) if label else ():
        try:
            judge.expected(labels.reshape(len(rows), *judge.shapes[name]))
        except SampleError as error:
            if not is_certain:
                return None
            raise error.within(
                f"{dataset.table.place(rows[error.row])}: variable {name!r}"
            ) from None
    return judge
