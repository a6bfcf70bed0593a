"""Every function of the file format, under its snake_case name.

These are made from the registry. `functions.pyi`, from `make generated`, gives their types.
"""

import inspect
from collections.abc import Callable
from typing import Any

from nnrt.builder.signatures import always_several, builder_signature
from nnrt.builder.variables import call
from nnrt.format.function_names import snake_case
from nnrt.functions import FUNCTIONS


def _wrapper(kind: str) -> Callable[..., Any]:
    function, signature = FUNCTIONS[kind], builder_signature(kind)
    several = always_several(kind)

    def wrapper(*inputs: Any, **keywords: Any) -> Any:
        bound = signature.bind(*inputs, **keywords)
        everything = bound.arguments.pop("all_outputs", False)
        given = [x for p in function.inputs for x in _listed(bound.arguments.pop(p.name, None), p)]
        outputs = call(kind, given, bound.arguments, count=_ALL if everything else None).outputs
        return tuple(outputs) if several or everything or len(outputs) > 1 else outputs[0]

    wrapper.__name__ = wrapper.__qualname__ = snake_case(kind)
    wrapper.__doc__ = function.definition.__doc__
    wrapper.__dict__["__signature__"] = signature
    return wrapper


def _listed(given: Any, parameter: inspect.Parameter) -> list[Any]:
    """An optional input that is left out leaves no gap."""
    values = given or () if parameter.kind == parameter.VAR_POSITIONAL else [given]
    return [value for value in values if value is not None]


_ALL = 2**31
_WRAPPERS = {snake_case(kind): _wrapper(kind) for kind, f in FUNCTIONS.items() if f.built_in}
__all__ = list(_WRAPPERS)


def __getattr__(name: str) -> Callable[..., Any]:
    # Not globals: `sum`, `max` and `slice` would hide Python's own in this module.
    if name not in _WRAPPERS:
        raise AttributeError(f"there is no function {name!r}")
    return _WRAPPERS[name]


def __dir__() -> list[str]:
    return __all__
