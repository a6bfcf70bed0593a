"""Giving a model other datasets, and sizing its training for them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import listing, located, require
from nnrt.base.names import unused
from nnrt.data.dataset import Overview
from nnrt.network.description import (
    DatasetSpec,
    Description,
    ExecutorSpec,
    MonitorSpec,
    OptimizerSpec,
    by_name,
    find,
    first_of,
)
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import input_recipes
from nnrt.training.classes import class_count
from nnrt.training.feeding import batch_size_for
from nnrt.training.finetune_jobs import add_monitor
from nnrt.training.finetune_network import Editor
from nnrt.training.history import DECIDING_MONITOR

DEFAULT_EPOCHS = 10


def readers_of(description: Description) -> list[OptimizerSpec | MonitorSpec]:
    return [*description.optimizers.values(), *description.monitors.values()]


def point_at(dataset: DatasetSpec, path: Path) -> None:
    with located(path):
        path.stat()
    uri = str(path.resolve())  # a relative one would be looked for beside the model
    require(uri.isprintable(), f"expected a path of printable Unicode characters, found {uri!r}")
    dataset.uri = uri
    dataset.cache_dir, dataset.overwrite_cache, dataset.create_cache_explicitly = "", False, False


def set_training_data(
    model: ModelData, path: Path, data: Overview, batch_size: int | None
) -> list[str]:
    description = model.description
    names = description.training_datasets()
    require(
        len(names) <= 1,
        f"it trains on the datasets {listing(names)}; give each with `datasets={{'NAME': 'FILE'}}`",
    )
    if not names:
        names = [unused("Training", description.datasets)]
        raw = any(is_fed_raw(model, executor) for executor in description.executors.values())
        description.datasets[names[0]] = DatasetSpec(names[0], takes_raw_pixels=raw)
    dataset = find(description.datasets, names[0], "dataset")
    point_at(dataset, path)
    for job in readers_of(description):
        is_validation = isinstance(job, MonitorSpec) and job.name.startswith("valid")
        if not (job.datasets or is_validation):
            job.datasets.append(dataset.name)
    first = first_of(description.optimizers)
    network = find(description.networks, first.network, "network")
    size = batch_size or batch_size_for(model, first) or max(1, network.batch_size)
    dataset.batch_size, dataset.shuffle = size, True
    _resize_epoch(description, steps=ceil_div(data.rows, size))
    return [f"An epoch is one pass over {path}"]


def _resize_epoch(description: Description, steps: int) -> None:
    """Schedules count steps, so they are stretched to stay at the same epochs."""
    config = description.training
    old, config.iter_per_epoch = config.iter_per_epoch, steps
    if old <= 0:
        config.max_epoch = config.max_epoch or DEFAULT_EPOCHS
        return

    def scaled(count: int) -> int:
        return type(count)(min(max(1, round(count * steps / old)), 2**62)) if count > 1 else count

    for job in description.optimizers.values():
        solver, given = job.solver, job.solver.schedule_arguments
        job.start_iter, job.end_iter = scaled(job.start_iter), scaled(job.end_iter)
        solver.decay_interval = scaled(solver.decay_interval)
        solver.warmup_steps = scaled(solver.warmup_steps)
        for name in given.keys() & {"iter_interval", "max_iter"}:
            given[name] = scaled(given[name])
        if marks := given.get("iter_steps"):
            given["iter_steps"] = tuple(max(1, round(mark * steps / old)) for mark in marks)


def is_fed_raw(model: ModelData, executor: ExecutorSpec) -> bool:
    """nnabla's own examples divide by 255 inside the network, and their files do not say so."""
    recipes = input_recipes(model, executor).values()
    are_raw = bool(recipes) and all(recipe.pixels == "raw" for recipe in recipes)
    return executor.takes_raw_pixels or are_raw


def require_room_for_classes(model: ModelData, data: Overview) -> None:
    names = next(filter(None, data.class_names.values()), [])
    count = class_count(model) if names and not data.boxes else None
    require(
        len(names) <= (count or len(names)),
        f"the data name {len(names)} classes, but the network has {count}; "
        f"use `classes={len(names)}`",
    )


def set_validation_data(model: ModelData, path: Path) -> list[str]:
    description = model.description
    trained_on = description.training_datasets()
    require(trained_on, "there is no dataset to train on; give one with `data='FILE'`")
    training = find(description.datasets, trained_on[0], "dataset")
    monitors = [
        monitor
        for monitor in description.monitors.values()
        if monitor.name == DECIDING_MONITOR or set(monitor.datasets).isdisjoint(trained_on)
    ]
    if not monitors and description.monitors:
        monitors = [replace(deepcopy(first_of(description.monitors)), name=DECIDING_MONITOR)]
        description.monitors |= by_name(monitors)
    monitors = monitors or [add_monitor(model, DECIDING_MONITOR)]
    own = [name for monitor in monitors for name in monitor.datasets if name not in trained_on]
    if own:
        dataset = find(description.datasets, own[0], "dataset")
    else:
        name = unused("Validation", description.datasets)
        dataset = description.datasets[name] = DatasetSpec(name, batch_size=training.batch_size)
        dataset.takes_raw_pixels = training.takes_raw_pixels
    point_at(dataset, path)
    description.training.save_best = True
    for monitor in monitors:
        monitor.datasets[:] = [dataset.name]
    return [f"Validation: {listing(monitor.name for monitor in monitors)} on {path}"]


def drop_validation(model: ModelData, given: Mapping[str, Path]) -> list[str]:
    """Remove the monitors of other data. Those would judge the new task by the old one."""
    description = model.description
    usable = {*given, *description.training_datasets()}
    kept = (m for m in description.monitors.values() if m.datasets and usable >= set(m.datasets))
    description.monitors = by_name(kept)
    if DECIDING_MONITOR in description.monitors:
        return []
    return ["No validation data (see `valid`), so results.nnp will hold the last epoch"]


def match_batch_sizes(model: ModelData) -> None:
    """nnabla trains only a file whose networks and datasets agree on the batch size."""
    description = model.description
    size = batch_size_for(model, first_of(description.optimizers))
    for name in dict.fromkeys(job.network for job in readers_of(description)):
        editor = Editor(model, name)
        jobs = [job for job in readers_of(description) if job.network == name]
        is_shared = any(executor.network == name for executor in description.executors.values())
        if size and not is_shared and editor.resize([y for job in jobs for y in job.roots], size):
            for dataset in (n for job in jobs for n in job.datasets):
                find(description.datasets, dataset, "dataset").batch_size = size
