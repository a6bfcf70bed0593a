"""The registry's functions, with the signatures that nnabla gives them."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.format.function_names import snake_case
from nnrt.format.schema import argument_types
from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived
from nnrt.nnabla.errors import GraphError
from nnrt.nnabla.graph.linking import call

_REQUIRED = inspect.Parameter.empty
_LAST_AXIS = Derived("the last axis", lambda shape, _: len(shape) - 1)  # type: ignore[arg-type,return-value]
_INPUT_NAMES = {"Gather": ["x", "Indices"], "GatherNd": ["data", "indices"]}
# For the arguments that no definition reads.
_DEFAULTS = {"inplace": False, "dropout": 0.0, "padding_value": 0.0, "eps": 1e-12}


def whole_numbers(numbers: Any) -> Shape:
    """Programs pass such numbers as `channels / 2`."""
    return tuple(map(int, numbers if np.iterable(numbers) else [numbers]))


def _floats(numbers: Any) -> tuple[float, ...]:
    return tuple(map(float, numbers if np.iterable(numbers) else [numbers]))


_CONVERTERS: dict[object, Callable[[Any], Any]] = {
    tuple[int, ...]: whole_numbers,
    tuple[float, ...]: _floats,
}


class _Form:
    """How one function is called."""

    def __init__(self, kind: str) -> None:
        self.kind, definition = kind, FUNCTIONS[kind]
        self.inputs = _INPUT_NAMES.get(kind) or [p.name for p in definition.inputs]
        self.is_variadic = any(p.kind == p.VAR_POSITIONAL for p in definition.inputs)
        self.count = 1 if definition.traits.extra_outputs else None
        self.converters = {n: _CONVERTERS.get(x, x) for n, x in argument_types(kind).items()}
        self.converters.pop("output_mask", None)  # which only old files have
        stated = {p.name: p.default for p in definition.arguments}
        if stated.get("axis") == -1 and kind != "BroadcastTo":
            stated["axis"] = _LAST_AXIS
        stated |= {"inplace": True} if kind == "Reshape" else {}
        self.defaults = {n: stated.get(n, _DEFAULTS.get(n, _REQUIRED)) for n in self.converters}
        self.derived = [n for n, x in self.defaults.items() if isinstance(x, Derived)]
        self.required = [n for n, x in self.defaults.items() if x is _REQUIRED]
        self.names = [*self.inputs, *self.converters, "n_outputs", "outputs"]

    def apply(
        self,
        inputs: Sequence[Any],
        given: Mapping[str, Any],
        count: int | None = None,
        targets: Sequence[Any] | None = None,
    ) -> Any:
        settings, converters = self.defaults.copy(), self.converters
        for name, value in given.items():
            if name not in converters:
                raise TypeError(f"{snake_case(self.kind)}() has no argument {name!r}")
            if value is not None:
                settings[name] = converters[name](value)
        for name in self.required:
            if settings[name] is _REQUIRED:
                raise TypeError(f"{snake_case(self.kind)}() needs the argument {name!r}")
        for name in self.derived:
            if isinstance(default := settings[name], Derived):
                settings[name] = default.compute(np.shape(inputs[0]), settings)
        if self.kind == "Reshape":
            settings["shape"] = _resolved(settings["shape"], inputs[0].shape)
        return call(self.kind, inputs, settings, count or self.count, targets)

    def signature(self) -> inspect.Signature:
        make, optional = inspect.Parameter, {"n_outputs": -1, "outputs": None}
        defaults = {n: None if n in self.derived else x for n, x in self.defaults.items()}
        if self.is_variadic:
            inputs, style = [make("x", make.VAR_POSITIONAL)], make.KEYWORD_ONLY
        else:
            pairs = zip(FUNCTIONS[self.kind].inputs, self.inputs, strict=True)
            inputs = [make(name, p.kind, default=p.default) for p, name in pairs]
            style = make.POSITIONAL_OR_KEYWORD  # type: ignore[assignment]
        rest = [make(name, style, default=x) for name, x in (defaults | optional).items()]
        return inspect.Signature([*inputs, *rest], __validate_parameters__=False)


_form = functools.cache(_Form)


def apply(
    kind: str, /, *inputs: Any, count: int | None = None, outputs: Any = None, **given: Any
) -> Any:
    """Call a function by the name that files use. An input or argument of None is left out."""
    return _form(kind).apply([x for x in inputs if x is not None], given, count, outputs)


@functools.cache
def public_function(kind: str) -> Callable[..., Any]:
    form = _form(kind)

    def function(*ordered: Any, **named: Any) -> Any:
        if not form.is_variadic:
            if len(ordered) > len(form.names):
                raise TypeError(f"{function.__name__}() takes {len(form.names)} arguments at most")
            named = dict(**dict(zip(form.names, ordered, strict=False)), **named)
            ordered = tuple([named.pop(name, None) for name in form.inputs])
        count, targets = named.pop("n_outputs", -1), named.pop("outputs", None)
        inputs = [x for x in ordered if x is not None]
        return form.apply(inputs, named, count if count > 0 else None, targets)

    function.__name__ = function.__qualname__ = snake_case(kind)
    function.__doc__ = FUNCTIONS[kind].definition.__doc__
    function.__dict__["__signature__"] = form.signature()
    return function


def _resolved(shape: Shape, old: Shape) -> Shape:
    """With a size in place of the one -1."""
    rest = math.prod(n for n in shape if n >= 0)
    free = sum(n < 0 for n in shape)
    sizes = tuple(math.prod(old) // max(1, rest) if n < 0 else n for n in shape)
    if free > 1 or math.prod(sizes) != math.prod(old):
        raise GraphError(f"cannot reshape {old} to {shape}")
    return sizes
