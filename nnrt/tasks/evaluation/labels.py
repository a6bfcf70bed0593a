"""What a dataset's labels show of an output whose model does not say what it is."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.data.class_names import Classes
from nnrt.data.columns import fits
from nnrt.data.dataset import Dataset
from nnrt.data.sheet import INDEX, variable_of
from nnrt.tasks.evaluation.boxes import is_list_of_boxes
from nnrt.tasks.evaluation.kinds import Meaning
from nnrt.tasks.evaluation.samples import Samples

_FILES_INSPECTED = 16
# These may give the number of a class, whose distance from the label means nothing.
_MAY_CHOOSE = ("Max", "Min", "Sort", "TopKData", "Cast", "Round", "Floor", "Ceil")
_NORMAL = ("normal", "ok", "good", "healthy", "正常", "良品")


def label_of(meaning: Meaning, dataset: Dataset) -> str:
    """The variable that has the output's labels. Empty if there is none."""
    return next((name for name in meaning.labels if name in dataset), "")


def titles_of(variable: str, headings: Sequence[str]) -> list[str]:
    """What each column of a variable is called, as `price` in `y__0:price`."""
    own = [heading for heading in headings if variable_of(heading).lower() == variable.lower()]
    own.sort(key=lambda heading: int(match[1]) if (match := INDEX.match(heading)) else 0)
    return [x.partition(":")[2].partition(";")[0].strip() or x.strip() for x in own]


def classes_in(variable: str, samples: Samples) -> Sequence[str]:
    """The names of its classes, from a CSV's header or from the subfolders of pictures."""
    heading = next((x for x in samples.headings if variable_of(x) == variable), "")
    return samples.dataset.class_names.get(variable, heading.split(";")[1:])


def normal_class(names: Sequence[str], given: str | int | None) -> int | None:
    """The one of `names` that the user gave, or else the only one whose name says it is normal."""
    words = _NORMAL if given is None else [str(given)]
    found = {Classes(names).number_of(word) for word in words} - {None}
    return found.pop() if len(found) == 1 else None


def settled(meaning: Meaning, samples: Samples) -> Meaning:
    """With the kind that its labels show, if it had none and they show one."""
    label = label_of(meaning, samples.dataset)
    if not label or (meaning.kind and not meaning.is_presumed):
        return meaning
    is_matrix = len(samples.dataset.columns[label].sample_shape) == 2
    if is_matrix and titles_of(label, samples.headings) == ["boxes"]:
        return meaning.being("detection" if is_list_of_boxes(meaning.shape) else None)
    try:
        return _by_values(meaning, samples.dataset, label)
    except NnrtError:  # they are no labels of this output
        return meaning


def _by_values(meaning: Meaning, dataset: Dataset, label: str) -> Meaning:
    stored, decision = dataset.columns[label].sample_shape, meaning.decision
    are_classes = decision is not None and math.prod(decision.places) == math.prod(stored)
    if not (are_classes or fits(stored, meaning.shape)):
        return meaning
    are_whole = are_binary = are_one_hot = True
    for values in _blocks(dataset, label):
        are_whole &= bool(np.array_equal(values, values.round(), equal_nan=True))
        are_binary &= bool(np.isin(values, (-1, 0, 1)).all())
        are_one_hot &= bool((values.reshape(len(values), -1).sum(1) == 1).all())
        if decision and are_classes and (decision.axis is not None or meaning.size > 1):
            decision.expected(values.reshape(len(values), *decision.places))
    if decision and are_classes and decision.axis is not None:
        # An autoencoder's output and its rows marked as normal or not would look the same.
        may_reconstruct = meaning.mirrors and are_binary and decision.classes > 2
        is_stray = math.prod(stored) == 1 and may_reconstruct
        return meaning if is_stray else meaning.deciding(decision)
    if are_binary:
        return _with_binary_labels(meaning, are_one_hot)
    is_table = next(dataset.numbers(label), None) is not None
    are_amounts = not are_whole or (is_table and meaning.last not in _MAY_CHOOSE)
    is_read_as_mask = are_classes and meaning.size > 1
    if are_amounts and not (dataset.class_names.get(label) or is_read_as_mask):
        return meaning.being("regression")
    return meaning


def _with_binary_labels(meaning: Meaning, are_one_hot: bool) -> Meaning:
    """For labels that have a 0 or a 1 for each value of the output."""
    decision = meaning.decision
    is_list = len(meaning.long_axes) == 1
    if decision and (decision.axis is None or (is_list and are_one_hot)):
        return meaning.deciding(decision)
    if is_list and meaning.is_probability:
        return meaning.being("binary")
    return meaning


def _blocks(dataset: Dataset, label: str) -> Iterator[Array]:
    """All labels that the CSV itself holds, or the first few files."""
    if next(dataset.numbers(label), None) is not None:
        yield from (values for _, values in dataset.numbers(label))
    else:
        shape = dataset.columns[label].sample_shape
        for row in range(min(len(dataset), _FILES_INSPECTED)):
            yield dataset.columns[label].read(np.array([row]), shape)
