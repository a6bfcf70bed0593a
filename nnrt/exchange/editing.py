"""Keeping executors, optimizers and monitors in step with a network that is rewritten."""

import copy
from collections.abc import Mapping
from typing import Any

from nnrt.factory.network import is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.runtime.bound_network import BoundNetwork, Job
from nnrt.runtime.model_data import ModelData


def jobs_of(description: pb.NNablaProtoBuf, network: str | None = None) -> list[Job]:
    jobs: list[Job] = [*description.executor, *description.optimizer, *description.monitor]
    return [job for job in jobs if network in (None, job.network_name)]


def results_of(job: Job) -> list[str]:
    if isinstance(job, pb.Executor):
        return [y.variable_name for y in job.output_variable]
    if isinstance(job, pb.Optimizer):
        return [y.variable_name for y in job.loss_variable]
    return [y.variable_name for y in job.monitor_variable]


def bind(model: ModelData, job: Job) -> BoundNetwork:
    return BoundNetwork(model, job, results_of(job), None)


def write_out_loops(model: ModelData, description: pb.NNablaProtoBuf, network: pb.Network) -> None:
    """Change `network`, which is in `description`, a copy of that of `model`."""
    expansion = model.expansion(network.name)
    network.CopyFrom(expansion.network)
    for job in jobs_of(description, network.name):
        _repeat(job.generator_variable, expansion.copies)
        if not isinstance(job, pb.Monitor):
            _repeat(job.parameter_variable, expansion.copies)


def _repeat(entries: Any, copies: Mapping[str, list[str]]) -> None:
    originals = list(map(copy.deepcopy, entries))
    del entries[:]
    for entry in originals:
        for name in copies.get(entry.variable_name, [entry.variable_name]):
            entries.append(entry)
            entries[-1].variable_name = name


def list_parameters(
    description: pb.NNablaProtoBuf, network: pb.Network, sources: Mapping[str, str]
) -> None:
    """List what `network` now has. A parameter in `sources` is trained if its source was."""
    names = [variable.name for variable in network.variable if is_parameter(variable)]
    for job in jobs_of(description, network.name):
        if isinstance(job, pb.Monitor):
            continue
        rates = {x.variable_name: x.learning_rate_multiplier for x in job.parameter_variable}
        job.ClearField("parameter_variable")
        for name in names:
            rate = rates.get(name, rates.get(sources.get(name, name), 0))
            job.parameter_variable.add(variable_name=name, learning_rate_multiplier=rate)
