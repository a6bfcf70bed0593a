"""Freeing a captured network of the batch size that it happened to be built with."""

from dataclasses import replace

from nnrt.functions import FUNCTIONS
from nnrt.functions.shapes import OPEN
from nnrt.network.network import Function, Network

# The `shape` of these begins with the batch axis, as does that of a function with no input.
_SHAPERS = ("Reshape", "Broadcast")


def batch_size_of(network: Network) -> int | None:
    """As in nnabla, only a layer's `base_axis` shows that there is a batch."""
    inputs = set(network.free_inputs())
    for function in network.functions:
        if function.arguments.get("base_axis") and function.inputs:
            names = [name for name in network.upstream(function.inputs[:1]) if name in inputs]
            sizes = [size for name in names for size in network.variables[name].shape[:1]]
            if sizes:
                own = network.variables[function.inputs[0]].shape[0]
                return own if own in sizes else sizes[0]
    return None


def with_free_batch(network: Network) -> Network:
    """A copy with -1 for each first axis that is the batch's. Functions must be in running order.

    If an argument still holds that size, the copy's `batch_size` says which it is.
    """
    rows = batch_size_of(network)
    if rows is None or rows < 1:
        return network
    if network.has_exact_sizes:  # a gradient's numbers, such as a mean's divisor, are for these
        return replace(network, batch_size=rows)
    shapes = {name: x.shape for name, x in network.variables.items()}
    varying = {name for name in network.free_inputs() if shapes[name][:1] == (rows,)}
    functions, is_pinned = [], False
    for function in network.functions:
        arguments, shape = dict(function.arguments), shapes[function.outputs[0]]
        if not varying.isdisjoint(function.inputs) or _makes_rows(function, shape, rows):
            varying.update(function.outputs)
            if function.type in _SHAPERS or not function.inputs:
                is_pinned |= shape[:1] != (rows,)
                arguments["shape"] = _marked(shape, rows)
            elif function.type == "Slice" and shapes[function.inputs[0]][:1] == (rows,):
                stop = arguments["stop"]
                if len(stop) == len(shape) and stop[0] >= rows:
                    arguments["stop"] = (OPEN, *stop[1:])
        functions.append(replace(function, arguments=arguments))
    variables = {
        name: replace(x, shape=_marked(x.shape, rows)) if name in varying else x
        for name, x in network.variables.items()
    }
    batch_size = rows if is_pinned else network.batch_size
    return replace(network, variables=variables, functions=functions, batch_size=batch_size)


def _makes_rows(function: Function, shape: tuple[int, ...], rows: int) -> bool:
    """Whether it gives a batch although it is given none."""
    if shape[:1] != (rows,) or "shape" not in function.arguments:
        return False
    if function.inputs:
        return function.type == "Broadcast"
    # One row of constants serves any batch, but samples must not come to share their noise.
    return len(shape) > 1 and (rows > 1 or FUNCTIONS[function.type].uses("random"))


def _marked(shape: tuple[int, ...], rows: int) -> tuple[int, ...]:
    return (-1, *shape[1:]) if shape[:1] == (rows,) else shape
