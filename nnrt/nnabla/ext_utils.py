"""Contexts by the name of their kind of device."""

import importlib
from types import ModuleType
from typing import Any

from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import ExtensionError, missing_names


def import_extension_module(ext_name: str) -> ModuleType:
    kind = "cudnn" if ext_name == "cuda.cudnn" else ext_name
    if kind not in ("cpu", "cuda", "cudnn"):
        raise ExtensionError(f"there is no extension {ext_name!r}; choose cpu, cuda or cudnn")
    return importlib.import_module(f"nnrt.nnabla.ext.{kind}")


def get_extension_context(ext_name: str, **kw: Any) -> Context:
    """It takes `device_id` and `type_config`. A GPU that is asked for never falls back."""
    ctx: Context = import_extension_module(ext_name).context(**kw)
    return ctx


def list_extensions() -> list[str]:
    from nnrt.backends.cuda import libraries

    return ["cpu", *(["cuda", "cudnn"] if libraries.has_driver() and libraries.has_cupy() else [])]


__getattr__ = missing_names(__name__)
