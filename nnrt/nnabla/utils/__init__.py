"""nnabla's utilities. Each module is imported when it is first named."""

import importlib.util
from types import ModuleType

from nnrt.nnabla.errors import missing_names


def __getattr__(name: str) -> ModuleType:
    if not importlib.util.find_spec(module := f"{__name__}.{name}"):
        missing_names(__name__)(name)
    return importlib.import_module(module)
