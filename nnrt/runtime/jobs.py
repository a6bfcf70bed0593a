"""Choosing what to run of a model."""

from collections.abc import Sequence
from dataclasses import replace

from nnrt.base.errors import listing, located, require, require_known
from nnrt.base.limits import EVALUATIONS
from nnrt.network.description import ExecutorSpec, Job, Role, find, first_of
from nnrt.network.inference_mode import in_inference_mode
from nnrt.network.network import Network
from nnrt.runtime.model_data import ModelData


def choose_executor(
    model: ModelData, name: str | None, network: str | None, outputs: Sequence[str] = ()
) -> tuple[ModelData, ExecutorSpec]:
    """As `describe_executor`, with any other `outputs`, and the model that has them."""
    job = describe_executor(model, name, network)
    if not (names := [outputs] if isinstance(outputs, str) else outputs):
        return model, job
    with located(model.label):
        if model.importer:
            model = model.importer.variant(model, names)
            return model, first_of(model.description.executors)
        known = variables_by_name(model.network(job.network), job, names)
    return model, replace(job, results=[Role(known[each], each) for each in names])


def describe_executor(
    model: ModelData, name: str | None = None, network: str | None = None
) -> ExecutorSpec:
    """The file's executor, or one for a bare network."""
    with located(model.label):
        description = model.description
        require(name is None or network is None, "give an executor or a network, not both")
        if name is None and network is None and not description.executors:
            networks = description.networks
            require(networks, "expected a network to run, found only parameters or settings")
            require(
                len(networks) == 1,
                f"there is no executor; choose a network from {listing(networks)}",
            )
            (network,) = networks
        if network is not None:
            return bare_executor(model, network)
        executors = description.executors
        job = first_of(executors) if name is None else find(executors, name, "executor")
        EVALUATIONS.check(job.evaluations, f"executor {job.name!r} asks for")
    return job


def bare_executor(model: ModelData, name: str) -> ExecutorSpec:
    network = model.network(name)
    # A network that feeds all of its buffers back has none free; building it names the cycle.
    inputs, outputs = network.free_inputs(), network.free_outputs() or network.producers()
    return ExecutorSpec(name, name, list(map(Role, inputs)), [], list(map(Role, outputs)))


def variables_by_name(network: Network, job: Job, wanted: Sequence[str]) -> dict[str, str]:
    """Each variable by its own name, and the job's results by theirs too."""
    known = {name: name for name in network.variables} | job.outputs
    require_known(wanted, known, f"network {network.name!r} has no variable")
    return known


def with_inference_mode(model: ModelData, job: ExecutorSpec) -> ModelData:
    """With the job's network in inference mode."""
    with located(model.label):
        networks = model.description.networks
        network = find(networks, job.network, "network")
        changed = in_inference_mode(network, job, model.parameters.stored)
    if changed is network:
        return model
    description = replace(model.description, networks=networks | {job.network: changed})
    return replace(model, description=description)
