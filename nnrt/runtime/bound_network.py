"""Tying a network's inputs to data, generators and parameters.

Executors, optimizers and monitors all do this in the same way.
"""

import copy
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.limits import check_memory
from nnrt.factory.graph import Specialization
from nnrt.factory.initializers import initial_values
from nnrt.factory.measuring import Measure, Measurer
from nnrt.factory.resizing import build_network
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import FLOAT32, Graph, Origin, Value, attribute
from nnrt.graph.elementwise import cast
from nnrt.graph.evaluation import evaluate
from nnrt.graph.random import Keys, RandomStream, key_placeholder
from nnrt.graph.sizes import Assumptions, hint_of, hints, name_of
from nnrt.graph.substitution import at_sizes
from nnrt.graph.views import full
from nnrt.network.description import GENERATORS, Job, Role
from nnrt.network.network import Variable
from nnrt.runtime.generators import generated, same_in_every_process
from nnrt.runtime.interface import Axes, Axis, Intake
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters

# What kernels are shaped for, where a size is free.
TYPICAL_LENGTH, _TYPICAL_BATCH = 64, 8


class Port(NamedTuple):
    """An input that the caller fills."""

    name: str
    variable: str
    value: Value
    batch_axes: tuple[int, ...]
    axes: Axes

    def shape_at(self, batch_size: int, sizes: Mapping[str, int] = {}) -> Shape:
        named = (sizes.get(str(a), n) for a, n in zip(self.axes, self.value.shape, strict=True))
        return tuple(batch_size if axis in self.batch_axes else n for axis, n in enumerate(named))


def bind(model: ModelData, job: Job, batch_size: int | None = None) -> "BoundNetwork":
    """As far as the job's results need it."""
    if model.importer:
        return model.importer.bind(model, job, batch_size)  # type: ignore[no-any-return]
    return BoundNetwork(model, job, job.roots, batch_size)


class BoundNetwork:
    """The network of `job` at one size, as far as the variables in `roots` need it."""

    def __init__(
        self,
        model: ModelData,
        job: Job,
        roots: Iterable[str],
        batch_size: int | Specialization | None,
    ) -> None:
        self._model, self.job, self._roots = model, job, list(roots)
        is_recurrent = isinstance(batch_size, Specialization) and batch_size.is_recurrent
        self._expansion = model.expansion(job.network, is_recurrent)
        self.network = network = self._expansion.network
        self._saved_size = network.saved_batch_size
        self._data = {role.variable: role.name for role in job.inputs}
        self._is_batch_chosen = batch_size is not None
        if not isinstance(batch_size, Specialization):
            batch_size = self._at_batch_size(self._saved_size if batch_size is None else batch_size)
        self.purpose = batch_size
        # A model that came with its own interface keeps it, whatever its outputs need.
        inputs = [*(self._data if network.has_types else ()), *network.sized_inputs()]
        self.graph = build_network(network, [*self._roots, *inputs], self.purpose)
        self.measures = [Measure(x, [_count_of(name)]) for name, x in self.graph.counts.items()]
        # Whether data must give the last measure before the rest can be built.
        self.is_pending = self.graph.is_pending
        self.ports: list[Port] = []
        self.generated: dict[str, Role] = {}
        self.parameters: dict[str, Value] = {}
        # What an initializer fills once, and the functions' own state.
        self.preset: dict[str, Value] = dict(self.graph.private)
        self._sort_sources()

    def _at_batch_size(self, size: int) -> Specialization:
        require(size >= 1, f"batch size must be at least 1, found {size}")
        if size == self._saved_size or self.network.batch_symbols:
            return Specialization(size)
        saved = BoundNetwork(self._model, self.job, self._roots, None)
        return saved.purpose_for({port.name: port.shape_at(size) for port in saved.ports}, size)

    def _sort_sources(self) -> None:
        graph, data = self.graph, self._data
        generators = {name: x for x in self.job.generators for name in self.copies(x.variable)}
        undeclared = [name for name in (*data, *generators) if name not in graph.variables]
        require(
            not undeclared, f"network {self.job.network!r} has no variable {listing(undeclared)}"
        )
        for name in dict.fromkeys([*data, *graph.sources]):
            if name not in graph.sources:
                continue
            value, variable = graph.sources[name], self.network.variables[name]
            if name in generators:
                kind = generators[name].type
                require(
                    kind in GENERATORS,
                    f"generator {name!r}: expected one of {listing(GENERATORS)}, found {kind!r}",
                )
                self.generated[name] = generators[name]
            elif name not in data and variable.is_parameter:
                self.parameters[name] = value
            elif name not in data and variable.initializer.type:
                self.preset[name] = value
            else:
                self.ports.append(self._port(data.get(name, name), variable, value))
        # Where the file fixes the batch size, it is unambiguous if every input starts with it.
        self._fixed_batch = bool(self.ports) and not any(port.batch_axes for port in self.ports)
        self._fixed_batch &= all(self._starts_with_batch(port.variable) for port in self.ports)
        if self._fixed_batch:
            self.ports = [port._replace(batch_axes=(0,)) for port in self.ports]

    def _port(self, name: str, variable: Variable, value: Value) -> Port:
        batch = self.network.batch_symbols or ["batch"]
        axes = tuple(name_of(n) or (batch[0] if hint_of(n) < 1 else n) for n in variable.shape)
        rows = tuple(axis for axis, size in enumerate(axes) if size in batch)
        return Port(name, variable.name, value, rows, axes)

    def _starts_with_batch(self, name: str) -> bool:
        return self.network.variables[name].shape[:1] == (self._saved_size,)

    def respecialized(self, purpose: Specialization) -> "BoundNetwork":
        return BoundNetwork(self._model, self.job, self._roots, purpose)

    def watching(self, variables: Sequence[str]) -> "BoundNetwork":
        """One in which gradients can be taken for these variables."""
        wider = copy.copy(self)
        wider._roots = [*self._roots, *variables]
        return wider.respecialized(replace(self.purpose, watched=variables))

    def values_called(self, name: str) -> list[Value]:
        """Those of an input, a parameter or any other variable."""
        if inputs := [port.value for port in self.ports if port.name == name]:
            return inputs
        if name in self._model.parameters and name not in self.parameters:  # which nothing reads
            return [full(self._model.parameters.stored[name].shape, 0, FLOAT32)]
        if name in self.parameters:
            return [self.parameters[name]]
        return [self.graph.value(self.job.outputs.get(name, name))]

    def copies(self, name: str) -> list[str]:
        """The variables that a name from the file stands for, once loops are expanded."""
        return self._expansion.copies.get(name, [name])

    @property
    def inputs(self) -> dict[str, Shape]:
        return {port.name: port.value.shape for port in self.ports}

    @property
    def results(self) -> dict[str, Value]:
        return {name: self.graph.value(variable) for name, variable in self.job.outputs.items()}

    @property
    def outputs(self) -> dict[str, Shape]:
        return {name: value.shape for name, value in self.results.items()}

    @property
    def has_free_batch(self) -> bool:
        """Whether the file itself leaves the batch size open."""
        return any(isinstance(port.axes[i], str) for port in self.ports for i in port.batch_axes)

    @property
    def is_plain(self) -> bool:
        """Whether each input goes to one port, and the description alone gives the graph."""
        return len(self.ports) == len(self.inputs) and not self.measures

    def intake(self) -> Intake:
        network, ports = self.network, {port.name: port for port in self.ports}.values()
        # A file's own sizes are real ones, but its free axes have only stand-ins.
        free = network.sizes.keys() - self._model.chosen.keys()
        lengths = free - set(network.batch_symbols)
        is_own = not (lengths if self._is_batch_chosen else free)
        axes = [
            [self._axis(port, n, bool(lengths)) for n in range(port.value.ndim)] for port in ports
        ]
        if network.has_types:
            types = {x.name: network.variables[x.variable].dtype.name for x in self.ports}
            return Intake(types, [], axes, is_own)
        calls = (x for x in self.graph.calls if FUNCTIONS[x.function.type].traits.keeps_integers)
        read = {name for call in calls for name in call.function.inputs}
        as_given = [port.name for port in self.ports if port.variable in read]
        return Intake(dict.fromkeys(self.inputs), as_given, axes, is_own)

    def _axis(self, port: Port, axis: int, has_lengths: bool) -> Axis:
        name, size, network = str(port.axes[axis]), port.value.shape[axis], self.network
        is_declared, least = name in network.sizes, int(name not in network.may_be_empty)
        if axis in port.batch_axes:
            typical = size if has_lengths else max(size, _TYPICAL_BATCH)
            is_free = is_declared or (has_lengths and name == "batch")
            return Axis(name if is_declared else "batch", size, typical, is_free, least)
        if is_declared:
            return Axis(name, size, max(size, TYPICAL_LENGTH), True, least)
        return Axis(f"axis {axis} of {size}", size, size, False)

    def keeps_rows_apart(self) -> bool:
        """A free first axis of an imported model may as well be time. A file of nnabla's says."""
        if not (names := self.network.batch_symbols):
            return True
        rows = Assumptions().symbol(names[0], max(2, self.rows))
        try:
            purpose = replace(self.purpose, batch_size=rows, measure=None)
            return not self.respecialized(purpose).graph.first_mixing(names[0])
        except NnrtError:
            return False

    @property
    def rows(self) -> int:
        """The batch size or, if no input follows it, the first input's first axis."""
        if self.ports and not any(port.batch_axes for port in self.ports):
            return (*self.ports[0].value.shape, self.graph.batch_size)[0]
        return self.graph.batch_size

    @property
    def writes(self) -> dict[Value, Value]:
        """What the network's functions store as they run. A caller's own arrays are left alone."""
        return self._kept(self.graph.writes)

    @property
    def captures(self) -> dict[Value, Value]:
        """What a backward pass stores: the gradient that arrives at each of these values."""
        return self._kept(self.graph.captures)

    def _kept(self, changes: Mapping[str, Value]) -> dict[Value, Value]:
        kept = self.parameters | self.preset
        return {kept[name]: value for name, value in changes.items() if name in kept}

    def rows_in(self, shapes: Mapping[str, Shape]) -> int:
        """The batch size that the first input with a batch axis shows."""
        for port in self.ports:
            if port.batch_axes and len(shapes.get(port.name, ())) == port.value.ndim:
                return shapes[port.name][port.batch_axes[0]]
        return self.graph.batch_size

    def length_for(self, rows: int) -> int:
        """`rows` if the network can run that many, or else the number that it pins."""
        if rows != self.rows:
            with suppress(NnrtError):
                if BoundNetwork(self._model, self.job, self._roots, rows).rows == rows:
                    return rows
        return self.rows

    def purpose_for(self, shapes: Mapping[str, Shape], rows: int | None = None) -> Specialization:
        """What to build for data of these shapes. Images and sequences may have other sizes."""
        rows, network = rows or self.rows_in(shapes), self.network
        sizes, others = dict[str, int](), dict[str, Shape]()
        for port in self.ports:
            expected, found = port.shape_at(rows), shapes[port.name]
            empty = [a for a, n in itertools.zip_longest(port.axes, found) if n == 0]
            require(
                set(empty) <= set(network.may_be_empty),
                f"input {port.name!r} is empty: found shape {found}",
            )
            may_differ = False
            if len(found) == len(expected):
                triples = zip(port.axes, found, expected, strict=True)
                expected = tuple(
                    sizes.setdefault(str(a), n) if a in network.sizes else e for a, n, e in triples
                )
                has_rows = {found[axis] for axis in port.batch_axes} == {rows}
                may_differ = has_rows and len(found) >= 3 and not network.has_exact_sizes
            if found != expected and not may_differ:
                free = f", as in ({', '.join(map(str, port.axes))})" if network.sizes else ""
                raise NnrtError(
                    f"input {port.name!r}: expected shape {expected}{free}, found {found}"
                )
            if found != expected or (self._fixed_batch and rows != self._saved_size):
                others[port.variable] = found
        for name in (*self.generated, *self.preset) if self._fixed_batch and others else ():
            if name in self.graph.variables and self._starts_with_batch(name):
                others[name] = (rows, *self.graph.sources[name].shape[1:])
        is_empty = 0 in sizes.values()
        return Specialization(
            rows, others, sizes=sizes, watched=self.purpose.watched, may_be_empty=is_empty
        )

    def fitted(
        self, arrays: Mapping[str, Array], shapes: Mapping[str, Shape], measurer: Measurer
    ) -> "BoundNetwork":
        """This network for these data, whose `shapes` may be symbolic."""
        typed = self.intake().as_given
        types = {x.variable: arrays[x.name].dtype for x in self.ports if x.name in typed}
        integers = {name: dtype for name, dtype in types.items() if dtype.kind in "iu"}
        if shapes == self.inputs and not integers and not self.measures:
            return self
        purpose = replace(
            self.purpose_for(shapes), integers=integers, measure=partial(_count, measurer)
        )
        pairs = ((shape, self.network.variables[n].shape) for n, shape in purpose.shapes.items())
        if self._expansion.copies and any(new[1:] != old[1:] for new, old in pairs):
            purpose = replace(purpose, is_recurrent=True)
        try:
            return self.respecialized(purpose)
        except NnrtError as error:
            name = next((name for name in shapes if shapes[name] != self.inputs[name]), None)
            if name is not None:
                found = f"expected shape {self.inputs[name]}, found {shapes[name]}"
                error.within(f"input {name!r}: {found}, which does not fit")
            raise

    def drawn(self, name: str, key: Value) -> Value:
        """What stands for a generator variable in a step that has this `key`."""
        source = self.graph.sources[name]
        values = generated(self.generated[name], source.shape, RandomStream(key, name))
        has_rows = self._port(name, self.network.variables[name], source).batch_axes
        if not has_rows and hints(source.shape[:1]) != (hint_of(self.rows),):
            values = same_in_every_process(values, key)
        attribute([values := cast(values, source.dtype)], Origin(name, "Generator"))
        return values

    def generate(self, seed: int, step: int, sizes: Mapping[str, int]) -> list[Array]:
        """The generator variables of one step, as arrays."""
        key = key_placeholder()
        graph = Graph([key], [self.drawn(name, key) for name in self.generated])
        return evaluate(at_sizes(graph, sizes), [Keys(seed).at(step)])

    def buffer(self, name: str) -> Array:
        """The array behind a preset variable, which all of a model's networks share by name."""
        key, buffers = (name, self.preset[name].shape), self._model.buffers
        if key not in buffers:
            buffers.setdefault(key, self._initial(name, self.preset[name].shape))  # threads race
        return buffers[key]

    def _initial(self, name: str, shape: Shape, seed: int = 0) -> Array:
        initializer = self.graph.variables.get(name, Variable()).initializer
        with located(f"variable {name!r}"):
            return initial_values(initializer.type, initializer.multiplier, shape, name, seed)

    def missing(self, parameters: Parameters) -> Sequence[str]:
        """The parameters that are needed and not stored. A misshapen one is refused."""
        for name, value in self.parameters.items():
            found = parameters.stored[name].shape if name in parameters else value.shape
            require(
                found == value.shape,
                f"parameter {name!r}: the network expects shape {value.shape}, found {found}",
            )
        return [name for name in self.parameters if name not in parameters]

    def require_stored(self, parameters: Parameters) -> None:
        """A model with no weights at all is untrained. One that lacks only some is damaged."""
        missing = self.missing(parameters)
        require(
            not missing or len(parameters) == len(parameters.made_up),
            f"the network needs parameters that are not stored: {listing(missing)}",
        )

    def initialize(self, parameters: Parameters, seed: int) -> None:
        """Give the missing parameters their first values."""
        shapes = {name: self.parameters[name].shape for name in self.missing(parameters)}
        with located("initializing the parameters"):
            check_memory(4 * sum(map(math.prod, shapes.values())))
        arrays = {name: self._initial(name, shape, seed) for name, shape in shapes.items()}
        parameters.update(arrays)
        parameters.made_up.update(arrays)


def _count_of(variable: str) -> str:
    return f"the count in {variable}"


def _count(measurer: Measurer, variable: str, guess: int) -> int:
    return measurer.count(_count_of(variable), guess)


def random_inputs(shapes: Mapping[str, Shape], seed: int) -> dict[str, Array]:
    """Numbers from 0 to 1, which are also valid labels."""
    with located(f"random data for {listing(shapes)}"):
        check_memory(4 * sum(map(math.prod, shapes.values())))
    random = np.random.default_rng(seed)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def require_weights(model: ModelData, bound: BoundNetwork) -> None:
    """Results from initial values would look like any others."""
    parameters = model.parameters
    with located(model.label):
        bound.require_stored(parameters)
        untrained = [x for x in bound.parameters if x not in parameters or x in parameters.made_up]
        require(
            not untrained,
            f"no trained weights are stored for {listing(untrained, most=3)}; "
            "give them with `parameters='FILE'`, or run `nnrt train` first",
        )
