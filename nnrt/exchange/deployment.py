"""An executor at one size, with its weights: what the targets for small devices start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, require
from nnrt.exchange.jobs import Options
from nnrt.graph.core import FLOAT32, Graph, Origin, Value
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import BoundNetwork, require_weights
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.variants import stored_arrays


@dataclass(frozen=True)
class Deployment:
    executor: ExecutorSpec
    bound: BoundNetwork
    stored: Mapping[Value, Array]
    updates: Mapping[Value, Value]  # only the state that a later call's outputs depend on


def deploy(model: ModelData, options: Options) -> Deployment:
    executor = describe_executor(model, options.executor, options.network)
    model = _in_floats(model, executor.network)
    require(executor.results, f"executor {executor.name!r} has no output")
    bound = BoundNetwork(model, executor, executor.roots, options.batch_size)
    if options.batch_size is None and bound.has_free_batch and bound.length_for(1) == 1:
        bound = BoundNetwork(model, executor, executor.roots, 1)

    require_weights(model, bound)
    updates = _lasting(bound.writes, list(bound.results.values()))
    return Deployment(executor, bound, stored_arrays(bound, model.parameters), updates)


def _in_floats(model: ModelData, name: str) -> ModelData:
    """The runtimes of small devices have only floats, as nnabla has."""
    network = model.description.networks[name]
    variables = {n: replace(x, dtype=FLOAT32, values=None) for n, x in network.variables.items()}
    networks = {name: replace(network, variables=variables, has_types=False)}
    return replace(model, description=replace(model.description, networks=networks))


def _lasting(writes: Mapping[Value, Value], outputs: Sequence[Value]) -> dict[Value, Value]:
    kept: dict[Value, Value] = {}
    while True:
        nodes = set(Graph([], [*outputs, *kept.values()]).nodes)
        read = {old: new for old, new in writes.items() if old.node in nodes}
        if len(read) == len(kept):
            return kept
        kept = read


def refuse_functions(target: str, obstacles: Sequence[tuple[Origin, str]]) -> None:
    """Refuse with every function that the target cannot express, grouped by type and reason."""
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for origin, reason in obstacles:
        groups.setdefault((origin.type, reason), {})[origin.name] = None
    if groups:
        lines = (
            f"\n  {kind} ({listing(names, most=len(names))}): {reason}"
            for (kind, reason), names in groups.items()
        )
        raise NnrtError(f"{target} cannot express these functions:{''.join(lines)}")
