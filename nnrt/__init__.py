"""Run and train the model files of nnabla and Neural Network Console.

The names that this module and those it lists export are the public interface. All else may change.
"""

import importlib
from typing import TYPE_CHECKING

from nnrt.base import RELEASE

if TYPE_CHECKING:
    from nnrt import builder as builder
    from nnrt import nnabla_cli as nnabla_cli
    from nnrt import results as results
    from nnrt.base.errors import ArgumentError as ArgumentError
    from nnrt.base.errors import NnrtError as NnrtError
    from nnrt.base.errors import NnrtWarning as NnrtWarning
    from nnrt.base.progress import listening as listening
    from nnrt.builder.custom import function as function
    from nnrt.model import Model as Model
    from nnrt.model import load as load
    from nnrt.parallel.launch import processes as processes
    from nnrt.runtime.contexts import devices as devices
    from nnrt.runtime.executor import Executor as Executor
    from nnrt.tasks.comparison import check as check
    from nnrt.tasks.conversion import export as export
    from nnrt.tasks.datasets import dataset as dataset
    from nnrt.tasks.drawing import draw as draw
    from nnrt.tasks.evaluation.forward import evaluate as evaluate
    from nnrt.tasks.explanation.explain import explain as explain
    from nnrt.tasks.inference import infer as infer
    from nnrt.tasks.profile import profile as profile
    from nnrt.tasks.quantization.quantize import quantize as quantize
    from nnrt.tasks.summary import info as info
    from nnrt.tasks.training import Interrupted as Interrupted
    from nnrt.tasks.training import train as train
    from nnrt.training.epochs import Observer as Observer
    from nnrt.training.trainer import Trainer as Trainer

__version__ = RELEASE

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
    "tasks.conversion": "export",
    "tasks.datasets": "dataset",
    "tasks.drawing": "draw",
    "tasks.evaluation.forward": "evaluate",
    "tasks.explanation.explain": "explain",
    "tasks.inference": "infer",
    "tasks.profile": "profile",
    "tasks.quantization.quantize": "quantize",
    "tasks.summary": "info",
    "tasks.training": "Interrupted train",
    "training.epochs": "Observer",
    "training.trainer": "Trainer",
}

if not TYPE_CHECKING:  # so that type checkers still catch a mistyped name
    __all__ = sorted(["builder", "nnabla_cli", "results", *" ".join(_HOMES.values()).split()])

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'nnrt' has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"nnrt.{home}"), name)
        return importlib.import_module(f"nnrt.{name}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
