"""A flattened network as a `Network`. The functions' own shape rules give every size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.limits import LOOP_COPIES
from nnrt.base.names import Names
from nnrt.console.catalogue import AXES, NOTES, Side, Site
from nnrt.console.diagrams import escaped, require_short
from nnrt.console.flattening import Node
from nnrt.console.properties import Properties
from nnrt.console.wiring import Wiring, in_console_order
from nnrt.factory.graph import apply_function
from nnrt.factory.initializers import initializer
from nnrt.factory.shape_arguments import resolve_shape
from nnrt.format.schema import as_stored, new_function
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import placeholder
from nnrt.network.description import GENERATORS, Role
from nnrt.network.network import Function, Initializer, Network

BATCH = -1


class WeightFile(NamedTuple):
    """A file that a project names for a parameter's first values."""

    path: str
    shape: Shape
    place: str


@dataclass
class Translation:
    """A network, and the parts that its variables may play in a job."""

    network: Network
    inputs: list[Role] = field(default_factory=list)
    generators: list[Role] = field(default_factory=list)
    parameters: list[Role] = field(default_factory=list)
    ends: list[Role] = field(default_factory=list)  # what no layer reads
    outputs: list[Role] = field(default_factory=list)  # of Output layers
    losses: list[str] = field(default_factory=list)
    predictions: list[Role] = field(default_factory=list)  # what the losses judge

    def without_losses(self) -> Translation:
        """The part that gives the predictions. A network without a loss is kept whole."""
        if not self.losses:
            return self
        network, judged = replace(self.network), set(self.network.downstream(self.losses))
        ends = [role for role in self.predictions if role.variable not in judged]
        kept = set(network.upstream(role.variable for role in [*ends, *self.outputs]))
        network.variables = {n: x for n, x in network.variables.items() if n in kept}
        network.functions = [f for f in network.functions if f.outputs[0] in kept]
        network.loops = {n: times for n, times in network.loops.items() if n in kept}
        inputs, generators, parameters = (
            [role for role in roles if role.variable in kept]
            for roles in (self.inputs, self.generators, self.parameters)
        )
        return Translation(network, inputs, generators, parameters, ends, self.outputs)


class Tensor(NamedTuple):
    variable: str
    shape: Shape
    has_batch: bool  # all but parameters, and what is computed from them alone

    @property
    def size(self) -> Shape:
        """As Console shows it."""
        return self.shape[self.has_batch :] or (1,)

    @property
    def declared(self) -> Shape:
        return (BATCH,) * self.has_batch + self.size


class Translator:
    """Translates the networks of one project, which share their parameters by name."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.files: dict[str, WeightFile] = {}
        self._parameters: dict[str, tuple[Shape, str]] = {}
        self._results: dict[object, Shape] = {}

    def translate(self, name: str, nodes: Sequence[Node], is_test: bool) -> Translation:
        for node in nodes:
            if node.type == "TestNetwork":
                with located(node):
                    require(not node.units, "it may not be in the network of a unit")
                    is_test |= node.properties.flag("ModifyForTesting")
        layers = [node for node in nodes if node.type not in NOTES]
        return _Builder(self, Network(name, self.batch_size), layers, is_test).built()

    def share(self, name: str, shape: Shape, place: str) -> None:
        first, where = self._parameters.setdefault(name, (shape, place))
        require(first == shape, f"parameter {name!r} has shape {shape}, but {first} at {where}")

    def result(self, kind: str, shapes: tuple[Shape, ...], arguments: Mapping[str, Any]) -> Shape:
        if (key := (kind, shapes, *arguments.items())) not in self._results:
            given = dict(arguments)
            if "shape" in given:
                given["shape"] = resolve_shape(kind, given["shape"], self.batch_size, shapes[0], ())
            shape = apply_function(kind, list(map(placeholder, shapes)), given, ()).outputs[0].shape
            require(0 not in shape, f"its output of shape {shape} would be empty")
            self._results[key] = shape
        return self._results[key]


class _Builder:
    def __init__(
        self, translator: Translator, network: Network, nodes: Sequence[Node], is_test: bool
    ) -> None:
        self._translator, self._network, self._is_test = translator, network, is_test
        self._nodes, self._wiring = nodes, Wiring(nodes)
        self._names = Names(node.name for node in nodes)
        self._made = Translation(network)
        self._tensors: dict[Node, Tensor] = {}
        self._wires: dict[Node, Function] = {}  # whose input from the turn before comes later
        self._columns: dict[str, str] = {}  # of a dataset, by the variables that they fill
        self._ranks: dict[str, int] = {}  # the Order of Inputs
        self._copies = 0

    def built(self) -> Translation:
        for node in self._wiring.order:
            with located(node):
                self._tensors[node] = self._tensor(node)
        for node in self._nodes:
            with located(node):
                self._count_copies(node)
                self._finish(node)
        made = self._made
        for node in self._wiring.ends:
            name = self._tensors[node].variable
            if node.type == "Output":
                with located(node):
                    made.outputs.append(Role(name, node.properties.text("VariableName")))
            else:
                made.ends.append(Role(name, name))
        made.inputs.sort(key=lambda role: self._ranks.get(role.variable, math.inf))
        return made

    def _tensor(self, node: Node) -> Tensor:
        if node.joint:
            x = self._tensors[node.links[0][1]]
            if node.units and node.units[-1].entry is node:
                node.units[-1].properties.input = x.size
                node.units[-1].properties.settle_arguments()
            return x
        sources = node.sources()
        is_source = node.type in ("Input", "Parameter", "WorkingMemory")
        require(sources or is_source, "no link leads to its input")
        require(len(sources) <= 1 or node.layer.kind.joins, "several links lead to its one input")
        if sources and sources[0] in self._tensors:
            node.properties.input = self._tensors[sources[0]].size
        return _SPECIAL.get(node.type, _Builder._function)(self, node)

    def _first(self, node: Node) -> Tensor:
        return self._tensors[node.sources()[0]]

    def _loops(self, node: Node) -> list[str]:
        return [start.name for start in self._wiring.loops[node]]

    def _count_copies(self, node: Node) -> None:
        self._copies += 2 * math.prod(self._network.loops[name] for name in self._loops(node))
        LOOP_COPIES.check(self._copies, "with it, the network expands to")

    def _add(
        self, node: Node, kind: str, inputs: Iterable[Tensor], y: Tensor, /, **arguments: Any
    ) -> Tensor:
        function = new_function(kind, [x.variable for x in inputs], [y.variable], **arguments)
        function.loops = self._loops(node)
        self._network.functions.append(function)
        self._network.declare(y.variable, y.declared, loops=self._loops(node))
        return y

    def _function(self, node: Node) -> Tensor:
        kind, properties = node.layer.kind, node.properties
        if self._is_test and "SkipAtTest" in kind.defaults and properties.flag("SkipAtTest"):
            return self._first(node)
        inputs = [self._tensors[source] for source in in_console_order(node.sources())]
        site = self._site(node)
        for pin, side in enumerate(kind.sides, 1):
            if not side.is_optional or properties.flag("WithBias"):
                inputs.append(self._side(node, pin, side, site))
            else:
                require(not node.sources(pin), f"a link leads to {side.name}, but WithBias is off")
        arguments = as_stored(node.type, site.arguments)
        if self._is_test and (at_inference := FUNCTIONS[node.type].traits.at_inference):
            arguments |= at_inference(arguments)
        # A sum over all of a sample's axes leaves none, where Console shows one of size 1.
        if any(len(x.shape) > 1 for x in inputs) or arguments.keys() & AXES.keys():
            inputs = [self._with_sample_axis(node, x) for x in inputs]
        shape = self._translator.result(node.type, tuple(x.shape for x in inputs), arguments)
        y = Tensor(node.name, shape, any(x.has_batch for x in inputs))
        return self._add(node, node.type, inputs, y, **arguments)

    def _with_sample_axis(self, node: Node, x: Tensor) -> Tensor:
        if not x.has_batch or len(x.shape) > 1:
            return x
        y = Tensor(self._names.fresh(f"{node.name}_Input"), (*x.shape, 1), True)
        return self._add(node, "Reshape", [x], y, shape=y.declared)

    def _site(self, node: Node) -> Site:
        sources = [self._tensors[source] for source in node.sources()]
        require(sources, f"no link leads to the input of {node}")
        x = next((x for x in sources if x.has_batch), sources[0])
        node.properties.input = x.size
        shape = x.shape[: x.has_batch] + x.size
        return Site(shape, _arguments(node.properties, x.has_batch), node.properties.sizes)

    def _side(self, node: Node, pin: int, side: Side, site: Site) -> Tensor:
        if sources := node.sources(pin):
            require(len(sources) == 1, f"several links lead to its input {side.name}")
            return self._tensors[sources[0]]
        shape, prefix = side.shape(site), f"{side.name}."
        if not side.is_parameter:
            name = self._names.fresh(f"{node.name}_{side.name}")
            has_batch = node.type == "Delay" or self._first(node).has_batch
            shape = (self._network.batch_size, *shape[1:]) if has_batch else shape
            return self._data(node, prefix, Tensor(name, shape, has_batch))
        scopes = [escaped(each.properties.text("ParameterScope")) for each in (*node.units, node)]
        require(scopes[-1], "its ParameterScope is empty")
        repeats = [start for start in self._wiring.loops[node] if start.type == "RepeatStart"]
        for start in repeats:
            scopes[min(len(start.units), len(node.units))] += f"{{{start.name}}}"
        name = "/".join([*filter(None, scopes), node.layer.kind.folder, side.name])
        require_short(name, f"the full name of {side.name}")
        return self._parameter(node, prefix, name, shape, [start.name for start in repeats])

    def _data(self, node: Node, prefix: str, x: Tensor) -> Tensor:
        properties = node.properties
        placeholder(x.shape)  # which refuses a shape past the limits
        self._network.declare(x.variable, x.declared)
        self._columns[x.variable] = column = properties.text(f"{prefix}Dataset")
        generator = properties.choice(f"{prefix}Generator", ("None", *GENERATORS))
        if generator == "None":
            require(column, f"its input needs a link, a {prefix}Dataset or a {prefix}Generator")
            require(x.has_batch, f"a parameter has no rows to match those of {prefix}Dataset")
            self._made.inputs.append(Role(x.variable, column))
        else:
            scale = properties.number(f"{prefix}GeneratorMultiplier")
            self._made.generators.append(Role(x.variable, type=generator, multiplier=scale))
        return x

    def _parameter(
        self, node: Node, prefix: str, name: str, shape: Shape, loops: Sequence[str] = ()
    ) -> Tensor:
        """Of the layers that share one, the first says how it starts and how fast it learns."""
        placeholder(shape)  # which refuses a shape past the limits
        place = f"{node} of network {self._network.name!r}"
        self._translator.share(name, shape, place)
        if path := node.properties.text(f"{prefix}File"):
            with node.properties.at(f"{prefix}File"):
                require(not loops, "each repeat has weights of its own, so give them as a model")
            stated = node.properties.entry(f"{prefix}File").place(f"{prefix}File")
            self._translator.files.setdefault(name, WeightFile(path, shape, f"{place}: {stated}"))
        if name in self._network.variables:
            require(self._network.variables[name].is_parameter, f"{name!r} is also a layer's name")
        else:
            is_free = name == node.name or self._names.fresh(name) == name
            require(is_free, f"{name!r} is also a layer's name")
            self._network.declare(name, shape, is_parameter=True, loops=list(loops))
            self._initialize(node, prefix, name, shape)
        return Tensor(name, shape, False)

    def _initialize(self, node: Node, prefix: str, name: str, shape: Shape) -> None:
        properties = node.properties
        kind = properties.text(f"{prefix}Initializer")
        scale = properties.number(f"{prefix}InitializerMultiplier")
        with properties.at(f"{prefix}Initializer"):
            require(kind, "expected an initializer, found nothing")
            initializer(kind, scale, shape, name)  # which refuses one that does not suit
        self._network.variables[name].initializer = Initializer(kind, scale)
        rate = properties.number(f"{prefix}LRateMultiplier")
        self._made.parameters.append(Role(name, multiplier=rate))

    def _rows(self, node: Node) -> Tensor:
        return Tensor(node.name, (self._network.batch_size, *node.properties.sizes("Size")), True)

    def _input(self, node: Node) -> Tensor:
        if (order := node.properties.whole("Order")) >= 0 and not node.units:
            self._ranks[node.name] = order
        return self._data(node, "", self._rows(node))

    def _own_parameter(self, node: Node) -> Tensor:
        if node not in self._wiring.takers:
            return self._parameter(node, "", node.name, node.properties.sizes("Size"))
        taker, pin = self._wiring.takers[node]
        with located(taker):
            require(taker.type != "Delay", "its Initial needs rows, which a Parameter lacks")
            side = taker.layer.kind.sides[pin - 1]
            shape = side.shape(self._site(taker))
        if not side.is_parameter and self._first(taker).has_batch:
            shape = (1, *shape[1:])  # one for all rows
        return self._parameter(node, "", node.name, shape)

    def _working_memory(self, node: Node) -> Tensor:
        y = self._rows(node)
        placeholder(y.shape)  # which refuses a shape past the limits
        with node.properties.at("File"):
            require(not node.properties.text("File"), "a WorkingMemory cannot start from a file")
        if node.links:
            _require_same_size(y, self._first(node), "its input")
            self._add(node, "Identity", [self._first(node)], y)
        else:
            self._network.declare(y.variable, y.declared)
        self._initialize(node, "", y.variable, y.shape)
        return y

    def _repeat_start(self, node: Node) -> Tensor:
        self._network.loops[node.name] = node.properties.whole("Times", least=1)
        x = self._first(node)
        y = self._add(node, node.type, [x], x._replace(variable=node.name), repeat_id=node.name)
        self._wires[node] = self._network.functions[-1]
        return y

    def _repeat_end(self, node: Node) -> Tensor:
        x, start = self._first(node), self._wiring.loop_of(node)
        _require_same_size(self._tensors[start], x, f"its input, like that of {start},")
        require(start in self._wires, f"the loop of {start} already has an end")
        self._wires.pop(start).inputs.append(x.variable)
        y, times = x._replace(variable=node.name), self._network.loops[start.name]
        return self._add(node, node.type, [x], y, repeat_id=start.name, times=times)

    def _time_axis(self, node: Node, x: Tensor, axes: int) -> int:
        axis = node.properties.whole("Axis", least=0)
        with node.properties.at("Axis"):
            require(axis + x.has_batch < axes, f"an input of size {x.size} has no axis {axis}")
        return axis + x.has_batch

    def _recurrent_input(self, node: Node) -> Tensor:
        x = self._first(node)
        axis = self._time_axis(node, x, len(x.shape))
        self._network.loops[node.name] = x.shape[axis]
        y = Tensor(node.name, x.shape[:axis] + x.shape[axis + 1 :], x.has_batch)
        return self._add(node, node.type, [x], y, repeat_id=node.name, axis=axis)

    def _recurrent_output(self, node: Node) -> Tensor:
        x, loop = self._first(node), self._wiring.loop_of(node).name
        axis, length = self._time_axis(node, x, len(x.shape) + 1), self._network.loops[loop]
        y = Tensor(node.name, (*x.shape[:axis], length, *x.shape[axis:]), x.has_batch)
        return self._add(node, node.type, [x], y, repeat_id=loop, axis=axis, length=length)

    def _delay(self, node: Node) -> Tensor:
        y, (side,) = self._rows(node), node.layer.kind.sides
        initial = self._side(node, 1, side, Site(y.shape, {}, node.properties.sizes))
        _require_same_size(y, initial, "its Initial")
        self._add(node, node.type, [initial], y, repeat_id=self._wiring.loop_of(node).name)
        self._wires[node] = self._network.functions[-1]
        return y

    def _finish(self, node: Node) -> None:
        """What needs the values of later layers."""
        if node.type == "Delay":
            _require_same_size(self._tensors[node], self._first(node), "its input")
            self._wires.pop(node).inputs.insert(0, self._first(node).variable)
        require(node not in self._wires, "its loop has no RepeatEnd")
        if node.layer.kind.is_loss:
            x, targets = self._first(node).variable, node.sources(1)
            if targets:
                column = self._columns.get(self._tensors[targets[0]].variable)
            else:
                column = node.properties.text(f"{node.layer.kind.sides[0].name}.Dataset")
            self._made.losses.append(node.name)
            self._made.predictions.append(Role(x, f"{column}'" if column else x))


_SPECIAL: dict[str, Callable[[_Builder, Node], Tensor]] = {
    "Input": _Builder._input,
    "Output": _Builder._first,
    "Parameter": _Builder._own_parameter,
    "WorkingMemory": _Builder._working_memory,
    "RepeatStart": _Builder._repeat_start,
    "RepeatEnd": _Builder._repeat_end,
    "RecurrentInput": _Builder._recurrent_input,
    "RecurrentOutput": _Builder._recurrent_output,
    "Delay": _Builder._delay,
}


def _require_same_size(expected: Tensor, found: Tensor, what: str) -> None:
    if expected.declared != found.declared:
        raise NnrtError(f"{what} must have the shape {expected.declared}, found {found.declared}")


def _arguments(properties: Properties, has_batch: bool) -> dict[str, Any]:
    """Those of a layer's function, whose axes and shapes count the batch axis."""
    layer = properties.layer
    zeros, given = as_stored(layer.type, {}), dict[str, Any]()
    for name, key in layer.kind.arguments.items():
        is_list, kind = isinstance(zeros[name], tuple), layer.kind.types[key]
        if is_list and not (properties.entry(key).text or layer.kind.defaults[key]):
            continue
        if kind is bool:
            given[name] = bool(properties.number(key)) if name == "val" else properties.flag(key)
        elif kind is str:
            given[name] = properties.text(key)
        elif kind is float:
            given[name] = properties.numbers(key) if is_list else properties.number(key)
        elif name in AXES:
            axes = properties.wholes(key, -1) if is_list else (properties.whole(key, -1),)
            shifted = tuple(axis + has_batch for axis in axes)
            given[name] = shifted if is_list else shifted[0]
        elif name == "shape":
            given[name] = properties.sizes(key)
        else:
            given[name] = properties.wholes(key) if is_list else properties.whole(key)
    if has_batch and layer.type == "Transpose":
        given["axes"] = (0, *given["axes"])
    if has_batch and layer.type in ("Reshape", "Broadcast"):
        given["shape"] = (BATCH, *given["shape"])
    return given
