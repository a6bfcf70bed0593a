"""Writing a graph of variables down as a network, under the names that nnabla would give."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from nnrt.base.ordering import depth_first
from nnrt.format.schema import argument_types
from nnrt.network import network as plain
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph.calls import BuiltIn, Gradient
from nnrt.nnabla.graph.nodes import Function, Node, Storage

CONSTANTS = "constants/"  # begins the names of the parameters that only hold a graph's numbers
_stored_arguments = functools.cache(argument_types)


class Numbering:
    """`Affine`, `Affine_1`, and so on, apart from the names that are `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._counts = set(taken), Counter[str]()

    def next(self, stem: str) -> str:
        while True:
            name = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
            self._counts[stem] += 1
            if name not in self._taken:
                self._taken.add(name)
                return name


def functions_behind(
    last: Iterable[Function], is_input: Callable[[Node], bool] = lambda _: False
) -> list[Function]:
    def feeders(function: Function) -> list[Function]:
        return [x.parent for x in function.nodes if x.parent and not is_input(x)]

    return list(depth_first(last, feeders))


class Capture:
    """`network` has these functions, and `values` the variable behind each of its parameters.

    Names begin with the network's, or with the `paths` of the modules that called the functions.
    """

    def __init__(
        self,
        name: str,
        functions: Sequence[Function],
        names: Mapping[str, Variable],
        parameters: Mapping[str, Variable],
        paths: Mapping[Function, str] | None = None,
    ) -> None:
        self.network, self.values = plain.Network(name), dict[str, Variable]()
        self._parameters = {x._storage for x in parameters.values()}
        self._chosen = {x._storage: n for n, x in (*names.items(), *parameters.items())}
        self._variables, self._functions = Numbering([*names, *parameters]), Numbering()
        own_path, paths = "" if name == "model" else f"@{name}/", paths or {}
        self._stems = {x: (paths.get(x) or own_path) + x.name for x in functions}
        self._produced = {y: function for function in functions for y in function.storages}
        self.names: dict[Storage, str] = {}
        self.unnamed: dict[str, Node] = {}  # the inputs that got a name here
        for function in functions:
            self._add(function)

    @classmethod
    def of(
        cls,
        name: str,
        outputs: Sequence[Variable],
        names: Mapping[str, Variable],
        parameters: Mapping[str, Variable],
        fed: Collection[str] = (),
    ) -> "Capture":
        """Once any input has a name, those without are constants if they hold values.

        Those in `fed` stay inputs.
        """
        if not all(isinstance(x, Variable) for x in (*outputs, *names.values())):
            raise UsageError(f"network {name!r}: its outputs and names must all be variables")
        functions = functions_behind(y.parent for y in outputs if y.parent)
        capture = cls(name, functions, names, parameters)
        if fed or not names.keys().isdisjoint(capture.network.free_inputs()):
            buffers = {n: x.storage.data for n, x in capture.unnamed.items()}
            held = (n for n, data in buffers.items() if data.is_state or not data.is_zero)
            capture.keep({n: f"{CONSTANTS}{name}/{n}" for n in held if n not in fed})
        return capture

    def keep(self, renames: Mapping[str, str]) -> None:
        """Make parameters of these unnamed inputs."""
        for old, new in renames.items():
            node = self.unnamed.pop(old)
            self.network.variables[old].is_parameter = True
            self.values[new], self.names[node.storage] = node.variable(), new
        rename(self.network, renames)

    def expose(self, name: str, y: Variable) -> None:
        """Make sure that `y` can be had under this name, though it may have another."""
        own = self._declare(y._storage, name, y._node)
        if own != name:
            self.network.declare(name, y.shape)
            self._append("Identity", "Identity", [own], [name], {})

    def _add(self, function: Function) -> None:
        stem = self._stems[function]
        inputs = [self._read(x, stem) for x in function.nodes]
        outputs = [self._declare(y, f"{stem}_out") for y in function.storages]
        if isinstance(function, Gradient):
            self._add_gradient(function, stem, inputs, outputs)
        elif isinstance(function, BuiltIn):
            known = _stored_arguments(function.name)
            arguments = {n: x for n, x in function.settings.items() if n in known}
            self._append(function.name, stem, inputs, outputs, arguments)
        else:
            raise UsageError(
                f"network {self.network.name!r}: {function.name} is written in Python, which a "
                "file cannot hold. Write it with `functions`, or save only the parameters"
            )

    def _add_gradient(
        self, function: Gradient, stem: str, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        from nnrt.nnabla.storage.gradients import as_network

        part, tables, ports = as_network(function)
        self.network.has_exact_sizes = True
        new = dict(zip(ports, [*inputs, *outputs], strict=True))
        for name, x in part.variables.items():
            if name not in new:
                prefix = f"{CONSTANTS}{self.network.name}/" * x.is_parameter
                new[name] = self._variables.next(f"{prefix}{stem}/{name}")
                self.network.declare(new[name], x.shape, is_parameter=x.is_parameter)
        self.values |= {new[n]: Variable.from_numpy_array(x) for n, x in tables.items()}
        for each in part.functions:
            ends = [new[x] for x in each.inputs], [new[y] for y in each.outputs]
            self._append(each.type, f"{stem}/{each.type}", *ends, each.arguments)

    def _read(self, x: Node, stem: str) -> str:
        producer = self._produced.get(x.storage)
        if producer is None:
            return self._declare(x.storage, f"{stem}_in", x)
        name = self._declare(x.storage, f"{self._stems[producer]}_out")
        if x.parent:
            return name
        unlinked = self.network.declare(self._variables.next("Unlink_out"), x.storage.shape)
        self._append("Unlink", "Unlink", [name], [unlinked], {})
        return unlinked

    def _declare(self, storage: Storage, stem: str, leaf: Node | None = None) -> str:
        if storage not in self.names:
            self.names[storage] = name = self._chosen.get(storage) or self._variables.next(stem)
            is_parameter = leaf is not None and storage in self._parameters
            self.network.declare(name, storage.shape, is_parameter=is_parameter)
            if leaf and is_parameter:
                self.values[name] = leaf.variable()
            elif leaf and storage not in self._chosen:
                self.unnamed[name] = leaf
        return self.names[storage]

    def _append(
        self, kind: str, stem: str, inputs: list[str], outputs: list[str], given: dict[str, object]
    ) -> None:
        name = self._functions.next(stem)
        self.network.functions.append(plain.Function(name, kind, inputs, outputs, given))


def rename(network: plain.Network, renames: Mapping[str, str]) -> None:
    if not renames:
        return
    names = [renames.get(name, name) for name in network.variables]
    if missing := [name for name in renames if name not in network.variables]:
        raise UsageError(f"network {network.name!r} has no variable {missing[0]!r}")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"network {network.name!r} already has a variable {twice[0]!r}")
    network.variables = dict(zip(names, network.variables.values(), strict=True))
    for name, variable in network.variables.items():
        variable.name = name
    for function in network.functions:
        function.inputs = [renames.get(x, x) for x in function.inputs]
        function.outputs = [renames.get(y, y) for y in function.outputs]
