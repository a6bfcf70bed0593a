"""Executors, optimizers, monitors and datasets, from the dictionaries that programs give."""

from collections.abc import Iterable, Mapping
from typing import Any

from nnrt.base.errors import listing
from nnrt.network.description import (
    DatasetSpec,
    Description,
    ExecutorSpec,
    MonitorSpec,
    OptimizerSpec,
    Role,
    SolverSpec,
    find,
)
from nnrt.network.network import Network
from nnrt.nnabla.errors import UsageError

Entry = Mapping[str, Any]


def dataset(entry: Entry) -> DatasetSpec:
    return DatasetSpec(
        entry["name"],
        str(entry["uri"]),
        entry["batch_size"],
        entry["shuffle"],
        entry["no_image_normalization"],
        str(entry.get("cache_dir") or ""),
        variables=list(entry["variables"]),
    )


def executor(entry: Entry, network: Network) -> ExecutorSpec:
    data_names = entry.get("remap", entry.get("remp", {}))  # nnabla reads only the second spelling
    generators = _generators(entry, network)
    inputs = [n for n in network.free_inputs() if n not in entry.get("generator_variables", ())]
    names = entry.get("data", inputs), entry.get("output", network.free_outputs())
    data, results = (_roles(network, {n: data_names.get(n, n) for n in each}) for each in names)
    return ExecutorSpec(
        entry["name"],
        network.name,
        data,
        generators,
        results,
        list(map(Role, network.parameters())),
        evaluations=entry.get("num_evaluations") or 0,
        combination=entry.get("repeat_evaluation_type") or "",
        takes_raw_pixels=bool(entry.get("no_image_normalization")),
        runs_backward=bool(entry.get("need_back_propagation")),
    )


def monitor(entry: Entry, description: Description) -> MonitorSpec:
    job = MonitorSpec(entry["name"], entry["network"])
    _fill(job, entry, "monitor_variables", description)
    for role in job.results:
        role.type = "Error"
    return job


def optimizer(entry: Entry, description: Description, trained: Iterable[str]) -> OptimizerSpec:
    """Without networks it serves only to carry the solver's state."""
    solver = SolverSpec(
        entry["solver"].name,
        dict(entry["solver"].info),
        entry["weight_decay"],
        decay=entry["lr_decay"],
        decay_interval=entry["lr_decay_interval"],
    )
    job = OptimizerSpec(entry["name"], solver=solver, update_interval=entry["update_interval"])
    names = rates = dict.fromkeys(trained, 1.0)
    if description.networks:
        job.network = entry["network"]
        _fill(job, entry, "loss_variables", description)
        names = dict.fromkeys(description.networks[job.network].parameters(), 0.0)
    job.parameters = [Role(name, multiplier=rates.get(name, 0.0)) for name in names]
    return job


def _fill(job: MonitorSpec | OptimizerSpec, entry: Entry, key: str, model: Description) -> None:
    network, named = find(model.networks, job.network, "network"), entry["dataset"]
    if isinstance(named, list | tuple):
        job.datasets = list(named)
    elif named and model.datasets:
        job.datasets = [named]
    columns = [x for n in job.datasets for x in find(model.datasets, n, "dataset").variables]
    namesakes = {name: name for name in network.free_inputs() if name in columns}
    job.inputs = _roles(network, entry.get("data_variables", namesakes))
    job.generators = _generators(entry, network)
    job.results = _roles(network, dict.fromkeys(entry.get(key, network.free_outputs()), ""))


def _generators(entry: Entry, network: Network) -> list[Role]:
    return _roles(network, dict.fromkeys(entry.get("generator_variables", ()), ""), "Constant")


def _roles(network: Network, data_names: Mapping[str, str], kind: str = "") -> list[Role]:
    if missing := [name for name in data_names if name not in network.variables]:
        ends = [*network.free_inputs(), *network.free_outputs()]
        raise UsageError(
            f"network {network.name!r} has no variable {missing[0]!r}; its inputs and outputs "
            f"are {listing(ends)}"
        )
    return [Role(name, data_name, kind) for name, data_name in data_names.items()]
