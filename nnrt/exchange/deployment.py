"""An executor at one size, with its weights: what the targets for small devices start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, require
from nnrt.exchange.jobs import Options
from nnrt.format import model_pb2 as pb
from nnrt.graph.core import Graph, Origin, Value
from nnrt.runtime.contents import Contents, Parameters
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.routine import stored_arrays
from nnrt.runtime.wiring import Wiring, public_name


@dataclass(frozen=True)
class Deployment:
    executor: pb.Executor
    wiring: Wiring
    outputs: Mapping[str, Value]  # by public name
    stored: Mapping[Value, Array]
    updates: Mapping[Value, Value]  # only the state that a later call's outputs depend on
    notes: Sequence[str]

    @property
    def output_shapes(self) -> dict[str, Shape]:
        return {name: y.shape for name, y in self.outputs.items()}


def deploy(contents: Contents, options: Options) -> Deployment:
    executor = describe_executor(contents, options.executor, options.network)
    require(executor.output_variable, f"executor {executor.name!r} has no output")
    roots = {public_name(y): y.variable_name for y in executor.output_variable}
    wiring = Wiring(contents, executor, roots.values(), options.batch_size)
    if options.batch_size is None and _leaves_batch_open(wiring) and wiring.length_for(1) == 1:
        wiring = Wiring(contents, executor, roots.values(), 1)

    parameters, notes = contents.parameters, []
    wiring.require_stored(parameters)
    if missing := wiring.missing(parameters):
        parameters = Parameters(parameters.stored)
        wiring.initialize(parameters, seed=0)
    if untrained := [x for x in wiring.parameters if x in {*missing, *contents.parameters.made_up}]:
        notes.append(
            "no trained weights are stored, so the file holds random initial values of "
            + listing(untrained, most=3)
        )
    outputs = {name: wiring.graph.value(variable) for name, variable in roots.items()}
    updates = _lasting(wiring.writes, list(outputs.values()))
    return Deployment(executor, wiring, outputs, stored_arrays(wiring, parameters), updates, notes)


def _leaves_batch_open(wiring: Wiring) -> bool:
    variables = wiring.graph.variables
    return any(size < 1 for name in wiring.graph.sources for size in variables[name].shape.dim)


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
