"""What a model holds and what it would cost, found without running or compiling anything."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.target import host_target
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.compiler.program import Computation
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.graph.core import Graph, Origin
from nnrt.graph.cost import flops
from nnrt.runtime.bound_network import BoundNetwork, public_name
from nnrt.runtime.executor import bare_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.templates import Template


@dataclass
class FunctionSummary:
    name: str
    type: str
    outputs: list[Shape]
    parameters: int
    flops: int


@dataclass
class NetworkSummary:
    """A whole network, or the part of one that an executor runs."""

    name: str
    network: str
    problem: str | None = None  # why it cannot run
    batch_size: int = 0
    inputs: dict[str, Shape] = field(default_factory=dict)
    outputs: dict[str, Shape] = field(default_factory=dict)
    functions: list[FunctionSummary] = field(default_factory=list)
    parameters: int = 0
    flops: int = 0
    arena_bytes: int = 0  # of the forward pass, on the cpu context
    built_when_run: str | None = None  # why an imported network has no functions to show


@dataclass
class ModelSummary:
    files: list[str]
    executors: list[NetworkSummary]
    networks: list[NetworkSummary]
    parameters: dict[str, Shape]  # those that are stored
    training: dict[str, int]
    optimizers: list[dict[str, object]]
    monitors: list[dict[str, object]]
    datasets: list[dict[str, object]]
    dynamic_axes: dict[str, int]  # of an ONNX file, with the sizes that are shown

    @property
    def problem(self) -> str | None:
        """What keeps the default executor, or else any network, from running."""
        return next(
            (part.problem for part in self.executors[:1] or self.networks if part.problem), None
        )


def summarize(model: ModelData, batch_size: int | None = None) -> ModelSummary:
    description, config = model.description, model.description.training_config
    bare = [pb.Executor(name=name, network_name=name) for name in by_name(description.network)]
    if model.template and model.template.problem:
        bare = []
    return ModelSummary(
        files=list(model.paths),
        executors=[_network(model, e, batch_size) for e in by_name(description.executor).values()],
        networks=[_network(model, executor, batch_size) for executor in bare],
        parameters={name: entry.shape for name, entry in model.parameters.stored.items()},
        training={"epochs": config.max_epoch, "steps_per_epoch": config.iter_per_epoch},
        optimizers=[
            {
                "name": name,
                "solver": o.solver.type,
                "network": o.network_name,
                "datasets": list(o.dataset_name),
            }
            for name, o in by_name(description.optimizer).items()
        ],
        monitors=[
            {"name": name, "network": m.network_name, "datasets": list(m.dataset_name)}
            for name, m in by_name(description.monitor).items()
        ],
        datasets=[
            {"name": name, "uri": d.uri, "batch_size": d.batch_size, "shuffle": d.shuffle}
            for name, d in by_name(description.dataset).items()
        ],
        dynamic_axes=dict(model.template.sizes) if model.template else {},
    )


def _without_functions(
    template: Template, executor: pb.Executor, batch_size: int | None, reason: str
) -> NetworkSummary:
    inputs = template.input_shapes(batch_size)
    outputs = template.declared_shapes([public_name(y) for y in executor.output_variable])
    name = executor.name, executor.network_name
    return NetworkSummary(*name, inputs=inputs, outputs=outputs, built_when_run=reason)


def _network(model: ModelData, executor: pb.Executor, batch_size: int | None) -> NetworkSummary:
    try:
        if model.template and (problem := model.template.problem):
            return _without_functions(model.template, executor, batch_size, problem)
        if not executor.output_variable:
            executor = bare_executor(model, executor.network_name)
        variables = {public_name(y): y.variable_name for y in executor.output_variable}
        bound = BoundNetwork(model, executor, variables.values(), batch_size)
        bound.require_stored(model.parameters)
    except NnrtError as error:
        return NetworkSummary(executor.name, executor.network_name, str(error))

    graph = bound.graph
    outputs = {name: graph.value(variable) for name, variable in variables.items()}
    work = Counter[Origin | None]()
    for node in Graph([], outputs.values()).nodes:
        work[node.origin] += flops([node])
    weights = set(bound.parameters.values())
    functions = [
        FunctionSummary(
            function.name,
            function.type,
            [y.shape for y in results],
            sum(x.size for x in inputs if x in weights),
            work[Origin(function.name, function.type)],
        )
        for function, inputs, results in graph.calls
    ]
    feeds = [
        graph.key,
        *(value for value in (graph.sources | graph.private).values() if value not in weights),
    ]
    unread = dict.fromkeys(bound.parameters.values(), np.empty(0))  # planning reads no array
    plan = make_plan(Computation(feeds, list(outputs.values()), unread), host_target())
    return NetworkSummary(
        executor.name,
        executor.network_name,
        batch_size=graph.batch_size,
        inputs=bound.inputs,
        outputs={name: y.shape for name, y in outputs.items()},
        functions=functions,
        parameters=sum(value.size for value in weights),
        flops=work.total(),
        arena_bytes=plan.arena.nbytes,
    )
