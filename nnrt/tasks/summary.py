"""What a model holds and what it would cost, found without running or compiling anything."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Unpack

import numpy as np

from nnrt.backends.cpu.pipeline import make_plan
from nnrt.backends.cpu.target import host_target
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, UnsupportedError
from nnrt.compiler.program import Computation
from nnrt.graph.core import Graph, Origin
from nnrt.graph.cost import flops
from nnrt.network.description import ExecutorSpec
from nnrt.runtime.bound_network import bind
from nnrt.runtime.jobs import bare_executor
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.options import Invocation, Loading, ModelLike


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
    types: dict[str, str] = field(default_factory=dict)  # of the inputs and outputs
    conditions: list[str] = field(default_factory=list)  # on the dynamic axes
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
    dynamic_axes: dict[str, int]  # with the sizes that are shown
    unsupported: list[str] = field(default_factory=list)  # operators, of an ONNX file

    @property
    def problem(self) -> str | None:
        """What keeps the default executor, or else any network, from running."""
        if self.unsupported:
            return f"unsupported ONNX operators: {', '.join(self.unsupported)}"
        parts = self.executors[:1] or self.networks
        return next((part.problem for part in parts if part.problem), None)


def info(model: ModelLike, **options: Unpack[Loading]) -> ModelSummary:
    """What a model holds and would cost. If it cannot run, the result's `problem` says why."""
    task = Invocation(model, options, Loading)
    try:
        return _summarize(task.read(), task.batch_size)
    except UnsupportedError as error:
        if not error.operators:
            raise
        return replace(_summarize(ModelData(task.paths), None), unsupported=list(error.operators))


def _summarize(model: ModelData, batch_size: int | None) -> ModelSummary:
    description, config = model.description, model.description.training
    bare = [ExecutorSpec(name, name) for name in description.networks]
    axes = {n: x for network in description.networks.values() for n, x in network.sizes.items()}
    if model.importer and model.importer.problem:
        bare = []
    return ModelSummary(
        files=list(model.paths),
        executors=[_network(model, e, batch_size) for e in description.executors.values()],
        networks=[_network(model, executor, batch_size) for executor in bare],
        parameters={name: entry.shape for name, entry in model.parameters.stored.items()},
        training={"epochs": config.max_epoch, "steps_per_epoch": config.iter_per_epoch},
        optimizers=[
            {
                "name": name,
                "solver": o.solver.type,
                "network": o.network,
                "datasets": list(o.datasets),
            }
            for name, o in description.optimizers.items()
        ],
        monitors=[
            {"name": name, "network": m.network, "datasets": list(m.datasets)}
            for name, m in description.monitors.items()
        ],
        datasets=[
            {"name": name, "uri": d.uri, "batch_size": d.batch_size, "shuffle": d.shuffle}
            for name, d in description.datasets.items()
        ],
        dynamic_axes=axes,
    )


def _network(model: ModelData, executor: ExecutorSpec, batch_size: int | None) -> NetworkSummary:
    try:
        executor = executor if executor.results else bare_executor(model, executor.network)
        bound = bind(model, executor, batch_size)
        bound.require_stored(model.parameters)
    except NnrtError as error:
        return NetworkSummary(executor.name, executor.network, str(error))
    graph = bound.graph
    ends = {port.name: port.variable for port in bound.ports} | bound.job.outputs
    summary = NetworkSummary(
        executor.name,
        executor.network,
        inputs=bound.inputs,
        outputs=bound.outputs,
        types={name: bound.network.variables[x].dtype.name for name, x in ends.items()},
        conditions=list(map(str, bound.network.limits)),
    )
    if model.importer and model.importer.problem:
        return replace(summary, built_when_run=model.importer.problem)
    outputs = bound.results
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
            work[function.origin],
        )
        for function, inputs, results in graph.calls
    ]
    sources = (graph.sources | graph.private).values()
    feeds = [graph.key, *(value for value in sources if value not in weights)]
    unread = dict.fromkeys(bound.parameters.values(), np.empty(0))  # planning reads no array
    plan = make_plan(Computation(feeds, list(outputs.values()), unread), host_target())
    return replace(
        summary,
        batch_size=graph.batch_size,
        functions=functions,
        parameters=sum(value.size for value in weights),
        flops=work.total(),
        arena_bytes=plan.arena.nbytes,
    )
