"""The functions. Those of these modules add to, or stand before, the ones that files name."""

import functools
from collections.abc import Callable
from typing import Any

from nnrt.nnabla import function_bases
from nnrt.nnabla.context import get_current_context as get_current_context
from nnrt.nnabla.functions import arranging, layers, normalization, quantization, reductions
from nnrt.nnabla.graph.indexing import alike


def _for_either_kind(function: Callable[..., Any]) -> Callable[..., Any]:
    """It may be given variables and arrays together."""

    @functools.wraps(function)
    def wrapper(*ordered: Any, **named: Any) -> Any:
        given = alike(*ordered, *named.values())
        return function(
            *given[: len(ordered)], **dict(zip(named, given[len(ordered) :], strict=True))
        )

    wrapper.__name__ = wrapper.__qualname__ = function.__name__.removesuffix("_")
    return wrapper


_OWN = {
    name.removesuffix("_"): _for_either_kind(getattr(module, name))
    for module in (arranging, layers, normalization, quantization, reductions)
    for name in module.__all__
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    found: Callable[..., Any] = _OWN.get(name) or getattr(function_bases, name)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return [*(dict.fromkeys(dir(function_bases)) | _OWN)]
