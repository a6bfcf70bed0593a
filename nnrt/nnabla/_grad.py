"""`grad`: gradients as variables, which have gradients themselves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnrt.nnabla._nd_array import NdArray
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.backward_functions import gradients_of, registry
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph import passes
from nnrt.nnabla.graph.nodes import Function, Node, Storage
from nnrt.nnabla.graph.signatures import apply


def grad(
    outputs: Variable | Iterable[Variable],
    inputs: Variable | Iterable[Variable],
    grad_outputs: Any = None,
    persistent_outputs: Sequence[bool] = (),
    bind_grad_output: bool = False,
) -> list[Variable]:
    """The gradient of the outputs' sum for each input. `grad_outputs` weigh the outputs.

    With `bind_grad_output`, each result's data are also its input's `grad`.
    """
    ys, xs = ([x] if isinstance(x, Variable) else list(x) for x in (outputs, inputs))
    seeds = grad_outputs if isinstance(grad_outputs, list | tuple) else [grad_outputs] * len(ys)
    if len(seeds) != len(ys):
        raise UsageError(f"expected {len(ys)} grad_outputs, found {len(seeds)}")
    for y, is_persistent in zip(ys, persistent_outputs or [True] * len(ys), strict=True):
        y.persistent = is_persistent

    order, active = passes.in_order([y._node for y in ys]), {x._storage for x in xs}
    for function in order:
        if any(x.storage in active for x in function.nodes):
            active.update(function.storages)
    found: dict[Storage, Variable] = {}
    through = set[Storage]()  # whose gradient goes on to the function that makes them

    def add(node: Node, gradient: Variable) -> None:
        earlier = found.get(node.storage)
        found[node.storage] = gradient if earlier is None else earlier + gradient
        through.update([node.storage] if node.parent else [])

    for y, seed in zip(ys, seeds, strict=True):
        add(y._node, _as_variable(1 if seed is None else seed, y))
    for function in reversed(order):
        wanted = [x.need_grad and x.storage in active for x in function.nodes]
        if any(wanted) and not through.isdisjoint(function.storages):
            gradients = _sent_back(function, list(map(found.get, function.storages)), wanted)
            for x, wants, gradient in zip(function.nodes, wanted, gradients, strict=True):
                if wants and gradient is not None:
                    add(x, gradient)
    results = [found.get(x._storage) or apply("Constant", val=0, shape=x.shape) for x in xs]
    for variable, result in zip(xs, results, strict=True) if bind_grad_output else ():
        variable.grad = result.data
    return results


def _sent_back(
    function: Function, arriving: Sequence[Variable | None], wanted: Sequence[bool]
) -> Sequence[Variable | None]:
    if function.name not in registry:
        return gradients_of(function, arriving, wanted)
    xs, ys = function.inputs, function.outputs
    dys = [dy or _as_variable(0, y) for dy, y in zip(arriving, ys, strict=True)]
    shapes = [x.shape for x in xs], [y.shape for y in ys]
    found = registry[function.name](dys, xs, shapes[0], ys, shapes[1], **function.arguments)
    return found if isinstance(found, list | tuple) else [found]


def _as_variable(seed: Any, like: Variable) -> Variable:
    if isinstance(seed, Variable):
        return seed
    if isinstance(seed, NdArray):
        return Variable(like.shape).apply(data=seed)
    if np.isscalar(seed):
        return apply("Constant", val=seed, shape=like.shape)  # type: ignore[no-any-return]
    return Variable(like.shape).apply(d=seed)
