"""Networks that can be called, and the groups of them that share parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from nnrt.factory.graph import in_running_order
from nnrt.factory.initializers import initial_values
from nnrt.factory.shape_arguments import with_batch
from nnrt.format.bundle import Bundle
from nnrt.functions import FUNCTIONS
from nnrt.network.description import Description, find, first_of
from nnrt.network.loops import has_loops, without_loops
from nnrt.network.network import Function, Network
from nnrt.nnabla import parameter
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.context import Context, context_scope, get_current_context
from nnrt.nnabla.errors import UsageError, lacks
from nnrt.nnabla.graph.nodes import Storage
from nnrt.nnabla.storage import files, jobs
from nnrt.nnabla.storage.batches import batch_size_of, with_free_batch
from nnrt.nnabla.storage.building import Builder, at_batch_size, batch_size_for
from nnrt.nnabla.storage.capture import CONSTANTS, Capture, rename
from nnrt.nnabla.storage.parameters import take_parameters

_MEMBERS = ("inputs", "outputs", "parameters", "functions", "variables")


class ProtoFunction(Function):
    @property
    def args(self) -> dict[str, Any]:
        return self.arguments


@dataclass(eq=False)
class DeclaredVariable:
    """`variable_instance` is what the last call of its network made of it."""

    name: str
    shape: tuple[int, ...]
    type: str
    need_grad: bool
    parent: str | None = None
    required: list[str] = field(default_factory=list)  # by these functions
    variable_instance: Variable | None = None


class _Savable:
    def save(
        self: Any,
        filename: Any,
        include_parameter: bool = False,
        variable_batch_size: bool = True,
        executors: Sequence[jobs.Entry] | None = None,
    ) -> None:
        save(filename, [self], include_parameter, variable_batch_size, executors=executors)


class ProtoNetwork(_Savable):
    """Calling it makes a graph of variables. Its loops are written out."""

    def __init__(self, owner: ProtoGraph, network: Network, batch_size: int | None = None) -> None:
        self._owner, self.network, self._batch_size = owner, network, batch_size
        self._sources: dict[Storage, str] = {}  # the variables that it was captured from
        network.functions = [ProtoFunction(**vars(x)) for x in network.functions]
        self.variables: dict[str, DeclaredVariable] = {}
        self.parameters: dict[str, DeclaredVariable] = {}
        producers, readers, state = network.producers(), network.readers(), _state_of(network)
        for name, x in network.variables.items():
            kind = "Parameter" if x.is_parameter else "Buffer"
            is_trained = x.is_parameter and not (name in state or name.startswith(CONSTANTS))
            entry = DeclaredVariable(name, x.shape, kind, is_trained)
            entry.parent = producers[name].name if name in producers else None
            entry.required = [function.name for function in readers.get(name, ())]
            (self.parameters if x.is_parameter else self.variables)[name] = entry
        self.inputs, self.outputs = network.free_inputs(), network.free_outputs()

    @property
    def name(self) -> str:
        return self.network.name

    @name.setter
    def name(self, name: str) -> None:
        self.network.name = name

    @property
    def batch_size(self) -> int:
        return self._batch_size or self.network.saved_batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int | None) -> None:
        self._batch_size = batch_size

    @property
    def functions(self) -> dict[str, Function]:
        return {function.name: function for function in self.network.functions}

    def owner(self) -> ProtoGraph:
        return self._owner

    def __getitem__(self, member: str) -> Any:
        return getattr(self, member)

    def forward_sequence(self) -> Iterator[Function]:
        return iter(in_running_order(self.network, self.outputs))

    def execute_on_proto(self, execute: Callable[[Function], object]) -> None:
        for function in self.forward_sequence():
            execute(function)

    def clone(self) -> ProtoNetwork:
        copy = ProtoNetwork(self._owner, deepcopy(self.network), self._batch_size)
        for name, entry in copy.parameters.items():
            entry.need_grad = self.parameters[name].need_grad
        copy._sources, copy.outputs = dict(self._sources), list(self.outputs)
        return copy

    expand_loop_control = clone

    def rename(self, renames: Mapping[str, str]) -> None:
        """Of variables other than parameters."""
        if wrong := [name for name in renames if name not in self.variables]:
            raise UsageError(f"network {self.name!r} has no variable {wrong[0]!r}")
        rename(self.network, renames)
        for entry in self.variables.values():
            entry.name = renames.get(entry.name, entry.name)
        self.variables = {entry.name: entry for entry in self.variables.values()}
        self.inputs = [renames.get(name, name) for name in self.inputs]
        self.outputs = [renames.get(name, name) for name in self.outputs]
        self._sources = {x: renames.get(name, name) for x, name in self._sources.items()}

    def name_of(self, variable: Variable) -> str | None:
        """What it calls one of the variables that it was made from."""
        return self._sources.get(variable._storage)

    def __call__(
        self, *args: Variable, batch_size: int | None = None, ctx: Context | None = None
    ) -> Any:
        """Inputs that are not given are made, and can be found in `variables`."""
        if len(args) > len(self.inputs):
            raise UsageError(f"network {self.name!r} takes {self.inputs}, found {len(args)} inputs")
        given = dict(zip(self.inputs, args, strict=False))
        rows = batch_size or batch_size_for(self.network, given, self.batch_size)
        network = at_batch_size(self.network, rows)

        def leaf(name: str) -> Variable:
            if name in self.parameters:
                return self._owner.parameter(network, name, self.parameters[name].need_grad)
            earlier = self.variables[name].variable_instance if name in self.variables else None
            return self._owner.buffer(network, name, rows, earlier)

        builder = Builder(network, rows, given, leaf)
        with context_scope(ctx or self._owner.current_context):
            for function in in_running_order(network, [*self.outputs, *network.free_outputs()]):
                builder.add(function)
        outputs = tuple(map(builder.variable, self.outputs))
        self.note(builder.variables)
        return outputs[0] if len(outputs) == 1 else outputs

    def note(self, instances: Mapping[str, Variable]) -> None:
        for name, entry in (self.variables | self.parameters).items():
            entry.variable_instance = instances.get(name)


class ProtoGraph(_Savable):
    """It stands for its first network, and has the others as items and as attributes."""

    def __init__(
        self,
        networks: dict[str, ProtoNetwork] | None = None,
        parameter_scope: parameter.Scope | None = None,
    ) -> None:
        self.networks = OrderedDict[str, ProtoNetwork]() if networks is None else networks
        self.parameter_scope = OrderedDict() if parameter_scope is None else parameter_scope
        self.description = Description()  # of the file that it came from
        self.global_variables: dict[str, Variable] = {}  # the inputs that have initializers
        self._context: Context | None = None
        self._seed = 0

    @classmethod
    def of(
        cls,
        bundle: Bundle,
        batch_size: int | None,
        scope: parameter.Scope | None,
        rng: Any = None,
    ) -> ProtoGraph:
        graph, description = cls(parameter_scope=scope), bundle.description
        if looped := [name for name, x in description.networks.items() if has_loops(x)]:
            description = without_loops(description, looped)
        graph.description, graph._seed = description, 0 if rng is None else rng.randint(2**31)
        for name, network in description.networks.items():
            graph.networks[name] = ProtoNetwork(graph, network, batch_size)
        with parameter.parameter_scope("", graph.parameter_scope):
            take_parameters(bundle.parameters)
        return graph

    def add(self, capture: Capture, outputs: Iterable[Variable] = ()) -> ProtoNetwork:
        network = capture.network
        network.batch_size = batch_size_of(network) or 1
        self.networks[network.name] = added = ProtoNetwork(self, network)
        added._sources = capture.names
        named = [capture.names[y._storage] for y in outputs]
        added.outputs = list(dict.fromkeys(named)) or added.outputs
        for name, x in capture.values.items():
            added.parameters[name].need_grad = x.need_grad
            if self.get_parameter(name) != x:
                self.set_parameter(name, x)
        return added

    @property
    def current_context(self) -> Context:
        return self._context or get_current_context()

    @current_context.setter
    def current_context(self, ctx: Context) -> None:
        self._context = ctx

    @property
    def executors(self) -> Mapping[str, Any]:
        return self.description.executors

    def default_graph(self) -> ProtoNetwork:
        if not self.networks:
            raise UsageError("the graph has no network")
        return first_of(self.networks)

    def __call__(self, *args: Variable, **kwargs: Any) -> Any:
        return self.default_graph()(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        return (
            self.default_graph()[name] if name in _MEMBERS else find(self.networks, name, "network")
        )

    def __getattr__(self, name: str) -> Any:
        if name not in _MEMBERS and name not in vars(self).get("networks", ()):
            raise AttributeError(lacks(f"ProtoGraph.{name}"))
        return self[name]

    def __contains__(self, name: str) -> bool:
        return name in self.networks

    def expand_loop_control(self) -> None:
        """Loading has done that."""

    def get_parameters(self, grad_only: bool = False) -> OrderedDict[str, Variable]:
        return parameter.get_parameters(self.parameter_scope, grad_only=grad_only)

    def get_parameter(self, key: str) -> Variable | None:
        with parameter.parameter_scope("", self.parameter_scope):
            return parameter.get_parameter(key)

    def set_parameter(self, key: str, param: Variable) -> None:
        with parameter.parameter_scope("", self.parameter_scope):
            parameter.set_parameter(key, param)

    def set_parameters(self, params: Mapping[str, Variable]) -> None:
        for key, param in params.items():
            self.set_parameter(key, param)

    def parameter(self, network: Network, name: str, need_grad: bool) -> Variable:
        """Without `need_grad`, other graphs that read it may still train it."""
        known, declared = self.get_parameter(name), network.variables[name]
        values = None if known else self._initial(network, name, declared.shape)
        trains = need_grad or bool(known and known.need_grad)
        with parameter.parameter_scope("", self.parameter_scope):
            made = parameter.get_parameter_or_create(
                name, declared.shape, values, trains, need_grad
            )
        return made.apply(name=name)

    def buffer(
        self, network: Network, name: str, batch_size: int, earlier: Variable | None = None
    ) -> Variable:
        if name not in network.variables:
            raise UsageError(f"variable {name!r} is not declared")
        declared = network.variables[name]
        shape = with_batch(declared.shape, batch_size, below=1)
        earlier = self.global_variables.get(name) if declared.initializer.type else earlier
        if earlier and earlier.shape == shape:
            return earlier
        made = Variable(shape).apply(name=name)
        if declared.initializer.type:
            made.apply(d=self._initial(network, name, shape), need_grad=True)
            self.global_variables[name] = made
        return made

    def _initial(self, network: Network, name: str, shape: tuple[int, ...]) -> Any:
        rule = network.variables[name].initializer
        return initial_values(rule.type, rule.multiplier, shape, name, self._seed)


def save(
    filename: Any,
    content: Iterable[ProtoGraph | ProtoNetwork],
    include_parameters: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    executors: Sequence[jobs.Entry] | None = None,
) -> None:
    """An executor's "output" may map new names to the variables that the graph was made with."""
    extension, content = files.model_format(filename, extension), list(content)
    chosen = (x.networks.values() if isinstance(x, ProtoGraph) else [x] for x in content)
    networks = {x.name: x.clone() for each in chosen for x in each}
    owners = list(dict.fromkeys(x.owner() for x in networks.values()))
    if len(owners) != 1:
        raise UsageError(f"expected the networks of one graph to save, found {len(owners)} graphs")
    own = owners[0].description
    description = replace(own, networks={})
    for table in ("executors", "optimizers", "monitors"):
        kept = {name: job for name, job in getattr(own, table).items() if job.network in networks}
        setattr(description, table, {} if table == "executors" and executors else kept)
    for entry in executors or ():
        network = find(networks, entry["network"], "network")
        if isinstance(outputs := entry.get("output"), Mapping):
            network.rename({network.name_of(y) or repr(y): name for name, y in outputs.items()})
        description.executors[entry["name"]] = jobs.executor(entry, network.network)
    for name, x in networks.items():
        is_freed = variable_batch_size and x._sources
        description.networks[name] = with_free_batch(x.network) if is_freed else x.network
    has_all = include_parameters or extension == ".nnp"
    known = owners[0].get_parameters()
    values = {name: x for name, x in known.items() if has_all or name.startswith(CONSTANTS)}
    files.write(filename, extension, Bundle(description, files.stored(values)))


def _state_of(network: Network) -> set[str]:
    """The variables that its functions write, such as running statistics."""
    return {
        name
        for function in network.functions
        if function.type in FUNCTIONS
        for name in function.inputs[FUNCTIONS[function.type].traits.state]
    }
