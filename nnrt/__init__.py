"""Run and train the model files of nnabla and Neural Network Console.

The names in `__all__`, here and in the modules that it lists, are the whole public interface.
Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING

from nnrt.base import RELEASE

if TYPE_CHECKING:
    from nnrt import builder, nnabla_cli, results
    from nnrt.base.errors import ArgumentError, NnrtError, NnrtWarning
    from nnrt.base.progress import listening
    from nnrt.builder.custom import function
    from nnrt.model import Model, load
    from nnrt.parallel.launch import processes
    from nnrt.runtime.contexts import devices
    from nnrt.runtime.executor import Executor
    from nnrt.tasks.comparison import check
    from nnrt.tasks.conversion import dataset, export
    from nnrt.tasks.drawing import draw
    from nnrt.tasks.evaluation.forward import evaluate
    from nnrt.tasks.inference import infer
    from nnrt.tasks.profile import profile
    from nnrt.tasks.quantization.quantize import quantize
    from nnrt.tasks.summary import info
    from nnrt.tasks.training import Interrupted, train
    from nnrt.training.epochs import Observer
    from nnrt.training.trainer import Trainer

__version__ = RELEASE
__all__ = [
    "ArgumentError",
    "Executor",
    "Interrupted",
    "Model",
    "NnrtError",
    "NnrtWarning",
    "Observer",
    "Trainer",
    "builder",
    "check",
    "dataset",
    "devices",
    "draw",
    "evaluate",
    "export",
    "function",
    "infer",
    "info",
    "listening",
    "load",
    "nnabla_cli",
    "processes",
    "profile",
    "quantize",
    "results",
    "train",
]

# Each is imported when it is first used, so that a program pays only for what it calls.
_HOMES = {
    "base.errors": "ArgumentError NnrtError NnrtWarning",
    "base.progress": "listening",
    "builder.custom": "function",
    "model": "Model load",
    "parallel.launch": "processes",
    "runtime.contexts": "devices",
    "runtime.executor": "Executor",
    "tasks.comparison": "check",
    "tasks.conversion": "dataset export",
    "tasks.drawing": "draw",
    "tasks.evaluation.forward": "evaluate",
    "tasks.inference": "infer",
    "tasks.profile": "profile",
    "tasks.quantization.quantize": "quantize",
    "tasks.summary": "info",
    "tasks.training": "Interrupted train",
    "training.epochs": "Observer",
    "training.trainer": "Trainer",
}

if not TYPE_CHECKING:  # so that type checkers still catch a mistyped name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'nnrt' has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"nnrt.{home}"), name)
        return importlib.import_module(f"nnrt.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
