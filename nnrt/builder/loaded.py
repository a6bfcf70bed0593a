"""A loaded network as variables, to build upon."""

from collections.abc import Iterator, Mapping

from nnrt.base.errors import listing, located, require
from nnrt.builder.variables import Source, Variable, call, source
from nnrt.factory.network import in_running_order, is_parameter
from nnrt.factory.resizing import saved_batch_size
from nnrt.factory.shape_arguments import with_batch
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.format.messages import arguments
from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.graph.core import Origin
from nnrt.model import Model
from nnrt.runtime.bound_network import public_name
from nnrt.runtime.executor import describe_executor

# Inputs that these functions keep up to date themselves, counted from the end.
_STATISTICS = {"BatchNormalization": 2, "SyncBatchNormalization": 2}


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
        self._data_of_model = data = model._data
        job = describe_executor(data, executor, network)
        self._network = data.network(job.network_name)
        self._declared = by_name(self._network.variable)
        self._data = {entry.variable_name: public_name(entry) for entry in job.data_variable}
        self._generators = {entry.variable_name: entry for entry in job.generator_variable}
        self._outputs = {public_name(y): y.variable_name for y in job.output_variable}
        self._aliases = {public: name for name, public in self._data.items()} | self._outputs
        unknown = [name for name in inputs or () if name not in self]
        require(not unknown, f"network {job.network_name!r} has no variable {listing(unknown)}")
        self._variables = {self._resolved(name): x for name, x in (inputs or {}).items()}
        self._untrained = {
            entry.variable_name
            for optimizer in data.description.optimizer
            for entry in optimizer.parameter_variable
            if not entry.learning_rate_multiplier
        }
        for function in self._network.function:
            if count := _STATISTICS.get(function.type):
                self._untrained.update(function.input[-count:])

    @property
    def outputs(self) -> dict[str, Variable]:
        return {name: self[variable] for name, variable in self._outputs.items()}

    def __getitem__(self, name: str) -> Variable:
        if name not in self:
            raise KeyError(name)
        name = self._resolved(name)
        with located(f"{self._data_of_model.label}: network {self._network.name!r}"):
            for function in in_running_order(self._network, [name], self._variables):
                with located(Origin(function.name, function.type)):
                    self._call(function)
            return self._variable(name)

    def __contains__(self, name: object) -> bool:
        return name in self._declared or name in self._aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)

    def _resolved(self, name: str) -> str:
        return name if name in self._declared else self._aliases[name]

    def _shape(self, name: str) -> tuple[int, ...]:
        require(name in self._declared, f"variable {name!r} is not declared")
        return with_batch(tuple(self._declared[name].shape.dim), -1, below=1)

    def _call(self, function: pb.Function) -> None:
        inputs, given = [self._variable(name) for name in function.input], arguments(function)
        if (
            function.type == "Slice" and inputs
        ):  # its stops hold the batch size that it was saved with
            sizes, saved = inputs[0].shape[-len(given["stop"]) :], saved_batch_size(self._network)
            pairs = zip(given["stop"], sizes, strict=False)
            given["stop"] = tuple(
                OPEN if size < 0 and stop >= saved else stop for stop, size in pairs
            )
        wanted = {p.name: given[p.name] for p in FUNCTIONS[function.type].arguments}
        declared = [self._shape(name) for name in function.output]
        made = call(function.type, inputs, wanted, declared, len(declared))
        for name, y in zip(function.output, made.outputs, strict=False):
            self._variables.setdefault(name, y)

    def _variable(self, name: str) -> Variable:
        if name not in self._variables:
            shape, declared, parameters = (
                self._shape(name),
                self._declared[name],
                self._data_of_model.parameters,
            )
            if generator := self._generators.get(name):
                how = pb.Initializer(type=generator.type, multiplier=generator.multiplier)
                origin = Source("generator", name, initializer=how)
            elif is_parameter(declared):
                require(name in parameters or not parameters, f"parameter {name!r} is not stored")
                values, trainable = parameters.get(name), name not in self._untrained
                origin = Source("parameter", name, "", declared.initializer, values, trainable)
            elif declared.initializer.type and name not in self._data:
                origin = Source("preset", name, initializer=declared.initializer)
            else:
                origin = Source("data", self._data.get(name, name))
            self._variables[name] = source(origin, shape)
        return self._variables[name]
