"""Pointing a model at other data, with a new loss or last layer if they are asked for."""

import math
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from nnrt.base.errors import listing, located, require
from nnrt.base.names import unused
from nnrt.data.class_names import class_names_in, with_class_names
from nnrt.data.columns import Column
from nnrt.data.dataset import Overview, open_dataset, overview
from nnrt.data.recipe import Recipe
from nnrt.data.sample_reader import USUAL_INPUT, USUAL_TARGET, Reading
from nnrt.data.storage import Budget
from nnrt.data.text import CsvStyle
from nnrt.network.description import DatasetSpec, Description, ExecutorSpec, by_name, find, first_of
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.training.checkpoint import Settings, without_any_state
from nnrt.training.finetune_data import (
    DEFAULT_EPOCHS,
    drop_validation,
    is_fed_raw,
    match_batch_sizes,
    point_at,
    readers_of,
    require_room_for_classes,
    set_training_data,
    set_validation_data,
)
from nnrt.training.finetune_jobs import Ends, add_monitor, add_training, inputs_of, main_output
from nnrt.training.finetune_network import BINARY, CROSS_ENTROPY, LOSSES, SQUARED_ERROR, Editor

_DEFAULT_BATCH_SIZE = 32


class Retargeting(NamedTuple):
    """`datasets` only says where the model's own datasets are. `data` is new data to train on."""

    data: Path | None = None
    valid: Path | None = None
    loss: str | None = None
    classes: int | None = None
    datasets: Mapping[str, Path] = {}


def retarget(
    model: ModelData,
    target: Retargeting,
    settings: Settings,
    style: CsvStyle,
    is_resumed: bool = False,
) -> list[str]:
    """Rewrite the model in place, the same way each time. Returns lines about the set-up."""
    (data, valid, loss, classes, datasets), batch_size = target, settings.batch_size
    recipe = Recipe.saved_in(model.attachments)
    if classes and recipe.pixels == "unstated" and not settings.controls.freeze:
        # The old outputs go and every weight learns, so the new model's scaling is ours to choose.
        model.attachments = Recipe(pixels="unit").added_to(model.attachments)
    require(loss is None or loss in LOSSES, f"expected a loss of {listing(LOSSES)}, found {loss!r}")
    description, lines = model.description, []
    with located(model.label):
        for name, path in datasets.items():
            point_at(find(description.datasets, name, "dataset"), path)
        require(
            data or description.optimizers,
            "expected an optimizer to train with, found none; `data='FILE'` fine-tunes without one",
        )
        if not (data or valid or loss or classes is not None):
            return []
    summary = overview(data, _expected_names(description), style) if data else None
    with located(model.label):
        if not description.optimizers or loss or classes is not None:
            lines += _rebuild(model, summary, loss, classes, batch_size)
        if data and summary:
            lines += set_training_data(model, data, summary, batch_size)
            require_room_for_classes(model, summary)
        if valid:
            lines += set_validation_data(model, valid)
        elif data:
            lines += drop_validation(model, datasets)
        in_use = {name for job in readers_of(description) for name in job.datasets}
        description.datasets = by_name(x for x in description.datasets.values() if x.name in in_use)
        if data:
            match_batch_sizes(model)
    if (data or loss or classes is not None) and not is_resumed:
        forget_solver_state(model)
        kinds = dict.fromkeys(job.solver.type for job in description.optimizers.values())
        lines.append(f"Solver: {', '.join(kinds)}, with its state started afresh")
    return lines


def _expected_names(description: Description) -> list[str]:
    names = [entry.name for job in description.jobs() for entry in job.inputs]
    free = [] if names else [name for x in description.networks.values() for name in x.variables]
    return list(dict.fromkeys([*names, *free, USUAL_INPUT, USUAL_TARGET]))


def _rebuild(
    model: ModelData,
    data: Overview | None,
    loss: str | None,
    classes: int | None,
    batch_size: int | None,
) -> list[str]:
    """Make the networks and jobs for a new loss or last layer, or for a file that has none."""
    description, lines = model.description, []
    executor = describe_executor(model)
    description.executors.setdefault(executor.name, executor)
    own_inputs, is_new = deepcopy(executor.inputs), not description.optimizers
    editor, output = Editor(model, executor.network), main_output(executor).variable
    if data and is_new:
        lines += _match_input(executor, data, keeps_name=editor.network.has_types)
        executor.takes_raw_pixels = is_fed_raw(model, executor)
    target = _target_name(model, executor, data)
    if loss is None:
        loss = CROSS_ENTROPY if classes is not None else _usual_loss(editor, output, data, target)
    if data and is_new:
        size = batch_size or editor.bound(output).length_for(min(data.rows, _DEFAULT_BATCH_SIZE))
        add_training(model, executor, size)
        name = unused("Training", description.datasets)
        description.datasets[name] = DatasetSpec(name, "", size, True, executor.takes_raw_pixels)
        first_of(description.optimizers).datasets.append(name)
        if not description.monitors:
            add_monitor(model, "train_error")
        config = description.training
        config.max_epoch = config.max_epoch or DEFAULT_EPOCHS
        config.monitor_interval, config.save_best = 1, True
        lines.append(f"Made a training network from {executor.network!r}")
    is_map, divisor = editor.is_map(output), 1
    if data and is_map and (labels := _target_column(model, data, target)):
        is_map = math.prod(labels.sample_shape) > 1
        divisor = labels.divisor if loss == CROSS_ENTROPY else 1
    saved = Recipe.saved_in(model.attachments)
    if saved.resize == "crop" and (is_map or not LOSSES[loss].activation):
        # That was for classes, and the new labels may be positions.
        model.attachments = saved._replace(resize=None).replacing_that_of(model.attachments)
    ends = Ends(model, executor, target, loss, divisor)
    if classes is None:
        ends.set_loss()
    else:
        least = 2 if loss == CROSS_ENTROPY else 1
        require(classes >= least, f"{loss} needs at least {least} classes, found {classes}")
        lines.append(ends.replace_head(classes, is_map))
        model.attachments = with_class_names(model.attachments, [])
    if editor.network.has_types:
        executor.inputs = own_inputs
    measure = "the share of wrong answers" if LOSSES[loss].activation else "the loss"
    name = main_output(executor).name
    return [*lines, f"Loss: {loss} of {name!r} against column {target!r}; monitors give {measure}"]


def _target_column(model: ModelData, data: Overview, target: str) -> Column | None:
    description = model.description
    names = first_of(description.optimizers).datasets
    owner: ExecutorSpec | DatasetSpec = first_of(description.executors)
    if names:
        owner = find(description.datasets, names[0], "dataset")
    classes, scales = class_names_in(model.attachments), not owner.takes_raw_pixels
    reading = Reading(classes=classes, scales_targets=scales, style=data.style)
    dataset = open_dataset(data.path, [target], reading, Budget(0))
    return dataset.columns.get(target)


def _match_input(executor: ExecutorSpec, data: Overview, keeps_name: bool) -> list[str]:
    """A network's only input reads the column `x`, whatever the file calls it."""
    if len(executor.inputs) != 1 or USUAL_INPUT not in data.variables:
        return []
    if (name := (entry := executor.inputs[0]).name) in data.variables:
        return []
    entry.data_name = USUAL_INPUT
    renamed = "" if keeps_name else ", and has that name from now on"
    return [f"Input {name!r} reads column {USUAL_INPUT!r}{renamed}"]


def _target_name(model: ModelData, executor: ExecutorSpec, data: Overview | None) -> str:
    """The data variable that holds the right answers."""
    description, inputs = model.description, inputs_of(model, executor)
    require(inputs, f"executor {executor.name!r} takes no data, so it has nothing to predict")
    if description.optimizers:
        names = [x.name for job in description.optimizers.values() for x in job.inputs]
    else:
        names = data.variables if data else []
    others = [name for name in dict.fromkeys(names) if name not in inputs and name[:1] != "%"]
    for name in (main_output(executor).name.rstrip("'"), USUAL_TARGET):
        if name in others:
            return name
    require(
        len(others) == 1,
        f"expected the inputs {listing(sorted(inputs))} and one more variable, such as "
        f"{USUAL_TARGET!r}, for the right answers; found {listing(dict.fromkeys(names))}",
    )
    return others[0]


def _usual_loss(editor: Editor, output: str, data: Overview | None, target: str) -> str:
    """By the last activation or, failing that, by whether one label stands for several scores."""
    if natural := editor.natural_loss(output):
        return natural
    sample = editor.shape(output)[1:]
    is_label = data is not None and data.widths.get(target) == 1
    if is_label and sum(size > 1 for size in sample) == 1:
        return CROSS_ENTROPY
    named = len(data.class_names.get(target, ())) if data and target not in data.boxes else 0
    if named and editor.is_map(output):
        has_scores = len(sample) > 2 and editor.shape(output)[editor.class_axis(output)] > 1
        return CROSS_ENTROPY if has_scores else BINARY
    return BINARY if named == 2 and math.prod(sample) == 1 else SQUARED_ERROR


def forget_solver_state(model: ModelData) -> None:
    model.attachments = without_any_state(model.attachments)
    for optimizer in model.description.optimizers.values():
        optimizer.solver.states = b""
