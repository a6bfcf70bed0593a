"""Cutting a model down to what its executors need."""

from collections.abc import Mapping

from nnrt.base.errors import located, require
from nnrt.factory.network import NetworkGraph, Specialization, is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import StoredParameter, by_name, find
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.model_data import ModelData, Parameters
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.training.checkpoint import without_any_state


def for_inference(model: ModelData, executor: str | None, network: str | None) -> ModelData:
    """The chosen executor, or else all of them, with their networks and parameters."""
    source = model.description
    executors = list(by_name(source.executor).values())
    if executor is not None or network is not None or not executors:
        executors = [describe_executor(model, executor, network)]
    description = pb.NNablaProtoBuf(version=source.version, executor=executors)
    if source.HasField("global_config"):
        description.global_config.CopyFrom(source.global_config)
    with located(model.label):
        model = with_recipe_saved(model, executors)
        for name in dict.fromkeys(each.network_name for each in executors):
            description.network.append(find(source.network, name, "network"))
        return with_used_parameters(model, description, {})


def with_used_parameters(
    model: ModelData, description: pb.NNablaProtoBuf, changed: Mapping[str, StoredParameter]
) -> ModelData:
    """`description`, with the parameters that its networks declare, and no solver state."""
    bare = ModelData(model.paths, description, Parameters({}), {})
    networks = [bare.network(network.name) for network in description.network]
    used = {v.name for network in networks for v in network.variable if is_parameter(v)}
    kept = {name: model.parameters.stored[name] for name in model.parameters if name in used}
    parameters = Parameters(kept | dict(changed))
    parameters.made_up = model.parameters.made_up & used
    return ModelData(model.paths, description, parameters, without_any_state(model.attachments))


def at_batch_size(model: ModelData, size: int) -> ModelData:
    """The same model, with `size` as the batch size of the networks that executors run."""
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    executors = description.executor or [describe_executor(model, None, None)]
    with located(model.label):
        for executor in executors:
            roots = [y.variable_name for y in executor.output_variable]
            resized = BoundNetwork(model, executor, roots, size)
            with located(f"batch size {size} cannot be saved"):
                # A file is read with no memory of the size that its arguments were written for.
                network = model.network(executor.network_name)
                plain = NetworkGraph(network, roots, Specialization(size))
                require(
                    resized.rows == size and _shapes(plain) == _shapes(resized.graph),
                    f"the shapes in network {network.name!r} are written for another",
                )
            find(description.network, network.name, "network").batch_size = size
    return ModelData(model.paths, description, model.parameters, model.attachments)


def _shapes(graph: NetworkGraph) -> list[tuple[int, ...]]:
    return [value.shape for call in graph.calls for value in (*call.inputs, *call.outputs)]
