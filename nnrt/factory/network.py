"""Building a network's graph at one batch size."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError, listing, located, require, suggestion
from nnrt.base.ordering import depth_first
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.format.messages import arguments
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import FLOAT32, Origin, Value, attribute, constant, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.random import RandomStream, key_placeholder


class Call(NamedTuple):
    """One function of the file, as it was built."""

    function: pb.Function
    inputs: Sequence[Value]
    outputs: Sequence[Value]


class UnmeasuredError(Exception):
    """Building stopped at a shape that depends on data. `count` is the value that gives it."""

    def __init__(self, graph: "NetworkGraph", count: Value) -> None:
        self.graph, self.count = graph, count


class Typing(NamedTuple):
    """What makes a network's integers and booleans exact. No file of nnabla's holds it."""

    types: Mapping[str, DType]  # of the variables that are not float32
    constants: Mapping[str, Array]  # parameters that are part of the graph, named by their content


@dataclass(frozen=True)
class Specialization:
    """What one build of a network is for."""

    batch_size: int
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # inputs of other sizes than declared
    integers: Mapping[str, DType] = field(default_factory=dict)  # inputs that keep their type
    measured: Sequence[int] | None = None  # the data-dependent sizes known so far; None: no data
    float_type: DType = FLOAT32
    typing: Typing | None = None

    def type_of(self, name: str) -> DType:
        return (self.typing.types if self.typing else self.integers).get(name, self.float_type)


# (function, its inputs, its arguments) -> the arguments to build it with
Adapter = Callable[[pb.Function, Sequence[Value], dict[str, Any]], dict[str, Any]]


class NetworkGraph:
    """The part of `network` that the variables named in `roots` depend on."""

    def __init__(
        self,
        network: pb.Network,
        roots: Iterable[str],
        purpose: Specialization,
        adapt: Adapter | None = None,
        scope: str = "",
    ) -> None:
        self.batch_size, self._purpose, self._adapt = purpose.batch_size, purpose, adapt
        self._scope = scope  # keeps the draws of a network that is used twice apart
        self.variables = by_name(network.variable)
        self.key = key_placeholder()
        self.calls: list[Call] = []
        self.sources: dict[str, Value] = {}  # inputs and parameters
        self.private: dict[str, Value] = {}  # the functions' own state
        self.writes: dict[str, Value] = {}  # the new values of what functions overwrite
        self.captures: dict[str, Value] = {}  # see `Stateful.captures`
        self.measurements: list[int] = []
        self._produced: dict[str, Value] = {}
        roots = list(roots)
        with located(f"network {network.name!r}"):
            for function in in_running_order(network, roots):
                with located(_origin(function)):
                    self._call(function)
            for name in roots:
                self.value(name)

    def value(self, name: str) -> Value:
        """The latest value of a variable."""
        for known in (self._produced, self.writes, self.sources):
            if name in known:
                return known[name]
        variable, purpose = self._declared(name), self._purpose
        if purpose.typing and (array := purpose.typing.constants.get(name)) is not None:
            return self._produced.setdefault(name, constant(array, array.dtype))
        shape = tuple(variable.shape.dim)
        if not is_parameter(variable):
            shape = purpose.shapes.get(name, with_batch(shape, self.batch_size, below=1))
        with located(f"variable {name!r}"):
            self._require_elements(shape)
            self.sources[name] = placeholder(shape, purpose.type_of(name))
        return self.sources[name]

    def _declared(self, name: str) -> pb.Variable:
        require(name in self.variables, f"variable {name!r} is not declared")
        return self.variables[name]

    def _require_elements(self, shape: Shape) -> None:
        require(
            0 not in shape or 0 in self.measurements,
            f"every axis needs at least one element, found shape {shape}",
        )

    def _measure(self, origin: Origin, count: Value, guess: int) -> int:
        known = self._purpose.measured
        if known is not None and len(self.measurements) == len(known):
            attribute([count], origin)
            raise UnmeasuredError(self, count)
        self.measurements.append(max(1, guess) if known is None else known[len(self.measurements)])
        return self.measurements[-1]

    def _call(self, function: pb.Function) -> None:
        definition, float_type = FUNCTIONS[function.type], self._purpose.float_type
        inputs = [self.value(name) for name in function.input]
        if not (definition.keeps_integers or self._purpose.typing):
            inputs = [cast(value, float_type) for value in inputs]
        declared = [tuple(self._declared(name).shape.dim) for name in function.output]
        declared = [with_batch(shape, self.batch_size) for shape in declared]
        names = dict(zip(inputs, function.input, strict=True))

        def state(name: str, shape: Shape) -> Value:
            name = f"{name} of {function.output[0]}"
            self.private[name] = value = placeholder(shape, float_type)
            names[value] = name
            return value

        given = arguments(function)
        if self._adapt:
            given = self._adapt(function, inputs, given)
        if "shape" in given:
            source = inputs[0].shape if inputs else ()
            given["shape"] = resolve_shape(
                function.type, given["shape"], self.batch_size, source, declared
            )
        services = {
            "declared": declared,
            "float_type": float_type,
            "random": RandomStream(self.key, self._scope + function.output[0]),
            "measure": partial(self._measure, _origin(function)),
            "state": state,
        }
        if self._purpose.typing:
            from nnrt.functions.typed import apply_typed

            types = [self._purpose.type_of(name) for name in function.output]
            outputs, writes, captures = apply_typed(function.type, inputs, given | services, types)
        else:
            outputs, writes, captures = definition.apply(inputs, given | services)
        require(
            len(declared) <= len(outputs),
            f"expected at most {len(outputs)} output(s), found {len(declared)}",
        )
        for output in outputs:
            self._require_elements(output.shape)
        attribute([*outputs, *writes.values()], _origin(function))
        self._produced.update(zip(function.output, outputs, strict=False))
        for changes, record in ((writes, self.writes), (captures, self.captures)):
            record.update(
                {names[x]: y for x, y in changes.items() if names[x] not in self._produced}
            )
        self.calls.append(Call(function, inputs, outputs[: len(declared)]))


def is_parameter(variable: pb.Variable) -> bool:
    return variable.type == "Parameter"


def free_inputs(network: pb.Network) -> list[str]:
    """The buffers that are used and not produced, in file order."""
    used, produced = _used_and_produced(network)
    return [name for name in _buffers(network) if name in used and name not in produced]


def free_outputs(network: pb.Network) -> list[str]:
    """The buffers that are produced and not used, in file order."""
    used, produced = _used_and_produced(network)
    return [name for name in _buffers(network) if name in produced and name not in used]


def _buffers(network: pb.Network) -> list[str]:
    return [name for name, v in by_name(network.variable).items() if not is_parameter(v)]


def _used_and_produced(network: pb.Network) -> tuple[set[str], set[str]]:
    return (
        {name for function in network.function for name in function.input},
        {name for function in network.function for name in function.output},
    )


def _origin(function: pb.Function) -> Origin:
    return Origin(function.name, function.type)


def in_running_order(
    network: pb.Network, roots: Sequence[str], given: Collection[str] = ()
) -> list[pb.Function]:
    """The functions that `roots` depend on, each after those that feed it.

    Nothing is needed to make the variables in `given`.
    """
    functions = list(network.function)
    producers: dict[str, int] = {}
    for index, function in enumerate(functions):
        for name in function.output:
            if name in producers:
                first, second = _origin(functions[producers[name]]), _origin(function)
                raise NnrtError(f"variable {name!r} is produced by both {first} and {second}")
            producers[name] = index

    producers = {name: index for name, index in producers.items() if name not in given}
    feeders: dict[int, list[int]] = {}
    pending = [producers[name] for name in roots if name in producers]
    while pending:
        if (index := pending.pop()) not in feeders:
            feeders[index] = [producers[x] for x in functions[index].input if x in producers]
            pending += feeders[index]

    unknown = {functions[i].type: functions[i].name for i in sorted(feeders, reverse=True)}
    if kinds := sorted(kind for kind in unknown if kind not in FUNCTIONS):
        places = ", ".join(f"{kind!r} (in {unknown[kind]!r})" for kind in kinds)
        raise NnrtError(
            f"unknown or unsupported function type: {places}{suggestion(kinds[0], FUNCTIONS)}"
        )
    try:
        TopologicalSorter(feeders).prepare()
    except CycleError as error:
        names = listing(functions[index].name for index in error.args[1][1:])
        raise NnrtError(f"these functions feed each other in a cycle: {names}") from error
    return [functions[index] for index in depth_first(sorted(feeders), feeders.__getitem__)]
