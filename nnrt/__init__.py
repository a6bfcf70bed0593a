"""Run and train the model files of nnabla and Neural Network Console.

The names in `__all__`, here and in `nnrt.builder`, are the whole public interface.
Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnrt import builder
    from nnrt.base.errors import NnrtError, NnrtWarning
    from nnrt.builder.custom import function
    from nnrt.model import Model, load
    from nnrt.runtime.executor import Executor
    from nnrt.training.trainer import Trainer

__version__ = "0.1.0"
__all__ = [
    "Executor",
    "Model",
    "NnrtError",
    "NnrtWarning",
    "Trainer",
    "builder",
    "function",
    "load",
]

_HOMES = {
    "Executor": "nnrt.runtime.executor",
    "Model": "nnrt.model",
    "NnrtError": "nnrt.base.errors",
    "NnrtWarning": "nnrt.base.errors",
    "Trainer": "nnrt.training.trainer",
    "function": "nnrt.builder.custom",
    "load": "nnrt.model",
}

if not TYPE_CHECKING:  # so that type checkers still catch a mistyped name

    def __getattr__(name: str) -> object:
        if name == "builder":
            return importlib.import_module("nnrt.builder")
        if name not in _HOMES:
            raise AttributeError(f"module 'nnrt' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
