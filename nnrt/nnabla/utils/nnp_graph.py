"""Graphs of variables from a model file, with changes made on the way."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from nnrt.factory.graph import in_running_order
from nnrt.network.description import find
from nnrt.network.network import Network
from nnrt.nnabla import graph_def, parameter
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.storage.building import Builder, at_batch_size, batch_size_for
from nnrt.nnabla.storage.editing import Draft, DraftFunction, DraftVariable

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]


class NnpNetworkPass:
    """Changes for `NnpLoader.get_network` to make. A name that a network lacks changes nothing.

    Callbacks change what they are given. Those for variables run first, then the passes, and then
    those that generate functions, each just before its function is made.
    """

    def __init__(self, verbose: int = 0) -> None:
        self.verbose = print if verbose else lambda *_: None
        self._callbacks = defaultdict[tuple[str, str], list[Callback]](list)
        self._ends, self._fixes_parameters = set[str](), False
        self._given: dict[str, Variable] = {}

    def on_generate_variable(self, name: str) -> Decorator:
        return self._decorator("variable", name)

    def on_function_pass_by_name(self, name: str) -> Decorator:
        """The callback takes the function, the variables by name, and the parameters' scope."""
        return self._decorator("pass by name", name)

    def on_function_pass_by_type(self, name: str) -> Decorator:
        return self._decorator("pass by type", name)

    def on_generate_function_by_name(self, name: str) -> Decorator:
        return self._decorator("function by name", name)

    def on_generate_function_by_type(self, name: str) -> Decorator:
        return self._decorator("function by type", name)

    def drop_function(self, *names: str) -> None:
        def drop(f: DraftFunction, *_: object) -> None:
            self.verbose(f"Dropping {f.name}.")
            f.disable()

        for name in names:
            self.on_function_pass_by_name(name)(drop)

    def remove_and_rewire(self, name: str, i: int = 0, o: int = 0) -> None:
        """What read the function's output `o` reads its input `i`."""

        @self.on_function_pass_by_name(name)
        def bypass(f: DraftFunction, *_: object) -> None:
            self.verbose(f"Bypassing {f.name}.")
            f.outputs[o].rewire_on(f.inputs[i])

    def fix_parameters(self) -> None:
        """The graph sends its parameters no gradient."""
        self._fixes_parameters = True

    def use_up_to(self, *names: str) -> None:
        """Leave out all that follows from these variables."""
        self._ends.update(names)

    def set_variable(self, name: str, input_var: Variable) -> None:
        """`input_var` takes its place, even in the middle of the network."""
        self._given[name] = input_var

        @self.on_generate_variable(name)
        def put(v: DraftVariable) -> None:
            self.verbose(f"Putting {input_var} in the place of {name}.")
            v.variable = input_var.apply(name=name)

    def force_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        @self._decorator("function by type" if by_type else "function by name", name)
        def widen(f: DraftFunction) -> None:
            self.verbose(f"Making {f.name} pool over {_image_of(f)}.")
            f.args.update(kernel=_image_of(f), stride=_image_of(f))

    def check_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        @self._decorator("function by type" if by_type else "function by name", name)
        def check(f: DraftFunction) -> None:
            if tuple(f.args["kernel"]) != _image_of(f):
                raise UsageError(
                    f"{f.name} pools over {f.args['kernel']}, but its image is {_image_of(f)}. "
                    "Pass force_global_pooling=True, or give an input of the usual size"
                )

    def set_batch_normalization_batch_stat_all(self, batch_stat: bool) -> None:
        def choose(f: DraftFunction) -> None:
            self.verbose(f"Giving {f.name} batch_stat={batch_stat}.")
            f.args["batch_stat"] = bool(batch_stat)

        for prefix in ("", "Fused", "Sync"):
            self.on_generate_function_by_type(f"{prefix}BatchNormalization")(choose)

    def _decorator(self, occasion: str, name: str) -> Decorator:
        def register(callback: Callback) -> Callback:
            self._callbacks[occasion, name].append(callback)
            return callback

        return register

    def _batch_size(self, source: graph_def.ProtoNetwork) -> int:
        given = {name: x for name, x in self._given.items() if name in source.variables}
        return batch_size_for(source.network, given, source.batch_size)

    def _edit(self, draft: Draft, scope: parameter.Scope) -> None:
        variables = draft.variables
        for name, x in variables.items():
            for callback in self._callbacks.get(("variable", name), ()):
                callback(x)
                draft.settle()
        for function in draft.functions:
            self._run("pass", draft, function, variables, scope)
        for name, x in variables.items():
            x.need_grad &= not self._fixes_parameters
            while name in self._ends and x.successor:
                x = x.successor
            x.stop |= name in self._ends

    def _run(self, occasion: str, draft: Draft, function: DraftFunction, *more: object) -> None:
        for key in (f"{occasion} by type", function.type), (f"{occasion} by name", function.name):
            for callback in self._callbacks.get(key, ()):
                if not function.disabled:
                    callback(function, *more)
                    draft.settle()


def _image_of(pooling: DraftFunction) -> tuple[int, ...]:
    shape = pooling.inputs[0].shape
    return shape[: len(shape) - pooling.args["channel_last"]][-len(pooling.args["kernel"]) :]


class NnpNetwork:
    """`inputs`, `outputs` and `variables` are by name. Its parameters join the current scope."""

    def __init__(
        self,
        proto_network: graph_def.ProtoNetwork,
        batch_size: int | None = None,
        callback: NnpNetworkPass | None = None,
    ) -> None:
        graph, changes = proto_network.owner(), callback or NnpNetworkPass()
        rows = batch_size or changes._batch_size(proto_network)
        trained = [name for name, x in proto_network.parameters.items() if x.need_grad]
        draft = Draft(at_batch_size(proto_network.network, rows), trained)
        changes._edit(draft, graph.parameter_scope)
        given = {x.name: x.variable for x in draft.variables.values() if x.variable}
        functions, network = _needed(draft), draft.network(draft.functions)
        by_name = {x.name: x for x in draft.variables.values() if not x.successor}

        def leaf(name: str) -> Variable:
            if name in network.variables and network.variables[name].is_parameter:
                return graph.parameter(network, name, by_name[name].need_grad)
            return graph.buffer(network, name, rows)

        builder = Builder(network, rows, given, leaf)
        for function in functions:
            for x in function.inputs:
                x.variable = x.variable or builder.variable(x.name)
            changes._run("function", draft, function)
            if not function.disabled:
                builder.add(function.as_function())
        self.proto_network = graph_def.ProtoNetwork(graph, draft.network(functions), rows)
        self._publish(self.proto_network.network, builder)
        self.proto_network.note(self.variables)

    def _publish(self, network: Network, builder: Builder) -> None:
        self.variables = {name: builder.variable(name) for name in network.variables}
        self.inputs = {name: self.variables[name] for name in network.free_inputs()}
        self.outputs = {name: self.variables[name] for name in network.free_outputs()}
        for name in network.parameters():
            # Fixing a parameter here must not hide it from the solver of an earlier graph.
            if (x := self.variables[name]).need_grad or parameter.get_parameter(name) != x:
                parameter.set_parameter(name, x)


def _needed(draft: Draft) -> list[DraftFunction]:
    """In running order, without what follows an end, or only leads to a variable that is given."""
    whole = draft.network(draft.functions)
    ends = [x.name for x in draft.variables.values() if x.stop]
    readers = whole.readers()
    beyond = set(whole.downstream(y for x in ends for f in readers.get(x, ()) for y in f.outputs))
    kept = {f.outputs[0].name: f for f in draft.functions if f.outputs}
    kept = {name: f for name, f in kept.items() if name not in beyond}
    network, given = draft.network(kept.values()), draft.variables.values()
    order = in_running_order(network, network.free_outputs(), [x.name for x in given if x.variable])
    return [kept[function.outputs[0]] for function in order]


class NnpLoader:
    """The parameters stay in `scope`, by default one of its own, until a network is made."""

    def __init__(
        self, filepath: Any, scope: parameter.Scope | None = None, extension: str = ".nntxt"
    ) -> None:
        self.g = graph_def.load(filepath, parameter_scope=scope, extension=extension)
        self.network_dict = dict(self.g.networks)

    def get_network_names(self) -> list[str]:
        return list(self.network_dict)

    def get_network(
        self, name: str, batch_size: int | None = None, callback: NnpNetworkPass | None = None
    ) -> NnpNetwork:
        return NnpNetwork(find(self.network_dict, name, "network"), batch_size, callback)


__getattr__ = missing_names(__name__)
