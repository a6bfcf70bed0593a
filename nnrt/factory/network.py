"""Building a network's graph at one batch size."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from nnrt.base.arrays import DType
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.ordering import depth_first
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.format.messages import arguments
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import FLOAT32, Origin, Value, attribute, placeholder
from nnrt.graph.random import RandomStream, key_placeholder


class Call(NamedTuple):
    """One function of the file, as it was built."""

    function: pb.Function
    inputs: Sequence[Value]
    outputs: Sequence[Value]


class NetworkGraph:
    """The part of `network` that the variables named in `roots` depend on."""

    def __init__(
        self,
        network: pb.Network,
        roots: Iterable[str],
        batch_size: int,
        float_type: DType = FLOAT32,
    ) -> None:
        self.batch_size, self.float_type = batch_size, float_type
        self.variables = by_name(network.variable)
        self.key = key_placeholder()
        self.calls: list[Call] = []
        self.sources: dict[str, Value] = {}  # inputs and parameters
        self.writes: dict[str, Value] = {}  # the new values of sources that functions overwrite
        self._produced: dict[str, Value] = {}
        roots = list(roots)
        with located(f"network {network.name!r}"):
            for function in _in_order(network, roots):
                with located(_origin(function)):
                    self._call(function)
            for name in roots:
                self.value(name)

    def value(self, name: str) -> Value:
        """The latest value of a variable."""
        for known in (self._produced, self.writes, self.sources):
            if name in known:
                return known[name]
        variable = self._declared(name)
        shape = tuple(variable.shape.dim)
        if not is_parameter(variable):
            shape = with_batch(shape, self.batch_size, below=1)
        with located(f"variable {name!r}"):
            self.sources[name] = placeholder(shape, self.float_type)
        return self.sources[name]

    def _declared(self, name: str) -> pb.Variable:
        require(name in self.variables, f"variable {name!r} is not declared")
        return self.variables[name]

    def _call(self, function: pb.Function) -> None:
        inputs = [self.value(name) for name in function.input]
        declared = [tuple(self._declared(name).shape.dim) for name in function.output]
        given = arguments(function)
        if "shape" in given:
            source = inputs[0].shape if inputs else ()
            given["shape"] = resolve_shape(
                function.type, given["shape"], self.batch_size, source, declared
            )
        given |= {
            "declared": declared,
            "float_type": self.float_type,
            "random": RandomStream(self.key, function.output[0]),
        }
        outputs, writes = FUNCTIONS[function.type].apply(inputs, given)
        require(
            len(declared) <= len(outputs),
            f"expected at most {len(outputs)} output(s), found {len(declared)}",
        )
        attribute([*outputs, *writes.values()], _origin(function))
        self._produced.update(zip(function.output, outputs, strict=False))
        for name, value in zip(function.input, inputs, strict=True):
            if value in writes and name in self.sources:
                self.writes[name] = writes[value]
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


def _in_order(network: pb.Network, roots: Sequence[str]) -> list[pb.Function]:
    """The functions that `roots` depend on, each after those that feed it."""
    functions = list(network.function)
    producers: dict[str, int] = {}
    for index, function in enumerate(functions):
        for name in function.output:
            if name in producers:
                first, second = _origin(functions[producers[name]]), _origin(function)
                raise NnrtError(f"variable {name!r} is produced by both {first} and {second}")
            producers[name] = index

    feeders: dict[int, list[int]] = {}
    pending = [producers[name] for name in roots if name in producers]
    while pending:
        if (index := pending.pop()) not in feeders:
            feeders[index] = [producers[x] for x in functions[index].input if x in producers]
            pending += feeders[index]

    unknown = {functions[i].type: functions[i].name for i in sorted(feeders, reverse=True)}
    lines = [f"{t!r} (in {name!r})" for t, name in sorted(unknown.items()) if t not in FUNCTIONS]
    require(not lines, f"unknown or unsupported function type: {', '.join(lines)}")
    try:
        TopologicalSorter(feeders).prepare()
    except CycleError as error:
        names = listing(functions[index].name for index in error.args[1][1:])
        raise NnrtError(f"these functions feed each other in a cycle: {names}") from error
    return [functions[index] for index in depth_first(sorted(feeders), feeders.__getitem__)]
