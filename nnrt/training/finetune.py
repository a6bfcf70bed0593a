"""Pointing a model at other data, with a new loss or last layer if they are asked for."""

import math
from collections.abc import Mapping
from pathlib import Path

from nnrt.base.errors import listing, located, require
from nnrt.base.naming import unused
from nnrt.data.class_names import class_names_in, with_class_names
from nnrt.data.columns import Column
from nnrt.data.dataset import Overview, open_dataset, overview
from nnrt.data.recipe import Recipe
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.format.files import SOLVER_STATE_SUFFIX
from nnrt.runtime.bound_network import public_name
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.model_data import ModelData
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
from nnrt.training.finetune_jobs import (
    Ends,
    add_monitors,
    add_training,
    inputs_of,
    jobs_of,
    main_output,
)
from nnrt.training.finetune_network import (
    BINARY,
    CROSS_ENTROPY,
    LOSSES,
    SQUARED_ERROR,
    Editor,
    keep_only,
)

__all__ = ["LOSSES", "retarget"]

_DEFAULT_BATCH_SIZE = 32
_USUAL_INPUT, _USUAL_TARGET = "x", "y"


def retarget(
    model: ModelData,
    *,
    data: Path | None,
    valid: Path | None,
    loss: str | None,
    classes: int | None,
    batch_size: int | None,
    datasets: Mapping[str, Path],
    style: CsvStyle = ANY_STYLE,
) -> list[str]:
    """Rewrite the model in place, the same way each time. Returns lines that describe the set-up.

    `datasets` only says where the model's own datasets are. `data` is new data to train on.
    """
    require(loss is None or loss in LOSSES, f"expected a loss of {listing(LOSSES)}, found {loss!r}")
    description, lines = model.description, []
    with located(model.label):
        for name, path in datasets.items():
            point_at(find(description.dataset, name, "dataset"), path)
        require(
            data or description.optimizer,
            "expected an optimizer to train with, found none; --data FILE fine-tunes without one",
        )
        if not (data or valid or loss or classes is not None):
            return []
    summary = overview(data, _expected_names(description), style) if data else None
    with located(model.label):
        is_new = not description.optimizer
        if is_new or loss or classes is not None:
            lines += _rebuild(model, summary, loss, classes, batch_size)
        if data and summary:
            lines += set_training_data(model, data, summary, batch_size)
            require_room_for_classes(model, summary)
        if valid:
            lines += set_validation_data(model, valid)
        elif data:
            lines += drop_validation(model, datasets)
        in_use = {name for job in readers_of(description) for name in job.dataset_name}
        keep_only(description.dataset, lambda dataset: dataset.name in in_use)
        if data:
            match_batch_sizes(model)
    if data or loss or classes is not None:
        lines.append(_forget_solver_state(model))
    return lines


def _expected_names(description: pb.NNablaProtoBuf) -> list[str]:
    names = [public_name(entry) for job in jobs_of(description) for entry in job.data_variable]
    free = [] if names else [v.name for network in description.network for v in network.variable]
    return list(dict.fromkeys([*names, *free, _USUAL_INPUT, _USUAL_TARGET]))


def _rebuild(
    model: ModelData,
    data: Overview | None,
    loss: str | None,
    classes: int | None,
    batch_size: int | None,
) -> list[str]:
    """Make the networks and jobs for a new loss or last layer, or for a file that has none."""
    description, lines = model.description, []
    executor = describe_executor(model, None, None)
    if not description.executor:
        description.executor.append(executor)
    executor = find(description.executor, executor.name, "executor")  # not a copy: it is edited
    editor, output = Editor(model, executor.network_name), main_output(executor).variable_name
    if data and not description.optimizer:
        lines += _match_input(executor, data)
        executor.no_image_normalization = is_fed_raw(model, executor)
    target = _target_name(model, executor, data)
    if loss is None:
        loss = CROSS_ENTROPY if classes is not None else _usual_loss(editor, output, data, target)
    if data and not description.optimizer:
        size = batch_size or editor.bound(output).length_for(min(data.rows, _DEFAULT_BATCH_SIZE))
        add_training(model, executor, size)
        dataset = description.dataset.add(
            name=unused("Training", by_name(description.dataset)),
            batch_size=size,
            shuffle=True,
            no_image_normalization=executor.no_image_normalization,
        )
        description.optimizer[0].dataset_name.append(dataset.name)
        if not description.monitor:
            add_monitors(model, ["train_error"])
        config = description.training_config
        config.max_epoch = config.max_epoch or DEFAULT_EPOCHS
        config.monitor_interval, config.save_best = 1, True
        lines.append(f"Made a training network from {executor.network_name!r}")
    is_map, divisor = editor.is_map(output), 1
    if data and is_map and (labels := _target_column(model, data, target)):
        is_map = math.prod(labels.sample_shape()) > 1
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
    measure = "the share of wrong answers" if LOSSES[loss].activation else "the loss"
    name = public_name(main_output(executor))
    return [*lines, f"Loss: {loss} of {name!r} against column {target!r}; monitors give {measure}"]


def _target_column(model: ModelData, data: Overview, target: str) -> Column | None:
    description = model.description
    names = description.optimizer[0].dataset_name
    owner = find(description.dataset, names[0], "dataset") if names else description.executor[0]
    classes, scales = class_names_in(model.attachments), not owner.no_image_normalization
    reading = Reading(classes=classes, scales_targets=scales, style=data.style)
    dataset = open_dataset(data.path, [target], reading, Budget(0))
    return dataset.columns.get(target)


def _match_input(executor: pb.Executor, data: Overview) -> list[str]:
    """A network's only input reads the column `x`, whatever the file calls it."""
    if len(executor.data_variable) != 1 or _USUAL_INPUT not in data.variables:
        return []
    if (name := public_name(entry := executor.data_variable[0])) in data.variables:
        return []
    entry.data_name = _USUAL_INPUT
    return [f"Input {name!r} reads column {_USUAL_INPUT!r}, and has that name from now on"]


def _target_name(model: ModelData, executor: pb.Executor, data: Overview | None) -> str:
    """The data variable that holds the right answers."""
    description, inputs = model.description, inputs_of(model, executor)
    require(inputs, f"executor {executor.name!r} takes no data, so it has nothing to predict")
    if description.optimizer:
        names = [public_name(x) for job in description.optimizer for x in job.data_variable]
    else:
        names = data.variables if data else []
    others = [name for name in dict.fromkeys(names) if name not in inputs and name[:1] != "%"]
    for name in (public_name(main_output(executor)).rstrip("'"), _USUAL_TARGET):
        if name in others:
            return name
    require(
        len(others) == 1,
        f"expected the inputs {listing(sorted(inputs))} and one more variable, such as "
        f"{_USUAL_TARGET!r}, for the right answers; found {listing(dict.fromkeys(names))}",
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
    named = data is not None and len(data.class_names.get(target, ())) == 2
    return BINARY if named and math.prod(sample) == 1 else SQUARED_ERROR


def _forget_solver_state(model: ModelData) -> str:
    model.attachments = {
        name: content
        for name, content in model.attachments.items()
        if not name.endswith(SOLVER_STATE_SUFFIX)
    }
    for optimizer in model.description.optimizer:
        optimizer.solver.states.clear()
    solvers = dict.fromkeys(optimizer.solver.type for optimizer in model.description.optimizer)
    return f"Solver: {', '.join(solvers)}, with its state started afresh"
