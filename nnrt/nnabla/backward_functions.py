"""How `grad` writes each function's gradient as more graph."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph import linking
from nnrt.nnabla.graph.calls import Call, Gradient
from nnrt.nnabla.graph.nodes import Function

# (gradients of the outputs, inputs, their shapes, outputs, their shapes, **arguments) -> gradients
Rule = Callable[..., Any]


class _Registry(dict[str, Rule]):
    def __missing__(self, name: str) -> Rule:
        def derived(arriving: Any, inputs: Any, _: Any, outputs: Any, *__: Any, **___: Any) -> Any:
            return gradients_of(outputs[0].parent, arriving, [x.need_grad for x in inputs])

        return derived


registry = _Registry()


def register(func_name: str, func: Rule) -> None:
    """Give `grad` the gradient of a `PythonFunction`, or another for a built-in one."""
    registry[func_name] = func


def gradients_of(
    function: Function, arriving: Sequence[Variable | None], wanted: Sequence[bool]
) -> list[Variable | None]:
    """One for each input. None stands for zeros."""
    if not isinstance(function, Call):
        raise UsageError(
            f"grad needs the gradient of {function.name} as a graph: give it one with "
            f"`backward_functions.register({function.name!r}, rule)`"
        )
    found: list[Variable | None] = [None] * len(wanted)
    gradient = Gradient(function, tuple(wanted), tuple(dy is not None for dy in arriving))
    gradient.after = [y._node for y in function.outputs[:1]]
    inputs = [*itertools.compress(arriving, arriving), *function.inputs]
    outputs = linking.apply(gradient, inputs)
    for position, dx in zip(gradient.reached, outputs, strict=True):
        found[position] = dx
    return found


__getattr__ = missing_names(__name__)
