"""From an executor to a network that the C runtime can run."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnrt.base.names import Names
from nnrt.base.ordering import depth_first
from nnrt.compiler.passes.simplify import simplify
from nnrt.exchange.deployment import Deployment, refuse_functions
from nnrt.exchange.nnb.functions import write_function
from nnrt.exchange.nnb.network import Builder, InexpressibleError, Network
from nnrt.exchange.nnb.primitives import Operand, as_variable, write_node
from nnrt.exchange.nnb.signatures import DEFAULT_LEVEL
from nnrt.factory.graph import Call
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import Graph, Origin, Placeholder, placeholder
from nnrt.graph.evaluation import evaluate
from nnrt.graph.loop import inline


def lower(deployment: Deployment, level: int = DEFAULT_LEVEL) -> Network:
    """Refuses with every function that has no exact form. Generators are drawn once."""
    bound, graph = deployment.bound, deployment.bound.graph
    names = Names(graph.variables)
    network = Network(
        inputs=[port.variable for port in bound.ports],
        shapes={name: x.shape for name, x in graph.sources.items()},
        constants={
            n: deployment.stored[x] for n, x in graph.sources.items() if x in deployment.stored
        },
        added=set(bound.generated),
    )
    network.constants.update(zip(bound.generated, bound.generate(0, 0, {}), strict=True))

    obstacles = [
        (new.node.origin or Origin("", "state"), "it changes its own state as it runs")
        for new in deployment.updates.values()
    ]
    for call in _in_converter_order(graph.calls):
        origin = call.function.origin
        builder = Builder(network, names, origin, call.function.outputs[0])
        try:
            _add_call(builder, deployment, call, level)
        except InexpressibleError as error:
            obstacles.append((origin, str(error)))
            network.shapes.update(
                zip(call.function.outputs, (y.shape for y in call.outputs), strict=True)
            )
    refuse_functions("NNB", obstacles)

    outputs = []
    for name in (y.variable for y in deployment.executor.results):
        if name in network.constants:  # the caller reads an output from a buffer
            builder = Builder(network, names, Origin(name, "Identity"), name)
            name = builder.call("Identity", [name], network.shapes[name])
        outputs.append(name)
    network.outputs = outputs
    _drop_unused(network, list(graph.variables))
    return network


def _in_converter_order(calls: Sequence[Call]) -> list[Call]:
    """nnabla's order: the reverse of that in which a search through consumers finishes."""
    consumers = defaultdict(list)
    for number, call in enumerate(calls):
        for name in call.function.inputs:
            consumers[name].append(number)

    def users(number: int) -> list[int]:
        return sorted({user for name in calls[number].function.outputs for user in consumers[name]})

    return [calls[number] for number in depth_first(range(len(calls)), users)][::-1]


def _add_call(builder: Builder, deployment: Deployment, call: Call, level: int) -> None:
    function, network = call.function, builder.network
    if FUNCTIONS[function.type].uses("measure") and deployment.bound.graph.measurements:
        raise InexpressibleError("the shape of its result depends on the data")
    before, results = len(network.functions), None
    if not all(name in network.constants for name in function.inputs):
        _refresh_binary_weights(builder, deployment, call)
        shapes, given = [y.shape for y in call.outputs], dict(function.arguments)
        results = write_function(
            builder, function.type, list(function.inputs), shapes, given, level
        )
    if results is None:
        results = [as_variable(builder, y) for y in _through_primitives(builder, deployment, call)]
    builder.deliver(results, function.outputs)
    if [each.type for each in network.functions[before:]] != [function.type]:
        network.rewritten[function.origin] = None


def _refresh_binary_weights(builder: Builder, deployment: Deployment, call: Call) -> None:
    """The runtime computes from the stored signs and scales, which nnabla derives in each pass."""
    constants, names = builder.network.constants, call.function.inputs
    if call.function.type.startswith("Binary") and names[1:2] and names[1] in constants:
        writes = deployment.bound.graph.writes
        derived = [name for name in names[2:] if name in writes and name in constants]
        graph = Graph(call.inputs[1:2], [writes[name] for name in derived])
        constants.update(zip(derived, evaluate(graph, [constants[names[1]]]), strict=True))


def _through_primitives(builder: Builder, deployment: Deployment, call: Call) -> list[Operand]:
    constants = builder.network.constants
    pairs = zip(call.inputs, call.function.inputs, strict=True)
    operands = {x: constants.get(name, name) for x, name in pairs}
    for node in Graph(operands, call.outputs).nodes:
        if isinstance(node.op, Placeholder):
            if node.output not in deployment.stored:
                raise InexpressibleError("nnabla-c-runtime draws no random numbers")
            operands[node.output] = deployment.stored[node.output]
    # On sources of its own, because simplifying looks through the views that made an input.
    sources = [placeholder(x.shape, x.dtype) for x in operands]
    graph = simplify(Graph(sources, inline(Graph(operands, call.outputs), sources)))
    return graph.interpret(list(operands.values()), partial(write_node, builder))


def _drop_unused(network: Network, declared: Sequence[str]) -> None:
    """The variables that stay take the model's order, with the added ones last."""
    used, kept = {*network.inputs, *network.outputs}, []
    for function in reversed(network.functions):
        if not used.isdisjoint(function.outputs):
            used.update(function.inputs, function.outputs)
            kept.append(function)
    network.functions = kept[::-1]
    order = [name for name in dict.fromkeys([*declared, *network.shapes]) if name in used]
    network.shapes = {name: network.shapes[name] for name in order}
    network.constants = {
        name: np.asarray(network.constants[name], np.float32)
        for name in order
        if name in network.constants
    }
