"""Pointing a model at other data, with a new loss or last layer if they are asked for."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.data.class_names import with_class_names
from nnrt.data.columns import Column
from nnrt.data.dataset import Overview, open_dataset, overview
from nnrt.data.storage import Budget
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.format.files import SOLVER_STATE_SUFFIX
from nnrt.runtime.contents import Contents
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.wiring import public_name, runs_at
from nnrt.training.feeding import batch_size_for, locate_dataset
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
    unused,
)

__all__ = ["LOSSES", "retarget"]

_DEFAULT_EPOCHS = 10
_DEFAULT_BATCH_SIZE = 32
_USUAL_INPUT, _USUAL_TARGET = "x", "y"
_DECIDING_MONITOR = "valid_error"


def retarget(
    contents: Contents,
    *,
    data: Path | None,
    valid: Path | None,
    loss: str | None,
    classes: int | None,
    batch_size: int | None,
    datasets: Mapping[str, Path],
) -> list[str]:
    """Rewrite the model in place, the same way each time. Returns lines that describe the set-up.

    `datasets` only says where the model's own datasets are. `data` is new data to train on.
    """
    require(loss is None or loss in LOSSES, f"expected a loss of {listing(LOSSES)}, found {loss!r}")
    description, lines = contents.description, []
    with located(contents.label):
        for name, path in datasets.items():
            _point(find(description.dataset, name, "dataset"), path)
        if not (data or valid or loss or classes is not None):
            return []
        require(
            data or description.optimizer,
            "there is no optimizer or dataset; give the data to train on with --data FILE",
        )
    summary = overview(data, _expected_names(description)) if data else None
    with located(contents.label):
        is_new = not description.optimizer
        if is_new or loss or classes is not None:
            lines += _rebuild(contents, summary, loss, classes, batch_size)
        if data and summary:
            lines += _set_training_data(contents, data, summary, batch_size)
            lines += _name_classes(contents, summary, replaced=classes is not None)
        if valid:
            lines += _set_validation_data(contents, valid)
        elif data:
            lines += _drop_validation(contents, datasets, all_of_it=classes is not None)
        in_use = {name for job in _readers(description) for name in job.dataset_name}
        keep_only(description.dataset, lambda dataset: dataset.name in in_use)
    if valid and summary:
        _require_same_classes(summary, valid)
    if data or loss or classes is not None:
        lines.append(_forget_solver_state(contents))
    return lines


def _readers(description: pb.NNablaProtoBuf) -> list[pb.Optimizer | pb.Monitor]:
    return [*description.optimizer, *description.monitor]


def _point(dataset: pb.Dataset, path: Path) -> None:
    with located(path):
        path.stat()
    uri = str(path.resolve())  # a relative one would be looked for beside the model
    require(uri.isprintable(), f"expected a path of printable Unicode characters, found {uri!r}")
    dataset.uri = uri
    for field in ("cache_dir", "overwrite_cache", "create_cache_explicitly"):
        dataset.ClearField(field)


def _expected_names(description: pb.NNablaProtoBuf) -> list[str]:
    names = [public_name(entry) for job in jobs_of(description) for entry in job.data_variable]
    free = [] if names else [v.name for network in description.network for v in network.variable]
    return list(dict.fromkeys([*names, *free, _USUAL_INPUT, _USUAL_TARGET]))


def _rebuild(
    contents: Contents,
    data: Overview | None,
    loss: str | None,
    classes: int | None,
    batch_size: int | None,
) -> list[str]:
    """Make the networks and jobs for a new loss or last layer, or for a file that has none."""
    description, lines = contents.description, []
    executor = describe_executor(contents, None, None)
    if not description.executor:
        description.executor.append(executor)
    executor = find(description.executor, executor.name, "executor")  # not a copy: it is edited
    editor, output = Editor(contents, executor.network_name), main_output(executor).variable_name
    if data and not description.optimizer:
        lines += _match_input(executor, data)
    target = _target_name(contents, executor, data)
    if loss is None:
        loss = CROSS_ENTROPY if classes is not None else _usual_loss(editor, output, data, target)
    if data and not description.optimizer:
        size = batch_size or min(data.rows, _DEFAULT_BATCH_SIZE)
        if not (batch_size or runs_at(functools.partial(editor.wiring, output), size)):
            size = editor.wiring(output).rows
        add_training(contents, executor, size)
        dataset = description.dataset.add(
            name=unused("Training", by_name(description.dataset)),
            batch_size=size,
            shuffle=True,
            no_image_normalization=executor.no_image_normalization,
        )
        description.optimizer[0].dataset_name.append(dataset.name)
        if not description.monitor:
            add_monitors(contents, ["train_error"])
        config = description.training_config
        config.max_epoch = config.max_epoch or _DEFAULT_EPOCHS
        config.monitor_interval, config.save_best = 1, True
        lines.append(f"Made a training network from {executor.network_name!r}")
    is_map, divisor = editor.is_map(output), 1
    if data and is_map and (labels := _target_column(contents, data, target)):
        is_map = math.prod(labels.sample_shape()) > 1
        divisor = labels.divisor if loss == CROSS_ENTROPY else 1
    ends = Ends(contents, executor, target, loss, divisor)
    if classes is None:
        ends.set_loss()
    else:
        least = 2 if loss == CROSS_ENTROPY else 1
        require(classes >= least, f"{loss} needs at least {least} classes, found {classes}")
        lines.append(ends.replace_head(classes, is_map))
        contents.attachments = with_class_names(contents.attachments, [])
    measure = "the share of wrong answers" if LOSSES[loss].activation else "the loss"
    name = public_name(main_output(executor))
    return [*lines, f"Loss: {loss} of {name!r} against column {target!r}; monitors give {measure}"]


def _target_column(contents: Contents, data: Overview, target: str) -> Column | None:
    description = contents.description
    names = description.optimizer[0].dataset_name
    owner = find(description.dataset, names[0], "dataset") if names else description.executor[0]
    dataset = open_dataset(data.path, [target], not owner.no_image_normalization, Budget(0))
    return dataset.columns.get(target)


def _match_input(executor: pb.Executor, data: Overview) -> list[str]:
    """A network's only input reads the column `x`, whatever the file calls it."""
    if len(executor.data_variable) != 1 or _USUAL_INPUT not in data.variables:
        return []
    if (name := public_name(entry := executor.data_variable[0])) in data.variables:
        return []
    entry.data_name = _USUAL_INPUT
    return [f"Input {name!r} reads column {_USUAL_INPUT!r}, and has that name from now on"]


def _target_name(contents: Contents, executor: pb.Executor, data: Overview | None) -> str:
    """The data variable that holds the right answers."""
    description, inputs = contents.description, inputs_of(contents, executor)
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


def _set_training_data(
    contents: Contents, path: Path, data: Overview, batch_size: int | None
) -> list[str]:
    description = contents.description
    names = list(dict.fromkeys(n for job in description.optimizer for n in job.dataset_name))
    require(
        len(names) <= 1,
        f"it trains on the datasets {listing(names)}; give each with --dataset NAME=FILE",
    )
    if not names:
        names = [unused("Training", by_name(description.dataset))]
        raw = any(executor.no_image_normalization for executor in description.executor)
        description.dataset.add(name=names[0], no_image_normalization=raw)
    dataset = find(description.dataset, names[0], "dataset")
    _point(dataset, path)
    for job in _readers(description):
        is_validation = isinstance(job, pb.Monitor) and job.name.startswith("valid")
        if not (job.dataset_name or is_validation):
            job.dataset_name.append(dataset.name)
    first = description.optimizer[0]
    network = find(description.network, first.network_name, "network")
    size = batch_size or batch_size_for(contents, first) or max(1, network.batch_size)
    dataset.batch_size, dataset.shuffle = size, True
    steps = ceil_div(data.rows, size)
    _resize_epoch(description, steps)
    return [f"An epoch is {steps:,} steps of {size} rows, for the {data.rows:,} rows of {path}"]


def _resize_epoch(description: pb.NNablaProtoBuf, steps: int) -> None:
    """Schedules count steps, so they are stretched to stay at the same epochs."""
    config = description.training_config
    old, config.iter_per_epoch = config.iter_per_epoch, steps
    if old <= 0:
        config.max_epoch = config.max_epoch or _DEFAULT_EPOCHS
        return

    def scaled(count: int) -> int:
        return min(max(1, round(count * steps / old)), 2**62)

    for optimizer in description.optimizer:
        solver = optimizer.solver
        for holder, field in (
            (optimizer, "start_iter"),
            (optimizer, "end_iter"),
            (solver, "lr_decay_interval"),
            (solver.exponential_scheduler_param, "iter_interval"),
            (solver.polynomial_scheduler_param, "max_iter"),
            (solver.cosine_scheduler_param, "max_iter"),
            (solver.linear_warmup_scheduler_param, "warmup_iter"),
        ):
            if (count := getattr(holder, field)) > 1:
                setattr(holder, field, type(count)(scaled(count)))
        if marks := solver.step_scheduler_param.iter_steps:
            marks[:] = [scaled(mark) for mark in marks]


def _name_classes(contents: Contents, data: Overview, replaced: bool) -> list[str]:
    names = next(filter(None, data.class_names.values()), [])
    if not (names and contents.description.executor):
        return []
    executor = describe_executor(contents, None, None)
    editor, output = Editor(contents, executor.network_name), main_output(executor).variable_name
    if len(shape := editor.shape(output)) < 2:
        return []
    count = max(2, shape[editor.class_axis(output)])
    mismatch = f"the data name {len(names)} classes, but the network has {count}"
    require(len(names) <= count, f"{mismatch}; use --classes {len(names)}")
    padded = [*names, *map(str, range(len(names), count))]
    contents.attachments = with_class_names(contents.attachments, padded)
    hint = [] if replaced or len(names) == count else [f"Note: {mismatch}; see --classes"]
    return [f"Classes: {listing(names, most=20)}", *hint]


def _require_same_classes(data: Overview, valid: Path) -> None:
    for variable, found in overview(valid, data.variables).class_names.items():
        expected = data.class_names.get(variable)
        require(
            not (found and expected) or found == expected,
            f"{valid}: expected the classes of the training data, {listing(expected or ())}; "
            f"found {listing(found)}",
        )


def _set_validation_data(contents: Contents, path: Path) -> list[str]:
    description = contents.description
    trained_on = [name for job in description.optimizer for name in job.dataset_name]
    require(trained_on, "there is no dataset to train on; give one with --data FILE")
    training = find(description.dataset, trained_on[0], "dataset")
    monitors = [
        monitor
        for monitor in description.monitor
        if monitor.name == _DECIDING_MONITOR or set(monitor.dataset_name).isdisjoint(trained_on)
    ]
    if not monitors and description.monitor:
        monitors = [description.monitor.add()]
        monitors[0].CopyFrom(description.monitor[0])
        monitors[0].name = _DECIDING_MONITOR
    monitors = monitors or add_monitors(contents, [_DECIDING_MONITOR])
    own = [name for monitor in monitors for name in monitor.dataset_name if name not in trained_on]
    if own:
        dataset = find(description.dataset, own[0], "dataset")
    else:
        dataset = description.dataset.add(
            name=unused("Validation", by_name(description.dataset)),
            batch_size=training.batch_size,
            no_image_normalization=training.no_image_normalization,
        )
    _point(dataset, path)
    for monitor in monitors:
        monitor.dataset_name[:] = [dataset.name]
    return [f"Validation: {listing(monitor.name for monitor in monitors)} on {path}"]


def _drop_validation(contents: Contents, given: Mapping[str, Path], all_of_it: bool) -> list[str]:
    """Remove the monitors whose data are not here, or are labelled for the old classes."""
    description = contents.description
    usable = {*given, *(name for job in description.optimizer for name in job.dataset_name)}
    for dataset in () if all_of_it else description.dataset:
        try:
            locate_dataset(dataset, contents.paths)
        except NnrtError:
            continue
        usable.add(dataset.name)
    keep_only(description.monitor, lambda m: m.dataset_name and usable.issuperset(m.dataset_name))
    if _DECIDING_MONITOR in by_name(description.monitor):
        return []
    return ["No validation data (see --valid), so results.nnp will hold the last epoch"]


def _forget_solver_state(contents: Contents) -> str:
    contents.attachments = {
        name: content
        for name, content in contents.attachments.items()
        if not name.endswith(SOLVER_STATE_SUFFIX)
    }
    for optimizer in contents.description.optimizer:
        optimizer.solver.states.clear()
    solvers = dict.fromkeys(optimizer.solver.type for optimizer in contents.description.optimizer)
    return f"Solver: {', '.join(solvers)}, with its state started afresh"
