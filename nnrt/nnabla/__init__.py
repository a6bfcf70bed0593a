"""nnabla's Python interface. It holds the only global state in nnrt.

Use it as `import nnrt.nnabla as nn`, or run a program unchanged with `python -m nnrt.nnabla`.
"""

import importlib
import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from nnrt.nnabla._grad import grad as grad
from nnrt.nnabla._nd_array import NdArray as NdArray
from nnrt.nnabla._variable import Variable as Variable
from nnrt.nnabla._variable import forward_all as forward_all
from nnrt.nnabla.context import Context as Context
from nnrt.nnabla.context import context_scope as context_scope
from nnrt.nnabla.context import get_current_context as get_current_context
from nnrt.nnabla.context import set_default_context as set_default_context
from nnrt.nnabla.errors import lacks
from nnrt.nnabla.graph import modes
from nnrt.nnabla.parameter import clear_parameters as clear_parameters
from nnrt.nnabla.parameter import get_current_parameter_scope as get_current_parameter_scope
from nnrt.nnabla.parameter import get_parameters as get_parameters
from nnrt.nnabla.parameter import no_grad as no_grad
from nnrt.nnabla.parameter import parameter_scope as parameter_scope
from nnrt.nnabla.random import seed as seed

__version__ = "1.39.0"  # of the interface that it follows

get_auto_forward, set_auto_forward = modes.define_by_run.get, modes.define_by_run.set
set_function_pre_hook, unset_function_pre_hook = (
    modes.before_functions.set,
    modes.before_functions.unset,
)
set_function_post_hook, unset_function_post_hook = (
    modes.after_functions.set,
    modes.after_functions.unset,
)
set_solver_pre_hook, unset_solver_pre_hook = modes.before_updates.set, modes.before_updates.unset
set_solver_post_hook, unset_solver_post_hook = modes.after_updates.set, modes.after_updates.unset


def auto_forward(auto: bool = True) -> AbstractContextManager[None]:
    """In the block, a function's outputs can be read with no `forward`."""
    return modes.define_by_run.turned(auto)


# These steer how nnabla manages memory, and change no result. Here each step's is planned ahead.


def prefer_cached_array(prefer: bool) -> None:
    pass


def reset_array_preference() -> None:
    pass


def set_global_recompute(recompute: bool) -> None:
    pass


def recompute(recompute_: bool = True) -> AbstractContextManager[None]:
    return nullcontext()


def recompute_fn(recompute_: bool = True) -> Callable[[Any], Any]:
    return lambda function: function


# Each is imported when it is first used.
_HOMES = {
    "Module": "core.module",
    "Sequential": "core.sequential",
    "ProtoVariable": "graph_def",
    "load_parameters": "parameter",
    "save_parameters": "parameter",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(lacks(f"nnabla.{name}"))
