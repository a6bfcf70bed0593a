"""Users' own functions, written with the builder's."""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

from nnrt.base.arrays import DType
from nnrt.base.errors import NnrtError, listing, require
from nnrt.builder.sources import data
from nnrt.builder.variables import Variable
from nnrt.builder.writing import Numbering, WrittenNetwork, chosen_names
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import Definition, Stateful
from nnrt.graph.core import Graph, Value, constant
from nnrt.graph.loop import inline
from nnrt.graph.random import RandomStream
from nnrt.graph.sizes import symbols_in
from nnrt.network.loops import LOOP_FUNCTIONS

Body = TypeVar("Body", bound=Callable[..., Variable | Sequence[Variable]])


def function(name: str) -> Callable[[Body], Body]:
    """Register a function of builder variables, so that files may name it as a function's type.

    It then runs, with gradients, on every context. Called from Python it is the functions that it
    is made of, so a saved network loads anywhere. Files hold no arguments for it: defaults apply.
    """
    require(isinstance(name, str), 'give the name that files use: @nnrt.function("MyFunction")')
    taken = name in LOOP_FUNCTIONS or (name in FUNCTIONS and FUNCTIONS[name].built_in)
    require(not taken, f"{name!r} is a function of the format; choose another name")

    def register(definition: Body) -> Body:
        def expand(*inputs: Value, random: RandomStream, float_type: DType) -> Stateful:
            return _expand(definition, inputs, random, float_type)

        FUNCTIONS[name] = Definition(expand, built_in=False)
        return definition

    return register


def _expand(
    definition: Callable[..., Variable | Sequence[Variable]],
    inputs: Sequence[Value],
    random: RandomStream,
    float_type: DType,
) -> Stateful:
    given = {f"input {i}": value for i, value in enumerate(inputs)}
    variables = [data(name, value.shape) for name, value in given.items()]
    try:
        inspect.signature(definition).bind(*variables)
    except TypeError as error:
        raise NnrtError(f"{len(inputs)} input(s) do not fit its definition: {error}") from error
    result = definition(*variables)
    roots = [result] if isinstance(result, Variable) else result
    numbering = Numbering(chosen_names(roots))
    network = WrittenNetwork(random.name, roots, training=True, batch_size=1, sources=numbering)
    names = network.roots
    symbols = symbols_in(tuple(x.shape for x in inputs))  # which stay as they are
    purpose = Specialization(1, float_type=float_type)
    graph = NetworkGraph(network.network.at(1, symbols), names, purpose, scope=random.name)

    for name, origin in network.of_kind("parameter").items():
        if origin.values is not None and not origin.trainable:
            given[name] = constant(origin.values, float_type)
    own = [name for name in (*graph.sources, *graph.private) if name not in given]
    require(not own, f"it must take its data and parameters as inputs, but makes {listing(own)}")
    require(not graph.measurements, "its shapes must not depend on data")
    written = [name for name in graph.writes if given[name] in inputs]
    body = Graph([graph.key, *graph.sources.values()], map(graph.value, [*names, *written]))
    results = inline(body, [random.key, *(given[name] for name in graph.sources)])
    writes = dict(zip((given[name] for name in written), results[len(names) :], strict=True))
    return Stateful(results[: len(names)], writes)
