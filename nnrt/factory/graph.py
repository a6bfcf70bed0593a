"""Building a network's graph at one set of sizes, which may be symbolic."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import DType, Shape, working_type
from nnrt.base.errors import NnrtError, listing, located, require, suggestion
from nnrt.base.ordering import depth_first
from nnrt.factory.measuring import UnmeasuredError
from nnrt.factory.shape_arguments import resolve_shape, with_batch
from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import InternalType, Stateful
from nnrt.graph.core import FLOAT32, Graph, Origin, Value, attribute, constant, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.random import RandomStream, key_placeholder
from nnrt.graph.sizes import assumptions_of, larger
from nnrt.graph.views import Reshape
from nnrt.network.network import Function, Network, Variable


class Call(NamedTuple):
    """One function of the file, as it was built."""

    function: Function
    inputs: Sequence[Value]
    outputs: Sequence[Value]


@dataclass(frozen=True)
class Specialization:
    """What one build of a network is for."""

    batch_size: int
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # inputs of other sizes than declared
    integers: Mapping[str, DType] = field(default_factory=dict)  # inputs that keep their type
    # From a function's first output and a guess to its size, where data decide. None: no data.
    measure: Callable[[str, int], int] | None = None
    float_type: DType = FLOAT32
    sizes: Mapping[str, int] = field(default_factory=dict)  # for the network's symbols
    watched: Collection[str] = ()  # variables that need a value of their own, to take a gradient
    may_be_empty: bool = False
    is_recurrent: bool = False  # whether Console's recurrent loops follow their sequences' lengths


# From a function and its inputs to the arguments to build it with.
Adapter = Callable[[Function, Sequence[Value]], Mapping[str, Any]]


class NetworkGraph:
    """The part of `network`, which has no symbols of its own, that `roots` depend on.

    If it `is_pending`, it ends at the last of its `counts`, which data have yet to give.
    """

    def __init__(
        self,
        network: Network,
        roots: Iterable[str],
        purpose: Specialization,
        adapt: Adapter | None = None,
        scope: str = "",
    ) -> None:
        self.batch_size, self._purpose, self._adapt = purpose.batch_size, purpose, adapt
        self._scope = scope  # keeps the draws of a network that is used twice apart
        self.network, self.variables = network, network.variables
        self.key = key_placeholder()
        self.calls: list[Call] = []
        self.sources: dict[str, Value] = {}  # inputs and parameters
        self.private: dict[str, Value] = {}  # the functions' own state
        self.writes: dict[str, Value] = {}  # the new values of what functions overwrite
        self.captures: dict[str, Value] = {}  # see `Stateful.captures`
        self.counts: dict[str, Value] = {}  # what decides a size, by its function's first output
        self.measurements: dict[str, int] = {}  # and the size that it was built with
        self.is_pending = False
        self._produced: dict[str, Value] = {}
        roots, given = list(roots), (*purpose.shapes.values(), *purpose.sizes.values())
        owners = assumptions_of((purpose.batch_size, *given))
        with located(f"network {network.name!r}"), suppress(UnmeasuredError):
            for function in in_running_order(network, roots):
                for owner in owners:
                    owner.place = str(function.origin)
                with located(function.origin):
                    self._call(function)
            for name in roots:
                self.value(name)

    def value(self, name: str) -> Value:
        """The latest value of a variable."""
        for known in (self._produced, self.writes, self.sources):
            if name in known:
                return known[name]
        variable, purpose = self._declared(name), self._purpose
        shape, dtype = variable.shape, self._type_of(name)
        if variable.values is not None:
            array = np.frombuffer(variable.values, variable.dtype).reshape(shape)
            return self._produced.setdefault(name, constant(array, dtype))
        if not variable.is_parameter:
            least = 0 if purpose.may_be_empty else 1  # to nnabla, 0 is the batch size too
            shape = purpose.shapes.get(name, with_batch(shape, self.batch_size, below=least))
        with located(f"variable {name!r}"):
            self._require_elements(shape)
            x = placeholder(shape, purpose.float_type if variable.is_parameter else dtype)
        self.sources[name] = x
        return x if x.dtype == dtype else self._produced.setdefault(name, cast(x, dtype))

    def _declared(self, name: str) -> Variable:
        require(name in self.variables, f"variable {name!r} is not declared")
        return self.variables[name]

    def _type_of(self, name: str) -> DType:
        if self.network.has_types:
            return working_type(self._declared(name).dtype)
        return self._purpose.integers.get(name, self._purpose.float_type)

    def _require_elements(self, shape: Shape) -> None:
        require(
            0 not in shape or self._purpose.may_be_empty or 0 in self.measurements.values(),
            f"every axis needs at least one element, found shape {shape}",
        )

    def _measure(self, function: Function, count: Value, guess: int) -> int:
        measure, name = self._purpose.measure, function.outputs[0]
        attribute([count], function.origin)
        self.counts[name], self.is_pending = count, True
        self.measurements[name] = measure(name, guess) if measure else larger(1, guess)
        self.is_pending = False
        return self.measurements[name]

    def _call(self, function: Function) -> None:
        kind, float_type = function.type, self._purpose.float_type
        inputs = [self.value(name) for name in function.inputs]
        if not (FUNCTIONS[kind].traits.keeps_integers or self.network.has_types):
            inputs = [cast(value, float_type) for value in inputs]
        declared = [with_batch(self._declared(y).shape, self.batch_size) for y in function.outputs]
        names = dict(zip(inputs, function.inputs, strict=True))

        def state(name: str, shape: Shape) -> Value:
            name = f"{name} of {function.outputs[0]}"
            self.private[name] = value = placeholder(shape, float_type)
            names[value] = name
            return value

        if self._adapt:
            function = replace(function, arguments=dict(self._adapt(function, inputs)))
        given = dict(function.arguments)
        if "shape" in given:
            source = inputs[0].shape if inputs else ()
            given["shape"] = resolve_shape(kind, given["shape"], self.batch_size, source, declared)
        given |= {
            "declared": declared,
            "float_type": float_type,
            "random": RandomStream(self.key, self._scope + function.outputs[0]),
            "measure": partial(self._measure, function),
            "state": state,
        }
        types = list(map(self._type_of, function.outputs)) if self.network.has_types else []
        outputs, writes, captures = apply_function(kind, inputs, given, types)
        require(
            len(declared) <= len(outputs),
            f"expected at most {len(outputs)} output(s), found {len(declared)}",
        )
        for output in outputs:
            self._require_elements(output.shape)
        outputs = [
            Reshape(y.shape)(y) if name in self._purpose.watched else y
            for name, y in zip(function.outputs, outputs, strict=False)
        ]
        attribute([*outputs, *writes.values()], function.origin)
        self._produced.update(zip(function.outputs, outputs, strict=True))
        for changes, record in ((writes, self.writes), (captures, self.captures)):
            kept = (x for x in changes if x in names and names[x] not in self._produced)
            record.update({names[x]: changes[x] for x in kept})
        self.calls.append(Call(function, inputs, outputs))

    def first_mixing(self, symbol: str) -> Origin | None:
        """The first function, apart from those in training mode, that does not keep rows apart."""
        from nnrt.graph.rows import mixes_rows

        for function, inputs, outputs in self.calls:
            nodes = Graph(inputs, outputs).nodes
            is_exempt = FUNCTIONS[function.type].traits.at_inference
            if not is_exempt and any(mixes_rows(node, symbol) for node in nodes):
                return function.origin
        return None


def apply_function(
    kind: str, inputs: Sequence[Value], given: Mapping[str, Any], types: Sequence[DType]
) -> Stateful:
    """`given` has the arguments, and the services if the call is part of a network's graph.

    `types` has those of the outputs, and is empty for a network without types.
    """
    stand_ins = {
        "declared": (),
        "float_type": FLOAT32,
        "random": RandomStream(key_placeholder(), kind),
        "measure": lambda count, guess: larger(1, guess),
        "state": lambda name, shape: placeholder(shape),
    }
    if not types or isinstance(kind, InternalType):
        return FUNCTIONS[kind].apply(inputs, {**stand_ins, **given})
    from nnrt.functions.typed import apply_typed

    return apply_typed(kind, inputs, {**stand_ins, **given}, types)


def in_running_order(
    network: Network, roots: Sequence[str], given: Collection[str] = ()
) -> list[Function]:
    """The functions that `roots` depend on, each after those that feed it.

    Nothing is needed to make the variables in `given`.
    """
    functions = network.functions
    producers: dict[str, int] = {}
    for index, function in enumerate(functions):
        for name in function.outputs:
            if name in producers:
                first, second = functions[producers[name]].origin, function.origin
                raise NnrtError(f"variable {name!r} is produced by both {first} and {second}")
            producers[name] = index

    producers = {name: index for name, index in producers.items() if name not in given}
    feeders: dict[int, list[int]] = {}
    pending = [producers[name] for name in roots if name in producers]
    while pending:
        if (index := pending.pop()) not in feeders:
            feeders[index] = [producers[x] for x in functions[index].inputs if x in producers]
            pending += feeders[index]

    needed = (functions[i] for i in sorted(feeders, reverse=True))
    unknown = {each.type: each.name for each in needed if each.type not in FUNCTIONS}
    if kinds := sorted(unknown):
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
