"""A loaded network as variables, to build upon."""

from collections.abc import Iterator, Mapping

import numpy as np

from nnrt.base.arrays import working_type
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.builder.variables import BATCH, Source, Variable, call, retyped, source
from nnrt.exchange.reading import described
from nnrt.factory.graph import in_running_order
from nnrt.factory.shape_arguments import with_batch
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph.sizes import Assumptions, agree, is_symbolic, name_of, substituted
from nnrt.model import Model
from nnrt.network.description import ExecutorSpec
from nnrt.network.network import Function, Initializer, Network
from nnrt.runtime.jobs import describe_executor


class LoadedNetwork(Mapping[str, Variable]):
    """The variables of a model's network, by name. Parameters start from the model's values.

    `inputs` puts variables of your own in place of the network's inputs, or of any other variable.
    """

    def __init__(
        self,
        model: Model,
        *,
        executor: str | None = None,
        network: str | None = None,
        inputs: Mapping[str, Variable] | None = None,
    ) -> None:
        self._model, given = model._data, dict(inputs or {})
        job = describe_executor(self._model, executor, network)
        self._network = self._model.network(job.network)
        self._aliases = {role.name: role.variable for role in job.inputs} | job.outputs
        unknown = [name for name in given if name not in self]
        require(not unknown, f"network {job.network!r} has no variable {listing(unknown)}")
        self._variables = {self._resolved(name): x for name, x in given.items()}
        with located(self._model.label):
            job = self._fit_to_inputs(job)
        self._data = {role.variable: role.name for role in job.inputs}
        self._generators = {role.variable: role for role in job.generators}
        self._outputs = job.outputs
        self._aliases |= job.outputs
        optimizers = self._model.description.optimizers.values()
        roles = (role for job in optimizers for role in job.parameters)
        self._untrained = {role.variable for role in roles if not role.multiplier}
        for function in self._network.functions:
            if function.type in FUNCTIONS:
                self._untrained.update(function.inputs[FUNCTIONS[function.type].traits.state])

    def _fit_to_inputs(self, job: ExecutorSpec) -> ExecutorSpec:
        """An imported model is translated again for inputs that its network does not fit."""
        importer = self._model.importer
        self._model = self._model if importer else described(self._model)
        if importer and importer.problem:
            raise NnrtError(f"it has no one network: {importer.problem}")
        try:
            self._network = self._at_given_sizes()
        except NnrtError:
            if not importer:
                raise
            shapes = {name: x.shape for name, x in self._variables.items()}
            self._model = described(importer.variant(self._model, inputs=shapes))
            job = describe_executor(self._model)
            self._network = self._model.network(job.network)
            self._network = self._at_given_sizes()
        return job

    def _at_given_sizes(self) -> Network:
        """Symbols that the given variables do not settle stay free."""
        network, free = self._network, Assumptions()
        if not network.has_exact_sizes:
            return network
        pairs = [
            (name, with_batch(network.variables[name].shape, BATCH), x._value.shape)
            for name, x in self._variables.items()
        ]
        sizes = free.symbols(network.sizes)
        sizes |= dict.fromkeys(network.batch_symbols, BATCH)
        for _, declared, found in pairs:
            for axis, size in zip(map(name_of, declared), found, strict=False):
                if axis and axis in sizes:
                    sizes[axis] = size
        sizes.setdefault("batch", BATCH)
        for name, declared, found in pairs:
            # Without the file to translate again, a fixed batch size gives way as in any other.
            start = not (self._model.importer or is_symbolic(declared[:1]))
            expected = substituted(declared, sizes)
            require(
                agree(expected[start:], found[start:]),
                f"input {name!r}: expected shape {expected}, found {found}",
            )
        try:
            return network.at(BATCH, sizes)
        except NnrtError:
            if self._variables:
                raise
            saved = dict.fromkeys(network.batch_symbols, network.batch_size)
            return network.at(BATCH, sizes | saved)

    @property
    def outputs(self) -> dict[str, Variable]:
        return {name: self[variable] for name, variable in self._outputs.items()}

    def __getitem__(self, name: str) -> Variable:
        if name not in self:
            raise KeyError(name)
        name = self._resolved(name)
        with located(f"{self._model.label}: network {self._network.name!r}"):
            for function in in_running_order(self._network, [name], self._variables):
                with located(function.origin):
                    self._call(function)
            return self._variable(name)

    def __contains__(self, name: object) -> bool:
        return name in self._network.variables or name in self._aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self._network.variables)

    def __len__(self) -> int:
        return len(self._network.variables)

    def _resolved(self, name: str) -> str:
        return name if name in self._network.variables else self._aliases[name]

    def _shape(self, name: str) -> tuple[int, ...]:
        require(name in self._network.variables, f"variable {name!r} is not declared")
        return with_batch(self._network.variables[name].shape, -1, below=1)

    def _call(self, function: Function) -> None:
        inputs, given = [self._variable(name) for name in function.inputs], dict(function.arguments)
        network = self._network
        if function.type == "Slice" and inputs and not network.has_exact_sizes:
            # Its stops hold the batch size that it was saved with.
            pairs = zip(given["stop"], inputs[0].shape[-len(given["stop"]) :], strict=False)
            saved = network.saved_batch_size
            given["stop"] = tuple(OPEN if size == -1 and n >= saved else n for n, size in pairs)
        wanted = {p.name: given[p.name] for p in FUNCTIONS[function.type].arguments}
        declared = [self._shape(name) for name in function.outputs]
        types = [network.variables[name].dtype for name in function.outputs] * network.has_types
        made = call(function.type, inputs, wanted, declared, len(declared), types)
        made.is_exact = network.has_exact_sizes
        for name, y in zip(function.outputs, made.outputs, strict=False):
            self._variables.setdefault(name, y)

    def _variable(self, name: str) -> Variable:
        if name not in self._variables:
            shape, declared = self._shape(name), self._network.variables[name]
            self._variables[name] = source(self._origin_of(name), shape, declared.dtype)
        if self._network.has_types:
            return retyped(self._variables[name], working_type(self._network.variables[name].dtype))
        return self._variables[name]

    def _origin_of(self, name: str) -> Source:
        declared, parameters = self._network.variables[name], self._model.parameters
        if role := self._generators.get(name):
            return Source("generator", name, initializer=Initializer(role.type, role.multiplier))
        if declared.is_parameter:
            exact, trainable = declared.values, name not in self._untrained
            is_known = name in parameters or not parameters or exact
            require(is_known, f"parameter {name!r} is not stored")
            values = parameters.stored[name].copy() if name in parameters else None
            if exact:
                values = np.frombuffer(exact, declared.dtype).astype(np.float32)
                values = values.reshape(self._shape(name))
            return Source("parameter", name, "", declared.initializer, values, trainable, exact)
        if declared.initializer.type and name not in self._data:
            return Source("preset", name, initializer=declared.initializer)
        return Source("data", self._data.get(name, name))
