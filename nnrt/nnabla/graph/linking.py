"""Applying a function to variables, which grows a graph, or to arrays, which does not."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.scheduler import backlog, flush
from nnrt.nnabla.errors import GraphError
from nnrt.nnabla.graph import modes
from nnrt.nnabla.graph.calls import BuiltIn, SharedReshape, Sink
from nnrt.nnabla.graph.nodes import Function, Node, Storage


def call(
    kind: str,
    inputs: Sequence[Any],
    settings: Mapping[str, Any],
    count: int | None = None,
    targets: Sequence[Any] | None = None,
) -> Any:
    """`settings` has all of the function's arguments, as numbers, text and tuples."""
    if kind == "Reshape" and settings["inplace"] and not targets:
        function: Function = SharedReshape(kind, settings)
    else:
        function = (Sink if kind == "Sink" else BuiltIn)(kind, settings, count)
    outputs = apply(function, inputs, targets)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def apply(
    function: Function, inputs: Sequence[Any], targets: Sequence[Any] | None = None
) -> list[Any]:
    """The outputs are arrays if any input is one. Arrays in `targets` get their data."""
    try:
        nodes, storages = [x._node for x in inputs], [x._storage for x in inputs]
    except AttributeError:
        found = ", ".join(type(x).__name__ for x in inputs)
        raise TypeError(
            f"{function.name} takes variables or NdArrays as its inputs, found {found}"
        ) from None
    is_linked = None not in nodes
    shapes = function.prepare(storages)
    function.storages = outputs = [Storage(shape, Buffer(shape, is_linked)) for shape in shapes]
    for y, target in zip(outputs, targets or (), strict=False):
        if target is not None and target.shape != y.shape:
            raise GraphError(f"{function.name} gives shape {y.shape}, not {target.shape}")
        y.data = y.data if target is None else target._storage.data
    is_shared = type(function) is SharedReshape
    if is_shared:
        if not is_linked:
            storages[0].data.keep()
        function.run(storages, outputs)
    if not is_linked:
        _run_now(function, storages)
        return [Storage.as_array(y) for y in outputs]
    results = _link(function, nodes, is_shared)
    if modes.define_by_run.is_on:
        if backlog.has_backward:  # a step has ended
            flush()
        _run_now(function, storages)
        for node in results:
            node.is_disposable = not (function.need_grad or is_shared)
    return [Node.new_variable(y) for y in results]


def _link(function: Function, nodes: list[Node], is_shared: bool) -> list[Node]:
    function.nodes, link = nodes, weakref.ref(function)
    function.wanted = wanted = tuple([x.need_grad for x in nodes])
    function.need_grad = True in wanted
    for x in nodes:
        x.add_reader(link)
        if function.need_grad or is_shared:
            x.is_disposable = False
        if x.parent and x.parent.rank >= function.rank:
            function.rank = x.parent.rank + 1
    results = [Node(y, function) for y in function.storages]
    function.links = [weakref.ref(y) for y in results]
    for hook in modes.after_linking.values():
        hook(function)
    return results


def _run_now(function: Function, inputs: Sequence[Storage]) -> None:
    backlog.begin(function.runs_on)
    backlog.is_dynamic = True
    function.run(inputs, function.storages)
    backlog.end()
