"""An executor at one size, with its weights: what the targets for small devices start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, require
from nnrt.exchange.jobs import Options
from nnrt.format import model_pb2 as pb
from nnrt.graph.core import Graph, Origin, Value
from nnrt.runtime.bound_network import BoundNetwork, public_name
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.inference_mode import require_weights
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import stored_arrays


@dataclass(frozen=True)
class Deployment:
    executor: pb.Executor
    bound: BoundNetwork
    outputs: Mapping[str, Value]  # by public name
    stored: Mapping[Value, Array]
    updates: Mapping[Value, Value]  # only the state that a later call's outputs depend on

    @property
    def output_shapes(self) -> dict[str, Shape]:
        return {name: y.shape for name, y in self.outputs.items()}


def deploy(model: ModelData, options: Options) -> Deployment:
    executor = describe_executor(model, options.executor, options.network)
    require(executor.output_variable, f"executor {executor.name!r} has no output")
    roots = {public_name(y): y.variable_name for y in executor.output_variable}
    bound = BoundNetwork(model, executor, roots.values(), options.batch_size)
    if options.batch_size is None and _leaves_batch_open(bound) and bound.length_for(1) == 1:
        bound = BoundNetwork(model, executor, roots.values(), 1)

    require_weights(model, bound)
    outputs = {name: bound.graph.value(variable) for name, variable in roots.items()}
    updates = _lasting(bound.writes, list(outputs.values()))
    return Deployment(executor, bound, outputs, stored_arrays(bound, model.parameters), updates)


def _leaves_batch_open(bound: BoundNetwork) -> bool:
    variables = bound.graph.variables
    return any(size < 1 for name in bound.graph.sources for size in variables[name].shape.dim)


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
