"""The table of parameters, by the names that scopes give them."""

import importlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph import modes
from nnrt.nnabla.graph.signatures import whole_numbers

Scope = dict[str, Any]  # of variables and further scopes
root_scope: Scope = OrderedDict()
current_scope = root_scope


def get_current_parameter_scope() -> Scope:
    return current_scope


@contextmanager
def parameter_scope(name: str, scope: Scope | None = None) -> Iterator[Scope]:
    """Names in the block begin with `name`, which may have slashes. `scope` replaces the table."""
    global current_scope
    inner = current_scope if scope is None else scope
    for part in filter(None, name.split("/")):
        inner = inner.setdefault(part, OrderedDict())
        if not isinstance(inner, dict):
            raise UsageError(f"{part!r} names a parameter, so it cannot name a scope")
    earlier, current_scope = current_scope, inner
    try:
        yield inner
    finally:
        current_scope = earlier


def _place(key: str) -> tuple[Scope, str]:
    path, _, name = key.rpartition("/")
    if not path:
        return current_scope, name
    with parameter_scope(path) as scope:
        return scope, name


def get_parameter(key: str) -> Variable | None:
    scope, name = _place(key)
    if not isinstance(found := scope.get(name), Variable | None):
        raise UsageError(f"{key!r} names a scope, not a parameter")
    return found


def set_parameter(key: str, param: Variable) -> None:
    scope, name = _place(key)
    scope[name] = param
    if param.parent is None:
        param._storage.make_state()


def pop_parameter(key: str) -> Variable | None:
    scope, name = _place(key)
    return get_parameter(key) and scope.pop(name)


def get_parameter_or_create(
    name: str,
    shape: Sequence[int] | None = None,
    initializer: Any = None,
    need_grad: bool = True,
    as_need_grad: bool | None = None,
) -> Variable:
    """`initializer` is an array, or is called with the shape. Without one it starts as zeros.

    `need_grad` is set on the parameter itself, and `as_need_grad` on the result alone.
    """
    if shape is None and not isinstance(initializer, np.ndarray):
        raise UsageError(f"parameter {name!r} needs a shape, or an array as its initializer")
    sizes = initializer.shape if shape is None else whole_numbers(shape)
    if (parameter := get_parameter(name)) is None:
        parameter = _created(name, sizes, initializer)
        set_parameter(name, parameter)
    elif parameter.shape != sizes:
        raise UsageError(
            f"parameter {name!r} already has shape {parameter.shape}, but {sizes} is asked for. "
            "Give each layer a `name` or a `parameter_scope` of its own"
        )
    parameter.need_grad = need_grad
    as_need_grad = False if modes.frozen_parameters.is_on else as_need_grad
    if as_need_grad is None or as_need_grad == need_grad:
        return parameter
    return parameter.get_unlinked_variable(as_need_grad)


def _created(name: str, shape: Sequence[int], initializer: Any) -> Variable:
    parameter = Variable(shape).apply(name=name.rpartition("/")[2])
    if callable(initializer):
        initializer = np.asarray(initializer(shape=shape))
    if initializer is not None:
        if not isinstance(initializer, np.ndarray) or initializer.size != parameter.size:
            raise UsageError(f"the initializer of {name!r} must give an array of shape {shape}")
        parameter.d = initializer.astype(np.float32).reshape(shape)
    return parameter


def get_parameters(
    params: Mapping[str, Any] | None = None, path: str = "", grad_only: bool = True
) -> OrderedDict[str, Variable]:
    """Those of the current scope, by their names within it, in the order of their making."""
    found = OrderedDict[str, Variable]()
    for name, entry in (current_scope if params is None else params).items():
        key = f"{path}/{name}" if path else name
        if isinstance(entry, Mapping):
            found.update(get_parameters(entry, key, grad_only))
        elif entry.need_grad or not grad_only:
            found[key] = entry
    return found


def clear_parameters() -> None:
    current_scope.clear()


def no_grad(no_grad_: bool = True) -> Any:
    """Layers that are called in the block send no gradient to their parameters."""
    return modes.frozen_parameters.turned(no_grad_)


def __getattr__(name: str) -> Any:
    if name not in ("load_parameters", "save_parameters"):
        missing_names(__name__)(name)
    return getattr(importlib.import_module("nnrt.nnabla.storage.parameters"), name)
