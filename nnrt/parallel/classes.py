"""Splitting the classes: which weights are divided, and the part of a network that uses them.

That part, the head, is built again for the rows of all processes together. Each process gets its
own rows of the head's results, so all that follows is as with split data.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nnrt.base.errors import NnrtError, located, require
from nnrt.base.ordering import depth_first
from nnrt.factory.graph import Call, Specialization
from nnrt.factory.resizing import build_network
from nnrt.functions import FUNCTIONS
from nnrt.graph.collectives import AllGather, Group, ReduceScatter
from nnrt.graph.core import Graph, Value, attribute
from nnrt.graph.indices import Checked
from nnrt.graph.loop import inline
from nnrt.parallel.rows import downstream
from nnrt.parallel.slabs import Slab
from nnrt.runtime.bound_network import BoundNetwork

_LOSSES = ("SoftmaxCrossEntropy", "CategoricalCrossEntropy")


def _refusal(call: Call, reason: str) -> NnrtError:
    return NnrtError(f"cannot be split by classes: {reason}").within(call.function.origin)


def class_weights(networks: Sequence[BoundNetwork], group: Group) -> dict[str, Slab]:
    """The parameters of the dense layers that give a softmax cross entropy its scores."""
    slabs: dict[str, Slab] = {}
    for bound in networks:
        for loss in (call for call in bound.graph.calls if call.function.type in _LOSSES):
            slabs |= _weights_behind(loss, bound, group)
    if not slabs:
        last = [call for bound in networks for call in bound.graph.calls][-1:]
        require(last, "cannot be split by classes: the loss has no function")
        raise _refusal(last[0], f"expected the loss to be {' or '.join(_LOSSES)} of trained scores")
    return slabs


def _weights_behind(loss: Call, bound: BoundNetwork, group: Group) -> dict[str, Slab]:
    classes, graph = loss.inputs[0].shape[-1], bound.graph
    makers = {name: call for call in graph.calls for name in call.function.outputs}

    def scores_before(name: str) -> list[str]:
        function = makers[name].function
        inputs = () if function.type == "Affine" else function.inputs
        return [x for x in inputs if x in makers and graph.value(x).shape[-1:] == (classes,)]

    first = [name for name in loss.function.inputs[:1] if name in makers]
    path = [makers[name] for name in depth_first(first, scores_before)]
    layers = [call for call in path if call.function.type == "Affine"]
    if not layers:
        last = (*path, loss)[0]
        raise _refusal(last, f"expected an Affine to give {loss.function.name!r} its scores")
    if classes < group.size:
        raise _refusal(layers[0], f"it has {classes} classes, for {group.size} processes")
    sources = Graph([], [x for layer in layers for x in layer.inputs[1:]]).nodes
    return {
        name: Slab(x.shape, x.ndim - 1 - x.shape[::-1].index(classes), group)
        for name, x in bound.parameters.items()
        if x.node in sources and classes in x.shape
    }


def with_joint_head(
    bound: BoundNetwork,
    names: Sequence[str],
    slabs: Mapping[str, Slab],
    group: Group,
) -> list[Value]:
    """The variables in `names`, for this process's rows."""
    graph, rows = bound.graph, (bound.rows,) * group.size
    roots = [graph.value(name) for name in names]
    data = [*(port.variable for port in bound.ports), *bound.generated]
    of_data, of_weights = (set(graph.network.downstream(x)) for x in (data, bound.parameters))
    if not (head := _head(bound, slabs, of_data, of_weights)):
        return roots
    _require_plain(bound, head, slabs)
    made = {name: call for call in head for name in call.function.outputs}
    inside = {id(call) for call in head}
    outside = (call for call in graph.calls if id(call) not in inside)
    read_outside = [x for call in outside for x in call.function.inputs]
    results = [name for name in dict.fromkeys([*read_outside, *names]) if name in made]

    variables = {name: graph.variables[name] for name in made}
    functions = [call.function for call in head]
    part = replace(graph.network, variables=variables, functions=functions, has_exact_sizes=False)
    by_row = set()
    for name, call in {x: c for c in head for x in c.function.inputs if x not in made}.items():
        shape = graph.value(name).shape
        if name in of_data and shape[:1] != rows[:1]:
            raise _refusal(call, f"expected the batch on the first axis of {name!r}, found {shape}")
        if name in of_data or (name not in of_weights and shape[:1] == rows[:1]):
            by_row.add(name)
            shape = (-1, *shape[1:])
        part.declare(name, shape, dtype=graph.value(name).dtype)
    with located("the classes cannot be split"):
        joint = build_network(part, results, Specialization(sum(rows)))

    outputs, given = [joint.value(name) for name in results], dict[Value, Value]()
    gather, users = AllGather(group, rows), Graph([], outputs).users()
    for name, x in joint.sources.items():
        own = graph.value(name)
        given[x] = gather(own) if name in by_row else own
        # A process checks its own labels, since it can say which line has a bad one.
        for check in (node for node in users[x] if isinstance(node.op, Checked) and name in by_row):
            assert isinstance(check.op, Checked)
            given[check.output] = gather(check.op(own))
            attribute([given[check.output]], check.origin)
    own_results = []
    for name, y in zip(results, inline(Graph(given, outputs), [*given.values()]), strict=True):
        if y.shape[:1] != (sum(rows),) or graph.value(name).shape != (rows[0], *y.shape[1:]):
            raise _refusal(made[name], "expected a result with a row for each sample")
        own_results.append(ReduceScatter(group, rows)(y) / group.size)
    return inline(Graph(map(graph.value, results), roots), own_results)


def _head(
    bound: BoundNetwork, slabs: Mapping[str, Slab], of_data: set[str], of_weights: set[str]
) -> list[Call]:
    """The calls from the first that joins rows with classes to the last that has a class axis.

    Among them are those that give labels a class axis, such as OneHot.
    """
    calls, widths = bound.graph.calls, {slab.shape[slab.axis] for slab in slabs.values()}
    of_slabs = set(bound.graph.network.downstream(slabs))

    def has_classes(name: str) -> bool:
        return not widths.isdisjoint(bound.graph.value(name).shape[name in of_data :])

    head: list[Call] = []
    needed: set[str] = set()
    for call in reversed(calls):
        inputs, outputs = call.function.inputs, call.function.outputs
        is_needed = not needed.isdisjoint(outputs)
        if outputs[0] in of_slabs:
            belongs = is_needed or any(x in of_slabs and has_classes(x) for x in inputs)
        else:
            belongs = is_needed and outputs[0] not in of_weights and has_classes(outputs[0])
        if belongs and outputs[0] in of_data:
            head.append(call)
            is_first = call.function.type == "Affine" and inputs[0] not in of_slabs
            needed.update(inputs[1:] if is_first else inputs)
    return head[::-1]


def _require_plain(bound: BoundNetwork, head: Sequence[Call], slabs: Collection[str]) -> None:
    graph = bound.graph
    for call in graph.calls:
        if FUNCTIONS[call.function.type].uses("measure"):
            raise _refusal(call, "the shape of its result depends on the data")
    state = {**graph.writes, **graph.captures}
    of_slabs = downstream((x for n, x in bound.parameters.items() if n in slabs), state.values())
    for value in state.values():
        if value in of_slabs:
            error = NnrtError("cannot be split by classes: it keeps state from step to step")
            raise error.within(value.node.origin)
    for call in head:
        if FUNCTIONS[call.function.type].uses("random"):
            raise _refusal(call, "it draws random numbers after the last layer")
