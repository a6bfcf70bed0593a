"""The functions that a model file can name, each a short definition over primitives.

Every module of this package is imported here, which registers its functions.
"""

import importlib
import pkgutil

from nnrt.functions.registry import FUNCTIONS

__all__ = ["FUNCTIONS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
