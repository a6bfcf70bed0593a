"""Tying a network's inputs to data, generators and parameters.

Executors, optimizers and monitors all do this in the same way.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.limits import check_memory
from nnrt.factory.initializers import GENERATORS, initial_values
from nnrt.factory.network import Specialization, UnmeasuredError, is_parameter
from nnrt.factory.resizing import build_network, saved_batch_size
from nnrt.format import model_pb2 as pb
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import Value
from nnrt.runtime.model_data import ModelData, Parameters

Job = pb.Executor | pb.Optimizer | pb.Monitor


class Port(NamedTuple):
    """An input that the caller fills."""

    name: str
    variable: str
    value: Value
    batch_axes: tuple[int, ...]

    def shape_at(self, batch_size: int) -> Shape:
        sizes = enumerate(self.value.shape)
        return tuple(batch_size if axis in self.batch_axes else size for axis, size in sizes)


def public_name(entry: pb.DataVariable | pb.OutputVariable) -> str:
    return entry.data_name or entry.variable_name


class BoundNetwork:
    """The network of `job` at one size, as far as the variables in `roots` need it."""

    def __init__(
        self,
        model: ModelData,
        job: Job,
        roots: Iterable[str],
        batch_size: int | Specialization | None,
    ) -> None:
        self._model, self._job, self._roots = model, job, list(roots)
        self._expansion = model.expansion(job.network_name)
        network = self._expansion.network
        self._saved_size = saved_batch_size(network)
        self._data = {entry.variable_name: public_name(entry) for entry in job.data_variable}
        if not isinstance(batch_size, Specialization):
            batch_size = self._at_batch_size(self._saved_size if batch_size is None else batch_size)
        self.purpose = replace(batch_size, typing=model.typing)
        self.pending: Value | None = None  # the size that data must give before the rest is built
        try:
            self.graph = build_network(network, self._roots, self.purpose)
        except UnmeasuredError as stop:
            self.graph, self.pending = stop.graph, stop.count

        self.ports: list[Port] = []
        self.generated: dict[str, pb.GeneratorVariable] = {}
        self.parameters: dict[str, Value] = {}
        # What an initializer fills once, and the functions' own state.
        self.preset: dict[str, Value] = dict(self.graph.private)
        self._sort_sources()

    def _at_batch_size(self, size: int) -> Specialization:
        require(size >= 1, f"batch size must be at least 1, found {size}")
        if size == self._saved_size:
            return Specialization(size)
        saved = self.respecialized(Specialization(self._saved_size))
        return saved.purpose_for({port.name: port.shape_at(size) for port in saved.ports}, size)

    def _sort_sources(self) -> None:
        graph, data = self.graph, self._data
        generators = {
            name: entry
            for entry in self._job.generator_variable
            for name in self.copies(entry.variable_name)
        }
        undeclared = [name for name in (*data, *generators) if name not in graph.variables]
        require(
            not undeclared,
            f"network {self._job.network_name!r} has no variable {listing(undeclared)}",
        )
        for name in dict.fromkeys([*data, *graph.sources]):
            if name not in graph.sources:
                continue
            value, variable = graph.sources[name], graph.variables[name]
            if name in generators:
                kind = generators[name].type
                require(
                    kind in GENERATORS,
                    f"generator {name!r}: expected one of {listing(GENERATORS)}, found {kind!r}",
                )
                self.generated[name] = generators[name]
            elif name not in data and is_parameter(variable):
                self.parameters[name] = value
            elif name not in data and variable.initializer.type:
                self.preset[name] = value
            else:
                axes = tuple(axis for axis, size in enumerate(variable.shape.dim) if size < 1)
                self.ports.append(Port(data.get(name, name), name, value, axes))
        # Where the file fixes the batch size, it is unambiguous if every input starts with it.
        self._fixed_batch = bool(self.ports) and not any(port.batch_axes for port in self.ports)
        self._fixed_batch &= all(self._starts_with_batch(port.variable) for port in self.ports)
        if self._fixed_batch:
            self.ports = [port._replace(batch_axes=(0,)) for port in self.ports]

    def _starts_with_batch(self, name: str) -> bool:
        return self.graph.variables[name].shape.dim[:1] == [self._saved_size]

    def respecialized(self, purpose: Specialization) -> "BoundNetwork":
        return BoundNetwork(self._model, self._job, self._roots, purpose)

    def copies(self, name: str) -> list[str]:
        """The variables that a name from the file stands for, once loops are expanded."""
        return self._expansion.copies.get(name, [name])

    @property
    def inputs(self) -> dict[str, Shape]:
        return {port.name: port.value.shape for port in self.ports}

    @property
    def typed_inputs(self) -> list[Port]:
        """The inputs of functions that treat integer arrays differently."""
        if self.purpose.typing:
            return []
        calls = (call for call in self.graph.calls if FUNCTIONS[call.function.type].keeps_integers)
        names = {name for call in calls for name in call.function.input}
        return [port for port in self.ports if port.variable in names]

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
        try:
            if (
                rows == self.rows
                or BoundNetwork(self._model, self._job, self._roots, rows).rows == rows
            ):
                return rows
        except NnrtError:
            pass
        return self.rows

    def purpose_for(self, shapes: Mapping[str, Shape], rows: int | None = None) -> Specialization:
        """What to build for data of these shapes. Images and sequences may have other sizes."""
        rows = rows or self.rows_in(shapes)
        others: dict[str, Shape] = {}
        for port in self.ports:
            expected, found = port.shape_at(rows), shapes[port.name]
            require(0 not in found, f"input {port.name!r} is empty: found shape {found}")
            same_rows = len(found) == len(expected) and all(
                found[i] == rows for i in port.batch_axes
            )
            require(
                found == expected or (same_rows and len(found) >= 3 and port.batch_axes),
                f"input {port.name!r}: expected shape {expected}, found {found}",
            )
            if found != expected or (self._fixed_batch and rows != self._saved_size):
                others[port.variable] = found
        for name in (*self.generated, *self.preset) if self._fixed_batch and others else ():
            if name in self.graph.variables and self._starts_with_batch(name):
                others[name] = (rows, *self.graph.sources[name].shape[1:])
        return Specialization(rows, others)

    def fitted(self, arrays: Mapping[str, Array]) -> "BoundNetwork":
        """This network for these data, as far as their first data-dependent shape."""
        shapes = {name: array.shape for name, array in arrays.items()}
        types = {port.variable: arrays[port.name].dtype for port in self.typed_inputs}
        integers = {name: dtype for name, dtype in types.items() if dtype.kind in "iu"}
        if shapes == self.inputs and not integers and not self.graph.measurements:
            return self
        purpose = replace(self.purpose_for(shapes), integers=integers, measured=())
        try:
            return self.respecialized(purpose)
        except NnrtError as error:
            name = next((name for name in shapes if shapes[name] != self.inputs[name]), None)
            if name is not None:
                found = f"expected shape {self.inputs[name]}, found {shapes[name]}"
                error.within(f"input {name!r}: {found}, which does not fit")
            raise

    def generate(self, seed: int, step: int) -> list[Array]:
        return [
            initial_values(g.type, g.multiplier, self.graph.sources[name].shape, name, seed, step)
            for name, g in self.generated.items()
        ]

    def buffer(self, name: str) -> Array:
        """The array behind a preset variable, which all of a model's networks share by name."""
        key, buffers = (name, self.preset[name].shape), self._model.buffers
        if key not in buffers:
            buffers.setdefault(key, self._initial(name, self.preset[name].shape))  # threads race
        return buffers[key]

    def _initial(self, name: str, shape: Shape, seed: int = 0) -> Array:
        initializer = self.graph.variables.get(name, pb.Variable()).initializer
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
        for name, array in {
            n: self._initial(n, shape, seed) for n, shape in shapes.items()
        }.items():
            parameters[name] = array
            parameters.made_up.add(name)


def random_inputs(shapes: Mapping[str, Shape], seed: int) -> dict[str, Array]:
    """Numbers from 0 to 1, which are also valid labels."""
    with located(f"random data for {listing(shapes)}"):
        check_memory(4 * sum(map(math.prod, shapes.values())))
    random = np.random.default_rng(seed)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}
