"""Tying a network's inputs to data, generators and parameters.

Executors, optimizers and monitors all do this in the same way.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.factory.initializers import GENERATORS, initial_values
from nnrt.factory.network import NetworkGraph, Specialization, is_parameter
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import find
from nnrt.graph.core import Value
from nnrt.runtime.contents import Contents, Parameters

Job = pb.Executor | pb.Optimizer | pb.Monitor


class Port(NamedTuple):
    """An input that the caller fills."""

    name: str
    value: Value
    batch_axes: tuple[int, ...]

    def shape_at(self, batch_size: int) -> Shape:
        return tuple(
            batch_size if i in self.batch_axes else n for i, n in enumerate(self.value.shape)
        )


def public_name(entry: pb.DataVariable | pb.OutputVariable) -> str:
    return entry.data_name or entry.variable_name


class Wiring:
    """The network of `job` at one batch size, as far as the variables in `roots` need it."""

    def __init__(
        self, contents: Contents, job: Job, roots: Iterable[str], batch_size: int | None
    ) -> None:
        network = find(contents.description.network, job.network_name, "network")
        require(
            batch_size is None or batch_size >= 1,
            f"batch size must be at least 1, found {batch_size}",
        )
        self.graph = graph = NetworkGraph(
            network, roots, Specialization(batch_size or max(1, network.batch_size))
        )
        data = {entry.variable_name: public_name(entry) for entry in job.data_variable}
        generators = {entry.variable_name: entry for entry in job.generator_variable}
        undeclared = [name for name in (*data, *generators) if name not in graph.variables]
        require(not undeclared, f"network {network.name!r} has no variable {listing(undeclared)}")

        self.ports: list[Port] = []
        self.generated: dict[str, pb.GeneratorVariable] = {}
        self.parameters: dict[str, Value] = {}
        self.preset: dict[str, Value] = {}  # buffers that an initializer fills once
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
                self.ports.append(Port(data.get(name, name), value, axes))

    @property
    def inputs(self) -> dict[str, Shape]:
        return {port.name: port.value.shape for port in self.ports}

    @property
    def rows(self) -> int:
        """The batch size or, if the file fixes the inputs' shapes, their first axis."""
        fixed = self.ports and not any(port.batch_axes for port in self.ports)
        return (
            self.ports[0].value.shape[0]
            if fixed and self.ports[0].value.ndim
            else self.graph.batch_size
        )

    @property
    def writes(self) -> dict[Value, Value]:
        """What the network's functions store as they run. A caller's own arrays are left alone."""
        kept = self.parameters | self.preset
        return {kept[name]: new for name, new in self.graph.writes.items() if name in kept}

    def rows_in(self, shapes: Mapping[str, Shape]) -> int:
        """The batch size that the first input with a batch axis shows."""
        for name, value, axes in self.ports:
            if axes and len(shapes.get(name, ())) == value.ndim:
                return shapes[name][axes[0]]
        return self.graph.batch_size

    def batch_size_of(self, shapes: Mapping[str, Shape]) -> int:
        """The batch size that data of these shapes call for, or a refusal."""
        rows = self.rows_in(shapes)
        for port in self.ports:
            expected, found = port.shape_at(rows), shapes[port.name]
            require(0 not in found, f"input {port.name!r} is empty: found shape {found}")
            require(
                found == expected, f"input {port.name!r}: expected shape {expected}, found {found}"
            )
        return rows

    def generate(self, seed: int, step: int) -> list[Array]:
        return [
            initial_values(g.type, g.multiplier, self.graph.sources[name].shape, name, seed, step)
            for name, g in self.generated.items()
        ]

    def initial(self, name: str, seed: int = 0) -> Array:
        initializer, shape = self.graph.variables[name].initializer, self.graph.sources[name].shape
        with located(f"variable {name!r}"):
            return initial_values(initializer.type, initializer.multiplier, shape, name, seed)

    def missing(self, parameters: Parameters) -> Sequence[str]:
        """The parameters that are needed and not stored. A misshapen one is refused."""
        for name, value in self.parameters.items():
            found = parameters.stored[name].array.shape if name in parameters else value.shape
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
        for name, array in {n: self.initial(n, seed) for n in self.missing(parameters)}.items():
            parameters[name] = array
            parameters.made_up.add(name)


def runs_at(wire: Callable[[int], Wiring], rows: int) -> bool:
    """Whether the network can be built for `rows` rows. Some files pin their batch size."""
    try:
        return wire(rows).rows == rows
    except NnrtError:
        return False
