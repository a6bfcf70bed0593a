"""Cutting a model down to what its executors need."""

from collections.abc import Mapping

from nnrt.base.errors import located, require
from nnrt.factory.network import NetworkGraph, Specialization, is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import StoredParameter, by_name, find
from nnrt.runtime.contents import Contents, Parameters
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.runtime.wiring import Wiring
from nnrt.training.checkpoint import without_any_state


def for_inference(contents: Contents, executor: str | None, network: str | None) -> Contents:
    """The chosen executor, or else all of them, with their networks and parameters."""
    source = contents.description
    executors = list(by_name(source.executor).values())
    if executor is not None or network is not None or not executors:
        executors = [describe_executor(contents, executor, network)]
    description = pb.NNablaProtoBuf(version=source.version, executor=executors)
    if source.HasField("global_config"):
        description.global_config.CopyFrom(source.global_config)
    with located(contents.label):
        contents = with_recipe_saved(contents, executors)
        for name in dict.fromkeys(each.network_name for each in executors):
            description.network.append(find(source.network, name, "network"))
        return with_used_parameters(contents, description, {})


def with_used_parameters(
    contents: Contents, description: pb.NNablaProtoBuf, changed: Mapping[str, StoredParameter]
) -> Contents:
    """`description`, with the parameters that its networks declare, and no solver state."""
    bare = Contents(contents.paths, description, Parameters({}), {})
    networks = [bare.network(network.name) for network in description.network]
    used = {v.name for network in networks for v in network.variable if is_parameter(v)}
    kept = {name: contents.parameters.stored[name] for name in contents.parameters if name in used}
    parameters = Parameters(kept | dict(changed))
    parameters.made_up = contents.parameters.made_up & used
    return Contents(
        contents.paths, description, parameters, without_any_state(contents.attachments)
    )


def at_batch_size(contents: Contents, size: int) -> Contents:
    """The same model, with `size` as the batch size of the networks that executors run."""
    description = pb.NNablaProtoBuf()
    description.CopyFrom(contents.description)
    executors = description.executor or [describe_executor(contents, None, None)]
    with located(contents.label):
        for executor in executors:
            roots = [y.variable_name for y in executor.output_variable]
            resized = Wiring(contents, executor, roots, size)
            with located(f"batch size {size} cannot be saved"):
                # A file is read with no memory of the size that its arguments were written for.
                network = contents.network(executor.network_name)
                plain = NetworkGraph(network, roots, Specialization(size))
                require(
                    resized.rows == size and _shapes(plain) == _shapes(resized.graph),
                    f"the shapes in network {network.name!r} are written for another",
                )
            find(description.network, network.name, "network").batch_size = size
    return Contents(contents.paths, description, contents.parameters, contents.attachments)


def _shapes(graph: NetworkGraph) -> list[tuple[int, ...]]:
    return [value.shape for call in graph.calls for value in (*call.inputs, *call.outputs)]
