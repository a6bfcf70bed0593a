"""Forward and backward passes over a graph. They write work down, and compute nothing."""

import math
import weakref
from collections.abc import Sequence

from nnrt.base.ordering import depth_first
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.scheduler import backlog, flush
from nnrt.nnabla.graph import modes
from nnrt.nnabla.graph.calls import SharedReshape, Sink
from nnrt.nnabla.graph.modes import Hook
from nnrt.nnabla.graph.nodes import Function, Node, Storage

_SMALL = 2**16  # cells of a variable that costs little to keep
# What `clear_buffer` has given up, by the function at its end, which is not among them.
_spent = weakref.WeakKeyDictionary[Function, Sequence[Function]]()


def in_order(roots: Sequence[Node]) -> Sequence[Function]:
    """The functions behind `roots`, each after those that feed it, with their needs up to date."""
    if len(roots) == 1 and (known := roots[0].order) and known[0] == Node.edition:
        return known[1]

    def feeders(function: Function) -> list[Function]:
        return [x.parent for x in (*function.nodes, *function.after) if x.parent]

    order = list(depth_first([x.parent for x in roots if x.parent], feeders))
    for function in order:
        function.refresh_needs()
    if len(roots) == 1:
        roots[0].order = Node.edition, order
    return order


def forward(roots: Sequence[Node], clears: bool, before: Hook | None, after: Hook | None) -> None:
    if backlog.has_backward or any(x.storage.data.is_listed and x.parent for x in roots):
        flush()  # a step has ended, and traces that end there recur
    is_new = not all(x.order for x in roots)
    order = in_order(roots)
    for function in order if is_new else ():
        _keep_likely_reads(function)
    first, last = modes.before_functions.along_with(before), modes.after_functions.along_with(after)
    for function in order:
        for hook in first:
            hook(function)
        inputs, outputs = [x.storage for x in function.nodes], function.storages
        for y, shape in zip(outputs, function.prepare(inputs), strict=True):
            if y.shape != shape:
                y.resize(shape)
        backlog.begin(function.runs_on)
        function.run(inputs, outputs)
        for hook in last:
            hook(function)
    for root in roots:
        root.storage.data.keep()
    if clears and order:
        _spent[order[-1]] = order[:-1]
    elif order:
        _spent.pop(order[-1], None)
    backlog.end()


def backward(
    root: Node, seed: Buffer | None, clears: bool, before: Hook | None, after: Hook | None
) -> None:
    """Without a `seed`, the root's own gradient is sent back."""
    order, own = in_order([root]), root.storage.grad
    root.storage.data.keep()
    root.storage.grad = seed or own
    first, last = modes.before_functions.along_with(before), modes.after_functions.along_with(after)
    reached, visited = {root.storage} if root.need_grad else set(), []
    try:
        for function in reversed(order):
            if function.need_grad and not reached.isdisjoint(function.storages):
                visited.append(function)
                _send_back(function, reached, first, last)
    finally:
        root.storage.grad = own
    if clears and visited:
        _spent[visited[0]] = visited[1:]
    backlog.has_backward = True
    backlog.end()


def _send_back(
    function: Function, reached: set[Storage], first: Sequence[Hook], last: Sequence[Hook]
) -> None:
    # Such a sink lets its inputs send back the gradients that they already have.
    keeps = type(function) is Sink and not function.settings["one_input_grad"]
    for x in function.nodes:
        if x.need_grad:
            grad = x.storage.grad
            if x.parent is None or x.is_persistent:
                grad.is_transient = False
            if x.parent and x.storage not in reached:
                reached.add(x.storage)
                if not keeps:
                    grad.fill(0)
    for hook in first:
        hook(function)
    arriving = tuple([y in reached and not y.grad.is_zero for y in function.storages])
    if True in arriving:
        backlog.begin(function.runs_on)
        inputs = [x.storage for x in function.nodes]
        function.propagate(inputs, function.storages, function.wanted, arriving)
    for hook in last:
        hook(function)


def clear_spent() -> None:
    """Give up what `clear_buffer` allows, so that parameters can change without being copied.

    Until then it costs nothing to keep, so it can be read, unlike in nnabla.
    """
    while _spent:
        end, others = _spent.popitem()
        for function in (end, *others):
            function.release()
            _keep_likely_reads(function)
            for y in function.storages:
                if y.data.is_transient and type(function) is not SharedReshape:
                    y.data.clear()
                if y.grad.is_transient and y.grad.value:
                    y.grad.clear()


def _keep_likely_reads(function: Function) -> None:
    """A small output whose variable the user still has is worth computing unasked."""
    for link in function.links:
        if (y := link()) and y.is_held and math.prod(y.storage.shape) <= _SMALL:
            y.storage.data.keep()
