"""The decorator that makes a function a layer."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from nnrt.nnabla.parameter import parameter_scope

Layer = Callable[..., Any]


def parametric_function_api(
    scope_name: str | None = None, param_desc: Sequence[Sequence[Any]] | None = None
) -> Callable[[Layer], Layer]:
    """The function gets a last argument `name`, and runs in the scope `name/scope_name`.

    `param_desc` adds to its docstring. Each row has the name, the description, the shape and the
    `need_grad` of a parameter.
    """

    def decorate(function: Layer) -> Layer:
        scope = function.__name__ if scope_name is None else scope_name
        signature = inspect.signature(function)
        own = list(signature.parameters.values())
        is_plain = all(each.kind == each.POSITIONAL_OR_KEYWORD for each in own)

        @functools.wraps(function)
        def layer(*ordered: Any, name: str | None = None, **named: Any) -> Any:
            if is_plain and name is None and len(ordered) == len(own) + 1:
                ordered, name = ordered[:-1], ordered[-1]
            with parameter_scope(scope if name is None else f"{name}/{scope}"):
                return function(*ordered, **named)

        make = inspect.Parameter
        added = make("name", make.POSITIONAL_OR_KEYWORD if is_plain else make.KEYWORD_ONLY)
        arguments = sorted([*own, added.replace(default=None)], key=lambda each: each.kind)
        vars(layer)["__signature__"] = signature.replace(parameters=arguments)
        for row in param_desc or ():
            layer.__doc__ = f"{layer.__doc__ or ''}\n{scope}/{', '.join(map(str, row))}"
        return layer

    return decorate
