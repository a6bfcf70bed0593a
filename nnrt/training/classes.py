"""Matching the labels and classes of datasets with a model's losses and outputs."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, require
from nnrt.data.arrays import require_valid
from nnrt.data.class_names import Classes, class_names_in, names_for_outputs, with_class_names
from nnrt.data.dataset import Dataset
from nnrt.data.sample_reader import Labels
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, CLASS_LOSSES
from nnrt.training.finetune_jobs import main_output
from nnrt.training.finetune_network import Editor


def class_count(model: ModelData) -> int | None:
    """The outputs that the model has for classes, if it has such."""
    with suppress(NnrtError):  # a network that is not being run may be faulty
        if model.description.executors:
            executor = describe_executor(model)
            editor = Editor(model, executor.network)
            output = main_output(executor).variable
            return max(2, editor.shape(output)[editor.class_axis(output)])
    return None


def match_classes(model: ModelData, datasets: Sequence[Dataset]) -> list[str]:
    """Number all labels alike, and save the names. The first dataset is the one to train on.

    Returns lines that describe the classes.
    """
    by_variable: dict[str, Sequence[str]] = {}
    lines: list[str] = []
    for dataset in datasets:
        for variable, names in [(x, names) for x, names in dataset.class_names.items() if names]:
            if not by_variable:
                # The shape of a detector's output does not tell how many classes it has.
                outputs = None if variable in dataset.boxes else class_count(model)
                by_variable[variable] = classes = _model_classes(model, names, outputs)
                model.attachments = with_class_names(model.attachments, classes)
                lines.append(f"Classes: {listing(classes, most=20)}")
                if len(names) < len(classes):
                    lines.append(
                        f"Note: the data name {len(names)} classes, but the network has "
                        f"{len(classes)}; see `classes`"
                    )
            cure = "validation data may name only classes of the training data or the model"
            dataset.renumber(variable, by_variable.setdefault(variable, names), cure)
    return lines


def _model_classes(model: ModelData, names: Sequence[str], outputs: int | None) -> list[str]:
    """A class that the model knows keeps its output. Only a wholly new set takes outputs over."""
    count = max(len(names), outputs or 0)
    saved = class_names_in(model.attachments)
    saved += map(str, range(len(saved), count))
    named = Classes([name for number, name in enumerate(saved) if name != str(number)])
    if not named.knows_any(names):
        return names_for_outputs(names, count)
    new = [name for name in names if Classes(saved).number_of(name) is None]
    free = [n for n, name in enumerate(saved) if name == str(n) and name not in names]
    require(
        len(new) <= len(free),
        f"the model's classes are {listing(saved)}, and it has no output left for {listing(new)}; "
        f"`classes={len(names)}` gives it a new last layer for the data's classes",
    )
    for number, name in zip(free, new, strict=False):
        saved[number] = name
    return saved


def labels_of(bound: BoundNetwork) -> dict[str, Labels]:
    """By data name, the inputs that reach a loss unchanged."""
    found = first_read_by(bound, CLASS_LOSSES | BINARY_LOSSES, operand=1)
    return {name: "classes" if kind in CLASS_LOSSES else "binary" for name, kind in found.items()}


def first_read_by(bound: BoundNetwork, kinds: Collection[str], operand: int = 0) -> dict[str, str]:
    """By data name, the inputs that reach a function of these `kinds` unchanged, and its kind."""
    names, found = {port.variable: port.name for port in bound.ports}, {}
    for function in (call.function for call in bound.graph.calls):
        if function.type in ("Identity", "Reshape", "Unlink") and function.inputs[0] in names:
            names[function.outputs[0]] = names[function.inputs[0]]
        elif function.type in kinds and function.inputs[operand] in names:
            found[names[function.inputs[operand]]] = function.type
    return found


def check_labels(name: str, kind: Labels, rows: Array) -> None:
    """The losses themselves would cut a fraction off, or go on to negative values."""
    valid = rows == np.trunc(rows) if kind == "classes" else (rows >= 0) & (rows <= 1)
    expected = "whole numbers" if kind == "classes" else "from 0 to 1"
    rule = f"the loss needs the labels in {name!r} to be {expected}"
    cure = "`loss` and `classes` choose another loss"
    require_valid(valid, rows, lambda label: f"{rule}, found {label:g}; {cure}")
