"""A registered function at one set of shapes and arguments, as a template."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nnrt.backends.numpy.program import round_products
from nnrt.base.arrays import Array, DType, Shape
from nnrt.base.errors import NnrtError
from nnrt.factory.graph import apply_function
from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import Stateful
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Graph, Origin, Value, attribute, placeholder
from nnrt.graph.elementwise import cast
from nnrt.graph.evaluation import evaluate
from nnrt.graph.random import RandomStream, key_placeholder
from nnrt.graph.views import broadcast
from nnrt.nnabla.engine.templates import Template, distinct
from nnrt.nnabla.errors import GraphError

Types = tuple[tuple[Shape, DType], ...]
Settings = tuple[tuple[str, Any], ...]

# Their `val` often changes from step to step, so it is an input of the program.
_WITH_SCALAR = "Add Mul RSub RDiv Maximum Minimum Greater GreaterEqual Less LessEqual"
FED = frozenset(["Constant", *(f"{name}Scalar" for name in _WITH_SCALAR.split())])


class Operation(NamedTuple):
    """The template takes the inputs, the function's own `state` and, if it `draws`, a key."""

    template: Template
    shapes: Sequence[Shape]  # of the outputs. The template goes on with what it `writes`
    writes: Sequence[int]  # to which of its tensors
    state: Sequence[Shape]
    draws: bool
    # What a backward pass writes to which tensor, from the first output's gradient and the tensors.
    captures: Sequence[tuple[int, Template]]


@functools.lru_cache(2**14)
def operation(
    kind: str,
    settings: Settings,
    types: Types,
    count: int | None,
    sizes: tuple[int, ...],
    is_half: bool,
) -> Operation:
    """`count` limits its outputs, and `sizes` are those that data decide.

    With `is_half`, products round their operands and results to float16.
    """
    tensors, own = [placeholder(*each) for each in types], list[Value]()
    arguments, key, remaining = dict(settings), key_placeholder(), iter(sizes)
    scalars = [arguments.setdefault("val", placeholder(()))] if kind in FED else []

    def state(name: str, shape: Shape) -> Value:
        own.append(placeholder(shape))
        return own[-1]

    services = {
        "random": RandomStream(key, kind),
        "state": state,
        "measure": lambda *_: next(remaining),
    }
    results, writes, captures = _applied(kind, tensors, arguments | services)
    outputs = _with_index_types(kind, arguments, results[:count])
    draws = FUNCTIONS[kind].uses("random")
    tensors += [*own, *[key] * draws]
    graph = Graph([*tensors, *scalars], [*outputs, *writes.values()])
    template = Template(
        tensors, distinct((round_products(graph) if is_half else graph).outputs), scalars
    )
    attribute(template.graph.outputs, Origin(f"{kind}{[shape for shape, _ in types]}", kind))
    seed = placeholder(outputs[0].shape)
    captured = [
        (tensors.index(x), Template([seed, *tensors], dense_gradients([(results[0], seed)], [y])))
        for x, y in captures.items()
    ]
    shapes, slots = [y.shape for y in outputs], list(map(tensors.index, writes))
    return Operation(template, shapes, slots, [x.shape for x in own], draws, captured)


def measured(kind: str, settings: Settings, arrays: Sequence[Array]) -> tuple[int, ...]:
    """The sizes that these data give the function's outputs."""
    tensors, sizes = [placeholder(x.shape, x.dtype) for x in arrays], []

    def measure(count: Value, guess: int) -> int:
        sizes.append(int(evaluate(Graph(tensors, [count]), arrays)[0].item()))
        return sizes[-1]

    _applied(kind, tensors, dict(settings) | {"measure": measure})
    return tuple(sizes)


def _applied(kind: str, tensors: Sequence[Value], given: Mapping[str, Any]) -> Stateful:
    try:
        if kind == "Constant":
            return Stateful([broadcast(given["val"], given["shape"])], {})
        return apply_function(kind, tensors, given, ())
    except NnrtError as error:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise GraphError(f"{kind} of {shapes or 'no input'}: {error}") from None


def _last(arguments: Mapping[str, Any]) -> slice:
    has_index = arguments["with_index"] or arguments.get("only_index")
    return slice(-1, None) if has_index else slice(0)


# The outputs that hold whole numbers, which programs use as NumPy's indices.
_INDICES: dict[str, Callable[[Mapping[str, Any]], slice]] = {
    **dict.fromkeys(("Max", "Min", "Sort", "TopKData"), _last),
    **dict.fromkeys(
        ("NonZero", "Randint", "RandBinomial", "ONNXNonMaxSuppression"), lambda _: slice(None)
    ),
    **dict.fromkeys(
        ("Unique", "PackPaddedSequence", "PadPackedSequence"), lambda _: slice(1, None)
    ),
}


def _with_index_types(
    kind: str, arguments: Mapping[str, Any], results: Sequence[Value]
) -> list[Value]:
    outputs = list(results)
    if kind in _INDICES:
        which = _INDICES[kind](arguments)
        outputs[which] = [cast(y, "int64") for y in outputs[which]]
    return outputs
