"""Collecting the functions that are applied to `ProtoVariable`s, as networks."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.graph import modes
from nnrt.nnabla.graph.nodes import Function, Node
from nnrt.nnabla.parameter import Scope, get_parameters
from nnrt.nnabla.storage.capture import CONSTANTS, Capture, Numbering, functions_behind
from nnrt.nnabla.storage.networks import ProtoGraph

_traced = weakref.WeakSet[Node]()  # every ProtoVariable, and all that follows from one


class ProtoVariable(Variable):
    """An input of a network. What is computed from it becomes a part of the current graph."""

    def __init__(
        self, shape: Any, name: str | None = None, need_grad: bool = False, var_type: str = "Buffer"
    ) -> None:
        super().__init__(shape, need_grad)
        self.name, self.type = name or "", var_type
        if var_type == "Buffer":
            _traced.add(self._node)
            modes.after_linking.set(__name__, lambda function: recorders[-1].note(function))
            modes.after_modules.set(__name__, lambda module: recorders[-1].finish(module))


class Recorder:
    """Each call of an outermost module ends a network. `name` is for the next one."""

    def __init__(self, name: str | None = None, parameter_scope: Scope | None = None) -> None:
        self.graph, self.name = ProtoGraph(parameter_scope=parameter_scope), name
        self._paths: dict[Function, str] = {}  # of those that are in no network yet
        self._names = Numbering()

    def note(self, function: Function) -> None:
        if any(x in _traced for x in function.nodes):
            _traced.update(y for link in function.links if (y := link()))
            self._paths[function] = _path(modes.running_modules)

    def finish(self, module: Any = None) -> ProtoGraph:
        if not self._paths:
            return self.graph
        paths, self._paths = self._paths, {}
        name = self._names.next(self.name or (module.name if module is not None else "model"))
        self.name = None

        def is_input(x: Node) -> bool:
            return x in _traced and x.parent not in paths

        functions = functions_behind(paths, is_input)
        named = {x.name: x.variable() for f in functions for x in f.nodes if is_input(x) and x.name}
        table = get_parameters(grad_only=False)
        if module is not None:
            table.update(module.get_parameters(grad_only=False))
        capture = Capture(name, functions, named, table, paths)
        held = {n: x for n, x in capture.unnamed.items() if x not in _traced}
        capture.keep({n: f"{CONSTANTS * (not x.need_grad)}{name}/{n}" for n, x in held.items()})
        self.graph.add(capture)
        return self.graph


recorders = [Recorder()]


@contextmanager
def recording(recorder: Recorder) -> Iterator[ProtoGraph]:
    recorders.append(recorder)
    try:
        yield recorder.graph
        recorder.finish()
    finally:
        recorders.pop()


def _path(modules: list[Any]) -> str:
    return f"{modules[-1].get_path_name()}/" if modules else ""
