"""Cutting a model down to what its executors need."""

from collections.abc import Mapping
from copy import deepcopy

from nnrt.base.errors import located, require
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.format.bundle import StoredParameter
from nnrt.network.description import Description, by_name, find
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.training.checkpoint import without_any_state


def for_inference(model: ModelData, executor: str | None, network: str | None) -> ModelData:
    """The chosen executor, or else all of them, with their networks and parameters."""
    source = model.description
    executors = list(source.executors.values())
    if executor is not None or network is not None or not executors:
        executors = [describe_executor(model, executor, network)]
    description = Description({}, by_name(executors), device=source.device, version=source.version)
    with located(model.label):
        model = with_recipe_saved(model, executors)
        for name in dict.fromkeys(each.network for each in executors):
            description.networks[name] = find(source.networks, name, "network")
        return with_used_parameters(model, deepcopy(description), {})


def with_used_parameters(
    model: ModelData, description: Description, changed: Mapping[str, StoredParameter]
) -> ModelData:
    """`description`, with the parameters that its networks declare, and no solver state."""
    bare = ModelData(model.paths, description, Parameters({}), {})
    used = {x for name in description.networks for x in bare.network(name).parameters()}
    kept = {name: model.parameters.stored[name] for name in model.parameters if name in used}
    parameters = Parameters(kept | dict(changed))
    parameters.made_up = model.parameters.made_up & used
    return ModelData(model.paths, description, parameters, without_any_state(model.attachments))


def at_batch_size(model: ModelData, size: int) -> ModelData:
    """The same model, with `size` as the batch size of the networks that executors run."""
    description = deepcopy(model.description)
    executors = list(description.executors.values()) or [describe_executor(model)]
    with located(model.label):
        for executor in executors:
            resized = BoundNetwork(model, executor, executor.roots, size)
            with located(f"batch size {size} cannot be saved"):
                # A file is read with no memory of the size that its arguments were written for.
                network = model.network(executor.network)
                plain = NetworkGraph(network.at(size, {}), executor.roots, Specialization(size))
                require(
                    resized.rows == size and _shapes(plain) == _shapes(resized.graph),
                    f"the shapes in network {network.name!r} are written for another",
                )
            saved = description.networks[network.name]
            saved.batch_size = size
            saved.sizes |= dict.fromkeys(saved.batch_symbols, size)
    return ModelData(model.paths, description, model.parameters, model.attachments)


def _shapes(graph: NetworkGraph) -> list[tuple[int, ...]]:
    return [value.shape for call in graph.calls for value in (*call.inputs, *call.outputs)]
