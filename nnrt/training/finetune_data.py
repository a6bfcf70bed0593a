"""Giving a model other datasets, and sizing its training for them."""

from collections.abc import Mapping
from pathlib import Path

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import listing, located, require
from nnrt.base.naming import unused
from nnrt.data.dataset import Overview
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name, find
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import input_recipes
from nnrt.training.classes import class_count
from nnrt.training.feeding import batch_size_for
from nnrt.training.finetune_jobs import (
    add_monitors,
    roots_of,
)
from nnrt.training.finetune_network import (
    Editor,
    keep_only,
)

DEFAULT_EPOCHS = 10
_DECIDING_MONITOR = "valid_error"


def readers_of(description: pb.NNablaProtoBuf) -> list[pb.Optimizer | pb.Monitor]:
    return [*description.optimizer, *description.monitor]


def point_at(dataset: pb.Dataset, path: Path) -> None:
    with located(path):
        path.stat()
    uri = str(path.resolve())  # a relative one would be looked for beside the model
    require(uri.isprintable(), f"expected a path of printable Unicode characters, found {uri!r}")
    dataset.uri = uri
    for field in ("cache_dir", "overwrite_cache", "create_cache_explicitly"):
        dataset.ClearField(field)


def set_training_data(
    model: ModelData, path: Path, data: Overview, batch_size: int | None
) -> list[str]:
    description = model.description
    names = list(dict.fromkeys(n for job in description.optimizer for n in job.dataset_name))
    require(
        len(names) <= 1,
        f"it trains on the datasets {listing(names)}; give each with --dataset NAME=FILE",
    )
    if not names:
        names = [unused("Training", by_name(description.dataset))]
        raw = any(is_fed_raw(model, executor) for executor in description.executor)
        description.dataset.add(name=names[0], no_image_normalization=raw)
    dataset = find(description.dataset, names[0], "dataset")
    point_at(dataset, path)
    for job in readers_of(description):
        is_validation = isinstance(job, pb.Monitor) and job.name.startswith("valid")
        if not (job.dataset_name or is_validation):
            job.dataset_name.append(dataset.name)
    first = description.optimizer[0]
    network = find(description.network, first.network_name, "network")
    size = batch_size or batch_size_for(model, first) or max(1, network.batch_size)
    dataset.batch_size, dataset.shuffle = size, True
    steps = ceil_div(data.rows, size)
    _resize_epoch(description, steps)
    return [f"An epoch is one pass over {path}"]


def _resize_epoch(description: pb.NNablaProtoBuf, steps: int) -> None:
    """Schedules count steps, so they are stretched to stay at the same epochs."""
    config = description.training_config
    old, config.iter_per_epoch = config.iter_per_epoch, steps
    if old <= 0:
        config.max_epoch = config.max_epoch or DEFAULT_EPOCHS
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


def is_fed_raw(model: ModelData, executor: pb.Executor) -> bool:
    """nnabla's own examples divide by 255 inside the network, and their files do not say so."""
    recipes = input_recipes(model, executor).values()
    return executor.no_image_normalization or (
        bool(recipes) and all(recipe.pixels == "raw" for recipe in recipes)
    )


def require_room_for_classes(model: ModelData, data: Overview) -> None:
    names = next(filter(None, data.class_names.values()), [])
    count = class_count(model) if names else None
    require(
        len(names) <= (count or len(names)),
        f"the data name {len(names)} classes, but the network has {count}; "
        f"use --classes {len(names)}",
    )


def set_validation_data(model: ModelData, path: Path) -> list[str]:
    description = model.description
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
    monitors = monitors or add_monitors(model, [_DECIDING_MONITOR])
    own = [name for monitor in monitors for name in monitor.dataset_name if name not in trained_on]
    if own:
        dataset = find(description.dataset, own[0], "dataset")
    else:
        dataset = description.dataset.add(
            name=unused("Validation", by_name(description.dataset)),
            batch_size=training.batch_size,
            no_image_normalization=training.no_image_normalization,
        )
    point_at(dataset, path)
    description.training_config.save_best = True
    for monitor in monitors:
        monitor.dataset_name[:] = [dataset.name]
    return [f"Validation: {listing(monitor.name for monitor in monitors)} on {path}"]


def drop_validation(model: ModelData, given: Mapping[str, Path]) -> list[str]:
    """Remove the monitors of other data. Those would judge the new task by the old one."""
    description = model.description
    usable = {*given, *(name for job in description.optimizer for name in job.dataset_name)}
    keep_only(description.monitor, lambda m: m.dataset_name and usable.issuperset(m.dataset_name))
    if _DECIDING_MONITOR in by_name(description.monitor):
        return []
    return ["No validation data (see --valid), so results.nnp will hold the last epoch"]


def match_batch_sizes(model: ModelData) -> None:
    """nnabla trains only a file whose networks and datasets agree on the batch size."""
    description = model.description
    size = batch_size_for(model, description.optimizer[0])
    for name in dict.fromkeys(job.network_name for job in readers_of(description)):
        editor = Editor(model, name)
        jobs = [job for job in readers_of(description) if job.network_name == name]
        is_shared = any(executor.network_name == name for executor in description.executor)
        if (
            size
            and not is_shared
            and editor.resize([y for job in jobs for y in roots_of(job)], size)
        ):
            for dataset in (n for job in jobs for n in job.dataset_name):
                find(description.dataset, dataset, "dataset").batch_size = size
