"""The functions that have an ONNX operator of their own. Importing a module registers them."""

import importlib
import pkgutil

from nnrt.exchange.onnx_export.ops.registry import OPS, DeclinedError

__all__ = ["OPS", "DeclinedError"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
