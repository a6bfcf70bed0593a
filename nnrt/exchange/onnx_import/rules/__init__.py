"""How each ONNX operator is written as nnabla's functions. A module for each family."""

import importlib
import pkgutil

from nnrt.exchange.onnx_import.rules.registry import RULES

__all__ = ["RULES"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
